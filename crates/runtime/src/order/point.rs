//! Positions in streams.

use smallvec::SmallVec;

/// Which of a context's streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StreamIndex(pub(crate) u32);

/// One piece of work on one stream. Tickets count from 1, in the order submitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Point {
    pub(crate) stream: StreamIndex,
    pub(crate) ticket: u64,
}

/// A set of work, as the latest point on each stream.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Points(SmallVec<[Point; 1]>);

impl Points {
    #[inline]
    pub(crate) fn add(&mut self, point: Point) {
        match self.0.iter_mut().find(|held| held.stream == point.stream) {
            Some(held) => held.ticket = held.ticket.max(point.ticket),
            None => self.0.push(point),
        }
    }

    #[inline]
    pub(crate) fn covers(&self, point: Point) -> bool {
        self.iter().any(|held| held.stream == point.stream && held.ticket >= point.ticket)
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = Point> {
        self.0.iter().copied()
    }

    #[inline]
    pub(crate) fn as_slice(&self) -> &[Point] {
        &self.0
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub(crate) fn retain(&mut self, mut keep: impl FnMut(Point) -> bool) {
        self.0.retain(|point| keep(*point));
    }
}

impl Extend<Point> for Points {
    fn extend<I: IntoIterator<Item = Point>>(&mut self, points: I) {
        points.into_iter().for_each(|point| self.add(point));
    }
}

impl FromIterator<Point> for Points {
    fn from_iter<I: IntoIterator<Item = Point>>(points: I) -> Self {
        let mut set = Self::default();
        set.extend(points);
        set
    }
}
