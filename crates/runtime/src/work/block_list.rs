//! The row numbers of a block copy, and the slot through which a graph can change them.

use crate::refuse;
use crate::tensor::SlotId;
use gangway_core::{Access, BlockMove, Result};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// Sorting by a bitmap is quicker while that has at most so many words for each number.
const WORDS_PER_NUMBER: usize = 4;

/// Moves of which no two have the same target.
#[derive(Default)]
pub(crate) struct BlockList {
    pub(crate) moves: Vec<BlockMove>,
    written: Runs,
    read: Runs,
}

impl BlockList {
    pub(crate) fn new(to: &[usize], from: &[usize]) -> Result<Arc<Self>> {
        if to.len() != from.len() {
            refuse!(
                InvalidArgument,
                "there are {} target rows and {} source rows",
                to.len(),
                from.len()
            );
        }
        let (written, read) = (Runs::of(to)?, Runs::of(from)?);
        if let Some(row) = written.repeated {
            refuse!(Overlap, "row {row} is a target more than once");
        }
        let moves =
            to.iter().zip(from).map(|(&to, &from)| BlockMove { to: to as u32, from: from as u32 });
        Ok(Arc::new(Self { moves: moves.collect(), written, read }))
    }

    /// The rows that it writes, or those that it reads.
    pub(super) fn runs(&self, access: Access) -> &Runs {
        if access.writes() { &self.written } else { &self.read }
    }

    /// Fails unless a target and a source of so many rows have all that it names.
    pub(crate) fn check_within(&self, to_rows: usize, from_rows: usize) -> Result<()> {
        self.written.check_within(to_rows, "target")?;
        self.read.check_within(from_rows, "source")
    }
}

/// A set of row numbers, as runs that are in order and do not touch.
#[derive(Default)]
pub(super) struct Runs {
    /// The start and then the end of each.
    edges: Vec<usize>,
    /// A number that was listed more than once.
    repeated: Option<usize>,
}

impl Runs {
    pub(super) fn of(rows: &[usize]) -> Result<Self> {
        // No number is greater than this, which is quicker to find than the greatest.
        let last = rows.iter().fold(0, |all, row| all | row);
        if last >= u32::MAX as usize
            && let Some(row) = rows.iter().find(|&&row| row >= u32::MAX as usize)
        {
            refuse!(OutOfRange, "row {row} is out of range: a list numbers rows in 32 bits");
        }
        let (mut edges, mut repeated) = (Vec::with_capacity(2 * rows.len()), None);
        if last / 64 > WORDS_PER_NUMBER * rows.len() {
            let mut sorted = rows.to_vec();
            sorted.sort_unstable();
            for row in sorted {
                match edges.last_mut() {
                    Some(end) if *end > row => repeated = Some(row),
                    Some(end) if *end == row => *end += 1,
                    _ => edges.extend([row, row + 1]),
                }
            }
            return Ok(Self { edges, repeated });
        }
        let mut words = vec![0_u64; last / 64 + 2];
        for &row in rows {
            let (word, bit) = (&mut words[row / 64], 1 << (row % 64));
            if *word & bit != 0 {
                repeated = Some(row);
            }
            *word |= bit;
        }
        let mut carry = 0;
        for (index, word) in words.into_iter().enumerate() {
            let mut changes = word ^ (word << 1 | carry);
            // Knowing the count spares each edge a check for room.
            edges.extend((0..changes.count_ones()).map(|_| {
                let edge = 64 * index + changes.trailing_zeros() as usize;
                changes &= changes - 1;
                edge
            }));
            carry = word >> 63;
        }
        Ok(Self { edges, repeated })
    }

    pub(super) fn len(&self) -> usize {
        self.edges.len() / 2
    }

    /// The bytes of one run, where rows of `row_len` bytes start at `offset`.
    #[inline]
    pub(super) fn bytes(&self, run: usize, offset: usize, row_len: usize) -> Range<usize> {
        offset + self.edges[2 * run] * row_len..offset + self.edges[2 * run + 1] * row_len
    }

    pub(super) fn check_within(&self, rows: usize, what: &str) -> Result<()> {
        match self.edges.last() {
            Some(&end) if end > rows => {
                refuse!(OutOfRange, "row {} is not among the {rows} rows of the {what}", end - 1)
            }
            _ => Ok(()),
        }
    }
}

/// Lists of rows that a graph can [change](crate::Graph::set_blocks) between replays. Pass it to
/// [`copy_blocks_by`](crate::Stream::copy_blocks_by). Clones are the same slot.
///
/// The lists are sorted and checked once, so it also suits eager copies of the same rows of many tensors.
#[derive(Clone)]
pub struct BlockSlot {
    pub(crate) id: SlotId,
    pub(crate) initial: Arc<BlockList>,
}

impl BlockSlot {
    /// A slot that copies each of `from_rows` to the row in the same position of `to_rows`, until a
    /// graph sets it. The lists are equally long, and can be empty.
    pub fn new(to_rows: &[usize], from_rows: &[usize]) -> Result<Self> {
        Ok(Self { id: SlotId::fresh(), initial: BlockList::new(to_rows, from_rows)? })
    }
}

impl fmt::Debug for BlockSlot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockSlot")
            .field("blocks", &self.initial.moves.len())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::order::ByteSet;
    use std::collections::BTreeSet;

    #[test]
    fn dense_and_sparse_lists_give_their_runs_and_repeats() {
        let mut random = fastrand::Rng::with_seed(0);
        for _ in 0..2000 {
            let base = [0, 50, 1 << 30][random.usize(..3)];
            let rows: Vec<_> = (0..random.usize(..20)).map(|_| base + random.usize(..80)).collect();
            let runs = Runs::of(&rows).unwrap();
            let seen = ByteSet::of_sorted((0..runs.len()).map(|run| runs.bytes(run, 0, 1)));
            assert_eq!(seen, rows.iter().map(|&row| row..row + 1).collect(), "{rows:?}");
            assert_eq!(runs.repeated.is_some(), BTreeSet::from_iter(&rows).len() < rows.len());
        }
    }
}
