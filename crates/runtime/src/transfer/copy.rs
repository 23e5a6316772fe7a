//! Copies between any two places, and what is made of them.

use super::Staging;
use super::peer::PeerCopy;
use super::slices::SMALL_UPLOAD;
use crate::context::{Context, Effect};
use crate::refuse;
use crate::storage::Place;
use crate::stream::Stream;
use crate::tensor::{Tensor, zeroed_vec};
use crate::work::Pair;
use gangway_core::{Access, Origin, Result};
use std::fmt;

/// A copy within one pageable storage passes through so much other memory at a time.
const RELAY: usize = 32 << 20;

impl Stream {
    /// Copies `from` into `to`, which has the same shape and type and stays where it is.
    ///
    /// Any two places will do. Where one is pageable or belongs to another context, the copy is
    /// staged through pinned memory: the call may then block, and cannot be captured. A copy between
    /// the devices of two [peers](Context::peer_access) cannot be captured either, but it is queued in
    /// this stream's order and does not block.
    #[track_caller]
    pub fn copy(&self, to: &Tensor, from: &Tensor) -> Result<()> {
        let origin = Origin::caller();
        to.check_like(from, "copy")?;
        if to.is_empty() || (to.name(), to.bytes()) == (from.name(), from.bytes()) {
            return self.context().driver().check();
        }
        to.check_apart(from)?;
        let _span = tracing::trace_span!("copy", bytes = to.byte_len).entered();
        if self.reaches(Pair { to, from }) {
            return self.copy_direct(to, from, origin);
        }
        self.check_not_capturing("copy", fmt::from_fn(|f| self.explain_staging(to, from, f)))?;
        self.copy_staged(to, from, origin)
    }

    /// Whether the device reaches both ends, so that a copy needs no staging.
    #[inline]
    pub(super) fn reaches(&self, Pair { to, from }: Pair<&Tensor>) -> bool {
        [to, from].iter().all(|tensor| tensor.context() == Some(self.context()))
    }

    /// Says why a copy needs the host, and what a capture can have in its place.
    pub(super) fn explain_staging(
        &self,
        to: &Tensor,
        from: &Tensor,
        f: &mut fmt::Formatter,
    ) -> fmt::Result {
        let is_foreign = |it: &Tensor| it.context().is_some_and(|own| own != self.context());
        if is_foreign(from) {
            write!(
                f,
                "its source, {from:?}, belongs to another context, and a graph runs on one: \
                 bring it here with `to_device` before the capture"
            )
        } else if is_foreign(to) {
            write!(
                f,
                "its target, {to:?}, belongs to another context, and a graph runs on one: \
                 copy to it after each replay"
            )
        } else if from.context().is_none() {
            write!(f, "its source is {from:?}: pin it, or move it to the device before the capture")
        } else {
            write!(f, "its target is {to:?}: copy into a pinned tensor")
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

    /// Copies between tensors of one shape and type, apart and not empty, that are not both this
    /// context's.
    pub(super) fn copy_staged(&self, to: &Tensor, from: &Tensor, origin: Origin) -> Result<()> {
        self.context().check("copy", Effect::RunsEagerly)?;
        self.0.check_not_from_a_body("copy", &[(to, Access::Write), (from, Access::Read)])?;
        if let Some(context) = to.context().filter(|&context| from.context() == Some(context)) {
            return context.stream()?.copy_direct(to, from, origin);
        }
        if let Some(copy) = PeerCopy::of(self, Pair { to, from })? {
            return copy.queue("copy", None, origin);
        }
        from.check_may_block("copy")?;
        for tensor in [to, from] {
            tensor.context().map_or(Ok(()), |context| context.driver().check_process())?;
            tensor.check_committed()?;
        }
        if let Some(contexts) = devices_of(Pair { to, from })
            && to.byte_len > SMALL_UPLOAD
        {
            return Staging::DEFAULT.relay(contexts, Pair { to, from }, origin);
        }
        match (to.storage().is_host(), from.storage().is_host()) {
            (_, true) if !to.shares_storage(from) => self.write(to, &from.borrow(origin)?, origin),
            (true, false) => from.read_into(&mut to.borrow_mut(Access::Write, origin)?, origin),
            _ => {
                let mut relay = zeroed_vec(to.byte_len.min(RELAY))?;
                (0..to.byte_len).step_by(RELAY).try_for_each(|start| {
                    let bytes = start..to.byte_len.min(start + RELAY);
                    let relay = &mut relay[..bytes.len()];
                    from.byte_view(bytes.clone()).read_into(relay, origin)?;
                    self.write(&to.byte_view(bytes), relay, origin)
                })
            }
        }
    }
}

/// The contexts of the two ends, if both are device memory.
pub(super) fn devices_of<'a>(ends: Pair<&'a Tensor>) -> Option<Pair<&'a Context>> {
    let device = |tensor: &'a Tensor| tensor.context().filter(|_| !tensor.storage().is_host());
    Some(Pair { to: device(ends.to)?, from: device(ends.from)? })
}
