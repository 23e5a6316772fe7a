//! Moving the pinned tensors among a call's arguments to the device.

use crate::storage::Place;
use crate::stream::Stream;
use crate::tensor::{Nested, Span, SpanSet, Tensor, Visitor};
use crate::work::{Op, Pair};
use gangway_core::{ByteSize, DType, Origin, Result};

/// The device copies one batch while the host prepares the next. Smaller ones cost more in commands
/// than they gain.
const BATCH: usize = 504;

/// What [`Stream::move_pinned`] moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Moved {
    /// Handles that now name device memory.
    pub tensors: usize,
    /// Bytes copied. Shared storage counts once.
    pub bytes: ByteSize,
}

fn for_each_due(args: &mut dyn FnMut(&mut Visitor<'_>), mut visit: impl FnMut(&mut Tensor)) {
    args(&mut Visitor::of_tensors(&mut |tensor| {
        if tensor.place() == Place::Pinned && !tensor.needs_gradient() {
            visit(tensor);
        }
    }));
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
        self.move_visited(&mut |visitor| args.visit(visitor))
    }

    /// It is not generic, so that it is compiled once.
    #[track_caller]
    fn move_visited(&self, args: &mut dyn FnMut(&mut Visitor<'_>)) -> Result<Moved> {
        let mut tensors = 0;
        for_each_due(args, |_| tensors += 1);
        if tensors == 0 {
            return Ok(Moved::default());
        }
        let _span = tracing::trace_span!("move_pinned", tensors).entered();
        let mut set = SpanSet::with_capacity(tensors);
        for_each_due(args, |tensor| _ = set.add(tensor));
        for batch in set.spans.chunks_mut(BATCH) {
            self.copy_batch(batch)?;
        }
        for_each_due(args, |tensor| set.redirect(tensor));
        Ok(Moved { tensors, bytes: set.spans.iter().map(|it| ByteSize::new(it.bytes.len())).sum() })
    }

    /// Gives each of `spans` a fresh copy on the device.
    #[track_caller]
    fn copy_batch(&self, spans: &mut [Span]) -> Result<()> {
        let origin = Origin::caller();
        self.0.copy_to_fresh(spans, origin)?;
        let mut left = Vec::new();
        for span in spans.iter_mut().filter(|span| span.copy.is_none()) {
            let to = self.empty([span.bytes.len()], DType::U8)?;
            span.copy = Some(to.storage().clone());
            left.push((to, span.tensor()));
        }
        if left.is_empty() {
            return Ok(());
        }
        let mut pairs = Vec::with_capacity(left.len());
        for (to, from) in left.iter().filter(|(to, _)| !to.is_empty()) {
            if from.context() == Some(self.context()) {
                pairs.push(Pair { to, from });
            } else {
                self.copy(to, from)?;
            }
        }
        // SAFETY: each target is fresh, and as long as its source, which is not empty.
        unsafe { self.0.submit(&Op::CopyMany { pairs, is_alone: false }, None, origin) }
    }
}
