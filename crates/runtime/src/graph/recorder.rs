//! Collecting the work of a capture in progress.

use super::Graph;
use super::bindings::{Bindings, Home, Position, View, ViewId};
use crate::memory::{CopyTotals, Storage, StorageId};
use crate::stream::{Action, Input};
use crate::{Stream, Tensor, refuse, unique_id};
use gangway_core::{Access, Origin, Result, Scalar};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::num::NonZeroU64;
use std::sync::Arc;

pub(super) struct Node {
    pub(super) action: Action,
    pub(super) operands: SmallVec<[NodeOperand; 4]>,
    pub(super) origin: Origin,
}

#[derive(Clone, Copy)]
pub(super) enum NodeOperand {
    View(ViewId, Access),
    Scalar(Scalar),
    Empty,
}

impl Node {
    pub(super) fn views(&self) -> impl Iterator<Item = (ViewId, Access)> + Clone {
        self.operands.iter().filter_map(|operand| match *operand {
            NodeOperand::View(view, access) => Some((view, access)),
            _ => None,
        })
    }
}

/// All that a capture recorded.
#[derive(Default)]
pub(super) struct Tape {
    pub(super) nodes: Vec<Node>,
    pub(super) bindings: Bindings,
    /// For each scalar slot, the node and the operand of every use.
    pub(super) scalar_slots: FxHashMap<u64, Vec<(u32, usize)>>,
    pub(super) copied: CopyTotals,
}

impl Tape {
    pub(super) fn has_foreign_work(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.action, Action::Foreign(_)))
    }
}

pub(crate) struct Recorder {
    pub(crate) id: u64,
    /// `None` once the capture has ended.
    open: Mutex<Option<Open>>,
}

#[derive(Default)]
struct Open {
    tape: Tape,
    views: FxHashMap<(StorageId, usize, usize, Option<NonZeroU64>), ViewId>,
    /// The storages that are marked as being captured, and whether as written.
    marked: FxHashMap<StorageId, (Arc<Storage>, bool)>,
    streams: Vec<Stream>,
}

impl Recorder {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { id: unique_id(), open: Mutex::new(Some(Open::default())) })
    }

    /// Records `stream`'s work too, from now until the capture ends.
    pub(crate) fn enlist(self: &Arc<Self>, stream: &Stream) -> Result<()> {
        let mut open = self.open.lock();
        let Some(open) = &mut *open else {
            refuse!(WrongState, "the event is of a capture that has ended");
        };
        match stream.attach(self) {
            None => open.streams.push(stream.clone()),
            Some(earlier) if earlier.id == self.id => {}
            Some(_) => refuse!(Capturing, "the stream is being captured by another graph"),
        }
        Ok(())
    }

    /// Adds a node. Its tensors are of the capture's context, and allow their accesses.
    pub(crate) fn record(
        &self,
        action: &Action,
        inputs: &[Input<'_>],
        origin: Origin,
    ) -> Result<()> {
        let mut open = self.open.lock();
        let Some(open) = &mut *open else {
            refuse!(WrongState, "the capture ended while `{}` was being recorded", action.name());
        };
        if open.tape.nodes.len() == Graph::MAX_NODES {
            refuse!(LimitExceeded, "a graph holds at most {} nodes", Graph::MAX_NODES);
        }
        let node = open.tape.nodes.len() as u32;
        let mut operands = SmallVec::with_capacity(inputs.len());
        for (index, input) in inputs.iter().enumerate() {
            operands.push(match *input {
                Input::Buffer { tensor, .. } if tensor.is_empty() => NodeOperand::Empty,
                Input::Buffer { tensor, access, alignment } => {
                    NodeOperand::View(open.use_view(node, tensor, access, alignment), access)
                }
                Input::Scalar { scalar, slot } => {
                    if let Some(slot) = slot {
                        open.tape.scalar_slots.entry(slot).or_default().push((node, index));
                    }
                    NodeOperand::Scalar(scalar)
                }
            });
        }
        // Only now, so that a node which updates a tensor in place counts as reading the input.
        inputs
            .iter()
            .filter_map(Input::touched)
            .for_each(|(tensor, access)| open.mark(tensor, access));
        action.count_copy(inputs, &mut open.tape.copied);
        open.tape.nodes.push(Node { action: action.clone(), operands, origin });
        Ok(())
    }

    /// Ends the capture, and makes its streams eager again.
    pub(super) fn close(&self) -> Option<Tape> {
        let Open { tape, marked, streams, .. } = self.open.lock().take()?;
        streams.iter().for_each(Stream::detach);
        for (storage, written) in marked.into_values() {
            let mut usage = storage.usage();
            usage.capturing_uses -= 1;
            usage.capturing_writes -= u32::from(written);
        }
        Some(tape)
    }
}

impl Open {
    fn use_view(&mut self, node: u32, tensor: &Tensor, access: Access, alignment: usize) -> ViewId {
        let (storage, bindings) = (&tensor.storage, &mut self.tape.bindings);
        let key = (storage.id(), tensor.offset, tensor.len, tensor.argument);
        let id = *self.views.entry(key).or_insert_with(|| {
            bindings.views.push(View {
                at: Position { home: Home::Scratch, offset: 0 },
                len: tensor.len,
                region: None,
                stand_in: None,
                was_replaced: false,
                reads_input: false,
                written: false,
                alignment: 1,
                argument: tensor.argument,
                nodes: SmallVec::new(),
            });
            ViewId(bindings.views.len() as u32 - 1)
        });
        let written_earlier = self.marked.get(&storage.id()).is_some_and(|marked| marked.1);
        let view = &mut bindings[id];
        let is_new = view.nodes.is_empty();
        view.alignment = view.alignment.max(alignment);
        view.nodes.push(node);
        let reads_input = view.reads_input || (access.reads() && !written_earlier);
        let written = view.written || access.writes();
        // Its storage counts these two, so it must be attached anew when they change.
        if is_new || (reads_input, written) != (view.reads_input, view.written) {
            bindings.detach(id);
            (bindings[id].reads_input, bindings[id].written) = (reads_input, written);
            bindings.attach(id, storage, tensor.offset);
        }
        id
    }

    fn mark(&mut self, tensor: &Tensor, access: Access) {
        let mut usage = tensor.storage.usage();
        let (_, written) = self.marked.entry(tensor.storage.id()).or_insert_with(|| {
            usage.capturing_uses += 1;
            (tensor.storage.clone(), false)
        });
        if access.writes() && !std::mem::replace(written, true) {
            usage.capturing_writes += 1;
        }
    }
}
