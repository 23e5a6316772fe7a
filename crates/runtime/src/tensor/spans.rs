//! Moving tensors so that those which shared storage before the move still share it afterwards.

use super::Tensor;
use crate::refuse;
use crate::storage::{SharedStorage, StorageId};
use gangway_core::{ByteSize, Result};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::ops::Range;

/// The bytes of one storage, from the first that some tensors use to the last, gaps included.
pub(crate) struct Span {
    pub(crate) storage: SharedStorage,
    pub(crate) bytes: Range<usize>,
    /// That of the widest element in it.
    alignment: usize,
    /// How many of the tensors have yet to be redirected.
    members: usize,
    /// A fresh storage with just these bytes, once there is one.
    pub(crate) copy: Option<SharedStorage>,
}

impl Span {
    /// The bytes, as a flat tensor.
    pub(crate) fn tensor(&self) -> Tensor {
        Tensor::flat(self.storage.clone()).byte_view(self.bytes.clone())
    }
}

/// One span for each storage among some tensors, in the order of first appearance.
pub(crate) struct SpanSet {
    pub(crate) spans: Vec<Span>,
    /// The index of each storage's span.
    by_storage: FxHashMap<StorageId, usize>,
    /// The span after the last that a tensor was redirected to. It is mostly the next tensor's.
    next: usize,
}

impl SpanSet {
    pub(crate) fn with_capacity(tensors: usize) -> Self {
        let by_storage = FxHashMap::with_capacity_and_hasher(tensors, FxBuildHasher);
        Self { spans: Vec::with_capacity(tensors), by_storage, next: 0 }
    }

    /// Makes a span cover `tensor`, and returns its index.
    #[inline]
    pub(crate) fn add(&mut self, tensor: &Tensor) -> usize {
        let index = *self.by_storage.entry(tensor.storage().id()).or_insert(self.spans.len());
        if index == self.spans.len() {
            let storage = tensor.storage().clone();
            self.spans.push(Span { storage, bytes: 0..0, alignment: 1, members: 0, copy: None });
        }
        let (own, span) = (tensor.bytes(), &mut self.spans[index]);
        span.members += 1;
        if !own.is_empty() {
            let start = if span.bytes.is_empty() { own.start } else { span.bytes.start };
            // Starting on the widest element's boundary keeps every member aligned after a move.
            span.alignment = tensor.dtype().alignment().get().max(span.alignment);
            span.bytes = start.min(own.start) & !(span.alignment - 1)..span.bytes.end.max(own.end);
        }
        index
    }

    /// Points `tensor` at its bytes in its span's copy. A tensor that was not added, or that no span
    /// covers, may stay as it is.
    #[inline]
    pub(crate) fn redirect(&mut self, tensor: &mut Tensor) {
        let id = tensor.storage().id();
        let guess = self.spans.get(self.next).filter(|it| it.storage.id() == id).map(|_| self.next);
        let Some(index) = guess.or_else(|| self.by_storage.get(&id).copied()) else { return };
        self.next = index + 1;
        let (span, own) = (&mut self.spans[index], tensor.bytes());
        let is_covered = span.bytes.start <= own.start
            && own.end <= span.bytes.end
            && tensor.dtype().alignment().get() <= span.alignment;
        if !is_covered && !own.is_empty() {
            return;
        }
        span.members = span.members.saturating_sub(1);
        // The last member takes the span's own reference, which spares two atomic operations.
        if let Some(copy) = if span.members == 0 { span.copy.take() } else { span.copy.clone() } {
            tensor.offset = if own.is_empty() { 0 } else { own.start - span.bytes.start };
            (tensor.handle, tensor.mapped) = (copy.into(), false);
        }
    }
}

/// Some tensors, with one flat span of bytes for each storage among them.
///
/// Copy each span anywhere, and [`rebuild`](Self::rebuild) gives the tensors there, sharing storage
/// as they did.
#[derive(Clone, Debug)]
pub struct Spans {
    spans: Vec<Tensor>,
    /// Each tensor, with the index of its span.
    members: Vec<(Tensor, usize)>,
}

impl Spans {
    /// Groups `tensors` by storage, in the order of first appearance.
    pub fn of(tensors: impl IntoIterator<Item = Tensor>) -> Self {
        let mut members: Vec<_> = tensors.into_iter().map(|tensor| (tensor, 0)).collect();
        let mut set = SpanSet::with_capacity(members.len());
        members.iter_mut().for_each(|(tensor, index)| *index = set.add(tensor));
        Self { spans: set.spans.iter().map(Span::tensor).collect(), members }
    }

    /// The spans, as tensors of `U8`.
    pub fn spans(&self) -> &[Tensor] {
        &self.spans
    }

    /// For each tensor, in the order given, the index of its span.
    pub fn indices(&self) -> impl Iterator<Item = usize> {
        self.members.iter().map(|&(_, index)| index)
    }

    /// The tensors, in the order given, as views of `moved`, which has a copy of each span.
    pub fn rebuild(&self, moved: &[Tensor]) -> Result<Vec<Tensor>> {
        if moved.len() != self.spans.len() {
            refuse!(InvalidArgument, "there are {} spans, not {}", self.spans.len(), moved.len());
        }
        let mut views = Vec::with_capacity(self.members.len());
        for &(ref tensor, index) in &self.members {
            let offset =
                if tensor.is_empty() { 0 } else { tensor.offset - self.spans[index].offset };
            let view =
                moved[index].view_bytes(ByteSize::new(offset), tensor.shape(), tensor.dtype());
            views.push(view?.with_marks_of(tensor));
        }
        Ok(views)
    }
}
