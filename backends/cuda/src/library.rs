//! Loading the driver, and asking it what devices there are.

use crate::sys::{self, CUdevice, CUdevice_attribute, optional};
use crate::{imported, peer, virtual_memory};
use gangway_core::{
    AddressSpace, ByteSize, Capability, DeviceClass, DeviceInfo, DeviceUuid, Error, ErrorKind,
    Ordinal, PciAddress, Result,
};
use gangway_gpu::{COMMON_CAPABILITIES, Library, checked};
use std::ffi::{CStr, c_int, c_uint};
use std::sync::LazyLock;

/// In cudarc's order, so that a program which also calls cudarc gets the same library.
const NAMES: &[&str] =
    if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so", "libcuda.so.1"] };

/// Proof that a recent driver is loaded and initialised.
pub(crate) struct Api {
    pub(crate) major_version: c_int,
    version: c_int,
    pub(crate) optional: sys::Optional,
    /// Whether it is Gangway's mock driver, which runs only PTX, on the CPU.
    pub(crate) is_mock: bool,
}

impl Api {
    pub(crate) fn get() -> Result<&'static Self> {
        static API: LazyLock<Result<Api>> = LazyLock::new(Api::load);
        API.as_ref().map_err(Error::clone)
    }

    fn load() -> Result<Self> {
        type GetVersion = unsafe extern "C" fn(*mut c_int) -> u32;
        let mut version = 0;
        // SAFETY: the library is NVIDIA's driver, and is bound only once its version is known to suit.
        let api = unsafe {
            let library = Library::already_loaded(NAMES)
                .map_or_else(|| Library::find("the NVIDIA driver", NAMES, &[]), Ok)?;
            library.function::<GetVersion>("cuDriverGetVersion")?(&raw mut version);
            let major_version = supported_major(version)?;
            sys::bind(&library)?;
            let is_mock = library.function::<*const ()>("gangwayMockDriver").is_ok();
            Self { major_version, version, optional: sys::Optional::find(&library), is_mock }
        };
        // SAFETY: the driver is there, and the call has no other requirement.
        unsafe { checked!(api, sys::cuInit(0)) }?;
        Ok(api)
    }

    pub(crate) fn devices(&self) -> Result<Vec<DeviceInfo>> {
        let mut count = 0;
        // SAFETY: the call writes one integer.
        unsafe { checked!(self, sys::cuDeviceGetCount(&raw mut count)) }?;
        if count == 0 {
            return Err(Error::new(
                ErrorKind::DriverUnavailable,
                "the NVIDIA driver has no device",
            ));
        }
        (0..count as u32).map(|ordinal| self.describe(Ordinal(ordinal))).collect()
    }

    pub(crate) fn device(&self, ordinal: Ordinal) -> Result<CUdevice> {
        let mut device = 0;
        // SAFETY: the call writes one device.
        unsafe { checked!(self, sys::cuDeviceGet(&raw mut device, ordinal.0 as c_int)) }
            .map(|()| device)
    }

    pub(crate) fn attribute(&self, device: CUdevice, which: CUdevice_attribute) -> Result<u32> {
        self.numbered_attribute(device, which as c_uint)
    }

    pub(crate) fn numbered_attribute(&self, device: CUdevice, which: c_uint) -> Result<u32> {
        let mut value = 0;
        // SAFETY: the call writes one integer.
        unsafe { checked!(self, sys::cuDeviceGetAttribute(&raw mut value, which, device)) }?;
        Ok(value as u32)
    }

    /// The second version of the call tells the partitions of a GPU apart.
    fn uuid(&self, device: CUdevice) -> Result<Option<DeviceUuid>> {
        let mut bytes = [0; 16];
        if self.optional.cuDeviceGetUuid_v2.is_some() {
            // SAFETY: the call writes 16 bytes.
            unsafe { optional!(self, self, cuDeviceGetUuid_v2(&raw mut bytes, device)) }?;
        }
        Ok(DeviceUuid::new(bytes))
    }

    fn describe(&self, ordinal: Ordinal) -> Result<DeviceInfo> {
        use CUdevice_attribute::*;
        let (device, mut name, mut memory) = (self.device(ordinal)?, [0_u8; 256], 0);
        // SAFETY: the calls write a string within the given length, and one size.
        unsafe {
            checked!(
                self,
                sys::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device)
            )?;
            checked!(self, sys::cuDeviceTotalMem_v2(&raw mut memory, device))?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
        let get = |which| self.attribute(device, which);

        let class = if self.is_mock { DeviceClass::Simulator } else { DeviceClass::Gpu };
        let mut info = DeviceInfo::new("cuda", name, class, ByteSize::new(memory));
        info.ordinal = ordinal;
        info.address_space = AddressSpace::Cuda;
        info.uuid = self.uuid(device)?;
        // A GPU is always the first function of its PCI device.
        info.pci_address = PciAddress::new(
            get(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?,
            get(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?,
            get(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?,
            0,
        );
        info.capabilities =
            COMMON_CAPABILITIES.with(Capability::WriteCombined).with(Capability::BatchedCopies);
        if get(CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED)? != 0 {
            info.capabilities = (info.capabilities)
                .with(Capability::HostRegistration)
                .with(Capability::PinByRegistration);
            if get(CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED)? != 0 {
                info.capabilities = info.capabilities.with(Capability::ReadOnlyRegistration);
            }
        }
        if get(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)? != 0 {
            info.capabilities = info.capabilities.with(Capability::CooperativeLaunch);
        }
        if self.numbered_attribute(device, sys::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)? != 0 {
            info.capabilities = info.capabilities.with(Capability::ClusterLaunch);
        }
        if let Some(page_size) = virtual_memory::page_size(self, device, ordinal)? {
            info.capabilities = info.capabilities.with(Capability::VirtualMemory);
            info.limits.page_size = page_size;
            #[cfg(unix)]
            if crate::shareable::is_supported(self, device)? {
                info.capabilities = info.capabilities.with(Capability::ShareableMemory);
            }
        }
        if self.optional.cuCtxGetStreamPriorityRange.is_some()
            && self.optional.cuStreamCreateWithPriority.is_some()
        {
            info.capabilities = info.capabilities.with(Capability::StreamPriorities);
        }
        if self.optional.cuEventElapsedTime.is_some() {
            info.capabilities = info.capabilities.with(Capability::TimedEvents);
        }
        if peer::is_supported(self) {
            info.capabilities = info.capabilities.with(Capability::PeerCopies);
        }
        if imported::is_supported(self) {
            info.capabilities = info.capabilities.with(Capability::ImportedGraphs);
        }
        let generation = get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        if let 9 | 10 = generation {
            info.limits.max_cluster_blocks = 16;
        }
        if self.version >= 12_010 && generation >= 7 {
            info.limits.max_param_bytes = ByteSize::new(32_764);
        }
        info.limits.max_block_threads = get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        info.limits.max_block = [
            get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
            get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
            get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
        ];
        info.limits.max_grid = [
            get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
            get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
            get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
        ];
        info.limits.max_dynamic_shared =
            ByteSize::new(get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize);
        Ok(info)
    }
}

fn supported_major(version: c_int) -> Result<c_int> {
    let (major, minor) = (version / 1000, version % 1000 / 10);
    let found = match major {
        12.. => return Ok(major),
        0 => "the NVIDIA driver is only the toolkit's stub".into(),
        _ => format!("the NVIDIA driver is for CUDA {major}.{minor}"),
    };
    Err(Error::new(ErrorKind::DriverUnavailable, format!("{found}, and 12.0 or later is needed")))
}
