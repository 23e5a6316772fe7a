//! Device memory, and the accounts and addresses of all memory.

use crate::allocation::Allocation;
use crate::error::{Checked, require};
use crate::machine::{Machine, State};
use crate::memory::{Memory, MemoryKind};
use crate::{Finding, FindingKind};
use gangway_core::{
    Access, AllocationRequest, Allocator, BlockEvent, ByteSize, Capability, DeviceAddress, Error,
    ErrorKind, MemoryDescriptor, MemoryHandle, MemoryInfo, Origin, RawHandle, Region, Result,
};
use rangemap::RangeMap;
use std::ops::Range;

/// Device addresses start here, where no host maps memory, so dereferencing one crashes at once.
const FIRST_ADDRESS: u64 = 0x5100_0000_0000_0000;
const PAGE: u64 = 4096;

#[derive(Debug)]
struct Account {
    total: ByteSize,
    used: ByteSize,
}

#[derive(Debug)]
pub(crate) struct AddressSpace {
    device: Account,
    pinned: Account,
    next_address: u64,
    by_device_address: RangeMap<u64, MemoryHandle>,
    by_host_address: RangeMap<u64, MemoryHandle>,
}

impl AddressSpace {
    pub(crate) fn new(device: ByteSize, pinned: ByteSize) -> Self {
        Self {
            device: Account { total: device, used: ByteSize::ZERO },
            pinned: Account { total: pinned, used: ByteSize::ZERO },
            next_address: FIRST_ADDRESS,
            by_device_address: RangeMap::new(),
            by_host_address: RangeMap::new(),
        }
    }

    pub(crate) fn is_pinned(&self, addresses: &Range<u64>) -> bool {
        self.by_host_address.overlaps(addresses)
    }

    pub(crate) fn is_device_address(&self, address: u64) -> bool {
        (FIRST_ADDRESS..self.next_address).contains(&address)
    }

    /// Addresses for `len` bytes that are no allocation.
    pub(crate) fn reserve(&mut self, len: usize, alignment: usize) -> u64 {
        let start = self.next_address.next_multiple_of(alignment as u64);
        self.next_address = (start + len as u64).next_multiple_of(PAGE) + PAGE;
        start
    }

    /// Books `size` for what `make` gives, if there is room for it.
    pub(crate) fn charge<T>(
        &mut self,
        kind: MemoryKind,
        size: ByteSize,
        make: impl FnOnce() -> Option<T>,
    ) -> Result<T> {
        let Account { total, used } = self.account(kind);
        let free = *total - *used;
        let made = (size <= free).then(make).flatten().ok_or_else(|| {
            let noun = if kind == MemoryKind::Device { "device" } else { "pinned host" };
            let why = match size <= free {
                true => "the host has too little to simulate it with".into(),
                false => format!("{free} of {total} is free"),
            };
            Error::new(ErrorKind::OutOfMemory, format!("no {size} of {noun} memory is left: {why}"))
        })?;
        *used = *used + size;
        Ok(made)
    }

    pub(crate) fn refund(&mut self, kind: MemoryKind, size: ByteSize) {
        let account = self.account(kind);
        account.used = account.used - size;
    }

    fn account(&mut self, kind: MemoryKind) -> &mut Account {
        if kind == MemoryKind::Device { &mut self.device } else { &mut self.pinned }
    }
}

fn addresses(start: u64, memory: &Memory) -> Range<u64> {
    start..start + memory.len as u64
}

impl State {
    pub(crate) fn allocate(
        &mut self,
        request: &AllocationRequest,
        kind: MemoryKind,
        coherent: bool,
    ) -> Result<MemoryHandle> {
        let (size, most, origin) = (request.size, self.limits.max_allocation, request.origin);
        require!(size > ByteSize::ZERO, "no bytes are asked for at {origin}");
        require!(size <= most, "{size} is asked for at {origin}, where the limit is {most}");
        self.add(kind, size, Some(origin), || Memory::allocate(kind, size.get(), coherent))
    }

    /// Adds the memory that `make` gives, if there is room for it.
    pub(crate) fn add(
        &mut self,
        kind: MemoryKind,
        size: ByteSize,
        origin: Option<Origin>,
        make: impl FnOnce() -> Option<Memory>,
    ) -> Result<MemoryHandle> {
        let memory = self.space.charge(kind, size, make)?;
        Ok(self.place(memory, origin))
    }

    /// Gives `memory` its addresses and its handle.
    pub(crate) fn place(&mut self, memory: Memory, origin: Option<Origin>) -> MemoryHandle {
        let kind = memory.kind;
        // An address keeps the alignment of the bytes behind it, and is never used again.
        let host = memory.host_view.get() as u64;
        let within_page = if let MemoryKind::Registered(_) = kind { host % PAGE } else { 0 };
        let first_page = self.space.reserve(within_page as usize + memory.len, 1);
        let on_device = addresses(first_page + within_page, &memory);
        let on_host = memory.is_host().then(|| addresses(host, &memory));

        let allocation = Allocation::new(memory, DeviceAddress::new(on_device.start), origin);
        let handle = MemoryHandle::from_word(self.allocations.insert(allocation));
        self.space.by_device_address.insert(on_device, handle);
        self.space.by_host_address.extend(on_host.map(|range| (range, handle)));
        handle
    }

    pub(crate) fn remove(&mut self, handle: MemoryHandle) -> Checked<Allocation> {
        let allocation = self.allocations.remove(handle.word())?;
        let memory = &allocation.memory;
        self.space.refund(memory.kind, allocation.footprint());
        self.space.by_device_address.remove(addresses(allocation.address.get(), memory));
        if memory.is_host() {
            self.space.by_host_address.remove(addresses(memory.host_view.get() as u64, memory));
        }
        Ok(allocation)
    }

    pub(crate) fn check_not_host_address(&self, address: u64) -> Checked {
        let Some((range, handle)) = self.space.by_host_address.get_key_value(&address) else {
            return Ok(());
        };
        let offset = (address - range.start) as usize;
        let allocation = self.allocations.get(handle.word())?;
        let bytes = allocation.name_bytes(&(offset..offset + 1));
        let subject = format_args!("{address:#x} is where the host finds {bytes}");
        Err(Finding::new(FindingKind::HostAddress, subject))
    }

    /// What is at an address that a kernel used and was not given, if anything ever was.
    pub(crate) fn explain_stray(&self, address: u64) -> Option<Finding> {
        if let Err(finding) = self.check_not_host_address(address) {
            return Some(finding);
        }
        let live = &self.space.by_device_address;
        if let Some((range, memory)) = live.get_key_value(&address) {
            return self
                .allocations
                .get(memory.word())
                .ok()?
                .explain_stray((address - range.start) as usize);
        }
        // An allocation has unused addresses around it, which an overrun reaches first.
        let is_overrun =
            live.overlaps(&(address.saturating_sub(PAGE)..address.saturating_add(PAGE)));
        (self.space.is_device_address(address) && !is_overrun).then(|| {
            Finding::new(FindingKind::UseAfterFree, "the memory there was given back to the driver")
        })
    }

    /// The `len` bytes at a device address.
    pub(crate) fn region_at(&self, address: DeviceAddress, len: usize) -> Checked<Region> {
        let word = address.get();
        self.check_not_host_address(word)?;
        let (range, &memory) =
            self.space.by_device_address.get_key_value(&word).ok_or_else(|| {
                let kind = match self.space.is_device_address(word) {
                    true => FindingKind::UseAfterFree,
                    false => FindingKind::OutOfBounds,
                };
                Finding::new(kind, format_args!("no memory is at the device address {address}"))
            })?;
        let region = Region { memory, offset: (word - range.start) as usize, len };
        let allocation = self.allocations.get(memory.word())?;
        allocation.block(&allocation.bytes(region)?)?;
        Ok(region)
    }
}

// SAFETY: each allocation is heap memory of its own, of the size asked and aligned, which the table
// keeps until it is freed.
unsafe impl Allocator for Machine {
    fn allocate(&self, request: &AllocationRequest) -> Result<MemoryHandle> {
        self.call(|state| state.allocate(request, MemoryKind::Device, true))
    }

    unsafe fn free(&self, memory: MemoryHandle) -> Result<()> {
        self.release(
            |state| state.remove(memory),
            |state, allocation| {
                require!(!allocation.memory.is_host(), "host memory is given to `free`");
                require!(allocation.pages.is_none(), "a reservation is given to `free`");
                require!(allocation.sharing.is_none(), "shared memory is given to `free`");
                allocation.check_unused(&state.schedule.host)
            },
        )
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        self.call(|state| {
            let Account { total, used } = state.space.device;
            Ok(MemoryInfo::new(total, Some(total - used)))
        })
    }

    unsafe fn device_address(&self, memory: MemoryHandle) -> Result<DeviceAddress> {
        self.need(Capability::DeviceAddresses)?;
        self.call(|state| {
            let allocation = state.allocations.get(memory.word())?;
            require!(!allocation.memory.is_host(), "host memory is given to `device_address`");
            Ok(allocation.address)
        })
    }

    unsafe fn raw_memory(&self, memory: MemoryHandle) -> Result<RawHandle> {
        self.call(|state| {
            state.allocations.get(memory.word())?;
            Ok(RawHandle::new(memory.as_ptr::<()>()))
        })
    }

    unsafe fn adopt_memory(&self, address: DeviceAddress, size: ByteSize) -> Result<Region> {
        self.need(Capability::AdoptedMemory)?;
        self.call(|state| {
            let region = state.region_at(address, size.get())?;
            if state.allocations.get(region.memory.word())?.memory.is_host() {
                return Err(Error::new(
                    ErrorKind::WrongPlace,
                    format!("{address} is not device memory"),
                ));
            }
            Ok(region)
        })
    }

    unsafe fn observe_block(&self, region: Region, event: BlockEvent) {
        // This method cannot fail, so a finding becomes the device's fault, which the next call
        // returns.
        _ = self.call(|state| {
            let State { allocations, schedule, .. } = &mut **state;
            let allocation = allocations.get_mut(region.memory.word())?;
            allocation.observe(allocation.bytes(region)?, event, &schedule.host);
            Ok(())
        });
    }

    unsafe fn reserve(
        &self,
        request: &AllocationRequest,
        page_size: ByteSize,
    ) -> Result<MemoryHandle> {
        self.need(Capability::VirtualMemory)?;
        self.call(|state| state.reserve(request, page_size))
    }

    unsafe fn commit(&self, pages: Region, origin: Origin) -> Result<()> {
        self.call(|state| state.commit(pages, origin))
    }

    unsafe fn decommit(&self, pages: Region) -> Result<()> {
        self.release(|state| state.decommit(pages), |state, ()| state.discard_pages(pages))
    }

    unsafe fn unreserve(&self, memory: MemoryHandle) -> Result<()> {
        self.release(
            |state| state.remove(memory),
            |state, allocation| {
                require!(allocation.pages.is_some(), "an allocation is given to `unreserve`");
                allocation.check_unused(&state.schedule.host)
            },
        )
    }

    unsafe fn allocate_shareable(&self, request: &AllocationRequest) -> Result<MemoryHandle> {
        self.need(Capability::ShareableMemory)?;
        self.call(|state| state.allocate_shareable(request, self.info.uuid))
    }

    unsafe fn export_memory(&self, memory: MemoryHandle) -> Result<MemoryDescriptor> {
        self.call(|state| state.export(memory))
    }

    unsafe fn import_memory(
        &self,
        descriptor: &MemoryDescriptor,
        request: &AllocationRequest,
        access: Access,
    ) -> Result<MemoryHandle> {
        self.need(Capability::ShareableMemory)?;
        self.call(|state| state.import(descriptor, request, access, self.info.uuid))
    }

    unsafe fn release_shared(&self, memory: MemoryHandle) -> Result<()> {
        self.release(
            |state| state.remove(memory),
            |state, allocation| {
                require!(
                    allocation.sharing.is_some(),
                    "unshared memory is given to `release_shared`"
                );
                allocation.check_unused(&state.schedule.host)
            },
        )
    }
}
