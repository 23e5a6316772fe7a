//! Moving tensors that share storage so that they still do.

use crate::{Tensor, refuse};
use gangway_core::{ByteSize, Result};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Some tensors, as one flat span of bytes for each storage among them.
///
/// Copy each span anywhere, and [`rebuild`](Self::rebuild) gives the tensors there, sharing storage
/// as they did. A span runs from the first byte that a tensor uses to the last, gaps included.
#[derive(Clone, Debug)]
pub struct Spans {
    spans: Vec<Tensor>,
    /// Each tensor, with its span's index.
    members: Vec<(Tensor, usize)>,
}

impl Spans {
    /// Groups `tensors` by storage, in the order of first appearance.
    pub fn of(tensors: impl IntoIterator<Item = Tensor>) -> Self {
        let mut indices = FxHashMap::default();
        let mut extents: Vec<(usize, Option<Range<usize>>, usize)> = Vec::new();
        let mut members = Vec::new();
        for tensor in tensors {
            let index = *indices.entry(tensor.storage.id()).or_insert_with(|| {
                extents.push((members.len(), None, 1));
                extents.len() - 1
            });
            if !tensor.is_empty() {
                let ((_, extent, alignment), own) = (&mut extents[index], tensor.bytes());
                let held = extent.take().unwrap_or(own.clone());
                *extent = Some(held.start.min(own.start)..held.end.max(own.end));
                *alignment = tensor.dtype().alignment().max(*alignment);
            }
            members.push((tensor, index));
        }
        let span = |(first, extent, alignment): (usize, Option<Range<usize>>, usize)| {
            let (first, extent) = (&members[first].0, extent.unwrap_or_default());
            let mut span = first.byte_view(0..0);
            // Starting on the widest element's boundary keeps every member aligned after a move.
            span.offset = extent.start / alignment * alignment;
            span.len = extent.end - span.offset;
            span.shape = [span.len].into();
            span
        };
        Self { spans: extents.into_iter().map(span).collect(), members }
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
        let rebuild = |(tensor, index): &(Tensor, usize)| {
            let offset =
                if tensor.is_empty() { 0 } else { tensor.offset - self.spans[*index].offset };
            let view =
                moved[*index].view_bytes(ByteSize::new(offset), tensor.shape(), tensor.dtype());
            Ok(view?.with_marks_of(tensor))
        };
        self.members.iter().map(rebuild).collect()
    }
}
