//! Capturing work once and replaying it.
//!
//! When a capture ends, its tape becomes a `Program`: `schedule` derives the edges, `scratch` places
//! the temporaries, and `executable` has the backend build a native graph.

mod arena;
mod blocks;
mod conflict;
mod dot;
mod executable;
mod graphed;
mod import;
mod input_copy;
mod milestones;
mod nested;
mod omission;
mod options;
mod own_tensor;
mod program;
mod rebind;
mod replace;
mod residency;
mod scalars;
mod schedule;
mod scratch;

pub use arena::PoolId;
pub(crate) use arena::SleepingScratch;
pub use dot::DotDetail;
pub use graphed::Graphed;
pub use import::{EndPointers, ImportedInput};
pub use options::{CaptureOptions, CaptureWarning, Execution, GraphBuilder};
pub use replace::{Matches, TensorSlot};

use crate::context::{CaptureMode, Effect, Reason, Restriction};
use crate::driver::{ForkSafe, graphs};
use crate::order::Audience;
use crate::refuse;
use crate::stream::Stream;
use crate::work::{MAX_NODES, Recorder, Untouched};
use gangway_core::{ByteSize, Capability, Error, ErrorKind, Origin, RawHandle, Result};
use options::Settings;
use program::Program;
use std::fmt;
use std::sync::Arc;

/// Work that was captured from a stream, and can be replayed at the cost of one launch.
///
/// A graph keeps alive all that it uses. Tensors that the capture made and that outlive it have
/// memory of their own; the rest are scratch in the graph's [pool](PoolId). Make one with
/// [`Stream::graph`].
///
/// ```
/// # let ctx = gangway::open("sim")?;
/// # let stream = ctx.stream()?;
/// let (x, total) = (stream.upload([1], &[5])?, stream.upload([1], &[0])?);
/// let (mut graph, ()) = stream.graph().capture(|s| s.add_assign(&total, &s.mul(&x, 2)?))?;
/// (0..3).try_for_each(|_| graph.replay())?;
/// assert_eq!(total.to_vec::<i32>()?, [30]);
/// # Ok::<(), gangway::Error>(())
/// ```
pub struct Graph {
    stream: Stream,
    settings: Settings,
    pool: PoolId,
    program: Option<Box<ForkSafe<Program>>>,
    warnings: Vec<CaptureWarning>,
}

impl Graph {
    /// The most nodes that a graph holds. Recording one more is refused.
    pub const MAX_NODES: usize = MAX_NODES;

    /// Records what `body` does on the stream that it is given, and runs none of it. An error or a
    /// panic abandons the capture.
    pub fn capture<T>(&mut self, body: impl FnOnce(&Stream) -> Result<T>) -> Result<T> {
        let capture = self.begin()?;
        let outputs = body(capture.stream())?;
        capture.end()?;
        Ok(outputs)
    }

    /// Starts recording the graph's stream, until the returned guard is ended or dropped.
    pub fn begin(&mut self) -> Result<Capture<'_>> {
        self.begin_with(CaptureOptions::new())
    }

    /// Like [`begin`](Self::begin), with settings that win over the graph's.
    pub fn begin_with(&mut self, options: CaptureOptions) -> Result<Capture<'_>> {
        self.begin_for(Audience::Everyone, options)
    }

    fn begin_for(&mut self, audience: Audience, options: CaptureOptions) -> Result<Capture<'_>> {
        let context = self.stream.context();
        context.check("begin", Effect::Other)?;
        if self.program.is_some() {
            refuse!(WrongState, "the graph has a capture already: `reset` it first");
        }
        let mode = options.mode.or(self.settings.mode).unwrap_or_default();
        let restriction = Restriction::new(context, Reason::Capture(mode));
        let recorder = Recorder::new(audience);
        recorder.enlist(&self.stream.0)?;
        self.warnings.clear();
        if let Some(graph) = self.settings.mode.filter(|&own| own != mode) {
            self.warn(CaptureWarning::ModeOverridden { graph, capture: mode });
        }
        let (pool, span) =
            (options.pool.unwrap_or(self.pool), tracing::debug_span!("capture", %mode));
        Ok(Capture { graph: self, recorder, mode, pool, span, _restriction: restriction })
    }

    /// Queues one run on the graph's stream, ordered with all other work on its tensors. The host
    /// can have a pinned tensor back once the nodes that use it have run.
    ///
    /// While that stream is being captured, the graph's nodes are recorded into the new graph, with
    /// the tensors and slot values that they have now. The two graphs are independent afterwards.
    #[track_caller]
    pub fn replay(&mut self) -> Result<()> {
        replay(&mut self.program, &self.stream, Origin::caller())
    }

    /// Like [`replay`](Self::replay), on another stream of the same context.
    #[track_caller]
    pub fn replay_on(&mut self, stream: &Stream) -> Result<()> {
        self.check_stream(stream)?;
        replay(&mut self.program, stream, Origin::caller())
    }

    /// Like [`replay`](Self::replay), with a promise as in [`Stream::launch_with_untouched`]. It
    /// holds for this run alone, and cannot be captured. The graph's copies and fills are ordered
    /// as usual.
    ///
    /// # Safety
    ///
    /// In this run, no kernel and no foreign work of the graph reads or writes what is `untouched`.
    #[track_caller]
    pub unsafe fn replay_with_untouched(&mut self, untouched: &Untouched) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { self.replay_on_with_untouched(&self.stream.clone(), untouched) }
    }

    /// Like [`replay_with_untouched`](Self::replay_with_untouched), on another stream of the same
    /// context.
    ///
    /// # Safety
    ///
    /// That of [`replay_with_untouched`](Self::replay_with_untouched).
    #[track_caller]
    pub unsafe fn replay_on_with_untouched(
        &mut self,
        stream: &Stream,
        untouched: &Untouched,
    ) -> Result<()> {
        self.check_stream(stream)?;
        stream.context().check("replay", Effect::Other)?;
        stream.check_not_capturing(
            "replay_with_untouched",
            "give the promise to the new graph's replays",
        )?;
        untouched.check_reachable(stream.context())?;
        // SAFETY: the contracts are the same.
        unsafe { self.program_mut()?.run_with_untouched(stream, Some(untouched), Origin::caller()) }
    }

    fn check_stream(&self, stream: &Stream) -> Result<()> {
        if stream.context() != self.stream.context() {
            refuse!(WrongPlace, "the stream is of another context than the graph");
        }
        Ok(())
    }

    /// Does now any building that the next replay would have to do. There is some after a
    /// replacement made ranges overlap, a larger graph joined the pool, or a change could not be
    /// patched, as a grid cannot on some backends.
    pub fn instantiate(&mut self) -> Result<()> {
        self.stream.context().check("instantiate", Effect::Other)?;
        self.program_mut()?.prepare().map(drop)
    }

    /// Forgets the capture and lets go of its memory, so that the graph can capture again.
    pub fn reset(&mut self) {
        self.program = None;
        self.warnings.clear();
    }

    /// Whether it has a capture to replay.
    pub fn is_captured(&self) -> bool {
        self.program.is_some()
    }

    /// The pool that its scratch is in.
    pub fn pool(&self) -> PoolId {
        self.pool
    }

    /// What was odd about the latest capture. Each is also logged through `tracing`.
    pub fn warnings(&self) -> &[CaptureWarning] {
        &self.warnings
    }

    /// How many nodes were recorded.
    pub fn node_count(&self) -> Result<usize> {
        Ok(self.program()?.steps.len())
    }

    /// How much scratch its temporaries need.
    pub fn scratch_size(&self) -> Result<ByteSize> {
        Ok(ByteSize::new(self.program()?.scratch_len))
    }

    /// Who runs its nodes.
    pub fn execution(&self) -> Result<Execution> {
        Ok(self.program()?.execution)
    }

    /// The driver's graph, such as a `CUgraph`, for inspection. It needs
    /// [`keep_graph`](GraphBuilder::keep_graph), and lasts as [`raw_executable`](Self::raw_executable) does.
    pub fn raw_graph(&mut self) -> Result<RawHandle> {
        let graph = self.native()?;
        if !self.settings.keep_graph {
            refuse!(WrongState, "the graph was not made with `keep_graph`");
        }
        // SAFETY: the graph is live, and `&mut self` makes this the only call on it.
        self.stream.context().driver().call(|backend| unsafe { graphs(backend)?.raw_graph(graph) })
    }

    /// The driver's executable, such as a `CUgraphExec`. It lasts until the graph is next changed
    /// or a larger graph joins its pool. The runtime does not order launches that bypass it.
    pub fn raw_executable(&mut self) -> Result<RawHandle> {
        let graph = self.native()?;
        // SAFETY: the graph is live, and `&mut self` makes this the only call on it.
        self.stream.context().driver().call(|b| unsafe { graphs(b)?.raw_executable(graph) })
    }

    fn native(&mut self) -> Result<gangway_core::GraphHandle> {
        self.instantiate()?;
        self.stream.context().require(Capability::RawGraphs, "raw graph handles")?;
        let stream = self.stream.clone();
        let program = self.program_mut()?;
        let native = program.native()?;
        // A launch that bypasses the runtime is not ordered after the filling of the tables.
        stream.0.refill_tables(&mut program.tape)?;
        stream.0.wait_for_tables(&program.tape)?;
        Ok(native)
    }

    fn program(&self) -> Result<&Program> {
        self.program.as_ref().map(|program| &***program).ok_or_else(not_captured)
    }

    fn program_mut(&mut self) -> Result<&mut Program> {
        self.program.as_mut().map(|program| &mut ***program).ok_or_else(not_captured)
    }

    fn warn(&mut self, warning: CaptureWarning) {
        tracing::warn!("{warning}");
        self.warnings.push(warning);
    }
}

fn not_captured() -> Error {
    Error::new(ErrorKind::WrongState, "the graph has no capture: it was never made, or was reset")
}

fn replay(
    program: &mut Option<Box<ForkSafe<Program>>>,
    stream: &Stream,
    origin: Origin,
) -> Result<()> {
    stream.context().check("replay", Effect::Other)?;
    let program = program.as_mut().ok_or_else(not_captured)?;
    match stream.0.recorder() {
        Some(recorder) => program.record(stream, &recorder, origin),
        None => program.run(stream, origin),
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut graph = f.debug_struct("Graph");
        graph
            .field("nodes", &self.node_count().ok())
            .field("pool", &self.pool)
            .finish_non_exhaustive()
    }
}

/// A capture in progress. Dropping it abandons the capture, and leaves no partial graph.
///
/// Its [mode](CaptureMode) binds the thread that began it, so it cannot move to another:
///
/// ```compile_fail,E0277
/// fn send<T: Send>() {}
/// send::<gangway_runtime::Capture<'_>>();
/// ```
#[must_use = "dropping it abandons the capture"]
pub struct Capture<'g> {
    graph: &'g mut Graph,
    recorder: Arc<Recorder>,
    mode: CaptureMode,
    pool: PoolId,
    span: tracing::Span,
    _restriction: Restriction,
}

impl Capture<'_> {
    /// The stream that is being recorded.
    pub fn stream(&self) -> &Stream {
        &self.graph.stream
    }

    /// The mode that is in force.
    pub fn mode(&self) -> CaptureMode {
        self.mode
    }

    /// Ends the capture and builds the graph. Of the tensors that the capture made, those that are
    /// still held get memory of their own, so drop the temporaries first.
    pub fn end(self) -> Result<()> {
        let _span = self.span.enter();
        let context = self.graph.stream.context().clone();
        context.check("end", Effect::Other)?;
        let tape = self.recorder.close().ok_or_else(not_captured)?;
        if tape.nodes.is_empty() {
            self.graph.warn(CaptureWarning::Empty);
        }
        let program = Program::new(&context, tape, self.graph.settings, self.pool)?;
        let program = Box::new(ForkSafe::new(&**context.driver(), program));
        (self.graph.program, self.graph.pool) = (Some(program), self.pool);
        context.counts().graphs.captures += 1;
        Ok(())
    }
}

impl Drop for Capture<'_> {
    fn drop(&mut self) {
        if self.graph.stream.context().driver().check_process().is_ok() {
            self.recorder.close();
        }
    }
}

impl fmt::Debug for Capture<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Capture").field("mode", &self.mode).finish_non_exhaustive()
    }
}
