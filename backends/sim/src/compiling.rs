//! Getting the PTX of a kernel or a module: from its image, or by compiling its CUDA source.

use crate::module::from_ptx;
use crate::settings::Settings;
use gangway_compiler::clang::{Clang, Job, Optimize};
use gangway_compiler::{Nvrtc, Source, Target, cuda_include_folders};
use gangway_core::Result;
use gangway_core::kernel::Dialect;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pub(crate) struct Ptx {
    pub(crate) module: gangway_ptx::Module,
    /// The name and the symbol of each template instance that was asked for.
    pub(crate) instances: Vec<(String, String)>,
}

/// `None` if there is neither an image nor source.
pub(crate) fn ptx(
    settings: &Settings,
    image: Option<&[u8]>,
    source: Option<Source<'_>>,
) -> Result<Option<Ptx>> {
    match (image, source, &settings.nvrtc) {
        (Some(image), ..) => parse(image, Vec::new()).map(Some),
        (None, Some(source), Some(nvrtc)) => with_nvrtc(nvrtc, source, settings).map(Some),
        (None, Some(source), None) => with_clang(source, settings).map(Some),
        (None, None, _) => Ok(None),
    }
}

fn parse(text: &[u8], instances: Vec<(String, String)>) -> Result<Ptx> {
    let module = gangway_ptx::Module::parse(&String::from_utf8_lossy(text)).map_err(from_ptx)?;
    Ok(Ptx { module, instances })
}

fn with_clang(Source { name, text, options, .. }: Source<'_>, settings: &Settings) -> Result<Ptx> {
    static TOOLKIT: LazyLock<Vec<PathBuf>> = LazyLock::new(cuda_include_folders);
    let optimize = if settings.is_optimized { Optimize::Yes } else { Optimize::No };
    let job = Job { name, text, options, optimize, toolkit_folders: &TOOLKIT };
    let compiled = Clang::find()?.compile(&job)?;
    parse(compiled.text.as_bytes(), compiled.instances)
}

fn with_nvrtc(library: &Path, source: Source<'_>, settings: &Settings) -> Result<Ptx> {
    let mut options = source.options.clone();
    let lines = if settings.is_optimized { "--generate-line-info" } else { "--device-debug" };
    options.flags.push((Dialect::Cuda, lines.into()));
    let named = options.architectures.iter().find(|(dialect, _)| *dialect == Dialect::Cuda);
    let architecture = named.map_or("compute_80".into(), |(_, it)| it.replace("sm_", "compute_"));
    let target = Target { option: format!("--gpu-architecture={architecture}"), output: "PTX" };
    // SAFETY: the user named the library as NVRTC, and it is trusted as a driver is.
    let nvrtc = unsafe { Nvrtc::load(&[library]) }?;
    nvrtc.compiler.build(Source { options: &options, ..source }, &target, |compiled| {
        let symbols = compiled.instances.iter().map(|&symbol| symbol.to_owned());
        parse(compiled.image, options.instances.iter().cloned().zip(symbols).collect())
    })
}
