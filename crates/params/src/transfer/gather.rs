//! Producing any range of a stored tensor's bytes, with as few and as short reads as pays.

use super::block::{Axis, Block};
use super::convert::Conversion;
use super::reader::Reader;
use crate::StoredTensor;
use crate::stored::{Piece, first_box, row_major};
use gangway_core::{DType, Result, sort};
use std::ops::Range;

/// Blocks with no more than this between them are read together, as the records of a file are.
pub(crate) const NEIGHBOURLY_GAP: u64 = 4 << 10;

/// Room for the bytes of a tensor from `start` on. Its elements are whole bytes.
pub(super) struct Part<'t, 'o> {
    pub(super) tensor: &'t StoredTensor,
    pub(super) start: usize,
    pub(super) out: &'o mut [u8],
}

/// A block, with the position of the part that it belongs to and its offset there.
type Placed<'t> = (Block<'t>, usize, usize);

/// Fills each of `parts`.
pub(super) fn fill(reader: &mut Reader<'_>, parts: &mut [Part<'_, '_>]) -> Result<()> {
    let mut blocks = Vec::<Placed<'_>>::with_capacity(parts.len());
    for (index, Part { tensor, start, out }) in parts.iter_mut().enumerate() {
        let (tensor, bytes) = (*tensor, *start..*start + out.len());
        if let Some((shard, run)) = tensor.run() {
            let conversion = Conversion { from: DType::U8, to: DType::U8 };
            let axes = vec![Axis { len: bytes.len(), from: 1, to: 1 }];
            blocks.push((Block::new(shard, run.start + *start as u64, conversion, axes), index, 0));
            continue;
        }
        // A slot can start or end inside an element, which is then made by itself.
        let size = tensor.dtype().bits() / 8;
        let whole = bytes.start.div_ceil(size)..bytes.end / size;
        for element in [bytes.start / size, (bytes.end - 1) / size] {
            if !whole.contains(&element) {
                let (start, mut value) = (element * size, [0; size_of::<u64>()]);
                fill(reader, &mut [Part { tensor, start, out: &mut value[..size] }])?;
                let kept = bytes.start.max(start)..bytes.end.min(start + size);
                out[kept.start - bytes.start..][..kept.len()]
                    .copy_from_slice(&value[kept.start - start..kept.end - start]);
            }
        }
        for_each_block(tensor, whole, |block, at| blocks.push((block, index, at - bytes.start)));
    }

    sort::by_key(&mut blocks, |(block, ..)| (block.shard.id, block.start));
    let mut rest = &mut blocks[..];
    while !rest.is_empty() {
        let count = read_neighbours(reader, rest)?;
        let together;
        (together, rest) = rest.split_at_mut(count);
        for (block, index, at) in together {
            block.copy(reader, &mut parts[*index].out[*at..])?;
        }
    }
    Ok(())
}

/// Reads the first few blocks into one window if they lie close together. Returns how many those
/// are, which is at least one.
fn read_neighbours(reader: &mut Reader<'_>, blocks: &[Placed<'_>]) -> Result<usize> {
    let Block { shard, start, .. } = blocks[0].0;
    let (mut end, mut count) = (start, 0);
    for (block, ..) in blocks {
        let reach = end.max(block.start + block.span() as u64);
        let is_near = block.shard.id == shard.id && block.start <= end + NEIGHBOURLY_GAP;
        if !is_near || reach - start > reader.capacity(shard) as u64 || !block.is_dense(reader)? {
            break;
        }
        (end, count) = (reach, count + 1);
    }
    if count > 1 {
        reader.window(shard, start, (end - start) as usize)?;
    }
    Ok(count.max(1))
}

/// Tells `found` of the blocks that make up some `elements`, each with its first byte in the tensor.
fn for_each_block<'t>(
    tensor: &'t StoredTensor,
    mut elements: Range<usize>,
    mut found: impl FnMut(Block<'t>, usize),
) {
    let Some(pieces) = tensor.recipe() else { return };
    let (dims, size) = (tensor.shape().dims(), tensor.dtype().bits() / 8);
    let steps = row_major(dims);
    while !elements.is_empty() {
        let wanted = first_box(dims, &steps, &elements);
        elements.start += wanted.iter().map(Range::len).product::<usize>();
        for Piece { shard, start, dtype, ranges, strides } in pieces.near(&wanted) {
            let shared = |dim: usize| {
                ranges[dim].start.max(wanted[dim].start)..ranges[dim].end.min(wanted[dim].end)
            };
            if (0..dims.len()).any(|dim| shared(dim).is_empty()) {
                continue;
            }
            let (stored_size, mut skipped, mut at) = (dtype.bits() / 8, 0, 0);
            for dim in 0..dims.len() {
                skipped += (shared(dim).start - ranges[dim].start) * strides[dim];
                at += shared(dim).start * steps[dim] * size;
            }
            let axes = (0..dims.len()).filter(|&dim| shared(dim).len() > 1).map(|dim| Axis {
                len: shared(dim).len(),
                from: strides[dim] * stored_size,
                to: steps[dim] * size,
            });
            let conversion = Conversion { from: *dtype, to: tensor.dtype() };
            let start = start + (skipped * stored_size) as u64;
            found(Block::new(shard, start, conversion, axes.collect()), at);
        }
    }
}
