//! Device memory.

use crate::abi::*;
use crate::device::PluginDevice;
use crate::info::byte_size;
use gangway_core::{
    AllocationRequest, Allocator, BlockEvent, ByteSize, DeviceAddress, Error, ErrorKind,
    MemoryHandle, MemoryInfo, Origin, RawHandle, Region, Result,
};
use std::ptr::{self, null_mut};
#[cfg(unix)]
use {
    gangway_core::{Access, MemoryDescriptor},
    std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
};

impl PluginDevice {
    /// Allocating is a safe call, so this checks the bounds on the size that the header promises a
    /// plugin.
    pub(crate) fn lower_request(
        &self,
        request: &AllocationRequest,
    ) -> Result<gw_allocation_request> {
        let (size, most) = (request.size, self.info.limits.max_allocation);
        if size == ByteSize::ZERO {
            return Err(Error::new(ErrorKind::InvalidArgument, "an allocation cannot be empty"));
        }
        if size > most {
            let message = format!("{size} is more than the device's largest allocation, {most}");
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        Ok(request.into())
    }
}

impl From<&AllocationRequest> for gw_allocation_request {
    fn from(request: &AllocationRequest) -> Self {
        Self {
            struct_size: size_of::<Self>(),
            caching: GW_CACHING_CACHED,
            size: request.size.get(),
            origin: request.origin.into(),
        }
    }
}

// SAFETY: `gw_allocator_table` asks the same promises of the plugin.
unsafe impl Allocator for PluginDevice {
    fn allocate(&self, request: &AllocationRequest) -> Result<MemoryHandle> {
        let (request, mut memory) = (self.lower_request(request)?, null_mut());
        // SAFETY: the device is open, and the size is within bounds.
        unsafe { call!(self.plugin.allocator, allocate(self.raw, &request, &mut memory)) }?;
        Ok(MemoryHandle::from_ptr(memory))
    }

    unsafe fn free(&self, memory: MemoryHandle) -> Result<()> {
        // SAFETY: it is the plugin's device memory, and no work uses it.
        unsafe { call!(self.plugin.allocator, free_memory(self.raw, memory.as_ptr())) }
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        if self.plugin.allocator.available_memory.is_none() {
            return Ok(MemoryInfo::new(self.info.total_memory, None));
        }
        let mut free = 0;
        // SAFETY: the device is open.
        unsafe { call!(self.plugin.allocator, available_memory(self.raw, &mut free)) }?;
        Ok(MemoryInfo::new(self.info.total_memory, Some(byte_size(free))))
    }

    unsafe fn device_address(&self, memory: MemoryHandle) -> Result<DeviceAddress> {
        let (memory, mut address) = (memory.as_ptr(), 0);
        // SAFETY: it is the plugin's device memory.
        unsafe { call!(self.plugin.allocator, device_address(self.raw, memory, &mut address)) }?;
        Ok(DeviceAddress::new(address))
    }

    unsafe fn raw_memory(&self, memory: MemoryHandle) -> Result<RawHandle> {
        let mut raw = null_mut();
        // SAFETY: it is the plugin's memory.
        unsafe { call!(self.plugin.allocator, raw_memory(self.raw, memory.as_ptr(), &mut raw)) }?;
        Ok(RawHandle::new(raw))
    }

    unsafe fn observe_block(&self, region: Region, event: BlockEvent) {
        let Some(observe) = self.plugin.allocator.observe_block else { return };
        let (event, origin) = match event {
            BlockEvent::Issued(origin) => (GW_BLOCK_ISSUED, Some(gw_origin::from(origin))),
            BlockEvent::Released => (GW_BLOCK_RELEASED, None),
            _ => return,
        };
        let origin = origin.as_ref().map_or(ptr::null(), ptr::from_ref);
        // SAFETY: the region lies in the plugin's memory.
        unsafe { observe(self.raw, &region.into(), event, origin) }
    }

    unsafe fn adopt_memory(&self, address: DeviceAddress, size: ByteSize) -> Result<Region> {
        let (address, size, mut memory) = (address.get(), size.get(), null_mut());
        // SAFETY: the contract is the same.
        unsafe {
            call!(self.plugin.allocator, adopt_memory(self.raw, address, size, &mut memory))
        }?;
        Ok(Region::new(MemoryHandle::from_ptr(memory), size))
    }

    unsafe fn disown_memory(&self, region: Region) -> Result<()> {
        // SAFETY: the plugin adopted the memory.
        unsafe { call!(self.plugin.allocator, disown_memory(self.raw, region.memory.as_ptr())) }
    }

    unsafe fn reserve(
        &self,
        request: &AllocationRequest,
        page_size: ByteSize,
    ) -> Result<MemoryHandle> {
        let (request, page_size, mut memory) = (&request.into(), page_size.get(), null_mut());
        // SAFETY: the contract is the same.
        unsafe {
            call!(self.plugin.allocator, reserve(self.raw, request, page_size, &mut memory))
        }?;
        Ok(MemoryHandle::from_ptr(memory))
    }

    unsafe fn commit(&self, pages: Region, origin: Origin) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { call!(self.plugin.allocator, commit(self.raw, &pages.into(), &origin.into())) }
    }

    unsafe fn decommit(&self, pages: Region) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { call!(self.plugin.allocator, decommit(self.raw, &pages.into())) }
    }

    unsafe fn unreserve(&self, memory: MemoryHandle) -> Result<()> {
        // SAFETY: it is the plugin's reservation, and no work uses it.
        unsafe { call!(self.plugin.allocator, unreserve(self.raw, memory.as_ptr())) }
    }

    unsafe fn allocate_shareable(&self, request: &AllocationRequest) -> Result<MemoryHandle> {
        let (request, mut memory) = (self.lower_request(request)?, null_mut());
        // SAFETY: the contract is the same.
        unsafe {
            call!(self.plugin.allocator, allocate_shareable(self.raw, &request, &mut memory))
        }?;
        Ok(MemoryHandle::from_ptr(memory))
    }

    #[cfg(unix)]
    unsafe fn export_memory(&self, memory: MemoryHandle) -> Result<MemoryDescriptor> {
        let (memory, mut descriptor) = (memory.as_ptr(), -1);
        // SAFETY: it is the plugin's shareable memory.
        unsafe { call!(self.plugin.allocator, export_memory(self.raw, memory, &mut descriptor)) }?;
        if descriptor < 0 {
            return Err(Error::new(ErrorKind::Driver, "`export_memory` gave no descriptor"));
        }
        // SAFETY: the header gives the descriptor to the caller.
        Ok(unsafe { OwnedFd::from_raw_fd(descriptor) }.into())
    }

    #[cfg(unix)]
    unsafe fn import_memory(
        &self,
        descriptor: &MemoryDescriptor,
        request: &AllocationRequest,
        access: Access,
    ) -> Result<MemoryHandle> {
        let (file, request) = (descriptor.as_fd().as_raw_fd(), &self.lower_request(request)?);
        let access = if access.writes() { GW_ACCESS_READ_WRITE } else { GW_ACCESS_READ };
        let mut memory = null_mut();
        // SAFETY: the contract is the same.
        unsafe {
            call!(
                self.plugin.allocator,
                import_memory(self.raw, file, request, access, &mut memory)
            )
        }?;
        Ok(MemoryHandle::from_ptr(memory))
    }

    unsafe fn release_shared(&self, memory: MemoryHandle) -> Result<()> {
        // SAFETY: it is the plugin's shareable or imported memory, and no work uses it.
        unsafe { call!(self.plugin.allocator, release_shared(self.raw, memory.as_ptr())) }
    }
}
