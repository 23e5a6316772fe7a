//! A function that captures itself.

use super::own_tensor::OwnTensor;
use super::{CaptureOptions, Graph, PoolId, TensorSlot};
use crate::context::Effect;
use crate::order::Audience;
use crate::refuse;
use crate::storage::{Maker, Place};
use crate::stream::Stream;
use crate::sync::ThreadKey;
use crate::tensor::{Nested, Signature, Tensor, for_each_tensor, tensors_of};
use crate::work::ViewId;
use gangway_core::{DType, Origin, Result};
use rustc_hash::FxHashMap;
use std::fmt;
use std::num::NonZeroUsize;

const DEFAULT_CAPACITY: usize = 8;

/// So many graphs are dropped for want of room before that is taken to be a habit.
const EVICTIONS_TO_WARN: usize = 8;

type Body<'f, A, O> = dyn FnMut(&Stream, &A) -> Result<O> + Send + Sync + 'f;

/// A function over tensors that runs as a graph.
///
/// The first [call](Self::call) with each signature captures the body; later ones replace the
/// arguments and replay. A signature is the tensors' shapes, types and places, with the value of
/// every other argument. The graphs share one pool of scratch, and each holds the tensors of its
/// latest call.
///
/// ```
/// # let ctx = gangway::open("sim")?;
/// # let stream = ctx.stream()?;
/// let weight = stream.upload([2], &[10, 100])?;
/// let mut scale = stream.graphed(|s, x: &gangway::Tensor| s.mul(x, &weight));
/// for n in 1..=3 {
///     let y = scale.call(&mut ctx.pinned_from([2], &[n, n])?)?;
///     assert_eq!(y.to_vec::<i32>()?, [10 * n, 100 * n]);
/// }
/// assert_eq!(ctx.stats().graphs.captures, 1);
/// # Ok::<(), gangway::Error>(())
/// ```
pub struct Graphed<'f, A, O> {
    stream: Stream,
    body: Box<Body<'f, A, O>>,
    pool: PoolId,
    capacity: usize,
    /// How many graphs calls have dropped for want of room.
    evictions: usize,
    /// The most recently used is last.
    entries: Vec<Entry<O>>,
}

struct Entry<O> {
    signature: Signature,
    graph: Graph,
    /// One for each argument, and then one for each of `own`.
    slots: Vec<TensorSlot>,
    own: Vec<OwnTensor>,
    /// Whether a later call could have results of its own without running the body.
    is_reusable: bool,
    /// What the body returned, with an [`Output`] for each tensor that was taken out of it.
    template: O,
    outputs: Vec<Output>,
}

enum Output {
    /// A view of what slot `index` is bound to. `layout` has its shape, type and offset in that.
    View { index: usize, layout: Tensor },
    /// A tensor that is the same at every call.
    Other(Tensor),
}

impl Stream {
    /// Wraps `body` so that calling it replays a graph. It keeps the 8 graphs used last.
    pub fn graphed<'f, A: Nested + Clone, O: Nested + Clone>(
        &self,
        body: impl FnMut(&Stream, &A) -> Result<O> + Send + Sync + 'f,
    ) -> Graphed<'f, A, O> {
        let (stream, body, pool) = (self.clone(), Box::new(body), PoolId::fresh());
        Graphed {
            stream,
            body,
            pool,
            capacity: DEFAULT_CAPACITY,
            evictions: 0,
            entries: Vec::new(),
        }
    }
}

impl<A: Nested + Clone, O: Nested + Clone> Graphed<'_, A, O> {
    /// Keeps so many graphs at most.
    #[must_use]
    pub fn with_capacity(mut self, capacity: NonZeroUsize) -> Self {
        self.capacity = capacity.get();
        self.evict();
        self
    }

    /// Shares scratch with the other graphs and graphed functions of `pool`. Graphs that it has in
    /// another pool are dropped.
    #[must_use]
    pub fn with_pool(mut self, pool: PoolId) -> Self {
        self.entries.retain(|entry| entry.graph.pool() == pool);
        Self { pool, ..self }
    }

    /// The pool that its graphs' scratch is in.
    pub fn pool(&self) -> PoolId {
        self.pool
    }

    /// How many graphs it has now.
    pub fn cached(&self) -> usize {
        self.entries.len()
    }

    /// [Moves](Stream::move_pinned) the pinned arguments, and queues one run.
    ///
    /// A result that the body made and did not keep is never written by a later call while the caller holds it.
    /// Inside another capture of the stream, the body is simply recorded into that.
    ///
    /// Only this thread's work is recorded. For other threads the stream stays eager, so the body
    /// must not hand its work to them.
    #[track_caller]
    pub fn call(&mut self, args: &mut A) -> Result<O> {
        self.stream.context().check("call", Effect::Other)?;
        self.stream.move_pinned(args)?;
        if self.stream.is_capturing() {
            return (self.body)(&self.stream, args);
        }
        let tensors = tensors_of(args);
        if let Some(tensor) = tensors.iter().find(|tensor| tensor.place() == Place::Pageable) {
            refuse!(WrongPlace, "a graphed function cannot take {tensor:?}: pin it first");
        }
        let signature = Signature::of(args);
        let mut entry = match self.entries.iter().rposition(|entry| entry.signature == signature) {
            Some(index) => self.entries.remove(index),
            None => self.capture(signature, args.clone())?,
        };
        let outcome = match self.stream.is_capturing() {
            false => entry.run(&self.stream, tensors),
            true => entry.run_beside(&self.stream, tensors),
        };
        self.entries.extend(entry.is_reusable.then_some(entry));
        if self.entries.len() > self.capacity {
            self.note_eviction();
        }
        self.evict();
        outcome
    }

    #[track_caller]
    fn note_eviction(&mut self) {
        self.evictions = self.evictions.saturating_add(1);
        if self.evictions == EVICTIONS_TO_WARN {
            tracing::warn!(
                "the graphed function called at {} keeps running out of its {} cached graphs, and \
                 captures again each time: raise `with_capacity`, or call it with fewer signatures",
                Origin::caller(),
                self.capacity
            );
        }
    }

    fn evict(&mut self) {
        self.entries.drain(..self.entries.len().saturating_sub(self.capacity));
    }

    fn capture(&mut self, signature: Signature, mut args: A) -> Result<Entry<O>> {
        let mut graph = self.stream.graph().replaceable().pool(self.pool).build();
        let capture =
            graph.begin_for(Audience::Only(ThreadKey::current()), CaptureOptions::new())?;
        let (capture_id, maker) = (capture.recorder.id, Maker::new(capture.recorder.id));
        // Aliases tell the arguments apart even where they are one tensor, or one that the body also
        // reaches by itself.
        for_each_tensor(&mut args, |tensor| *tensor = tensor.alias());
        let tensors = tensors_of(&mut args);
        let mut positions: FxHashMap<_, _> = tensors.iter().map(Tensor::name).zip(0..).collect();
        let mut template = (self.body)(&self.stream, &args)?;
        drop(maker);
        capture.end()?;
        let program = graph.program()?;

        let mut views = vec![Vec::new(); tensors.len()];
        for (id, view) in (0..).map(ViewId).zip(&program.tape.bindings.views) {
            if let Some(&index) = positions.get(&view.name) {
                views[index].push(id);
            }
        }
        let slot = |(tensor, views)| TensorSlot::new(program, tensor, views);
        let mut slots = tensors.iter().zip(views).map(slot).collect::<Result<Vec<_>>>()?;

        let (nothing, mut returned) = (Tensor::zeros([0], DType::U8)?, Vec::new());
        for_each_tensor(&mut template, |it| returned.push(std::mem::replace(it, nothing.clone())));
        let own = OwnTensor::find(program, capture_id, &returned);
        let (is_reusable, own) = (own.is_some(), own.unwrap_or_default());
        for OwnTensor { latest, .. } in &own {
            positions.insert(latest.name(), slots.len());
            slots.push(program.slot(latest)?);
        }
        let output = |tensor: Tensor| {
            let Some(&index) = positions.get(&tensor.name()) else { return Output::Other(tensor) };
            // `run` refuses the offset of a view that starts before its argument.
            let offset = tensor.offset.wrapping_sub(tensors.get(index).map_or(0, |it| it.offset));
            Output::View { index, layout: tensor.moved_to(nothing.storage().clone(), offset) }
        };
        let outputs = returned.into_iter().map(output).collect();
        Ok(Entry { signature, graph, slots, own, is_reusable, template, outputs })
    }
}

impl<O: Nested + Clone> Entry<O> {
    /// Runs in `stream`'s order, though another thread has begun to capture it during this call.
    #[track_caller]
    fn run_beside(&mut self, stream: &Stream, arguments: Vec<Tensor>) -> Result<O> {
        let (side, tracker) = (stream.context().stream()?, stream.context().tracker());
        tracker.order_after(side.0.index, tracker.end_with_unseen(stream.0.index))?;
        let results = self.run(&side, arguments)?;
        // The run is queued, so the call has succeeded. Its tensors are ordered even if this fails.
        _ = tracker.order_after(stream.0.index, tracker.end(side.0.index));
        Ok(results)
    }

    /// `bound` starts as the arguments.
    #[track_caller]
    fn run(&mut self, stream: &Stream, mut bound: Vec<Tensor>) -> Result<O> {
        let arguments = bound.len();
        if arguments + self.own.len() != self.slots.len() {
            refuse!(InvalidArgument, "the arguments' `Nested::visit` is not the same each time");
        }
        for (own, slot) in self.own.iter().zip(&self.slots[arguments..]) {
            bound.push(own.next(stream, !slot.views.is_empty())?);
        }
        let (program, mut moves) = (self.graph.program_mut()?, Vec::new());
        for (slot, tensor) in self.slots.iter().zip(&bound) {
            slot.bind(program, tensor, &mut moves)?;
        }
        program.rebind(moves)?;
        self.own.iter_mut().zip(&bound[arguments..]).for_each(|(own, it)| own.latest = it.clone());

        let outputs = self.outputs.iter().map(|output| match *output {
            Output::View { index, ref layout } if index < arguments => {
                bound[index].view_bytes(layout.offset(), layout.shape(), layout.dtype())
            }
            Output::View { index, ref layout } => {
                Ok(layout.moved_to(bound[index].storage().clone(), layout.offset))
            }
            Output::Other(ref tensor) => Ok(tensor.clone()),
        });
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?.into_iter();
        self.graph.program_mut()?.run(stream, Origin::caller())?;
        let mut returned = self.template.clone();
        for_each_tensor(&mut returned, |tensor| _ = outputs.next().map(|output| *tensor = output));
        Ok(returned)
    }
}

impl<A, O> fmt::Debug for Graphed<'_, A, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graphed").field("cached", &self.entries.len()).finish_non_exhaustive()
    }
}
