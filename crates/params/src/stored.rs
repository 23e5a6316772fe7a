//! A tensor whose bytes are still in its checkpoint.

use crate::Encoding;
use crate::source::Shard;
use gangway_core::{ByteSize, DType, Error, ErrorKind, Result};
use gangway_runtime::{Shape, Tensor};
use std::fmt;
use std::ops::{Bound, Range, RangeBounds};
use std::path::Path;
use std::sync::Arc;

/// A tensor that has not been read yet. It outlives its checkpoint, and is cheap to clone.
#[derive(Clone)]
pub struct StoredTensor {
    pub(crate) shard: Arc<Shard>,
    /// From its first element to the end of its last, counted from the start of the shard. The
    /// ranges of tensors that share storage overlap.
    pub(crate) bytes: Range<u64>,
    shape: Shape,
    dtype: DType,
    /// In elements, which are whole bytes. Only a tensor that has elements and is not in row-major
    /// order has strides.
    pub(crate) strides: Option<Arc<[usize]>>,
    /// A tensor that has one is `U8`, has no strides, and its last dimension is whole blocks.
    pub(crate) encoding: Option<Arc<Encoding>>,
}

impl StoredTensor {
    pub(crate) fn new(shard: Arc<Shard>, bytes: Range<u64>, shape: Shape, dtype: DType) -> Self {
        Self { shard, bytes, shape, dtype, strides: None, encoding: None }
    }

    /// Its dimensions.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of its data once it is loaded.
    pub fn size(&self) -> ByteSize {
        ByteSize::new(match self.strides {
            Some(_) => self.shape.dims().iter().product::<usize>() * (self.dtype.bits() / 8),
            None => (self.bytes.end - self.bytes.start) as usize,
        })
    }

    /// The step along each dimension in its file, in elements, unless it is stored in row-major
    /// order. It is loaded in row-major order either way.
    pub fn strides(&self) -> Option<&[usize]> {
        self.strides.as_deref()
    }

    /// How it is quantised, if it is. It is then loaded as its bytes: its [`dtype`](Self::dtype)
    /// is `U8`, and the last dimension of its [`shape`](Self::shape) counts bytes.
    pub fn encoding(&self) -> Option<&Encoding> {
        self.encoding.as_deref()
    }

    /// Its dimensions in the model's elements. Only a quantised tensor's differ from its shape.
    pub fn logical_shape(&self) -> Shape {
        let decoded = self.encoding().and_then(|encoding| encoding.logical_shape(&self.shape));
        decoded.unwrap_or_else(|| self.shape.clone())
    }

    /// The file that holds it, or the name of its [`Source`](crate::Source).
    pub fn path(&self) -> &Path {
        &self.shard.path
    }

    /// Reads it into pageable host memory.
    pub fn to_host(&self) -> Result<Tensor> {
        let tensor = Tensor::zeros(self.shape(), self.dtype)?;
        pollster::block_on(self.shard.read(self.bytes.start, &mut tensor.write_bytes()?))?;
        self.shard.check_unchanged()?;
        Ok(tensor)
    }

    /// A range of its first dimension. Loading that reads no other bytes.
    pub fn rows(&self, rows: impl RangeBounds<usize>) -> Result<Self> {
        let mut dims = self.shape.dims().to_vec();
        let Some(&count) = dims.first() else {
            return Err(Error::new(ErrorKind::WrongShape, "a scalar has no rows; load it whole"));
        };
        // Wide enough for `..=usize::MAX`, and for the products below.
        let start = match rows.start_bound() {
            Bound::Included(&row) => row as u128,
            Bound::Excluded(&row) => row as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match rows.end_bound() {
            Bound::Included(&row) => row as u128 + 1,
            Bound::Excluded(&row) => row as u128,
            Bound::Unbounded => count as u128,
        };
        if start > end || end > count as u128 {
            let message = format!("rows {start}..{end} are not within its {count} rows");
            return Err(Error::new(ErrorKind::OutOfRange, message));
        }
        let row_bits = (self.size().get() as u128 * 8).checked_div(count as u128).unwrap_or(0);
        if [start, end].iter().any(|row| !(row * row_bits).is_multiple_of(8)) {
            let message = format!(
                "rows {start}..{end} of {} start or end inside a byte; cut at other rows",
                self.dtype
            );
            return Err(Error::new(ErrorKind::Misaligned, message));
        }
        let offset = |row: u128| self.bytes.start + (row * row_bits / 8) as u64;
        dims[0] = (end - start) as usize;
        Ok(Self::new(self.shard.clone(), offset(start)..offset(end), dims.into(), self.dtype))
    }
}

impl fmt::Debug for StoredTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StoredTensor({}{} in {:?})", self.dtype, self.shape, self.path())
    }
}
