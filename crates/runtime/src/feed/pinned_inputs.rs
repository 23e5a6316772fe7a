//! Moving the pinned tensors among a call's arguments to the device.

use crate::pool::{PoolKind, Reuse};
use crate::storage::Place;
use crate::stream::Stream;
use crate::tensor::{Nested, SpanSet, Tensor, for_each_tensor};
use crate::work::{Op, Pair};
use gangway_core::{ByteSize, DType, Origin, Result};

/// From so many tensors on, their device memory is taken from the pool in one piece.
const MANY: usize = 8;
/// The device copies one batch while the host prepares the next. Smaller ones cost more in commands
/// than they gain.
const BATCH: usize = 336;

/// What [`Stream::move_pinned`] moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Moved {
    /// Handles that now name device memory.
    pub tensors: usize,
    /// Bytes copied. Shared storage counts once.
    pub bytes: ByteSize,
}

fn for_each_due(args: &mut (impl Nested + ?Sized), mut visit: impl FnMut(&mut Tensor)) {
    for_each_tensor(args, |tensor| {
        if tensor.place() == Place::Pinned && !tensor.needs_gradient() {
            visit(tensor);
        }
    });
}

impl Stream {
    /// Moves every pinned tensor in `args` to this stream's device, in batches, and puts the
    /// device tensors in the caller's own handles. Handles that shared storage still do.
    ///
    /// Tensors in other places, tensors that [need a gradient](Tensor::needing_gradient) and other
    /// values are left alone. After an error, `args` is unchanged.
    ///
    /// ```
    /// # let ctx = gangway::open("sim")?;
    /// # let stream = ctx.stream()?;
    /// let mut args = (ctx.pinned_from([1], &[1])?, vec![ctx.pinned_from([1], &[2])?], "a label");
    /// assert_eq!(stream.move_pinned(&mut args)?.tensors, 2);
    /// assert_eq!(args.1[0].place(), gangway::Place::Device);
    /// # Ok::<(), gangway::Error>(())
    /// ```
    #[track_caller]
    pub fn move_pinned(&self, args: &mut (impl Nested + ?Sized)) -> Result<Moved> {
        let mut tensors = 0;
        for_each_due(args, |_| tensors += 1);
        if tensors == 0 {
            return Ok(Moved::default());
        }
        let _span = tracing::trace_span!("move_pinned", tensors).entered();
        let mut set = SpanSet::with_capacity(tensors);
        for_each_due(args, |tensor| _ = set.add(tensor));
        let mut moved = Vec::with_capacity(set.spans.len());
        for batch in set.spans.chunks(BATCH) {
            moved.extend(self.copy_batch(batch)?.into_iter().map(Tensor::into_handle));
        }
        for_each_due(args, |tensor| set.redirect(tensor, &moved));
        Ok(Moved { tensors, bytes: set.spans.iter().map(Tensor::size).sum() })
    }

    /// A fresh device tensor for each of `spans`, with its copy queued.
    #[track_caller]
    fn copy_batch(&self, spans: &[Tensor]) -> Result<Vec<Tensor>> {
        let copies = self.room_for(spans)?;
        let mut pairs = Vec::with_capacity(copies.len());
        for (copy, span) in copies.iter().zip(spans).filter(|(_, span)| !span.is_empty()) {
            if span.context() == Some(self.context()) {
                pairs.push(Pair { to: copy, from: span });
            } else {
                self.copy(copy, span)?;
            }
        }
        // SAFETY: each target is fresh, and as long as its source, which is not empty.
        unsafe { self.0.submit(&Op::CopyMany { pairs, is_alone: false }, None, Origin::caller()) }?;
        Ok(copies)
    }

    #[track_caller]
    fn room_for(&self, spans: &[Tensor]) -> Result<Vec<Tensor>> {
        if spans.len() >= MANY && !self.is_capturing() {
            let lens: Vec<_> = spans.iter().map(|span| span.byte_len).collect();
            let reuse = Reuse::Behind(self.0.index);
            let storages =
                self.context().allocate_many(PoolKind::Device, &lens, reuse, Origin::caller())?;
            return Ok(storages.into_iter().map(Tensor::flat).collect());
        }
        let mut tensors = Vec::with_capacity(spans.len());
        for span in spans {
            tensors.push(self.empty(span.shape(), DType::U8)?);
        }
        Ok(tensors)
    }
}
