//! Vector clocks.

use smallvec::SmallVec;

/// A sequence of work that runs in order: a stream, or a chain of a graph's nodes.
pub(crate) type Lane = usize;

/// One piece of work, by its position in its lane. The first is 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tick {
    pub(crate) lane: Lane,
    pub(crate) count: u64,
}

/// A set of work that holds, with each member, all that came before it in its lane.
#[derive(Clone, Debug, Default)]
pub(crate) struct Clock(SmallVec<[Tick; 4]>);

impl Clock {
    pub(crate) fn count(&self, lane: Lane) -> u64 {
        self.position(lane).map_or(0, |index| self.0[index].count)
    }

    pub(crate) fn contains(&self, tick: Tick) -> bool {
        tick.count <= self.count(tick.lane)
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|&tick| self.contains(tick))
    }

    pub(crate) fn insert(&mut self, tick: Tick) {
        match self.position(tick.lane) {
            Ok(index) => self.0[index].count = self.0[index].count.max(tick.count),
            Err(index) => self.0.insert(index, tick),
        }
    }

    pub(crate) fn join(&mut self, other: &Self) {
        other.0.iter().for_each(|&tick| self.insert(tick));
    }

    /// The last member of each lane.
    pub(crate) fn ends(&self) -> &[Tick] {
        &self.0
    }

    fn position(&self, lane: Lane) -> Result<usize, usize> {
        self.0.binary_search_by_key(&lane, |tick| tick.lane)
    }
}
