//! Device memory, and the record behind every memory handle.

use crate::calls::{call, make};
use crate::device::Gpu;
use crate::driver::{reclassify, status_of};
use crate::reservation::Reservation;
use crate::shareable::SharedMapping;
use crate::{Driver, Status};
use gangway_core::{
    Access, AllocationRequest, Allocator, ByteSize, DeviceAddress, Error, ErrorKind, HostAddress,
    MemoryDescriptor, MemoryHandle, MemoryInfo, Origin, RawHandle, Region, Result,
};

/// Where some memory starts, for kernels and, if it is host memory, for the host.
#[derive(Clone, Copy)]
pub(crate) struct Memory {
    pub(crate) device: DeviceAddress,
    pub(crate) host: Option<HostAddress>,
    pub(crate) mappings: Mappings,
}

/// How the driver has mapped the memory behind a handle.
#[derive(Clone, Copy)]
pub(crate) enum Mappings {
    One,
    /// One for each so many bytes.
    Every(usize),
    /// One, of memory that processes share.
    Shared,
    /// It is another library's.
    Unknown,
}

impl Memory {
    pub(crate) fn on_device(device: DeviceAddress, mappings: Mappings) -> Self {
        Self { device, host: None, mappings }
    }

    pub(crate) fn into_handle(self) -> MemoryHandle {
        MemoryHandle::from_ptr(Box::into_raw(Box::new(self)))
    }

    /// # Safety
    ///
    /// The handle came from [`into_handle`](Self::into_handle) and has not been taken, or is that
    /// of a live [`Reservation`] or [`SharedMapping`].
    #[inline]
    pub(crate) unsafe fn of(handle: MemoryHandle) -> Self {
        // SAFETY: such a handle points at a live record.
        unsafe { *handle.as_ptr() }
    }

    /// # Safety
    ///
    /// That of [`of`](Self::of), for the region's handle.
    #[inline]
    pub(crate) unsafe fn at(region: Region) -> Self {
        // SAFETY: the contracts are the same.
        let Self { device, host, mappings } = unsafe { Self::of(region.memory) };
        let host = host.map(|at| at.offset(region.offset));
        Self { device: device.offset(region.offset), host, mappings }
    }

    /// Whether `len` bytes from the start of `region` on can lie in several mappings.
    ///
    /// # Safety
    ///
    /// That of [`of`](Self::of), for the region's handle.
    #[inline]
    pub(crate) unsafe fn may_span_mappings(region: Region, len: usize) -> bool {
        // SAFETY: the contracts are the same.
        match unsafe { Self::of(region.memory) }.mappings {
            Mappings::One | Mappings::Shared => false,
            Mappings::Every(mapping) => len > mapping - region.offset % mapping,
            Mappings::Unknown => true,
        }
    }

    /// # Safety
    ///
    /// The handle came from [`into_handle`](Self::into_handle), and is not used again.
    pub(crate) unsafe fn take(handle: MemoryHandle) -> Self {
        // SAFETY: the handle owns the box.
        *unsafe { Box::from_raw(handle.as_ptr()) }
    }

    /// The address by which the driver knows the memory when it copies or frees it.
    #[inline]
    pub(crate) fn driver_address(self) -> crate::Object {
        self.host.map_or(self.device.as_ptr(), HostAddress::as_ptr)
    }
}

/// Makes `INVALID_VALUE` an `OutOfMemory`: the drivers return it for a size that could never fit.
pub(crate) fn allocation_error(error: Error) -> Error {
    match status_of(&error) {
        Some(Status::INVALID_VALUE) => reclassify(error, ErrorKind::OutOfMemory),
        _ => error,
    }
}

// SAFETY: both drivers give distinct allocations of the size asked, aligned to 256 bytes or more.
unsafe impl<D: Driver> Allocator for Gpu<D> {
    fn allocate(&self, request: &AllocationRequest) -> Result<MemoryHandle> {
        let driver = self.enter()?;
        // SAFETY: the call needs only a current device.
        let start = unsafe { make!(driver, allocate(request.size.get())) };
        let device = DeviceAddress::new(start.map_err(allocation_error)?.addr() as u64);
        Ok(Memory::on_device(device, Mappings::One).into_handle())
    }

    unsafe fn free(&self, memory: MemoryHandle) -> Result<()> {
        // SAFETY: the caller gives up device memory that no work uses.
        unsafe {
            let start = Memory::take(memory).driver_address();
            call!(self.enter()?, free(start))
        }
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the call writes two sizes.
        unsafe { call!(self.enter()?, memory_info(&raw mut free, &raw mut total)) }?;
        Ok(MemoryInfo::new(ByteSize::new(total), Some(ByteSize::new(free))))
    }

    unsafe fn device_address(&self, memory: MemoryHandle) -> Result<DeviceAddress> {
        // SAFETY: the caller vouches for the handle.
        Ok(unsafe { Memory::of(memory) }.device)
    }

    unsafe fn raw_memory(&self, memory: MemoryHandle) -> Result<RawHandle> {
        // SAFETY: the caller vouches for the handle.
        Ok(RawHandle::new(unsafe { Memory::of(memory) }.device.as_ptr::<()>()))
    }

    unsafe fn adopt_memory(&self, address: DeviceAddress, size: ByteSize) -> Result<Region> {
        self.enter()?.check_own_memory(address, size)?;
        Ok(Region::new(Memory::on_device(address, Mappings::Unknown).into_handle(), size.get()))
    }

    unsafe fn disown_memory(&self, region: Region) -> Result<()> {
        // SAFETY: the caller gives up the handle.
        unsafe { Memory::take(region.memory) };
        Ok(())
    }

    unsafe fn reserve(
        &self,
        request: &AllocationRequest,
        page_size: ByteSize,
    ) -> Result<MemoryHandle> {
        Reservation::make(&self.enter()?, request.size, page_size)
    }

    unsafe fn commit(&self, pages: Region, _: Origin) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { Reservation::of(pages.memory).commit(&self.enter()?, pages) }
    }

    unsafe fn decommit(&self, pages: Region) -> Result<()> {
        // SAFETY: the caller gives up whole pages that no work uses.
        unsafe { Reservation::of(pages.memory).decommit(&self.enter()?, pages.offset..pages.end()) }
    }

    unsafe fn unreserve(&self, memory: MemoryHandle) -> Result<()> {
        // SAFETY: the caller gives up a handle that `reserve` boxed, and no work uses it.
        unsafe { Box::<Reservation>::from_raw(memory.as_ptr()).release(&self.enter()?) }
    }

    unsafe fn allocate_shareable(&self, request: &AllocationRequest) -> Result<MemoryHandle> {
        SharedMapping::allocate(&self.enter()?, request.size)
    }

    unsafe fn export_memory(&self, memory: MemoryHandle) -> Result<MemoryDescriptor> {
        // SAFETY: the caller vouches that the handle is of live shareable memory.
        unsafe { SharedMapping::of(memory).export(&self.enter()?) }
    }

    unsafe fn import_memory(
        &self,
        descriptor: &MemoryDescriptor,
        request: &AllocationRequest,
        access: Access,
    ) -> Result<MemoryHandle> {
        SharedMapping::import(&self.enter()?, descriptor, request.size, access)
    }

    unsafe fn release_shared(&self, memory: MemoryHandle) -> Result<()> {
        // SAFETY: the caller gives up a handle that `SharedMapping` boxed, and no work uses it.
        unsafe { Box::<SharedMapping>::from_raw(memory.as_ptr()).release(&self.enter()?) }
    }
}
