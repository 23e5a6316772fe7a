//! Getting the PTX of a kernel or a module: from its image, or by compiling its CUDA source.

use crate::module::from_ptx;
use crate::settings::Settings;
use gangway_compiler::{Nvrtc, Source, Target};
use gangway_core::kernel::{CompileOptions, Dialect};
use gangway_core::{Error, ErrorKind, Result};
use std::path::Path;

pub(crate) struct Ptx {
    pub(crate) module: gangway_ptx::Module,
    /// The name and the symbol of each template instance that was asked for.
    pub(crate) instances: Vec<(String, String)>,
}

/// `None` if there is neither an image nor source.
pub(crate) fn ptx(
    settings: &Settings,
    name: &str,
    image: Option<&[u8]>,
    source: Option<&str>,
    options: &CompileOptions,
) -> Result<Option<Ptx>> {
    match (image, source.map(|text| Source { name, text, options }), &settings.nvrtc) {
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

fn with_clang(_source: Source<'_>, _settings: &Settings) -> Result<Ptx> {
    Err(Error::new(ErrorKind::Unsupported, "clang"))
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
