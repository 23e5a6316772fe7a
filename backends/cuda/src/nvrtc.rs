//! Choosing a compiler, and what it compiles for.

use crate::library::Api;
use crate::sys::{CUdevice, CUdevice_attribute};
use gangway_core::{Error, ErrorKind, Result};
use gangway_gpu::{Compiler, Nvrtc, Target};
use std::ffi::c_int;
use std::sync::{LazyLock, OnceLock};

/// A compute capability as NVRTC writes it: 90 for 9.0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
    static CLANG: LazyLock<Compiler> = LazyLock::new(Compiler::clang);
    let path = std::env::var_os("GANGWAY_NVRTC").filter(|path| !path.is_empty());
    let choose = |known: &[Architecture]| match named {
        Some(name) => device.named_target(name, known),
        None => device.best_target(known),
    };
    if api.is_mock && path.is_none() {
        // clang itself says which architectures it does not know.
        return Ok((&CLANG, choose(&Vec::from_iter((0..=device.0).map(Architecture)))?));
    }
    // SAFETY: a library of these names, or the one that the user names, is NVRTC.
    let load = || unsafe {
        match path {
            Some(path) => Nvrtc::load(&[path]),
            None => Nvrtc::load(&library_names(api.major_version)),
        }
    };
    let nvrtc = NVRTC.get_or_init(load).as_ref().map_err(|error| {
        error.clone().context("it needs a PTX or cubin image, or else NVRTC to compile its source")
    })?;
    let known: Vec<_> = nvrtc.architectures.iter().copied().map(Architecture).collect();
    let mut target = choose(&known)?;
    if api.is_mock {
        target = Target { option: target.option.replace("=sm_", "=compute_"), output: "PTX" };
    }
    Ok((&nvrtc.compiler, target))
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
