//! The boxes of a tensor that each come from one place in a file.

use crate::source::Shard;
use gangway_core::{DType, Error, ErrorKind, Result};
use gangway_runtime::Shape;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

/// A box of a tensor's elements, which is not empty, and where a shard has them.
#[derive(Clone)]
pub(crate) struct Piece {
    pub(crate) shard: Arc<Shard>,
    /// The byte at which its first element is.
    pub(crate) start: u64,
    /// As it is stored.
    pub(crate) dtype: DType,
    /// What it covers of each of the tensor's dimensions.
    pub(crate) ranges: Vec<Range<usize>>,
    /// In the shard, in elements.
    pub(crate) strides: Vec<usize>,
}

impl Piece {
    pub(crate) fn is_row_major(&self) -> bool {
        let mut inner = 1;
        self.ranges.iter().zip(&self.strides).rev().all(|(range, &stride)| {
            let step = inner;
            inner *= range.len();
            range.len() == 1 || stride == step
        })
    }

    /// Its part of `range` of `dim`, counted from the start of that range.
    pub(super) fn narrow(&self, dim: usize, range: &Range<usize>) -> Result<Option<Self>> {
        let own = &self.ranges[dim];
        let kept = own.start.max(range.start)..own.end.min(range.end);
        if kept.is_empty() {
            return Ok(None);
        }
        let bits = |count| count as u128 * self.strides[dim] as u128 * self.dtype.bits() as u128;
        if !(bits(kept.start - own.start) | bits(kept.len())).is_multiple_of(8) {
            return Err(self.inside_a_byte());
        }
        let mut piece = self.clone();
        piece.start += (bits(kept.start - own.start) / 8) as u64;
        piece.ranges[dim] = kept.start - range.start..kept.end - range.start;
        Ok(Some(piece))
    }

    /// Moves its start on by so many of the shard's elements.
    pub(super) fn skip(&mut self, elements: usize) -> Result<()> {
        let bits = elements as u128 * self.dtype.bits() as u128;
        self.start += (bits / 8) as u64;
        if bits.is_multiple_of(8) { Ok(()) } else { Err(self.inside_a_byte()) }
    }

    /// Elements of less than a byte can be gathered only in rows that are whole bytes, both in the
    /// shard and in their tensor of this `shape`.
    pub(super) fn check_whole_bytes(&self, shape: &Shape) -> Result<()> {
        let bits = self.dtype.bits();
        let (false, Some((row, outer))) = (bits.is_multiple_of(8), self.ranges.split_last()) else {
            return Ok(());
        };
        let steps = outer.iter().zip(&self.strides).filter(|(range, _)| range.len() > 1);
        let counts = [row.start, row.end, shape.dims()[outer.len()]];
        let mut counts = steps.map(|(_, &stride)| stride).chain(counts);
        match self.strides[outer.len()] == 1 && counts.all(|it| (it % 8 * bits).is_multiple_of(8)) {
            true => Ok(()),
            false => Err(self.inside_a_byte()),
        }
    }

    fn inside_a_byte(&self) -> Error {
        let message =
            format!("rows of {} would start or end inside a byte; cut it elsewhere", self.dtype);
        Error::new(ErrorKind::Misaligned, message)
    }

    fn key(&self) -> (u64, u64, DType, &[Range<usize>], &[usize]) {
        (self.shard.id, self.start, self.dtype, &self.ranges, &self.strides)
    }
}

impl PartialEq for Piece {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Piece {}

impl Hash for Piece {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

/// The pieces that tile one tensor.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Pieces {
    all: Vec<Piece>,
    /// Along the first dimension, which lets a stack of thousands be searched.
    are_in_order: bool,
}

impl Pieces {
    pub(super) fn new(all: Vec<Piece>) -> Self {
        let are_in_order = all.is_sorted_by(|a, b| {
            let mut first = a.ranges.iter().zip(&b.ranges).take(1);
            first.all(|(a, b)| a.start <= b.start && a.end <= b.end)
        });
        Self { all, are_in_order }
    }

    pub(crate) fn all(&self) -> &[Piece] {
        &self.all
    }

    /// Those that may have a part of the box `wanted`.
    pub(crate) fn near(&self, wanted: &[Range<usize>]) -> &[Piece] {
        let Some(rows) = wanted.first().filter(|_| self.are_in_order) else { return &self.all };
        let first = self.all.partition_point(|piece| piece.ranges[0].end <= rows.start);
        &self.all[first..self.all.partition_point(|piece| piece.ranges[0].start < rows.end)]
    }
}

/// The strides of a row-major tensor that is not empty.
pub(crate) fn row_major(dims: &[usize]) -> Vec<usize> {
    let mut strides = vec![1; dims.len()];
    for dim in (1..dims.len()).rev() {
        strides[dim - 1] = strides[dim] * dims[dim];
    }
    strides
}

/// The largest box that `elements` of a row-major tensor start with.
pub(crate) fn first_box(
    dims: &[usize],
    steps: &[usize],
    elements: &Range<usize>,
) -> Vec<Range<usize>> {
    let mut is_inside = false;
    let range = |(&extent, &step): (&usize, &usize)| {
        let (index, fitting) = (elements.start / step % extent, elements.len() / step);
        if is_inside {
            return 0..extent;
        }
        is_inside = elements.start.is_multiple_of(step) && fitting > 0;
        index..if is_inside { extent.min(index + fitting) } else { index + 1 }
    };
    dims.iter().zip(steps).map(range).collect()
}
