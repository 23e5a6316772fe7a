//! A box of elements that one rank wants from one file, and cutting it up.

use crate::source::Shard;
use crate::transfer::Reader;
use crate::transfer::block::{Axis, Block};
use crate::transfer::convert::Conversion;
use gangway_core::{ByteSize, DType, Result};
use gangway_runtime::{Stream, Tensor};
use std::cmp::Ordering;
use std::sync::Arc;

/// It travels packed: converted, and in the order of its axes with no gaps.
#[derive(Clone)]
pub(super) struct Patch {
    /// The rank that wants it.
    pub(super) rank: usize,
    /// Its position among that rank's files.
    pub(super) file: usize,
    /// The byte of the file at which its first element is.
    pub(super) start: u64,
    pub(super) conversion: Conversion,
    /// In the target's order, and each longer than one. Only its own rank knows the `to` steps.
    pub(super) axes: Vec<Axis>,
    /// Which of its rank's targets it is part of, and at which byte its first element is there.
    pub(super) target: usize,
    pub(super) offset: usize,
}

impl Patch {
    /// Its size when it is packed.
    pub(super) fn len(&self) -> usize {
        self.conversion.sizes().1 * self.axes.iter().map(|axis| axis.len).product::<usize>()
    }

    /// The byte of the file at which its last element is.
    fn last(&self) -> u64 {
        self.start + self.axes.iter().map(reach).sum::<u64>()
    }

    /// The byte of the file that follows its last element.
    pub(super) fn end(&self) -> u64 {
        self.last() + self.conversion.sizes().0 as u64
    }

    /// Orders the patches of one file by their starts. Equal ones are the same bytes when packed.
    pub(super) fn compare(&self, other: &Self) -> Ordering {
        let key = |it: &Self| (it.start, it.conversion.from.name(), it.conversion.to.name());
        let step = |axis: &Axis| (axis.len, axis.from);
        let by_axes = || self.axes.iter().map(step).cmp(other.axes.iter().map(step));
        key(self).cmp(&key(other)).then_with(by_axes)
    }

    /// Keeps the first `len` steps of an axis, and returns the others, of which there are some.
    fn split_off(&mut self, axis: usize, len: usize) -> Self {
        let (Axis { from, to, .. }, mut rest) = (self.axes[axis], self.clone());
        rest.start += len as u64 * from as u64;
        rest.offset += len * to;
        rest.axes[axis].len -= len;
        self.axes[axis].len = len;
        [&mut rest, self].iter_mut().for_each(|it| it.axes.retain(|axis| axis.len > 1));
        rest
    }

    /// Keeps a box of elements that all start before byte `end`, as its first does. The boxes that
    /// it cuts off go to `rest`, and may have more such elements.
    pub(super) fn keep_before(&mut self, end: u64, mut rest: impl FnMut(Self)) {
        while self.last() >= end
            && let Some(outer) = (0..self.axes.len()).max_by_key(|&axis| self.axes[axis].from)
        {
            let last_of_first_step = self.last() - reach(&self.axes[outer]);
            let room = (end - 1).saturating_sub(last_of_first_step);
            rest(self.split_off(outer, (room / self.axes[outer].from as u64) as usize + 1));
        }
    }

    /// Keeps a box of at most `len` bytes, which is at least an element. The others go to `rest`.
    pub(super) fn keep_at_most(&mut self, len: usize, mut rest: impl FnMut(Self)) {
        while self.len() > len {
            let step = self.len() / self.axes[0].len;
            rest(self.split_off(0, (len / step).max(1)));
        }
    }

    /// Its axes, with the steps of its packed form as their `to`.
    fn packed_axes(&self) -> impl Iterator<Item = Axis> {
        self.axes.iter().scan(self.len(), |step, axis| {
            *step /= axis.len;
            Some(Axis { to: *step, ..*axis })
        })
    }

    /// Reads it from `shard`, and packs it into `out`.
    pub(super) fn pack(
        &self,
        reader: &mut Reader<'_>,
        shard: &Arc<Shard>,
        out: &mut [u8],
    ) -> Result<()> {
        Block::new(shard, self.start, self.conversion, self.packed_axes().collect())
            .copy(reader, out)
    }

    /// Queues the copies from its `packed` form to its place in `target`, a tensor of bytes.
    pub(super) fn place(&self, stream: &Stream, packed: &Tensor, target: &Tensor) -> Result<()> {
        let steps = self.packed_axes().zip(&self.axes);
        let mut axes = Vec::from_iter(steps.map(|(packed, it)| Axis { from: packed.to, ..*it }));
        let mut run = self.conversion.sizes().1;
        while let Some(inner) = axes.pop_if(|inner| inner.to == run) {
            run *= inner.len;
        }
        // One pitched copy covers one axis, so the longest leaves the fewest copies.
        let longest = (0..axes.len()).max_by_key(|&axis| axes[axis].len);
        let Some(rows) = longest.map(|axis| axes.remove(axis)) else {
            let to = target.view_bytes(ByteSize::new(self.offset), [run], DType::U8)?;
            return stream.copy(&to, packed);
        };
        // Each tensor is a whole number of pitches, so no row of this view passes its end.
        let rows_of = |tensor: &Tensor, at: usize, pitch: usize| {
            let view =
                tensor.view_bytes(ByteSize::new(at - at % pitch), [rows.len, pitch], DType::U8);
            view.map(|view| (view, at % pitch..at % pitch + run))
        };
        for mut index in 0..axes.iter().map(|axis| axis.len).product() {
            let (mut from, mut to) = (0, self.offset);
            for axis in &axes {
                from += index % axis.len * axis.from;
                to += index % axis.len * axis.to;
                index /= axis.len;
            }
            let (to, from) = (rows_of(target, to, rows.to)?, rows_of(packed, from, rows.from)?);
            stream.copy_columns(&to.0, to.1, &from.0, from.1)?;
        }
        Ok(())
    }
}

/// The bytes of the file from an axis's first step to its last.
fn reach(axis: &Axis) -> u64 {
    (axis.len - 1) as u64 * axis.from as u64
}
