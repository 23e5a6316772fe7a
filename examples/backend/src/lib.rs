//! A whole backend, to read and to copy. Its "device" is host memory, with a thread for each stream.
//!
//! Each handle is a pointer to a record of the backend's own. The runtime supplies the rest:
//! caching, checks, ordering between streams, and graphs.

mod allocator;
mod device;
mod host_pinned;

use gangway_core::{
    Backend, ByteSize, Capability, DeviceClass, DeviceInfo, Error, ErrorKind, Ordinal, Result,
};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/writing-a-backend.md")]
struct TheGuideCompiles;

struct Example {
    info: DeviceInfo,
    /// Bytes of device memory in use.
    allocated: AtomicUsize,
    health: Arc<device::Health>,
}

/// Lists the one device.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    let mut info = DeviceInfo::new("example", "Host threads", DeviceClass::Cpu, ByteSize::gib(1));
    info.limits.alignment = ByteSize::new(allocator::ALIGNMENT);
    info.capabilities = FromIterator::from_iter([
        Capability::Fill,
        Capability::Kernels,
        Capability::DeviceAddresses,
        Capability::CoherentHostMemory,
        Capability::HostRegistration,
        Capability::ReadOnlyRegistration,
        Capability::HostParameters,
    ]);
    Ok(vec![info])
}

/// Opens a device, for `Context::new` or the conformance suite.
pub fn open(ordinal: Ordinal) -> Result<Backend> {
    let info = devices()?.into_iter().find(|info| info.ordinal == ordinal).ok_or_else(|| {
        Error::new(ErrorKind::NoSuchDevice, format!("there is no example:{ordinal}"))
    })?;
    Ok(Backend::new(Arc::new(Example { info, allocated: 0.into(), health: Arc::default() })))
}

/// Moves a record to the heap, where a handle can point to it.
fn boxed<T>(record: T) -> *mut T {
    Box::into_raw(Box::new(record))
}
