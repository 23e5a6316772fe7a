//! Device memory.

use crate::{Example, boxed};
use gangway_core::{
    AllocationRequest, Allocator, ByteSize, DeviceAddress, Error, ErrorKind, HostAddress,
    MemoryHandle, MemoryInfo, Region, Result,
};
use std::alloc::{self, Layout};
use std::sync::atomic::Ordering::Relaxed;

pub(crate) const ALIGNMENT: usize = 256;

/// What a [`MemoryHandle`] points to.
pub(crate) struct Memory {
    pub(crate) start: HostAddress,
    /// `None` for registered memory, which is the caller's.
    pub(crate) owned: Option<Layout>,
}

impl Memory {
    pub(crate) fn allocate(size: ByteSize) -> Result<Self> {
        let layout = Layout::from_size_align(size.get().max(1), ALIGNMENT);
        let layout = layout.map_err(|_| out_of_memory(size))?;
        // SAFETY: the size is not zero.
        let start = unsafe { alloc::alloc_zeroed(layout) };
        if start.is_null() {
            return Err(out_of_memory(size));
        }
        Ok(Self { start: HostAddress::new(start), owned: Some(layout) })
    }

    /// # Safety
    ///
    /// The region's handle is live.
    pub(crate) unsafe fn locate(region: Region) -> HostAddress {
        // SAFETY: a live handle points to a `Memory`.
        unsafe { (*region.memory.as_ptr::<Self>()).start.offset(region.offset) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(layout) = self.owned {
            // SAFETY: it was allocated with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), layout) }
        }
    }
}

fn out_of_memory(size: ByteSize) -> Error {
    Error::new(ErrorKind::OutOfMemory, format!("there is no room for {size}"))
}

// SAFETY: each allocation is an aligned block of the global allocator, kept until it is freed.
unsafe impl Allocator for Example {
    fn allocate(&self, request: &AllocationRequest) -> Result<MemoryHandle> {
        let (size, total) = (request.size.get(), self.info.total_memory.get());
        let book = |used: usize| used.checked_add(size).filter(|&sum| sum <= total);
        let booked = self.allocated.fetch_update(Relaxed, Relaxed, book);
        booked.map_err(|_| out_of_memory(request.size))?;
        let memory = Memory::allocate(request.size).inspect_err(|_| {
            self.allocated.fetch_sub(size, Relaxed);
        })?;
        Ok(MemoryHandle::from_ptr(boxed(memory)))
    }

    unsafe fn free(&self, memory: MemoryHandle) -> Result<()> {
        // SAFETY: the handle came from `allocate`, and is not used again.
        let memory = unsafe { Box::from_raw(memory.as_ptr::<Memory>()) };
        self.allocated.fetch_sub(memory.owned.map_or(0, |layout| layout.size()), Relaxed);
        Ok(())
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        let total = self.info.total_memory;
        Ok(MemoryInfo::new(total, Some(total - ByteSize::new(self.allocated.load(Relaxed)))))
    }

    unsafe fn device_address(&self, memory: MemoryHandle) -> Result<DeviceAddress> {
        // SAFETY: the handle is live.
        Ok(DeviceAddress::new(unsafe { Memory::locate(Region::new(memory, 0)) }.get() as u64))
    }
}
