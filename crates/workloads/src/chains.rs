//! Chains of one small kernel: launched, replayed, and replayed with a new input.

use crate::{Workload, expect_same, random_words, timed};
use gangway::kernel::ImageFormat;
use gangway::{
    Context, DType, Error, ErrorKind, Kernel, KernelSpec, LaunchConfig, Param, Result, Stream,
    Tensor, args,
};

/// The name of [`Step`]'s kernel.
pub const STEP_NAME: &str = "bench_step";
/// [`Step`] for CUDA, so that every side runs the same code. It takes `total`, `x` and their length
/// as a `u32`, and needs a thread for each element.
pub const STEP_PTX: &str = include_str!("step.ptx");

/// `total[i] = total[i] * 3 + x[i]`, whose result shows a launch that was lost or given a stale input.
#[derive(Clone, Debug)]
pub struct Step(Kernel);

/// What a [`Step`] is built from on CUDA. Other backends have only the portable body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// [`STEP_PTX`].
    Prebuilt,
    /// The portable body, which needs NVRTC.
    Portable,
}

impl Step {
    /// Loads it, with its prebuilt PTX.
    pub fn load(ctx: &Context) -> Result<Self> {
        ctx.load_kernel(&Self::spec(Body::Prebuilt)).map(Self)
    }

    /// Its signature and its bodies.
    pub fn spec(body: Body) -> KernelSpec {
        let params = [
            Param::read_write("total", DType::U32),
            Param::read("x", DType::U32),
            Param::scalar("n", DType::U32),
        ];
        let spec = KernelSpec::new(STEP_NAME, params)
            .portable("GW_FOR_EACH(i, n) total[i] = total[i] * 3u + x[i];")
            .host(|call| {
                let (total, x) = (call.buffer::<u32>("total")?, call.buffer::<u32>("x")?);
                for i in 0..call.scalar::<u32>("n")? as usize {
                    total.set(i, total.get(i).wrapping_mul(3).wrapping_add(x.get(i)));
                }
                Ok(())
            });
        match body {
            // SAFETY: the image is whole PTX.
            Body::Prebuilt => unsafe { spec.image(ImageFormat::Ptx, STEP_PTX.as_bytes()) },
            Body::Portable => spec,
        }
    }

    /// Runs it over two tensors of one length.
    #[inline]
    pub fn launch(&self, stream: &Stream, total: &Tensor, x: &Tensor) -> Result<()> {
        let len = total.len();
        let Some(n) = u32::try_from(len).ok().filter(|_| x.len() == len) else {
            return Err(Error::new(ErrorKind::WrongShape, "a step takes tensors of one length"));
        };
        // SAFETY: each body touches the first `n` elements, which both tensors have.
        unsafe { stream.launch(&self.0, LaunchConfig::for_elements(len), args![total, x, n]) }
    }
}

/// How the kernels get to the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feed {
    /// One by one.
    Eager,
    /// As a graph.
    Replay,
    /// As a graph whose input changes each time.
    Replace,
    /// The same, and each replay is waited for.
    ReplaceAndWait,
}

/// Independent chains of [`Step`]s. Each has a total of its own, and all read one input.
#[derive(Clone, Copy, Debug)]
pub struct Chains {
    /// The number of chains.
    pub count: usize,
    /// The kernels in each.
    pub depth: usize,
    /// The elements of each tensor.
    pub len: usize,
    /// How they run.
    pub feed: Feed,
    /// What their kernel is built from.
    pub body: Body,
}

impl Chains {
    /// The chain of each kernel, in the order of launching.
    pub fn order(self) -> impl Iterator<Item = usize> {
        (0..self.depth).flat_map(move |_| 0..self.count)
    }

    /// Whether the input changes between runs.
    pub fn replaces(self) -> bool {
        matches!(self.feed, Feed::Replace | Feed::ReplaceAndWait)
    }

    pub(crate) fn workload(self, ctx: &Context) -> Result<Workload<'static>> {
        // A machine with a driver and no compiler still runs the other rows.
        let step = ctx.load_kernel(&Step::spec(self.body)).map_err(|error| match error.kind() {
            ErrorKind::DriverUnavailable => Error::with_detail(ErrorKind::Unsupported, error),
            _ => error,
        });
        let (stream, step, model) = (ctx.stream()?, Step(step?), Model::new(self));
        let upload = |all: &[Vec<u32>]| {
            all.iter().map(|words| stream.upload([self.len], words)).collect::<Result<Vec<_>>>()
        };
        let (totals, inputs) = (upload(&model.starts)?, upload(&model.inputs)?);
        let mut graph =
            if self.replaces() { stream.graph().replaceable() } else { stream.graph() }.build();
        if self.feed != Feed::Eager {
            graph.capture(|s| {
                self.order().try_for_each(|chain| step.launch(s, &totals[chain], &inputs[0]))
            })?;
        }
        Ok(Workload::new(
            (model, totals),
            move |(model, totals), repeats| {
                let work = |run| match self.feed {
                    Feed::Eager => step.launch(&stream, &totals[0], &inputs[0]),
                    Feed::Replay => graph.replay(),
                    Feed::Replace | Feed::ReplaceAndWait => {
                        let new = model.input(run);
                        graph.replace(&[(&inputs[1 - new], &inputs[new])])?;
                        graph.replay()?;
                        if self.feed == Feed::Replace { Ok(()) } else { stream.synchronize() }
                    }
                };
                timed(repeats, work, || stream.synchronize()).inspect(|_| model.advance(repeats))
            },
            |(model, totals)| model.check(|chain| totals[chain].to_vec()),
        ))
    }
}

/// The data of some [`Chains`], and what their totals should have become.
#[derive(Debug)]
pub struct Model {
    /// The first value of each total.
    pub starts: Vec<Vec<u32>>,
    /// The input that is captured, and the one that alternates with it.
    pub inputs: [Vec<u32>; 2],
    chains: Chains,
    runs: usize,
    /// A total is a weighted sum of the two inputs and its start, so no element need be followed.
    weights: [u32; 3],
}

impl Model {
    /// Before the first run.
    pub fn new(chains: Chains) -> Self {
        let words = |seed| random_words(chains.len, seed as u64);
        let starts = (2..2 + chains.count).map(words).collect();
        Self { starts, inputs: [0, 1].map(words), chains, runs: 0, weights: [0, 0, 1] }
    }

    /// Which input is read by a run, counted from the last [`advance`](Self::advance).
    #[inline]
    pub fn input(&self, run: usize) -> usize {
        if self.chains.replaces() { (self.runs + run + 1) % 2 } else { 0 }
    }

    /// Takes note of so many runs.
    pub fn advance(&mut self, runs: usize) {
        for run in 0..runs {
            let input = self.input(run);
            for _ in 0..self.chains.depth {
                self.weights = self.weights.map(|weight| weight.wrapping_mul(3));
                self.weights[input] = self.weights[input].wrapping_add(1);
            }
        }
        self.runs += runs;
    }

    /// Checks the total of each chain, which `read` fetches.
    pub fn check(&self, mut read: impl FnMut(usize) -> Result<Vec<u32>>) -> Result<()> {
        self.starts.iter().enumerate().try_for_each(|(chain, start)| {
            let total = |i: usize| {
                let terms = [self.inputs[0][i], self.inputs[1][i], start[i]].into_iter();
                let weighted = terms.zip(self.weights).map(|(term, by)| term.wrapping_mul(by));
                weighted.fold(0, u32::wrapping_add)
            };
            expect_same(&read(chain)?, &(0..start.len()).map(total).collect::<Vec<_>>())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    #[rstest]
    #[case::right(&[1, 1, 0, 0], true)]
    #[case::stale_input(&[1, 1, 1, 1], false)]
    #[case::lost_launch(&[1, 1, 0], false)]
    fn the_model_accepts_only_the_launches_that_were_due(
        #[case] inputs: &[usize],
        #[case] accepted: bool,
    ) {
        let mut model = Model::new(Chains {
            count: 1,
            depth: 2,
            len: 1,
            feed: Feed::Replace,
            body: Body::Prebuilt,
        });
        model.advance(1);
        model.advance(1);
        let step = |total: u32, &x: &usize| total.wrapping_mul(3).wrapping_add(model.inputs[x][0]);
        let total = inputs.iter().fold(model.starts[0][0], step);
        assert_eq!(model.check(|_| Ok(vec![total])).is_ok(), accepted);
    }
}
