//! Lists the devices, once for the process.

use crate::arithmetic::Arithmetic;
use crate::driver::{self, call};
use crate::error::Failure;
use crate::{exit, link};
use gangway_core::{
    ByteSize, Capabilities, Capability, DeviceClass, DeviceInfo, DeviceUuid, Error, ErrorKind,
    Limits, Ordinal, PciAddress, Result, sort,
};
use ocl::core::{DeviceId, DeviceInfo as Query, OpenclVersion, PlatformId, PlatformInfo};
use ocl::ffi::{self, cl_int, cl_uint};
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::LazyLock;

/// The most alignment that is promised, since pinned memory comes in pages.
const SMALLEST_PAGE: usize = 4096;

/// Room for the local memory that a driver gives each kernel for its own use.
const RESERVED_LOCAL_MEMORY: ByteSize = ByteSize::new(128);

/// `CL_DEVICE_UUID_KHR` and `CL_DEVICE_PCI_BUS_INFO_KHR`, each with its extension.
const UUID: (u32, &str) = (0x106a, "cl_khr_device_uuid");
const PCI_BUS_INFO: (u32, &str) = (0x410f, "cl_khr_pci_bus_info");

/// A usable device.
pub(crate) struct UsableDevice {
    pub(crate) platform: PlatformId,
    pub(crate) id: DeviceId,
    pub(crate) info: DeviceInfo,
    pub(crate) arithmetic: Arithmetic,
    /// All that the driver says of itself and of the device that can change a compiled program.
    pub(crate) compiler: Vec<Vec<u8>>,
    /// Whether it has `cl_nv_create_buffer`.
    pub(crate) has_nvidia_buffers: bool,
}

impl UsableDevice {
    /// Whether its kernels run on the host's own processor.
    pub(crate) fn runs_on_the_host(&self) -> bool {
        runs_on_the_host(self.info.class)
    }
}

fn runs_on_the_host(class: DeviceClass) -> bool {
    matches!(class, DeviceClass::Cpu | DeviceClass::Simulator)
}

/// The usable devices, best first. There is at least one.
pub(crate) fn devices() -> Result<&'static [UsableDevice]> {
    static DEVICES: LazyLock<Result<Vec<UsableDevice>>> = LazyLock::new(search);
    link::load()?;
    exit::refuse_forked_child()?;
    DEVICES.as_deref().map_err(Error::clone)
}

fn search() -> Result<Vec<UsableDevice>> {
    let unavailable = |reason: String| Error::new(ErrorKind::DriverUnavailable, reason);
    // With no platform, `ocl`'s own listing sleeps for ten seconds.
    // SAFETY: `list` passes room for as many handles as it says.
    let platforms = list(|room, ids, count| unsafe { ffi::clGetPlatformIDs(room, ids, count) })
        .map_err(|failure| unavailable(Error::from(failure).to_string()))?;
    if platforms.is_empty() {
        let reason = "the OpenCL loader found no platform: install a vendor's driver, or PoCL";
        return Err(unavailable(reason.into()));
    }
    // One broken platform or device does not hide the others.
    let (mut found, mut reasons) = (Vec::new(), Vec::new());
    // SAFETY: The loader listed these platforms.
    for platform in platforms.into_iter().map(|id| unsafe { PlatformId::from_raw(id) }) {
        for device in devices_of(platform).unwrap_or_else(|error| vec![Err(error)]) {
            match device {
                Ok(device) => found.push(device),
                Err(reason) => reasons.push(reason.to_string()),
            }
        }
    }
    if found.is_empty() {
        return Err(unavailable(format!("no usable OpenCL device: {}", reasons.join("; "))));
    }
    sort::by_key(&mut found, |device| device.info.class);
    (0..).zip(&mut found).for_each(|(index, device)| device.info.ordinal = Ordinal(index));
    Ok(found)
}

fn list(
    fetch: impl Fn(cl_uint, *mut *mut c_void, *mut cl_uint) -> cl_int,
) -> Result<Vec<*mut c_void>, Failure> {
    let listed = call(|| {
        let mut count = 0;
        if fetch(0, null_mut(), &mut count) != ffi::CL_SUCCESS || count == 0 {
            return Ok(Vec::new());
        }
        let mut ids = vec![null_mut(); count as usize];
        fetch(count, ids.as_mut_ptr(), null_mut());
        Ok(ids.into_iter().filter(|id| !id.is_null()).collect())
    });
    match listed {
        Err(Failure::Status {
            status: ffi::CL_PLATFORM_NOT_FOUND_KHR | ffi::CL_DEVICE_NOT_FOUND,
            ..
        }) => Ok(Vec::new()),
        other => other,
    }
}

fn devices_of(platform: PlatformId) -> Result<Vec<Result<UsableDevice>>> {
    let name = call(|| ocl::core::get_platform_info(platform, PlatformInfo::Name))?.to_string();
    // SAFETY: The platform is real, and `list` passes room for as many handles as it says.
    let ids = list(|room, ids, count| unsafe {
        ffi::clGetDeviceIDs(platform.as_ptr(), ffi::CL_DEVICE_TYPE_ALL, room, ids, count)
    })
    .map_err(|failure| Error::from(failure).context(&name))?;
    if ids.is_empty() {
        return Err(Error::new(ErrorKind::NoSuchDevice, format!("{name} has no device")));
    }
    // SAFETY: The platform listed these devices.
    let devices = ids.into_iter().map(|id| Properties(unsafe { DeviceId::from_raw(id) }));
    Ok(devices.map(|device| device.describe(platform, &name)).collect())
}

/// Reads a device's properties as bytes, because `ocl`'s typed forms panic on flags that they do
/// not know.
struct Properties(DeviceId);

impl Properties {
    fn bytes(&self, query: Query) -> Result<Vec<u8>> {
        Ok(call(|| ocl::core::get_device_info_raw(self.0, query as u32))?)
    }

    fn number(&self, query: Query) -> Result<u64> {
        Ok(little_endian(&self.bytes(query)?))
    }

    fn size(&self, query: Query) -> Result<ByteSize> {
        Ok(ByteSize::new(self.number(query)?.try_into().unwrap_or(usize::MAX)))
    }

    fn flag(&self, query: Query) -> Result<bool> {
        Ok(self.number(query)? != 0)
    }

    fn text(&self, query: Query) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(query)?).trim_matches(['\0', ' ']).into())
    }

    fn describe(&self, platform: PlatformId, platform_name: &str) -> Result<UsableDevice> {
        let name = self.text(Query::Name)?;
        self.check_usable().map_err(|error| error.context(&name))?;
        let class = class(platform_name, self.number(Query::Type)?);
        let mut info = DeviceInfo::new("opencl", name, class, self.size(Query::GlobalMemSize)?);
        info.capabilities = self.capabilities(class)?;
        info.limits = self.limits()?;
        let extensions = self.text(Query::Extensions)?;
        let extensions: Vec<_> = extensions.split(' ').collect();
        info.uuid = self.identifier(UUID, &extensions).and_then(DeviceUuid::new);
        info.pci_address = self.identifier(PCI_BUS_INFO, &extensions).and_then(pci_address);
        let arithmetic = self.arithmetic(&extensions)?;
        let has_nvidia_buffers = extensions.contains(&"cl_nv_create_buffer");
        let compiler = self.compiler(platform, platform_name)?;
        Ok(UsableDevice { platform, id: self.0, info, arithmetic, compiler, has_nvidia_buffers })
    }

    /// The 16 bytes of an extension's query. A device that fails to give them is still usable.
    fn identifier(&self, (query, extension): (u32, &str), has: &[&str]) -> Option<[u8; 16]> {
        has.contains(&extension).then_some(())?;
        call(|| ocl::core::get_device_info_raw(self.0, query)).ok()?.try_into().ok()
    }

    fn compiler(&self, platform: PlatformId, platform_name: &str) -> Result<Vec<Vec<u8>>> {
        use Query::*;
        let version = call(|| ocl::core::get_platform_info(platform, PlatformInfo::Version))?;
        let of_platform = [platform_name.into(), version.to_string().into_bytes()].map(Ok);
        let queries = [
            Name,
            Vendor,
            Version,
            DriverVersion,
            Profile,
            Extensions,
            AddressBits,
            SingleFpConfig,
        ];
        of_platform.into_iter().chain(queries.map(|query| self.bytes(query))).collect()
    }

    fn arithmetic(&self, extensions: &[&str]) -> Result<Arithmetic> {
        let floats = self.number(Query::SingleFpConfig)?;
        let floats_have = |flags| floats & flags == flags;
        Ok(Arithmetic {
            subnormals: floats_have(ffi::CL_FP_DENORM),
            ieee_floats: floats_have(ffi::CL_FP_INF_NAN | ffi::CL_FP_ROUND_TO_NEAREST),
            int64: self.text(Query::Profile)? == "FULL_PROFILE"
                || extensions.contains(&"cles_khr_int64"),
            doubles: extensions.contains(&"cl_khr_fp64"),
        })
    }

    fn check_usable(&self) -> Result<()> {
        let version = self.text(Query::Version)?;
        let parsed = OpenclVersion::from_info_str(&version);
        let reason = if !parsed.is_ok_and(|version| version >= driver::version()) {
            format!("it has {version}, and 1.2 is needed")
        } else if !self.flag(Query::Available)? {
            "it is not available".into()
        } else if !self.flag(Query::EndianLittle)? {
            "it is big-endian".into()
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::DriverUnavailable, reason))
    }

    fn capabilities(&self, class: DeviceClass) -> Result<Capabilities> {
        // A GPU's driver may write to any host memory that it is given, so it gets a copy of
        // read-only memory. Where the GPU has no memory of its own, that would double the host's.
        let discrete = !self.flag(Query::HostUnifiedMemory).unwrap_or(true);
        let has_compiler = self.flag(Query::CompilerAvailable)?;
        let claims = [
            (Capability::Fill, true),
            (Capability::PitchedCopies, true),
            (Capability::Kernels, has_compiler),
            (Capability::Modules, has_compiler),
            (Capability::StructArguments, has_compiler),
            (Capability::HostRegistration, true),
            (Capability::ReadOnlyRegistration, runs_on_the_host(class) || discrete),
            (Capability::RawHandles, true),
        ];
        Ok(claims.into_iter().filter_map(|(capability, has)| has.then_some(capability)).collect())
    }

    fn limits(&self) -> Result<Limits> {
        let threads = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        let alignment = self.size(Query::MemBaseAddrAlign)?.get() / 8;
        let block = self.bytes(Query::MaxWorkItemSizes)?;
        let mut block = block.chunks(size_of::<usize>()).map(little_endian).map(threads);

        let mut limits = Limits::default();
        limits.max_allocation = self.size(Query::MaxMemAllocSize)?;
        limits.alignment = ByteSize::new(1 << alignment.clamp(8, SMALLEST_PAGE).ilog2());
        limits.max_block_threads = threads(self.number(Query::MaxWorkGroupSize)?);
        limits.max_block = std::array::from_fn(|_| block.next().unwrap_or(1));
        limits.max_dynamic_shared = self.size(Query::LocalMemSize)? - RESERVED_LOCAL_MEMORY;
        limits.max_param_bytes = self.size(Query::MaxParameterSize)?;
        Ok(limits)
    }
}

/// Reads a `cl_device_pci_bus_info_khr`.
fn pci_address(bytes: [u8; 16]) -> Option<PciAddress> {
    let field = |index: usize| little_endian(&bytes[4 * index..][..4]) as u32;
    PciAddress::new(field(0), field(1), field(2), field(3))
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

fn class(platform_name: &str, device_type: u64) -> DeviceClass {
    // Oclgrind claims to be every type of device at once.
    if platform_name == "Oclgrind" {
        DeviceClass::Simulator
    } else if device_type & ffi::CL_DEVICE_TYPE_CPU != 0 {
        DeviceClass::Cpu
    } else if device_type & ffi::CL_DEVICE_TYPE_GPU != 0 {
        DeviceClass::Gpu
    } else {
        DeviceClass::Accelerator
    }
}
