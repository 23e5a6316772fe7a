//! Compiling with hiprtc.

use crate::library::{Api, install_roots};
use gangway_core::kernel::Dialect;
use gangway_core::{Error, ErrorKind, Result, sort};
use gangway_gpu::{Compiler, Library, Target, Toolkit, file_identity};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The variables through which hiprtc takes more options.
const OPTION_VARIABLES: [&str; 3] = [
    "HIPRTC_COMPILE_OPTIONS_APPEND",
    "HIPRTC_LINK_OPTIONS_APPEND",
    "AMD_COMGR_DRIVER_OPTIONS_APPEND",
];

/// See [`gangway_gpu::Driver::compiler`]. `device` is the device's own architecture.
pub(crate) fn compiler(
    api: &Api,
    device: &str,
    named: Option<&str>,
) -> Result<(&'static Compiler, Target)> {
    static HIPRTC: OnceLock<Result<Compiler>> = OnceLock::new();
    let option = format!("--offload-arch={}", architecture(device, named)?);
    let hiprtc = HIPRTC.get_or_init(|| load(api)).as_ref();
    let hiprtc = hiprtc.map_err(|error| error.clone().context("its source needs hiprtc"))?;
    Ok((hiprtc, Target { option, output: "Code" }))
}

/// hiprtc 6.3 crashes on a name that it does not know, so it is given only parts of the device's.
fn architecture(device: &str, named: Option<&str>) -> Result<String> {
    let Some(named) = named else { return Ok(device.into()) };
    let is_in = |whole: &str, part: &str| whole.split(':').any(|other| other == part);
    let is_same_gpu = named.split(':').next() == device.split(':').next();
    if is_same_gpu && named.split(':').all(|part| is_in(device, part)) {
        let parts: Vec<_> = device.split(':').filter(|part| is_in(named, part)).collect();
        return Ok(parts.join(":"));
    }
    let message = format!("code for `{named}` does not run on this device, which is `{device}`");
    Err(Error::new(ErrorKind::Unsupported, message))
}

/// `hip-sys` has no hiprtc, so both bindings load it here.
///
/// It must match the runtime, which may have come with another library and not from the library
/// path. So the one in the process is preferred, and then the one beside the runtime.
fn load(api: &Api) -> Result<Compiler> {
    let (name, roots) =
        (PathBuf::from(format!("libhiprtc.so.{}", api.major_version)), install_roots());
    let beside =
        api.folder.iter().flat_map(|folder| [folder.join(&name), folder.join("libhiprtc.so")]);
    let paths: Vec<_> = beside.filter(|path| path.exists()).chain([name.clone()]).collect();
    // SAFETY: a library of such a name is hiprtc.
    unsafe {
        let library = Library::already_loaded(&[name])
            .map_or_else(|| Library::find("hiprtc", &paths, &roots), Ok)?;
        let toolkit = toolkit(&library.file("hiprtcVersion"), &roots);
        Ok(Compiler::new(library, toolkit))
    }
}

fn toolkit(hiprtc: &Path, roots: &[PathBuf]) -> Toolkit {
    let within = |folder: &Path| {
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
        sort::by(&mut paths, Ord::cmp);
        paths
    };
    // The compiler itself is in comgr, which lies beside hiprtc.
    let mut files = hiprtc.parent().map(within).unwrap_or_default();
    files.retain(|file| file.to_string_lossy().contains("libamd_comgr"));
    files.push(hiprtc.into());
    let files: Vec<_> = files.iter().map(|file| file_identity(file)).collect();
    let include = roots.iter().map(|root| root.join("include")).find(|folder| folder.is_dir());

    // Clang searches the host's headers too.
    let system = Path::new("/usr/include");
    let for_this_host = system.join(format!("{}-linux-gnu", std::env::consts::ARCH));
    let mut system_folders =
        [within(&system.join("c++")), within(&for_this_host.join("c++"))].concat();
    system_folders.extend(["/usr/local/include".into(), for_this_host, system.into()]);
    let named = ["CPATH", "CPLUS_INCLUDE_PATH"].into_iter().filter_map(std::env::var_os);
    named.for_each(|folders| system_folders.extend(std::env::split_paths(&folders)));
    Toolkit {
        dialect: Dialect::Hip,
        identity: format!("hiprtc {files:?} {:?}", OPTION_VARIABLES.map(std::env::var_os)),
        include_folders: include.into_iter().collect(),
        system_folders,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    #[rstest]
    #[case("gfx90a", Some("gfx90a"))]
    #[case("gfx90a:xnack-:xnack-:sramecc+", Some("gfx90a:sramecc+:xnack-"))]
    #[case("gfx90a:xnack+", None)]
    #[case("xnack-", None)]
    #[case("gfx942", None)]
    #[case("", None)]
    fn only_the_devices_architecture_is_taken(#[case] named: &str, #[case] given: Option<&str>) {
        assert_eq!(architecture("gfx90a:sramecc+:xnack-", Some(named)).ok().as_deref(), given);
    }
}
