//! Joining the buffers of one launch that overlap.

use crate::task::Buffer;
use gangway_core::sort;
use smallvec::SmallVec;

/// The stretches of memory that `buffers` cover, in the order of their host addresses. Buffers that
/// overlap make one span, so that what is written through one can be read through another.
pub(super) fn spans<'a>(buffers: impl Iterator<Item = &'a Buffer>) -> Vec<Buffer> {
    let mut sorted: SmallVec<[&Buffer; 8]> = buffers.collect();
    sort::by_key(&mut sorted, |buffer| buffer.start());
    let mut spans: Vec<Buffer> = Vec::new();
    for buffer in sorted {
        match spans.last_mut() {
            Some(last) if buffer.start() < last.start().offset(last.bytes.len()) => {
                last.bytes.end = last.bytes.end.max(buffer.bytes.end);
            }
            _ => spans.push(buffer.clone()),
        }
    }
    spans
}

/// The position of the one of `spans` that holds `buffer`.
pub(super) fn span_of(spans: &[Buffer], buffer: &Buffer) -> usize {
    spans.partition_point(|span| span.start() <= buffer.start()) - 1
}
