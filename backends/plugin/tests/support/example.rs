//! The example plugin as a target of the suite.

use crate::support::{Compiler, in_crate};
use gangway_conformance::Target;
use gangway_core::{Error, ErrorKind, Ordinal, Result};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// Builds the example. The suite starts several processes, so they share the result through a file
/// that is named for all that goes into it.
fn build(flags: &[&str]) -> Result<PathBuf> {
    let compiler = Compiler::find().map_err(|why| Error::new(ErrorKind::DriverUnavailable, why))?;
    let flags = [&["-O1", "-g"], flags].concat();
    let mut inputs = DefaultHasher::new();
    (&compiler, &flags, std::fs::read(in_crate("include/gangway_plugin.h"))?).hash(&mut inputs);
    for file in std::fs::read_dir(in_crate("example"))? {
        std::fs::read(file?.path())?.hash(&mut inputs);
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let path = folder.join(format!("example-{:016x}.so", inputs.finish()));
    if !path.exists() {
        let fresh = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
        let built = compiler.library("example", &flags, &fresh);
        built.map_err(|log| Error::new(ErrorKind::Driver, log))?;
        std::fs::rename(fresh, &path)?;
    }
    Ok(path)
}

pub(crate) fn target(name: &str, flags: &'static [&str], ordinal: Ordinal) -> Target {
    let library = OnceLock::new();
    Target::new(name, move || {
        let path = library.get_or_init(|| build(flags)).clone()?;
        // SAFETY: the example keeps the header's promises.
        unsafe { gangway_plugin::open(path, ordinal) }
    })
}
