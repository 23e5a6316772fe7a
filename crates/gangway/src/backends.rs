//! The backends that a build can have. Nothing else in Gangway names one.

use gangway_core::{Backend, DeviceInfo, Error, ErrorKind, Ordinal, Result};
use std::fmt;
use std::path::Path;

/// One of Gangway's own backends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BackendKind {
    /// NVIDIA GPUs.
    Cuda,
    /// AMD GPUs.
    Hip,
    /// Any OpenCL 1.2 device.
    OpenCl,
    /// Custom devices, each from a shared library.
    Plugin,
    /// The simulator.
    Sim,
}

/// A backend, with its devices or the reason that it has none.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BackendStatus {
    /// The backend.
    pub kind: BackendKind,
    /// Its devices.
    pub devices: Result<Vec<DeviceInfo>>,
}

/// Every backend, whether or not this build and this machine have it.
pub fn backends() -> Vec<BackendStatus> {
    BackendKind::ALL.iter().map(|&kind| BackendStatus { kind, devices: kind.devices() }).collect()
}

impl BackendKind {
    /// Every backend. Where two reach the same sort of hardware, the better one is first.
    pub const ALL: &[Self] = &[Self::Cuda, Self::Hip, Self::OpenCl, Self::Plugin, Self::Sim];

    /// Its name in device names, which is also its cargo feature.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::OpenCl => "opencl",
            Self::Plugin => "plugin",
            Self::Sim => "sim",
        }
    }

    /// Its devices, or the reason that it has none.
    pub fn devices(self) -> Result<Vec<DeviceInfo>> {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda => gangway_cuda::devices(),
            #[cfg(feature = "hip")]
            Self::Hip => gangway_hip::devices(),
            #[cfg(feature = "opencl")]
            Self::OpenCl => gangway_opencl::devices(),
            #[cfg(feature = "sim")]
            Self::Sim => gangway_sim::devices(),
            Self::Plugin if cfg!(feature = "plugin") => Err(Error::new(
                ErrorKind::NoSuchDevice,
                "plugins are not searched for: open one as `plugin:PATH`",
            )),
            _ => Err(self.left_out()),
        }
    }

    #[allow(unused_variables, reason = "a build may have none of these backends")]
    pub(crate) fn open(self, ordinal: Ordinal) -> Result<Backend> {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda => gangway_cuda::open(ordinal),
            #[cfg(feature = "hip")]
            Self::Hip => gangway_hip::open(ordinal),
            #[cfg(feature = "opencl")]
            Self::OpenCl => gangway_opencl::open(ordinal),
            #[cfg(feature = "sim")]
            Self::Sim => gangway_sim::open(ordinal),
            _ => Err(self.left_out()),
        }
    }

    fn left_out(self) -> Error {
        let message = format!("this program was built without gangway's `{self}` feature");
        Error::new(ErrorKind::DriverUnavailable, message)
    }
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(feature = "sim")]
pub(crate) fn open_profile(profile: &str) -> Result<Backend> {
    Ok(gangway_sim::Simulator::new(profile.parse::<gangway_sim::Profile>()?)?.backend())
}

#[cfg(not(feature = "sim"))]
pub(crate) fn open_profile(_profile: &str) -> Result<Backend> {
    Err(BackendKind::Sim.left_out())
}

#[cfg(feature = "plugin")]
pub(crate) fn open_plugin(path: &Path, ordinal: Ordinal) -> Result<Backend> {
    // SAFETY: a plugin is a driver, and is trusted as the drivers that other backends load are.
    // A program opts into that with the `plugin` feature.
    unsafe { gangway_plugin::open(path, ordinal) }
}

#[cfg(not(feature = "plugin"))]
pub(crate) fn open_plugin(_path: &Path, _ordinal: Ordinal) -> Result<Backend> {
    Err(BackendKind::Plugin.left_out())
}
