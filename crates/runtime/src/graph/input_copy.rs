//! Copying a small input where that is cheaper than patching its many readers.
//!
//! The nodes of a view that keeps being replaced are pointed at a buffer of the graph's own, which
//! each replay first fills from the view. A replacement then patches nothing.

use super::options::Execution;
use super::program::Program;
use crate::pool::{PoolKind, Request, Reuse};
use crate::storage::Storage;
use crate::work::ViewId;

impl Program {
    /// Notes that `id` was replaced, and returns whether its nodes must be patched.
    pub(super) fn note_replacement(&mut self, id: ViewId) -> bool {
        let bindings = &self.tape.bindings;
        // A copy would read rows that the nodes leave alone, and that may not be committed.
        if bindings.bound(bindings[id].at.home).is_some_and(|it| it.storage.is_growable()) {
            if bindings[id].copy.is_some() {
                self.drop_input_copies();
            }
            return true;
        }
        let view = &mut self.tape.bindings[id];
        if view.copy.is_some() {
            return false;
        }
        if std::mem::replace(&mut view.was_replaced, true) && self.add_input_copy(id).is_some() {
            // CUDA replays a node that was ever patched more slowly, and these need no further patch.
            self.executable.discard();
        }
        true
    }

    /// `None` if a copy would not pay, would be wrong, or finds no memory. Patching still works then.
    fn add_input_copy(&mut self, id: ViewId) -> Option<()> {
        let (bindings, view) = (&self.tape.bindings, &self.tape.bindings[id]);
        let (limits, readers) = (&self.context.info().limits, view.nodes.len());
        let pays = self.execution == Execution::Native
            && view.in_tables_of.is_empty()
            && view.row_copies.is_empty()
            && readers >= limits.min_readers_to_copy as usize
            // An imported graph can need its inputs to lie as they do.
            && view.nodes.iter().all(|&node| self.tape.nodes[node as usize].op.import().is_none())
            && view.len <= readers.saturating_mul(limits.copied_bytes_per_reader.get());
        let bound = bindings.bound(view.at.home).filter(|_| pays && !self.raw_handles_given)?;
        // A copy made before the graph runs would miss what the graph itself writes there.
        if bound.storage.is_host()
            || bindings.overlapping(view.at.home, view.bytes()).any(|it| bindings[it].written)
        {
            return None;
        }
        let origin = self.tape.nodes[view.nodes[0] as usize].origin;
        let request = Request { kind: PoolKind::Device, len: view.len, reuse: Reuse::Idle, origin };
        let storage = Storage::allocate(&self.context, request).ok()?;
        let region = storage.region().ok()?;
        self.tape.bindings[id].copy = Some((storage, region));
        self.tape.bindings.copied.push(id);
        Some(())
    }

    /// Makes every node read its view again.
    pub(super) fn drop_input_copies(&mut self) {
        for id in std::mem::take(&mut self.tape.bindings.copied) {
            self.tape.bindings[id].copy = None;
            self.executable.discard();
        }
    }
}
