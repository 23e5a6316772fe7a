//! A stored tensor that has to be gathered, and the order in which its bytes are made.

use super::reader::LONGEST_READ;
use crate::StoredTensor;
use crate::stored::{Piece, row_major};
use gangway_core::Result;
use gangway_runtime::internal::Strips;
use std::borrow::Cow;

/// A pitched copy of shorter rows wastes the link.
const NARROWEST_STRIP: usize = 256;
/// A network is slower still, and a strip that is larger than a slot is read once for each slot.
const NARROWEST_STRIP_OF_A_SOURCE: usize = 16;

/// In row-major order, each slot of a large transposed tensor would need a few bytes from every row
/// in the file. So such a tensor is made in strips, each of which is a few whole rows of the file.
pub(super) struct Job {
    /// Its elements are whole bytes.
    pub(super) tensor: StoredTensor,
    strips: Option<Cut>,
}

#[derive(Clone, Copy)]
struct Cut {
    dim: usize,
    /// How much of that dimension a strip has.
    len: usize,
    /// The bytes in one step of it.
    step: usize,
}

impl Job {
    pub(super) fn new(tensor: &StoredTensor) -> Result<Self> {
        let tensor = tensor.in_whole_bytes()?;
        Ok(Self { strips: cut(&tensor), tensor })
    }

    pub(super) fn len(&self) -> usize {
        self.tensor.size().get()
    }

    /// Whether it is large, and is picked out of its shards with gaps or in another order.
    pub(super) fn is_large_and_strided(&self) -> bool {
        let pieces = self.tensor.recipe().filter(|_| self.len() > LONGEST_READ);
        pieces.is_some_and(|pieces| !pieces.all().iter().all(Piece::is_row_major))
    }

    pub(super) fn strips(&self) -> Option<Strips> {
        let Cut { dim, len, step } = self.strips?;
        Some(Strips { pitch: self.tensor.shape().dims()[dim] * step, width: len * step })
    }

    /// The rows of a [strip](Self::strips) that have up to `wanted` bytes from `byte` on, and where
    /// that byte is in them.
    pub(super) fn strip_at(
        &self,
        byte: usize,
        wanted: usize,
    ) -> Result<(Cow<'_, StoredTensor>, usize)> {
        let Some(Cut { dim, len, .. }) = self.strips else {
            return Ok((Cow::Borrowed(&self.tensor), byte));
        };
        let extent = self.tensor.shape().dims()[dim];
        let strip_size = self.len() / extent * len;
        let first = byte / strip_size * len;
        let (columns, start) = (first..extent.min(first + len), byte % strip_size);
        // A whole strip of a stack has a piece of every expert, and a slot needs one or two.
        let rows = self.tensor.shape().dims()[0];
        let row = self.len() / extent / rows * columns.len();
        let part = self.tensor.rows(start / row..rows.min((start + wanted).div_ceil(row)))?;
        Ok((Cow::Owned(part.narrow(dim, columns)?), start % row))
    }

    /// How many bytes one thread takes at a time in host memory. It fills them in the file's order,
    /// so a transposed tensor needs only enough rows to make the reads long.
    pub(super) fn host_unit(&self) -> usize {
        let unit = |it: Strips| it.pitch.saturating_mul(LONGEST_READ.div_ceil(it.width));
        self.strips().map_or(LONGEST_READ, unit)
    }
}

fn cut(tensor: &StoredTensor) -> Option<Cut> {
    let (dims, size) = (tensor.shape().dims(), tensor.size().get());
    let pieces = tensor.recipe().filter(|_| size > LONGEST_READ)?.all();
    let count = |piece: &&Piece| piece.ranges.iter().map(|it| it.len()).product::<usize>();
    let Piece { shard, ranges, strides, .. } = pieces.iter().max_by_key(count)?;
    let moving = || (0..dims.len()).filter(|&dim| ranges[dim].len() > 1 && strides[dim] > 0);
    let dim = moving().rev().max_by_key(|&dim| strides[dim])?;
    let step = row_major(dims)[dim] * (tensor.dtype().bits() / 8);
    // A strip of one piece, such as one expert of a stack, should fill a slot.
    let rows: usize = ranges[..dim].iter().map(|it| it.len()).product();
    let narrowest = if shard.is_file() { NARROWEST_STRIP } else { NARROWEST_STRIP_OF_A_SOURCE };
    let len = (LONGEST_READ / (rows * step)).max(narrowest.div_ceil(step));
    (moving().next() != Some(dim) && len < dims[dim]).then_some(Cut { dim, len, step })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Shard;
    use gangway_core::DType;

    #[test]
    fn a_slot_of_a_transposed_stack_plans_only_its_own_experts() -> Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        let (shard, shape) = (Shard::open(file.path(), 1)?.into(), [2048, 1024].into());
        let expert = StoredTensor::new(shard, 0..2 << 20, shape, DType::U8).transpose(0, 1)?;
        let job = Job::new(&StoredTensor::stack(0, vec![expert; 100])?)?;
        let (strip, start) = job.strip_at((150 << 20) + 7, 1 << 20)?;
        assert_eq!((strip.shape().dims(), start), (&[2, 1024, 1024][..], 7));
        Ok(())
    }
}
