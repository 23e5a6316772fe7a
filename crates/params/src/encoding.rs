//! The block encodings of quantised tensors.

use gangway_core::ByteSize;
use gangway_runtime::Shape;
use std::borrow::Cow;
use std::fmt;
use std::num::NonZeroUsize;

/// How a quantised tensor packs its elements: in blocks of a fixed size, along its last dimension.
/// Gangway moves the blocks and never decodes them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Encoding {
    name: Cow<'static, str>,
    block_len: NonZeroUsize,
    block_size: ByteSize,
}

impl Encoding {
    /// An encoding that packs each `block_len` elements into `block_size` bytes.
    pub fn new(
        name: impl Into<Cow<'static, str>>,
        block_len: NonZeroUsize,
        block_size: ByteSize,
    ) -> Self {
        Self { name: name.into(), block_len, block_size }
    }

    /// The name as its format spells it, such as `Q4_K`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The elements in one block.
    pub fn block_len(&self) -> NonZeroUsize {
        self.block_len
    }

    /// The bytes of one block.
    pub fn block_size(&self) -> ByteSize {
        self.block_size
    }

    /// The shape of the elements that a `U8` tensor of the shape `bytes` encodes. There is none
    /// unless its last dimension is a whole number of blocks.
    pub(crate) fn logical_shape(&self, bytes: &Shape) -> Option<Shape> {
        rescale(bytes, self.block_size.get(), self.block_len.get())
    }

    /// The shape of the `U8` tensor that encodes elements of the shape `logical`. There is none
    /// unless its last dimension is a whole number of blocks.
    pub(crate) fn byte_shape(&self, logical: &Shape) -> Option<Shape> {
        rescale(logical, self.block_len.get(), self.block_size.get())
    }
}

/// `shape`, with each `from` of its last dimension replaced by `to`.
fn rescale(shape: &Shape, from: usize, to: usize) -> Option<Shape> {
    let mut dims = shape.dims().to_vec();
    let last = dims.last_mut().filter(|last| last.checked_rem(from) == Some(0))?;
    *last = (*last / from).checked_mul(to)?;
    Some(dims.into())
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}
