//! Pinned and registered memory.

use crate::abi::*;
use crate::command::{access_code, require};
use crate::device::PluginDevice;
use gangway_core::{
    Access, AllocationRequest, ByteSize, Capability, DeviceAddress, Error, HostAddress,
    HostAllocation, HostCaching, HostPinned, MemoryHandle, Origin, Region, Result, ZeroCopy,
};
use std::ptr::null_mut;

// SAFETY: `gw_host_pinned_table` asks the same promises of the plugin.
unsafe impl HostPinned for PluginDevice {
    fn allocate_host(
        &self,
        request: &AllocationRequest,
        caching: HostCaching,
    ) -> Result<HostAllocation> {
        let mut request = self.lower_request(request)?;
        match caching {
            HostCaching::Cached => {}
            HostCaching::WriteCombined => {
                require(&self.info, Capability::WriteCombined)?;
                request.caching = GW_CACHING_WRITE_COMBINED;
            }
            _ => return Err(Error::unsupported(format_args!("{caching:?} memory"))),
        }
        let (table, mut memory, mut address) = (&self.plugin.host_pinned, null_mut(), null_mut());
        // SAFETY: the device is open, and the size is within bounds.
        unsafe { call!(table, allocate_host(self.raw, &request, &mut memory, &mut address)) }?;
        let (memory, address) = (MemoryHandle::from_ptr(memory), HostAddress::new(address));
        Ok(HostAllocation::new(memory, address))
    }

    unsafe fn free_host(&self, memory: MemoryHandle) -> Result<()> {
        // SAFETY: it is the plugin's pinned memory, and nothing uses it.
        unsafe { call!(self.plugin.host_pinned, free_host(self.raw, memory.as_ptr())) }
    }

    unsafe fn register(
        &self,
        address: HostAddress,
        size: ByteSize,
        access: Access,
    ) -> Result<MemoryHandle> {
        if !access.writes() {
            require(&self.info, Capability::ReadOnlyRegistration)?;
        }
        let (address, size, access) = (address.as_ptr(), size.get(), access_code(access));
        let (table, mut memory) = (&self.plugin.host_pinned, null_mut());
        // SAFETY: the caller vouches for the range.
        unsafe { call!(table, register_host(self.raw, address, size, access, &mut memory)) }?;
        Ok(MemoryHandle::from_ptr(memory))
    }

    unsafe fn unregister(&self, memory: MemoryHandle) -> Result<()> {
        // SAFETY: it is registered with the plugin, and nothing uses it.
        unsafe { call!(self.plugin.host_pinned, unregister_host(self.raw, memory.as_ptr())) }
    }

    unsafe fn begin_host_access(
        &self,
        region: Region,
        access: Access,
        origin: Origin,
    ) -> Result<()> {
        let (table, access) = (&self.plugin.host_pinned, access_code(access));
        if table.begin_host_access.is_none() {
            return Ok(());
        }
        // SAFETY: the region is the plugin's host memory, and conflicting work has finished.
        unsafe { call!(table, begin_host_access(self.raw, &region.into(), access, &origin.into())) }
    }

    unsafe fn end_host_access(&self, region: Region, access: Access) -> Result<()> {
        let (table, access) = (&self.plugin.host_pinned, access_code(access));
        if table.end_host_access.is_none() {
            return Ok(());
        }
        // SAFETY: an access with these arguments is open.
        unsafe { call!(table, end_host_access(self.raw, &region.into(), access)) }
    }

    unsafe fn kernel_address(&self, memory: MemoryHandle) -> Result<DeviceAddress> {
        let (memory, mut address) = (memory.as_ptr(), 0);
        // SAFETY: it is the plugin's host memory.
        unsafe { call!(self.plugin.host_pinned, kernel_address(self.raw, memory, &mut address)) }?;
        Ok(DeviceAddress::new(address))
    }

    unsafe fn zero_copy(&self, memory: MemoryHandle) -> ZeroCopy {
        let answer = match self.plugin.host_pinned.zero_copy {
            // SAFETY: it is the plugin's host memory.
            Some(zero_copy) => unsafe { zero_copy(self.raw, memory.as_ptr()) },
            None => GW_ZERO_COPY_UNKNOWN,
        };
        match answer {
            GW_ZERO_COPY_YES => ZeroCopy::Yes,
            GW_ZERO_COPY_NO => ZeroCopy::No,
            _ => ZeroCopy::Unknown,
        }
    }
}
