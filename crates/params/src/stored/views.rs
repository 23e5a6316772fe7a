//! Cutting, transposing and converting one stored tensor.

use super::{Rank, StoredTensor};
use crate::Printable;
use crate::transfer::convert;
use gangway_core::{DType, Error, ErrorKind, Result};
use std::ops::{Bound, RangeBounds};

impl StoredTensor {
    /// A range of its first dimension. Loading that reads no other bytes.
    pub fn rows(&self, rows: impl RangeBounds<usize>) -> Result<Self> {
        if self.shape.dims().is_empty() {
            return Err(Error::new(ErrorKind::WrongShape, "a scalar has no rows; load it whole"));
        }
        self.narrow(0, rows)
    }

    /// A range of dimension `dim`. The last dimension of a quantised tensor counts bytes, and can
    /// be cut only between blocks.
    pub fn narrow(&self, dim: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        let count = self.extent(dim)?;
        // Wide enough for `..=usize::MAX`.
        let start = match range.start_bound() {
            Bound::Included(&index) => index as u128,
            Bound::Excluded(&index) => index as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index as u128 + 1,
            Bound::Excluded(&index) => index as u128,
            Bound::Unbounded => count as u128,
        };
        if start > end || end > count as u128 {
            let message = match dim {
                0 => format!("rows {start}..{end} are not within its {count} rows"),
                _ => format!("{start}..{end} is not within dimension {dim} of {}", self.shape),
            };
            return Err(Error::new(ErrorKind::OutOfRange, message));
        }
        let (range, mut dims) = (start as usize..end as usize, self.shape.dims().to_vec());
        if let Some(encoding) = self.encoding().filter(|_| dim + 1 == dims.len())
            && let block = encoding.block_size().get()
            && !(range.start.is_multiple_of(block) && range.end.is_multiple_of(block))
        {
            let message = format!(
                "bytes {range:?} of a row cut through a block of {}, which has {} elements in \
                 {block} bytes",
                Printable(encoding),
                encoding.block_len()
            );
            return Err(Error::new(ErrorKind::Misaligned, message));
        }
        dims[dim] = range.len();
        let pieces = self.pieces();
        // Taking each expert of a stack would otherwise pass over all the others.
        let near = self.recipe().filter(|_| dim == 0 && !range.is_empty());
        let pieces = near.map_or(&pieces[..], |all| all.near(std::slice::from_ref(&range)));
        let kept = pieces.iter().filter_map(|piece| piece.narrow(dim, &range).transpose());
        self.made_of(dims, kept.collect::<Result<_>>()?)
    }

    /// The share of `rank`, when dimension `dim` is cut into equal ranges. It fails if the ranks do
    /// not divide it: [`narrow`](Self::narrow) cuts unequal shares.
    pub fn shard(&self, dim: usize, rank: Rank) -> Result<Self> {
        let (extent, ranks) = (self.extent(dim)?, rank.count());
        if !extent.is_multiple_of(ranks) {
            let message = format!(
                "dimension {dim} of {} does not divide among {ranks} ranks; `narrow` cuts any range",
                self.shape
            );
            return Err(Error::new(ErrorKind::WrongShape, message));
        }
        let share = extent / ranks;
        self.narrow(dim, rank.index() * share..(rank.index() + 1) * share)
    }

    /// The tensor with two dimensions exchanged. `transpose(0, 1)` turns one of GPT-2's `Conv1D`
    /// weights into that of a linear layer. It is loaded in row-major order, as every tensor is.
    pub fn transpose(&self, a: usize, b: usize) -> Result<Self> {
        self.extent(a).and(self.extent(b))?;
        let (mut dims, mut pieces) = (self.shape.dims().to_vec(), self.pieces().into_owned());
        let is_packed = self.encoding.is_some() || !self.dtype.bits().is_multiple_of(8);
        if is_packed && a != b && a.max(b) + 1 == dims.len() {
            let message = format!(
                "{} packs the elements of its last dimension, so that cannot be transposed",
                self.type_name()
            );
            return Err(Error::new(ErrorKind::WrongType, message));
        }
        dims.swap(a, b);
        for piece in &mut pieces {
            piece.ranges.swap(a, b);
            piece.strides.swap(a, b);
        }
        self.made_of(dims, pieces)
    }

    /// The tensor, converted as it is loaded. `F64`, `F32`, `F16`, `BF16` and the FP8 types convert
    /// among each other, except that nothing converts to `F8E8M0`.
    ///
    /// Each stored value is rounded once, to nearest even, so a later call replaces an earlier one.
    /// What is too large becomes infinity, or the largest value of a type that has no infinity.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if dtype != self.dtype && !convert::is_source(self.dtype) {
            let message = format!("{} is not a float type that converts", self.type_name());
            return Err(Error::new(ErrorKind::WrongType, message));
        }
        if dtype != self.dtype {
            convert::check_target(dtype)?;
        }
        let pieces = self.pieces().into_owned();
        Self { dtype, ..self.clone() }.made_of(self.shape.dims().to_vec(), pieces)
    }

    /// The same bytes, in elements that are whole bytes.
    pub(crate) fn in_whole_bytes(&self) -> Result<Self> {
        let bits = self.dtype.bits();
        if self.pieces.is_none() {
            return Ok(self.run_of_bytes(self.size));
        } else if bits.is_multiple_of(8) {
            return Ok(self.clone());
        }
        let bytes = |count: usize| (count as u128 * bits as u128 / 8) as usize;
        let (mut dims, mut pieces) = (self.shape.dims().to_vec(), self.pieces().into_owned());
        let last = dims.len() - 1;
        dims[last] = bytes(dims[last]);
        for piece in &mut pieces {
            piece.dtype = DType::U8;
            piece.ranges[last] = bytes(piece.ranges[last].start)..bytes(piece.ranges[last].end);
            piece.strides[..last].iter_mut().for_each(|stride| *stride = bytes(*stride));
        }
        Self { dtype: DType::U8, ..self.clone() }.made_of(dims, pieces)
    }

    pub(super) fn extent(&self, dim: usize) -> Result<usize> {
        self.shape.dims().get(dim).copied().ok_or_else(|| {
            let message = format!("shape {} has no dimension {dim}", self.shape);
            Error::new(ErrorKind::WrongShape, message)
        })
    }

    /// Its encoding, or else its element type.
    pub(super) fn type_name(&self) -> String {
        self.encoding().map_or_else(|| self.dtype.to_string(), |it| Printable(it).to_string())
    }
}
