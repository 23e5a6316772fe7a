//! Copying many pieces of pinned memory into device storages that do not exist yet.
//!
//! The targets are cut from one block, and no other thread can know of them. So the block is
//! ordered as one piece of memory, and the storages are made while the device copies.

use super::submit::queue;
use super::{Op, Pair, Queue};
use crate::context::{CopyStats, Effect};
use crate::order::{Extent, Usage, UsageLock, Use};
use crate::pool::{Block, MemoryKind, PoolKind, Request, Reuse, Run};
use crate::storage::{Place, Storage};
use crate::tensor::Span;
use gangway_core::{Access, ByteSize, Origin, Result};

/// Fewer targets are as quickly allocated one by one.
const MIN_RUN: usize = 8;

impl Queue {
    /// Gives a copy on the device to each of `spans` that has bytes in this context's pinned pool.
    /// It gives none if they are few, if the stream is captured, or if no free block holds them all.
    pub(crate) fn copy_to_fresh(&self, spans: &mut [Span], origin: Origin) -> Result<()> {
        let context = &self.context;
        let is_own = |Span { storage, bytes, .. }: &Span| {
            let is_here = storage.context.as_ref() == Some(context);
            is_here && storage.place() == Place::Pinned && !bytes.is_empty()
        };
        let mut own = Vec::with_capacity(spans.len());
        own.extend(spans.iter_mut().filter(|span| is_own(span)));
        if own.len() < MIN_RUN || self.is_captured() {
            return Ok(());
        }
        context.check("copy", Effect::RunsEagerly)?;
        let lens: Vec<_> = own.iter().map(|span| span.bytes.len()).collect();
        let (kind, pool) = (PoolKind::Device, context.pool(MemoryKind::Device));
        let request = Request { kind, len: 0, reuse: Reuse::Behind(self.index), origin };
        let (blocks, behind) = pool.allocate_run(request, &lens, Run::Batch)?;
        if blocks.is_empty() {
            return Ok(());
        }
        let mut run = UsageLock::new(Usage::behind(behind));
        let copied = self.copy_to_run(&blocks, &run, &own, origin);
        // After an error, too, this is the work that a block's next user must follow.
        let last = run.get_mut().take_unfinished().first().copied();
        // Each clone is atomic, and among the stores below it would wait for them.
        let contexts = vec![context.for_this_thread().clone(); blocks.len()];
        for ((span, block), context) in own.into_iter().zip(blocks).zip(contexts) {
            span.copy = Some(Storage::filled_by(context, block, last));
        }
        copied
    }

    /// Copies each of `spans` to its block. `run` is the usage of all the blocks.
    fn copy_to_run(
        &self,
        blocks: &[Block],
        run: &UsageLock,
        spans: &[&mut Span],
        origin: Origin,
    ) -> Result<()> {
        let (context, mut size) = (&self.context, 0);
        let mut uses = Vec::with_capacity(spans.len() + 1);
        let mut pairs = Vec::with_capacity(spans.len());
        uses.push(Use { usage: run, access: Access::Write, extent: Extent::Whole, lead: 0 });
        for (block, Span { storage, bytes, .. }) in blocks.iter().zip(spans) {
            let from = storage.region()?.part(bytes.start, bytes.len());
            uses.push(storage.used_in(bytes.clone(), Access::Read));
            pairs.push(Pair { to: block.region, from });
            size += bytes.len();
        }
        let submission = context.tracker().admit(self.index, &uses, None, 0)?;
        let copies = Op::CopyMany { pairs, is_alone: false };
        // SAFETY: the submission has the stream, and has ordered both ends, neither of which can
        // move. Each block is fresh, and as long as its source, which is not empty.
        unsafe { queue(context, submission.stream.handle(), &copies, &[], origin) }?;
        submission.finish(true);
        let mut counts = context.counts();
        counts.copied = counts.copied.plus(CopyStats::of(true, false, ByteSize::new(size)));
        Ok(())
    }
}
