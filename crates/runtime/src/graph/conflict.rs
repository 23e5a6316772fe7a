//! Finding a conflict among many ranges of bytes, in one sweep.

use crate::work::Home;
use smallvec::SmallVec;
use std::ops::Range;

/// A use of some bytes, at least one. Uses in one `group` never conflict with each other.
#[derive(Clone, Debug)]
pub(super) struct Extent<G> {
    pub(super) home: Home,
    pub(super) bytes: Range<usize>,
    pub(super) writes: bool,
    pub(super) group: G,
}

pub(super) type Extents<G> = SmallVec<[Extent<G>; 4]>;

pub(super) fn encloses(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

/// Each two extents that share a byte which one of them writes. Reads that overlap only each other
/// cost nothing, but there can still be many, so ask [`groups_conflict`] first.
pub(super) fn conflicting_pairs<G>(
    extents: &mut [Extent<G>],
) -> impl Iterator<Item = (&Extent<G>, &Extent<G>)> {
    extents.sort_unstable_by_key(|it| (it.writes, it.home, it.bytes.start));
    let (reads, writes) = extents.split_at(extents.partition_point(|it| !it.writes));
    let start = |it: &Extent<G>| (it.home, it.bytes.start);
    // Each pair is found from the one that starts first, or from the write if they start together.
    let from_writes = writes.iter().enumerate().flat_map(move |(index, a)| {
        let later_reads = &reads[reads.partition_point(|b| start(b) < start(a))..];
        starting_within(a, &writes[index + 1..]).chain(starting_within(a, later_reads))
    });
    let from_reads = reads.iter().flat_map(move |a| {
        starting_within(a, &writes[writes.partition_point(|b| start(b) <= start(a))..])
    });
    from_writes.chain(from_reads)
}

/// `a` with each of `later` that it overlaps. Those are sorted, and none starts before it.
fn starting_within<'a, G>(
    a: &'a Extent<G>,
    later: &'a [Extent<G>],
) -> impl Iterator<Item = (&'a Extent<G>, &'a Extent<G>)> {
    let overlaps = move |b: &&Extent<G>| b.home == a.home && b.bytes.start < a.bytes.end;
    later.iter().take_while(overlaps).map(move |b| (a, b))
}

/// Whether two extents of different groups share a byte that one of them writes.
pub(super) fn groups_conflict<G: PartialEq>(extents: impl IntoIterator<Item = Extent<G>>) -> bool {
    let mut extents: Extents<G> = extents.into_iter().collect();
    extents.sort_unstable_by_key(|extent| (extent.home, extent.bytes.start));
    extents.chunk_by(|a, b| a.home == b.home).any(|in_one| {
        let (mut used, mut written) = (Reach::NONE, Reach::NONE);
        in_one.iter().any(|Extent { bytes, writes, group, .. }| {
            let conflicts = if *writes { &used } else { &written }.without(group) > bytes.start;
            used.add(group, bytes.end);
            if *writes {
                written.add(group, bytes.end);
            }
            conflicts
        })
    })
}

/// How far the extents that the sweep has passed reach.
struct Reach<'a, G> {
    /// The group that reaches furthest, and its end.
    leader: Option<&'a G>,
    end: usize,
    /// The furthest end among all other groups.
    others_end: usize,
}

impl<'a, G: PartialEq> Reach<'a, G> {
    const NONE: Self = Self { leader: None, end: 0, others_end: 0 };

    /// The furthest end among the groups other than `group`.
    fn without(&self, group: &G) -> usize {
        if self.leader == Some(group) { self.others_end } else { self.end }
    }

    fn add(&mut self, group: &'a G, end: usize) {
        if end > self.end {
            *self = Self { leader: Some(group), end, others_end: self.without(group) };
        } else if self.leader != Some(group) {
            self.others_end = self.others_end.max(end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    fn conflict<G>(a: &Extent<G>, b: &Extent<G>) -> bool {
        (a.writes || b.writes) && a.bytes.start < b.bytes.end && b.bytes.start < a.bytes.end
    }

    fn by_pairs<G: PartialEq>(extents: &[Extent<G>]) -> bool {
        extents.iter().any(|a| extents.iter().any(|b| a.group != b.group && conflict(a, b)))
    }

    #[test]
    fn the_sweep_agrees_with_checking_every_pair() {
        let mut random = fastrand::Rng::with_seed(0);
        for _ in 0..20_000 {
            let extent = |_| {
                let start = random.usize(..24);
                let (bytes, writes) = (start..start + random.usize(1..12), random.u8(..4) == 0);
                Extent { home: Home::Scratch, bytes, writes, group: random.u8(..3) }
            };
            let mut extents: Vec<_> = (0..5).map(extent).collect();
            assert_eq!(groups_conflict(extents.clone()), by_pairs(&extents), "{extents:?}");
            let all = (0..5).flat_map(|a| (0..a).map(move |b| (a, b)));
            let expected = all.filter(|&(a, b)| conflict(&extents[a], &extents[b])).count();
            let found: Vec<_> = conflicting_pairs(&mut extents).collect();
            assert!(found.iter().all(|(a, b)| conflict(a, b)), "{found:?}");
            assert_eq!(found.len(), expected, "{found:?}");
        }
    }

    /// The one group, which counts how often it is compared.
    struct Counted<'a>(&'a Cell<usize>);

    impl PartialEq for Counted<'_> {
        fn eq(&self, _: &Self) -> bool {
            self.0.set(self.0.get() + 1);
            true
        }
    }

    #[test]
    fn writing_each_row_and_reading_each_prefix_takes_a_few_comparisons_a_row() {
        const ROWS: usize = 1000;
        let count = Cell::new(0);
        let extent =
            |bytes, writes| Extent { home: Home::Scratch, bytes, writes, group: Counted(&count) };
        let uses = |row| [extent(row..row + 1, true), extent(0..row + 1, false)];
        assert!(!groups_conflict((0..ROWS).flat_map(uses)));
        assert!(count.get() <= 5 * ROWS, "{} comparisons", count.get());
    }
}
