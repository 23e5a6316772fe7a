//! Copying a small input where that is cheaper than patching its many readers.
//!
//! A view that keeps being replaced gets a *stand-in*: a buffer of the graph's own, which its nodes
//! read, and which each replay first fills from the view. A replacement then patches nothing.

use super::bindings::ViewId;
use super::options::Execution;
use super::program::Program;
use crate::memory::{CopyTotals, Flavour, Reuse, Storage};
use gangway_core::{Command, Region};
use std::sync::Arc;

/// One small copy takes as long as about ten patches; the margin covers replays with no replacement.
const MIN_READERS: usize = 32;

/// The device copies this much in the time of one patch, with the same margin.
const BYTES_PER_READER: usize = 16 << 10;

pub(super) struct StandIn {
    view: ViewId,
    pub(super) storage: Arc<Storage>,
    region: Region,
}

impl Program {
    /// Notes that `id` was replaced, and returns whether its nodes must be patched.
    pub(super) fn note_replacement(&mut self, id: ViewId) -> bool {
        if self.tape.bindings[id].stand_in.is_some() {
            return false;
        }
        let repeated = std::mem::replace(&mut self.tape.bindings[id].was_replaced, true);
        if let Some(stand_in) = repeated.then(|| self.make_stand_in(id)).flatten() {
            self.tape.bindings[id].stand_in = Some(stand_in.region);
            self.stand_ins.push(stand_in);
            // CUDA replays patched nodes more slowly ever after, and these need no further patch.
            self.discard_native();
        }
        true
    }

    fn make_stand_in(&self, id: ViewId) -> Option<StandIn> {
        let (bindings, view) = (&self.tape.bindings, &self.tape.bindings[id]);
        let readers = view.nodes.len();
        let pays = self.execution == Execution::Native
            && readers >= MIN_READERS
            && view.len <= readers * BYTES_PER_READER;
        let bound = bindings.bound(view.at.home).filter(|_| pays && !self.raw_handles_given)?;
        // A copy made before the graph runs would miss what the graph itself writes there.
        let mut neighbours = bindings.overlapping(view.at.home, view.bytes());
        if bound.storage.is_host() || neighbours.any(|other| bindings[other].written) {
            return None;
        }
        // Without the memory for it, patching still works.
        let origin = self.tape.nodes[view.nodes[0] as usize].origin;
        let storage =
            Storage::allocate(&self.context, Flavour::Device, view.len, Reuse::Idle, origin)
                .ok()?;
        Some(StandIn { view: id, region: storage.region().ok()?, storage })
    }

    /// Makes every node read its view again.
    pub(super) fn drop_stand_ins(&mut self) {
        if !self.stand_ins.is_empty() {
            self.discard_native();
        }
        for stand_in in self.stand_ins.drain(..) {
            self.tape.bindings[stand_in.view].stand_in = None;
        }
    }

    /// The copies that come before each run.
    pub(super) fn stand_in_copies(&self) -> impl Iterator<Item = Command<'static>> {
        self.stand_ins.iter().filter_map(|stand_in| {
            Some(Command::Copy {
                to: stand_in.region,
                from: self.tape.bindings[stand_in.view].region?,
            })
        })
    }

    /// The bytes that one run copies.
    pub(super) fn copied(&self) -> CopyTotals {
        let mut totals = self.tape.copied;
        for StandIn { storage, .. } in &self.stand_ins {
            totals.add(storage, storage, storage.len);
        }
        totals
    }
}
