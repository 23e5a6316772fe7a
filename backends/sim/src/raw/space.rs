//! Raw memory by its address, and who has used its bytes.

use super::Label;
use super::veil::Veil;
use crate::admission::race;
use crate::clock::{ClockSlot, SyncPoint, VectorClock};
use crate::error::Checked;
use crate::history::{History, Use};
use crate::memory::{Block, Memory, MemoryKind, poison, transfer};
use crate::task::Buffer;
use crate::{Finding, FindingKind};
use gangway_core::{Access, ByteSize, DeviceAddress, HostAddress, Ordinal};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

/// No host maps memory here, so dereferencing a device address crashes at once.
const FIRST_ADDRESS: u64 = 0x5100_0000_0000_0000;
/// The unused addresses on each side of an allocation, which no 32-bit index of words can cross.
const GUARD: u64 = 32 << 30;
/// CUDA's allocations have this alignment. These have no more, so code that counts on more fails.
const ALIGNMENT: u64 = 512;
/// How many freed allocations a report can still name.
const REMEMBERED: usize = 4096;
/// How many freed pinned allocations keep their addresses, and the largest that does.
const QUARANTINED: (usize, usize) = (16, 4 << 20);
/// This many bytes of fresh pinned memory are poisoned.
const EAGER_POISON: usize = 64 << 10;

#[derive(Debug)]
pub(super) struct Allocation {
    pub(super) memory: Arc<Memory>,
    /// `None` for host memory, which every GPU reaches.
    pub(super) gpu: Option<Ordinal>,
    history: History,
    /// Atomic updates. They need no order among themselves, so none can stand for earlier uses.
    updates: History,
    pub(super) veil: Veil,
    /// The work that freed it, if it keeps its address for a graph's next launch.
    pub(super) freed_by: Option<Label>,
}

impl Allocation {
    pub(super) fn name(&self) -> String {
        self.memory.name(&whole(&self.memory))
    }

    /// A use that conflicts with `access` to `bytes` and does not come `before` it. An atomic update
    /// is `ReadWrite`.
    pub(super) fn conflict(
        &self,
        bytes: &Range<usize>,
        access: Access,
        before: impl Fn(SyncPoint) -> bool,
    ) -> Option<(Range<usize>, &Use)> {
        let update = || match access {
            Access::ReadWrite => None,
            _ => self.updates.conflict(bytes, Access::Write, &before),
        };
        self.history.conflict(bytes, access, &before).or_else(update)
    }

    /// Now and then forgets the uses that all queued work `knows` to be over.
    pub(super) fn sweep(&mut self, knows: &VectorClock) {
        self.history.sweep(knows);
        self.updates.sweep(knows);
    }

    /// Keeps the address for a graph's next launch, and gives the host its pages back.
    pub(super) fn release(&mut self, by: Label) {
        self.freed_by = Some(by);
        if let Some(mut fresh) = Memory::allocate(MemoryKind::Device, self.memory.len, true) {
            fresh.label.clone_from(&self.memory.label);
            self.memory = Arc::new(fresh);
        }
    }

    /// Checks a use against those that it is not ordered after, and records it.
    pub(super) fn admit(&mut self, bytes: Range<usize>, new: Use, after: &VectorClock) -> Checked {
        let before = |point| point == new.point || after.contains(point);
        if let Some((bytes, earlier)) = self.conflict(&bytes, new.access, before) {
            return Err(race(self.memory.name_bytes(&bytes, &whole(&self.memory)), earlier, &new));
        }
        match new.access {
            Access::ReadWrite => self.updates.record_as_read(bytes, new),
            _ => self.history.record(bytes, new),
        }
        Ok(())
    }
}

pub(super) fn whole(memory: &Memory) -> Block {
    Block { bytes: 0..memory.len, generation: 0, origin: None }
}

pub(super) fn buffer(memory: &Arc<Memory>, base: u64, bytes: Range<usize>) -> Buffer {
    Buffer { memory: memory.clone(), bytes, block: whole(memory), base: DeviceAddress::new(base) }
}

#[derive(Debug)]
struct Freed {
    addresses: Range<u64>,
    allocated_by: Option<Label>,
    freed_by: Label,
}

#[derive(Debug, Default)]
pub(crate) struct Space {
    allocations: BTreeMap<u64, Allocation>,
    reserved: u64,
    freed: VecDeque<Freed>,
    /// Freed pinned memory. The program's next `malloc` could else be given the same addresses.
    quarantine: VecDeque<Arc<Memory>>,
    /// Each clock slot's unfinished downloads, oldest first, with their allocations and bytes.
    pub(super) downloads: BTreeMap<ClockSlot, VecDeque<(SyncPoint, u64, Range<usize>)>>,
    /// What the host knew when each queued job was submitted, oldest first.
    pub(super) queued: BTreeMap<u64, VectorClock>,
}

impl Space {
    pub(super) fn reserve(&mut self, len: usize, alignment: usize) -> Option<u64> {
        let alignment = ALIGNMENT.max(alignment as u64);
        let free = (FIRST_ADDRESS + self.reserved).checked_add(GUARD)?;
        let start =
            free.checked_next_multiple_of(alignment.checked_mul(2)?)?.checked_add(alignment)?;
        let end = start.checked_add(len as u64)?.checked_add(GUARD)?;
        (end < gangway_ptx::Memory::ADDRESS_END).then(|| {
            self.reserved = end - FIRST_ADDRESS;
            start
        })
    }

    pub(super) fn insert(&mut self, at: u64, mut memory: Memory, gpu: Option<Ordinal>, by: Label) {
        memory.label = Some(by);
        if let MemoryKind::Pinned(_) = memory.kind {
            // SAFETY: the memory is new, and the bytes lie within it.
            unsafe { poison(memory.host_view, &(0..memory.len.min(EAGER_POISON))) }
        }
        if memory.is_host() {
            // The host's writes cannot be seen, so all of its memory counts as written.
            memory.mark_written(0..memory.len, &whole(&memory));
        }
        let (memory, (history, updates, veil, freed_by)) = (Arc::new(memory), Default::default());
        self.allocations.insert(at, Allocation { memory, gpu, history, updates, veil, freed_by });
    }

    pub(super) fn initialize(&mut self, address: u64, bytes: &[u8]) {
        let found = self.allocations.get(&address).map(|it| &it.memory);
        if let Some(memory) = found.filter(|it| !it.is_host() && it.len == bytes.len()) {
            // SAFETY: the lengths are equal, and work uses device memory only under the lock that
            // this space is behind.
            unsafe {
                transfer(memory.device_view, HostAddress::new(bytes.as_ptr()), &(0..memory.len))
            }
            memory.mark_written(0..memory.len, &whole(memory));
        }
    }

    /// Removes the allocation that starts at `address`, or moves it `to` another.
    pub(super) fn remove(&mut self, address: u64, label: &Label, to: Option<u64>) {
        let Some(allocation) = self.allocations.remove(&address) else { return };
        let (most, largest) = QUARANTINED;
        if matches!(allocation.memory.kind, MemoryKind::Pinned(_))
            && allocation.memory.len <= largest
        {
            self.quarantine.truncate(most - 1);
            self.quarantine.push_front(allocation.memory.clone());
        }
        if self.freed.len() == REMEMBERED {
            self.freed.pop_front();
        }
        self.freed.push_back(Freed {
            addresses: address..address + allocation.memory.len as u64,
            allocated_by: allocation.memory.label.clone(),
            freed_by: label.clone(),
        });
        self.allocations.extend(to.map(|to| (to, allocation)));
    }

    /// Whether `address` cannot be in the program's own memory.
    pub(super) fn is_ours(&self, address: u64) -> bool {
        let holds =
            |it: &Arc<Memory>| address.wrapping_sub(it.host_view.get() as u64) < it.len as u64;
        address >= FIRST_ADDRESS || self.quarantine.iter().any(holds)
    }

    /// The allocation that starts at `address`.
    pub(super) fn starting_at(&mut self, address: u64) -> Checked<&mut Allocation> {
        if !self.allocations.contains_key(&address) {
            return Err(self.explain(address));
        }
        self.allocations.get_mut(&address).ok_or_else(|| nothing_at(address))
    }

    /// The live allocation that holds `address`, and its start.
    pub(super) fn holding(&self, address: u64) -> Option<(u64, &Allocation)> {
        let (&start, found) = self.allocations.range(..=address).next_back()?;
        let holds = address - start < found.memory.len as u64 && found.freed_by.is_none();
        holds.then_some((start, found))
    }

    /// The `len` bytes at `address`, which can lie in several mappings of virtual memory.
    pub(super) fn pieces(&self, address: u64, len: usize) -> Checked<Vec<Buffer>> {
        let (mut pieces, mut done) = (Vec::new(), 0);
        while done < len {
            let next = address.saturating_add(done as u64);
            let (start, Allocation { memory, .. }) =
                self.holding(next).ok_or_else(|| self.explain(next))?;
            let offset = (next - start) as usize;
            let part = (memory.len - offset).min(len - done);
            pieces.push(buffer(memory, start, offset..offset + part));
            done += part;
        }
        Ok(pieces)
    }

    /// Checks that all work on the allocation at `address` is among the `known`.
    pub(super) fn check_unused(
        &mut self,
        address: u64,
        known: &VectorClock,
        by: &Label,
    ) -> Checked {
        let allocation = &*self.starting_at(address)?;
        let (memory, all) = (&allocation.memory, whole(&allocation.memory));
        match allocation.conflict(&all.bytes, Access::Write, |point| known.contains(point)) {
            None => Ok(()),
            Some((bytes, work)) => {
                Err(Finding::new(FindingKind::UseAfterFree, memory.name_bytes(&bytes, &all))
                    .line(work)
                    .line(format_args!("freed by {by}"))
                    .line("nothing orders the work before the free"))
            }
        }
    }

    /// Shows the host the downloads that it `knows` to be over.
    pub(super) fn unveil(&mut self, knows: &VectorClock) -> Checked {
        for downloads in self.downloads.values_mut() {
            let over = downloads.partition_point(|(point, ..)| knows.contains(*point));
            for (_, address, bytes) in downloads.drain(..over) {
                if let Some(Allocation { memory, veil, .. }) = self.allocations.get_mut(&address) {
                    veil.uncover(memory, &bytes, knows)?;
                }
            }
        }
        self.downloads.retain(|_, downloads| !downloads.is_empty());
        Ok(())
    }

    /// Why work cannot use `address`.
    pub(super) fn explain(&self, address: u64) -> Finding {
        let found = |kind, text: String| Finding::new(kind, format_args!("{address:#x} is {text}"));
        let below = self.allocations.range(..=address).next_back();
        let below = below.map(|(start, allocation)| (address - start, allocation));
        if let Some((byte, it)) = below.filter(|(byte, it)| *byte < it.memory.len as u64) {
            let (name, gpu) = (it.name(), it.gpu.unwrap_or_default());
            return match &it.freed_by {
                Some(by) => found(FindingKind::UseAfterFree, format!("in {name}, freed by {by}")),
                None => {
                    found(FindingKind::OutOfBounds, format!("byte {byte} of {name}, on GPU {gpu}"))
                }
            };
        }
        if let Some(it) = self.freed.iter().rev().find(|it| it.addresses.contains(&address)) {
            let size = ByteSize::new((it.addresses.end - it.addresses.start) as usize);
            let from = it.allocated_by.as_ref().map(Label::to_string).unwrap_or_default();
            let text = format!("in the {size} buffer from {from}\n  freed by {}", it.freed_by);
            return found(FindingKind::UseAfterFree, text);
        }
        let reach = |it: &Allocation| if it.memory.is_host() { 4096 } else { GUARD };
        if let Some((byte, it)) =
            below.filter(|(byte, it)| byte - (it.memory.len as u64) < reach(it))
        {
            return found(FindingKind::OutOfBounds, format!("byte {byte} of {}", it.name()));
        }
        match self.allocations.range(address..).next() {
            Some((start, it)) if start - address <= reach(it) => found(
                FindingKind::OutOfBounds,
                format!("byte -{} of {}", start - address, it.name()),
            ),
            _ if (1 << 16..1 << 56).contains(&address) => {
                found(FindingKind::HostAddress, "neither pinned nor registered".into())
            }
            _ => nothing_at(address),
        }
    }
}

fn nothing_at(address: u64) -> Finding {
    Finding::new(FindingKind::OutOfBounds, format_args!("no memory is at {address:#x}"))
}
