//! The tensors and the graph that a job works on, and a model of them.

use gangway_core::{Backend, DType, Result};
use gangway_runtime::{Context, Execution, Graph, PoolId, ScalarSlot, Stream, Tensor};

// The scene's tensors, by index. `A` to `E` are on the device.
pub(super) const A: usize = 0;
pub(super) const B: usize = 1;
pub(super) const C: usize = 2;
pub(super) const D: usize = 3;
pub(super) const E: usize = 4;
pub(super) const PINNED_IN: usize = 5;
pub(super) const PINNED_OUT: usize = 6;
pub(super) const PAGEABLE: usize = 7;

pub(super) const LEN: usize = 4;
pub(super) const POOL: PoolId = PoolId::chosen(0);

/// What the scene should hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Model {
    pub(super) values: Vec<Vec<i32>>,
    /// The tensor that the graph reads.
    pub(super) input: usize,
    /// The value of the graph's scalar slot.
    pub(super) scalar: i32,
    /// To how many elements of its input the graph adds one, on their way to its output.
    pub(super) counted: usize,
    /// By how many elements the graph rotates its input to the left, on the same way.
    pub(super) rotation: usize,
}

impl Model {
    pub(super) fn copy(&mut self, to: usize, from: usize) {
        self.values[to] = self.values[from].clone();
    }

    pub(super) fn fill(&mut self, to: usize, value: i32) {
        self.values[to].fill(value);
    }

    pub(super) fn add(&mut self, to: usize, value: i32) {
        self.values[to].iter_mut().for_each(|element| *element += value);
    }

    /// Adds a copy of a tensor to the scene.
    pub(super) fn push_copy(&mut self, of: usize) {
        self.values.push(self.values[of].clone());
    }

    pub(super) fn replay(&mut self) {
        self.fill(D, self.scalar);
        self.copy(PINNED_OUT, self.input);
        self.values[PINNED_OUT].rotate_left(self.rotation);
        self.values[PINNED_OUT][..self.counted].iter_mut().for_each(|element| *element += 1);
        self.values.swap(B, C);
    }
}

pub(super) struct Scene {
    pub(super) backend: Backend,
    pub(super) ctx: Context,
    pub(super) stream: Stream,
    pub(super) side: Stream,
    /// A job adds those that it makes.
    pub(super) tensors: Vec<Tensor>,
    /// It ends by swapping two tensors, so a replay too many shows, and so does one cut short.
    /// It has scratch in [`POOL`].
    pub(super) graph: Graph,
    pub(super) scalar: ScalarSlot,
}

impl Scene {
    /// The tensors are still being written on the side stream, so that work has to wait for them.
    pub(super) fn new(backend: Backend) -> Result<(Self, Model)> {
        let ctx = Context::new(backend.clone())?;
        let (stream, side) = (ctx.stream()?, ctx.stream()?);
        let values: Vec<Vec<i32>> =
            (1..=8).map(|tensor| (100 * tensor..).take(LEN).collect()).collect();
        let tensor = |(index, values): (usize, &Vec<i32>)| match index {
            PINNED_IN | PINNED_OUT => ctx.pinned_from([LEN], values),
            PAGEABLE => Tensor::from_vec([LEN], values.clone()),
            _ => side.upload([LEN], values),
        };
        let tensors = values.iter().enumerate().map(tensor).collect::<Result<Vec<_>>>()?;
        let (graph, scalar) = (stream.graph().build(), ScalarSlot::new(-1));
        let mut scene = Self { backend, ctx, stream, side, tensors, graph, scalar };
        scene.graph = scene.capture(None, LEN, Stream::copy)?;
        Ok((scene, Model { values, input: A, scalar: -1, counted: 0, rotation: 0 }))
    }

    /// A graph that does [`Model::replay`] from `A`, with a temporary of `scratch` elements.
    /// `read_input` copies its second tensor to its first.
    pub(super) fn capture(
        &self,
        execution: Option<Execution>,
        scratch: usize,
        read_input: impl Fn(&Stream, &Tensor, &Tensor) -> Result<()>,
    ) -> Result<Graph> {
        let (t, builder) = (&self.tensors, self.stream.graph().replaceable().pool(POOL));
        let builder = execution.into_iter().fold(builder, |it, chosen| it.execution(chosen));
        let captured = builder.capture(|s| {
            let temporary = s.empty([scratch], DType::I32)?.rows(..LEN)?;
            s.fill(&t[D], &self.scalar)?;
            read_input(s, &temporary, &t[A])?;
            s.copy(&t[PINNED_OUT], &temporary)?;
            s.copy(&temporary, &t[C])?;
            s.copy(&t[C], &t[B])?;
            s.copy(&t[B], &temporary)
        });
        Ok(captured?.0)
    }

    pub(super) fn read(&self) -> Result<Vec<Vec<i32>>> {
        self.tensors.iter().map(Tensor::to_vec).collect()
    }
}
