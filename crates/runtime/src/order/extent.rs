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
    /// Whether the two are clones of one set.
    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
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
    fewer.iter().any(|bytes| touches(more, bytes))
}
