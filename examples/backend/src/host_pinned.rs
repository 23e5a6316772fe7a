//! Pinned and registered memory. It is coherent, so host access has nothing to begin or end.

use crate::allocator::Memory;
use crate::{Example, boxed};
use gangway_core::{
    Access, AllocationRequest, Allocator, ByteSize, DeviceAddress, HostAddress, HostAllocation,
    HostCaching, HostPinned, MemoryHandle, Result, ZeroCopy,
};

// SAFETY: allocations are zeroed, and work uses host memory only where it lies.
unsafe impl HostPinned for Example {
    fn allocate_host(&self, request: &AllocationRequest, _: HostCaching) -> Result<HostAllocation> {
        let memory = Memory::allocate(request.size)?;
        let address = memory.start;
        Ok(HostAllocation::new(MemoryHandle::from_ptr(boxed(memory)), address))
    }

    unsafe fn free_host(&self, memory: MemoryHandle) -> Result<()> {
        // SAFETY: the handle came from `allocate_host` or `register`, and is not used again.
        drop(unsafe { Box::from_raw(memory.as_ptr::<Memory>()) });
        Ok(())
    }

    unsafe fn register(&self, start: HostAddress, _: ByteSize, _: Access) -> Result<MemoryHandle> {
        Ok(MemoryHandle::from_ptr(boxed(Memory { start, owned: None })))
    }

    unsafe fn unregister(&self, memory: MemoryHandle) -> Result<()> {
        // SAFETY: this frees the record, which does not own the memory.
        unsafe { self.free_host(memory) }
    }

    unsafe fn kernel_address(&self, memory: MemoryHandle) -> Result<DeviceAddress> {
        // SAFETY: every sort of memory has the same record.
        unsafe { self.device_address(memory) }
    }

    unsafe fn zero_copy(&self, _: MemoryHandle) -> ZeroCopy {
        ZeroCopy::Yes
    }
}
