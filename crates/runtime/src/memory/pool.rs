//! The caching pool's policy: sizes, when to ask the driver, and what to do when memory runs out.

use super::blocks::{BlockId, Blocks, Class, Reuse, Tenant};
use super::recent::{Freed, Recent};
use super::segment::Segment;
use super::{LiveBlock, MemoryKind, MemoryStats, OutOfMemory, pages};
use crate::brief_lock::BriefLock;
use crate::driver::Driver;
use crate::order::{Order, Point, Points};
use gangway_core::{
    AllocationRequest, BlockEvent, ByteSize, Capability, Error, ErrorKind, HostAddress,
    HostCaching, Origin, Region, Result,
};

use std::sync::Arc;

const MIB: usize = 1 << 20;
/// Requests up to this size have segments of their own, so that they cannot pin down large ones.
const SMALL: usize = MIB;
/// Segments are multiples of this: under 1% of 256 MiB.
const SEGMENT_STEP: usize = 2 * MIB;
/// Device requests below half of this share segments of this size.
const MEDIUM_SEGMENT: usize = 20 * MIB;
/// A block above this size is not split for less than an eighth of it, while memory lasts.
const OVERSIZE: usize = 64 * MIB;

/// The sort of memory that a request is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flavour {
    Device,
    Pinned(HostCaching),
}

impl Flavour {
    pub(crate) const PINNED: Self = Self::Pinned(HostCaching::Cached);

    #[inline]
    pub(crate) fn kind(self) -> MemoryKind {
        match self {
            Self::Device => MemoryKind::Device,
            Self::Pinned(_) => MemoryKind::Pinned,
        }
    }

    /// Its class for small requests, then for large ones.
    #[inline]
    fn classes(self) -> [Class; 2] {
        if self == Self::Pinned(HostCaching::WriteCombined) { [2, 3] } else { [0, 1] }
    }
}

/// A live block. It goes back through [`Pool::free`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    id: BlockId,
    pub(super) class: Class,
    pub(super) size: usize,
    /// As long as was asked.
    pub(crate) region: Region,
    pub(crate) host: Option<HostAddress>,
}

pub(crate) struct Pool {
    driver: Arc<Driver>,
    kind: MemoryKind,
    cap: Option<ByteSize>,
    /// No larger request can ever be met.
    largest: usize,
    /// Whether two tensors may share one of the driver's allocations.
    divisible: bool,
    state: BriefLock<State>,
}

struct State {
    /// Reached through [`merged`](Self::merged) for any question about free blocks.
    blocks: Blocks<Arc<Segment>>,
    recent: Recent,
    stats: MemoryStats,
    /// Bytes that threads are asking the driver for, which count against the cap.
    promised: usize,
}

#[derive(Clone, Copy)]
struct Request {
    flavour: Flavour,
    tenant: Tenant,
    /// The requested size, aligned.
    size: usize,
    reuse: Reuse,
}

impl Request {
    #[inline]
    fn class(self) -> Class {
        self.flavour.classes()[usize::from(self.size > SMALL)]
    }
}

impl Pool {
    pub(crate) fn new(driver: Arc<Driver>, kind: MemoryKind, cap: Option<ByteSize>) -> Self {
        let (all, divisible) = match kind {
            MemoryKind::Device => (driver.info.total_memory.get(), true),
            MemoryKind::Pinned => {
                (pages::physical_memory(), driver.info.supports(Capability::CoherentHostMemory))
            }
        };
        let largest = driver.info.limits.max_allocation.min(cap.unwrap_or(ByteSize::MAX));
        let largest = largest.get().min(all).min(isize::MAX as usize / 2);
        let state = State {
            blocks: Blocks::new(),
            recent: Recent::default(),
            stats: MemoryStats::default(),
            promised: 0,
        };
        Self { driver, kind, cap, largest, divisible, state: BriefLock::new(state) }
    }

    pub(crate) fn cap(&self) -> Option<ByteSize> {
        self.cap
    }

    pub(crate) fn stats(&self) -> MemoryStats {
        if self.driver.is_forked() { MemoryStats::default() } else { self.state.lock().stats }
    }

    pub(crate) fn live_blocks(&self) -> Vec<LiveBlock> {
        if self.driver.is_forked() {
            return Vec::new();
        }
        let describe = |(size, tenant): (usize, Tenant)| LiveBlock {
            kind: self.kind,
            requested: ByteSize::new(tenant.requested),
            size: ByteSize::new(size),
            origin: tenant.origin,
        };
        self.state.lock().merged().live().map(describe).collect()
    }

    /// The host would have to wait for a busy pinned block, so only idle ones are reused.
    fn reuse(&self) -> Reuse {
        if self.kind == MemoryKind::Device { Reuse::BehindAny } else { Reuse::Idle }
    }

    #[inline]
    fn aligned(&self, size: usize) -> Option<usize> {
        let mask = self.driver.info.limits.alignment.get() - 1;
        Some(size.checked_add(mask)? & !mask)
    }

    /// A block of `len` bytes, not zero, and the work that must come before any use of it.
    #[inline]
    pub(crate) fn allocate(
        &self,
        order: &Order,
        flavour: Flavour,
        len: usize,
        reuse: Reuse,
        origin: Origin,
    ) -> Result<(Block, Option<Point>)> {
        let tenant = Tenant { requested: len, origin };
        let Some(size) = self.aligned(len).filter(|&size| size <= self.largest) else {
            return Err(self.out_of_memory(len, None));
        };
        let request = Request { flavour, tenant, size, reuse };
        let recent = self.state.lock().take_recent(request);
        let (block, behind) = match recent {
            Some(found) => found,
            None => self.allocate_slowly(order, request)?,
        };
        self.observe(block.region, BlockEvent::Issued(origin));
        Ok((block, behind))
    }

    /// Like [`allocate`](Self::allocate), for several blocks that are cut from one. `None` if they
    /// cannot be.
    pub(crate) fn allocate_run(
        &self,
        order: &Order,
        flavour: Flavour,
        lens: &[usize],
        reuse: Reuse,
        origin: Origin,
    ) -> Result<Option<(Vec<Block>, Option<Point>)>> {
        let total = lens.iter().try_fold(0, |sum: usize, &len| sum.checked_add(self.aligned(len)?));
        let Some(total) = total.filter(|&total| self.divisible && total > 0) else {
            return Ok(None);
        };
        let (run, behind) = match self.allocate(order, flavour, total, reuse, origin) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => return Ok(None),
            allocated => allocated?,
        };
        self.observe(run.region, BlockEvent::Released);
        let mut state = self.state.lock();
        let (mut rest, mut blocks) = (Some(run.id), Vec::with_capacity(lens.len()));
        for &requested in lens {
            let (Some(id), Some(size)) = (rest, self.aligned(requested)) else { break };
            rest = state.blocks.divide(id, size, Tenant { requested, origin });
            blocks.push(state.block(id, requested));
        }
        let stats = &mut state.stats;
        stats.requested = stats.requested - ByteSize::new(total - lens.iter().sum::<usize>());
        stats.allocations += lens.len() as u64 - 1;
        drop(state);
        blocks.iter().for_each(|block| self.observe(block.region, BlockEvent::Issued(origin)));
        Ok(Some((blocks, behind)))
    }

    /// Takes back a block that `pending` may still be using.
    #[inline]
    pub(crate) fn free(&self, order: &Order, block: &Block, mut pending: Points) {
        self.observe(block.region, BlockEvent::Released);
        if !pending.is_empty() {
            pending.retain(|point| !order.is_complete(point));
        }
        let mut state = self.state.lock();

        state.stats.requested = state.stats.requested - ByteSize::new(block.region.len);
        state.stats.live = state.stats.live - ByteSize::new(block.size);
        let behind = match *pending.as_slice() {
            [] => None,
            [point] if self.reuse() != Reuse::Idle => Some(point),
            _ => return state.blocks.release(block.id, pending, self.reuse()),
        };
        if let Some(oldest) = state.recent.push(Freed { block: *block, behind }) {
            state.blocks.make_free(oldest.block.id, oldest.behind);
        }
    }

    pub(crate) fn trim(&self, order: &Order) -> Result<ByteSize> {
        self.settle(order, |point| order.poll(point).map(drop))?;
        Ok(self.release_idle_segments())
    }

    #[inline(never)]
    fn allocate_slowly(&self, order: &Order, request: Request) -> Result<(Block, Option<Point>)> {
        if let Some(found) = self.take_snug(request) {
            return Ok(found);
        }
        self.settle(order, |point| order.poll(point).map(drop))?;
        if let Some(found) = self.take_snug(request) {
            return Ok(found);
        }
        let preferred = self.segment_size(request.size);
        if let Ok(block) = self.grow(request, preferred)? {
            return Ok((block, None));
        }

        // Memory is short: wait for all that was freed, take any block, then give back the rest.
        self.settle(order, |point| order.wait(point))?;
        let largest = if self.divisible { usize::MAX } else { self.snug_limit(request.size) };
        let mut classes = request.flavour.classes().into_iter();
        if let Some(found) = classes.find_map(|class| self.take(request, class, largest)) {
            return Ok(found);
        }
        self.release_idle_segments();
        match self.grow(request, request.size)? {
            Ok(block) => Ok((block, None)),
            Err(refusal) => Err(self.out_of_memory(request.tenant.requested, refusal)),
        }
    }

    fn take_snug(&self, request: Request) -> Option<(Block, Option<Point>)> {
        self.take(request, request.class(), self.snug_limit(request.size))
    }

    /// The largest block that a request of `size` takes while memory lasts.
    fn snug_limit(&self, size: usize) -> usize {
        match self.divisible {
            true => size.saturating_mul(8).max(OVERSIZE),
            false => size + size.min(SEGMENT_STEP),
        }
    }

    fn segment_size(&self, size: usize) -> usize {
        let preferred = match size {
            _ if !self.divisible => size,
            _ if self.kind == MemoryKind::Device
                && (SMALL + 1..MEDIUM_SEGMENT / 2).contains(&size) =>
            {
                MEDIUM_SEGMENT
            }
            _ => size.next_multiple_of(SEGMENT_STEP),
        };
        let alignment = self.driver.info.limits.alignment.get();
        preferred.min(self.largest / alignment * alignment)
    }

    fn take(
        &self,
        request: Request,
        class: Class,
        largest: usize,
    ) -> Option<(Block, Option<Point>)> {
        let mut state = self.state.lock();

        let id = state.merged().best_fit(class, (request.size, largest), request.reuse)?;
        Some(self.claim(&mut state, id, request))
    }

    fn claim(&self, state: &mut State, id: BlockId, request: Request) -> (Block, Option<Point>) {
        let behind = state.blocks.claim(id, self.divisible.then_some(request.size), request.tenant);
        let block = state.block(id, request.tenant.requested);
        (state.issue(block), behind)
    }

    /// Meets `request` from a new segment. The inner error says that memory ran out, with the
    /// driver's words if it was the driver that refused.
    fn grow(&self, request: Request, size: usize) -> Result<Result<Block, Option<Error>>> {
        let mut state = self.state.lock();
        let wanted = state.stats.reserved + ByteSize::new(state.promised) + ByteSize::new(size);
        if self.cap.is_some_and(|cap| wanted > cap) {
            return Ok(Err(None));
        }
        state.promised += size;
        drop(state);

        let ask = AllocationRequest::new(ByteSize::new(size), request.tenant.origin);
        let segment = Segment::new(&self.driver, request.flavour, &ask).inspect(|segment| {
            self.observe(Region::new(segment.memory, size), BlockEvent::Released);
        });

        let mut state = self.state.lock();
        state.promised -= size;
        let segment = match segment {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => return Ok(Err(Some(error))),
            segment => segment?,
        };
        let stats = &mut state.stats;
        stats.reserved = stats.reserved + ask.size;
        stats.peak_reserved = stats.peak_reserved.max(stats.reserved);
        stats.driver_allocations += 1;
        let id = state.blocks.add_segment(Arc::new(segment), request.class(), size);
        Ok(Ok(self.claim(&mut state, id, request).0))
    }

    /// Lets `advance` learn how far each awaited point has got, and frees blocks accordingly.
    fn settle(&self, order: &Order, advance: impl Fn(Point) -> Result<()>) -> Result<()> {
        let mut asked = Points::default();
        // A block that several streams used shows its next point only when the first is complete.
        // Every round takes such a block one stream on, and newer frees must not keep us here.
        let horizon = order.unfinished();
        loop {
            let mut state = self.state.lock();
            state.merged().settle(|stream| order.completed(stream), self.reuse());
            let mut awaited = state.blocks.awaited();
            drop(state);
            let latest = |point: Point| horizon.iter().find(|end| end.stream == point.stream);
            awaited = awaited.iter().filter_map(|point| Some(point.min(latest(point)?))).collect();
            awaited.retain(|point| !asked.covers(point));
            if awaited.is_empty() {
                return Ok(());
            }
            awaited.iter().try_for_each(&advance)?;
            asked.extend(awaited.iter());
        }
    }

    fn release_idle_segments(&self) -> ByteSize {
        let mut state = self.state.lock();
        let segments = state.merged().remove_idle_segments();
        let size = segments.iter().map(|&(_, size)| ByteSize::new(size)).sum();
        state.stats.reserved = state.stats.reserved - size;
        state.stats.driver_frees += segments.len() as u64;
        drop(state);
        drop(segments);
        size
    }

    #[inline]
    fn observe(&self, region: Region, event: BlockEvent) {
        if self.driver.info.supports(Capability::BlockObserver) {
            self.driver.release(|backend| {
                // SAFETY: the region lies in a segment that is kept while its block is.
                unsafe { backend.allocator().observe_block(region, event) };
                Ok(())
            });
        }
    }

    #[cold]
    fn out_of_memory(&self, requested: usize, driver: Option<Error>) -> Error {
        let mut state = self.state.lock();
        let detail = OutOfMemory {
            kind: self.kind,
            requested: ByteSize::new(requested),
            live: state.stats.live,
            cached: state.stats.cached(),
            largest_free: ByteSize::new(state.merged().largest_free()),
            cap: self.cap,
            largest_possible: ByteSize::new(self.largest),
            driver,
        };
        Error::with_detail(ErrorKind::OutOfMemory, detail)
    }
}

impl State {
    /// The engine, once it has every free block.
    fn merged(&mut self) -> &mut Blocks<Arc<Segment>> {
        while let Some(Freed { block, behind }) = self.recent.pop() {
            self.blocks.make_free(block.id, behind);
        }
        &mut self.blocks
    }

    #[inline]
    fn take_recent(&mut self, request: Request) -> Option<(Block, Option<Point>)> {
        let Freed { mut block, behind } =
            self.recent.take(request.class(), request.size, request.reuse)?;
        self.blocks.relet(block.id, request.tenant);
        block.region.len = request.tenant.requested;
        Some((self.issue(block), behind))
    }

    /// Counts a block that has become live.
    #[inline]
    fn issue(&mut self, block: Block) -> Block {
        let stats = &mut self.stats;
        stats.requested = stats.requested + ByteSize::new(block.region.len);
        stats.live = stats.live + ByteSize::new(block.size);
        stats.peak_live = stats.peak_live.max(stats.live);
        stats.allocations += 1;
        block
    }

    #[inline]
    fn block(&self, id: BlockId, len: usize) -> Block {
        let (segment, offset, size) = self.blocks.locate(id);
        let host = segment.host.map(|address| address.offset(offset));
        let region = Region { memory: segment.memory, offset, len };
        Block { id, class: self.blocks.class(id), size, region, host }
    }
}
