//! Pinned and registered memory. It is coherent, so host access needs no call.

use crate::allocator::{Mappings, Memory, allocation_error};
use crate::calls::{call, make};
use crate::device::Gpu;
use crate::driver::{reclassify, status_of};
use crate::thread_state::Entered;
use crate::{Call, Driver, Object, Status};
use gangway_core::{
    Access, AllocationRequest, ByteSize, DeviceAddress, Error, ErrorKind, HostAddress,
    HostAllocation, HostCaching, HostPinned, MemoryHandle, Result, ZeroCopy,
};

/// Makes a handle for memory that was just page-locked. On failure it calls `unlock` on the memory.
///
/// # Safety
///
/// `start` is where the locked memory starts, and `unlock` is the function that releases it.
unsafe fn map<D: Driver>(
    driver: &Entered<'_, D>,
    start: Object,
    unlock: Call<unsafe fn(Object) -> Status>,
) -> Result<MemoryHandle> {
    // SAFETY: the caller vouches for both calls, and nothing else knows the memory yet.
    let mapped = unsafe {
        make!(driver, kernel_address(start)).inspect_err(|_| _ = (unlock.function)(start))
    };
    let device = DeviceAddress::new(mapped?.addr() as u64);
    let host = Some(HostAddress::new(start));
    Ok(Memory { device, host, mappings: Mappings::One }.into_handle())
}

/// Refuses a range that overlaps pinned memory. The drivers answer for one address at a time, so
/// this asks about both ends and the start of each page between them.
fn check_not_pinned<D: Driver>(
    driver: &Entered<'_, D>,
    start: HostAddress,
    size: ByteSize,
) -> Result<()> {
    const SMALLEST_PAGE: usize = 4096;
    let pages = (SMALLEST_PAGE - start.get() % SMALLEST_PAGE..size.get()).step_by(SMALLEST_PAGE);
    for offset in [0, size.get().saturating_sub(1)].into_iter().chain(pages) {
        if driver.is_pinned(start.offset(offset))? {
            let message = format!(
                "the range of {size} at {:#x} is already pinned, in whole or in part",
                start.get()
            );
            return Err(Error::new(ErrorKind::Overlap, message));
        }
    }
    Ok(())
}

/// Makes a refusal to lock pages `Unsupported`, on which the runtime falls back to `allocate_host`.
fn registration_error<D: Driver>(
    driver: &Entered<'_, D>,
    error: Error,
    start: HostAddress,
    size: ByteSize,
) -> Error {
    // CUDA calls a range in one of its own pinned allocations an invalid value.
    if status_of(&error) == Some(Status::INVALID_VALUE)
        && let Err(overlap) = check_not_pinned(driver, start, size)
    {
        return overlap;
    }
    match status_of(&error) {
        Some(
            Status::INVALID_VALUE
            | Status::OPERATING_SYSTEM
            | Status::NOT_PERMITTED
            | Status::NOT_SUPPORTED,
        ) => reclassify(error, ErrorKind::Unsupported)
            .context(format_args!("the driver cannot page-lock {size} at {:#x}", start.get())),
        _ => error,
    }
}

// SAFETY: the vendors' flags ask for coherent memory, which the drivers hand out as whole, aligned
// allocations of pages that the system has initialised.
unsafe impl<D: Driver> HostPinned for Gpu<D> {
    fn allocate_host(
        &self,
        request: &AllocationRequest,
        caching: HostCaching,
    ) -> Result<HostAllocation> {
        let driver = self.enter()?;
        let flags = match caching {
            HostCaching::WriteCombined => D::FLAGS.pinned | D::FLAGS.write_combined,
            _ => D::FLAGS.pinned,
        };
        // SAFETY: the first call needs only a current device, and `map` gets what it allocated.
        unsafe {
            let start = make!(driver, allocate_host(request.size.get(), flags));
            let start = start.map_err(allocation_error)?;
            let memory = map(&driver, start, D::CALLS.free_host)?;
            Ok(HostAllocation::new(memory, HostAddress::new(start)))
        }
    }

    unsafe fn free_host(&self, memory: MemoryHandle) -> Result<()> {
        // SAFETY: the caller gives up pinned memory that nothing uses.
        unsafe {
            let start = Memory::take(memory).driver_address();
            call!(self.enter()?, free_host(start))
        }
    }

    unsafe fn register(
        &self,
        address: HostAddress,
        size: ByteSize,
        access: Access,
    ) -> Result<MemoryHandle> {
        let driver = self.enter()?;
        let flags = D::FLAGS.registered | if access.writes() { 0 } else { D::FLAGS.read_only };
        if !D::REFUSES_PINNED_RANGES {
            check_not_pinned(&driver, address, size)?;
        }
        // SAFETY: the caller vouches for the range.
        let registered = unsafe {
            call!(driver, register(address.as_ptr(), size.get(), flags))
                .and_then(|()| map(&driver, address.as_ptr(), D::CALLS.unregister))
        };
        registered.map_err(|error| registration_error(&driver, error, address, size))
    }

    unsafe fn unregister(&self, memory: MemoryHandle) -> Result<()> {
        // SAFETY: the caller gives up a registration that nothing uses.
        unsafe {
            let start = Memory::take(memory).driver_address();
            call!(self.enter()?, unregister(start))
        }
    }

    unsafe fn kernel_address(&self, memory: MemoryHandle) -> Result<DeviceAddress> {
        // SAFETY: the caller vouches for the handle.
        Ok(unsafe { Memory::of(memory) }.device)
    }

    unsafe fn zero_copy(&self, _: MemoryHandle) -> ZeroCopy {
        ZeroCopy::Yes
    }
}
