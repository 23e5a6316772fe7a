//! Filling tables: the arrays of pointers that kernels take, and the lists of block copies.
//!
//! A table's array is a device tensor of the work's own. It is filled by a copy that is ordered
//! like any other, so work that is already queued keeps the entries that it was queued with. Only
//! an eager block copy with an end on the host has its table there, filled before it is submitted.

use super::{Argument, BlockList, Op, Pair, Queue, RowCopy, Tape, ViewId};
use crate::context::Effect;
use crate::order::VectorClock;
use crate::pool::{PoolKind, Reuse};
use crate::tensor::Tensor;
use gangway_core::kernel::ParamKind;
use gangway_core::{Access, DType, HostCaching, Origin, Region, Result};

impl<B: Copy> Op<'_, B> {
    /// The array of each table that is not empty, with the buffers that it points to.
    pub(super) fn tables(&self) -> impl Iterator<Item = (B, &[Argument<B>])> {
        let tables = self.groups().filter(|it| matches!(it.param.kind(), ParamKind::Table(_)));
        tables.filter_map(|group| match &self.arguments()[group.args] {
            [Argument::Buffer { at, .. }, entries @ ..] => Some((*at, entries)),
            _ => None,
        })
    }
}

impl Queue {
    /// The array for a table of `len` pointers or blocks.
    pub(crate) fn allocate_table(&self, len: usize, origin: Origin) -> Result<Tensor> {
        let reuse = Reuse::Behind(self.index);
        self.context.allocate(PoolKind::Device, [len].into(), DType::U64, reuse, origin)
    }

    /// Fills the tables of work that is about to be queued.
    pub(super) fn fill_tables(&self, op: &Op<'_, &Tensor>, origin: Origin) -> Result<()> {
        if let Op::CopyRows(copy) = op {
            let unfilled = copy.table.filter(|array| !array.storage().is_host());
            return unfilled.map_or(Ok(()), |array| self.fill_with_moves(array, copy, origin));
        }
        let locate = |tensor: &Tensor| Ok((tensor.region()?, tensor.storage().is_host()));
        op.tables().try_for_each(|(array, entries)| self.fill(array, entries, locate, origin))
    }

    /// Fills the tables of a graph whose buffers have moved, or whose lists were set, since they were last filled.
    pub(crate) fn refill_tables(&self, tape: &mut Tape) -> Result<()> {
        while let Some(&index) = tape.stale_tables.first() {
            let (node, bindings) = (&tape.nodes[index as usize], &tape.bindings);
            let storage = |id: ViewId| bindings.bound(bindings[id].at.home).map(|it| &it.storage);
            // A storage may have moved since the tape found it. The run then has the table refilled.
            let locate = |id| match (storage(id), &bindings[id]) {
                (Some(it), view) => Ok((it.region()?.part(view.at.offset, view.len), it.is_host())),
                (None, _) => Ok((tape.region(id)?, false)),
            };
            for (array, entries) in node.op.tables() {
                // The array has memory of its own, so it is never scratch.
                let arrays = storage(array).map(|it| Tensor::flat(it.clone()));
                arrays.iter().try_for_each(|it| self.fill(it, entries, locate, node.origin))?;
            }
            if let Op::CopyRows(copy) = &node.op
                && let Some(array) = copy.table.and_then(storage)
            {
                self.fill_with_moves(&Tensor::flat(array.clone()), copy, node.origin)?;
            }
            tape.stale_tables.remove(&index);
        }
        Ok(())
    }

    /// Waits for the fillings of a graph's tables, whichever call queued them and on any stream.
    pub(crate) fn wait_for_tables(&self, tape: &Tape) -> Result<()> {
        let (bindings, mut fillings) = (&tape.bindings, VectorClock::default());
        let arrays = bindings.views.iter().filter(|view| view.is_table);
        for array in arrays.filter_map(|view| bindings.bound(view.at.home)) {
            fillings.extend(array.storage.usage.lock().conflicts(Access::Read).iter());
        }
        self.context.tracker().forget_complete(&mut fillings);
        if !fillings.is_empty() {
            self.context.check("a raw handle of a graph with tables", Effect::Blocks)?;
        }
        self.context.tracker().wait_all(&fillings)
    }

    /// `locate` gives a buffer's live region, and whether that is host memory.
    fn fill<B: Copy>(
        &self,
        array: &Tensor,
        entries: &[Argument<B>],
        locate: impl Fn(B) -> Result<(Region, bool)>,
        origin: Origin,
    ) -> Result<()> {
        let context = &self.context;
        let address = |entry: &Argument<B>| {
            let &Argument::Buffer { at, .. } = entry else { return Ok(0) };
            let (region, is_host) = locate(at)?;
            // SAFETY: the region is live, and is of that sort.
            Ok(unsafe { context.driver().kernel_address(region, is_host) }?.get())
        };
        let held = context.hold_epoch();
        let addresses = entries.iter().map(address).collect::<Result<Vec<u64>>>()?;
        drop(held);
        self.upload(array, &self.pin(bytemuck::cast_slice(&addresses), origin)?, origin)
    }

    fn fill_with_moves<B>(&self, array: &Tensor, copy: &RowCopy<B>, origin: Origin) -> Result<()> {
        match copy.rows.list().filter(|list| !list.moves.is_empty()) {
            Some(list) => self.with_pinned_moves(list, origin, |it| self.upload(array, it, origin)),
            None => Ok(()),
        }
    }

    /// Lends a list that is not empty, as a table in pinned memory, to work that `queue` queues here.
    pub(crate) fn with_pinned_moves(
        &self,
        list: &BlockList,
        origin: Origin,
        queue: impl FnOnce(&Tensor) -> Result<()>,
    ) -> Result<()> {
        let bytes: &[u8] = bytemuck::cast_slice(&list.moves);
        self.wait_for_backlog(bytes.len())?;
        queue(&self.pin(bytes, origin)?)?;
        self.add_to_backlog(bytes.len());
        Ok(())
    }

    fn pin(&self, bytes: &[u8], origin: Origin) -> Result<Tensor> {
        let (kind, shape) = (PoolKind::Pinned(HostCaching::Cached), [bytes.len()].into());
        let pinned = self.context.allocate(kind, shape, DType::U8, Reuse::Idle, origin)?;
        pinned.overwrite(bytes, origin).map(|()| pinned)
    }

    /// Writes the start of `array`, which has room. There is at least one entry.
    fn upload(&self, array: &Tensor, entries: &Tensor, origin: Origin) -> Result<()> {
        let copy = Pair { to: &array.byte_view(0..entries.byte_len), from: entries };
        // SAFETY: the two are equally long, not empty, and in different storages.
        unsafe { self.run(&Op::Copy(copy), None, origin) }
    }
}
