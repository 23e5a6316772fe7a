//! What is known of an allocation when work is submitted: who owns its parts, and who uses them.

use crate::clock::VectorClock;
use crate::error::{Checked, require};
use crate::history::{History, Use, shared};
use crate::host_accesses::HostAccesses;
use crate::memory::{Block, Memory, MemoryKind, poison, transfer};
use crate::reservation::Pages;
use crate::shareable::Sharing;
use crate::{Finding, FindingKind};
use gangway_core::{Access, BlockEvent, DeviceAddress, HostAddress, Origin, Region};
use rangemap::RangeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// This many bytes of a fresh or released pinned block are poisoned at once, for stale pointers to
/// find. The rest is poisoned when a host access begins.
const EAGER_POISON: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Owner {
    Live(Block),
    Released(Block),
}

#[derive(Debug)]
pub(crate) struct Allocation {
    pub(crate) memory: Arc<Memory>,
    pub(crate) address: DeviceAddress,
    pub(crate) history: History,
    pub(crate) host_accesses: HostAccesses,
    /// Present if it is a reservation.
    pub(crate) pages: Option<Pages>,
    /// Present if it is shareable or imported.
    pub(crate) sharing: Option<Sharing>,
    whole: Block,
    owners: RangeMap<usize, Owner>,
    generations: u64,
}

impl Allocation {
    pub(crate) fn new(memory: Memory, address: DeviceAddress, origin: Option<Origin>) -> Self {
        let whole = Block { bytes: 0..memory.len, generation: 0, origin };
        let allocation = Self {
            memory: Arc::new(memory),
            address,
            history: History::default(),
            host_accesses: HostAccesses::default(),
            pages: None,
            sharing: None,
            owners: [(whole.bytes.clone(), Owner::Live(whole.clone()))].into_iter().collect(),
            whole,
            generations: 0,
        };
        let Self { memory, whole, .. } = &allocation;
        match memory.kind {
            MemoryKind::Registered(_) => memory.mark_written(whole.bytes.clone(), whole),
            _ => allocation.poison_if_idle(&whole.bytes, &VectorClock::default()),
        }
        allocation
    }

    /// The bytes of `region`, which has to lie in the allocation.
    pub(crate) fn bytes(&self, region: Region) -> Checked<Range<usize>> {
        require!(region.len > 0, "a region of {} is empty", self.memory.name(&self.whole));
        let bytes = region.offset..region.offset.saturating_add(region.len);
        if bytes.end > self.memory.len {
            let subject = self.memory.name_bytes(&bytes, &self.whole);
            return Err(Finding::new(FindingKind::OutOfBounds, subject));
        }
        Ok(bytes)
    }

    /// The live block that holds all of `bytes`.
    pub(crate) fn block(&self, bytes: &Range<usize>) -> Checked<&Block> {
        let kind = match self.owners.get_key_value(&bytes.start) {
            Some((owned, Owner::Live(block))) if bytes.end <= owned.end => return Ok(block),
            Some((_, Owner::Live(_))) => FindingKind::OutOfBounds,
            _ => FindingKind::UseAfterFree,
        };
        Err(Finding::new(kind, self.name_bytes(bytes)))
    }

    /// The live blocks among `bytes`, each with its share of them.
    pub(crate) fn live_blocks(
        &self,
        bytes: Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, &Block)> {
        self.owners.overlapping(bytes.clone()).filter_map(move |(owned, owner)| match owner {
            Owner::Live(block) => Some((shared(owned, &bytes), block)),
            Owner::Released(_) => None,
        })
    }

    /// Names `bytes` for a report, by the block that holds or last held the first of them.
    pub(crate) fn name_bytes(&self, bytes: &Range<usize>) -> String {
        let block = match self.owners.get(&bytes.start) {
            Some(Owner::Live(block) | Owner::Released(block)) => block,
            None => &self.whole,
        };
        self.memory.name_bytes(bytes, block)
    }

    /// Whose byte a kernel used at `offset` without being given it, unless no one ever had that.
    pub(crate) fn explain_stray(&self, offset: usize) -> Option<Finding> {
        let (kind, block, fate) = match self.owners.get(&offset)? {
            Owner::Live(block) => {
                (FindingKind::OutOfBounds, block, "which the launch does not declare there")
            }
            Owner::Released(block) if block.generation > 0 => {
                (FindingKind::UseAfterFree, block, "which was dropped")
            }
            Owner::Released(_) => return None,
        };
        let (byte, name) = (offset - block.bytes.start, self.memory.name(block));
        Some(Finding::new(kind, format_args!("that is byte {byte} of {name}, {fate}")))
    }

    /// Gives all of it a value.
    ///
    /// # Safety
    ///
    /// `bytes` is as long as the allocation, which no one else is using.
    pub(crate) unsafe fn initialise(&self, bytes: &[u8]) {
        // SAFETY: the caller's contract.
        unsafe {
            transfer(self.memory.device_view, HostAddress::new(bytes.as_ptr()), &self.whole.bytes)
        };
        self.memory.mark_written(self.whole.bytes.clone(), &self.whole);
    }

    /// Counts all of it as written, because another process's writes cannot be seen.
    pub(crate) fn assume_written(&self) {
        for (bytes, block) in self.live_blocks(self.whole.bytes.clone()) {
            self.memory.mark_written(bytes, block);
        }
    }

    /// Work that conflicts with `access` to `bytes`, and that the host has not waited for.
    pub(crate) fn busy(
        &self,
        bytes: &Range<usize>,
        access: Access,
        host: &VectorClock,
    ) -> Option<(Range<usize>, &Use)> {
        self.history.conflict(bytes, access, |point| host.contains(point))
    }

    pub(crate) fn observe(&mut self, bytes: Range<usize>, event: BlockEvent, host: &VectorClock) {
        self.withhold(bytes.clone(), event == BlockEvent::Uncommitted);
        match event {
            BlockEvent::Uncommitted => self.memory.mark_unwritten(bytes),
            BlockEvent::Issued(origin) => {
                self.generations += 1;
                let (generation, origin) = (self.generations, Some(origin));
                self.owners.insert(bytes.clone(), Owner::Live(Block { bytes, generation, origin }));
            }
            BlockEvent::Released => {
                let live = self.live_blocks(bytes.clone());
                let released: Vec<_> =
                    live.map(|(part, block)| (part, Owner::Released(block.clone()))).collect();
                self.owners.extend(released);
                self.poison_if_idle(&bytes, host);
            }
            _ => {}
        }
    }

    /// Checks that the allocation can be freed.
    pub(crate) fn check_unused(&self, host: &VectorClock) -> Checked {
        let freed = |bytes: &Range<usize>, user: &dyn fmt::Display| {
            let finding = Finding::new(FindingKind::UseAfterFree, self.name_bytes(bytes));
            Err(finding.line(user).line("freed before that was known to be over"))
        };
        if let Some((bytes, work)) = self.busy(&self.whole.bytes, Access::Write, host) {
            return freed(&bytes, work);
        }
        let mut open = self.host_accesses.overlapping(&self.whole.bytes);
        open.next().map_or(Ok(()), |(_, open)| freed(&open.bytes, open))
    }

    /// A report for each live block, or one for the allocation if it has none.
    pub(crate) fn leaks(&self) -> Vec<Finding> {
        let mut blocks: Vec<_> = self.live_blocks(0..self.memory.len).map(|(_, b)| b).collect();
        if blocks.is_empty() {
            blocks.push(&self.whole);
        }
        let text = |block| format!("{} was never released", self.memory.name(block));
        blocks.into_iter().map(|block| Finding::new(FindingKind::Leak, text(block))).collect()
    }

    fn poison_if_idle(&self, bytes: &Range<usize>, host: &VectorClock) {
        let bytes = bytes.start..bytes.end.min(bytes.start + EAGER_POISON);
        let writable =
            self.memory.is_host() && self.memory.kind != MemoryKind::Registered(Access::Read);
        if writable
            && self.host_accesses.overlapping(&bytes).next().is_none()
            && self.busy(&bytes, Access::Write, host).is_none()
        {
            // SAFETY: the bytes are in bounds, and neither the host nor any work has them.
            unsafe { poison(self.memory.host_view, &bytes) }
        }
    }
}
