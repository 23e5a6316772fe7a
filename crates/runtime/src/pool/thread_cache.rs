//! One thread's part of a pool: the blocks that it allocated, and the last few that were freed.
//!
//! A loop asks for the sizes that it has just freed. Meeting that from here takes no lock that
//! another thread wants, and skips the merging, the search and the splitting.

use super::blocks::BlockId;
use super::{Block, Request};
use crate::order::VectorClock;
use gangway_core::Origin;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

/// How many freed blocks a thread keeps.
pub(super) const CAPACITY: usize = 32;

/// A block that the pool's shared part counts as taken. It is live or cached.
#[derive(Clone, Copy)]
pub(super) struct Taken {
    pub(super) id: BlockId,
    pub(super) size: usize,
    /// What its last owner asked for, and where.
    pub(super) requested: usize,
    pub(super) origin: Origin,
}

/// A block that was freed.
pub(super) struct Cached {
    pub(super) block: Block,
    /// The work that may still use it.
    pub(super) pending: VectorClock,
}

pub(super) struct ThreadCache {
    /// By the blocks' keys. An old block's record has left the processor's caches, so neither a
    /// free nor a reuse touches these.
    taken: Vec<Option<Taken>>,
    /// The key, length and origin of each reuse that `taken` lacks, oldest first. Written together,
    /// their cache misses overlap.
    reuses: Vec<(usize, usize, Origin)>,
    /// The keys that no block has.
    vacant: Vec<usize>,
    /// Oldest first.
    pub(super) cached: Vec<Cached>,
    pub(super) requested: usize,
    pub(super) live: usize,
    pub(super) allocations: u64,
    /// How high `live` can go with no new peak, if the other threads stay as they were last seen.
    pub(super) headroom: usize,
}

/// No list starts as a small allocation, which could share a cache line with another thread's.
impl Default for ThreadCache {
    fn default() -> Self {
        Self {
            taken: Vec::with_capacity(CAPACITY),
            reuses: Vec::with_capacity(CAPACITY),
            vacant: Vec::with_capacity(CAPACITY),
            cached: Vec::with_capacity(2 * CAPACITY),
            requested: 0,
            live: 0,
            allocations: 0,
            headroom: 0,
        }
    }
}

impl ThreadCache {
    /// Notes a block that was just taken for `request`, as a live one. Returns its key.
    #[inline(always)]
    pub(super) fn insert(&mut self, id: BlockId, size: usize, request: Request) -> usize {
        let key = self.vacant.pop().unwrap_or_else(|| {
            self.taken.push(None);
            self.taken.len() - 1
        });
        self.taken[key] = Some(Taken { id, size, requested: request.len, origin: request.origin });
        self.count(size, request);
        key
    }

    /// Forgets a live block, as if it had never been allocated.
    pub(super) fn remove(&mut self, block: &Block) -> BlockId {
        self.uncount(block);
        self.allocations -= 1;
        self.write_reuses();
        vacate(&mut self.taken, &mut self.vacant, block.key)
    }

    /// Takes out the latest cached block that `fits`, and makes it live.
    #[inline(always)]
    pub(super) fn reuse(
        &mut self,
        request: Request,
        fits: impl Fn(&Cached) -> bool,
    ) -> Option<Cached> {
        let index = self.cached.iter().rposition(fits)?;
        let is_last = index + 1 == self.cached.len();
        let mut found = if is_last { self.cached.pop()? } else { self.cached.remove(index) };
        found.block.region.len = request.len;
        if self.reuses.len() == CAPACITY {
            self.write_reuses();
        }
        self.reuses.push((found.block.key, request.len, request.origin));
        self.count(found.block.size, request);
        Some(found)
    }

    /// Keeps a block that was live, and that `pending` may still be using.
    #[inline(always)]
    pub(super) fn keep(&mut self, block: &Block, pending: VectorClock) {
        self.uncount(block);
        self.cached.push(Cached { block: *block, pending });
    }

    /// Takes out the cached blocks that are `chosen`.
    pub(super) fn evict(
        &mut self,
        chosen: &mut dyn FnMut(&Block) -> bool,
    ) -> SmallVec<[(BlockId, VectorClock); CAPACITY]> {
        self.write_reuses();
        let evicted = self.cached.extract_if(.., |it| chosen(&it.block));
        let mut vacate = |key| vacate(&mut self.taken, &mut self.vacant, key);
        evicted.map(|it| (vacate(it.block.key), it.pending)).collect()
    }

    /// Brings the records up to date. That must be done before a key is given up.
    #[inline(never)]
    fn write_reuses(&mut self) {
        for (key, requested, origin) in self.reuses.drain(..) {
            if let Some(taken) = &mut self.taken[key] {
                (taken.requested, taken.origin) = (requested, origin);
            }
        }
    }

    pub(super) fn live_blocks(&mut self) -> impl Iterator<Item = Taken> {
        self.write_reuses();
        let freed: FxHashSet<_> = self.cached.iter().map(|it| it.block.key).collect();
        let live = self.taken.iter().enumerate().filter(move |(key, _)| !freed.contains(key));
        live.filter_map(|(_, taken)| *taken)
    }

    /// Each cached block, with the work that may still use it.
    pub(super) fn cached_blocks(&self) -> impl Iterator<Item = (BlockId, &VectorClock)> {
        self.cached.iter().filter_map(|it| Some((self.taken[it.block.key]?.id, &it.pending)))
    }

    #[inline(always)]
    fn count(&mut self, size: usize, request: Request) {
        self.requested += request.len;
        self.live += size;
        self.allocations += 1;
    }

    #[inline(always)]
    fn uncount(&mut self, block: &Block) {
        self.requested -= block.region.len;
        self.live -= block.size;
    }
}

fn vacate(taken: &mut [Option<Taken>], vacant: &mut Vec<usize>, key: usize) -> BlockId {
    vacant.push(key);
    taken[key].take().expect("a live or cached block has a record").id
}
