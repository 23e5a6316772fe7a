//! The pool over a backend that panics on a race. Tests with threads try every interleaving.

mod paging;

use super::*;
use crate::driver::fake::Fake;
use crate::order::OpenStream;
use crate::sync::{model, spawn};
use gangway_core::{Access, Origin};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

struct Rig {
    fake: Arc<Fake>,
    pool: Pool,
    streams: Vec<OpenStream>,
}

impl Rig {
    fn new(cap: usize) -> Arc<Self> {
        Self::with_pool(cap, DevicePool::Fixed)
    }

    fn with_pool(cap: usize, pool: DevicePool) -> Arc<Self> {
        let (fake, driver) = Fake::open();
        let tracker = Tracker::new(driver);
        let streams = (0..2).map(|_| tracker.open_stream().unwrap()).collect();
        // SAFETY: the rig closes the tracker before it drops the pool.
        let pool =
            unsafe { Pool::new(tracker, MemoryKind::Device, Some(ByteSize::new(cap)), pool) };
        pool.caches.prepare_model();
        Arc::new(Self { fake, pool, streams })
    }

    fn request(&self, stream: usize, len: usize) -> Request {
        let reuse = Reuse::Behind(self.streams[stream].index);
        Request { kind: PoolKind::Device, len, reuse, origin: Origin::caller() }
    }

    fn allocate(&self, stream: usize, len: usize) -> Block {
        self.pool.allocate(self.request(stream, len)).unwrap().0
    }

    fn free(&self, block: Block) {
        self.pool.free(&block, VectorClock::default());
    }

    /// Allocates a block, writes it on `stream`, and frees it with that write still queued.
    fn cycle(&self, stream: usize, len: usize) -> Region {
        let block = self.allocate(stream, len);
        self.retire((stream, block));
        block.region
    }

    /// Writes a block on the stream that allocated it, and frees it with that write still queued.
    fn retire(&self, (stream, block): (usize, Block)) {
        let submission = self.pool.tracker.admit(self.streams[stream].index, &[], None, 0).unwrap();
        self.fake.run(submission.stream.handle(), &[(block.region, Access::Write)]);
        let pending = VectorClock::from_iter([submission.point]);
        drop(submission);
        self.pool.free(&block, pending);
    }

    /// Runs `theirs` on another thread while this one runs `ours`.
    fn race(self: &Arc<Self>, ours: fn(&Self), theirs: fn(&Self)) {
        let rig = self.clone();
        let thread = spawn(move || theirs(&rig));
        ours(self);
        thread.join().unwrap();
    }

    fn assert_ends_empty(&self) {
        self.pool.tracker.wait_all(&self.pool.tracker.unfinished()).unwrap();
        self.pool.trim().unwrap();
        let stats = self.pool.stats();
        assert_eq!([stats.requested, stats.live, stats.reserved], [ByteSize::ZERO; 3]);
        assert!(
            stats.peak_reserved <= self.pool.cap().unwrap()
                && self.fake.state().allocated.is_empty()
        );
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.pool.tracker.close();
        }
    }
}

#[test]
fn a_busy_block_goes_back_to_its_own_stream_alone() {
    model(|| {
        let rig = Rig::new(64 * MIB);
        let first = rig.cycle(0, KIB);
        assert_ne!(rig.cycle(1, KIB), first);
        assert_eq!(rig.cycle(0, KIB), first);
        rig.assert_ends_empty();
    });
}

#[test]
fn a_loop_over_several_sizes_needs_no_shared_lock() {
    model(|| {
        let rig = Rig::new(64 * MIB);
        let pass = |rig: &Rig| [KIB, 3 * KIB, 2 * KIB].map(|len| rig.cycle(0, len));
        let first = pass(&rig);
        // Taking either lock again would deadlock.
        let _held = rig.pool.shared.reclaim.write();
        let _held = rank::unranked(|| rig.pool.shared.state.lock());
        assert_eq!(rank::unranked(|| pass(&rig)), first);
    });
}

#[test]
fn the_counts_are_exact_on_one_thread() {
    model(|| {
        let (rig, mut random) = (Rig::new(1024 * MIB), fastrand::Rng::with_seed(3));
        let (mut blocks, mut peak) = (Vec::new(), 0);
        for _ in 0..1500 {
            if random.usize(..80) < blocks.len() {
                rig.free(blocks.swap_remove(random.usize(..blocks.len())));
            } else {
                blocks.push(rig.allocate(0, [100, 256, 1000, 5000, 2 * MIB][random.usize(..5)]));
            }
            let live = blocks.iter().map(|block| block.region.len.next_multiple_of(256)).sum();
            peak = peak.max(live);
            let requested = blocks.iter().map(|block| block.region.len).sum();
            let stats = rig.pool.stats();
            let counted = [stats.requested, stats.live, stats.peak_live].map(ByteSize::get);
            assert_eq!(counted, [requested, live, peak]);
        }
        blocks.into_iter().for_each(|block| rig.free(block));
        rig.assert_ends_empty();
    });
}

#[test]
fn a_run_is_one_block_cut_into_several() {
    model(|| {
        let rig = Rig::new(64 * MIB);
        let (blocks, _) =
            rig.pool.allocate_run(rig.request(0, 0), &[1, 300, 256], Run::Batch).unwrap();
        let regions = blocks.iter().map(|block| (block.region.offset, block.region.len));
        assert_eq!(Vec::from_iter(regions), [(0, 1), (256, 300), (768, 256)]);
        assert_eq!((rig.pool.stats().allocations, rig.pool.stats().live.get()), (3, KIB));
        blocks.into_iter().for_each(|block| rig.free(block));
        rig.assert_ends_empty();
    });
}

#[test]
fn another_threads_cache_is_emptied_before_the_pool_grows() {
    model(|| {
        let rig = Rig::new(64 * MIB);
        rig.race(|_| (), |rig| rig.free(rig.allocate(1, 16 * MIB)));
        rig.free(rig.allocate(0, 16 * MIB));
        assert_eq!(rig.pool.stats().driver_allocations, 1);
    });
}

#[test]
fn the_peak_is_never_too_high_on_two_threads() {
    model(|| {
        let rig = Rig::new(64 * MIB);
        let cycle = |rig: &Rig| (0..2).for_each(|_| rig.free(rig.allocate(0, KIB)));
        rig.race(cycle, cycle);
        assert!((KIB..=2 * KIB).contains(&rig.pool.stats().peak_live.get()));
    });
}

#[test]
fn the_peak_is_exact_when_threads_take_turns() {
    model(|| {
        let rig = Rig::new(64 * MIB);
        rig.free(rig.allocate(0, 4 * KIB));
        rig.race(|_| (), |rig| _ = rig.allocate(1, 3 * KIB));
        assert_eq!(rig.pool.shared.state.lock().stats.peak_live.get(), 4 * KIB);
        rig.free(rig.allocate(0, 4 * KIB));
        assert_eq!(rig.pool.stats().peak_live.get(), 7 * KIB);
    });
}

#[test]
fn a_trim_takes_nothing_that_is_live_or_in_flight() {
    model(|| {
        let rig = Rig::new(64 * MIB);
        rig.free(rig.allocate(0, KIB));
        rig.race(|rig| _ = rig.cycle(0, KIB), |rig| _ = rig.pool.trim().unwrap());
        rig.assert_ends_empty();
    });
}

#[test]
fn threads_whose_blocks_fit_together_never_run_out() {
    model(|| {
        let rig = Rig::new(28 * MIB);
        rig.race(
            |rig| [12, 14].into_iter().for_each(|len| _ = rig.cycle(0, len * MIB)),
            |rig| [10, 14].into_iter().for_each(|len| _ = rig.cycle(1, len * MIB)),
        );
        rig.assert_ends_empty();
    });
}

#[test]
fn a_block_freed_while_the_pool_reclaims_is_found() {
    model(|| {
        let rig = Rig::new(28 * MIB);
        rig.free(rig.allocate(0, KIB));
        let (block, other) = (rig.allocate(0, 16 * MIB), rig.clone());
        let freeing = spawn(move || {
            other.free(block);
            // A pool gives its idle segment back before it reports running out.
            other.pool.stats().driver_frees == 0
        });
        let allocated = rig.pool.allocate(rig.request(0, 16 * MIB));
        let was_freed_in_time = freeing.join().unwrap();
        assert!(allocated.is_ok() || !was_freed_in_time);
    });
}
