//! How costs grow with the number of blocks, nodes, names and threads. These rows run on any device.

use crate::goal::{Outcome, Target};
use crate::restricted::Restriction;
use crate::{Options, names, pools, sleep, threads};
use gangway::{Context, DType, DevicePool, Graph, Place, Result, Stream, Tensor};
use gangway_workloads::{
    Body, Chains, Direction, Feed, Model, Row, Schedule, Setup, Step, Workload, expect_same, timed,
};
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Scaling {
    Allocation,
    Churn,
    Regrow(DevicePool),
    Expandable(Row),
    Sleep(sleep::Phase),
    Capture,
    Replacement,
    RowsAndWhole,
    DroppedStreams,
    Select,
    SelectPatterns,
    SyncNested,
    ThreadsAllocation(Place),
    ThreadsLaunch,
    Staging(Restriction),
}

const MANY: usize = 100_000;
/// The elements that one node works on.
const NODE_LEN: usize = 16;

impl Scaling {
    pub(crate) const ALL: [(&str, Self); 26] = {
        use crate::restricted::Limit::{LowMemlock, NoHugePages, TwoCores};
        use Direction::{Down, Up};
        [
            ("live-blocks", Self::Allocation),
            ("churn", Self::Churn),
            ("pool-regrow-fixed", Self::Regrow(DevicePool::Fixed)),
            ("pool-regrow-expandable", Self::Regrow(DevicePool::Expandable)),
            ("pool-alloc", Self::Expandable(Row::Allocate(Place::Device))),
            ("pool-launch", Self::Expandable(Row::Launch)),
            ("pool-load", Self::Expandable(Row::LoadWarm)),
            ("sleep-first", Self::Sleep(sleep::Phase::FirstSleep)),
            ("sleep-again", Self::Sleep(sleep::Phase::Sleep)),
            ("sleep-wake", Self::Sleep(sleep::Phase::Wake)),
            ("capture", Self::Capture),
            ("replace", Self::Replacement),
            ("replace-rows-and-whole", Self::RowsAndWhole),
            ("dropped-streams", Self::DroppedStreams),
            ("select", Self::Select),
            ("select-patterns", Self::SelectPatterns),
            ("sync-nested", Self::SyncNested),
            ("threads-alloc", Self::ThreadsAllocation(Place::Device)),
            ("threads-alloc-pinned", Self::ThreadsAllocation(Place::Pinned)),
            ("threads-launch", Self::ThreadsLaunch),
            ("two-cores-up", Self::Staging(Restriction(TwoCores, Up))),
            ("two-cores-down", Self::Staging(Restriction(TwoCores, Down))),
            ("no-huge-pages-up", Self::Staging(Restriction(NoHugePages, Up))),
            ("no-huge-pages-down", Self::Staging(Restriction(NoHugePages, Down))),
            ("low-memlock-up", Self::Staging(Restriction(LowMemlock, Up))),
            ("low-memlock-down", Self::Staging(Restriction(LowMemlock, Down))),
        ]
    };

    pub(crate) fn run(self, setup: &Setup, options: &Options) -> Result<Outcome> {
        type Make = fn(&Context, usize) -> Result<Workload<'static>>;
        let (work, make, few, most): (_, Make, _, _) = match self {
            Self::Allocation => ("Allocate among 100,000 live blocks", among, 10_000, 2.0),
            Self::Churn => {
                ("Free a random one of 100,000 blocks, and allocate", churn, 10_000, 2.0)
            }
            Self::Capture => ("Capture and instantiate 100,000 nodes", capture, 10_000, 20.0),
            Self::Replacement => ("Replace one input among 100,000 nodes", replace, 1_000, 2.0),
            Self::RowsAndWhole => {
                ("Replace a tensor used by 100,000 rows and whole", rows_and_whole, 10_000, 20.0)
            }
            Self::DroppedStreams => {
                let side = |count| after_streams(&options.device.open()?, count);
                let sides = vec![("Gangway", side(10_000)), ("with none", side(0))];
                let work = "Add and synchronize after 10,000 streams were dropped";
                let goal = (&["with"][..], Target::Time(2.0));
                return Ok(Outcome::measure(work.into(), None, sides, Schedule::BRIEF, &[goal]));
            }
            Self::Select => {
                ("Select an eighth of 100,000 tensors by name", names::select_exact, 10_000, 20.0)
            }
            Self::SelectPatterns => (
                "Select an eighth of 100,000 tensors by pattern",
                names::select_patterns,
                10_000,
                20.0,
            ),
            Self::SyncNested => {
                ("Sync parameters from 100,000 nested scopes", names::sync_nested, 10_000, 20.0)
            }
            Self::ThreadsAllocation(place) => return threads::allocate(setup, place),
            Self::Regrow(pool) => return pools::regrow(pool, setup, options),
            Self::Expandable(row) => return pools::compare(row, setup, options),
            Self::Sleep(phase) => return sleep::run(phase, setup, options),
            Self::ThreadsLaunch => return threads::launch(setup),
            Self::Staging(restriction) => return restriction.run(setup, options),
        };
        // Each side has a context, and so pools, of its own.
        let side = |count| make(&options.device.open()?, count);
        let smaller = format!("with {},000", few / 1000);
        let sides = vec![("Gangway", side(MANY)), (smaller.as_str(), side(few))];
        let goal = (&["with"][..], Target::Time(most));
        Ok(Outcome::measure(work.into(), None, sides, Schedule::BRIEF, &[goal]))
    }
}

/// Makes blocks of random sizes, and `count` live ones with a hole after each.
fn full_of_holes(
    ctx: &Context,
    count: usize,
) -> Result<(impl FnMut() -> Result<Tensor> + use<>, Vec<Tensor>)> {
    let (stream, mut random) = (ctx.stream()?, fastrand::Rng::with_seed(0));
    let mut block = move || stream.empty([random.usize(1..=1024)], DType::U8);
    let all = (0..2 * count).map(|_| block()).collect::<Result<Vec<_>>>()?;
    Ok((block, all.into_iter().step_by(2).collect()))
}

/// Allocates among `count` live blocks. The new ones are freed, off the clock, every thousand.
fn among(ctx: &Context, count: usize) -> Result<Workload<'static>> {
    const BATCH: usize = 1000;
    let ((mut block, live), ctx) = (full_of_holes(ctx, count)?, ctx.clone());
    Ok(Workload::new(
        live,
        move |_, repeats| {
            (0..repeats).step_by(BATCH).try_fold(Duration::ZERO, |so_far, done| {
                let mut made = Vec::with_capacity(BATCH);
                let allocate = |_| block().map(|new| made.push(new));
                Ok(so_far + timed(BATCH.min(repeats - done), allocate, || Ok(()))?)
            })
        },
        move |_| expect_same(&[ctx.live_blocks().len()], &[count]),
    ))
}

/// Frees a random one of `count` live blocks and allocates another. The freed block's records have
/// left the processor's caches, the more so the more blocks there are.
fn churn(ctx: &Context, count: usize) -> Result<Workload<'static>> {
    let ((mut block, live), ctx) = (full_of_holes(ctx, count)?, ctx.clone());
    let mut random = fastrand::Rng::with_seed(1);
    Ok(Workload::new(
        live,
        move |live, repeats| {
            let cycle = |_| block().map(|new| live[random.usize(..count)] = new);
            timed(repeats, cycle, || Ok(()))
        },
        move |_| expect_same(&[ctx.live_blocks().len()], &[count]),
    ))
}

/// A node for each row of a total and of an input, so that no two have an operand in common.
struct Nodes {
    stream: Stream,
    step: Step,
    model: Model,
    total: Tensor,
    inputs: [Tensor; 2],
    graph: Graph,
}

impl Nodes {
    fn new(ctx: &Context, count: usize) -> Result<Self> {
        let model = Model::new(Chains {
            count: 1,
            depth: 1,
            len: count * NODE_LEN,
            feed: Feed::Replay,
            body: Body::Prebuilt,
        });
        let stream = ctx.stream()?;
        let upload = |words: &[u32]| stream.upload([count, NODE_LEN], words);
        let total = upload(&model.starts[0])?;
        let inputs = [upload(&model.inputs[0])?, upload(&model.inputs[1])?];
        let graph = stream.graph().replaceable().build();
        Ok(Self { step: Step::load(ctx)?, stream, model, total, inputs, graph })
    }

    /// The first node reads `first` in place of its row.
    fn capture(&mut self, first: &Tensor) -> Result<()> {
        let (step, total, input) = (&self.step, &self.total, &self.inputs[0]);
        self.graph.capture(|s| {
            step.launch(s, &total.rows(..1)?, first)?;
            (1..total.len() / NODE_LEN)
                .try_for_each(|i| step.launch(s, &total.rows(i..=i)?, &input.rows(i..=i)?))
        })?;
        self.graph.instantiate()
    }

    /// The first node must by now read the first row of the first input.
    fn check(&mut self) -> Result<()> {
        self.graph.replay()?;
        self.stream.synchronize()?;
        self.model.advance(1);
        self.model.check(|_| self.total.to_vec())
    }
}

fn capture(ctx: &Context, count: usize) -> Result<Workload<'static>> {
    let run = |nodes: &mut Nodes| {
        nodes.graph.reset();
        nodes.stream.synchronize()?;
        let (first, start) = (nodes.inputs[0].rows(..1)?, Instant::now());
        nodes.capture(&first).map(|()| start.elapsed())
    };
    Ok(Workload::once(Nodes::new(ctx, count)?, run, Nodes::check))
}

fn replace(ctx: &Context, count: usize) -> Result<Workload<'static>> {
    let mut nodes = Nodes::new(ctx, count)?;
    let choices = [nodes.inputs[0].rows(..1)?, nodes.inputs[1].rows(..1)?];
    nodes.capture(&choices[1])?;
    let slot = nodes.graph.slot(&choices[1])?;
    let bind = move |nodes: &mut Nodes, run: usize| {
        nodes.graph.bind(&[(&slot, &choices[run % 2])]).map(drop)
    };
    Ok(Workload::new(
        (nodes, bind),
        |(nodes, bind), repeats| timed(repeats, |run| bind(nodes, run), || Ok(())),
        |(nodes, bind)| bind(nodes, 0).and_then(|()| nodes.check()),
    ))
}

/// Replaces a tensor that the graph fills row by row and then copies whole.
fn rows_and_whole(ctx: &Context, count: usize) -> Result<Workload<'static>> {
    let stream = ctx.stream()?;
    let zeros = || stream.zeros([count], DType::I32);
    let (choices, out) = ([zeros()?, zeros()?], zeros()?);
    let (graph, ()) = stream.graph().replaceable().capture(|s| {
        (0..count).try_for_each(|row| s.fill(&choices[0].rows(row..=row)?, row as i32))?;
        s.copy(&out, &choices[0])
    })?;
    let replace = |(graph, choices): &mut (Graph, [Tensor; 2])| {
        graph.instantiate()?;
        choices.reverse();
        let start = Instant::now();
        graph.replace_strict(&[(&choices[1], &choices[0])]).map(|_| start.elapsed())
    };
    Ok(Workload::once((graph, choices), replace, move |(graph, choices)| {
        graph.replay()?;
        let expected = Vec::from_iter(0..count as i32);
        [&choices[0], &out].iter().try_for_each(|it| expect_same(&it.to_vec::<i32>()?, &expected))
    }))
}

/// An add and a wait for the context, which has had `count` more streams at once.
///
/// They get no work, or the row would time the simulator's clocks, which keep an entry for each.
fn after_streams(ctx: &Context, count: usize) -> Result<Workload<'static>> {
    let (stream, ctx) = (ctx.stream()?, ctx.clone());
    drop((0..count).map(|_| ctx.stream()).collect::<Result<Vec<_>>>()?);
    Ok(Workload::new(
        (stream.zeros([1], DType::I64)?, 0),
        move |(total, adds), repeats| {
            *adds += repeats as i64;
            timed(repeats, |_| stream.add_assign(total, 1).and(ctx.synchronize()), || Ok(()))
        },
        |(total, adds)| expect_same(&total.to_vec::<i64>()?, &[*adds]),
    ))
}
