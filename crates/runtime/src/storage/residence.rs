//! Device storage whose memory can come and go: a growable tensor's, or that of a group's member.

use super::{AddressBook, SharedStorage, Storage};
use crate::context::{Context, Epoch};
use crate::order::{Urgency, VectorClock};
use crate::pool::{Block, MemoryKind, VirtualBlock};
use crate::sync::{Mutex, SpinLock, rank};
use crate::{refuse, unique_id};
use gangway_core::{Access, Region, Result};
use rangemap::RangeSet;
use std::ops::Range;
use std::sync::Arc;

/// It takes the place of the storage's [backing](super::Backing).
pub(crate) struct Residence {
    /// What work looks at. Memory is taken away from it only in [`Context::change_memory`].
    pub(crate) status: SpinLock<rank::Leaf, Status>,
    pub(crate) holdings: Mutex<rank::Residence, Holdings>,
    pub(crate) is_growable: bool,
}

pub(crate) struct Status {
    /// `None` while it sleeps with no address.
    pub(crate) region: Option<Region>,
    /// A [`unique_id`] from when the region last changed. A later allocation can have the same
    /// handle, so the region alone would not show that.
    pub(crate) placed_at: u64,
    /// The epoch in which that was, if ever.
    moved_in: Option<Epoch>,
    /// The name of its group, while that sleeps.
    pub(crate) asleep_in: Option<Arc<str>>,
    /// The bytes that can be used while it is awake.
    pub(crate) committed: RangeSet<usize>,
}

pub(crate) struct Holdings {
    pub(crate) memory: Option<Memory>,
    /// The name of its group.
    pub(crate) group: Option<Arc<str>>,
    /// Its contents, while it sleeps and keeps them.
    pub(crate) saved: Vec<Saved>,
}

pub(crate) enum Memory {
    Pooled(Block),
    Virtual(VirtualBlock),
}

/// Some bytes of a sleeping storage, in pinned memory.
pub(crate) struct Saved {
    pub(crate) bytes: Range<usize>,
    pub(crate) region: Region,
    /// The region lies in this.
    pub(crate) host: SharedStorage,
}

impl Memory {
    pub(crate) fn region(&self) -> Region {
        match self {
            Self::Pooled(block) => block.region,
            Self::Virtual(block) => block.region(),
        }
    }

    pub(crate) fn as_virtual(&self) -> Option<&VirtualBlock> {
        if let Self::Virtual(block) = self { Some(block) } else { None }
    }

    /// Gives up memory of `context` that `pending` may still be using.
    fn release(self, context: &Context, pending: VectorClock) {
        match self {
            Self::Pooled(block) => context.pool(MemoryKind::Device).free(&block, pending),
            // A pool that runs short does not look into the release queue, so this waits.
            Self::Virtual(block) => context.tracker().release(pending, block, Urgency::Now),
        }
    }
}

impl Residence {
    /// A growable one starts with nothing committed, and any other with all.
    fn new(memory: Memory, is_growable: bool) -> Box<Self> {
        let region = memory.region();
        let committed = (!is_growable).then_some(0..region.len).into_iter().collect();
        let status = Status {
            region: Some(region),
            placed_at: 0,
            moved_in: None,
            asleep_in: None,
            committed,
        };
        let holdings = Holdings { memory: Some(memory), group: None, saved: Vec::new() };
        Box::new(Self {
            status: SpinLock::new(status),
            holdings: Mutex::new(holdings),
            is_growable,
        })
    }

    #[inline(never)]
    pub(super) fn region(&self) -> Result<Region> {
        self.status.lock().awake_region()
    }

    pub(crate) fn committed(&self) -> Vec<Range<usize>> {
        self.status.lock().committed.iter().cloned().collect()
    }
}

impl Status {
    pub(crate) fn awake_region(&self) -> Result<Region> {
        match (self.region, &self.asleep_in) {
            (Some(region), None) => Ok(region),
            (_, group) => {
                let group = group.as_deref().unwrap_or_default();
                refuse!(Asleep, "the tensor is asleep: wake its group, {group:?}, first")
            }
        }
    }

    pub(crate) fn check_committed(&self, bytes: &Range<usize>) -> Result<()> {
        self.awake_region()?;
        if let Some(gap) = self.committed.gaps(bytes).find(|gap| !gap.is_empty()) {
            refuse!(Uncommitted, "bytes {gap:?} of a growable tensor are in uncommitted rows");
        }
        Ok(())
    }
}

impl Storage {
    #[inline]
    pub(crate) fn residence(&self) -> Option<&Residence> {
        self.residence.get().map(|residence| &**residence)
    }

    #[inline]
    pub(crate) fn is_growable(&self) -> bool {
        self.residence().is_some_and(|residence| residence.is_growable)
    }

    /// Gives `block` to a storage that was just made with no memory, and is as long.
    pub(crate) fn reside_in(&self, block: VirtualBlock, is_growable: bool) {
        self.residence.get_or_init(|| Residence::new(Memory::Virtual(block), is_growable));
    }

    /// Its residence, which takes over its pooled block if it had none. It has bytes.
    pub(crate) fn settle(&self, is_growable: bool) -> Result<&Residence> {
        self.region()?;
        match (self.residence(), self.block()) {
            (Some(residence), _) => Ok(residence),
            (None, Some(&block)) => Ok(self
                .residence
                .get_or_init(|| Residence::new(Memory::Pooled(block), is_growable))),
            (None, None) => {
                refuse!(
                    InUse,
                    "the memory is adopted, shared or a module's, so it cannot be given back"
                )
            }
        }
    }

    #[inline]
    pub(crate) fn check_awake(&self) -> Result<()> {
        self.residence().map_or(Ok(()), |residence| residence.region().map(drop))
    }

    /// Whether it is awake, and a region that was found in `epoch` is still right.
    pub(crate) fn has_stayed_since(&self, epoch: Epoch) -> bool {
        self.residence().is_none_or(|residence| {
            let status = residence.status.lock();
            status.asleep_in.is_none() && status.moved_in < Some(epoch)
        })
    }

    /// Fails unless all of `bytes` have memory.
    #[inline]
    pub(crate) fn check_committed(&self, bytes: Range<usize>) -> Result<()> {
        self.residence().map_or(Ok(()), |it| it.status.lock().check_committed(&bytes))
    }

    /// Writes down that it is at `region` now, or nowhere, and forgets the address that it had.
    pub(crate) fn relocate(&self, region: Option<Region>) {
        AddressBook::unlist(self, None);
        if let Some(mut status) = self.residence().map(|residence| residence.status.lock()) {
            (status.region, status.placed_at) = (region, unique_id());
            status.moved_in = self.context.as_ref().map(Context::epoch);
        }
    }

    /// Gives up memory that it does not use any more, once its work has finished.
    pub(crate) fn give_up(&self, memory: Memory, context: &Context) {
        memory.release(context, self.unfinished(context));
    }

    /// The work on it that is not known to have finished.
    pub(crate) fn unfinished(&self, context: &Context) -> VectorClock {
        let mut work = self.usage.lock().conflicts(Access::Write);
        context.tracker().forget_complete(&mut work);
        work
    }

    /// Releases the residence of a storage that is being dropped.
    #[cold]
    #[inline(never)]
    pub(super) fn vacate(&mut self, pending: Option<VectorClock>) {
        let memory = self.residence.take().and_then(|mut it| it.holdings.get_mut().memory.take());
        match (memory, &self.context, pending) {
            (Some(memory), Some(context), Some(pending)) => memory.release(context, pending),
            (memory, ..) => std::mem::forget(memory),
        }
    }
}
