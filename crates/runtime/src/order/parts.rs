//! The work and the guards that have only some bytes of a piece of memory.

use super::extent::{Extent, Footprint};
use super::history::History;
use super::{StreamIndex, SyncPoint, Tracker, VectorClock};
use gangway_core::Access;
use rangemap::{RangeMap, RangeSet};
use smallvec::SmallVec;
use std::ops::Range;

/// The work on parts of the memory since the whole was last written.
///
/// It is kept by stream, so a stream pays no search for its own work, nor for work that it follows.
#[derive(Default)]
pub(super) struct PartialWork(SmallVec<[OfStream; 1]>);

struct OfStream {
    stream: StreamIndex,
    reads: History,
    writes: History,
}

impl OfStream {
    fn latest(&self) -> SyncPoint {
        self.stream.at(self.reads.latest.max(self.writes.latest))
    }
}

impl PartialWork {
    /// Adds the last work of each stream to `work`.
    #[cold]
    pub(super) fn add_latest_to(&self, work: &mut VectorClock) {
        work.extend(self.0.iter().map(OfStream::latest));
    }

    /// Tells `found` of the work that conflicts with a use, unless it `is_behind` the user already.
    #[inline(never)]
    pub(super) fn conflicts(
        &mut self,
        access: Access,
        extent: Extent<'_>,
        is_behind: impl Fn(SyncPoint) -> bool,
        mut found: impl FnMut(SyncPoint),
    ) {
        for OfStream { stream, reads, writes } in
            self.0.iter_mut().filter(|it| !is_behind(it.latest()))
        {
            let is_open = |sequence| sequence > 0 && !is_behind(stream.at(sequence));
            for (bytes, is_written) in extent.parts(access) {
                let earlier = [Some(&mut *writes), is_written.then_some(&mut *reads)];
                let open = earlier.into_iter().flatten().filter(|it| is_open(it.latest));
                let last =
                    open.map(|it| it.last_use(&bytes, is_open)).filter(|&last| is_open(last));
                last.for_each(|last| found(stream.at(last)));
            }
        }
    }

    /// Notes the newest work of `point`'s stream.
    pub(super) fn add(
        &mut self,
        access: Access,
        extent: Extent<'_>,
        point: SyncPoint,
        tracker: &Tracker,
    ) {
        let SyncPoint { stream, sequence } = point;
        let index = self.0.iter().position(|it| it.stream == stream).unwrap_or_else(|| {
            self.forget(|point| tracker.is_complete(point));
            self.0.push(OfStream { stream, reads: History::default(), writes: History::default() });
            self.0.len() - 1
        });
        let OfStream { reads, writes, .. } = &mut self.0[index];
        let completed = tracker.completed(stream);
        match extent {
            Extent::Scattered(Footprint { read, written }) => {
                reads.add_set(read, sequence, completed);
                writes.add_set(written, sequence, completed);
            }
            _ if access.writes() => writes.add(extent.hull(), sequence, completed),
            _ => reads.add(extent.hull(), sequence, completed),
        }
    }

    /// Forgets the streams whose work `is_complete`.
    pub(super) fn forget(&mut self, is_complete: impl Fn(SyncPoint) -> bool) {
        self.0.retain(|it| !is_complete(it.latest()));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The host's guards on parts of the memory. There can be one on each of thousands of blocks.
#[derive(Default)]
pub(super) struct PartialGuards {
    /// How many guards read each byte.
    readers: RangeMap<usize, usize>,
    written: RangeSet<usize>,
}

impl PartialGuards {
    /// The guard conflicts with no other.
    pub(super) fn add(&mut self, access: Access, bytes: Range<usize>) {
        if access.writes() {
            return self.written.insert(bytes);
        }
        let first: SmallVec<[_; 2]> = self.readers.gaps(&bytes).map(|gap| (gap, 1)).collect();
        self.recount(&bytes, |readers| readers + 1);
        self.readers.extend(first);
    }

    /// Undoes one [`add`](Self::add).
    pub(super) fn remove(&mut self, access: Access, bytes: Range<usize>) {
        match access.writes() {
            true => self.written.remove(bytes),
            false => self.recount(&bytes, |readers| readers - 1),
        }
    }

    fn recount(&mut self, bytes: &Range<usize>, change: impl Fn(usize) -> usize) {
        let cut = |range: &Range<usize>| range.start.max(bytes.start)..range.end.min(bytes.end);
        let read = self.readers.overlapping(bytes).map(|(range, &n)| (cut(range), change(n)));
        for (range, readers) in read.collect::<SmallVec<[_; 2]>>() {
            match readers {
                0 => self.readers.remove(range),
                _ => self.readers.insert(range, readers),
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.readers.is_empty() && self.written.is_empty()
    }

    pub(super) fn conflict_with(&self, access: Access, extent: Extent<'_>) -> bool {
        extent.parts(access).any(|(bytes, is_written)| {
            let is_taken =
                |it| self.written.overlaps(it) || is_written && self.readers.overlaps(it);
            bytes.iter().any(is_taken)
        })
    }
}
