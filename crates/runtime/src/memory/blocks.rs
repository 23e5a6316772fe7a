//! The caching engine's bookkeeping: best fit, splitting and merging. It calls no driver.
//!
//! A free block is in a *lane*: idle, or behind the one stream whose queued work still uses it.
//! That stream can have it again at once. Neighbours merge when they are in the same lane.

use crate::order::{Point, Points, StreamIndex};
use gangway_core::Origin;
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BlockId(u32);

/// Blocks are reused only within their class, which is their segment's.
pub(super) type Class = u8;

/// Which free blocks a request may take, besides idle ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reuse {
    /// None.
    Idle,
    /// Those behind this stream.
    Behind(StreamIndex),
    /// Those behind any stream, if no idle one fits.
    BehindAny,
}

/// Who has a live block.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tenant {
    pub(super) requested: usize,
    pub(super) origin: Origin,
}

#[derive(Debug)]
enum State {
    Live(Tenant),
    /// Free, and idle or behind a point.
    Free(Option<Point>),
    /// Not reusable until these points are complete.
    Held(Points),
    /// The entry describes no block.
    Vacant,
}

#[derive(Debug)]
struct Entry<S> {
    segment: Option<S>,
    class: Class,
    offset: usize,
    size: usize,
    previous: Option<BlockId>,
    next: Option<BlockId>,
    state: State,
}

type Lane = Option<StreamIndex>;

/// Orders free blocks so that the best fit is the first in a range. The number is the size.
type FreeKey = (Class, Lane, usize, BlockId);

/// `S` is a shared handle on the segment that a block is part of.
#[derive(Debug)]
pub(super) struct Blocks<S> {
    entries: Vec<Entry<S>>,
    vacant: Vec<BlockId>,
    free: BTreeSet<FreeKey>,
    /// Blocks that are not idle, under the first point that they wait for.
    waiting: BTreeSet<(Point, BlockId)>,
}

impl<S: Clone> Blocks<S> {
    pub(super) fn new() -> Self {
        Self {
            entries: Vec::new(),
            vacant: Vec::new(),
            free: BTreeSet::new(),
            waiting: BTreeSet::new(),
        }
    }

    fn entry(&self, id: BlockId) -> &Entry<S> {
        &self.entries[id.0 as usize]
    }

    fn entry_mut(&mut self, id: BlockId) -> &mut Entry<S> {
        &mut self.entries[id.0 as usize]
    }

    /// A block's segment, offset and size.
    pub(super) fn locate(&self, id: BlockId) -> (&S, usize, usize) {
        let entry = self.entry(id);
        (entry.segment.as_ref().expect("only vacant entries lack one"), entry.offset, entry.size)
    }

    /// Adds a segment as one idle block.
    pub(super) fn add_segment(&mut self, segment: S, class: Class, size: usize) -> BlockId {
        let (segment, state) = (Some(segment), State::Free(None));
        let id = self.insert(Entry {
            segment,
            class,
            offset: 0,
            size,
            previous: None,
            next: None,
            state,
        });
        self.list(id);
        id
    }

    /// The smallest free block of `size..=largest` bytes that `reuse` allows.
    pub(super) fn best_fit(
        &self,
        class: Class,
        (size, largest): (usize, usize),
        reuse: Reuse,
    ) -> Option<BlockId> {
        let fit = |lane: Lane| {
            let found = self.free.range((class, lane, size, BlockId(0))..).next()?;
            ((found.0, found.1) == (class, lane) && found.2 <= largest)
                .then_some((found.2, found.3))
        };
        let best = match reuse {
            Reuse::Idle => fit(None),
            Reuse::Behind(stream) => {
                fit(Some(stream)).into_iter().chain(fit(None)).min_by_key(|&(size, _)| size)
            }
            Reuse::BehindAny => {
                fit(None).or_else(|| self.streams().filter_map(|lane| fit(Some(lane))).min())
            }
        };
        best.map(|(_, id)| id)
    }

    /// Makes the first `size` bytes of a free block live, or all of it. Returns the work that must
    /// come before any use of it.
    pub(super) fn claim(
        &mut self,
        id: BlockId,
        size: Option<usize>,
        tenant: Tenant,
    ) -> Option<Point> {
        self.unlist(id);
        let behind = match std::mem::replace(&mut self.entry_mut(id).state, State::Live(tenant)) {
            State::Free(behind) => behind,
            other => unreachable!("claimed a block that is {other:?}"),
        };
        if let Some(size) = size.filter(|&size| size < self.entry(id).size) {
            let rest = self.split(id, size, State::Free(behind));
            self.list(rest);
        }
        behind
    }

    /// Gives a live block to another tenant.
    #[inline]
    pub(super) fn relet(&mut self, id: BlockId, tenant: Tenant) {
        self.entry_mut(id).state = State::Live(tenant);
    }

    #[inline]
    pub(super) fn class(&self, id: BlockId) -> Class {
        self.entry(id).class
    }

    /// Cuts a live block after `size` bytes, which go to `tenant`. Returns the rest, still live.
    pub(super) fn divide(&mut self, id: BlockId, size: usize, tenant: Tenant) -> Option<BlockId> {
        let whole = std::mem::replace(&mut self.entry_mut(id).state, State::Live(tenant));
        (size < self.entry(id).size).then(|| self.split(id, size, whole))
    }

    /// Frees a live block that `pending` still uses. With `Reuse::Idle` no one gets it before then.
    pub(super) fn release(&mut self, id: BlockId, pending: Points, reuse: Reuse) {
        match *pending.as_slice() {
            [] => self.make_free(id, None),
            [point] if reuse != Reuse::Idle => self.make_free(id, Some(point)),
            _ => {
                self.entry_mut(id).state = State::Held(pending);
                self.list(id);
            }
        }
    }

    /// The last point that a block waits for first, on each stream.
    pub(super) fn awaited(&self) -> Points {
        let last = |stream| {
            let end = (Point { stream, ticket: u64::MAX }, BlockId(u32::MAX));
            self.waiting.range(..=end).next_back().map(|&(point, _)| point)
        };
        self.streams().filter_map(last).collect()
    }

    /// Moves on every block whose wait is over.
    pub(super) fn settle(&mut self, completed: impl Fn(StreamIndex) -> u64, reuse: Reuse) {
        for stream in self.streams().collect::<Vec<_>>() {
            let first = (Point { stream, ticket: 0 }, BlockId(0));
            let last = (Point { stream, ticket: completed(stream) }, BlockId(u32::MAX));
            while let Some(&(_, id)) = self.waiting.range(first..=last).next() {
                self.unlist(id);
                let mut pending = match &mut self.entry_mut(id).state {
                    State::Held(points) => std::mem::take(points),
                    _ => Points::default(),
                };
                pending.retain(|point| completed(point.stream) < point.ticket);
                self.release(id, pending, reuse);
            }
        }
    }

    /// Removes the segments that are wholly idle, and returns them with their sizes.
    pub(super) fn remove_idle_segments(&mut self) -> Vec<(S, usize)> {
        let idle = self.free.iter().filter(|key| key.1.is_none()).map(|key| key.3);
        let alone = |&id: &BlockId| self.entry(id).previous.or(self.entry(id).next).is_none();
        let whole: Vec<_> = idle.filter(alone).collect();
        let remove = |id| {
            self.unlist(id);
            let size = self.entry(id).size;
            Some((self.vacate(id)?, size))
        };
        whole.into_iter().filter_map(remove).collect()
    }

    pub(super) fn largest_free(&self) -> usize {
        self.free.iter().map(|key| key.2).max().unwrap_or(0)
    }

    /// Each live block's size and tenant.
    pub(super) fn live(&self) -> impl Iterator<Item = (usize, Tenant)> {
        self.entries.iter().filter_map(|entry| match entry.state {
            State::Live(tenant) => Some((entry.size, tenant)),
            _ => None,
        })
    }

    /// The streams that blocks wait for.
    fn streams(&self) -> impl Iterator<Item = StreamIndex> {
        let from = |index| {
            let start = (Point { stream: StreamIndex(index), ticket: 0 }, BlockId(0));
            self.waiting.range(start..).next().map(|(point, _)| point.stream)
        };
        std::iter::successors(from(0), move |stream| from(stream.0 + 1))
    }

    /// Frees a live block that is idle, or behind one point.
    pub(super) fn make_free(&mut self, mut id: BlockId, mut behind: Option<Point>) {
        let lane = behind.map(|point| point.stream);
        let in_lane =
            |blocks: &Self, neighbour: Option<BlockId>| match blocks.entry(neighbour?).state {
                State::Free(point) if point.map(|point| point.stream) == lane => {
                    Some((neighbour?, point))
                }
                _ => None,
            };
        if let Some((next, point)) = in_lane(self, self.entry(id).next) {
            behind = behind.max(point);
            self.unlist(next);
            self.absorb(id, next);
        }
        if let Some((previous, point)) = in_lane(self, self.entry(id).previous) {
            behind = behind.max(point);
            self.unlist(previous);
            self.absorb(previous, id);
            id = previous;
        }
        self.entry_mut(id).state = State::Free(behind);
        self.list(id);
    }

    fn absorb(&mut self, id: BlockId, next: BlockId) {
        let Entry { size, next: after, .. } = *self.entry(next);
        self.vacate(next);
        let entry = self.entry_mut(id);
        entry.size += size;
        entry.next = after;
        if let Some(after) = after {
            self.entry_mut(after).previous = Some(id);
        }
    }

    fn split(&mut self, id: BlockId, size: usize, state: State) -> BlockId {
        let entry = self.entry(id);
        let next = entry.next;
        let rest = self.insert(Entry {
            segment: entry.segment.clone(),
            class: entry.class,
            offset: entry.offset + size,
            size: entry.size - size,
            previous: Some(id),
            next,
            state,
        });
        let entry = self.entry_mut(id);
        (entry.size, entry.next) = (size, Some(rest));
        if let Some(next) = next {
            self.entry_mut(next).previous = Some(rest);
        }
        rest
    }

    fn insert(&mut self, entry: Entry<S>) -> BlockId {
        if let Some(id) = self.vacant.pop() {
            *self.entry_mut(id) = entry;
            return id;
        }
        self.entries.push(entry);
        BlockId(self.entries.len() as u32 - 1)
    }

    fn vacate(&mut self, id: BlockId) -> Option<S> {
        self.vacant.push(id);
        let entry = self.entry_mut(id);
        entry.state = State::Vacant;
        entry.segment.take()
    }

    /// A block's keys in `free` and in `waiting`.
    fn keys(&self, id: BlockId) -> (Option<FreeKey>, Option<Point>) {
        let entry = self.entry(id);
        match &entry.state {
            &State::Free(behind) => {
                (Some((entry.class, behind.map(|point| point.stream), entry.size, id)), behind)
            }
            State::Held(points) => (None, points.iter().next()),
            State::Live(_) | State::Vacant => (None, None),
        }
    }

    fn list(&mut self, id: BlockId) {
        let (free, waiting) = self.keys(id);
        self.free.extend(free);
        self.waiting.extend(waiting.map(|point| (point, id)));
    }

    fn unlist(&mut self, id: BlockId) {
        let (free, waiting) = self.keys(id);
        if let Some(key) = free {
            self.free.remove(&key);
        }
        if let Some(point) = waiting {
            self.waiting.remove(&(point, id));
        }
    }
}

#[cfg(test)]
mod tests;
