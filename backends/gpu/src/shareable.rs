//! Memory that processes share: one physical allocation, mapped whole to addresses of its own.

use crate::allocator::{Mappings, Memory, allocation_error};
use crate::driver::reclassify;
use crate::thread_state::Entered;
use crate::{Driver, VirtualMemory};
use gangway_core::{
    Access, ByteSize, DeviceAddress, Error, ErrorKind, MemoryDescriptor, MemoryHandle, Ordinal,
    Result,
};
use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

/// A driver's handle on physical memory.
#[derive(Clone, Copy, Debug)]
pub struct Physical(pub u64);

/// A driver's export and import of physical memory. The requirements of [`VirtualMemory`] hold, and
/// each [`Physical`] that is passed in has not been released.
pub trait ShareableMemory: VirtualMemory {
    /// Makes memory that can be exported.
    fn create(&self, size: ByteSize) -> Result<Physical>;

    /// A new descriptor, which is closed when the process runs another program.
    ///
    /// # Safety
    ///
    /// `memory` came from [`create`](Self::create).
    unsafe fn export(&self, memory: Physical) -> Result<MemoryDescriptor>;

    /// The memory behind a descriptor, which can be of any file.
    fn import(&self, descriptor: &MemoryDescriptor) -> Result<Physical>;

    /// Maps `memory`, or fails if it is too small.
    ///
    /// # Safety
    ///
    /// The range is reserved, and none of it is mapped.
    unsafe fn map_physical(
        &self,
        start: DeviceAddress,
        size: ByteSize,
        memory: Physical,
    ) -> Result<()>;

    /// Lets the device read a range, and not write it.
    ///
    /// # Safety
    ///
    /// The range is whole mappings.
    unsafe fn allow_reading(&self, start: DeviceAddress, size: ByteSize) -> Result<()>;

    /// Gives up a handle. The memory lasts while it is mapped.
    ///
    /// # Safety
    ///
    /// The handle is not used again.
    unsafe fn release(&self, memory: Physical) -> Result<()>;
}

fn calls<'a, D: Driver>(driver: &'a Entered<'_, D>) -> Result<&'a dyn ShareableMemory> {
    driver.shareable_memory().ok_or_else(|| Error::unsupported("shareable memory"))
}

/// The record behind the handle of shareable or imported memory. It starts with a [`Memory`], so
/// that commands take the handle like any other.
#[repr(C)]
pub(crate) struct SharedMapping {
    memory: Memory,
    size: ByteSize,
    physical: Physical,
    /// The peers that can read it.
    readers: Mutex<BTreeSet<Ordinal>>,
}

impl SharedMapping {
    pub(crate) fn allocate<D: Driver>(
        driver: &Entered<'_, D>,
        size: ByteSize,
    ) -> Result<MemoryHandle> {
        let calls = calls(driver)?;
        let physical = calls.create(size).map_err(allocation_error)?;
        // SAFETY: the handle is fresh.
        unsafe { Self::map(calls, physical, size, Access::ReadWrite) }
    }

    /// A driver has several statuses for a wrong descriptor or size, and none is for those alone.
    pub(crate) fn import<D: Driver>(
        driver: &Entered<'_, D>,
        descriptor: &MemoryDescriptor,
        size: ByteSize,
        access: Access,
    ) -> Result<MemoryHandle> {
        let calls = calls(driver)?;
        let refusal = |error: Error, cause| match error.kind() {
            ErrorKind::Driver => reclassify(error, ErrorKind::InvalidArgument).context(cause),
            _ => error,
        };
        let physical = calls
            .import(descriptor)
            .map_err(|it| refusal(it, "the descriptor is no export of this driver's"))?;
        // SAFETY: the handle is fresh.
        unsafe { Self::map(calls, physical, size, access) }
            .map_err(|it| refusal(it, "the memory has another size, or is another device's"))
    }

    /// # Safety
    ///
    /// The caller gives `physical` up, even if the call fails.
    unsafe fn map(
        calls: &dyn ShareableMemory,
        physical: Physical,
        size: ByteSize,
        access: Access,
    ) -> Result<MemoryHandle> {
        // SAFETY: the addresses are fresh and no work knows of them. Each step is undone only if it
        // succeeded and the next one failed.
        let device = unsafe {
            let allow = |start| match access.writes() {
                true => calls.allow_access(start, size),
                false => calls.allow_reading(start, size),
            };
            let map = |start| {
                calls.map_physical(start, size, physical)?;
                allow(start).inspect_err(|_| _ = calls.unmap(start, size)).map(|()| start)
            };
            calls
                .reserve(size)
                .and_then(|start| map(start).inspect_err(|_| _ = calls.unreserve(start, size)))
                .inspect_err(|_| _ = calls.release(physical))?
        };
        let memory = Memory::on_device(device, Mappings::Shared);
        let made = Self { memory, size, physical, readers: Mutex::default() };
        Ok(MemoryHandle::from_ptr(Box::into_raw(Box::new(made))))
    }

    /// # Safety
    ///
    /// The handle is of shareable or imported memory, and is not released during `'a`.
    pub(crate) unsafe fn of<'a>(handle: MemoryHandle) -> &'a Self {
        // SAFETY: such a handle points at a live record.
        unsafe { &*handle.as_ptr() }
    }

    /// # Safety
    ///
    /// It came from [`allocate`](Self::allocate).
    pub(crate) unsafe fn export<D: Driver>(
        &self,
        driver: &Entered<'_, D>,
    ) -> Result<MemoryDescriptor> {
        // SAFETY: the caller says that the memory was created here.
        unsafe { calls(driver)?.export(self.physical) }
    }

    /// Lets the device of `driver`, whose ordinal is `peer`, read it.
    pub(crate) fn open_to<D: Driver>(&self, driver: &Entered<'_, D>, peer: Ordinal) -> Result<()> {
        let mut readers = self.readers.lock().unwrap_or_else(PoisonError::into_inner);
        if !readers.contains(&peer) {
            // SAFETY: the range is this record's one mapping.
            unsafe { calls(driver)?.allow_reading(self.memory.device, self.size) }?;
            readers.insert(peer);
        }
        Ok(())
    }

    /// # Safety
    ///
    /// No work uses the memory.
    pub(crate) unsafe fn release<D: Driver>(self, driver: &Entered<'_, D>) -> Result<()> {
        let (calls, start) = (calls(driver)?, self.memory.device);
        // SAFETY: the caller gives it all up, and the addresses go only once nothing is mapped.
        unsafe {
            let unmapped =
                calls.unmap(start, self.size).and_then(|()| calls.unreserve(start, self.size));
            unmapped.and(calls.release(self.physical))
        }
    }
}
