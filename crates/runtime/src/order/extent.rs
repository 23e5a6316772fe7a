//! Which bytes of a piece of memory a use touches.

use gangway_core::Access;
use std::ops::Range;
use std::sync::Arc;

/// Ranges of bytes, in order. None is empty, and no two overlap or touch.
///
/// Clones share the ranges, so a usage can remember a set at a cost that does not grow with it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ByteSet(Arc<[Range<usize>]>);

impl ByteSet {
    /// The ranges are in order, none is empty, and no two overlap or touch.
    pub(crate) fn of_sorted(ranges: impl Iterator<Item = Range<usize>>) -> Self {
        let set = Self(ranges.collect());
        debug_assert!(set.windows(2).all(|it| it[0].start < it[0].end && it[0].end < it[1].start));
        set
    }

    pub(super) fn equals(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self == other
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        match (self.is_empty(), other.is_empty()) {
            (true, _) => other.clone(),
            (_, true) => self.clone(),
            _ => self.iter().chain(other.iter()).cloned().collect(),
        }
    }

    /// The bytes of some sorted ranges, which neither overlap nor touch, that are not in this set.
    pub(crate) fn gaps_in(&self, ranges: &[Range<usize>]) -> Self {
        let (mut left, mut holes) = (Vec::new(), &**self);
        for bytes in ranges {
            holes = &holes[holes.partition_point(|hole| hole.end <= bytes.start)..];
            let inside = &holes[..holes.partition_point(|hole| hole.start < bytes.end)];
            left.reserve(inside.len() + 1);
            let mut next = bytes.start;
            for hole in inside {
                left.extend((next < hole.start).then_some(next..hole.start));
                next = hole.end;
            }
            left.extend((next < bytes.end).then_some(next..bytes.end));
        }
        Self(left.into())
    }
}

impl std::ops::Deref for ByteSet {
    type Target = [Range<usize>];

    fn deref(&self) -> &[Range<usize>] {
        &self.0
    }
}

impl FromIterator<Range<usize>> for ByteSet {
    fn from_iter<I: IntoIterator<Item = Range<usize>>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|it| !it.is_empty()).collect();
        // A graph lists its views in a few sorted runs, which the stable sort merges in linear time.
        ranges.sort_by_key(|it| it.start);
        ranges.dedup_by(|next, kept| {
            let joins = next.start <= kept.end;
            kept.end = if joins { kept.end.max(next.end) } else { kept.end };
            joins
        });
        Self(ranges.into())
    }
}

/// What one piece of work does to scattered bytes of one piece of memory.
#[derive(Clone, Debug, Default)]
pub(crate) struct Footprint {
    pub(crate) read: ByteSet,
    pub(crate) written: ByteSet,
}

impl Footprint {
    /// Work that touches no byte still names the memory, which must outlive it. So it counts as
    /// reading a byte past the end, and only what writes the whole conflicts with that.
    pub(crate) fn new(read: ByteSet, written: ByteSet) -> Self {
        let past_the_end = || ByteSet::of_sorted(std::iter::once(usize::MAX - 1..usize::MAX));
        Self {
            read: if read.is_empty() && written.is_empty() { past_the_end() } else { read },
            written,
        }
    }

    /// Bytes to which the same is done.
    pub(crate) fn of(bytes: ByteSet, access: Access) -> Self {
        match access.writes() {
            true => Self::new(ByteSet::default(), bytes),
            false => Self::new(bytes, ByteSet::default()),
        }
    }
}

/// The bytes of a use.
#[derive(Clone, Copy)]
pub(crate) enum Extent<'a> {
    Whole,
    /// From the first offset to just before the second, which is greater.
    Range(usize, usize),
    /// The footprint says which bytes are written, whatever the use's access is.
    Scattered(&'a Footprint),
}

/// Some of an extent's bytes, to which the same is done.
pub(super) enum Bytes<'a> {
    Range(Range<usize>),
    Set(&'a ByteSet),
}

impl std::ops::Deref for Bytes<'_> {
    type Target = [Range<usize>];

    /// The ranges, of which there is at least one.
    fn deref(&self) -> &[Range<usize>] {
        match self {
            Self::Range(range) => std::slice::from_ref(range),
            Self::Set(set) => set,
        }
    }
}

impl<'a> Extent<'a> {
    /// `bytes` of memory that has `len`. No bytes at all count as the whole.
    #[inline]
    pub(crate) fn of(bytes: Range<usize>, len: usize) -> Self {
        match bytes.end - bytes.start {
            count if count == len || count == 0 => Self::Whole,
            _ => Self::Range(bytes.start, bytes.end),
        }
    }

    /// The bytes that a use with `access` touches, each with whether they are written.
    pub(super) fn parts(self, access: Access) -> impl Iterator<Item = (Bytes<'a>, bool)> {
        let set = |set: &'a ByteSet, writes| (!set.is_empty()).then_some((Bytes::Set(set), writes));
        let (first, second) = match self {
            Self::Scattered(it) => (set(&it.read, false), set(&it.written, true)),
            _ => (Some((Bytes::Range(self.hull()), access.writes())), None),
        };
        first.into_iter().chain(second)
    }

    /// Calls `visit` with each of its ranges, until that fails.
    pub(crate) fn try_for_each<E>(
        self,
        mut visit: impl FnMut(&Range<usize>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.parts(Access::Read).try_for_each(|(ranges, _)| ranges.iter().try_for_each(&mut visit))
    }

    /// The least range that holds all its bytes.
    #[inline]
    pub(super) fn hull(self) -> Range<usize> {
        match self {
            Self::Whole => 0..usize::MAX,
            Self::Range(start, end) => start..end,
            Self::Scattered(it) => hull(&span(&it.read), &span(&it.written)),
        }
    }
}

/// From the start of the first of some sorted ranges to the end of the last.
pub(super) fn span(ranges: &[Range<usize>]) -> Range<usize> {
    ranges.first().zip(ranges.last()).map_or(0..0, |(first, last)| first.start..last.end)
}

/// The least range that holds the bytes of both.
pub(super) fn hull(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    match (a.is_empty(), b.is_empty()) {
        (true, _) => b.clone(),
        (_, true) => a.clone(),
        _ => a.start.min(b.start)..a.end.max(b.end),
    }
}

/// Whether one of some sorted, disjoint ranges shares a byte with `bytes`.
pub(super) fn touches(ranges: &[Range<usize>], bytes: &Range<usize>) -> bool {
    let first = ranges.get(ranges.partition_point(|it| it.end <= bytes.start));
    first.is_some_and(|it| it.start < bytes.end)
}

/// Whether two lists of sorted, disjoint ranges share a byte.
pub(super) fn intersect(a: &[Range<usize>], b: &[Range<usize>]) -> bool {
    let (fewer, more) = if a.len() < b.len() { (a, b) } else { (b, a) };
    if !touches(more, &span(fewer)) {
        return false;
    }
    if fewer.len() < more.len() / 16 {
        return fewer.iter().any(|bytes| touches(more, bytes));
    }
    first_shared(a.iter().cloned(), b.iter().cloned()).is_some()
}

/// The first byte that two lists of sorted, disjoint ranges share.
pub(crate) fn first_shared(
    mut a: impl Iterator<Item = Range<usize>>,
    mut b: impl Iterator<Item = Range<usize>>,
) -> Option<usize> {
    let (mut of_a, mut of_b) = (a.next()?, b.next()?);
    loop {
        if of_a.end <= of_b.start {
            of_a = a.next()?;
        } else if of_b.end <= of_a.start {
            of_b = b.next()?;
        } else {
            return Some(of_a.start.max(of_b.start));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_agree_with_a_flag_for_each_byte() {
        let mut random = fastrand::Rng::with_seed(0);
        let set_of = |flags: u64| {
            ByteSet::from_iter((0..64).filter(|at| flags >> at & 1 == 1).map(|at| at..at + 1))
        };
        for _ in 0..2000 {
            let [a, b] =
                [(); 2].map(|()| (0..random.u8(..7)).fold(!0, |it, _| it & random.u64(..)));
            assert_eq!(set_of(a).union(&set_of(b)), set_of(a | b));
            assert_eq!(set_of(a).gaps_in(&set_of(b)), set_of(b & !a));
            assert_eq!(intersect(&set_of(a), &set_of(b)), a & b != 0);
        }
    }
}
