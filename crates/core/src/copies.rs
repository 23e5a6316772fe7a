//! Copies whose bytes do not lie in one piece.

use crate::Region;

/// One block of a [`BlockCopy`], by its number at each end. In a table it is two `u32`s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct BlockMove {
    /// The block that is written.
    pub to: u32,
    /// The block that is read.
    pub from: u32,
}

// SAFETY: it is two integers, with no padding.
unsafe impl bytemuck::Zeroable for BlockMove {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for BlockMove {}

/// Copies listed blocks of one region to listed blocks of another, in any order.
///
/// It touches only those blocks and its table. The rest of both regions can be in other use
/// meanwhile, or be uncommitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockCopy<'a> {
    /// The blocks that can be written, end to end, with any alignment.
    pub to: Region,
    /// The blocks that can be read. It can overlap [`to`](Self::to).
    pub from: Region,
    /// The bytes in one block, which are more than zero.
    pub block_len: usize,
    /// The blocks to copy, which can be none. Each lies within its region, and no move touches
    /// bytes that a move writes, other than by that write.
    pub moves: &'a [BlockMove],
    /// Memory that starts with the [bytes of the moves](Self::table_bytes) when the command runs,
    /// for a kernel to read. It is aligned to 8 bytes, can be longer, and is not among the blocks
    /// that are written. It can be pinned memory if an end is. So a backend keeps no list of its own.
    pub table: Region,
}

impl<'a> BlockCopy<'a> {
    /// Gathers the parts of a block copy.
    pub const fn new(
        to: Region,
        from: Region,
        block_len: usize,
        moves: &'a [BlockMove],
        table: Region,
    ) -> Self {
        Self { to, from, block_len, moves, table }
    }

    /// What the [table](Self::table) starts with.
    pub fn table_bytes(&self) -> &'a [u8] {
        bytemuck::cast_slice(self.moves)
    }

    /// What each move writes and what it reads.
    pub fn pairs(self) -> impl DoubleEndedIterator<Item = (Region, Region)> + ExactSizeIterator {
        let block = move |of: Region, number: u32| {
            of.part(number as usize * self.block_len, self.block_len)
        };
        self.moves.iter().map(move |it| (block(self.to, it.to), block(self.from, it.from)))
    }
}

/// Equally long rows that lie a fixed distance apart, such as some columns of a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PitchedRegion {
    /// The first row, with any alignment.
    pub first_row: Region,
    /// The bytes from the start of one row to the start of the next: at least a row's length.
    pub pitch: usize,
}

impl PitchedRegion {
    /// The row of this number. Bounds are not checked.
    pub const fn row(self, number: usize) -> Region {
        self.first_row.part(number * self.pitch, self.first_row.len)
    }
}

/// Copies rows, in any order, and touches nothing between them.
///
/// The two ends have equally long rows. They can interleave in one allocation, but no row of one
/// overlaps a row of the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PitchedCopy {
    /// What is written.
    pub to: PitchedRegion,
    /// What is read.
    pub from: PitchedRegion,
    /// How many rows there are: at least one.
    pub rows: usize,
}

impl PitchedCopy {
    /// Gathers the parts of a pitched copy.
    pub const fn new(to: PitchedRegion, from: PitchedRegion, rows: usize) -> Self {
        Self { to, from, rows }
    }

    /// Each row that is written, with the row that is read for it.
    pub fn pairs(self) -> impl DoubleEndedIterator<Item = (Region, Region)> + ExactSizeIterator {
        (0..self.rows).map(move |number| (self.to.row(number), self.from.row(number)))
    }
}
