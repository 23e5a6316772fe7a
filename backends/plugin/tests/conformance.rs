//! The suite, on the example plugin: its minimal build, and both devices of its full one.

mod support;

use gangway_conformance::Target;
use gangway_core::{Error, ErrorKind, Ordinal, Result};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use support::Compiler;

fn build(name: &str, flags: &[&str]) -> Result<PathBuf> {
    let compiler = Compiler::find().map_err(|why| Error::new(ErrorKind::DriverUnavailable, why))?;
    // Renamed into place, because another run may have the old file loaded.
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let fresh = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
    let built = compiler.library("example", &[&["-O1", "-g"], flags].concat(), &fresh);
    built.map_err(|log| Error::new(ErrorKind::Driver, log))?;
    let path = folder.join(format!("{}.so", name.replace('/', "-")));
    std::fs::rename(fresh, &path)?;
    Ok(path)
}

fn target(name: &'static str, flags: &'static [&str], ordinal: Ordinal) -> Target {
    let library = OnceLock::new();
    Target::new(name, move || {
        let path = library.get_or_init(|| build(name, flags)).clone()?;
        // SAFETY: the example keeps the header's promises.
        unsafe { gangway_plugin::open(path, ordinal) }
    })
}

fn main() -> std::process::ExitCode {
    gangway_conformance::run_all([
        target("plugin/minimal", &[], Ordinal(0)),
        target("plugin/full", &["-DEXAMPLE_FULL"], Ordinal(0)),
        target("plugin/non-coherent", &["-DEXAMPLE_FULL"], Ordinal(1)),
    ])
}
