//! Which pages of a range of addresses are committed. It calls no driver.

use crate::sync::{SpinLock, rank};
use rangemap::RangeSet;
use std::ops::Range;

/// Offsets in a range of addresses.
pub(super) type Bytes = Range<usize>;

/// It is changed only under both the pool's `Paging` lock and its own, so either keeps it still.
pub(super) struct PageTable {
    pub(super) size: usize,
    /// The last page is shorter if this does not divide the size.
    pub(super) page_size: usize,
    state: SpinLock<rank::Leaf, Committed>,
}

#[derive(Default)]
struct Committed {
    now: RangeSet<usize>,
    /// The pages that were given back only to keep the pool near its peak.
    shed: RangeSet<usize>,
}

impl PageTable {
    pub(super) fn new(size: usize, page_size: usize) -> Self {
        Self { size, page_size, state: SpinLock::default() }
    }

    /// The pages that `bytes` touch.
    pub(super) fn around(&self, bytes: Bytes) -> Bytes {
        let start = bytes.start - bytes.start % self.page_size;
        let end = bytes.end.next_multiple_of(self.page_size).min(self.size);
        if bytes.is_empty() { start..start } else { start..end }
    }

    /// The pages that lie wholly in `bytes`.
    pub(super) fn within(&self, bytes: Bytes) -> Bytes {
        let start = bytes.start.next_multiple_of(self.page_size).min(self.size);
        let over = if bytes.end == self.size { 0 } else { bytes.end % self.page_size };
        start..(bytes.end - over).max(start)
    }

    pub(super) fn count(&self, runs: &[Bytes]) -> usize {
        runs.iter().map(|run| run.len().div_ceil(self.page_size)).sum()
    }

    pub(super) fn covers(&self, bytes: Bytes) -> bool {
        self.state.lock().now.get(&bytes.start).is_some_and(|run| run.end >= bytes.end)
    }

    /// The committed parts of `bytes`, in order.
    pub(super) fn committed(&self, bytes: Bytes) -> Vec<Bytes> {
        let clip = |run: &Bytes| run.start.max(bytes.start)..run.end.min(bytes.end);
        let state = self.state.lock();
        state.now.overlapping(&bytes).map(clip).filter(|run| !run.is_empty()).collect()
    }

    /// The runs of pages that must be committed before `bytes` can be used.
    pub(super) fn missing(&self, bytes: Bytes) -> Vec<Bytes> {
        let pages = self.around(bytes);
        if pages.is_empty() { Vec::new() } else { self.state.lock().now.gaps(&pages).collect() }
    }

    pub(super) fn was_shed(&self, runs: &[Bytes]) -> bool {
        let state = self.state.lock();
        runs.iter().any(|run| state.shed.overlaps(run))
    }

    pub(super) fn add(&self, run: Bytes) {
        let mut state = self.state.lock();
        state.shed.remove(run.clone());
        state.now.insert(run);
    }

    pub(super) fn remove(&self, run: Bytes, is_shed: bool) {
        let mut state = self.state.lock();
        if is_shed {
            state.shed.insert(run.clone());
        }
        state.now.remove(run);
    }
}

pub(super) fn total(runs: &[Bytes]) -> usize {
    runs.iter().map(Bytes::len).sum()
}
