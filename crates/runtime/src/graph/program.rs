//! A finished capture, and the running of it.

use super::bindings::Home;
use super::options::{Execution, Settings};
use super::pool::{Arena, ScratchPool};
use super::recorder::{Node, NodeOperand, Tape};
use super::schedule::{Step, schedule};
use super::stand_in::StandIn;
use super::{PoolId, scratch};
use crate::context::{postponing, when_no_stream_is_held};
use crate::driver::{Owned, graphs};
use crate::order::Points;
use crate::stream::{Action, Args};
use crate::{Context, Stream, refuse, unique_id};
use gangway_core::{
    Access, Arg, Capability, Error, ErrorKind, ForeignHandle, GraphHandle, NodeIndex, Origin,
    Recording, Result, Work,
};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub(super) struct Program {
    pub(super) id: u64,
    pub(super) tape: Tape,
    pub(super) steps: Vec<Step>,
    pub(super) execution: Execution,
    serial: bool,
    pub(super) scratch_len: usize,
    pool: Arc<ScratchPool>,
    /// The arena that the scratch views' regions are in.
    arena: Option<u64>,
    native: Option<Native>,
    pub(super) stand_ins: Vec<StandIn>,
    /// Then the native graph must be whole by itself, with no stand-in.
    pub(super) raw_handles_given: bool,
    /// The replays that have been queued.
    replays: Points,
    pub(super) context: Context,
}

struct Native {
    graph: Owned<GraphHandle>,
    patches: u64,
}

impl Program {
    pub(super) fn new(
        context: &Context,
        mut tape: Tape,
        settings: Settings,
        pool: PoolId,
    ) -> Result<Self> {
        let can_be_native = context.0.driver.call(|backend| Ok(backend.graphs().is_some()))?
            && context.supports(Capability::Fill)
            && (!tape.has_foreign_work() || context.supports(Capability::ForeignCapture));
        let execution = match (settings.execution, can_be_native) {
            (Some(Execution::Native), false) => {
                return Err(Error::unsupported("running this graph natively"));
            }
            (Some(execution), _) => execution,
            (None, true) => Execution::Native,
            (None, false) => Execution::Emulated,
        };
        let steps = schedule(
            &tape.nodes,
            &tape.bindings,
            settings.serial || execution == Execution::Emulated,
        );
        let alignment = context.info().limits.alignment.get();
        let scratch_len = scratch::lay_out(&mut tape.bindings, &steps, alignment)?;
        for id in 0..tape.bindings.views.len() {
            let view = &tape.bindings.views[id];
            if let Some(bound) = tape.bindings.bound(view.at.home) {
                let region = bound.storage.region()?.part(view.at.offset, view.len);
                tape.bindings.views[id].region = Some(region);
            }
        }
        let mut program = Self {
            id: unique_id(),
            tape,
            steps,
            execution,
            serial: settings.serial,
            scratch_len,
            pool: context.0.scratch_pools.get(pool),
            arena: None,
            native: None,
            stand_ins: Vec::new(),
            raw_handles_given: false,
            replays: Points::default(),
            context: context.clone(),
        };
        program.prepare()?;
        Ok(program)
    }

    /// Makes the program ready to run for as long as the returned arena is held.
    pub(super) fn prepare(&mut self) -> Result<Option<Arena>> {
        let arena = self.enter_arena()?;
        if self.execution == Execution::Native && self.native.is_none() && !self.steps.is_empty() {
            self.native = Some(Native { graph: self.instantiate()?, patches: 0 });
        }
        Ok(arena)
    }

    /// Follows the pool, whose arena moves when a larger graph joins it.
    fn enter_arena(&mut self) -> Result<Option<Arena>> {
        if self.scratch_len == 0 {
            return Ok(None);
        }
        let arena = self.pool.arena(&self.context, self.scratch_len, self.tape.nodes[0].origin)?;
        if self.arena != Some(arena.id) {
            let region = arena.storage.region()?;
            let scratch =
                self.tape.bindings.views.iter_mut().filter(|v| v.at.home == Home::Scratch);
            scratch.for_each(|view| view.region = Some(region.part(view.at.offset, view.len)));
            self.arena = Some(arena.id);
            self.discard_native();
        }
        Ok(Some(arena))
    }

    fn args(&self, node: &Node) -> Args {
        let arg = |operand: &NodeOperand| match *operand {
            NodeOperand::View(view, access) => {
                match self.tape.bindings[view].stand_in.or(self.tape.bindings[view].region) {
                    Some(region) => Arg::Buffer { region, access },
                    None => unreachable!("every view has a region once the arena is entered"),
                }
            }
            NodeOperand::Scalar(scalar) => Arg::Scalar(scalar),
            NodeOperand::Empty => Arg::EmptyBuffer,
        };
        node.operands.iter().map(arg).collect()
    }

    /// A node's work. Foreign work is captured now, and lasts as long as its entry in `captured`.
    fn work<'a>(
        &self,
        node: &Node,
        args: &'a [Arg],
        captured: &mut Vec<Owned<ForeignHandle>>,
    ) -> Result<Work<'a>> {
        let Action::Foreign(foreign) = &node.action else {
            return node.action.command(args).map(Work::Command);
        };
        let handle = foreign.capture(&self.context, args)?;
        let work = Work::Foreign(handle.get());
        captured.push(handle);
        Ok(work)
    }

    fn instantiate(&self) -> Result<Owned<GraphHandle>> {
        let _span = tracing::debug_span!("instantiate", nodes = self.steps.len()).entered();
        let args: Vec<Arg> = self.tape.nodes.iter().flat_map(|node| self.args(node)).collect();
        let (mut rest, mut captured) = (args.as_slice(), Vec::new());
        let mut nodes = Vec::with_capacity(self.steps.len());
        for (node, step) in self.tape.nodes.iter().zip(&self.steps) {
            let own;
            (own, rest) = rest.split_at(node.operands.len());
            let work = self.work(node, own, &mut captured)?;
            nodes.push(gangway_core::Node::new(work, &step.after, node.origin));
        }
        // SAFETY: the program holds every node's memory and kernel, the schedule orders all that
        // conflicts, and the handle is retired, not dropped, once it may have been launched.
        let graph = unsafe {
            Owned::new(&self.context.0.driver, |b| graphs(b)?.instantiate(&Recording::new(&nodes)))
        }?;
        self.context.0.counters.instantiations.fetch_add(1, Relaxed);
        Ok(graph)
    }

    /// Tells the native graph that these nodes' arguments have changed. The memory that they had
    /// is still alive. After an error the next run instantiates afresh.
    pub(super) fn patch(&mut self, nodes: &[u32]) -> Result<()> {
        let _arena = self.enter_arena()?;
        let Some(native) = &mut self.native else { return Ok(()) };
        native.patches += nodes.len() as u64;
        let (graph, budget) =
            (native.graph.get(), self.context.info().limits.max_patches_per_graph);
        if budget.is_some_and(|budget| native.patches > budget) {
            self.discard_native();
            return Ok(());
        }
        let patched = nodes.iter().try_for_each(|&index| {
            let (node, mut captured) = (&self.tape.nodes[index as usize], Vec::new());
            let args = self.args(node);
            let work = self.work(node, &args, &mut captured)?;
            // SAFETY: the old and new memory are alive, and a replacement keeps each view's length
            // and place. `&mut self` makes this the only call on the graph.
            self.context
                .0
                .driver
                .call(|b| unsafe { graphs(b)?.patch(graph, NodeIndex(index), &work) })
        });
        match patched {
            Ok(()) => _ = self.context.0.counters.patches.fetch_add(nodes.len() as u64, Relaxed),
            Err(_) => self.discard_native(),
        }
        patched.or_else(
            |error| if error.kind() == ErrorKind::Unsupported { Ok(()) } else { Err(error) },
        )
    }

    /// Derives the edges again, after a replacement made ranges overlap that did not.
    pub(super) fn reschedule(&mut self) {
        if self.execution == Execution::Native {
            self.steps = schedule(&self.tape.nodes, &self.tape.bindings, self.serial);
            self.discard_native();
            self.drop_stand_ins();
        }
    }

    pub(super) fn discard_native(&mut self) {
        if let Some(native) = self.native.take() {
            self.context.retire(native.graph);
        }
    }

    /// The native graph, for its raw handles.
    pub(super) fn native(&mut self) -> Result<GraphHandle> {
        self.raw_handles_given = true;
        self.drop_stand_ins();
        self.prepare()?;
        let Some(native) = &self.native else {
            refuse!(
                Unsupported,
                "the graph is empty, or is replayed by the runtime: it has no raw handles"
            );
        };
        Ok(native.graph.get())
    }

    /// Queues one run on `stream`, which is of this context and is not capturing.
    pub(super) fn run(&mut self, stream: &Stream, origin: Origin) -> Result<()> {
        let arena = self.prepare()?;
        let (context, shared) = (&self.context, &self.context.0);
        let scratch = arena
            .iter()
            .map(|arena| &arena.storage)
            .chain(self.stand_ins.iter().map(|stand_in| &stand_in.storage));
        let scratch = scratch.map(|storage| (&**storage, Access::Write));
        let submit = || {
            shared.order.submit(
                stream.index(),
                self.tape.bindings.uses().chain(scratch),
                |stream| {
                    // SAFETY: all the nodes' memory was just declared, their arguments were checked when
                    // they were recorded or replaced, and `&mut self` makes this the only call on the graph.
                    unsafe {
                        self.stand_in_copies()
                            .try_for_each(|copy| shared.driver.submit(stream, &copy, origin))?;
                        match &self.native {
                            Some(native) => shared.driver.call(|b| {
                                graphs(b)?.launch_graph(native.graph.get(), stream, origin)
                            }),
                            None => self.tape.nodes.iter().try_for_each(|node| {
                                node.action.queue(context, stream, &self.args(node), node.origin)
                            }),
                        }
                    }
                },
            )
        };
        let queued = if self.native.is_some() { submit() } else { postponing(submit) };
        self.replays.add(shared.order.end(stream.index()));
        queued?;
        shared.counters.count_copies(self.copied());
        shared.counters.replays.fetch_add(1, Relaxed);
        Ok(())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.discard_native();
        // A closure may own what its queued work uses, such as a library's handle.
        if self.tape.has_foreign_work() {
            let (context, replays) = (self.context.clone(), std::mem::take(&mut self.replays));
            let tape = std::mem::take(&mut self.tape);
            when_no_stream_is_held(move || {
                context.0.order.drain(&replays);
                drop(tape);
            });
        }
    }
}
