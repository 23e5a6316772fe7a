//! Copying elements that lie at regular steps in a shard, to regular steps in memory.

use super::convert::Conversion;
use super::reader::Reader;
use crate::source::Shard;
use gangway_core::Result;
use std::sync::Arc;

/// So many scattered elements are packed together to be converted.
const BATCH: usize = 128;

/// One dimension of a block. The steps are in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Axis {
    pub(crate) len: usize,
    pub(crate) from: usize,
    pub(crate) to: usize,
}

pub(crate) struct Block<'a> {
    pub(super) shard: &'a Arc<Shard>,
    /// The byte at which its first element is.
    pub(super) start: u64,
    conversion: Conversion,
    /// The one with the longest step in the shard is first.
    axes: Vec<Axis>,
}

impl<'a> Block<'a> {
    pub(crate) fn new(
        shard: &'a Arc<Shard>,
        start: u64,
        conversion: Conversion,
        mut axes: Vec<Axis>,
    ) -> Self {
        longest_first(&mut axes, |axis| axis.from);
        axes.dedup_by(|inner, outer| {
            let continues =
                (outer.from, outer.to) == (inner.from * inner.len, inner.to * inner.len);
            if continues {
                *outer = Axis { len: outer.len * inner.len, ..*inner };
            }
            continues
        });
        Self { shard, start, conversion, axes }
    }

    /// The bytes from its first element to the end of its last.
    pub(super) fn span(&self) -> usize {
        self.span_from(0)
    }

    fn span_from(&self, depth: usize) -> usize {
        let steps = self.axes[depth..].iter().map(|axis| (axis.len - 1) * axis.from);
        self.conversion.sizes().0 + steps.sum::<usize>()
    }

    /// Whether none of its gaps is worth skipping.
    pub(super) fn is_dense(&self, reader: &mut Reader<'_>) -> Result<bool> {
        self.is_dense_from(0, reader)
    }

    fn is_dense_from(&self, depth: usize, reader: &mut Reader<'_>) -> Result<bool> {
        let gap = |at: usize| self.axes[at].from.saturating_sub(self.span_from(at + 1));
        let widest = (depth..self.axes.len()).map(gap).max().unwrap_or(0);
        reader.reads_through(self.shard, self.start, widest)
    }

    /// Puts its elements in `out`, which starts where the first belongs.
    pub(crate) fn copy(&mut self, reader: &mut Reader<'_>, out: &mut [u8]) -> Result<()> {
        self.copy_from(0, self.start, reader, out)
    }

    /// Copies what the axes from `depth` on reach from `start`.
    fn copy_from(
        &mut self,
        depth: usize,
        start: u64,
        reader: &mut Reader<'_>,
        out: &mut [u8],
    ) -> Result<()> {
        let (shard, span, capacity) =
            (self.shard, self.span_from(depth), reader.capacity(self.shard));
        let is_held = reader.holds(shard, start, span);
        if !is_held
            && self.conversion.is_copy()
            && let [axis] = self.axes[depth..]
            && (axis.from, axis.to) == self.conversion.sizes()
        {
            return reader.read(shard, start, &mut out[..span]);
        }
        let is_dense = is_held || self.is_dense_from(depth, reader)?;
        if is_held || (is_dense && span <= capacity) {
            let mut axes = self.axes[depth..].to_vec();
            // Writing in order is quicker than reading in order.
            longest_first(&mut axes, |axis| axis.to);
            scatter(self.conversion, &axes, reader.window(shard, start, span)?, out);
            return Ok(());
        }
        let outer = self.axes[depth];
        let spare = capacity.checked_sub(self.span_from(depth + 1)).filter(|_| is_dense);
        let together = spare.map_or(1, |spare| spare / outer.from + 1);
        let copied = (0..outer.len).step_by(together).try_for_each(|first| {
            self.axes[depth].len = together.min(outer.len - first);
            let depth = depth + usize::from(self.axes[depth].len == 1);
            let start = start + (first * outer.from) as u64;
            self.copy_from(depth, start, reader, &mut out[first * outer.to..])
        });
        self.axes[depth] = outer;
        copied
    }
}

/// Sorts by a `step`. There are few axes, and this runs for every block.
fn longest_first(axes: &mut [Axis], step: impl Fn(&Axis) -> usize) {
    for mut at in 1..axes.len() {
        while at > 0 && step(&axes[at]) > step(&axes[at - 1]) {
            axes.swap(at, at - 1);
            at -= 1;
        }
    }
}

/// Copies elements in memory, along the last of `axes` first.
fn scatter(conversion: Conversion, axes: &[Axis], from: &[u8], to: &mut [u8]) {
    let (from_size, to_size) = conversion.sizes();
    match *axes {
        [] => conversion.apply(&from[..from_size], &mut to[..to_size]),
        [axis] if (axis.from, axis.to) == (from_size, to_size) => {
            conversion.apply(&from[..axis.len * from_size], &mut to[..axis.len * to_size]);
        }
        [axis] if conversion.is_copy() => copy_along(from_size, axis, from, to),
        [axis] => {
            let [mut before, mut after] = [[0; BATCH * size_of::<u64>()]; 2];
            for first in (0..axis.len).step_by(BATCH) {
                let len = BATCH.min(axis.len - first);
                let (before, after) = (&mut before[..len * from_size], &mut after[..len * to_size]);
                let (from, to) = (&from[first * axis.from..], &mut to[first * axis.to..]);
                copy_along(from_size, Axis { len, to: from_size, ..axis }, from, before);
                conversion.apply(before, after);
                copy_along(to_size, Axis { len, from: to_size, ..axis }, after, to);
            }
        }
        [outer, ref inner @ ..] => {
            for index in 0..outer.len {
                scatter(
                    conversion,
                    inner,
                    &from[index * outer.from..],
                    &mut to[index * outer.to..],
                );
            }
        }
    }
}

/// Copies elements of `size` bytes along one axis.
fn copy_along(size: usize, axis: Axis, from: &[u8], to: &mut [u8]) {
    #[inline(always)]
    fn each(size: usize, axis: Axis, from: &[u8], to: &mut [u8]) {
        for index in 0..axis.len {
            to[index * axis.to..][..size].copy_from_slice(&from[index * axis.from..][..size]);
        }
    }
    // A size that the compiler knows makes each copy one move.
    match size {
        1 => each(1, axis, from, to),
        2 => each(2, axis, from, to),
        4 => each(4, axis, from, to),
        8 => each(8, axis, from, to),
        _ => each(size, axis, from, to),
    }
}
