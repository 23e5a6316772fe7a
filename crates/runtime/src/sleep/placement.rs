//! Finding memory for a group's tensors.

use crate::context::Context;
use crate::pool::{MemoryKind, PoolKind, Request, Reuse, Run, SharedReservation, VirtualBlock};
use crate::refuse;
use crate::storage::Memory;
use gangway_core::{Capability, Origin, Result};
use std::sync::{Arc, Weak};

/// Tensors that come a few pages at a time share reservations of so many pages.
const SHARED_PAGES: usize = 32;
const MOST_PAGES_TO_SHARE: usize = 4;

#[derive(Default)]
pub(super) struct Placer {
    /// The latest reservation that small tensors share.
    shared: Weak<SharedReservation>,
}

impl Placer {
    /// Addresses for each length, with nothing committed. No length is zero.
    pub(super) fn reserve(
        &mut self,
        context: &Context,
        lens: &[usize],
        origin: Origin,
    ) -> Result<Vec<VirtualBlock>> {
        let (pool, alignment) = (context.pool(MemoryKind::Device), context.info().limits.alignment);
        let add =
            |sum: usize, &len| sum.checked_add(len)?.checked_next_multiple_of(alignment.get());
        let Some(total) = lens.iter().try_fold(0, add) else {
            refuse!(SizeOverflow, "the tensors' sizes overflow");
        };
        let take_all = |from: Arc<SharedReservation>| {
            // SAFETY: a block goes to a storage or to the release queue once work may use it.
            lens.iter().map(|&len| unsafe { from.take(len, origin) }).collect::<Option<Vec<_>>>()
        };
        let (page_size, reservation) =
            (pool.page_size(), |len, page_size| pool.reserve_shared(len, page_size, origin));
        let fresh = match total {
            0 => return Ok(Vec::new()),
            _ if total > MOST_PAGES_TO_SHARE * page_size.get() => {
                reservation(total, pool.page_size_for_blocks(total, lens.len()))?
            }
            _ if let Some(blocks) = self.shared.upgrade().and_then(take_all) => return Ok(blocks),
            _ => {
                let shared = reservation(SHARED_PAGES * page_size.get(), page_size)?;
                self.shared = Arc::downgrade(&shared);
                shared
            }
        };
        Ok(take_all(fresh).expect("a new reservation has room for them all"))
    }

    /// Memory for each length: addresses where the backend has virtual memory, and else blocks.
    pub(super) fn place(
        &mut self,
        context: &Context,
        lens: &[usize],
        origin: Origin,
    ) -> Result<Vec<Memory>> {
        if context.supports(Capability::VirtualMemory) {
            let blocks = self.reserve(context, lens, origin)?;
            return Ok(blocks.into_iter().map(Memory::Virtual).collect());
        }
        let pool = context.pool(MemoryKind::Device);
        let request = Request { kind: PoolKind::Device, len: 0, reuse: Reuse::Idle, origin };
        let mut blocks = pool.allocate_run(request, lens, Run::Weights)?.0;
        for &len in &lens[blocks.len()..] {
            let free_all = |_: &_| blocks.iter().for_each(|it| pool.free(it, Default::default()));
            let (block, _) = pool.allocate(Request { len, ..request }).inspect_err(free_all)?;
            blocks.push(block);
        }
        Ok(blocks.into_iter().map(Memory::Pooled).collect())
    }
}
