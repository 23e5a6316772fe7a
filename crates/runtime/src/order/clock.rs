//! Positions in streams.

use smallvec::SmallVec;

/// Which of a context's timelines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StreamIndex(pub(crate) u32);

/// One piece of work on one stream. Sequence numbers count from 1, in the order submitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SyncPoint {
    pub(crate) stream: StreamIndex,
    pub(crate) sequence: u64,
}

impl StreamIndex {
    #[inline]
    pub(crate) fn at(self, sequence: u64) -> SyncPoint {
        SyncPoint { stream: self, sequence }
    }
}

impl SyncPoint {
    #[inline]
    pub(super) fn back(self, points: u32) -> Self {
        self.stream.at(self.sequence - u64::from(points))
    }
}

/// A set of work, as the latest point on each stream, in the order of the streams.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct VectorClock(SmallVec<[SyncPoint; 1]>);

impl VectorClock {
    #[inline]
    fn find(&self, stream: StreamIndex) -> Result<usize, usize> {
        self.0.binary_search_by_key(&stream, |point| point.stream)
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, point: SyncPoint) {
        match &mut *self.0 {
            [only] if only.stream == point.stream => {
                only.sequence = only.sequence.max(point.sequence);
            }
            _ => self.add_sorted(point),
        }
    }

    #[inline(never)]
    fn add_sorted(&mut self, point: SyncPoint) {
        match self.find(point.stream) {
            Ok(index) => self.0[index].sequence = self.0[index].sequence.max(point.sequence),
            Err(index) => self.0.insert(index, point),
        }
    }

    #[inline]
    pub(crate) fn covers(&self, point: SyncPoint) -> bool {
        self.find(point.stream).is_ok_and(|index| self.0[index] >= point)
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = SyncPoint> {
        self.0.iter().copied()
    }

    #[inline]
    pub(crate) fn retain(&mut self, mut keep: impl FnMut(SyncPoint) -> bool) {
        self.0.retain(|point| keep(*point));
    }
}

impl std::ops::Deref for VectorClock {
    type Target = [SyncPoint];

    #[inline]
    fn deref(&self) -> &[SyncPoint] {
        &self.0
    }
}

impl From<SyncPoint> for VectorClock {
    #[inline]
    fn from(point: SyncPoint) -> Self {
        Self(SmallVec::from_buf([point]))
    }
}

impl Extend<SyncPoint> for VectorClock {
    fn extend<I: IntoIterator<Item = SyncPoint>>(&mut self, points: I) {
        points.into_iter().for_each(|point| self.add(point));
    }
}

impl FromIterator<SyncPoint> for VectorClock {
    fn from_iter<I: IntoIterator<Item = SyncPoint>>(points: I) -> Self {
        let mut clock = Self::default();
        clock.extend(points);
        clock
    }
}
