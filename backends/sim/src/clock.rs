//! Vector clocks.

use smallvec::SmallVec;
use std::sync::atomic::{AtomicUsize, Ordering};

/// An index into a vector clock. It stands for work that runs in order: a stream, or a chain of a
/// graph's nodes.
pub(crate) type ClockSlot = usize;

/// Tells devices apart in a clock. It is the upper half of each of a device's slots, so a clock can
/// hold the work of peers too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Owner(ClockSlot);

impl Owner {
    const SHIFT: u32 = ClockSlot::BITS / 2;

    pub(crate) fn fresh() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed) << Self::SHIFT)
    }

    pub(crate) fn of(slot: ClockSlot) -> Self {
        Self(slot >> Self::SHIFT << Self::SHIFT)
    }

    pub(crate) fn first_slot(self) -> ClockSlot {
        self.0
    }
}

/// One piece of work, named by its slot and its sequence number there. The first number is 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SyncPoint {
    pub(crate) slot: ClockSlot,
    pub(crate) count: u64,
}

/// A set of work, kept as the latest sync point of each slot. It includes all earlier work of that
/// slot.
#[derive(Clone, Debug, Default)]
pub(crate) struct VectorClock(SmallVec<[SyncPoint; 4]>);

impl VectorClock {
    pub(crate) fn count(&self, slot: ClockSlot) -> u64 {
        self.position(slot).map_or(0, |index| self.0[index].count)
    }

    pub(crate) fn contains(&self, point: SyncPoint) -> bool {
        point.count <= self.count(point.slot)
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|&point| self.contains(point))
    }

    pub(crate) fn insert(&mut self, point: SyncPoint) {
        match self.position(point.slot) {
            Ok(index) => self.0[index].count = self.0[index].count.max(point.count),
            Err(index) => self.0.insert(index, point),
        }
    }

    pub(crate) fn join(&mut self, other: &Self) {
        other.0.iter().for_each(|&point| self.insert(point));
    }

    /// The latest sync point of each slot.
    pub(crate) fn ends(&self) -> &[SyncPoint] {
        &self.0
    }

    fn position(&self, slot: ClockSlot) -> Result<usize, usize> {
        self.0.binary_search_by_key(&slot, |point| point.slot)
    }
}
