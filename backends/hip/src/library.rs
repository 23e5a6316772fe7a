//! Starting the runtime, and asking it what devices there are.

use crate::sys::{self, DeviceProperties, Runtime};
use gangway_core::{
    AddressSpace, ByteSize, Capability, DeviceClass, DeviceInfo, DeviceUuid, Error, ErrorKind,
    Ordinal, PciAddress, Result,
};
use gangway_gpu::{COMMON_CAPABILITIES, checked};
use std::ffi::{CStr, c_int};
use std::path::PathBuf;
use std::sync::LazyLock;

/// Each update of a kernel node keeps about 384 bytes of arguments until its executable is
/// destroyed. This many come to 6 MiB.
const MAX_PATCHES_PER_GRAPH: u64 = 16_384;

/// HIP counts a grid's threads along each dimension in 32 bits. With this many blocks, those of
/// the usual 256 threads still fit.
const MAX_BLOCKS: u32 = u32::MAX / 256;

/// Where ROCm may be installed.
pub(crate) fn install_roots() -> Vec<PathBuf> {
    gangway_gpu::install_roots(&["ROCM_PATH", "HIP_PATH"], "/opt/rocm")
}

/// Proof that a runtime of a known version is bound.
pub(crate) struct Api {
    pub(crate) major_version: c_int,
    /// Where the runtime was loaded from.
    pub(crate) folder: Option<PathBuf>,
}

impl Api {
    pub(crate) fn get() -> Result<&'static Self> {
        static API: LazyLock<Result<Api>> = LazyLock::new(Api::load);
        API.as_ref().map_err(Error::clone)
    }

    fn load() -> Result<Self> {
        let runtime = Runtime::find()?;
        let major_version = supported_major(runtime.version()?)?;
        // SAFETY: the version was just checked.
        unsafe { sys::bind(&runtime) }?;
        Ok(Self { major_version, folder: runtime.folder() })
    }

    pub(crate) fn devices(&self) -> Result<Vec<DeviceInfo>> {
        let mut count = 0;
        // SAFETY: the call writes one integer, and fails if that would be zero.
        unsafe { checked!(self, sys::hipGetDeviceCount(&raw mut count)) }?;
        (0..count as u32).map(|ordinal| self.describe(Ordinal(ordinal))).collect()
    }

    /// The device's architecture with its features, such as `gfx90a:sramecc+:xnack-`.
    pub(crate) fn architecture(&self, ordinal: Ordinal) -> Result<String> {
        Ok(text(&self.properties(ordinal)?.gcnArchName))
    }

    fn properties(&self, ordinal: Ordinal) -> Result<DeviceProperties> {
        // SAFETY: the struct holds only integers, and the call writes one such struct.
        unsafe {
            let (mut all, device) = (std::mem::zeroed(), ordinal.0 as c_int);
            checked!(self, sys::hipGetDevicePropertiesR0600(&raw mut all, device)).map(|()| all)
        }
    }

    fn describe(&self, ordinal: Ordinal) -> Result<DeviceInfo> {
        let properties = self.properties(ordinal)?;
        let memory = ByteSize::new(properties.totalGlobalMem);
        let mut info = DeviceInfo::new("hip", text(&properties.name), DeviceClass::Gpu, memory);
        info.ordinal = ordinal;
        info.address_space = AddressSpace::Rocm;
        info.uuid = DeviceUuid::new(properties.uuid);
        // The properties have no function number.
        info.pci_address =
            PciAddress::new(properties.pciDomainID, properties.pciBusID, properties.pciDeviceID, 0);
        info.capabilities = COMMON_CAPABILITIES
            .with(Capability::HostRegistration)
            .with(Capability::StreamPriorities)
            .with(Capability::TimedEvents);
        info.limits.max_block_threads = properties.maxThreadsPerBlock;
        info.limits.max_block = properties.maxThreadsDim;
        info.limits.max_grid = properties.maxGridSize.map(|blocks| blocks.min(MAX_BLOCKS));
        info.limits.max_dynamic_shared = ByteSize::new(properties.sharedMemPerBlock);
        info.limits.max_patches_per_graph = Some(MAX_PATCHES_PER_GRAPH);
        Ok(info)
    }
}

fn text(field: &[u8]) -> String {
    CStr::from_bytes_until_nul(field).unwrap_or_default().to_string_lossy().into_owned()
}

/// Each major version changes some layouts and numbers, so only the known ones are taken.
fn supported_major(version: c_int) -> Result<c_int> {
    let (major, minor) = (version / 10_000_000, version / 100_000 % 100);
    let found = match major {
        6 | 7 => return Ok(major),
        0 => "AMD's HIP runtime does not tell its version".into(),
        _ => format!("AMD's HIP runtime is that of ROCm {major}.{minor}"),
    };
    Err(Error::new(ErrorKind::DriverUnavailable, format!("{found}, and ROCm 6 or 7 is needed")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    #[rstest]
    #[case(60_342_134, 6)]
    #[case(70_226_015, 7)]
    fn rocm_6_and_7_are_taken(#[case] version: c_int, #[case] major: c_int) {
        assert_eq!(supported_major(version).unwrap(), major);
    }

    #[rstest]
    #[case(50_731_921, "ROCm 5.7, and ROCm 6 or 7 is needed")]
    #[case(80_000_000, "ROCm 8.0, and ROCm 6 or 7 is needed")]
    #[case(0, "does not tell its version")]
    fn other_versions_are_refused_by_name(#[case] version: c_int, #[case] message: &str) {
        let error = supported_major(version).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DriverUnavailable);
        assert!(error.to_string().contains(message), "{error}");
    }
}
