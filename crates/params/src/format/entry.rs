//! A reader's description of one tensor, and the checks that every format's tensors get.

use crate::error::Refusal;
use crate::printable::quoted;
use crate::source::Shard;
use crate::{Defect, Encoding, Limit, StoredTensor};
use gangway_core::DType;
use gangway_runtime::Shape;
use std::sync::Arc;

/// Where one tensor's little-endian bytes are in its file. It is checked when the checkpoint is
/// opened, so its numbers can come straight from the file.
#[derive(Clone, Debug)]
pub struct Entry {
    pub(crate) name: String,
    dtype: DType,
    /// The logical shape, if there is an encoding.
    pub(super) shape: Shape,
    pub(super) offset: u64,
    strides: Option<Box<[usize]>>,
    encoding: Option<Arc<Encoding>>,
}

impl Entry {
    /// A tensor in row-major order, whose first element is `offset` bytes into the file.
    pub fn new(
        name: impl Into<String>,
        dtype: DType,
        shape: impl Into<Shape>,
        offset: u64,
    ) -> Self {
        let (name, shape) = (name.into(), shape.into());
        Self { name, dtype, shape, offset, strides: None, encoding: None }
    }

    /// A quantised tensor, whose last dimension is a whole number of blocks.
    pub fn quantized(
        name: impl Into<String>,
        encoding: Encoding,
        logical_shape: impl Into<Shape>,
        offset: u64,
    ) -> Self {
        Self {
            encoding: Some(encoding.into()),
            ..Self::new(name, DType::U8, logical_shape, offset)
        }
    }

    /// Sets the step along each dimension, in elements. Quantised tensors, and types narrower than
    /// a byte, can only be in row-major order.
    #[must_use]
    pub fn strides(self, strides: impl IntoIterator<Item = usize>) -> Self {
        Self { strides: Some(strides.into_iter().collect()), ..self }
    }

    /// The bytes from its first element to the end of its last.
    #[cfg(any(feature = "gguf", feature = "paddle", feature = "pytorch"))]
    pub(super) fn span(&self) -> Result<u64, Refusal> {
        Ok(self.layout()?.span)
    }

    /// Its name and its tensor, unless it contradicts itself or leaves `shard`.
    pub(crate) fn place(self, shard: &Arc<Shard>) -> Result<(String, StoredTensor), Refusal> {
        let Layout { shape, span, is_strided } = self.layout()?;
        // An empty tensor's offset can be anything, and gives only its place in file order.
        let start = if span == 0 { self.offset.min(shard.size) } else { self.offset };
        let bytes = start..start.saturating_add(span);
        if bytes.end > shard.size {
            let truncated = Defect::Truncated { expected: bytes.end, actual: shard.size };
            return Err(truncated.noting(format!("for tensor {}", quoted(&self.name))));
        }
        let mut tensor = StoredTensor::new(shard.clone(), bytes, shape, self.dtype);
        if let Some(strides) = self.strides.filter(|_| is_strided) {
            let strided = tensor.with_strides(&strides);
            tensor =
                strided.map_err(|_| super::bad_tensor(&self.name, "has a size that overflows"))?;
        }
        tensor.encoding = self.encoding;
        Ok((self.name, tensor))
    }

    fn layout(&self) -> Result<Layout, Refusal> {
        let Self { name, dtype, shape, .. } = self;
        let over_limit = |defect: Defect| defect.noting(format!("at {}", quoted(name)));
        Limit::NameBytes.check(name.len() as u64).map_err(over_limit)?;
        Limit::Dimensions.check(shape.dims().len() as u64).map_err(over_limit)?;
        let bad = |problem| Defect::BadTensor { name: name.clone(), problem };

        let stored = match &self.encoding {
            None => shape.clone(),
            Some(encoding) => encoding.byte_shape(shape).ok_or_else(|| {
                let (encoding, block) = (quoted(encoding.name()), encoding.block_len());
                bad(format!("is {encoding} {shape}, whose rows are not whole blocks of {block}"))
            })?,
        };
        let size = stored.size(*dtype).map_err(|_| {
            bad(format!("is {dtype} {shape}, whose size overflows or is not whole bytes"))
        })?;
        let dense = Layout { shape: stored, span: size.get() as u64, is_strided: false };

        let Some(strides) = self.strides.as_deref() else { return Ok(dense) };
        if strides.len() != shape.dims().len() {
            return Err(bad(format!("has the shape {shape} and {} strides", strides.len())).into());
        }
        if dense.span == 0 || is_row_major(shape.dims(), strides) {
            return Ok(dense);
        }
        if self.encoding.is_some() || !dtype.bits().is_multiple_of(8) {
            return Err(bad("has strides, but its elements are not whole bytes".into()).into());
        }
        let mut steps = shape.dims().iter().zip(strides);
        let span = steps
            .try_fold(1_u64, |span, (&dim, &stride)| {
                span.checked_add((dim as u64 - 1).checked_mul(stride as u64)?)
            })
            .and_then(|elements| elements.checked_mul(dtype.bits() as u64 / 8))
            .ok_or_else(|| bad(format!("has the strides {strides:?}, which overflow")))?;
        Ok(Layout { span, is_strided: true, ..dense })
    }
}

struct Layout {
    /// The shape that is loaded.
    shape: Shape,
    span: u64,
    is_strided: bool,
}

/// The stride of a dimension of 1 is never used, so it can be anything.
fn is_row_major(dims: &[usize], strides: &[usize]) -> bool {
    let mut steps = dims.iter().zip(strides).rev().filter(|&(&dim, _)| dim != 1);
    let next = |dense: usize, (&dim, &stride)| dense.checked_mul(dim).filter(|_| stride == dense);
    steps.try_fold(1, next).is_some()
}
