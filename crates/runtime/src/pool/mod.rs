//! The caching allocator, for device and pinned memory alike.
//!
//! An allocation looks in its thread's cache, then among the pool's free blocks, and then asks the
//! driver. A freed block goes to the cache of the thread that allocated it.

mod blocks;
mod cap;
mod expandable;
mod give_back;
mod grow;
mod page_table;
mod pages;
mod paging;
mod pinned_range;
mod report;
mod request;
mod reservation;
mod retention;
mod segment;
mod shareable;
mod snapshot;
mod stats;
#[cfg(test)]
mod tests;
mod thread_cache;
mod virtual_block;

pub use request::DevicePool;
pub use snapshot::{BlockSnapshot, BlockState, MemorySnapshot, PoolSnapshot, SegmentSnapshot};
pub use stats::{LiveBlock, MemoryKind, MemoryStats, OutOfMemory};

pub(crate) use blocks::Reuse;
pub(crate) use pinned_range::PinnedRange;
pub(crate) use request::{PoolKind, Request, Run};
pub(crate) use shareable::ShareableAllocation;
pub(crate) use virtual_block::{SharedReservation, VirtualBlock};

use crate::order::{SyncPoint, Tracker, VectorClock};
use crate::sync::{Mutex, PerThread, RwLock, SpinGuard, SpinLock, ThreadSlot, rank};
use blocks::{BlockId, Blocks, Class};
use cap::Cap;
use gangway_core::{BlockEvent, ByteSize, Capability, ErrorKind, HostAddress, Region, Result};
use request::{Ask, Sizes};
use reservation::Reservation;
use retention::Retention;
use segment::Segment;
use slab::Slab;
use smallvec::SmallVec;
use std::sync::Arc;
use thread_cache::{CAPACITY, Cached, ThreadCache};

/// A live block. It goes back through [`Pool::free`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    /// The thread that allocated it, and its key in that thread's cache.
    thread: ThreadSlot,
    key: usize,
    class: Class,
    /// All that it takes of its segment.
    size: usize,
    /// As long as was asked.
    pub(crate) region: Region,
    pub(crate) host: Option<HostAddress>,
}

/// A block, and the work that must come before any use of it.
type Allocated = (Block, Option<SyncPoint>);

type CacheLock = SpinLock<rank::ThreadCache, ThreadCache>;
type CacheGuard<'a> = SpinGuard<'a, rank::ThreadCache, ThreadCache>;

pub(crate) struct Pool {
    tracker: Arc<Tracker>,
    kind: MemoryKind,
    cap: Cap,
    sizes: Sizes,
    is_observed: bool,
    caches: PerThread<CacheLock>,
    pub(crate) is_expandable: bool,
    shared: Arc<Shared>,
}

/// What all threads write, on cache lines of its own.
#[repr(align(128))]
struct Shared {
    reclaim: RwLock<rank::Reclaim>,
    paging: Mutex<rank::Paging, ()>,
    state: SpinLock<rank::Pool, State>,
}

struct State {
    tracker: Arc<Tracker>,
    blocks: Blocks<Arc<Segment>>,
    /// The bytes of the blocks that are live or in a thread's cache, and of reservations' pages.
    taken: usize,
    reservations: Slab<Arc<Segment>>,
    /// Their committed bytes.
    in_reservations: usize,
    /// Bytes that threads are asking the driver for, which count against the cap.
    promised: usize,
    retention: Retention,
    /// The peaks and the counts of segments. The threads' caches count the live blocks.
    stats: MemoryStats,
}

impl State {
    /// Takes back the cached blocks that are `chosen`, so that they can merge and be split.
    fn flush(&mut self, cache: &mut ThreadCache, chosen: &mut dyn FnMut(&Block) -> bool) {
        let evicted = cache.evict(chosen);
        evicted.iter().for_each(|&(id, _)| self.blocks.prefetch_around(id));
        for (id, mut pending) in evicted {
            self.tracker.forget_complete(&mut pending);
            self.taken -= self.blocks.entries[id].size;
            self.blocks.release(id, pending);
        }
    }

    /// Counts `bytes` against the cap while the driver is asked for them, if they fit under it.
    fn promise(&mut self, bytes: usize, cap: &Cap) -> bool {
        let wanted = self.stats.reserved + ByteSize::new(self.promised) + ByteSize::new(bytes);
        let fits = cap.get().is_none_or(|cap| wanted <= cap);
        self.promised += if fits { bytes } else { 0 };
        fits
    }

    /// Counts `bytes` that the driver gave in so many `allocations`.
    fn count_reserved(&mut self, bytes: usize, allocations: usize) {
        let stats = &mut self.stats;
        stats.reserved = stats.reserved + ByteSize::new(bytes);
        stats.peak_reserved = stats.peak_reserved.max(stats.reserved);
        stats.driver_allocations += allocations as u64;
    }

    /// Counts `bytes` that go back to the driver in so many `frees`.
    fn count_released(&mut self, bytes: usize, frees: usize) {
        self.stats.reserved = self.stats.reserved - ByteSize::new(bytes);
        self.stats.driver_frees += frees as u64;
    }

    /// Hands a block that was just taken to the current thread, as a live one.
    fn issue(&self, id: BlockId, cache: &mut ThreadCache, request: Request) -> Block {
        let blocks::Entry { ref segment, class, offset, size, .. } = self.blocks.entries[id];
        let region = Region::new(segment.memory.get(), size).part(offset, request.len);
        let (thread, key) = (ThreadSlot::current(), cache.insert(id, size, request));
        Block { thread, key, class, size, region, host: segment.host.map(|it| it.offset(offset)) }
    }
}

impl Pool {
    /// # Safety
    ///
    /// The pool is dropped only when no unfinished work uses its memory. It is expandable only if
    /// it is for device memory, and the backend has virtual memory.
    pub(crate) unsafe fn new(
        tracker: Arc<Tracker>,
        kind: MemoryKind,
        cap: Option<ByteSize>,
        pool: DevicePool,
    ) -> Self {
        let info = &tracker.driver.info;
        // The host would have to wait for a busy pinned block, so only idle ones are reused.
        let blocks = Blocks::new(kind == MemoryKind::Device);
        let is_expandable = pool == DevicePool::Expandable;
        let state = SpinLock::new(State {
            tracker: tracker.clone(),
            blocks,
            taken: 0,
            reservations: Slab::new(),
            in_reservations: 0,
            promised: 0,
            retention: Retention::new(pool),
            stats: MemoryStats::default(),
        });
        let shared = Arc::new(Shared { reclaim: RwLock::new(), paging: Mutex::default(), state });
        let (cap, sizes, caches) = (Cap::new(cap), Sizes::new(info, kind), PerThread::default());
        let is_observed = info.supports(Capability::BlockObserver);
        Self { tracker, kind, cap, sizes, is_observed, caches, is_expandable, shared }
    }

    /// Adds up what is live on all threads at one instant. Returns their caches, still locked.
    fn update_peak(&self, state: &mut State) -> SmallVec<[CacheGuard<'_>; 8]> {
        let mut caches: SmallVec<_> = self.caches.iter().map(SpinLock::lock).collect();
        let in_blocks: usize = caches.iter().map(|cache: &CacheGuard<'_>| cache.live).sum();
        let live = ByteSize::new(in_blocks + state.in_reservations);
        state.stats.peak_live = state.stats.peak_live.max(live);
        let spare = (state.stats.peak_live - live).get();
        caches.iter_mut().for_each(|cache| cache.headroom = cache.live + spare);
        caches
    }

    #[inline(always)]
    pub(crate) fn allocate(&self, request: Request) -> Result<Allocated> {
        let size = self.sizes.aligned(request.len).unwrap_or(usize::MAX);
        let class = request.class(size);
        let is_own = |point: &SyncPoint| request.reuse == Reuse::Behind(point.stream);
        let fits = |Cached { block, pending }: &Cached| {
            (block.size, block.class) == (size, class)
                && pending.iter().all(|it| is_own(&it) || self.tracker.is_complete(it))
        };
        let announce = |it: &Block| self.observe(it.region, BlockEvent::Issued(request.origin));
        let mut cache = self.caches.local().lock();
        let Some(Cached { block, pending }) = cache.reuse(request, fits) else {
            drop(cache);
            let ask = Ask { request, size, class };
            return self.allocate_shared(ask).inspect(|(block, _)| announce(block));
        };
        let is_peak = cache.live > cache.headroom;
        drop(cache);
        if is_peak {
            self.update_peak(&mut self.shared.state.lock());
        }
        announce(&block);
        Ok((block, pending.iter().find(is_own)))
    }

    /// Like [`allocate`](Self::allocate), for several blocks that are cut from one. Returns no
    /// blocks if memory is short or cannot be divided. The request's own length is ignored.
    pub(crate) fn allocate_run(
        &self,
        request: Request,
        lens: &[usize],
        run: Run,
    ) -> Result<(Vec<Block>, Option<SyncPoint>)> {
        let aligned = |&len| self.sizes.aligned(len).unwrap_or(usize::MAX);
        let sizes: Vec<_> = lens.iter().map(aligned).collect();
        let total = sizes.iter().try_fold(0, |sum: usize, &size| sum.checked_add(size));
        let Some(len @ 1..usize::MAX) = total.filter(|_| self.sizes.divisible) else {
            return Ok(Default::default());
        };
        let whole = Request { len, ..request };
        let allocated = match run.own_class(lens.len(), len) {
            Some(class) => self.allocate_shared(Ask { request: whole, size: len, class }),
            None => self.allocate(whole),
        };
        let (run, behind) = match allocated {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => return Ok(Default::default()),
            allocated => allocated?,
        };
        self.observe(run.region, BlockEvent::Released);
        let (mut blocks, mut offset) = (Vec::with_capacity(lens.len()), 0);
        let (mut state, mut cache) = (self.shared.state.lock(), self.caches.get(run.thread).lock());
        let ids = state.blocks.split_into(cache.remove(&run), &sizes);
        for ((id, size), &len) in ids.into_iter().zip(sizes).zip(lens) {
            let key = cache.insert(id, size, Request { len, ..request });
            let (region, host) =
                (run.region.part(offset, len), run.host.map(|it| it.offset(offset)));
            blocks.push(Block { key, size, region, host, ..run });
            offset += size;
        }
        drop((cache, state));
        blocks.iter().for_each(|it| self.observe(it.region, BlockEvent::Issued(request.origin)));
        Ok((blocks, behind))
    }

    /// Takes back a block that `pending` may still be using.
    #[inline(always)]
    pub(crate) fn free(&self, block: &Block, pending: VectorClock) {
        self.observe(block.region, BlockEvent::Released);
        let home = self.caches.get(block.thread);
        let mut cache = home.lock();
        cache.keep(block, pending);
        if cache.cached.len() > CAPACITY {
            drop(cache);
            self.flush_older_half(home);
        }
    }

    #[cold]
    fn flush_older_half(&self, cache: &CacheLock) {
        let mut older_half = 0..CAPACITY / 2;
        self.shared.state.lock().flush(&mut cache.lock(), &mut |_| older_half.next().is_some());
    }

    #[inline]
    fn observe(&self, region: Region, event: BlockEvent) {
        if self.is_observed {
            self.tracker.driver.release(|backend| {
                // SAFETY: the region lies in a segment that is kept while its block is.
                unsafe { backend.allocator().observe_block(region, event) };
                Ok(())
            });
        }
    }
}
