//! Happens-before, as the PTX memory model defines it.
//!
//! Each block has one clock, which ticks whenever any of its threads synchronises, and an access is
//! stamped with it. A barrier of a whole block or warp only raises a floor, below which every stamp
//! is in the past. Vector clocks come into play only for fences, atomics and partial barriers.

use super::Record;
use super::known::{Group, Known};
use crate::lanes::{Mask, each};
use crate::program::{Pc, Scope, Strong};
use rustc_hash::FxHashMap;

/// For each address, what the release sequence there makes known to whoever acquires it.
pub(crate) type Releases = FxHashMap<u64, Known>;

#[derive(Default)]
pub(crate) struct BlockOrder {
    /// The block's number, from 1.
    pub(crate) id: u32,
    clock: u32,
    floor: u32,
    known: Known,
    /// What its threads had fenced for the device before its last barrier.
    fenced: Known,
    /// The releases that only this block can acquire.
    pub(crate) releases: Releases,
}

#[derive(Default)]
pub(crate) struct WarpOrder {
    index: u32,
    floor: u32,
    /// When each lane last took part in a warp function.
    met: [u32; 32],
    /// Empty until a lane differs from the rest.
    lanes: Vec<LaneOrder>,
}

#[derive(Clone, Default)]
struct LaneOrder {
    known: Known,
    /// When it last heard from each other lane.
    heard: [u32; 32],
    /// By scope, what was known at its last fence, which its strong writes release.
    fenced: [Known; 2],
    /// By scope, what its relaxed reads have seen, which its next fence acquires.
    pending: [Known; 2],
}

/// The memory that a warp's order may take, besides its clocks' nodes.
pub(crate) const WARP_BYTES: usize = 32 * size_of::<LaneOrder>();

impl BlockOrder {
    pub(crate) fn new(id: u32) -> Self {
        Self { id, clock: 1, ..Self::default() }
    }

    fn tick(&mut self) -> u32 {
        self.clock = self.clock.saturating_add(1);
        self.clock
    }

    pub(crate) fn has_run_out(&self) -> bool {
        self.clock == u32::MAX
    }

    /// Orders everything that the block has done before everything that it will do.
    pub(crate) fn barrier<'a>(
        &mut self,
        warps: impl Iterator<Item = &'a WarpOrder>,
        shares_fences: bool,
    ) {
        self.floor = self.tick();
        for lane in warps.flat_map(|warp| &warp.lanes) {
            self.known.join(&lane.known);
            if shares_fences {
                self.fenced.join(&lane.fenced[Scope::Device as usize]);
            }
        }
    }
}

impl WarpOrder {
    pub(crate) fn new(index: u32) -> Self {
        Self { index, ..Self::default() }
    }

    fn lane(&mut self, lane: usize) -> &mut LaneOrder {
        self.lanes.resize_with(32, LaneOrder::default);
        &mut self.lanes[lane]
    }

    /// Notes that these lanes have exchanged values, so their earlier loads have completed.
    pub(crate) fn meet(&mut self, block: &mut BlockOrder, lanes: Mask) {
        crate::lanes::blend(&mut self.met, &[block.tick(); 32], lanes);
    }

    /// `bar.warp.sync` among `lanes`, which `is_whole` if they are all that are left.
    pub(crate) fn sync(&mut self, block: &mut BlockOrder, lanes: Mask, is_whole: bool) {
        let now = block.tick();
        if is_whole {
            self.floor = now;
            if self.lanes.is_empty() {
                return;
            }
        }
        let (mut known, mut heard) = (Known::default(), [0; 32]);
        for lane in each(lanes) {
            let own = self.lane(lane);
            known.join(&own.known);
            heard = std::array::from_fn(|other| heard[other].max(own.heard[other]));
            heard[lane] = now;
        }
        for lane in each(lanes) {
            (self.lanes[lane].known, self.lanes[lane].heard) = (known.clone(), heard);
        }
    }

    /// Gives each of `lanes` the fences that any of them has run.
    pub(crate) fn share_fences(&mut self, lanes: Mask) {
        if self.lanes.is_empty() {
            return;
        }
        for scope in 0..2 {
            let mut all = Known::default();
            each(lanes).for_each(|lane| all.join(&self.lanes[lane].fenced[scope]));
            each(lanes).for_each(|lane| self.lanes[lane].fenced[scope] = all.clone());
        }
    }

    /// Adds the whole warp's past to `known`, as it arrives at a barrier of some of the block.
    pub(crate) fn arrive(&self, block: &mut BlockOrder, known: &mut Known) {
        known.raise(block.id, Group::Warp(self.index), block.tick());
        self.lanes.iter().for_each(|lane| known.join(&lane.known));
    }

    /// Makes `known` known to every lane, as the warp leaves such a barrier.
    pub(crate) fn depart(&mut self, known: &Known) {
        (0..32).for_each(|lane| self.lane(lane).known.join(known));
    }

    /// Everything that happens before the lane's next step.
    fn past(&mut self, block: &mut BlockOrder, lane: usize) -> Known {
        let (first, floor, warp) = (self.index * 32, self.floor, Group::Warp(self.index));
        let own = self.lane(lane);
        let mut past = Known::default();
        past.raise(block.id, Group::Block, block.floor);
        past.raise(block.id, warp, floor);
        past.raise(block.id, Group::Thread(first + lane as u32), block.tick());
        for (thread, &clock) in (first..).zip(&own.heard).filter(|&(_, &clock)| clock > floor) {
            past.raise(block.id, Group::Thread(thread), clock);
        }
        past.join(&own.known);
        past.join(&block.known);
        past
    }

    pub(crate) fn fence(&mut self, block: &mut BlockOrder, lane: usize, scope: Scope) {
        let (own, scopes) = (self.lane(lane), ..=scope as usize);
        own.pending[scopes].iter_mut().for_each(|seen| own.known.join(&std::mem::take(seen)));
        let past = self.past(block, lane);
        self.lane(lane).fenced[scopes].fill(past);
    }

    /// A strong read of `address`, which acquires what was released there if `at_once`, and
    /// otherwise at the lane's next fence.
    pub(crate) fn observe(
        &mut self,
        (block, device): (&BlockOrder, &Releases),
        (lane, address): (usize, u64),
        scope: Scope,
        at_once: bool,
    ) {
        for (index, releases) in [&block.releases, device][..=scope as usize].iter().enumerate() {
            if let Some(released) = releases.get(&address) {
                let own = self.lane(lane);
                if at_once { &mut own.known } else { &mut own.pending[index] }.join(released);
            }
        }
    }

    /// A strong write of `address`. An atomic `continues` the release sequence that is there.
    pub(crate) fn publish(
        &mut self,
        (block, device): (&mut BlockOrder, &mut Releases),
        (lane, address): (usize, u64),
        strong: Strong,
        continues: bool,
    ) {
        let mut released = match strong.releases {
            true => Some(self.past(block, lane)).map(|past| [past.clone(), past]),
            false => self.lanes.get(lane).map(|own| own.fenced.clone()),
        }
        .unwrap_or_default();
        let all = [&mut block.releases, device];
        for (releases, known) in all.into_iter().zip(&mut released).take(strong.scope as usize + 1)
        {
            known.join(&block.fenced);
            if !continues {
                releases.remove(&address);
            }
            if !known.is_empty() {
                releases.entry(address).or_default().join(known);
            }
        }
    }
}

/// A thread in the act of accessing memory.
#[derive(Clone, Copy)]
pub(crate) struct Accessor<'a> {
    block: &'a BlockOrder,
    warp: &'a WarpOrder,
    pub(super) record: Record,
    /// Whether the memory is the block's own, where other blocks' records are only left over.
    pub(super) is_private: bool,
    /// Copies of the block's floor and the warp's, which loops over lanes can keep in registers.
    floors: [u32; 2],
    /// Whether more than those floors may order an access before this one.
    pub(super) has_clocks: bool,
}

impl<'a> Accessor<'a> {
    pub(crate) fn new(
        block: &'a BlockOrder,
        warp: &'a WarpOrder,
        pc: Pc,
        is_private: bool,
    ) -> Self {
        let record =
            Record { block: block.id, clock: block.clock, site: pc << 10 | warp.index << 5 };
        let has_clocks = !(warp.lanes.is_empty() && block.known.is_empty());
        Self { block, warp, record, is_private, floors: [block.floor, warp.floor], has_clocks }
    }

    #[inline]
    pub(crate) fn set_lane(&mut self, lane: usize) {
        self.record.site = self.record.site & !31 | lane as u32;
    }

    #[inline]
    pub(super) fn is_void(&self, earlier: Record) -> bool {
        earlier.is_empty() || (self.is_private && earlier.block != self.record.block)
    }

    /// Whether `earlier` is void or happens before this access.
    #[inline(always)]
    pub(super) fn follows(&self, earlier: Record) -> bool {
        if earlier.block == self.record.block {
            let apart = earlier.thread() ^ self.record.thread();
            if earlier.clock < self.floors[0]
                || apart == 0
                || (apart < 32 && earlier.clock < self.floors[1])
            {
                return true;
            }
        } else if self.is_void(earlier) {
            return true;
        }
        self.has_clocks && self.has_heard_of(earlier)
    }

    /// Names the block, and the time between two of its barriers.
    #[inline]
    pub(super) fn phase(&self) -> (u32, u32) {
        (self.record.block, self.floors[0])
    }

    /// Whether `earlier` is void or came before a barrier of this whole block.
    #[inline]
    pub(super) fn block_follows(&self, earlier: Record) -> bool {
        self.is_void(earlier)
            || (earlier.block == self.record.block && earlier.clock < self.floors[0])
    }

    #[inline(never)]
    fn has_heard_of(self, earlier: Record) -> bool {
        let is_near = self.record.distance(earlier) == 1;
        let by_lane = |own: &LaneOrder| {
            (is_near && earlier.clock < own.heard[earlier.thread() as usize % 32])
                || own.known.covers(earlier)
        };
        self.warp.lanes.get(self.record.thread() as usize % 32).is_some_and(by_lane)
            || self.block.known.covers(earlier)
    }

    /// Whether `earlier` is by a lane of this warp, and both have run a warp function since.
    pub(super) fn has_met_since(&self, earlier: Record) -> bool {
        let met = |record: Record| self.warp.met[record.thread() as usize % 32];
        self.record.distance(earlier) == 1 && earlier.clock < met(earlier).min(met(self.record))
    }
}
