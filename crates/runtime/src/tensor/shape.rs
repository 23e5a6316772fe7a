//! The extents of a tensor.

use crate::refuse;
use gangway_core::{ByteSize, DType, Result};
use smallvec::SmallVec;
use std::fmt;

/// A tensor's extent along each dimension, outermost first. `[]` is a scalar, with one element.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Shape(SmallVec<[usize; 4]>);

impl Shape {
    /// The extents.
    pub fn dims(&self) -> &[usize] {
        &self.0
    }

    /// The bytes that a tensor of this shape and `dtype` takes.
    pub fn size(&self, dtype: DType) -> Result<ByteSize> {
        self.byte_len(dtype).map(ByteSize::new)
    }

    /// The number of elements, unless that overflows.
    #[inline]
    pub(crate) fn count(&self) -> Option<usize> {
        let product = self.0.iter().try_fold(1, |count: usize, &dim| count.checked_mul(dim));
        product.or_else(|| self.0.contains(&0).then_some(0))
    }

    #[inline]
    pub(crate) fn byte_len(&self, dtype: DType) -> Result<usize> {
        let bits = self.count().map(|count| count as u128 * dtype.bits() as u128);
        let Some(bits) = bits.filter(|bits| bits / 8 <= isize::MAX as u128) else {
            refuse!(SizeOverflow, "the size of {dtype}{self} overflows");
        };
        if !bits.is_multiple_of(8) {
            refuse!(WrongShape, "{dtype}{self} does not end on a whole byte");
        }
        Ok((bits / 8) as usize)
    }

    pub(crate) fn check_count(&self, count: usize) -> Result<()> {
        match self.count() {
            Some(own) if own == count => Ok(()),
            Some(own) => refuse!(WrongShape, "shape {self} has {own} elements, not {count}"),
            None => refuse!(SizeOverflow, "the size of shape {self} overflows"),
        }
    }

    /// The same, with `rows` as the first extent.
    pub(crate) fn with_rows(&self, rows: usize) -> Self {
        Self([rows].into_iter().chain(self.0.iter().copied().skip(1)).collect())
    }
}

impl<const N: usize> From<[usize; N]> for Shape {
    #[inline]
    fn from(dims: [usize; N]) -> Self {
        Self(SmallVec::from_slice(&dims))
    }
}

impl From<&[usize]> for Shape {
    fn from(dims: &[usize]) -> Self {
        Self(SmallVec::from_slice(dims))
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
        shape.dims().into()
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
