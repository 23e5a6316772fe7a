//! Compiling with hiprtc.

use crate::library::{Api, install_roots};
use gangway_core::Result;
use gangway_gpu::{Compiler, Library};
use std::sync::{Arc, OnceLock};

/// `architecture` comes from the runtime and never from a user: hiprtc 6.3 crashes on a name that
/// it does not know.
pub(crate) fn compile(
    api: &Api,
    architecture: &str,
    name: &str,
    source: &str,
) -> Result<Arc<[u8]>> {
    static HIPRTC: OnceLock<Result<Compiler>> = OnceLock::new();
    let hiprtc = HIPRTC.get_or_init(|| load(api)).as_ref().map_err(|error| {
        error.clone().context(format_args!("kernel `{name}` needs hiprtc to compile its source"))
    })?;
    hiprtc.compile(name, source, &format!("--offload-arch={architecture}"), "Code")
}

/// `hip-sys` has no hiprtc, so both bindings load it here.
fn load(api: &Api) -> Result<Compiler> {
    let (names, roots) = ([format!("libhiprtc.so.{}", api.major_version)], install_roots());
    // SAFETY: a library of that name is hiprtc.
    unsafe { Ok(Compiler::new(Library::find("hiprtc", &names, &roots)?, "hiprtc", &roots)) }
}
