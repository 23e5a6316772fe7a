//! A finished capture, and the running of it.

use super::arena::{Arena, Member, ScratchPools};
use super::executable::Executable;
use super::options::{Execution, Settings};
use super::schedule::{Step, schedule};
use super::{PoolId, milestones, scratch};
use crate::context::{Context, Effect, Epoch};
use crate::stream::Stream;
use crate::unique_id;
use crate::work::{Home, Op, Outdated, Replay, Tape, Untouched};
use gangway_core::{Capability, Error, ErrorKind, GraphHandle, Origin, Result};

pub(super) struct Program {
    pub(super) id: u64,
    pub(super) executable: Executable,
    pub(super) tape: Tape,
    pub(super) steps: Vec<Step>,
    pub(super) execution: Execution,
    /// Whether it was made with [`serial`](super::GraphBuilder::serial).
    pub(super) is_serial: bool,
    /// How many nodes may run at once.
    width: u32,
    pub(super) scratch_len: usize,
    pool: Member,
    /// The arena that the scratch views' regions are in.
    arena: Option<u64>,
    /// When the other views' regions were last looked up: the epoch, and a [`unique_id`].
    pub(super) located_in: Option<Epoch>,
    pub(super) located_at: u64,
    /// The user may launch the native graph directly, so it must need nothing from the runtime.
    pub(super) raw_handles_given: bool,
    pub(super) context: Context,
}

impl Program {
    pub(super) fn new(
        context: &Context,
        mut tape: Tape,
        settings: Settings,
        pool: PoolId,
    ) -> Result<Self> {
        let can_be_node = |op: &Op<'_, _>| match op {
            Op::Foreign { .. } => context.supports(Capability::ForeignCapture),
            Op::CopyRows(copy) => context.supports(copy.rows.capability()),
            _ => true,
        };
        let can_be_native = context.driver().has_native_graphs()
            && tape.nodes.iter().all(|node| can_be_node(&node.op));
        let execution = match (settings.execution, can_be_native) {
            (Some(Execution::Native), false) => {
                return Err(Error::unsupported("running this graph natively"));
            }
            (Some(execution), _) => execution,
            (None, true) => Execution::Native,
            (None, false) => Execution::Emulated,
        };
        if execution == Execution::Emulated && tape.nodes.iter().any(|it| it.op.import().is_some())
        {
            return Err(Error::unsupported("emulating an imported graph"));
        }
        let limits = &context.info().limits;
        let is_serial = settings.serial || execution == Execution::Emulated;
        let width = if is_serial { 1 } else { limits.max_graph_width };
        let steps = schedule(&tape, width);
        let scratch_len = scratch::lay_out(&mut tape.bindings, &steps, limits.alignment.get())?;
        let located_at = unique_id();
        for id in 0..tape.bindings.views.len() {
            let view = &tape.bindings.views[id];
            if let Some(bound) = tape.bindings.bound(view.at.home) {
                if view.fixed_by.is_some() {
                    bound.storage.fix_address();
                }
                let region = bound.storage.region()?.part(view.at.offset, view.len);
                tape.bindings.views[id].region = Some(region);
            }
        }
        if execution == Execution::Emulated || context.supports(Capability::GraphEvents) {
            tape.milestones = milestones::choose(&tape);
        }
        let origin = tape.nodes.first().map_or(Origin::caller(), |node| node.origin);
        let mut program = Self {
            id: unique_id(),
            executable: Executable::new(context, &tape),
            tape,
            steps,
            execution,
            is_serial: settings.serial,
            width,
            scratch_len,
            pool: ScratchPools::join(context, pool, scratch_len, origin),
            arena: None,
            located_in: None,
            located_at,
            raw_handles_given: false,
            context: context.clone(),
        };
        let replaced = if scratch_len > 0 { program.pool.arena(context)?.1 } else { None };
        // Rows need to be committed only by the time of a replay, which then builds the graph.
        if let Err(error) = program.prepare()
            && error.kind() != ErrorKind::Uncommitted
        {
            program.pool.withdraw(context, replaced);
            return Err(error);
        }
        Ok(program)
    }

    /// Makes the program ready to run for as long as the returned arena is held.
    pub(super) fn prepare(&mut self) -> Result<Option<Arena>> {
        self.follow_memory()?;
        let arena = self.enter_arena()?;
        let is_native = self.execution == Execution::Native && !self.steps.is_empty();
        if is_native && self.executable.native().is_none() {
            let context = self.context.clone();
            let _held = context.hold_epoch();
            self.follow_memory()?;
            // SAFETY: the tape and the arena hold every node's memory, and the steps are the tape's.
            unsafe { self.executable.instantiate(&self.tape, &self.steps) }?;
        }
        Ok(arena)
    }

    /// Points the scratch views at the pool's arena, which moves when a larger graph joins.
    fn enter_arena(&mut self) -> Result<Option<Arena>> {
        if self.scratch_len == 0 {
            return Ok(None);
        }
        let (arena, _) = self.pool.arena(&self.context)?;
        if self.arena != Some(arena.id) {
            let region = arena.storage.region()?;
            let scratch =
                self.tape.bindings.views.iter_mut().filter(|v| v.at.home == Home::Scratch);
            scratch.for_each(|view| view.region = Some(region.part(view.at.offset, view.len)));
            self.arena = Some(arena.id);
            self.tape.stale_tables.extend(&self.tape.table_nodes);
            self.executable.discard();
        }
        Ok(Some(arena))
    }

    /// Tells the native graph that these nodes' operands have changed, though not in their lengths
    /// or places. The memory that they had is still alive.
    pub(super) fn patch(&mut self, nodes: &[u32]) -> Result<()> {
        let context = self.context.for_this_thread().clone();
        let _held = context.hold_epoch();
        if !self.can_patch() {
            self.executable.discard();
            return Ok(());
        }
        let patched = self.enter_arena().and_then(|_arena| {
            // SAFETY: the tape and the arena hold the new memory, and the caller holds the old.
            unsafe { self.executable.patch(&self.tape, nodes) }
        });
        // The caller undoes its change, and what comes back may never have been checked.
        patched.inspect_err(|_| self.tape.epoch = None)
    }

    /// Derives the edges again, after a replacement made ranges overlap that did not.
    pub(super) fn reschedule(&mut self) {
        if self.execution == Execution::Native {
            self.steps = schedule(&self.tape, self.width);
            self.drop_input_copies();
            self.executable.discard();
        }
    }

    /// The native graph, for its raw handles.
    pub(super) fn native(&mut self) -> Result<GraphHandle> {
        if self.execution != Execution::Native || self.steps.is_empty() {
            return Err(no_raw_handles());
        }
        self.raw_handles_given = true;
        self.pool.fix();
        self.follow_memory()?;
        self.tape.bindings.all_bound().for_each(|bound| bound.storage.fix_address());
        self.drop_input_copies();
        self.drop_milestones();
        self.prepare()?;
        self.executable.native().ok_or_else(no_raw_handles)
    }

    /// Makes each run keep its host memory until it ends.
    fn drop_milestones(&mut self) {
        if !std::mem::take(&mut self.tape.milestones).is_empty() {
            self.executable.discard();
        }
    }

    /// Queues one run on `stream`, which is of this context.
    pub(super) fn run(&mut self, stream: &Stream, origin: Origin) -> Result<()> {
        // SAFETY: there is no promise.
        unsafe { self.run_with_untouched(stream, None, origin) }
    }

    /// # Safety
    ///
    /// In this run, no kernel and no foreign work touches what is `untouched`.
    pub(super) unsafe fn run_with_untouched(
        &mut self,
        stream: &Stream,
        untouched: Option<&Untouched>,
        origin: Origin,
    ) -> Result<()> {
        let _span = tracing::trace_span!("replay").entered();
        self.context.check("replay", Effect::RunsEagerly)?;
        let arena = self.prepare()?;
        stream.0.refill_tables(&mut self.tape)?;
        let events = match self.executable.renew_events(&self.tape, stream.0.index) {
            // A backend may refuse any patch.
            Err(error)
                if error.kind() == ErrorKind::Unsupported && !self.tape.milestones.is_empty() =>
            {
                self.drop_milestones();
                // SAFETY: the contracts are the same.
                return unsafe { self.run_with_untouched(stream, untouched, origin) };
            }
            events => events?,
        };
        let (native, scratch) = (self.executable.native(), arena.as_ref().map(|it| &**it.storage));
        let replay =
            Op::Replay(Replay { tape: &self.tape, native, events: &events, scratch, untouched });
        // SAFETY: the program is prepared, and each node was checked when it was recorded or replaced.
        // The caller vouches for the promise.
        let queued = unsafe { stream.0.submit(&replay, None, origin) };
        // Even a replay that failed may have queued some of its nodes.
        self.executable.note_replay(self.context.tracker().end(stream.0.index));
        match queued {
            // SAFETY: the contracts are the same.
            Err(error) if error.detail::<Outdated>().is_some() => unsafe {
                self.run_with_untouched(stream, untouched, origin)
            },
            queued => queued,
        }
    }
}

fn no_raw_handles() -> Error {
    let message = "the graph is empty, or is replayed by the runtime: it has no raw handles";
    Error::new(ErrorKind::Unsupported, message)
}
