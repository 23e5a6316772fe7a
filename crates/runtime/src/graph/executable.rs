//! The one owner of a graph's native executable, and of all that its replays need until they end.

use super::milestones;
use super::omission::Omission;
use super::schedule::Step;
use crate::context::Context;
use crate::driver::{Owned, graphs};
use crate::order::{Event, EventObject, StreamIndex, SyncPoint, Urgency, VectorClock};
use crate::work::{Addresses, Arguments, Foreign, Import, KernelCode, Lists, Lowered, Op, Tape};
use gangway_core::{
    Arg, Capability, ErrorKind, ForeignHandle, GraphHandle, Node, NodeEdit, NodeIndex, Recording,
    Result, Work,
};
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub(super) struct Executable {
    /// `None` while it has to be built, and always if the graph is emulated.
    native: Option<Owned<GraphHandle>>,
    /// Which nodes the native graph lacks, if any.
    omission: Option<Omission>,
    /// How many nodes of the native graph have been patched.
    patches: u64,
    /// What the native graph's event nodes name now.
    events: Vec<EventObject>,
    /// For each imported node, where the native graph has its inputs now.
    imports: FxHashMap<u32, Addresses>,
    replays: VectorClock,
    kernels: Arc<[KernelCode]>,
    /// A closure may own what its queued work uses, such as a library's handle.
    closures: Vec<Arc<Foreign>>,
    context: Context,
}

impl Executable {
    pub(super) fn new(context: &Context, tape: &Tape) -> Self {
        let (mut kernels, mut closures) = (FxHashMap::default(), Vec::new());
        for node in &tape.nodes {
            match &node.op {
                Op::Launch { kernel, .. } => _ = kernels.insert(kernel.code().get(), kernel.code()),
                Op::Foreign { work, .. } => closures.push(work.clone()),
                _ => {}
            }
        }
        let (kernels, replays) = (kernels.into_values().cloned().collect(), VectorClock::default());
        Self {
            native: None,
            omission: None,
            patches: 0,
            events: Vec::new(),
            imports: FxHashMap::default(),
            replays,
            kernels,
            closures,
            context: context.clone(),
        }
    }

    pub(super) fn native(&self) -> Option<GraphHandle> {
        self.native.as_ref().map(Owned::get)
    }

    pub(super) fn note_replay(&mut self, point: SyncPoint) {
        self.replays.add(point);
    }

    /// Builds the native graph, which there is none of, unless no node would be in it.
    ///
    /// # Safety
    ///
    /// The tape is this executable's, its memory is alive, and `steps` order all that conflicts.
    pub(super) unsafe fn instantiate(&mut self, tape: &Tape, steps: &[Step]) -> Result<()> {
        let is_resizable = self.context.supports(Capability::ResizableLaunches);
        let is_kept = |index: usize| is_resizable || !tape.nodes[index].op.has_empty_grid();
        if !(0..steps.len()).any(is_kept) {
            return Ok(());
        }
        let _span = tracing::debug_span!("instantiate", nodes = steps.len()).entered();
        let mut args = Arguments::new();
        let mut edited = Vec::new();
        self.imports.clear();
        for (index, node) in (0..).zip(&tape.nodes) {
            let op = tape.lower(node, &mut args)?;
            if let Some(import) = op.import() {
                // SAFETY: the caller vouches for the memory.
                edited.push(unsafe { self.move_inputs(index, import, op.arguments()) }?);
            }
        }
        let edits: Vec<_> = edited.iter().map(|params| as_edits(params)).collect();
        let mut edits = edits.iter();
        let (mut rest, mut captured) = (args.as_slice(), Vec::new());
        let mut nodes = Vec::with_capacity(steps.len());
        for (index, (node, step)) in tape.nodes.iter().zip(steps).enumerate() {
            let room = &mut Arguments::new();
            let op = tape.lower(node, room)?;
            let own = rest.split_off(..op.arguments().len()).unwrap_or_default();
            if is_kept(index) {
                let work = match op.import().and_then(|import| Some((import, edits.next()?))) {
                    Some((import, edits)) => Work::Imported { graph: import.graph.get(), edits },
                    None => self.work(&op, own, node.op.lists(), &mut captured)?,
                };
                let added = nodes.push_mut(Node::new(work, &step.after, node.origin));
                added.is_resizable = is_resizable && !node.op.config_slots().is_empty();
            }
        }
        let (driver, edges) = (self.context.driver(), milestones::edges(tape, steps));
        self.events.clear();
        for (after, &last) in edges.iter().zip(&tape.milestones) {
            let event = self.context.tracker().unlisted_event()?;
            let origin = tape.nodes[last as usize].origin;
            nodes.push(Node::new(Work::RecordEvent(event.get()), after, origin));
            self.events.push(event);
        }
        self.omission = Omission::new(steps, is_kept);
        let bridge =
            |omission: &Omission| nodes.iter().map(|it| omission.edges(it.after)).collect();
        let bridged: Vec<_> = self.omission.as_ref().map(bridge).unwrap_or_default();
        nodes.iter_mut().zip(&bridged).for_each(|(node, after)| node.after = after);
        // SAFETY: the caller's contract. `discard` keeps the graph until its replays have finished.
        self.native = Some(unsafe {
            let graph = driver.call(|b| graphs(b)?.instantiate(&Recording::new(&nodes)))?;
            Owned::new(driver, graph, (), |backend, it| graphs(backend)?.destroy_graph(it))
        });
        self.patches = 0;
        self.context.counts().graphs.instantiations += 1;
        Ok(())
    }

    /// Tells the native graph that these nodes' operands have changed. Where that fails or cannot be
    /// done, the native graph is discarded, so that the next run builds it afresh.
    ///
    /// # Safety
    ///
    /// The tape is this executable's. The nodes' old and new memory are alive, and each operand has
    /// kept its length and its sort of memory. A grid has changed only if the backend can resize.
    pub(super) unsafe fn patch(&mut self, tape: &Tape, nodes: &[u32]) -> Result<()> {
        let Some(graph) = self.native() else { return Ok(()) };
        self.patches += nodes.len() as u64;
        if self.context.info().limits.max_patches_per_graph.is_some_and(|most| self.patches > most)
        {
            self.discard();
            return Ok(());
        }
        let mut count = nodes.len() as u64;
        let patched = nodes.iter().try_for_each(|&index| {
            let Some(node) = self.position(index) else { return Ok(()) };
            let (mut room, mut captured) = (Arguments::new(), Vec::new());
            let op = tape.lower(&tape.nodes[index as usize], &mut room)?;
            let (edited, edits);
            let work = match op.import() {
                Some(import) => {
                    // SAFETY: the caller vouches for the memory.
                    edited = unsafe { self.move_inputs(index, import, op.arguments()) }?;
                    edits = as_edits(&edited);
                    // What counts is the driver's nodes within this one.
                    count = count - 1 + edits.len() as u64;
                    self.patches = self.patches - 1 + edits.len() as u64;
                    Work::Imported { graph: import.graph.get(), edits: &edits }
                }
                None => self.work(&op, op.arguments(), op.lists(), &mut captured)?,
            };
            // SAFETY: the caller's contract, and `&mut self` makes this the only call on the graph.
            self.context.driver().call(|b| unsafe { graphs(b)?.patch(graph, node, &work) })
        });
        match patched {
            Ok(()) => self.context.counts().graphs.patches += count,
            Err(_) => self.discard(),
        }
        patched.or_else(
            |error| if error.kind() == ErrorKind::Unsupported { Ok(()) } else { Err(error) },
        )
    }

    /// Notes where an imported node's inputs are now, and returns the parameters that this changes.
    ///
    /// # Safety
    ///
    /// `args` are the node's, and their memory is alive.
    unsafe fn move_inputs(
        &mut self,
        node: u32,
        import: &Import,
        args: &[Arg],
    ) -> Result<Vec<(NodeIndex, Vec<u8>)>> {
        // SAFETY: the contracts are the same.
        let new = unsafe { import.locate(&self.context, args) }?;
        let edited = import.edits(self.imports.get(&node).map(|old| &old[..]), &new);
        self.imports.insert(node, new);
        Ok(edited)
    }

    /// Gives each event node a fresh event for a run on `stream`, as an earlier run may have yet to
    /// complete the one that it has. The native graph is discarded if that fails.
    pub(super) fn renew_events(
        &mut self,
        tape: &Tape,
        stream: StreamIndex,
    ) -> Result<Vec<Arc<Event>>> {
        let Some(graph) = self.native() else { return Ok(Vec::new()) };
        let mut fresh = Vec::with_capacity(self.events.len());
        for index in 0..self.events.len() {
            let Some(node) = self.position((tape.nodes.len() + index) as u32) else { continue };
            let event = fresh.push_mut(self.context.tracker().spare_event(stream)?);
            let work = Work::RecordEvent(event.handle);
            // SAFETY: the node is an event node, both its events are alive, and `&mut self` makes
            // this the only call on the graph.
            let patched =
                self.context.driver().call(|b| unsafe { graphs(b)?.patch(graph, node, &work) });
            patched.inspect_err(|_| self.discard())?;
            self.events[index] = event.object.clone();
        }
        Ok(fresh)
    }

    /// Where a node of the tape, or an event node after those, is in the native graph.
    fn position(&self, node: u32) -> Option<NodeIndex> {
        let node = NodeIndex(node);
        self.omission.as_ref().map_or(Some(node), |omission| omission.position(node))
    }

    /// A node's work. Foreign work is captured now, and lasts as long as its entry in `captured`.
    fn work<'a>(
        &self,
        op: &Lowered<'_>,
        args: &'a [Arg],
        lists: Lists<'a>,
        captured: &mut Vec<Owned<ForeignHandle>>,
    ) -> Result<Work<'a>> {
        match op {
            Op::Foreign { work, .. } => {
                Ok(Work::Foreign(captured.push_mut(work.capture(&self.context, args)?).get()))
            }
            _ => op.command(args, lists).map(Work::Command),
        }
    }

    /// Lets go of the native graph, if there is one.
    pub(super) fn discard(&mut self) {
        if self.native.is_some() {
            self.release(Vec::new());
        }
    }

    fn release(&mut self, closures: Vec<Arc<Foreign>>) {
        // What a closure owns must also outlive the native graphs that were discarded earlier.
        let urgency = if closures.is_empty() { Urgency::WhenFound } else { Urgency::NowAndLast };
        self.context.tracker().forget_complete(&mut self.replays);
        // A tuple is dropped in order, so a graph goes before the kernels that it names.
        let resources = (self.native.take(), self.kernels.clone(), closures);
        self.context.tracker().release(self.replays.clone(), resources, urgency);
    }
}

fn as_edits(edited: &[(NodeIndex, Vec<u8>)]) -> Vec<NodeEdit<'_>> {
    edited.iter().map(|(node, params)| NodeEdit::new(*node, params)).collect()
}

impl Drop for Executable {
    fn drop(&mut self) {
        let closures = std::mem::take(&mut self.closures);
        self.release(closures);
    }
}
