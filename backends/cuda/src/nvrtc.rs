//! Loading NVRTC, and choosing what it compiles for.

use crate::library::Api;
use crate::sys::{CUdevice, CUdevice_attribute};
use crate::toolkit::Search;
use gangway_core::kernel::Dialect;
use gangway_core::{Error, ErrorKind, Result};
use gangway_gpu::{Compiler, Library, Target, Toolkit, file_identity};
use std::ffi::c_int;
use std::sync::OnceLock;

/// A compute capability as NVRTC writes it: 90 for 9.0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub(crate) struct Architecture(u32);

impl Architecture {
    pub(crate) fn of(api: &Api, device: CUdevice) -> Result<Self> {
        use CUdevice_attribute::*;
        let major = api.attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = api.attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(Self(major * 10 + minor))
    }

    /// The target that suits this device, given what a compiler knows: machine code if it can,
    /// which loads at once, or else the newest PTX that the driver can finish.
    fn best_target(self, known: &[Self]) -> Result<Target> {
        let Some(&best) = known.iter().filter(|&&other| other <= self).max() else {
            let message = format!(
                "this NVRTC is too new for sm_{}: name an older one in GANGWAY_NVRTC",
                self.0
            );
            return Err(Error::new(ErrorKind::DriverUnavailable, message));
        };
        Ok(target(&format!("{}_{}", if best == self { "sm" } else { "compute" }, best.0)))
    }

    /// The target that a user named, such as `sm_90a`, if its code runs on this device.
    fn named_target(self, name: &str, known: &[Self]) -> Result<Target> {
        let parsed = name.split_once('_').and_then(|(form, rest)| {
            let digits = rest.strip_suffix(['a', 'f']).unwrap_or(rest);
            let number = Self(digits.parse().ok()?);
            matches!(form, "sm" | "compute").then_some((form, number, &rest[digits.len()..]))
        });
        let Some((form, wanted, suffix)) = parsed else {
            let message =
                format!("`{name}` is not an architecture such as `sm_90a` or `compute_80`");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        };
        let runs = match (form, suffix) {
            (_, "a") => wanted == self,
            ("compute", "") => wanted <= self,
            _ => wanted <= self && wanted.0 / 10 == self.0 / 10,
        };
        let problem = match (runs, known.contains(&wanted)) {
            (true, true) => return Ok(target(name)),
            (true, false) => format!("this NVRTC does not compile for `{name}`"),
            _ => format!("code for `{name}` does not run on this device, which is sm_{}", self.0),
        };
        Err(Error::new(ErrorKind::Unsupported, problem))
    }
}

fn target(name: &str) -> Target {
    let output = if name.starts_with("sm") { "CUBIN" } else { "PTX" };
    Target { option: format!("--gpu-architecture={name}"), output }
}

/// NVRTC is loaded here and not by cudarc, which looks for the version that it was built for.
struct Nvrtc {
    compiler: Compiler,
    architectures: Vec<Architecture>,
}

impl Nvrtc {
    fn load(api: &Api) -> Result<Self> {
        type Query<T> = unsafe extern "C" fn(*mut T) -> c_int;
        type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
        let search = Search::new(|name| std::env::var_os(name));
        // SAFETY: the library is NVRTC, whose list of architectures is as long as it says.
        unsafe {
            let library = match std::env::var_os("GANGWAY_NVRTC").filter(|path| !path.is_empty()) {
                Some(path) => Library::find("NVRTC", &[path], &[]),
                None => Library::find("NVRTC", &library_names(api.major_version), &search.roots),
            }?;
            let (mut major, mut minor, mut count) = (0, 0, 0);
            library.function::<Version>("nvrtcVersion")?(&raw mut major, &raw mut minor);
            library.function::<Query<c_int>>("nvrtcGetNumSupportedArchs")?(&raw mut count);
            let mut architectures = vec![Architecture(0); count as usize];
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

/// Newest first. A driver cannot load what a later major version compiles.
fn library_names(driver_major_version: c_int) -> Vec<String> {
    let name = |major| match cfg!(windows) {
        true => format!("nvrtc64_{major}0_0.dll"),
        false => format!("libnvrtc.so.{major}"),
    };
    (12..=driver_major_version).rev().map(name).collect()
}

/// See [`gangway_gpu::Driver::compiler`].
pub(crate) fn compiler(
    api: &Api,
    device: Architecture,
    named: Option<&str>,
) -> Result<(&'static Compiler, Target)> {
    static NVRTC: OnceLock<Result<Nvrtc>> = OnceLock::new();
    let nvrtc = NVRTC.get_or_init(|| Nvrtc::load(api)).as_ref().map_err(|error| {
        error.clone().context("it needs a PTX or cubin image, or else NVRTC to compile its source")
    })?;
    let target = match named {
        Some(name) => device.named_target(name, &nvrtc.architectures),
        None => device.best_target(&nvrtc.architectures),
    };
    Ok((&nvrtc.compiler, target?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use ErrorKind::{InvalidArgument, Unsupported};
    use rstest::rstest;

    #[rstest]
    #[case::known(90, Some(("--gpu-architecture=sm_90", "CUBIN")))]
    #[case::between(89, Some(("--gpu-architecture=compute_80", "PTX")))]
    #[case::newer(120, Some(("--gpu-architecture=compute_90", "PTX")))]
    #[case::older(70, None)]
    fn the_target_is_the_best_that_nvrtc_knows(
        #[case] device: u32,
        #[case] expected: Option<(&str, &str)>,
    ) {
        let target = Architecture(device).best_target(&[75, 80, 90].map(Architecture)).ok();
        assert_eq!(target.as_ref().map(|it| (it.option.as_str(), it.output)), expected);
    }

    #[rstest]
    #[case(90, "sm_90a", Ok("CUBIN"))]
    #[case(89, "sm_80", Ok("CUBIN"))]
    #[case(90, "compute_80", Ok("PTX"))]
    #[case(103, "sm_100f", Ok("CUBIN"))]
    #[case(103, "sm_100a", Err(Unsupported))]
    #[case(100, "compute_90a", Err(Unsupported))]
    #[case(90, "sm_80", Err(Unsupported))]
    #[case(80, "compute_90", Err(Unsupported))]
    #[case(90, "compute_35", Err(Unsupported))]
    #[case(90, "gfx90a", Err(InvalidArgument))]
    #[case(90, "sm_90x", Err(InvalidArgument))]
    fn a_named_target_must_run_on_the_device(
        #[case] device: u32,
        #[case] name: &str,
        #[case] expected: Result<&str, ErrorKind>,
    ) {
        let target = Architecture(device).named_target(name, &[80, 90, 100].map(Architecture));
        assert_eq!(target.map(|it| it.output).map_err(|error| error.kind()), expected);
    }

    #[test]
    #[cfg(unix)]
    fn nvrtc_is_looked_for_from_the_drivers_version_down() {
        assert_eq!(library_names(13), ["libnvrtc.so.13", "libnvrtc.so.12"]);
        assert_eq!(library_names(12), ["libnvrtc.so.12"]);
    }
}
