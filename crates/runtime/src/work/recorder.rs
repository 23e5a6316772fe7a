//! Collecting the work of a capture in progress.

use super::bindings::View;
use super::footprint::Touch;
use super::{Argument, Arguments, MAX_NODES, Node, Op, Queue, RowCopy, Tape, ViewId};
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
    views: FxHashMap<ViewKey, ViewId>,
    /// The storages that the capture holds, and for which access.
    held: FxHashMap<StorageId, (SharedStorage, Access)>,
    /// The table of each list of blocks, by the list's address. Its copies share that.
    block_tables: FxHashMap<usize, Tensor>,
    streams: Vec<Arc<ForkSafe<Queue>>>,
}

/// A tensor's storage and name, and its offset and length.
type ViewKey = (StorageId, StorageId, usize, usize);

fn view_key(tensor: &Tensor) -> ViewKey {
    (tensor.storage().id(), tensor.name(), tensor.offset, tensor.byte_len)
}

/// How a node uses a buffer.
#[derive(Clone, Copy)]
enum Role {
    /// As a kernel or foreign work does, so that a promise can spare some of it.
    Argument,
    Whole,
    /// Just the rows that it copies.
    Rows,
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
        if op.promise().is_some() {
            refuse!(
                Capturing,
                "a promise cannot be captured: give it to `replay_with_untouched` at each replay"
            );
        }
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
            })?;
            // A kernel may have been recorded on another tensor than the one that it has now.
            for (_, tensor) in
                tape.bindings.views.iter().zip(tensors).filter(|it| it.0.is_all_touched)
            {
                if let Some(&id) = open.views.get(&view_key(tensor)) {
                    open.tape.bindings[id].is_all_touched = true;
                }
            }
            Ok(())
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
        let Op::CopyRows(copy) = op else { return self.push_node(op, recorder, origin, is_serial) };
        let (ends, rows, table) = (copy.ends, copy.rows.clone(), self.shared_table(copy));
        let sharing = Op::CopyRows(Box::new(RowCopy { ends, rows, table: table.as_ref() }));
        self.push_node(&sharing, recorder, origin, is_serial)
    }

    fn push_node(
        &mut self,
        op: &Op<'_, &Tensor>,
        recorder: &Recorder,
        origin: Origin,
        is_serial: bool,
    ) -> Result<()> {
        let index = self.tape.nodes.len() as u32;
        let mut position = 0;
        let use_view = |tensor, access, alignment| {
            position += 1;
            let role = match op {
                Op::Launch { .. } | Op::Foreign { .. } => Role::Argument,
                // The ends come before the table.
                Op::CopyRows(_) if position <= 2 => Role::Rows,
                _ => Role::Whole,
            };
            Ok(self.use_view(index, tensor, access, alignment, role))
        };
        let mut node = op.map(&mut Arguments::new(), use_view)?.into_node()?;
        // This comes second, so that a node which updates a tensor in place counts as reading it.
        for (tensor, access) in op.buffers() {
            self.hold(tensor.storage(), recorder.holder(tensor.storage()), access);
        }
        if node.touches_all() {
            node.buffers().iter().for_each(|&(id, _)| self.tape.bindings[id].is_all_touched = true);
        }
        self.note_indirect_buffers(index, &node);
        let config_slots = node.config_slots().iter();
        for slot in node.constants_mut().filter_map(|constant| constant.slot).chain(config_slots) {
            let nodes = self.tape.scalar_slots.entry(slot).or_default();
            nodes.extend((nodes.last() != Some(&index)).then_some(index));
        }
        match if let Op::CopyRows(copy) = op { copy.rows.slot() } else { None } {
            Some(slot) => self.tape.block_slots.entry(slot).or_default().push(index),
            None => {
                self.tape.node_copies = self.tape.node_copies.plus(op.copied().unwrap_or_default())
            }
        }
        self.tape.has_foreign_work |= matches!(op, Op::Foreign { .. });
        self.tape.nodes.push(Node { op: node, origin, is_serial });
        Ok(())
    }

    /// The table of the first copy with this list, so that a replay fills one for all of them.
    fn shared_table(&mut self, copy: &RowCopy<&Tensor>) -> Option<Tensor> {
        let (list, own) = copy.rows.list().zip(copy.table)?;
        Some(
            self.block_tables
                .entry(Arc::as_ptr(list).addr())
                .or_insert_with(|| own.clone())
                .clone(),
        )
    }

    /// Marks the views that a node finds other than through its arguments' own addresses.
    fn note_indirect_buffers(&mut self, index: u32, node: &Op<'_, ViewId>) {
        let Tape { bindings, table_nodes, stale_tables, .. } = &mut self.tape;
        node.fixed_buffers().for_each(|(_, id)| bindings[id].fixed_by = Some(index));
        if let Op::CopyRows(copy) = node
            && let Some(array) = copy.table
            && !std::mem::replace(&mut bindings[array].is_table, true)
        {
            stale_tables.insert(index);
        }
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

    fn use_view(
        &mut self,
        node: u32,
        tensor: &Tensor,
        access: Access,
        alignment: usize,
        role: Role,
    ) -> ViewId {
        let (storage, bindings) = (tensor.storage(), &mut self.tape.bindings);
        let id = *self.views.entry(view_key(tensor)).or_insert_with(|| {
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
        let touch = if access.writes() { Touch::Write } else { Touch::Read };
        let (mut by_kernels, mut by_copies) = (view.by_kernels, view.by_copies);
        match role {
            Role::Argument => {
                by_kernels = by_kernels.max(touch);
                view.is_all_touched |= !storage.is_growable();
            }
            Role::Whole => by_copies = by_copies.max(touch),
            Role::Rows => view.row_copies.push((node, access)),
        }
        // Its storage counts these, so it must be attached anew when they change.
        let counted = (reads_input, written, by_kernels, by_copies);
        if is_new || counted != (view.reads_input, view.written, view.by_kernels, view.by_copies) {
            bindings.detach(id);
            let view = &mut bindings[id];
            (view.reads_input, view.written, view.by_kernels, view.by_copies) = counted;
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
