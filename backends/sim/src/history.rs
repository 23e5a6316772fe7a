//! Who last wrote and read each byte of an allocation.

use crate::clock::{ClockSlot, SyncPoint, VectorClock};
use crate::command::Operation;
use gangway_core::Access;
use rangemap::RangeMap;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// The fewest uses that are recorded between two sweeps. More frequent sweeps would cost more than
/// they save.
const MIN_SWEEP: usize = 64;

/// One use of some bytes.
#[derive(Clone, Debug)]
pub(crate) struct Use {
    pub(crate) point: SyncPoint,
    pub(crate) access: Access,
    pub(crate) operation: Arc<Operation>,
}

impl PartialEq for Use {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.operation, &other.operation)
    }
}

impl Eq for Use {}

impl fmt::Display for Use {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} by {}", participle(self.access), self.operation)
    }
}

pub(crate) fn participle(access: Access) -> &'static str {
    if access.writes() { "written" } else { "read" }
}

/// The bytes that two overlapping ranges share.
pub(crate) fn shared(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// Each byte's last write, and each clock slot's last read since that write. Work that is ordered
/// after these uses is ordered after every earlier use too.
#[derive(Debug, Default)]
pub(crate) struct History {
    writes: RangeMap<usize, Use>,
    reads: BTreeMap<ClockSlot, RangeMap<usize, Use>>,
    uses_until_sweep: usize,
}

impl History {
    /// A use that conflicts with `access` to `bytes` and does not come `before` it.
    pub(crate) fn conflict(
        &self,
        bytes: &Range<usize>,
        access: Access,
        before: impl Fn(SyncPoint) -> bool,
    ) -> Option<(Range<usize>, &Use)> {
        let reads = self.reads.values().filter(|_| access.writes());
        let mut uses =
            [&self.writes].into_iter().chain(reads).flat_map(|map| map.overlapping(bytes));
        let (range, found) = uses.find(|(_, earlier)| !before(earlier.point))?;
        Some((shared(range, bytes), found))
    }

    pub(crate) fn record(&mut self, bytes: Range<usize>, new: Use) {
        if new.access.writes() {
            self.reads.retain(|_, reads| {
                reads.remove(bytes.clone());
                !reads.is_empty()
            });
            self.writes.insert(bytes, new);
        } else {
            self.record_as_read(bytes, new);
        }
    }

    /// Keeps a use beside those of other clock slots. Only a write conflicts with it.
    pub(crate) fn record_as_read(&mut self, bytes: Range<usize>, new: Use) {
        self.reads.entry(new.point.slot).or_default().insert(bytes, new);
    }

    /// The parts of `bytes` whose writes are all `done`.
    pub(crate) fn settled(&self, bytes: &Range<usize>, done: &VectorClock) -> Vec<Range<usize>> {
        let mut parts = Vec::new();
        let mut next = bytes.start;
        for (range, write) in self.writes.overlapping(bytes) {
            if !done.contains(write.point) {
                parts.push(next..range.start);
                next = range.end;
            }
        }
        parts.push(next..bytes.end);
        parts.retain(|part| !part.is_empty());
        parts
    }

    /// Now and then forgets the uses that the host `knows` to be over, as nothing can race with them.
    pub(crate) fn sweep(&mut self, knows: &VectorClock) {
        if self.uses_until_sweep > 0 {
            self.uses_until_sweep -= 1;
            return;
        }
        let mut kept = 0;
        for uses in [&mut self.writes].into_iter().chain(self.reads.values_mut()) {
            let all = std::mem::take(uses).into_iter();
            *uses = all.filter(|(_, earlier)| !knows.contains(earlier.point)).collect();
            kept += uses.len();
        }
        self.reads.retain(|_, reads| !reads.is_empty());
        self.uses_until_sweep = kept.max(MIN_SWEEP);
    }
}
