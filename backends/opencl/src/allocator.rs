//! Device memory.

use crate::device::OpenCl;
use crate::error::Activity;
use crate::fill::fill_by_driver;
use crate::memory::{self, Kind, Memory};
use gangway_core::{
    AllocationRequest, Allocator, ByteSize, Error, ErrorKind, MemoryHandle, MemoryInfo, RawHandle,
    Result,
};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Counts allocations against the memory that exists. A CPU driver grants any amount, and the
/// process is killed when it comes to use it.
pub(crate) struct Budget {
    memory: &'static str,
    total: ByteSize,
    used: AtomicUsize,
}

impl Budget {
    pub(crate) fn new(memory: &'static str, total: ByteSize) -> Self {
        Self { memory, total, used: AtomicUsize::new(0) }
    }

    /// Runs `allocate` if `size` more bytes fit, and counts them if it succeeds.
    pub(crate) fn reserve<T>(
        &self,
        size: ByteSize,
        allocate: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Self { memory, total, .. } = *self;
        let fits = |used: usize| used.checked_add(size.get()).filter(|&sum| sum <= total.get());
        self.used.fetch_update(Relaxed, Relaxed, fits).map_err(|used| {
            let used = ByteSize::new(used);
            let message =
                format!("{size} does not fit: {used} of {total} of {memory} memory is in use");
            Error::new(ErrorKind::OutOfMemory, message)
        })?;
        allocate().inspect_err(|_| self.release(size.get()))
    }

    pub(crate) fn release(&self, size: usize) {
        self.used.fetch_sub(size, Relaxed);
    }
}

// SAFETY: Each allocation is a buffer of its own, which OpenCL aligns as the device reports.
unsafe impl Allocator for OpenCl {
    fn allocate(&self, request: &AllocationRequest) -> Result<MemoryHandle> {
        let size = request.size.get();
        let buffer = self.device_budget.reserve(request.size, || {
            self.context.call_on_idle_queue(Activity::Allocating, |queue| {
                let buffer = memory::create_on_device(&self.context, size)?;
                // Drivers allocate at first use. A failure then would come too late for the
                // runtime to free its caches and try again.
                fill_by_driver(queue, &buffer, 0..1, &[0])?;
                ocl::core::finish(queue).map(|()| buffer)
            })
        })?;
        Ok(Memory { buffer, size, kind: Kind::Device }.into_handle())
    }

    unsafe fn free(&self, memory: MemoryHandle) -> Result<()> {
        // SAFETY: The handle is live, and the caller gives it up.
        let memory = unsafe { Memory::from_handle(memory) };
        self.device_budget.release(memory.size);
        Ok(memory.buffer.release()?)
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        Ok(MemoryInfo::new(self.context.device.info.total_memory, None))
    }

    unsafe fn raw_memory(&self, memory: MemoryHandle) -> Result<RawHandle> {
        // SAFETY: The handle is live.
        Ok(RawHandle::new(unsafe { Memory::of(memory) }.buffer().as_ptr()))
    }
}
