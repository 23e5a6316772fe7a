//! Reserved addresses. The drivers unmap only what they mapped in one piece, so each page is a
//! mapping of its own.

use crate::Driver;
use crate::allocator::{Mappings, Memory, allocation_error};
use crate::thread_state::Entered;
use gangway_core::{ByteSize, DeviceAddress, Error, MemoryHandle, Ordinal, Region, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A driver's virtual memory. Each method requires that the device is current, and that its
/// addresses and sizes are multiples of the device's page size.
pub trait VirtualMemory {
    /// Reserves addresses.
    fn reserve(&self, size: ByteSize) -> Result<DeviceAddress>;

    /// Gives a reservation back.
    ///
    /// # Safety
    ///
    /// The range is one whole reservation, with nothing mapped.
    unsafe fn unreserve(&self, start: DeviceAddress, size: ByteSize) -> Result<()>;

    /// Maps new memory, which lasts until it is unmapped.
    ///
    /// # Safety
    ///
    /// The range is reserved, and none of it is mapped.
    unsafe fn map(&self, start: DeviceAddress, size: ByteSize) -> Result<()>;

    /// Lets the device read and write a range, which can be mapped to a peer's memory.
    ///
    /// # Safety
    ///
    /// The range is whole mappings.
    unsafe fn allow_access(&self, start: DeviceAddress, size: ByteSize) -> Result<()>;

    /// Frees mapped memory.
    ///
    /// # Safety
    ///
    /// The range is one whole mapping, which no work uses.
    unsafe fn unmap(&self, start: DeviceAddress, size: ByteSize) -> Result<()>;
}

fn calls<'a, D: Driver>(driver: &'a Entered<'_, D>) -> Result<&'a dyn VirtualMemory> {
    driver.virtual_memory().ok_or_else(|| Error::unsupported("virtual memory"))
}

type Pages = BTreeMap<usize, BTreeSet<Ordinal>>;

/// The record behind a reservation's handle. It starts with a [`Memory`], so that commands take the
/// handle like any other.
#[repr(C)]
pub(crate) struct Reservation {
    memory: Memory,
    len: usize,
    page_len: usize,
    /// The offsets of the mapped pages, each with the peers that it is open to. One that failed to
    /// unmap stays here, for the next commit to use and for the release to try again.
    mapped: Mutex<Pages>,
}

impl Reservation {
    pub(crate) fn make<D: Driver>(
        driver: &Entered<'_, D>,
        size: ByteSize,
        page_size: ByteSize,
    ) -> Result<MemoryHandle> {
        let device = calls(driver)?.reserve(size).map_err(allocation_error)?;
        let memory = Memory::on_device(device, Mappings::Every(page_size.get()));
        let mapped = Mutex::default();
        let made = Self { memory, len: size.get(), page_len: page_size.get(), mapped };
        Ok(MemoryHandle::from_ptr(Box::into_raw(Box::new(made))))
    }

    /// # Safety
    ///
    /// The handle came from [`make`](Self::make), and is not released during `'a`.
    pub(crate) unsafe fn of<'a>(handle: MemoryHandle) -> &'a Self {
        // SAFETY: such a handle points at a live record.
        unsafe { &*handle.as_ptr() }
    }

    fn mapped(&self) -> MutexGuard<'_, Pages> {
        self.mapped.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn page(&self, offset: usize) -> (DeviceAddress, ByteSize) {
        (self.memory.device.offset(offset), ByteSize::new(self.page_len.min(self.len - offset)))
    }

    /// # Safety
    ///
    /// That of [`gangway_core::Allocator::commit`], for pages of this reservation.
    pub(crate) unsafe fn commit<D: Driver>(
        &self,
        driver: &Entered<'_, D>,
        pages: Region,
    ) -> Result<()> {
        let calls = calls(driver)?;
        let map = |offset| {
            let (start, size) = self.page(offset);
            // The lock is not held while the driver maps the page.
            let is_mapped = self.mapped().contains_key(&offset);
            if !is_mapped {
                // SAFETY: the page is reserved and not mapped, and no other call has it.
                unsafe { calls.map(start, size) }?;
                self.mapped().insert(offset, BTreeSet::new());
            }
            Ok(())
        };
        let (start, size) = (self.memory.device.offset(pages.offset), ByteSize::new(pages.len));
        let mapped = (pages.offset..pages.end()).step_by(self.page_len).try_for_each(map);
        // SAFETY: access is allowed once every page is mapped, and no work knows of them yet.
        unsafe {
            (mapped.and_then(|()| calls.allow_access(start, size)))
                .inspect_err(|_| _ = self.decommit(driver, pages.offset..pages.end()))
        }
    }

    /// Lets the device of `driver`, whose ordinal is `peer`, reach the pages that hold `bytes`.
    ///
    /// # Safety
    ///
    /// Those pages stay committed during the call, and that device has peer access to this one.
    pub(crate) unsafe fn open_to<D: Driver>(
        &self,
        driver: &Entered<'_, D>,
        peer: Ordinal,
        bytes: Region,
    ) -> Result<()> {
        let (calls, first) = (calls(driver)?, bytes.offset - bytes.offset % self.page_len);
        let is_closed =
            |(&offset, peers): (&usize, &BTreeSet<_>)| (!peers.contains(&peer)).then_some(offset);
        let closed: Vec<_> =
            self.mapped().range(first..bytes.end()).filter_map(is_closed).collect();
        closed.chunk_by(|page, next| page + self.page_len == *next).try_for_each(|run| {
            let size = run.iter().map(|&offset| self.page(offset).1).sum();
            // SAFETY: the run is whole mappings, which the caller keeps.
            unsafe { calls.allow_access(self.page(run[0]).0, size) }?;
            let mut mapped = self.mapped();
            mapped
                .range_mut(run[0]..=run[run.len() - 1])
                .for_each(|(_, peers)| _ = peers.insert(peer));
            Ok(())
        })
    }

    /// Unmaps what is mapped of `bytes`, and goes on after an error.
    ///
    /// # Safety
    ///
    /// They are whole pages, which no work and no other call uses.
    pub(crate) unsafe fn decommit<D: Driver>(
        &self,
        driver: &Entered<'_, D>,
        bytes: Range<usize>,
    ) -> Result<()> {
        let calls = calls(driver)?;
        let offsets: Vec<_> = self.mapped().range(bytes).map(|(&offset, _)| offset).collect();
        let unmap = |offset| {
            let (start, size) = self.page(offset);
            // SAFETY: the page is one mapping, and the caller vouches that it is unused.
            unsafe { calls.unmap(start, size) }.map(|()| _ = self.mapped().remove(&offset))
        };
        offsets.into_iter().map(unmap).fold(Ok(()), Result::and)
    }

    /// # Safety
    ///
    /// No work uses the reservation.
    pub(crate) unsafe fn release<D: Driver>(self, driver: &Entered<'_, D>) -> Result<()> {
        // SAFETY: the caller gives it all up, and the addresses go only once nothing is mapped.
        unsafe {
            self.decommit(driver, 0..self.len)?;
            calls(driver)?.unreserve(self.memory.device, ByteSize::new(self.len))
        }
    }
}
