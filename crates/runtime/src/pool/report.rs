//! Reading a pool's counts, blocks and segments.

use super::blocks::BlockId;
use super::page_table::total;
use super::segment::Segment;
use super::thread_cache::Taken;
use super::{
    BlockSnapshot, BlockState, CacheGuard, LiveBlock, MemoryKind, MemoryStats, OutOfMemory, Pool,
    PoolSnapshot, SegmentSnapshot, State,
};
use crate::order::VectorClock;
use gangway_core::{ByteSize, Capability, Error, ErrorKind, sort};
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
            blocks.extend(cache.lock().live_blocks().map(
                |Taken { requested, size, origin, .. }| {
                    let [requested, size] = [requested, size].map(ByteSize::new);
                    LiveBlock { kind: self.kind, requested, size, origin }
                },
            ));
        }
        for (_, segment) in &self.shared.state.lock().reservations {
            let (size, origin) = (ByteSize::new(segment.held().0), segment.origin);
            let block = LiveBlock { kind: self.kind, requested: size, size, origin };
            blocks.extend((size > ByteSize::ZERO).then_some(block));
        }
    }

    /// The pool at one instant.
    pub(crate) fn snapshot(&self) -> PoolSnapshot {
        let mut state = self.shared.state.lock();
        let mut caches = self.update_peak(&mut state);
        let live = caches.iter_mut().flat_map(|cache| cache.live_blocks()).map(|it| (it.id, it));
        let live: FxHashMap<BlockId, Taken> = live.collect();
        let cached: FxHashMap<_, _> = caches.iter().flat_map(|it| it.cached_blocks()).collect();
        let block = |id| {
            let entry = &state.blocks.entries[id];
            let is_running =
                |work: &VectorClock| work.iter().any(|it| !self.tracker.is_complete(it));
            let pending = entry.pending.as_ref().or(cached.get(&id).copied());
            let state = match live.get(&id) {
                Some(&Taken { requested, origin, .. }) => {
                    BlockState::Live { requested: ByteSize::new(requested), origin }
                }
                None if pending.is_some_and(is_running) => BlockState::InFlight,
                None => BlockState::Free,
            };
            let [offset, size] = [entry.offset, entry.size].map(ByteSize::new);
            BlockSnapshot { offset, size, state }
        };
        let segment = |first| {
            let blocks = state.blocks.onwards(first).map(block).collect();
            describe(&state.blocks.entries[first].segment, blocks)
        };
        let mut segments: Vec<_> = state.blocks.segments().map(segment).collect();
        segments.extend(state.reservations.iter().map(|(_, it)| describe_reservation(it)));
        let stats = state.stats_with(&caches);
        drop((caches, state));
        sort::by_key(&mut segments, |segment| std::cmp::Reverse(segment.reserved));
        PoolSnapshot { stats, cap: self.cap(), segments }
    }

    #[cold]
    pub(super) fn out_of_memory(&self, requested: usize, driver: Option<Error>) -> Error {
        self.flush(self.caches.iter());
        let on_device = driver.as_ref().map(|_| self.free_on_device());
        let state = self.shared.state.lock();
        let free = state.blocks.listed().flat_map(|block| block.segment.backed(block.bytes()));
        let under_cap = self.cap.bytes().saturating_sub(state.stats.reserved.get());
        let (room, fragmented) =
            (under_cap.min(on_device.unwrap_or(usize::MAX)), state.fragmented());
        let could_expand = self.kind == MemoryKind::Device
            && !self.is_expandable
            && self.tracker.driver.info.supports(Capability::VirtualMemory);
        let expandable_would_help = could_expand
            && requested <= self.largest_possible()
            && room < requested
            && requested.next_multiple_of(self.page_size().get()) <= room + fragmented;
        let detail = OutOfMemory {
            kind: self.kind,
            requested: ByteSize::new(requested),
            live: ByteSize::new(state.taken),
            cached: state.stats.reserved - ByteSize::new(state.taken),
            fragmented: ByteSize::new(fragmented),
            expandable_would_help,
            largest_free: ByteSize::new(free.map(|run| run.len()).max().unwrap_or(0)),
            cap: self.cap(),
            largest_possible: ByteSize::new(self.largest_possible()),
            driver,
        };
        Error::with_detail(ErrorKind::OutOfMemory, detail)
    }

    /// A driver that does not tell counts as having nothing free.
    fn free_on_device(&self) -> usize {
        let ask = || self.tracker.driver.call(|backend| backend.allocator().memory_info()).ok();
        let free = (self.kind == MemoryKind::Device).then(ask).flatten().and_then(|it| it.free);
        free.map_or(0, ByteSize::get)
    }
}

fn describe(segment: &Segment, blocks: Vec<BlockSnapshot>) -> SegmentSnapshot {
    let [size, reserved] = [segment.size, segment.held().0].map(ByteSize::new);
    SegmentSnapshot { size, reserved, origin: segment.origin, blocks }
}

/// Each run of a reservation's committed pages is a live block.
fn describe_reservation(segment: &Segment) -> SegmentSnapshot {
    let (mut blocks, mut offset) = (Vec::new(), ByteSize::ZERO);
    let mut add = |end, state| {
        let size = ByteSize::new(end) - offset;
        blocks.extend((size > ByteSize::ZERO).then_some(BlockSnapshot { offset, size, state }));
        offset = offset + size;
    };
    for run in segment.backed(0..segment.size) {
        let requested = ByteSize::new(run.len());
        add(run.start, BlockState::Free);
        add(run.end, BlockState::Live { requested, origin: segment.origin });
    }
    add(segment.size, BlockState::Free);
    describe(segment, blocks)
}

impl State {
    fn stats_with(&self, caches: &[CacheGuard<'_>]) -> MemoryStats {
        let committed = ByteSize::new(self.in_reservations);
        let own = MemoryStats { requested: committed, live: committed, ..self.stats };
        caches.iter().fold(own, |all, cache| MemoryStats {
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
        let lost = entries.filter(|entry| entry.pending.is_some()).map(|entry| {
            let (segment, bytes) = (&entry.segment, entry.bytes());
            let whole_pages =
                segment.table.as_ref().map(|it| it.committed(it.within(bytes.clone())));
            total(&segment.backed(bytes)) - total(&whole_pages.unwrap_or_default())
        });
        lost.sum()
    }
}
