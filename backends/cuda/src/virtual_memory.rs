//! Reserving addresses, and mapping memory to them.

use crate::device::Cuda;
use crate::library::Api;
use crate::sys::{self, AccessDesc, AllocationProp, CUdevice, Location, optional};
use gangway_core::{ByteSize, DeviceAddress, Ordinal, Result};
use gangway_gpu::{Driver, VirtualMemory};
use std::ffi::c_uint;

fn location(ordinal: Ordinal) -> Location {
    Location { kind: sys::CU_MEM_LOCATION_TYPE_DEVICE, id: ordinal.0 as _ }
}

pub(crate) fn device_memory(ordinal: Ordinal) -> AllocationProp {
    let kind = sys::CU_MEM_ALLOCATION_TYPE_PINNED;
    AllocationProp { kind, handle_types: 0, location: location(ordinal), reserved: [0; 2] }
}

/// The device's smallest page, if it and the driver have virtual memory.
pub(crate) fn page_size(api: &Api, device: CUdevice, ordinal: Ordinal) -> Result<Option<ByteSize>> {
    let found = &api.optional;
    let has_functions = found.cuMemGetAllocationGranularity.is_some()
        && found.cuMemAddressReserve.is_some()
        && found.cuMemAddressFree.is_some()
        && found.cuMemCreate.is_some()
        && found.cuMemRelease.is_some()
        && found.cuMemMap.is_some()
        && found.cuMemUnmap.is_some()
        && found.cuMemSetAccess.is_some();
    if !has_functions
        || api.numbered_attribute(device, sys::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY)? == 0
    {
        return Ok(None);
    }
    let (mut size, kind) = (0, sys::CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    let memory = &device_memory(ordinal);
    // SAFETY: the call writes one size.
    unsafe { optional!(api, api, cuMemGetAllocationGranularity(&raw mut size, memory, kind)) }?;
    Ok(Some(ByteSize::new(size)))
}

impl Cuda {
    /// # Safety
    ///
    /// The range is whole mappings.
    pub(crate) unsafe fn set_access(
        &self,
        start: DeviceAddress,
        size: ByteSize,
        flags: c_uint,
    ) -> Result<()> {
        let access = &AccessDesc { location: location(self.ordinal), flags };
        // SAFETY: the caller vouches for the range, and the list has one item.
        unsafe { optional!(self, self.api, cuMemSetAccess(start.get(), size.get(), access, 1)) }
    }
}

impl VirtualMemory for Cuda {
    fn reserve(&self, size: ByteSize) -> Result<DeviceAddress> {
        let mut start = 0;
        // SAFETY: the call writes one address.
        unsafe {
            optional!(self, self.api, cuMemAddressReserve(&raw mut start, size.get(), 0, 0, 0))
        }
        .map(|()| DeviceAddress::new(start))
    }

    unsafe fn unreserve(&self, start: DeviceAddress, size: ByteSize) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { optional!(self, self.api, cuMemAddressFree(start.get(), size.get())) }
    }

    unsafe fn map(&self, start: DeviceAddress, size: ByteSize) -> Result<()> {
        let (mut handle, memory) = (0, &device_memory(self.ordinal));
        // SAFETY: the caller vouches for the range. The mapping keeps the memory once its handle is
        // released, and no work knows of it yet.
        unsafe {
            optional!(self, self.api, cuMemCreate(&raw mut handle, size.get(), memory, 0))?;
            let mapped = optional!(self, self.api, cuMemMap(start.get(), size.get(), 0, handle, 0));
            let released = optional!(self, self.api, cuMemRelease(handle));
            mapped.and_then(|()| released.inspect_err(|_| _ = self.unmap(start, size)))
        }
    }

    unsafe fn allow_access(&self, start: DeviceAddress, size: ByteSize) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { self.set_access(start, size, sys::CU_MEM_ACCESS_FLAGS_PROT_READWRITE) }
    }

    unsafe fn unmap(&self, start: DeviceAddress, size: ByteSize) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { optional!(self, self.api, cuMemUnmap(start.get(), size.get())) }
    }
}
