//! Moving tensors so that those which shared storage before the move still share it afterwards.

use super::Tensor;
use crate::refuse;
use crate::storage::{SharedStorage, StorageId};
use gangway_core::{ByteSize, Result};
use rustc_hash::{FxBuildHasher, FxHashMap};

/// One flat span of bytes for each storage among some tensors, in the order of first appearance.
/// A span runs from the first byte that a tensor uses to the last, gaps included.
pub(crate) struct SpanSet {
    pub(crate) spans: Vec<Tensor>,
    /// The index of each storage's span, and the alignment of the widest element in it.
    by_storage: FxHashMap<StorageId, (usize, usize)>,
}

impl SpanSet {
    pub(crate) fn with_capacity(tensors: usize) -> Self {
        let by_storage = FxHashMap::with_capacity_and_hasher(tensors, FxBuildHasher);
        Self { spans: Vec::with_capacity(tensors), by_storage }
    }

    /// Makes a span cover `tensor`, and returns its index.
    #[inline]
    pub(crate) fn add(&mut self, tensor: &Tensor) -> usize {
        let (index, alignment) =
            self.by_storage.entry(tensor.storage().id()).or_insert_with(|| {
                let storage = tensor.storage().clone();
                self.spans.push(Tensor { byte_len: 0, shape: [0].into(), ..Tensor::flat(storage) });
                (self.spans.len() - 1, 1)
            });
        if !tensor.is_empty() {
            let (own, span) = (tensor.bytes(), &mut self.spans[*index]);
            let (start, end) =
                if span.is_empty() { (own.start, 0) } else { (span.offset, span.bytes().end) };
            // Starting on the widest element's boundary keeps every member aligned after a move.
            *alignment = tensor.dtype().alignment().get().max(*alignment);
            span.offset = start.min(own.start) & !(*alignment - 1);
            span.byte_len = end.max(own.end) - span.offset;
            span.shape = [span.byte_len].into();
        }
        *index
    }

    /// Points `tensor` at its bytes in `moved`, which has a fresh copy of each span. A tensor that
    /// no span covers stays as it is.
    #[inline]
    pub(crate) fn redirect(&self, tensor: &mut Tensor, moved: &[SharedStorage]) {
        let Some(&(index, alignment)) = self.by_storage.get(&tensor.storage().id()) else { return };
        let (span, own) = (self.spans[index].bytes(), tensor.bytes());
        let is_covered = span.start <= own.start
            && own.end <= span.end
            && tensor.dtype().alignment().get() <= alignment;
        if is_covered || own.is_empty() {
            tensor.offset = if own.is_empty() { 0 } else { own.start - span.start };
            (tensor.handle, tensor.mapped) = (moved[index].clone(), false);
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
        Self { spans: set.spans, members }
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
