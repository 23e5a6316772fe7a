//! All that a capture recorded.

use super::bindings::View;
use super::footprint::Touch;
use super::{Arguments, Bindings, Bound, Home, Lowered, Op, Pair, ViewId};
use crate::context::{CopyStats, Epoch};
use crate::refuse;
use crate::storage::Storage;
use crate::tensor::SlotId;
use gangway_core::{Arg, ByteSize, Origin, Region, Result};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

pub(crate) const MAX_NODES: usize = 1_000_000;

pub(crate) struct Node {
    pub(crate) op: Op<'static, ViewId>,
    pub(crate) origin: Origin,
    /// Such nodes may share memory outside their tensors, so they keep their order among themselves.
    pub(crate) is_serial: bool,
}

#[derive(Default)]
pub(crate) struct Tape {
    pub(crate) nodes: Vec<Node>,
    pub(crate) bindings: Bindings,
    /// For each scalar slot, the nodes that use it, in order.
    pub(crate) scalar_slots: FxHashMap<SlotId, Vec<u32>>,
    /// The same for each block slot.
    pub(crate) block_slots: FxHashMap<SlotId, Vec<u32>>,
    /// The nodes after which a run has finished with some host memory, in order.
    pub(crate) milestones: Vec<u32>,
    pub(crate) has_foreign_work: bool,
    /// The nodes that take tables of pointers, in order.
    pub(crate) table_nodes: Vec<u32>,
    /// The nodes whose tables must be filled before the next run.
    pub(crate) stale_tables: BTreeSet<u32>,
    /// When the views' memory was last found to be all there.
    pub(crate) epoch: Option<Epoch>,
    /// The bytes that the nodes copy, those of block slots aside.
    pub(super) node_copies: CopyStats,
}

impl Tape {
    /// A node's work on the memory that its views are bound to now.
    pub(crate) fn lower<'a>(
        &self,
        node: &'a Node,
        room: &'a mut Arguments<Arg>,
    ) -> Result<Lowered<'a>> {
        node.op.map(room, |id, _, _| self.region(id))
    }

    /// The memory that nodes use for a view.
    #[inline]
    pub(super) fn region(&self, id: ViewId) -> Result<Region> {
        match &self.bindings[id] {
            View { copy: Some((_, region)), .. } | View { region: Some(region), .. } => Ok(*region),
            _ => refuse!(WrongState, "a view of the graph has no memory"),
        }
    }

    /// Fails unless all that the nodes are known to touch of `view` would be committed, if it
    /// started at `offset` of `storage`.
    pub(crate) fn check_committed(
        &self,
        view: &View,
        storage: &Storage,
        offset: usize,
    ) -> Result<()> {
        if !storage.is_growable() {
            return Ok(());
        }
        if view.is_all_touched || (view.by_kernels != Touch::None && view.len < storage.len) {
            return storage.check_committed(offset..offset + view.len);
        }
        view.row_copies.iter().try_for_each(|&(node, access)| match &self.nodes[node as usize].op {
            Op::CopyRows(copy) => copy.rows.check_committed(access, storage, offset),
            _ => Ok(()),
        })
    }

    /// Whether a run can use the memory that its views were found to have in `epoch`.
    pub(super) fn still_has_memory(&self, epoch: Epoch) -> bool {
        self.bindings.all_bound().all(|Bound { storage, .. }| storage.has_stayed_since(epoch))
            && self.bindings.all_bound().filter(|it| it.storage.is_growable()).all(|bound| {
                let mut views = bound.views().map(|id| &self.bindings[id]);
                views.all(|it| self.check_committed(it, &bound.storage, it.at.offset).is_ok())
            })
    }

    /// Notes that a view has moved, so that the tables which point to it are filled again.
    pub(crate) fn outdate_tables(&mut self, id: ViewId) {
        self.stale_tables.extend(&self.bindings[id].in_tables_of);
    }

    /// The last node that uses a storage.
    pub(crate) fn last_use(&self, bound: &Bound) -> u32 {
        bound.views().filter_map(|id| self.bindings[id].nodes.last().copied()).max().unwrap_or(0)
    }

    /// The index of the first milestone that covers `node`, or else their number.
    pub(crate) fn milestone_from(&self, node: u32) -> usize {
        self.milestones.partition_point(|&milestone| milestone < node)
    }

    /// How many milestones a run passes once it has finished with a host storage.
    pub(super) fn lead(&self, storage: &Storage) -> u32 {
        let bound = self.bindings.bound(Home::Storage(storage.id()));
        bound.map_or(0, |it| self.milestones.len() - self.milestone_from(self.last_use(it))) as u32
    }

    /// The copies that come before each run.
    pub(super) fn input_copies(&self) -> impl Iterator<Item = Pair<Region>> {
        let views = self.bindings.copied.iter().map(|&id| &self.bindings[id]);
        views.filter_map(|view| Some(Pair { to: view.copy.as_ref()?.1, from: view.region? }))
    }

    /// The bytes that one run copies.
    pub(super) fn copied(&self) -> CopyStats {
        let inputs = self.input_copies().map(|pair| ByteSize::new(pair.to.len)).sum();
        let is_host = |id: ViewId| {
            self.bindings.bound(self.bindings[id].at.home).is_some_and(|it| it.storage.is_host())
        };
        let mut copied = self.node_copies.plus(CopyStats::of(false, false, inputs));
        for &node in self.block_slots.values().flatten() {
            if let Op::CopyRows(copy) = &self.nodes[node as usize].op {
                let (Pair { to, from }, size) = (copy.ends, copy.rows.count() * copy.rows.len);
                copied =
                    copied.plus(CopyStats::of(is_host(from), is_host(to), ByteSize::new(size)));
            }
        }
        copied
    }
}
