//! Reading a pool's counts, blocks and segments.

use super::blocks::BlockId;
use super::thread_cache::{BlockOwner, Taken};
use super::{
    BlockSnapshot, BlockState, CacheGuard, LiveBlock, MemoryStats, OutOfMemory, Pool, PoolSnapshot,
    SegmentSnapshot, State,
};
use crate::order::VectorClock;
use gangway_core::{ByteSize, Error, ErrorKind};
use rustc_hash::FxHashMap;

impl Pool {
    pub(crate) fn cap(&self) -> Option<ByteSize> {
        self.cap.get()
    }

    pub(crate) fn stats(&self) -> MemoryStats {
        let mut state = self.shared.state.lock();
        let caches = self.update_peak(&mut state);
        state.stats_with(&caches)
    }

    pub(crate) fn reset_peaks(&self) {
        let mut state = self.shared.state.lock();
        state.stats.peak_live = ByteSize::ZERO;
        state.stats.peak_reserved = state.stats.reserved;
        self.update_peak(&mut state);
    }

    pub(crate) fn live_blocks(&self, blocks: &mut Vec<LiveBlock>) {
        for cache in self.caches.iter() {
            blocks.extend(cache.lock().blocks.iter().filter_map(|(_, taken)| {
                let BlockOwner { requested, origin } = taken.owner?;
                let [requested, size] = [requested, taken.region.len].map(ByteSize::new);
                Some(LiveBlock { kind: self.kind, requested, size, origin })
            }));
        }
    }

    /// The pool at one instant.
    pub(crate) fn snapshot(&self) -> PoolSnapshot {
        let mut state = self.shared.state.lock();
        let caches = self.update_peak(&mut state);
        let taken = caches.iter().flat_map(|cache| &cache.blocks).map(|(_, it)| (it.id, it));
        let taken: FxHashMap<BlockId, &Taken> = taken.collect();
        let block = |id| {
            let (entry, taken) = (&state.blocks.entries[id], taken.get(&id));
            let is_running =
                |work: &VectorClock| work.iter().any(|it| !self.tracker.is_complete(it));
            let pending = entry.pending.as_ref().or(taken.map(|it| &it.pending));
            let state = match taken.and_then(|it| it.owner) {
                Some(BlockOwner { requested, origin }) => {
                    BlockState::Live { requested: ByteSize::new(requested), origin }
                }
                None if pending.is_some_and(is_running) => BlockState::InFlight,
                None => BlockState::Free,
            };
            let [offset, size] = [entry.offset, entry.size].map(ByteSize::new);
            BlockSnapshot { offset, size, state }
        };
        let segment = |first| {
            let blocks: Vec<_> = state.blocks.onwards(first).map(block).collect();
            let size = blocks.iter().map(|block| block.size).sum();
            let origin = state.blocks.entries[first].segment.origin;
            SegmentSnapshot { size, reserved: size, origin, blocks }
        };
        let mut segments: Vec<_> = state.blocks.segments().map(segment).collect();
        let stats = state.stats_with(&caches);
        drop((caches, state));
        segments.sort_by_key(|segment| std::cmp::Reverse(segment.reserved));
        PoolSnapshot { stats, cap: self.cap(), segments }
    }

    #[cold]
    pub(super) fn out_of_memory(&self, requested: usize, driver: Option<Error>) -> Error {
        self.flush(self.caches.iter());
        let state = self.shared.state.lock();
        let detail = OutOfMemory {
            kind: self.kind,
            requested: ByteSize::new(requested),
            live: ByteSize::new(state.taken),
            cached: state.stats.reserved - ByteSize::new(state.taken),
            fragmented: ByteSize::new(state.fragmented()),
            largest_free: ByteSize::new(state.blocks.largest_free()),
            cap: self.cap(),
            largest_possible: ByteSize::new(self.largest_possible()),
            driver,
        };
        Error::with_detail(ErrorKind::OutOfMemory, detail)
    }
}

impl State {
    fn stats_with(&self, caches: &[CacheGuard<'_>]) -> MemoryStats {
        caches.iter().fold(self.stats, |all, cache| MemoryStats {
            requested: all.requested + ByteSize::new(cache.requested),
            live: all.live + ByteSize::new(cache.live),
            allocations: all.allocations + cache.allocations,
            ..all
        })
    }

    /// The free bytes that taken blocks keep from the driver.
    fn fragmented(&self) -> usize {
        let blocks = &self.blocks;
        let held = blocks.segments().filter(|&first| !blocks.is_segment_free(first));
        let entries = held.flat_map(|first| blocks.onwards(first)).map(|id| &blocks.entries[id]);
        entries.filter(|entry| entry.pending.is_some()).map(|entry| entry.size).sum()
    }
}
