//! Uploads that fill their target by strips of columns, as a transposition wants.

use crate::work::{Layout, Pair, Rows};

/// A target is taken as rows of `pitch` bytes. Its source has the first `width` bytes of every row,
/// then the next `width` bytes of every row, and so on. The last strip can be narrower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strips {
    /// The bytes in a row of the target.
    pub pitch: usize,
    /// The bytes in a row of a strip.
    pub width: usize,
}

/// Where one byte of the source belongs.
pub(super) struct Position {
    /// In the target.
    pub(super) offset: usize,
    pitch: usize,
    /// Of this strip.
    width: usize,
    /// How far into the strip's row it is.
    column: usize,
    /// This row included.
    rows_left: usize,
}

impl Strips {
    /// Whether they divide a target of `len` bytes.
    pub(super) fn suit(self, len: usize) -> bool {
        (1..=self.pitch).contains(&self.width) && len.is_multiple_of(self.pitch)
    }

    /// They [suit](Self::suit) `len`, and `byte` is less than that.
    pub(super) fn locate(self, len: usize, byte: usize) -> Position {
        let (Self { pitch, width }, rows) = (self, len / self.pitch);
        let (left, within) = (byte / (rows * width) * width, byte % (rows * width));
        let width = width.min(pitch - left);
        let (row, column) = (within / width, within % width);
        let offset = row * pitch + left + column;
        Position { offset, pitch, width, column, rows_left: rows - row }
    }
}

impl Position {
    /// How many bytes from here go in a slot: whole rows of one strip, or else a part of one row.
    pub(super) fn fitting(&self, slot_len: usize) -> usize {
        match self.column == 0 && self.width <= slot_len {
            true => self.rows_left.min(slot_len / self.width) * self.width,
            false => (self.width - self.column).min(slot_len),
        }
    }

    /// The copy of `len` [fitting](Self::fitting) bytes from a slot, if they are several rows.
    pub(super) fn rows(&self, len: usize) -> Option<Rows> {
        let layout = Layout::Pitched {
            count: len / self.width,
            starts: Pair { to: self.offset, from: 0 },
            pitches: Pair { to: self.pitch, from: self.width },
        };
        (len > self.width).then_some(Rows { len: self.width, layout })
    }
}
