//! A tensor whose bytes are still in its checkpoint.

mod in_memory;
mod join;
mod piece;
mod rank;
mod reshape;
mod views;

pub(crate) use piece::{Piece, Pieces, first_box, row_major};
pub use rank::Rank;

use crate::source::Shard;
use crate::transfer::Transfer;
use crate::{Encoding, Loader};
use gangway_core::{ByteSize, DType, Result};
use gangway_runtime::{Shape, Tensor};
use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

/// A tensor that has not been read yet. It outlives its checkpoint, and is cheap to clone.
///
/// Cutting, joining, reshaping, transposing or converting one reads nothing. It gives another, which says
/// what a load is to make of the stored bytes as they pass.
///
/// ```
/// # use gangway::{Rank, Saver};
/// # use gangway::{Checkpoint, DType, StoredTensor, Tensor, f16};
/// # let folder = tempfile::tempdir()?;
/// # let gate = Tensor::from_vec([2, 2], vec![1.0_f32, 2.0, 3.0, 4.0])?;
/// # let up = Tensor::from_vec([2, 2], vec![5.0_f32, 6.0, 7.0, 8.0])?;
/// # Saver::new().save_folder([("gate", &gate), ("up", &up)], &folder)?;
/// let (checkpoint, rank) = (Checkpoint::open(&folder)?, Rank::new(1, 2)?);
/// let parts = [checkpoint.get("gate")?.shard(0, rank)?, checkpoint.get("up")?.shard(0, rank)?];
/// let fused = StoredTensor::concat(0, &parts)?.to_dtype(DType::F16)?;
/// assert_eq!(fused.to_host()?.to_vec::<f16>()?, [3.0, 4.0, 7.0, 8.0].map(f16::from_f32));
/// # Ok::<(), gangway::Error>(())
/// ```
#[derive(Clone)]
pub struct StoredTensor {
    /// Where the first of its bytes in file order is.
    shard: Arc<Shard>,
    start: u64,
    shape: Shape,
    dtype: DType,
    size: usize,
    /// `None` if it is just the bytes from `start` on, as an empty tensor always is.
    pieces: Option<Arc<Pieces>>,
    /// A tensor that has one is `U8`, and its last dimension is whole blocks.
    pub(crate) encoding: Option<Arc<Encoding>>,
}

impl StoredTensor {
    /// `bytes` are counted from the start of the shard.
    pub(crate) fn new(shard: Arc<Shard>, bytes: Range<u64>, shape: Shape, dtype: DType) -> Self {
        let (start, size) = (bytes.start, (bytes.end - bytes.start) as usize);
        Self { shard, start, shape, dtype, size, pieces: None, encoding: None }
    }

    /// A [new](Self::new) tensor, with its elements so many apart along each dimension. They all
    /// lie within the shard.
    pub(crate) fn with_strides(self, strides: &[usize]) -> Result<Self> {
        let mut pieces = self.pieces().into_owned();
        pieces.iter_mut().for_each(|piece| piece.strides = strides.to_vec());
        self.made_of(self.shape.dims().to_vec(), pieces)
    }

    /// Its dimensions.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The type of its elements once it is loaded.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of its data once it is loaded.
    pub fn size(&self) -> ByteSize {
        ByteSize::new(self.size)
    }

    /// The step along each dimension in its file, in elements, unless it is stored in row-major
    /// order or was joined from several tensors. It is loaded in row-major order either way.
    pub fn strides(&self) -> Option<&[usize]> {
        let [piece] = self.pieces.as_ref()?.all() else { return None };
        (!piece.is_row_major()).then_some(&piece.strides)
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

    /// The file that holds it, or the name of its [`Source`](crate::Source). For a tensor that was
    /// joined from several files, it is the first.
    pub fn path(&self) -> &Path {
        &self.shard.path
    }

    /// Reads it into pageable host memory, on the calling thread.
    pub fn to_host(&self) -> Result<Tensor> {
        let (tensor, mut transfer) =
            (Tensor::zeros(self.shape(), self.dtype)?, Transfer::default());
        transfer.add_stored(self, [tensor.clone()])?;
        transfer.run(&mut Loader::new().threads(NonZeroUsize::MIN))?;
        Ok(tensor)
    }

    /// Its place in file order.
    pub(crate) fn position(&self) -> (u64, u64) {
        (self.shard.id, self.start)
    }

    /// Its bytes in their shard, if it is loaded just as they lie there.
    pub(crate) fn run(&self) -> Option<(&Arc<Shard>, Range<u64>)> {
        self.pieces.is_none().then(|| (&self.shard, self.start..self.start + self.size as u64))
    }

    /// For a [run](Self::run): `len` bytes from its start on.
    pub(crate) fn run_of_bytes(&self, len: usize) -> Self {
        let bytes = self.start..self.start + len as u64;
        Self::new(self.shard.clone(), bytes, [len].into(), DType::U8)
    }

    /// Every shard that it reads, some of them more than once.
    pub(crate) fn shards(&self) -> impl Iterator<Item = &Arc<Shard>> {
        let pieces = self.pieces.iter().flat_map(|pieces| pieces.all());
        std::iter::once(&self.shard).chain(pieces.map(|piece| &piece.shard))
    }

    /// What it is made of, unless it is a [run](Self::run).
    pub(crate) fn recipe(&self) -> Option<&Pieces> {
        self.pieces.as_deref()
    }

    /// The pieces that tile it. An empty tensor has none.
    fn pieces(&self) -> Cow<'_, [Piece]> {
        match &self.pieces {
            Some(pieces) => pieces.all().into(),
            None if self.size == 0 => Cow::default(),
            None => {
                let (shard, dims) = (self.shard.clone(), self.shape.dims());
                let (ranges, strides) = (dims.iter().map(|&len| 0..len).collect(), row_major(dims));
                vec![Piece { shard, start: self.start, dtype: self.dtype, ranges, strides }].into()
            }
        }
    }

    /// A tensor of this one's type and encoding, which `pieces` tile.
    fn made_of(&self, dims: Vec<usize>, pieces: Vec<Piece>) -> Result<Self> {
        let (shape, dtype) = (Shape::from(dims), self.dtype);
        let size = shape.size(dtype)?.get();
        let first = pieces.iter().min_by_key(|piece| (piece.shard.id, piece.start));
        let (shard, start) = first.map_or((&self.shard, self.start), |it| (&it.shard, it.start));
        let shard = shard.clone();
        let pieces = match &pieces[..] {
            [] => None,
            [piece] if piece.dtype == dtype && piece.is_row_major() => None,
            _ => {
                pieces.iter().try_for_each(|piece| piece.check_whole_bytes(&shape))?;
                Some(Arc::new(Pieces::new(pieces)))
            }
        };
        Ok(Self { shard, start, shape, dtype, size, pieces, encoding: self.encoding.clone() })
    }
}

/// A stored tensor as a key, equal to another if the two load the same bytes in the same way.
#[derive(Clone, Copy)]
pub(crate) struct Contents<'a>(pub(crate) &'a StoredTensor);

impl Contents<'_> {
    fn key(&self) -> ((u64, u64), usize, Option<(DType, &Pieces)>) {
        (self.0.position(), self.0.size, self.0.recipe().map(|pieces| (self.0.dtype, pieces)))
    }
}

impl PartialEq for Contents<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Contents<'_> {}

impl Hash for Contents<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

/// Equal tensors are made in the same way of the same bytes of one open checkpoint, as tied weights
/// are. A caller that allocates the targets of a load can give them one. No data is compared.
impl PartialEq for StoredTensor {
    fn eq(&self, other: &Self) -> bool {
        Contents(self) == Contents(other)
            && (self.dtype, &self.shape, &self.encoding)
                == (other.dtype, &other.shape, &other.encoding)
    }
}

impl Eq for StoredTensor {}

impl Hash for StoredTensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (Contents(self), self.shape.dims()).hash(state);
    }
}

impl fmt::Debug for StoredTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StoredTensor({}{} in {:?})", self.dtype, self.shape, self.path())
    }
}
