//! When one stream last did one thing, reading or writing, to each byte of some memory.
//!
//! It may answer with a later use than the true one, which costs a needless wait and nothing else.
//! That is how it stays small and quick, whatever it is given.

use super::extent::{ByteSet, hull, intersect, span, touches};
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::ops::Range;

/// So many unfinished ranges are always told apart. With twice as many, the oldest are blurred.
pub(super) const EXACT_PIECES: usize = 16 << 10;

/// Fewer pieces than this are never swept, so a loop over a few views finds each in place.
const MIN_SWEEP: usize = 512;

/// A search that passes more pieces than this merges them, so that the next does not repeat it.
const MAX_PIECES_SEARCHED: usize = 256;

/// How many unfinished sets are told apart. That is a swap for each layer of a large model.
const MAX_SETS: usize = 256;

/// A set of up to so many ranges is noted as pieces. A larger one is kept as it is, since cutting in
/// the blocks of a swap would take longer than copying them.
const MAX_SET_AS_PIECES: usize = 4;

#[derive(Clone, Copy)]
struct Piece {
    end: usize,
    sequence: u64,
}

/// Sequence number 0 stands for no use.
#[derive(Default)]
pub(super) struct History {
    pub(super) latest: u64,
    /// It holds every byte that was used.
    hull: Range<usize>,
    /// Disjoint, by their starts. `rangemap` cannot change a value in place, as most uses do.
    pieces: BTreeMap<usize, Piece>,
    /// How many pieces the last sweep left.
    swept_len: usize,
    /// Oldest first.
    sets: Vec<(ByteSet, u64)>,
    /// One use that stands for all those that there was no room for.
    blurred: Option<(Range<usize>, u64)>,
}

impl History {
    /// Notes the stream's newest work. Its work up to `completed` may be forgotten.
    pub(super) fn add(&mut self, bytes: Range<usize>, sequence: u64, completed: u64) {
        (self.latest, self.hull) = (sequence, hull(&self.hull, &bytes));
        self.overwrite(bytes, sequence);
        self.sweep_if_grown(completed);
    }

    /// Like [`add`](Self::add), for any number of ranges.
    pub(super) fn add_set(&mut self, set: &ByteSet, sequence: u64, completed: u64) {
        if set.len() <= MAX_SET_AS_PIECES {
            return set.iter().for_each(|bytes| self.add(bytes.clone(), sequence, completed));
        }
        (self.latest, self.hull) = (sequence, hull(&self.hull, &span(set)));
        self.sets.retain(|(other, used)| *used > completed && !other.equals(set));
        self.sets.push((set.clone(), sequence));
        if self.sets.len() > MAX_SETS {
            let (oldest, used) = self.sets.remove(0);
            self.blur(span(&oldest), used, completed);
        }
    }

    fn blur(&mut self, bytes: Range<usize>, sequence: u64, completed: u64) {
        let (known, last) = self.blurred.take().filter(|it| it.1 > completed).unwrap_or_default();
        self.blurred = Some((hull(&known, &bytes), last.max(sequence)));
    }

    #[inline]
    fn sweep_if_grown(&mut self, completed: u64) {
        if self.pieces.len() > (2 * self.swept_len).max(MIN_SWEEP) {
            self.sweep(completed);
        }
    }

    /// The pieces that share a byte with `bytes`, from the last to the first.
    fn overlapping(&self, bytes: &Range<usize>) -> impl Iterator<Item = (usize, Piece)> {
        let before_end = self.pieces.range(..bytes.end).rev().map(|(&at, &piece)| (at, piece));
        before_end.take_while(|(_, piece)| piece.end > bytes.start)
    }

    /// Notes a use that is no older than any piece that it overlaps.
    #[inline]
    fn overwrite(&mut self, bytes: Range<usize>, sequence: u64) {
        match self.pieces.get_mut(&bytes.start) {
            Some(same) if same.end == bytes.end => same.sequence = sequence,
            _ => self.cut_in(bytes, sequence),
        }
    }

    #[inline(never)]
    fn cut_in(&mut self, bytes: Range<usize>, sequence: u64) {
        let covered: SmallVec<[_; 4]> = self.overlapping(&bytes).collect();
        for (start, piece) in covered {
            if piece.end > bytes.end {
                self.pieces.insert(bytes.end, piece);
            }
            match start < bytes.start {
                true => self.pieces.insert(start, Piece { end: bytes.start, ..piece }),
                false => self.pieces.remove(&start),
            };
        }
        self.pieces.insert(bytes.start, Piece { end: bytes.end, sequence });
    }

    #[cold]
    fn sweep(&mut self, completed: u64) {
        self.pieces.retain(|_, piece| piece.sequence > completed);
        self.blurred.take_if(|(_, sequence)| *sequence <= completed);
        if let Some(surplus) = self.pieces.len().checked_sub(EXACT_PIECES + 1) {
            let mut ages: Vec<_> = self.pieces.values().map(|piece| piece.sequence).collect();
            let newest = *ages.select_nth_unstable(surplus).1;
            let old = self.pieces.extract_if(.., |_, piece| piece.sequence <= newest);
            let bytes = old.fold(0..0, |all, (start, piece)| hull(&all, &(start..piece.end)));
            self.blur(bytes, newest, completed);
        }
        self.swept_len = self.pieces.len();
    }

    /// The latest use of any of `ranges`, which are sorted and disjoint. It may overlook a use
    /// that does not `matter`, and then all earlier ones.
    pub(super) fn last_use(
        &mut self,
        ranges: &[Range<usize>],
        matters: impl Fn(u64) -> bool,
    ) -> u64 {
        match ranges {
            _ if !touches(ranges, &self.hull) => return 0,
            [all] if all.start <= self.hull.start && self.hull.end <= all.end => {
                return self.latest;
            }
            _ => {}
        }
        let mut sets = self.sets.iter().rev().take_while(|(_, sequence)| matters(*sequence));
        let in_sets = sets.find(|(set, _)| intersect(set, ranges));
        let blurred = self.blurred.as_ref().filter(|(bytes, _)| touches(ranges, bytes));
        let known = in_sets.map_or(0, |it| it.1).max(blurred.map_or(0, |it| it.1));
        if self.pieces.len() < ranges.len() {
            let found =
                self.pieces.iter().filter(|&(&at, piece)| touches(ranges, &(at..piece.end)));
            return found.fold(known, |last, (_, piece)| last.max(piece.sequence));
        }
        ranges.iter().fold(known, |last, bytes| last.max(self.last_piece(bytes)))
    }

    fn last_piece(&mut self, bytes: &Range<usize>) -> u64 {
        let (mut count, mut last, mut found) = (0, 0, 0..0);
        for (start, piece) in self.overlapping(bytes) {
            (count, last) = (count + 1, last.max(piece.sequence));
            found = hull(&found, &(start..piece.end));
        }
        if count > MAX_PIECES_SEARCHED {
            self.overwrite(found.start.max(bytes.start)..found.end.min(bytes.end), last);
        }
        last
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::slice::from_ref;

    #[test]
    fn it_agrees_with_a_number_for_each_byte() {
        let mut random = fastrand::Rng::with_seed(0);
        for _ in 0..100 {
            let (mut history, mut model, mut sets) = (History::default(), [0; 96], Vec::new());
            for sequence in 1..60 {
                let [used, asked] = [(); 2].map(|()| {
                    let count = random.usize(1..12);
                    let range = |_| {
                        let (start, class) =
                            (random.usize(..64), random.u32(..=5) / count.min(4) as u32);
                        start..start + random.usize(1..=1 << class)
                    };
                    ByteSet::from_iter((0..count).map(range))
                });
                sets.push(used);
                let used = &sets[random.usize(sets.len().saturating_sub(3)..sets.len())];
                history.add_set(used, sequence, 0);
                used.iter().for_each(|bytes| model[bytes.clone()].fill(sequence));
                let expected = asked.iter().flat_map(|bytes| &model[bytes.clone()]).max();
                assert_eq!(Some(&history.last_use(&asked, |_| true)), expected, "{asked:?}");
            }
        }
    }

    #[test]
    fn unfinished_sets_are_bounded_and_never_lost() {
        let (mut history, swaps) = (History::default(), 3 * MAX_SETS);
        let block = |swap: usize, index| 2 * (index * swaps + swap)..2 * (index * swaps + swap) + 1;
        for swap in 0..swaps {
            history.add_set(&(0..10).map(|index| block(swap, index)).collect(), swap as u64 + 1, 0);
            assert!(history.sets.len() <= MAX_SETS && history.pieces.is_empty());
        }
        for swap in 0..swaps {
            let seen = history.last_use(from_ref(&block(swap, 7)), |_| true);
            assert_eq!(seen as usize, (swap + 1).max(swaps - MAX_SETS));
        }
        history.add_set(&(0..10).map(|index| block(0, index)).collect(), 1000, 999);
        assert_eq!(history.sets.len(), 1);
    }

    #[test]
    fn millions_of_views_leave_a_bounded_record() {
        let (mut history, mut random) = (History::default(), fastrand::Rng::with_seed(0));
        for sequence in 1..=2_000_000_u64 {
            let start = random.usize(..1 << 30);
            history.add(start..start + 64, sequence, sequence.saturating_sub(16));
            assert!(history.pieces.len() <= MIN_SWEEP);
        }
    }

    #[test]
    fn finished_uses_are_forgotten() {
        let mut history = History::default();
        for block in 0..10 * MIN_SWEEP {
            history.add(2 * block..2 * block + 1, block as u64 + 1, block as u64);
            assert!(history.pieces.len() <= MIN_SWEEP && history.blurred.is_none());
        }
    }

    #[test]
    fn unfinished_uses_are_bounded_and_never_lost() {
        let (mut history, blocks) = (History::default(), 5 * EXACT_PIECES);
        for block in 0..blocks {
            history.add(2 * block..2 * block + 1, block as u64 + 1, 0);
            assert!(history.pieces.len() <= 2 * EXACT_PIECES);
        }
        for block in (0..blocks).step_by(97) {
            let [used, gap] = [0, 1].map(|it| 2 * block + it).map(|it| it..it + 1);
            let seen = [used, gap].map(|bytes| history.last_use(from_ref(&bytes), |_| true));
            assert!(seen[0] > block as u64, "block {block} was lost");
            if block >= blocks - EXACT_PIECES {
                assert_eq!(seen, [block as u64 + 1, 0]);
            }
        }
    }

    #[test]
    fn searching_each_prefix_passes_a_bounded_number_of_pieces() {
        let mut history = History::default();
        for row in 1..2000 {
            history.add(row..row + 1, row as u64, 0);
            let prefix = 0..row;
            assert!(history.overlapping(&prefix).count() <= MAX_PIECES_SEARCHED + 1);
            assert_eq!(history.last_use(from_ref(&prefix), |_| true), row as u64 - 1);
        }
    }
}
