//! The caching engine's bookkeeping: best fit, splitting and merging. It calls no driver.
//!
//! A free block is in a free list: the idle one, or that of the one stream whose queued work still
//! uses the block. That stream can have it again at once. Neighbours in the same list merge.
//! A block that several streams still use is in no list until only one does.

use crate::order::{StreamIndex, SyncPoint, VectorClock};
use crate::sync::prefetch;
use slab::Slab;
use std::collections::BTreeSet;
use std::ops::Range;

/// An index into [`Blocks::entries`].
pub(super) type BlockId = usize;

/// Blocks are reused only within their class, which is their segment's.
pub(super) type Class = u8;

/// Which free blocks a request may take, besides idle ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reuse {
    /// No others.
    Idle,
    /// Those that only this stream still uses.
    Behind(StreamIndex),
    /// Those that any one stream still uses, if no idle one fits.
    BehindAny,
}

#[derive(Debug)]
pub(super) struct Entry<S> {
    pub(super) segment: S,
    pub(super) class: Class,
    pub(super) offset: usize,
    pub(super) size: usize,
    previous: Option<BlockId>,
    next: Option<BlockId>,
    /// The work that may still use it. `None` while a tensor or a thread's cache has the block.
    pub(super) pending: Option<VectorClock>,
}

impl<S> Entry<S> {
    pub(super) fn bytes(&self) -> Range<usize> {
        self.offset..self.offset + self.size
    }
}

/// How many blocks of a list a search looks at, so that its cost does not grow with the list.
const CANDIDATES: usize = 8;

/// The stream that still uses the blocks of a list. `None` is the list of idle blocks.
type FreeList = Option<StreamIndex>;

/// Orders free blocks so that the best fit is the first in a range. The number is the size.
type FreeKey = (Class, FreeList, usize, BlockId);

/// `S` is a shared handle on the segment that a block is part of.
#[derive(Debug)]
pub(super) struct Blocks<S> {
    pub(super) entries: Slab<Entry<S>>,
    free: BTreeSet<FreeKey>,
    /// Blocks that are not idle, under the first point that they wait for.
    waiting: BTreeSet<(SyncPoint, BlockId)>,
    /// Whether a block that one stream still uses can be in a free list.
    reuses_busy: bool,
}

impl<S: Clone> Blocks<S> {
    pub(super) fn new(reuses_busy: bool) -> Self {
        Self { entries: Slab::new(), free: BTreeSet::new(), waiting: BTreeSet::new(), reuses_busy }
    }

    /// Adds a segment as one idle block.
    pub(super) fn add_segment(&mut self, segment: S, class: Class, size: usize) -> BlockId {
        let pending = Some(VectorClock::default());
        let entry = Entry { segment, class, offset: 0, size, previous: None, next: None, pending };
        let id = self.entries.insert(entry);
        self.list(id);
        id
    }

    /// The smallest free block of `size..=largest` bytes that `reuse` allows, and that `suits`.
    pub(super) fn best_fit(
        &self,
        class: Class,
        (size, largest): (usize, usize),
        reuse: Reuse,
        suits: impl Fn(&Entry<S>) -> bool,
    ) -> Option<BlockId> {
        let fit = |list: FreeList| {
            let larger = self.free.range((class, list, size, 0)..).take(CANDIDATES);
            let mut fits = larger.take_while(|&&key| key <= (class, list, largest, BlockId::MAX));
            fits.find(|key| suits(&self.entries[key.3])).map(|key| (key.2, key.3))
        };
        let best = match reuse {
            Reuse::Idle => fit(None),
            Reuse::Behind(stream) => {
                fit(Some(stream)).into_iter().chain(fit(None)).min_by_key(|&(size, _)| size)
            }
            Reuse::BehindAny => {
                fit(None).or_else(|| self.streams().filter_map(|list| fit(Some(list))).min())
            }
        };
        best.map(|(_, id)| id)
    }

    /// Like [`best_fit`](Self::best_fit), among runs of neighbours that are each idle or behind the
    /// requesting stream. So where a block goes does not depend on how far that stream has got.
    ///
    /// It joins the start of the run into one block, which the caller takes. `suits` is given the
    /// run's first block.
    pub(super) fn best_run(
        &mut self,
        class: Class,
        size: usize,
        reuse: Reuse,
        suits: impl Fn(&Entry<S>) -> bool,
    ) -> Option<BlockId> {
        let Reuse::Behind(stream) = reuse else {
            return self.best_fit(class, (size, usize::MAX), reuse, suits);
        };
        let from = |list, size| {
            let keys = (class, list, size, 0)..=(class, list, usize::MAX, BlockId::MAX);
            self.free.range(keys).map(|key| key.3)
        };
        let fitting = [None, Some(stream)].map(|list| from(list, size).take(CANDIDATES));
        let busy = from(Some(stream), 0).rev().take(CANDIDATES);
        let is_usable =
            |&id: &BlockId| self.free_list(id).is_some_and(|it| it.is_none_or(|it| it == stream));
        let run = |id| {
            let earlier = std::iter::successors(Some(id), |&id| self.entries[id].previous);
            let first = earlier.take_while(is_usable).take(CANDIDATES).last()?;
            let blocks = self.onwards(first).take_while(is_usable).take(2 * CANDIDATES);
            let len: usize = blocks.map(|id| self.entries[id].size).sum();
            (len >= size && suits(&self.entries[first])).then_some((
                len,
                self.entries[first].offset,
                first,
            ))
        };
        let (.., first) = fitting.into_iter().flatten().chain(busy).filter_map(run).min()?;
        self.join(first, size);
        Some(first)
    }

    /// Makes a free block at least `size` bytes long, at the cost of the free blocks after it.
    fn join(&mut self, id: BlockId, size: usize) {
        self.unlist(id);
        while let Entry { next: Some(next), size: own, .. } = self.entries[id]
            && own < size
        {
            self.unlist(next);
            if let Some(rest) = self.split(next, size - own) {
                self.entries[rest].pending = self.entries[next].pending.clone();
                self.list(rest);
            }
            self.absorb(id, next);
        }
        self.list(id);
    }

    /// The smallest idle block of `size..=largest` bytes that is a whole segment.
    pub(super) fn whole_segment(
        &self,
        class: Class,
        (size, largest): (usize, usize),
    ) -> Option<BlockId> {
        let mut fits =
            self.idle_from(class, size).take_while(|&id| self.entries[id].size <= largest);
        fits.find(|&id| self.is_whole(id))
    }

    /// Moves a free block that is a whole segment to `class`.
    pub(super) fn reclassify(&mut self, id: BlockId, class: Class) {
        self.unlist(id);
        self.entries[id].class = class;
        self.list(id);
    }

    /// Takes the first `size` bytes of a free block, or all of it if it is no larger. Returns the
    /// work that must come before any use of it.
    pub(super) fn take(&mut self, id: BlockId, size: usize) -> Option<SyncPoint> {
        self.unlist(id);
        let pending = self.entries[id].pending.take().expect("only a free block is taken");
        if let Some(rest) = self.split(id, size) {
            self.entries[rest].pending = Some(pending.clone());
            self.list(rest);
        }
        pending.first().copied()
    }

    /// The size of the block before `id`, if that is taken.
    pub(super) fn size_before(&self, id: BlockId) -> Option<usize> {
        let before = &self.entries[self.entries[id].previous?];
        before.pending.is_none().then_some(before.size)
    }

    /// Like [`take`](Self::take), but leaves `gap` bytes free first if the [run](Self::best_run)
    /// that starts with `id` has room for both. It also returns the block that it took.
    pub(super) fn take_after_gap(
        &mut self,
        id: BlockId,
        size: usize,
        gap: usize,
        reuse: Reuse,
    ) -> (BlockId, Option<SyncPoint>) {
        let Entry { class, previous, .. } = self.entries[id];
        if self.best_run(class, gap + size, reuse, |run| run.previous == previous).is_none() {
            return (id, self.take(id, size));
        }
        let behind = self.take(id, gap + size);
        let taken = self.split(id, gap).expect("the block is longer than the gap");
        self.release(id, behind.into_iter().collect());
        (taken, behind)
    }

    /// Cuts a taken block after `size` bytes. Returns the rest, also taken, if there is any.
    pub(super) fn split(&mut self, id: BlockId, size: usize) -> Option<BlockId> {
        let entry = &self.entries[id];
        let next = entry.next;
        let rest = Entry {
            size: entry.size.checked_sub(size).filter(|&rest| rest > 0)?,
            segment: entry.segment.clone(),
            offset: entry.offset + size,
            previous: Some(id),
            pending: None,
            ..*entry
        };
        let rest = self.entries.insert(rest);
        let entry = &mut self.entries[id];
        (entry.size, entry.next) = (size, Some(rest));
        if let Some(next) = next {
            self.entries[next].previous = Some(rest);
        }
        Some(rest)
    }

    /// Cuts a taken block into taken blocks of `sizes`, which add up to its own. Returns them in order.
    pub(super) fn split_into(&mut self, id: BlockId, sizes: &[usize]) -> Vec<BlockId> {
        let Entry { ref segment, class, mut offset, next, .. } = self.entries[id];
        // Each clone is atomic, and among the stores below it would wait for them.
        let segments = vec![segment.clone(); sizes.len() - 1];
        let (mut ids, mut last) = (Vec::with_capacity(sizes.len()), id);
        ids.push(id);
        self.entries[id].size = sizes[0];
        for (pair, segment) in sizes.windows(2).zip(segments) {
            offset += pair[0];
            let (size, previous, pending) = (pair[1], Some(last), None);
            let id = self.entries.insert(Entry {
                segment,
                class,
                offset,
                size,
                previous,
                next,
                pending,
            });
            self.entries[last].next = Some(id);
            ids.push(id);
            last = id;
        }
        if let Some(next) = next {
            self.entries[next].previous = Some(last);
        }
        ids
    }

    /// Starts to fetch what a [`release`](Self::release) reads, so that the cache misses of several
    /// overlap.
    pub(super) fn prefetch_around(&self, id: BlockId) {
        let Entry { previous, next, .. } = self.entries[id];
        previous.into_iter().chain(next).for_each(|it| prefetch(&self.entries[it]));
    }

    /// Gives back a taken block that `pending` still uses, and merges it with its neighbours.
    pub(super) fn release(&mut self, mut id: BlockId, pending: VectorClock) {
        self.entries[id].pending = Some(pending);
        let (list, entry) = (self.free_list(id), &self.entries[id]);
        let merges = |&neighbour: &BlockId| list.is_some() && self.free_list(neighbour) == list;
        let (previous, next) = (entry.previous.filter(merges), entry.next.filter(merges));
        if let Some(next) = next {
            self.unlist(next);
            self.absorb(id, next);
        }
        if let Some(previous) = previous {
            self.unlist(previous);
            self.absorb(previous, id);
            id = previous;
        }
        self.list(id);
    }

    /// On each stream, the last point that some block waits for next.
    pub(super) fn awaited(&self) -> VectorClock {
        let last = |stream: StreamIndex| {
            let end = (stream.at(u64::MAX), BlockId::MAX);
            self.waiting.range(..=end).next_back().map(|&(point, _)| point)
        };
        self.streams().filter_map(last).collect()
    }

    /// Files anew every block whose first awaited point is complete.
    pub(super) fn settle(&mut self, completed: impl Fn(StreamIndex) -> u64) {
        for stream in self.streams().collect::<Vec<_>>() {
            let first = (stream.at(0), 0);
            let last = (stream.at(completed(stream)), BlockId::MAX);
            while let Some(&(_, id)) = self.waiting.range(first..=last).next() {
                self.unlist(id);
                let mut pending = self.entries[id].pending.take().unwrap_or_default();
                pending.retain(|point| completed(point.stream) < point.sequence);
                self.release(id, pending);
            }
        }
    }

    /// Removes the segments that are wholly idle, and returns them with their sizes.
    pub(super) fn remove_idle_segments(&mut self) -> Vec<(S, usize)> {
        let idle = self.free.iter().filter(|key| key.1.is_none()).map(|key| key.3);
        let whole: Vec<_> = idle.filter(|&id| self.is_whole(id)).collect();
        let remove = |id| {
            self.unlist(id);
            let Entry { segment, size, .. } = self.entries.remove(id);
            (segment, size)
        };
        whole.into_iter().map(remove).collect()
    }

    /// The idle blocks of `class` that have at least `size` bytes, smallest first.
    pub(super) fn idle_from(
        &self,
        class: Class,
        size: usize,
    ) -> impl DoubleEndedIterator<Item = BlockId> {
        let keys = (class, None, size, 0)..=(class, None, usize::MAX, BlockId::MAX);
        self.free.range(keys).map(|key| key.3)
    }

    /// The blocks in flight that a request passed over for their size or place, and not because
    /// other streams use them. Each comes with its work.
    pub(super) fn outgrown(
        &self,
        size: usize,
        reuse: Reuse,
    ) -> impl Iterator<Item = (BlockId, &VectorClock)> {
        let is_allowed = move |id| match (self.free_list(id), reuse) {
            (Some(Some(stream)), Reuse::Behind(own)) => stream == own,
            (list, reuse) => list.is_some() && reuse == Reuse::BehindAny,
        };
        let busy = self.waiting.iter().map(|&(_, id)| id);
        busy.filter(move |&id| self.entries[id].size < size || is_allowed(id))
            .filter_map(|id| Some((id, self.entries[id].pending.as_ref()?)))
    }

    /// Each segment's first block.
    pub(super) fn segments(&self) -> impl Iterator<Item = BlockId> {
        self.entries.iter().filter(|(_, entry)| entry.previous.is_none()).map(|(id, _)| id)
    }

    /// A block, and those after it in its segment.
    pub(super) fn onwards(&self, id: BlockId) -> impl Iterator<Item = BlockId> {
        std::iter::successors(Some(id), |&id| self.entries[id].next)
    }

    /// Whether no block of the segment that `id` lies in is taken.
    pub(super) fn is_segment_free(&self, id: BlockId) -> bool {
        let earlier = std::iter::successors(Some(id), |&id| self.entries[id].previous);
        earlier.chain(self.onwards(id)).all(|id| self.entries[id].pending.is_some())
    }

    fn is_whole(&self, id: BlockId) -> bool {
        self.entries[id].previous.or(self.entries[id].next).is_none()
    }

    /// The blocks that are in a free list.
    pub(super) fn listed(&self) -> impl Iterator<Item = &Entry<S>> {
        self.free.iter().map(|key| &self.entries[key.3])
    }

    /// The streams that blocks wait for.
    fn streams(&self) -> impl Iterator<Item = StreamIndex> {
        let from = |index| {
            let start = (StreamIndex(index).at(0), 0);
            self.waiting.range(start..).next().map(|(point, _)| point.stream)
        };
        std::iter::successors(from(0), move |stream| from(stream.0 + 1))
    }

    /// The list that a block belongs in. `None` if it is taken, or too busy to be reused.
    fn free_list(&self, id: BlockId) -> Option<FreeList> {
        match self.entries[id].pending.as_deref()? {
            [] => Some(None),
            [point] if self.reuses_busy => Some(Some(point.stream)),
            _ => None,
        }
    }

    /// Makes the free block `next` part of the free block before it.
    fn absorb(&mut self, id: BlockId, next: BlockId) {
        let Entry { size, next: after, pending, .. } = self.entries.remove(next);
        let entry = &mut self.entries[id];
        entry.size += size;
        entry.next = after;
        entry.pending.get_or_insert_default().extend(pending.unwrap_or_default().iter());
        if let Some(after) = after {
            self.entries[after].previous = Some(id);
        }
    }

    /// A block's keys in `free` and in `waiting`.
    fn keys(&self, id: BlockId) -> (Option<FreeKey>, Option<SyncPoint>) {
        let Entry { class, size, ref pending, .. } = self.entries[id];
        let awaited = pending.as_ref().and_then(|work| work.first().copied());
        (self.free_list(id).map(|list| (class, list, size, id)), awaited)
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
