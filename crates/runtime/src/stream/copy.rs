//! Fills and copies, which take every element type and every place.

use super::{Action, Input, Stream};
use crate::context::Effect;
use crate::driver::doublings;
use crate::memory::CopyTotals;
use crate::{Place, Tensor, Value, refuse};
use gangway_core::{Access, Capability, Command, Origin, Result};

/// Fewer copies than this, or larger ones, are as quick one by one as in a batch.
const MIN_BATCH: usize = 4;
const MAX_BATCHED: usize = 16 << 10;

impl Stream {
    /// Sets every element to `value`, where the tensor lies. A pageable tensor is filled at once.
    #[track_caller]
    pub fn fill(&self, tensor: &Tensor, value: impl Into<Value>) -> Result<()> {
        let (value, origin) = (value.into(), Origin::caller());
        let scalar = value.number.encode(tensor.dtype()).map_err(|error| error.context("fill"))?;
        if tensor.is_empty() {
            return self.context().0.driver.check();
        }
        let bits = tensor.dtype().bits();
        // The fewest whole bytes that hold whole elements, packed from the lowest bit up.
        let period = (1..).find(|bytes| 8 * bytes % bits == 0).unwrap_or(1);
        let seed = (0..8 * period / bits).fold(0, |seed, i| seed | scalar.bits() << (i * bits));
        let seed = &seed.to_le_bytes()[..period];
        if tensor.place() == Place::Pageable {
            self.check_not_capturing("fill", tensor)?;
            let mut bytes = tensor.borrow_mut::<u8>(Access::Write, origin)?;
            bytes.chunks_exact_mut(period).for_each(|element| element.copy_from_slice(seed));
            return Ok(());
        }
        if period.is_power_of_two() {
            let value = Input::Scalar { scalar, slot: value.slot };
            return self.run(&Action::Fill, &[Input::buffer(tensor, Access::Write), value], origin);
        }
        if value.slot.is_some() {
            refuse!(WrongType, "fill: a slot cannot be used with {}", tensor.dtype());
        }
        for (offset, &byte) in seed.iter().enumerate() {
            self.fill(&tensor.byte_view(offset..offset + 1), byte)?;
        }
        for (filled, len) in doublings(period, tensor.len) {
            self.copy(&tensor.byte_view(filled..filled + len), &tensor.byte_view(0..len))?;
        }
        Ok(())
    }

    /// Sets every byte to zero.
    #[track_caller]
    pub fn zero(&self, tensor: &Tensor) -> Result<()> {
        self.fill(&tensor.byte_view(0..tensor.len), 0)
    }

    /// Copies `from` into `to`, which has the same shape and type and stays where it is.
    ///
    /// Any two places will do. Where one is pageable or belongs to another context, the copy is
    /// staged through pinned memory: the call may then block, and cannot be captured.
    #[track_caller]
    pub fn copy(&self, to: &Tensor, from: &Tensor) -> Result<()> {
        let origin = Origin::caller();
        to.check_like(from, "copy")?;
        let same = to.bytes() == from.bytes() && to.argument == from.argument;
        if to.is_empty() || (same && to.shares_storage(from)) {
            return self.context().0.driver.check();
        }
        if to.overlaps(from) {
            refuse!(Overlap, "copy: bytes {:?} and {:?} overlap", to.bytes(), from.bytes());
        }
        let _span = tracing::trace_span!("copy", bytes = to.len).entered();
        match [to, from].into_iter().find(|tensor| tensor.context() != Some(self.context())) {
            None => self.copy_direct(to, from, origin),
            Some(outsider) => {
                self.check_not_capturing("copy", outsider)?;
                self.copy_staged(to, from, origin)
            }
        }
    }

    /// `tensor` on this stream's device: a copy, or the same storage if it is there already.
    #[track_caller]
    pub fn to_device(&self, tensor: &Tensor) -> Result<Tensor> {
        if tensor.place() == Place::Device && tensor.context() == Some(self.context()) {
            return Ok(tensor.clone());
        }
        let moved = self.empty(tensor.shape(), tensor.dtype())?;
        self.copy(&moved, tensor)?;
        Ok(moved.with_marks_of(tensor))
    }

    /// Joins tensors along the first dimension, as a new device tensor.
    #[track_caller]
    pub fn concat(&self, parts: &[Tensor]) -> Result<Tensor> {
        let Some(first) = parts.first() else {
            refuse!(InvalidArgument, "concat needs at least one tensor");
        };
        let mut ends = Vec::with_capacity(parts.len());
        let no_rows = first.rows(0..0).map_err(|error| error.context("concat"))?;
        for (index, part) in parts.iter().enumerate() {
            let name =
                |error: gangway_core::Error| error.context(format!("concat of part {index}"));
            no_rows.check_like(&part.rows(0..0).map_err(name)?, "rows aside").map_err(name)?;
            let Some(end) = part.shape().dims()[0].checked_add(*ends.last().unwrap_or(&0)) else {
                refuse!(SizeOverflow, "concat: the number of rows overflows");
            };
            ends.push(end);
        }
        let whole = self.empty(first.shape().with_rows(ends[ends.len() - 1]), first.dtype())?;
        for (part, end) in parts.iter().zip(ends) {
            self.copy(&whole.rows(end - part.shape().dims()[0]..end)?, part)?;
        }
        Ok(whole)
    }

    /// Cuts a tensor along the first dimension into new device tensors of so many rows each.
    /// [`Tensor::rows`] does the same with no copy.
    #[track_caller]
    pub fn split(&self, tensor: &Tensor, rows: &[usize]) -> Result<Vec<Tensor>> {
        let total = rows.iter().try_fold(0, |total: usize, &rows| total.checked_add(rows));
        if total.is_none() || total != tensor.shape().dims().first().copied() {
            refuse!(WrongShape, "split: the parts' rows do not add up to shape {}", tensor.shape());
        }
        let (mut parts, mut start) = (Vec::with_capacity(rows.len()), 0);
        for &count in rows {
            let view = tensor.rows(start..start + count)?;
            let part = self.empty(view.shape(), view.dtype())?;
            self.copy(&part, &view)?;
            parts.push(part);
            start += count;
        }
        Ok(parts)
    }

    /// Copies between tensors of this context that are equally long, not empty, and apart.
    pub(crate) fn copy_direct(&self, to: &Tensor, from: &Tensor, origin: Origin) -> Result<()> {
        let bytes = |tensor, access| Input::Buffer { tensor, access, alignment: 1 };
        self.run(&Action::Copy, &[bytes(to, Access::Write), bytes(from, Access::Read)], origin)
    }

    /// Like [`copy_direct`](Self::copy_direct) for each destination and source, as one piece of
    /// work with one event. The destinations are device tensors that no other pair touches.
    pub(crate) fn copy_batch(&self, pairs: &[(&Tensor, &Tensor)], origin: Origin) -> Result<()> {
        if self.is_capturing() {
            return pairs.iter().try_for_each(|(to, from)| self.copy_direct(to, from, origin));
        }
        let (context, shared) = (self.context(), &self.context().0);
        context.check("copy", Effect::RunsEagerly)?;
        let batches = pairs.len() >= MIN_BATCH && context.supports(Capability::BatchedCopies);
        let (mut small, mut single) = (Vec::with_capacity(pairs.len()), Vec::new());
        let mut totals = CopyTotals::default();
        for (to, from) in pairs {
            let list = if batches && to.len <= MAX_BATCHED { &mut small } else { &mut single };
            list.push((to.region()?, from.region()?));
            totals.add(&to.storage, &from.storage, to.len);
        }
        let uses = pairs
            .iter()
            .flat_map(|(to, from)| [(&*to.storage, Access::Write), (&*from.storage, Access::Read)]);
        shared.order.submit(self.index(), uses, |stream| {
            let batch = (!small.is_empty()).then_some(Command::CopyMany(&small));
            let mut commands =
                single.iter().map(|&(to, from)| Command::Copy { to, from }).chain(batch);
            // SAFETY: these are the regions that were just declared, and the caller checked them.
            commands
                .try_for_each(|command| unsafe { shared.driver.submit(stream, &command, origin) })
        })?;
        shared.counters.count_copies(totals);
        Ok(())
    }

    fn check_not_capturing(&self, call: &str, tensor: &Tensor) -> Result<()> {
        if self.is_capturing() {
            refuse!(
                Capturing,
                "`{call}` cannot be captured for {tensor:?}: pin it, or move it first"
            );
        }
        Ok(())
    }
}
