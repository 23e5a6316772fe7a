//! Loading NVRTC, with the headers that go with it.

use crate::toolkit::Search;
use crate::{Compiler, Library, Toolkit, file_identity};
use gangway_core::Result;
use gangway_core::kernel::Dialect;
use std::ffi::c_int;
use std::path::Path;

/// NVRTC is loaded here and not by cudarc, which looks for the version that it was built for.
#[derive(Debug)]
pub struct Nvrtc {
    /// The compiler.
    pub compiler: Compiler,
    /// The compute capabilities that it knows: 90 for 9.0.
    pub architectures: Vec<u32>,
}

impl Nvrtc {
    /// Loads the first of `names` that is on the library path, or in a toolkit, a conda prefix or
    /// NVIDIA's pip wheels.
    ///
    /// # Safety
    ///
    /// A library of such a name is NVRTC.
    pub unsafe fn load(names: &[impl AsRef<Path>]) -> Result<Self> {
        // SAFETY: the contracts are the same.
        unsafe { Self::load_paths(&Vec::from_iter(names.iter().map(AsRef::as_ref))) }
    }

    /// # Safety
    ///
    /// As for [`load`](Self::load).
    unsafe fn load_paths(names: &[&Path]) -> Result<Self> {
        type Query<T> = unsafe extern "C" fn(*mut T) -> c_int;
        type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
        let search = Search::new(|name| std::env::var_os(name));
        // SAFETY: the library is NVRTC, whose list of architectures is as long as it says.
        unsafe {
            let library = Library::find("NVRTC", names, &search.roots)?;
            let (mut major, mut minor, mut count) = (0, 0, 0);
            library.function::<Version>("nvrtcVersion")?(&raw mut major, &raw mut minor);
            library.function::<Query<c_int>>("nvrtcGetNumSupportedArchs")?(&raw mut count);
            let mut architectures = vec![0_u32; count as usize];
            library.function::<Query<_>>("nvrtcGetSupportedArchs")?(architectures.as_mut_ptr());

            // NVRTC asks the loader for this library by name, which fails in a folder that the
            // loader does not search. If it is not here either, NVRTC's own error says so.
            let file = library.file("nvrtcVersion");
            let builtins = file.with_file_name(match cfg!(windows) {
                true => format!("nvrtc-builtins64_{major}{minor}.dll"),
                false => format!("libnvrtc-builtins.so.{major}.{minor}"),
            });
            _ = Library::find("NVRTC's built-ins", &[builtins], &[]);

            let toolkit = Toolkit {
                dialect: Dialect::Cuda,
                identity: format!("NVRTC {major}.{minor} {}", file_identity(&file)),
                include_folders: search.include_folders(&file, major),
                system_folders: Vec::new(),
            };
            Ok(Self { compiler: Compiler::new(library, toolkit), architectures })
        }
    }
}
