//! Giving a stored tensor another shape.
//!
//! The dimensions fall into groups that have equally many elements before and after. A piece's part
//! of a group is some runs of those elements, each at one stride in the file, and each run is some
//! boxes in the group's new dimensions. A new piece has one such box of every group.

use super::{Piece, StoredTensor, first_box, row_major};
use crate::Printable;
use gangway_core::{Error, ErrorKind, Result, sort};
use gangway_runtime::Shape;
use std::ops::Range;

/// A tensor is cut into no more pieces, which bounds the memory that its plan takes.
const MOST_PIECES: usize = 1 << 20;
/// Neighbours in the file go to no more separate pieces, since each of those reads them all.
const MOST_INTERLEAVED: usize = 64;

/// Some neighbouring dimensions of the old shape, and those that they become.
type Group = (Range<usize>, Range<usize>);

impl StoredTensor {
    /// The same elements in row-major order, with another shape. The last dimension of a quantised
    /// tensor counts bytes, and must be whole blocks.
    ///
    /// It also merges dimensions that were cut or transposed, so `reshape`, `transpose` and `reshape`
    /// again can reorder the rows of each head. That fails with [`Unsupported`](ErrorKind::Unsupported)
    /// if it would have to read the file's rows an element at a time, as flattening a large transposed
    /// matrix would, and with [`LimitExceeded`](ErrorKind::LimitExceeded) if it leaves more than 2^20
    /// separate pieces. [`Tensor::reshape`](gangway_runtime::Tensor::reshape) does either after the load.
    pub fn reshape(&self, shape: impl Into<Shape>) -> Result<Self> {
        self.reshape_to(shape.into())
    }

    fn reshape_to(&self, shape: Shape) -> Result<Self> {
        if shape.size(self.dtype).ok() != Some(self.size()) {
            let message = format!("shape {} has other elements than {shape}", self.shape);
            return Err(Error::new(ErrorKind::WrongShape, message));
        }
        if let Some(encoding) = self.encoding().filter(|it| it.logical_shape(&shape).is_none()) {
            let message = format!("rows of {shape} cut through a block of {}", Printable(encoding));
            return Err(Error::new(ErrorKind::Misaligned, message));
        }
        let Some(old) = self.recipe() else { return Ok(Self { shape, ..self.clone() }) };
        let (from, to, mut pieces) = (self.shape.dims(), shape.dims(), Vec::new());
        let groups = groups(from, to);
        for piece in old.all() {
            let room = MOST_PIECES.max(old.all().len()) - pieces.len();
            let mut made = vec![Piece { ranges: Vec::new(), strides: Vec::new(), ..piece.clone() }];
            for (old_dims, new_dims) in &groups {
                let (runs, mut next) = (Runs::of(piece, from, old_dims.clone())?, Vec::new());
                for partial in &made {
                    runs.extend(partial, &to[new_dims.clone()], &mut next, room)?;
                }
                made = next;
            }
            pieces.append(&mut made);
        }
        // This lets a load search for the pieces of a slot.
        sort::by_key(&mut pieces, |piece| piece.ranges.first().map(|it| (it.start, it.end)));
        self.made_of(to.to_vec(), pieces)
    }
}

/// The smallest groups, for two shapes that have equally many elements, and more than none.
fn groups(from: &[usize], to: &[usize]) -> Vec<Group> {
    let (mut groups, mut old, mut new) = (Vec::new(), 0..0, 0..0);
    let (mut old_len, mut new_len) = (1, 1);
    while old.end < from.len() || new.end < to.len() {
        if old.end < from.len() && (old_len <= new_len || new.end == to.len()) {
            (old_len, old.end) = (old_len * from[old.end], old.end + 1);
        } else {
            (new_len, new.end) = (new_len * to[new.end], new.end + 1);
        }
        if old_len == new_len {
            groups.push((old.clone(), new.clone()));
            (old.start, new.start) = (old.end, new.end);
        }
    }
    groups
}

/// A piece's elements in one group, counted in row-major order: runs of equal length.
struct Runs {
    first: Range<usize>,
    /// Between a run's elements in the file.
    stride: usize,
    /// The dimensions that a run does not cover, innermost first.
    outer: Vec<Outer>,
}

struct Outer {
    len: usize,
    /// In the group's elements, and in the file's.
    step: usize,
    stride: usize,
}

impl Runs {
    fn of(piece: &Piece, shape: &[usize], dims: Range<usize>) -> Result<Self> {
        let (mut start, mut len, mut run_stride, mut outer) = (0, 1, 0_usize, Vec::new());
        let mut step = 1;
        for dim in dims.rev() {
            let (range, stride) = (&piece.ranges[dim], piece.strides[dim]);
            start += range.start * step;
            let is_whole_so_far = outer.is_empty() && len == step;
            if range.len() == 1 {
                // Its stride is never used.
            } else if is_whole_so_far && len == 1 {
                (len, run_stride) = (range.len(), stride);
            } else if is_whole_so_far && run_stride.checked_mul(len) == Some(stride) {
                len *= range.len();
            } else if stride == 1 && range.len() > MOST_INTERLEAVED {
                let message = "this shape would have the file's rows read an element at a time; \
                               reshape the tensor once it is loaded";
                return Err(Error::new(ErrorKind::Unsupported, message));
            } else {
                outer.push(Outer { len: range.len(), step, stride });
            }
            step *= shape[dim];
        }
        Ok(Self { first: start..start + len, stride: run_stride, outer })
    }

    /// Adds to `pieces`, which may grow to `room`, a copy of `partial` for each box of the runs in
    /// the group's new `dims`.
    fn extend(
        &self,
        partial: &Piece,
        dims: &[usize],
        pieces: &mut Vec<Piece>,
        room: usize,
    ) -> Result<()> {
        let (steps, count) = (row_major(dims), self.outer.iter().map(|it| it.len).product());
        for mut index in 0..count {
            let (mut elements, mut skipped) = (self.first.clone(), 0);
            for &Outer { len, step, stride } in &self.outer {
                let at = index % len;
                elements = elements.start + at * step..elements.end + at * step;
                (skipped, index) = (skipped + at * stride, index / len);
            }
            while !elements.is_empty() {
                if pieces.len() >= room || count > room {
                    let message = format!(
                        "this shape would cut it into more than {MOST_PIECES} pieces; reshape the \
                         tensor once it is loaded"
                    );
                    return Err(Error::new(ErrorKind::LimitExceeded, message));
                }
                let (ranges, mut piece) = (first_box(dims, &steps, &elements), partial.clone());
                piece.skip(skipped)?;
                for (range, step) in ranges.iter().zip(&steps) {
                    piece.strides.push(if range.len() > 1 { step * self.stride } else { 0 });
                }
                let len: usize = ranges.iter().map(Range::len).product();
                piece.ranges.extend(ranges);
                pieces.push(piece);
                (elements.start, skipped) = (elements.start + len, skipped + len * self.stride);
            }
        }
        Ok(())
    }
}
