//! The paged cache: blocks on the device, which have memory only while they are in use, and blocks
//! on the host to swap them to.

use super::model::BLOCK_TOKENS;
use gangway::{Context, DType, GrowableTensor, Result, Stream, StreamPriority, Tensor};
use std::collections::BTreeSet;

pub(super) struct Cache {
    pub(super) device: GrowableTensor,
    pub(super) host: Tensor,
    /// Swaps have a stream of their own, so that they run beside the decoding.
    swaps: Stream,
    free_on_device: BTreeSet<usize>,
    free_on_host: BTreeSet<usize>,
}

/// The lowest numbers come first, which keeps the blocks in use on few pages.
fn take(free: &mut BTreeSet<usize>, count: usize) -> Vec<usize> {
    (0..count).map(|_| free.pop_first().expect("there is room for every sequence")).collect()
}

impl Cache {
    /// Room for `blocks` blocks in each place. With virtual memory, the device's takes none yet.
    pub(super) fn new(ctx: &Context, blocks: usize, width: usize) -> Result<Self> {
        let shape = [blocks, BLOCK_TOKENS, width];
        Ok(Self {
            device: ctx.growable(shape, DType::U32)?,
            host: ctx.pinned(shape, DType::U32)?,
            swaps: ctx.stream_with_priority(StreamPriority::High)?,
            free_on_device: (0..blocks).collect(),
            free_on_host: (0..blocks).collect(),
        })
    }

    /// Commits `count` blocks on the device. The cache keeps its address, so the graph stays valid.
    pub(super) fn allocate(&mut self, count: usize) -> Result<Vec<usize>> {
        let blocks = take(&mut self.free_on_device, count);
        blocks.iter().try_for_each(|&block| self.device.commit(block..=block))?;
        Ok(blocks)
    }

    /// Gives blocks of the device back, once the work on them has finished.
    pub(super) fn release(&mut self, blocks: &[usize]) -> Result<()> {
        blocks.iter().try_for_each(|&block| self.device.decommit(block..=block))?;
        self.free_on_device.extend(blocks);
        Ok(())
    }

    /// Queues a copy of device blocks to the host, and gives their numbers there.
    pub(super) fn swap_out(&mut self, blocks: &[usize]) -> Result<Vec<usize>> {
        let on_host = take(&mut self.free_on_host, blocks.len());
        self.swaps.copy_blocks(&self.host, &on_host, self.device.tensor(), blocks)?;
        Ok(on_host)
    }

    /// Queues a copy of host blocks to blocks of the device, and frees the first.
    pub(super) fn swap_in(&mut self, blocks: &[usize], on_host: &[usize]) -> Result<()> {
        self.swaps.copy_blocks(self.device.tensor(), blocks, &self.host, on_host)?;
        self.free_on_host.extend(on_host);
        Ok(())
    }
}
