//! Copies of rows that lie apart: listed blocks, or rows at a fixed pitch.

use super::{BlockList, Pair};
use crate::order::{ByteSet, first_shared};
use crate::refuse;
use crate::storage::Storage;
use crate::tensor::SlotId;
use gangway_core::{
    Access, BlockCopy, BlockMove, Capability, Command, PitchedCopy, PitchedRegion, Region, Result,
};
use std::ops::Range;
use std::sync::Arc;

/// A pitched copy of more rows is ordered as if it also used the bytes between them.
const MAX_PITCHED_ROWS_TOLD_APART: usize = 4096;

/// It touches only its rows. They lie within its ends, and none that is written overlaps another.
pub(crate) struct RowCopy<B> {
    pub(crate) ends: Pair<B>,
    pub(crate) rows: Rows,
    /// Where the device finds a list of blocks, if the backend copies blocks itself.
    pub(crate) table: Option<B>,
}

/// Which bytes of its ends a [`RowCopy`] copies.
#[derive(Clone)]
pub(crate) struct Rows {
    /// The bytes in each, which are more than zero.
    pub(crate) len: usize,
    pub(crate) layout: Layout,
}

#[derive(Clone)]
pub(crate) enum Layout {
    /// The list is empty only if there is a slot.
    Blocks { list: Arc<BlockList>, slot: Option<SlotId> },
    /// At least one row.
    Pitched { count: usize, starts: Pair<usize>, pitches: Pair<usize> },
}

impl<T: Copy> Pair<T> {
    /// The end that has `access` done to it.
    #[inline]
    pub(crate) fn end(self, access: Access) -> T {
        if access.writes() { self.to } else { self.from }
    }
}

impl Rows {
    pub(crate) fn count(&self) -> usize {
        match self.layout {
            Layout::Blocks { ref list, .. } => list.moves.len(),
            Layout::Pitched { count, .. } => count,
        }
    }

    pub(crate) fn list(&self) -> Option<&Arc<BlockList>> {
        if let Layout::Blocks { list, .. } = &self.layout { Some(list) } else { None }
    }

    pub(crate) fn slot(&self) -> Option<SlotId> {
        if let Layout::Blocks { slot, .. } = self.layout { slot } else { None }
    }

    /// What a backend needs to take them in one command.
    pub(crate) fn capability(&self) -> Capability {
        if self.list().is_some() { Capability::BlockCopies } else { Capability::PitchedCopies }
    }

    /// Where one of the rows starts in each end.
    pub(crate) fn offsets(&self, row: usize) -> Pair<usize> {
        match &self.layout {
            Layout::Blocks { list, .. } => {
                let BlockMove { to, from } = list.moves[row];
                Pair { to: to as usize * self.len, from: from as usize * self.len }
            }
            Layout::Pitched { starts, pitches, .. } => {
                Pair { to: starts.to + row * pitches.to, from: starts.from + row * pitches.from }
            }
        }
    }

    /// The bytes that are written, or those that are read, in order, if that end starts at `offset`.
    fn ranges(&self, access: Access, offset: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
        let count = self.list().map_or(self.count(), |list| list.runs(access).len());
        (0..count).map(move |index| match self.list() {
            Some(list) => list.runs(access).bytes(index, offset, self.len),
            None => {
                let start = offset + self.offsets(index).end(access);
                start..start + self.len
            }
        })
    }

    /// The bytes that it is ordered by, at the end that has `access` done to it and starts at `offset`.
    pub(crate) fn bytes(&self, access: Access, offset: usize) -> ByteSet {
        match self.layout {
            Layout::Pitched { count, starts, pitches }
                if count > MAX_PITCHED_ROWS_TOLD_APART || pitches.end(access) == self.len =>
            {
                let (first, last) = (starts.end(access), self.offsets(count - 1).end(access));
                ByteSet::of_sorted(std::iter::once(offset + first..offset + last + self.len))
            }
            _ => ByteSet::of_sorted(self.ranges(access, offset)),
        }
    }

    /// Fails if ends at these offsets of one storage would have it write what it reads.
    pub(crate) fn check_apart(&self, at: Pair<usize>) -> Result<()> {
        match first_shared(self.ranges(Access::Write, at.to), self.ranges(Access::Read, at.from)) {
            None => Ok(()),
            Some(byte) => {
                let pitch = match self.layout {
                    Layout::Blocks { .. } => self.len,
                    Layout::Pitched { pitches, .. } => pitches.to,
                };
                refuse!(Overlap, "row {} of the target is also read", (byte - at.to) / pitch)
            }
        }
    }

    /// Some of the rows, where the end that has `packed` done to it holds just those, end to end.
    pub(crate) fn packed(&self, rows: Range<usize>, packed: Access) -> Result<Self> {
        let with = |own: Pair<usize>, in_packed| match packed.writes() {
            true => Pair { to: in_packed, ..own },
            false => Pair { from: in_packed, ..own },
        };
        let layout = match self.layout {
            Layout::Blocks { ref list, .. } => {
                let numbers = list.moves[rows].iter().enumerate().map(|(index, it)| {
                    let pair = with(Pair { to: it.to as usize, from: it.from as usize }, index);
                    (pair.to, pair.from)
                });
                let (to, from): (Vec<_>, Vec<_>) = numbers.unzip();
                Layout::Blocks { list: BlockList::new(&to, &from)?, slot: None }
            }
            Layout::Pitched { pitches, .. } => Layout::Pitched {
                count: rows.len(),
                starts: with(self.offsets(rows.start), 0),
                pitches: with(pitches, self.len),
            },
        };
        Ok(Self { len: self.len, layout })
    }

    /// Fails unless the rows of the end that gets `access`, at `offset` in `storage`, have memory.
    pub(crate) fn check_committed(
        &self,
        access: Access,
        storage: &Storage,
        offset: usize,
    ) -> Result<()> {
        let Some(residence) = storage.residence() else { return Ok(()) };
        let status = residence.status.lock();
        status.awake_region()?;
        let mut rows = self.ranges(access, offset).filter(|_| residence.is_growable);
        rows.try_for_each(|bytes| status.check_committed(&bytes))
    }
}

impl RowCopy<Region> {
    /// The backend's command, if it has the [capability](Rows::capability). `moves` equal its own.
    pub(super) fn command<'a>(&self, moves: &'a [BlockMove]) -> Result<Command<'a>> {
        let (Pair { to, from }, len) = (self.ends, self.rows.len);
        Ok(match (&self.rows.layout, self.table) {
            (&Layout::Pitched { count, starts, pitches }, _) => {
                let to = PitchedRegion { first_row: to.part(starts.to, len), pitch: pitches.to };
                let from =
                    PitchedRegion { first_row: from.part(starts.from, len), pitch: pitches.from };
                Command::CopyPitched(PitchedCopy::new(to, from, count))
            }
            (_, Some(table)) => Command::CopyBlocks(BlockCopy::new(to, from, len, moves, table)),
            (_, None) => refuse!(Unsupported, "the backend has no block copies"),
        })
    }

    /// The same work as plain copies. Rows that are neighbours at both ends become one.
    pub(super) fn pairs(&self) -> Vec<Pair<Region>> {
        let (mut pairs, len) = (Vec::<Pair<Region>>::new(), self.rows.len);
        for at in (0..self.rows.count()).map(|row| self.rows.offsets(row)) {
            let (to, from) = (self.ends.to.part(at.to, len), self.ends.from.part(at.from, len));
            match pairs.last_mut() {
                Some(last) if (last.to.end(), last.from.end()) == (to.offset, from.offset) => {
                    (last.to.len, last.from.len) = (last.to.len + len, last.from.len + len);
                }
                _ => pairs.push(Pair { to, from }),
            }
        }
        pairs
    }
}
