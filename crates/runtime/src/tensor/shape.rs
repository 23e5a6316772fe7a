//! The extents of a tensor.

use crate::refuse;
use gangway_core::{ByteSize, DType, Result};
use std::fmt;
use std::ops::{Bound, Range, RangeBounds};

/// A tensor's extent along each dimension, outermost first. `[]` is a scalar, with one element.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Shape(Dims);

const INLINE_RANK: usize = 4;

/// Every view clones a shape, and this clones in a few moves where a `SmallVec` takes a loop.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Dims {
    /// The extents beyond the rank are zero.
    Inline(usize, [usize; INLINE_RANK]),
    Spilled(Box<[usize]>),
}

impl Shape {
    /// The extents.
    #[inline]
    pub fn dims(&self) -> &[usize] {
        match &self.0 {
            Dims::Inline(rank, dims) => &dims[..*rank],
            Dims::Spilled(dims) => dims,
        }
    }

    /// The bytes that a tensor of this shape and `dtype` takes.
    pub fn size(&self, dtype: DType) -> Result<ByteSize> {
        self.byte_len(dtype).map(ByteSize::new)
    }

    /// The number of elements, unless that overflows.
    #[inline]
    pub(crate) fn count(&self) -> Option<usize> {
        let product = self.dims().iter().try_fold(1, |count: usize, &dim| count.checked_mul(dim));
        product.or_else(|| self.has_zero().then_some(0))
    }

    #[cold]
    #[inline(never)]
    fn has_zero(&self) -> bool {
        self.dims().contains(&0)
    }

    #[inline(always)]
    pub(crate) fn byte_len(&self, dtype: DType) -> Result<usize> {
        let bits = self.count().map(|count| count as u128 * dtype.bits() as u128);
        match bits.filter(|bits| bits / 8 <= isize::MAX as u128) {
            Some(bits) if bits.is_multiple_of(8) => Ok((bits / 8) as usize),
            bits => self.refuse_size(dtype, bits.is_none()),
        }
    }

    #[cold]
    fn refuse_size(&self, dtype: DType, overflows: bool) -> Result<usize> {
        if overflows {
            refuse!(SizeOverflow, "the size of {dtype}{self} overflows");
        }
        refuse!(WrongShape, "{dtype}{self} does not end on a whole byte")
    }

    pub(crate) fn check_count(&self, count: usize) -> Result<()> {
        match self.count() {
            Some(own) if own == count => Ok(()),
            Some(own) => refuse!(WrongShape, "shape {self} has {own} elements, not {count}"),
            None => refuse!(SizeOverflow, "the size of shape {self} overflows"),
        }
    }

    /// `range` of one of its dimensions, which has `extent` of `what`.
    #[inline]
    pub(crate) fn resolve(
        &self,
        range: impl RangeBounds<usize>,
        extent: usize,
        what: &str,
    ) -> Result<Range<usize>> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start as u128,
            Bound::Excluded(&before) => before as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last as u128 + 1,
            Bound::Excluded(&end) => end as u128,
            Bound::Unbounded => extent as u128,
        };
        if start > end || end > extent as u128 {
            refuse!(OutOfRange, "{what} {start}..{end} are not within shape {self}");
        }
        Ok(start as usize..end as usize)
    }

    /// The same, with `rows` as the first extent.
    pub(crate) fn with_rows(&self, rows: usize) -> Self {
        let mut shape = self.clone();
        match &mut shape.0 {
            Dims::Inline(rank, dims) => (*rank, dims[0]) = (1.max(*rank), rows),
            Dims::Spilled(dims) => dims[0] = rows,
        }
        shape
    }
}

impl Default for Shape {
    fn default() -> Self {
        [].into()
    }
}

impl<const N: usize> From<[usize; N]> for Shape {
    #[inline]
    fn from(dims: [usize; N]) -> Self {
        dims.as_slice().into()
    }
}

impl From<&[usize]> for Shape {
    #[inline]
    fn from(dims: &[usize]) -> Self {
        if dims.len() > INLINE_RANK {
            return Self(Dims::Spilled(dims.into()));
        }
        let padded = std::array::from_fn(|axis| dims.get(axis).copied().unwrap_or(0));
        Self(Dims::Inline(dims.len(), padded))
    }
}

impl From<Vec<usize>> for Shape {
    fn from(dims: Vec<usize>) -> Self {
        dims.as_slice().into()
    }
}

impl From<&Shape> for Shape {
    #[inline]
    fn from(shape: &Shape) -> Self {
        shape.clone()
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.dims())
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
