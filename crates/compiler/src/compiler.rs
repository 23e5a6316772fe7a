//! The compiler that a GPU backend is given.

use crate::clang::{Clang, Job, Optimize};
use crate::rtc::Rtc;
use crate::{Compiled, Library, Source, Target, Toolkit, cuda_include_folders};
use gangway_core::Result;
use std::path::PathBuf;

/// NVRTC, hiprtc or clang. All that it compiles goes through the kernel cache.
#[derive(Debug)]
pub struct Compiler(Program);

#[derive(Debug)]
enum Program {
    Rtc(Rtc),
    Clang { toolkit_folders: Vec<PathBuf> },
}

impl Compiler {
    /// Wraps a library.
    ///
    /// # Safety
    ///
    /// The library is NVRTC or hiprtc, as the toolkit's dialect says.
    pub unsafe fn new(library: Library, toolkit: Toolkit) -> Self {
        // SAFETY: the contracts are the same.
        Self(Program::Rtc(unsafe { Rtc::new(library, toolkit) }))
    }

    /// clang, whose PTX only Gangway's interpreter runs. It takes its architecture from a source's
    /// options, and not from the [`Target`].
    pub fn clang() -> Self {
        Self(Program::Clang { toolkit_folders: cuda_include_folders() })
    }

    /// Gives `load` the compiled `source`.
    pub fn build<T>(
        &self,
        source: Source<'_>,
        target: &Target,
        load: impl Fn(Compiled<'_>) -> Result<T>,
    ) -> Result<T> {
        match &self.0 {
            Program::Rtc(rtc) => rtc.build(source, target, load),
            Program::Clang { toolkit_folders } => {
                let Source { name, text, options, .. } = source;
                let job = Job { name, text, options, optimize: Optimize::Yes, toolkit_folders };
                let ptx = Clang::find()?.compile(&job)?;
                let instances = ptx.instances.iter().map(|(_, symbol)| &**symbol).collect();
                load(Compiled { image: ptx.text.as_bytes(), ptx: &[], instances })
            }
        }
    }
}
