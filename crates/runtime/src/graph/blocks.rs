//! Setting a block slot: the lists of the block copies that it stands for.
//!
//! A block copy's edges are those of its whole tensors, so no list changes them.

use super::Graph;
use super::program::Program;
use crate::refuse;
use crate::storage::SharedStorage;
use crate::stream::Stream;
use crate::tensor::SlotId;
use crate::work::{BlockList, BlockSlot, Layout, Node, Op, Pair, RowCopy, Rows, ViewId};
use gangway_core::{Access, BlockMove, Error, Region, Result};
use std::sync::Arc;

impl Graph {
    /// Gives `slot` these lists for later replays. Replays that are queued keep theirs.
    ///
    /// The lists can have any length. They are checked against every copy that uses the slot, as
    /// [`Stream::copy_blocks`] checks them, and after an error the graph is unchanged.
    ///
    /// ```
    /// # let ctx = gangway::open("sim")?;
    /// # let stream = ctx.stream()?;
    /// let (cache, host) = (stream.upload([4], &[10, 11, 12, 13])?, ctx.pinned_from([2], &[0, 0])?);
    /// let slot = gangway::BlockSlot::new(&[], &[])?;
    /// let (mut graph, ()) =
    ///     stream.graph().replaceable().capture(|s| s.copy_blocks_by(&host, &cache, &slot))?;
    /// graph.set_blocks(&slot, &[0, 1], &[3, 1])?;
    /// graph.replay()?;
    /// assert_eq!(host.to_vec::<i32>()?, [13, 11]);
    /// # Ok::<(), gangway::Error>(())
    /// ```
    pub fn set_blocks(
        &mut self,
        slot: &BlockSlot,
        to_rows: &[usize],
        from_rows: &[usize],
    ) -> Result<()> {
        self.check_replaceable()?;
        let (list, stream) = (BlockList::new(to_rows, from_rows)?, self.stream.clone());
        self.program_mut()?.set_blocks(slot.id, &list, &stream)
    }
}

pub(super) fn blame(error: Error, node: &Node) -> Error {
    error.context(format_args!("`{}`, recorded at {}", node.op.name(), node.origin))
}

impl Program {
    fn set_blocks(&mut self, slot: SlotId, list: &Arc<BlockList>, stream: &Stream) -> Result<()> {
        let Some(nodes) = self.tape.block_slots.get(&slot).cloned() else {
            refuse!(NotFound, "the graph does not use this block slot");
        };
        self.catch_up();
        let layout = Layout::Blocks { list: list.clone(), slot: Some(slot) };
        // Each table is filled for the first node that uses it.
        let (mut tables, mut larger) = (Vec::new(), Vec::new());
        for &index in &nodes {
            let (node, bindings) = (&self.tape.nodes[index as usize], &self.tape.bindings);
            let Op::CopyRows(copy) = &node.op else { continue };
            let RowCopy { ends, rows: Rows { len, .. }, table } = **copy;
            let rows = Rows { len, layout: layout.clone() };
            list.check_within(bindings[ends.to].len / len, bindings[ends.from].len / len)
                .and_then(|()| self.check_rows_apart(ends, &rows))
                .and_then(|()| self.check_rows_committed(ends, &rows))
                .map_err(|error| blame(error, node))?;
            let Some(table) = table.filter(|&it| bindings[it].nodes[0] == index) else { continue };
            tables.push(index);
            if bindings[table].len < list.moves.len() * size_of::<BlockMove>() {
                let array =
                    stream.0.allocate_table(list.moves.len().next_power_of_two(), node.origin)?;
                larger.push((table, array.storage().clone(), array.region()?));
            }
        }
        // Queued replays keep the old tables, as they do any memory that is dropped.
        larger
            .into_iter()
            .for_each(|(table, storage, region)| self.move_table(table, &storage, region));
        self.tape.stale_tables.extend(tables);
        let mut others = vec![layout; nodes.len()];
        self.swap_layouts(&nodes, &mut others);
        self.patch(&nodes).inspect_err(|_| self.swap_layouts(&nodes, &mut others))
    }

    /// Fails if a copy of `rows` between these views, where they are now, would write what it reads.
    pub(super) fn check_rows_apart(&self, ends: Pair<ViewId>, rows: &Rows) -> Result<()> {
        let (to, from) = (self.tape.bindings[ends.to].at, self.tape.bindings[ends.from].at);
        let offsets = Pair { to: to.offset, from: from.offset };
        if to.home == from.home { rows.check_apart(offsets) } else { Ok(()) }
    }

    fn check_rows_committed(&self, ends: Pair<ViewId>, rows: &Rows) -> Result<()> {
        [Access::Write, Access::Read].into_iter().try_for_each(|access| {
            let at = self.tape.bindings[ends.end(access)].at;
            let bound = self.tape.bindings.bound(at.home);
            bound.map_or(Ok(()), |bound| rows.check_committed(access, &bound.storage, at.offset))
        })
    }

    /// A patch cannot change the length of a table, so the native graph is built again.
    fn move_table(&mut self, id: ViewId, storage: &SharedStorage, region: Region) {
        self.executable.discard();
        let bindings = &mut self.tape.bindings;
        bindings.detach(id);
        let view = &mut bindings[id];
        (view.len, view.name, view.region) = (storage.len, storage.id(), Some(region));
        bindings.attach(id, storage, 0);
    }

    fn swap_layouts(&mut self, nodes: &[u32], others: &mut [Layout]) {
        for (&index, other) in nodes.iter().zip(others) {
            if let Op::CopyRows(copy) = &mut self.tape.nodes[index as usize].op {
                std::mem::swap(&mut copy.rows.layout, other);
                self.tape.bindings.outdate_footprints(copy.ends.to);
                self.tape.bindings.outdate_footprints(copy.ends.from);
            }
        }
    }
}
