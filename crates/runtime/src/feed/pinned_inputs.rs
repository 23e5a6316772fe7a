//! Moving the pinned tensors among a call's arguments to the device.

use super::{Nested, Spans, for_each_tensor};
use crate::memory::{Flavour, Reuse};
use crate::{Place, Stream, Tensor};
use gangway_core::{ByteSize, DType, Origin, Result};

/// From so many tensors on, their device memory is taken from the pool in one piece.
const MANY: usize = 8;

/// What [`Stream::move_pinned`] moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Moved {
    /// Handles that now name device memory.
    pub tensors: usize,
    /// Bytes copied. Shared storage counts once.
    pub bytes: ByteSize,
}

fn is_due(tensor: &Tensor) -> bool {
    tensor.place() == Place::Pinned && !tensor.needs_gradient()
}

impl Stream {
    /// Moves every pinned tensor in `args` to this stream's device, as one batch, and puts the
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
        let mut due = Vec::new();
        for_each_tensor(args, |tensor| due.extend(is_due(tensor).then(|| tensor.clone())));
        if due.is_empty() {
            return Ok(Moved::default());
        }
        let (tensors, spans) = (due.len(), Spans::of(due));
        let _span = tracing::trace_span!("move_pinned", tensors).entered();
        let copies = self.room_for(spans.spans())?;
        let mut batch = Vec::with_capacity(copies.len());
        for (copy, span) in copies.iter().zip(spans.spans()).filter(|(_, span)| !span.is_empty()) {
            if span.context() == Some(self.context()) {
                batch.push((copy, span));
            } else {
                self.copy(copy, span)?;
            }
        }
        self.copy_batch(&batch, Origin::caller())?;
        let mut moved = spans.rebuild(&copies)?.into_iter();
        for_each_tensor(args, |tensor| {
            if let Some(on_device) = is_due(tensor).then(|| moved.next()).flatten() {
                *tensor = on_device;
            }
        });
        Ok(Moved { tensors, bytes: copies.iter().map(Tensor::size).sum() })
    }

    #[track_caller]
    fn room_for(&self, spans: &[Tensor]) -> Result<Vec<Tensor>> {
        if spans.len() >= MANY && !self.is_capturing() {
            let lens: Vec<_> = spans.iter().map(|span| span.len).collect();
            let reuse = Reuse::Behind(self.index());
            return self.context().allocate_many(Flavour::Device, &lens, reuse, Origin::caller());
        }
        let mut tensors = Vec::with_capacity(spans.len());
        for span in spans {
            tensors.push(self.empty(span.shape(), DType::U8)?);
        }
        Ok(tensors)
    }
}
