//! Pinned and registered memory, and host access to it.

use crate::allocation::Allocation;
use crate::clock::VectorClock;
use crate::error::{Checked, require};
use crate::host_accesses::HostAccess;
use crate::machine::{Machine, State};
use crate::memory::{Memory, MemoryKind, poison, transfer};
use crate::{Finding, FindingKind};
use gangway_core::{
    Access, AllocationRequest, ByteSize, Capability, DeviceAddress, HostAddress, HostAllocation,
    HostCaching, HostPinned, MemoryHandle, Origin, Region, Result, ZeroCopy,
};
use std::ops::Range;

impl Allocation {
    /// The range that a host access to `bytes` reserves.
    fn reach(&self, bytes: &Range<usize>) -> Range<usize> {
        if self.memory.is_coherent() { bytes.clone() } else { 0..self.memory.len }
    }

    fn check_host_access(&self, host_access: &HostAccess, host: &VectorClock) -> Checked {
        require!(self.memory.is_host(), "device memory is {host_access}");
        // Without coherent memory the host takes a whole allocation, so the access may exceed its
        // block.
        if self.memory.is_coherent() || self.live_blocks(host_access.bytes.clone()).next().is_none()
        {
            self.block(&host_access.bytes).map_err(|finding| finding.line(host_access))?;
        }
        let reach = self.reach(&host_access.bytes);
        let may_share = |other: &HostAccess| {
            self.memory.is_coherent() && !other.access.writes() && !host_access.access.writes()
        };
        let mut open = self.host_accesses.overlapping(&reach);
        if let Some((taken, other)) = open.find(|(_, other)| !may_share(other)) {
            let subject = self.name_bytes(&taken);
            let finding =
                Finding::new(FindingKind::Contract, subject).line(other).line(host_access);
            return Err(finding.line("the first access has not ended"));
        }
        if let Some((bytes, work)) = self.busy(&reach, host_access.access, host) {
            let finding = Finding::new(FindingKind::HostRace, self.name_bytes(&bytes));
            return Err(finding
                .line(work)
                .line(host_access)
                .line("the host has not waited for the work"));
        }
        Ok(())
    }

    /// Readies the host's view for an access that has been checked. Returns the first of its bytes
    /// that were never written.
    fn show_to_host(&self, host_access: &HostAccess, host: &VectorClock) -> Option<Range<usize>> {
        let memory = &self.memory;
        if !memory.is_coherent() && memory.kind != MemoryKind::Registered(Access::Read) {
            let mut refreshes = memory.refreshes.lock();
            *refreshes += 1;
            // SAFETY: no work writes the bytes, the host has no other access open, and a watch on
            // the host's view takes the same lock.
            unsafe { transfer(memory.host_view, memory.device_view, &host_access.bytes) }
        }
        let mut first = None;
        for (bytes, block) in self.live_blocks(host_access.bytes.clone()) {
            for gap in memory.unwritten(&bytes, block) {
                // Queued work of the block's last owner may have yet to read what is there.
                if self.busy(&gap, Access::Write, host).is_none() {
                    for part in self.host_accesses.gaps(&gap) {
                        // SAFETY: no one uses the bytes. They are writable, as read-only memory has
                        // no unwritten bytes.
                        unsafe { poison(memory.host_view, &part) }
                    }
                }
                first.get_or_insert(gap);
            }
            if host_access.access.writes() {
                memory.mark_written(bytes, block);
            }
        }
        first
    }
}

impl Machine {
    fn is_coherent(&self) -> bool {
        self.info.supports(Capability::CoherentHostMemory)
    }
}

// SAFETY: pinned memory is aligned, zeroed heap memory of its own. A host access begins only once
// the host knows that conflicting work is over, and a second view is brought up to date at each
// end of it. Writes to memory that was registered for reading are refused, and so is releasing
// memory that work may use.
unsafe impl HostPinned for Machine {
    fn allocate_host(
        &self,
        request: &AllocationRequest,
        caching: HostCaching,
    ) -> Result<HostAllocation> {
        self.call(|state| {
            let memory =
                state.allocate(request, MemoryKind::Pinned(caching), self.is_coherent())?;
            let address = state.allocations.get(memory.word())?.memory.host_view;
            Ok(HostAllocation::new(memory, address))
        })
    }

    unsafe fn free_host(&self, memory: MemoryHandle) -> Result<()> {
        self.release(
            |state| state.remove(memory),
            |state, allocation| {
                let pinned = matches!(allocation.memory.kind, MemoryKind::Pinned(_));
                require!(pinned, "`free_host` is given memory that `allocate_host` did not give");
                allocation.check_unused(&state.schedule.host)
            },
        )
    }

    unsafe fn register(
        &self,
        address: HostAddress,
        size: ByteSize,
        access: Access,
    ) -> Result<MemoryHandle> {
        self.call(|state| {
            let (start, len) = (address.get() as u64, size.get());
            require!(len > 0, "no bytes are registered");
            require!(!state.space.is_device_address(start), "a device address is registered");
            let taken = state.space.is_pinned(&(start..start.saturating_add(len as u64)));
            require!(!taken, "the {size} at {start:#x} overlaps memory that is pinned already");
            let kind = MemoryKind::Registered(access);
            state.add(kind, size, None, || {
                let memory = Memory::new(kind, len, address, None, self.is_coherent())?;
                if !memory.is_coherent() {
                    // SAFETY: the caller vouches for its memory, and the second view is fresh.
                    unsafe { transfer(memory.device_view, address, &(0..len)) }
                }
                Some(memory)
            })
        })
    }

    unsafe fn unregister(&self, memory: MemoryHandle) -> Result<()> {
        self.release(
            |state| state.remove(memory),
            |state, allocation| {
                let memory = &allocation.memory;
                let registered = matches!(memory.kind, MemoryKind::Registered(_));
                require!(registered, "`unregister` is given memory that was not registered");
                allocation.check_unused(&state.schedule.host)?;
                if !memory.is_coherent() && memory.kind != MemoryKind::Registered(Access::Read) {
                    // SAFETY: the memory is still in place and writable, and no one uses it.
                    unsafe { transfer(memory.host_view, memory.device_view, &(0..memory.len)) }
                }
                Ok(())
            },
        )
    }

    unsafe fn begin_host_access(
        &self,
        region: Region,
        access: Access,
        origin: Origin,
    ) -> Result<()> {
        self.call(|state| {
            let asked = |finding: Finding| finding.line(format_args!("by the host at {origin}"));
            state.check_region(region, access).map_err(asked)?;
            let host_access = HostAccess { bytes: region.offset..region.end(), access, origin };
            let State { allocations, schedule, .. } = &mut **state;
            let allocation = allocations.get_mut(region.memory.word())?;
            allocation.check_host_access(&host_access, &schedule.host)?;

            // A write guard asks for read access too, so only a read-only access shows that the
            // host reads.
            let unwritten = allocation.show_to_host(&host_access, &schedule.host);
            let slow = allocation.memory.kind == MemoryKind::Pinned(HostCaching::WriteCombined);
            let warnings = [
                (FindingKind::NeverWritten, unwritten.filter(|_| !access.writes())),
                (
                    FindingKind::WriteCombinedRead,
                    (slow && !access.writes()).then(|| host_access.bytes.clone()),
                ),
            ]
            .map(|(kind, bytes)| {
                Some(Finding::new(kind, allocation.name_bytes(&bytes?)).line(&host_access))
            });
            allocation.host_accesses.begin(&allocation.reach(&host_access.bytes), &host_access);
            warnings.into_iter().flatten().for_each(|warning| state.warn(origin, warning));
            Ok(())
        })
    }

    unsafe fn end_host_access(&self, region: Region, access: Access) -> Result<()> {
        self.release(
            |_| Ok(()),
            |state, ()| {
                let allocation = state.allocations.get_mut(region.memory.word())?;
                let bytes = allocation.bytes(region)?;
                require!(
                    allocation.host_accesses.end(&allocation.reach(&bytes), &bytes, access),
                    "a host access to {} is ended that was not begun",
                    allocation.name_bytes(&bytes)
                );
                let memory = &allocation.memory;
                if access.writes() && !memory.is_coherent() {
                    // SAFETY: no work was admitted to the allocation during the host access.
                    unsafe { transfer(memory.device_view, memory.host_view, &bytes) }
                }
                Ok(())
            },
        )
    }

    unsafe fn kernel_address(&self, memory: MemoryHandle) -> Result<DeviceAddress> {
        self.need(Capability::DeviceAddresses)?;
        self.call(|state| {
            let allocation = state.allocations.get(memory.word())?;
            require!(allocation.memory.is_host(), "device memory is given to `kernel_address`");
            Ok(allocation.address)
        })
    }

    unsafe fn zero_copy(&self, _memory: MemoryHandle) -> ZeroCopy {
        if self.is_coherent() { ZeroCopy::Yes } else { ZeroCopy::No }
    }
}
