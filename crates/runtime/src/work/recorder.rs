//! Collecting the work of a capture in progress.

use super::bindings::View;
use super::{Argument, Arguments, MAX_NODES, Node, Op, Queue, Tape, ViewId};
use crate::driver::ForkSafe;
use crate::order::{Audience, Holder};
use crate::storage::{SharedStorage, Storage, StorageId};
use crate::sync::{Mutex, rank};
use crate::tensor::Tensor;
use crate::{refuse, unique_id};
use gangway_core::{Access, Origin, Result};
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub(crate) struct Recorder {
    pub(crate) id: u64,
    pub(super) audience: Audience,
    /// `None` once the capture has ended.
    open: Mutex<rank::Recorder, Option<Open>>,
}

#[derive(Default)]
struct Open {
    tape: Tape,
    /// By the storage, the tensor's name, and its offset and length.
    views: FxHashMap<(StorageId, StorageId, usize, usize), ViewId>,
    /// The storages that the capture holds, and for which access.
    held: FxHashMap<StorageId, (SharedStorage, Access)>,
    streams: Vec<Arc<ForkSafe<Queue>>>,
}

impl Recorder {
    pub(crate) fn new(audience: Audience) -> Arc<Self> {
        Arc::new(Self { id: unique_id(), audience, open: Mutex::new(Some(Open::default())) })
    }

    /// Records `stream`'s work too, from now until the capture ends.
    pub(crate) fn enlist(self: &Arc<Self>, stream: &Arc<ForkSafe<Queue>>) -> Result<()> {
        let Some(open) = &mut *self.open.lock() else {
            refuse!(WrongState, "the event is of a capture that has ended");
        };
        if !self.audience.has_this_thread() {
            refuse!(Capturing, "the event is of a graphed function that another thread captures");
        }
        match stream.attach(self) {
            None => open.streams.push(stream.clone()),
            Some(earlier) if earlier.id == self.id => {}
            Some(_) => refuse!(Capturing, "the stream is being captured by another graph"),
        }
        Ok(())
    }

    /// Adds `op`'s nodes. Its tensors are of the capture's context, and allow their accesses.
    pub(super) fn record(&self, op: &Op<'_, &Tensor>, origin: Origin) -> Result<()> {
        let is_serial = matches!(op, Op::Foreign { .. });
        let add =
            |open: &mut Open, op: &Op<'_, &Tensor>| open.add_node(op, self, origin, is_serial);
        match op {
            Op::CopyMany { pairs, .. } => self.with_room(op.name(), pairs.len(), |open| {
                pairs.iter().try_for_each(|&pair| add(open, &Op::Copy(pair)))
            }),
            _ => self.with_room(op.name(), 1, |open| add(open, op)),
        }
    }

    /// Adds the nodes of another capture, with `tensors` for its views. With `is_serial` they keep
    /// their order.
    pub(crate) fn record_tape(
        &self,
        tape: &Tape,
        tensors: &[Tensor],
        is_serial: bool,
    ) -> Result<()> {
        self.with_room("replay", tape.nodes.len(), |open| {
            tape.nodes.iter().try_for_each(|node| {
                let room = &mut Arguments::new();
                let op = node.op.map(room, |id, _, _| Ok(&tensors[id.0 as usize]))?;
                open.add_node(&op, self, node.origin, is_serial || node.is_serial)
            })
        })
    }

    /// Calls `add` if the capture can still take so many more nodes for `call`.
    fn with_room(
        &self,
        call: &str,
        nodes: usize,
        add: impl FnOnce(&mut Open) -> Result<()>,
    ) -> Result<()> {
        let Some(open) = &mut *self.open.lock() else {
            refuse!(WrongState, "the capture ended while `{call}` was being recorded");
        };
        if open.tape.nodes.len() + nodes > MAX_NODES {
            refuse!(LimitExceeded, "a graph holds at most {MAX_NODES} nodes");
        }
        add(open)
    }

    /// Another thread can have what a graphed function's body made only from that body, so it is not
    /// shown values that the recorded work has yet to replace.
    fn holder(&self, storage: &Storage) -> Holder {
        let is_own = storage.made_in == Some(self.id);
        Holder::Capture(if is_own { Audience::Everyone } else { self.audience })
    }

    /// Ends the capture, and makes its streams eager again.
    pub(crate) fn close(&self) -> Option<Tape> {
        let Open { tape, held, streams, .. } = self.open.lock().take()?;
        streams.iter().for_each(|stream| stream.detach(self));
        for (storage, access) in held.into_values() {
            storage.usage.lock().unhold(self.holder(&storage), access);
        }
        Some(tape)
    }
}

impl Open {
    fn add_node(
        &mut self,
        op: &Op<'_, &Tensor>,
        recorder: &Recorder,
        origin: Origin,
        is_serial: bool,
    ) -> Result<()> {
        let index = self.tape.nodes.len() as u32;
        let use_view =
            |tensor, access, alignment| Ok(self.use_view(index, tensor, access, alignment));
        let mut node = op.map(&mut Arguments::new(), use_view)?.into_node()?;
        // This comes second, so that a node which updates a tensor in place counts as reading it.
        for (tensor, access) in op.buffers() {
            self.hold(tensor.storage(), recorder.holder(tensor.storage()), access);
        }
        self.note_indirect_buffers(index, &node);
        let config_slots = node.config_slots().iter();
        for slot in node.constants_mut().filter_map(|constant| constant.slot).chain(config_slots) {
            let nodes = self.tape.scalar_slots.entry(slot).or_default();
            nodes.extend((nodes.last() != Some(&index)).then_some(index));
        }
        self.tape.node_copies = self.tape.node_copies.plus(op.copied().unwrap_or_default());
        self.tape.has_foreign_work |= matches!(op, Op::Foreign { .. });
        self.tape.nodes.push(Node { op: node, origin, is_serial });
        Ok(())
    }

    /// Marks the views that a node finds other than through its arguments' own addresses.
    fn note_indirect_buffers(&mut self, index: u32, node: &Op<'_, ViewId>) {
        let Tape { bindings, table_nodes, stale_tables, .. } = &mut self.tape;
        node.fixed_buffers().for_each(|(_, id)| bindings[id].fixed_by = Some(index));
        for (array, entries) in node.tables() {
            bindings[array].is_table = true;
            for entry in entries {
                if let Argument::Buffer { at, .. } = *entry {
                    let nodes = &mut bindings[at].in_tables_of;
                    nodes.extend((nodes.last() != Some(&index)).then_some(index));
                }
            }
            table_nodes.extend(stale_tables.insert(index).then_some(index));
        }
    }

    fn use_view(&mut self, node: u32, tensor: &Tensor, access: Access, alignment: usize) -> ViewId {
        let (storage, bindings) = (tensor.storage(), &mut self.tape.bindings);
        let key = (storage.id(), tensor.name(), tensor.offset, tensor.byte_len);
        let id = *self.views.entry(key).or_insert_with(|| {
            let (len, name) = (tensor.byte_len, tensor.name());
            bindings.views.push(View { len, name, ..View::default() });
            ViewId(bindings.views.len() as u32 - 1)
        });
        let written_earlier = self.held.get(&storage.id()).is_some_and(|held| held.1.writes());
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

    fn hold(&mut self, storage: &SharedStorage, holder: Holder, access: Access) {
        let held = self.held.get(&storage.id()).map(|held| held.1);
        if held.is_none_or(|held| access.writes() && !held.writes()) {
            let mut usage = storage.usage.lock();
            usage.hold(holder, access);
            held.into_iter().for_each(|held| usage.unhold(holder, held));
            self.held.insert(storage.id(), (storage.clone(), access));
        }
    }
}
