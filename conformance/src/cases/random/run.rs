//! One program, run on the runtime and on the model side by side.

use super::functions::Defined;
use super::graphs::Captured;
use super::interop::Owner;
use super::launches::Kernels;
use super::model::{Effect, Formula, INITIAL_SCALARS, Memory, View};
use super::program::{Operands, SCALAR_SLOTS, STREAMS, Step};
use gangway_core::{Backend, Error, ErrorKind, Result};
use gangway_runtime::{
    BlockSlot, Context, Download, Event, GrowableTensor, Place, ScalarSlot, Stream, Tensor,
};
use std::fmt;

/// Adds a line to the program's text.
macro_rules! trace {
    ($run:expr, $($line:tt)+) => {{
        let indent = if $run.recorded.is_some() { "    " } else { "" };
        let line = format!("{indent}{}", format_args!($($line)+));
        $run.trace.push(line);
    }};
}
pub(super) use trace;

/// A tensor, and the same elements in the model.
#[derive(Clone)]
pub(super) struct Handle {
    pub(super) tensor: Tensor,
    pub(super) view: View,
}

impl Handle {
    /// `len` of its elements, from as near to `start` as they fit.
    pub(super) fn part(&self, start: usize, len: usize) -> Result<Self> {
        let start = start % (self.view.len - len + 1);
        let view = View { start: self.view.start + start, len, ..self.view };
        Ok(Self { tensor: self.tensor.rows(start..start + len)?, view })
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view.fmt(f)
    }
}

pub(super) struct Run<'a> {
    pub(super) context: &'a Context,
    /// A second context on the same device.
    pub(super) peer: &'a Context,
    pub(super) backend: &'a Backend,
    pub(super) kernels: &'a Kernels,
    pub(super) trace: &'a mut Vec<String>,
    pub(super) memory: Memory,
    /// The effects so far of the capture in progress.
    pub(super) recorded: Option<Vec<Effect>>,
    /// The first storage that the latest capture made.
    pub(super) first_recorded: usize,
    pub(super) streams: Vec<Stream>,
    pub(super) scalars: [ScalarSlot; SCALAR_SLOTS],
    /// It starts by copying the first row to the first.
    pub(super) block_slot: BlockSlot,
    pub(super) handles: Vec<Handle>,
    /// Each with a handle on its committed rows.
    pub(super) growables: Vec<(GrowableTensor, Handle)>,
    pub(super) events: Vec<Event>,
    pub(super) graphs: Vec<Captured>,
    pub(super) captures: usize,
    pub(super) functions: Vec<Defined>,
    pub(super) definitions: usize,
    /// Work only ever adds to it, so the order of that work does not matter.
    pub(super) counter: Handle,
    pub(super) owner: Option<Owner>,
    /// The pending downloads, each with its source and the values that it must give.
    pub(super) downloads: Vec<(Download<i32>, View, Vec<i32>)>,
    last_value: i32,
}

impl<'a> Run<'a> {
    pub(super) fn new(
        [context, peer]: &'a [Context; 2],
        backend: &'a Backend,
        kernels: &'a Kernels,
        trace: &'a mut Vec<String>,
    ) -> Result<Self> {
        let streams: Vec<_> = (0..STREAMS).map(|_| context.stream()).collect::<Result<_>>()?;
        let mut memory = Memory::default();
        let counter = Handle { tensor: streams[0].upload([1], &[0])?, view: memory.allocate(1) };
        trace.push(format!("{counter} = the counter"));
        Ok(Self {
            context,
            peer,
            backend,
            kernels,
            trace,
            memory,
            recorded: None,
            first_recorded: 0,
            streams,
            scalars: INITIAL_SCALARS.map(ScalarSlot::new),
            block_slot: BlockSlot::new(&[0], &[0])?,
            handles: Vec::new(),
            growables: Vec::new(),
            events: Vec::new(),
            graphs: Vec::new(),
            captures: 0,
            functions: Vec::new(),
            definitions: 0,
            counter,
            owner: None,
            downloads: Vec::new(),
            last_value: 100,
        })
    }

    /// Runs the steps, compares every tensor that is left, and checks that no memory stays in use.
    pub(super) fn all(mut self, steps: &[Step]) -> Result<()> {
        for step in steps {
            match step {
                Step::Queue(queued) => self.queue(queued),
                Step::Host { stream, action, operands } => self.eager(*stream, *action, operands),
                Step::Capture(capture) => self.capture(capture),
                Step::Graph(graph, action) => self.on_graph(*graph, action),
                Step::Define(function) => self.define(function),
                Step::Call { function, operands, visit } => {
                    self.call(*function, operands, visit.as_ref())
                }
                Step::Together { stream, visit, work } => self.together(*stream, visit, work),
                Step::Interop { stream, action, operands } => {
                    self.interop(*stream, *action, operands)
                }
            }?;
        }
        trace!(self, "read every tensor, then drop everything");
        for Handle { tensor, view } in self.handles.iter().chain([&self.counter]) {
            compare(*view, &tensor.to_vec()?, self.memory.read(*view))?;
        }
        for (download, view, expected) in std::mem::take(&mut self.downloads) {
            compare(view, &download.wait()?, &expected)?;
        }
        let (context, owner) = (self.context, self.owner.take());
        let memory = std::mem::take(&mut self.memory);
        drop(self);
        owner.map_or(Ok(()), |owner| owner.check(|view| memory.read(view)))?;
        context.synchronize()?;
        match context.live_blocks()[..] {
            [] => Ok(()),
            ref blocks => Err(difference(format!("expected no live memory, saw {blocks:?}"))),
        }
    }

    /// Values that the program has not used before, so that stale ones always show.
    pub(super) fn fresh_values(&mut self, len: usize) -> Vec<i32> {
        let first = self.last_value + 1;
        self.last_value += len as i32;
        (first..=self.last_value).collect()
    }

    /// The operands, from among the tensors in places that `suit`.
    pub(super) fn operands(
        &self,
        operands: &Operands,
        suits: impl Fn(Place) -> bool,
    ) -> Result<Option<[Handle; 2]>> {
        let usable = || self.handles.iter().filter(|handle| suits(handle.tensor.place()));
        let [Some(a), Some(b)] = operands.tensors.map(|choice| choice.among(usable())) else {
            return Ok(None);
        };
        let len = a.view.len.min(b.view.len).min(operands.len.unwrap_or(usize::MAX));
        Ok(Some([a.part(operands.starts[0], len)?, b.part(operands.starts[1], len)?]))
    }

    /// Gives the model an effect, now or at each replay.
    pub(super) fn effect(&mut self, formula: Formula, views: &[View]) {
        let effect = Effect::new(formula, views.to_vec());
        match &mut self.recorded {
            Some(effects) => effects.push(effect),
            None => self.memory.apply(&effect),
        }
    }
}

/// The runtime and the model disagree.
pub(super) fn difference(message: String) -> Error {
    Error::new(ErrorKind::Callback, message)
}

pub(super) fn compare(view: View, seen: &[i32], expected: &[i32]) -> Result<()> {
    match seen == expected {
        true => Ok(()),
        false => Err(difference(format!("in {view}, expected {expected:?}, saw {seen:?}"))),
    }
}

/// Checks that the runtime refuses a call when the model does, and for the same reason.
pub(super) fn agree<T>(seen: Result<T>, expected: Result<(), ErrorKind>) -> Result<()> {
    match (seen, expected) {
        (Ok(_), Ok(())) => Ok(()),
        (Err(error), Err(kind)) if error.kind() == kind => Ok(()),
        (Ok(_), Err(kind)) => Err(difference(format!("expected {kind:?}, saw success"))),
        (Err(error), expected) => Err(error.context(format_args!("expected {expected:?}, saw"))),
    }
}
