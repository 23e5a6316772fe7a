//! Swapping scattered blocks between a paged cache and pinned memory, alone and beside compute.

mod beside;

use crate::Options;
use crate::driver::Driver;
use crate::goal::{Goal, Outcome, Target};
use gangway::{ByteSize, DType, Result, Stream, StreamPriority, Tensor};
use gangway_workloads::{Direction, Schedule, Setup, Workload, expect_same, timed};

const FULL_BLOCKS: usize = 2048;

/// Swaps take so many different lists in turn, so that none finds its own just before it.
const LISTS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pace {
    /// All the swaps of a round are queued, and then waited for.
    Queued,
    /// Each is waited for, so the host's time for it counts in full.
    OneByOne,
    /// They are queued, each beside one replay of a graph.
    BesideGraph,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Swap {
    direction: Direction,
    block_kib: usize,
    pace: Pace,
}

impl Swap {
    pub(crate) const ALL: [(&str, Self); 14] = {
        use Direction::{Down, Up};
        use Pace::{BesideGraph, OneByOne, Queued};
        const fn swap(direction: Direction, block_kib: usize, pace: Pace) -> Swap {
            Swap { direction, block_kib, pace }
        }
        [
            ("swap-out-4k", swap(Down, 4, Queued)),
            ("swap-out-32k", swap(Down, 32, Queued)),
            ("swap-out-256k", swap(Down, 256, Queued)),
            ("swap-in-4k", swap(Up, 4, Queued)),
            ("swap-in-32k", swap(Up, 32, Queued)),
            ("swap-in-256k", swap(Up, 256, Queued)),
            ("waited-out-4k", swap(Down, 4, OneByOne)),
            ("waited-in-4k", swap(Up, 4, OneByOne)),
            ("beside-out-4k", swap(Down, 4, BesideGraph)),
            ("beside-out-32k", swap(Down, 32, BesideGraph)),
            ("beside-out-256k", swap(Down, 256, BesideGraph)),
            ("beside-in-4k", swap(Up, 4, BesideGraph)),
            ("beside-in-32k", swap(Up, 32, BesideGraph)),
            ("beside-in-256k", swap(Up, 256, BesideGraph)),
        ]
    };

    pub(crate) fn run(self, setup: &Setup, options: &Options) -> Result<Outcome> {
        setup.trim()?;
        let plan = Plan::new(self, setup);
        let each_side = Schedule::BRIEF.each_side.saturating_mul(options.patience);
        let schedule = Schedule { each_side, ..Schedule::BRIEF };
        let way = if self.direction == Direction::Up { "in" } else { "out" };
        let work = format!("Swap {way} {} blocks of {} KiB", plan.blocks(), self.block_kib);
        if self.pace == Pace::BesideGraph {
            return beside::compare(format!("{work} beside a graph"), &plan, setup, schedule);
        }
        let driver = Driver::open(setup.ctx.info());
        let driver = driver.as_ref().map_err(Clone::clone);
        let sides = vec![
            ("Gangway", Swapper::new(&plan, setup).map(Swapper::workload)),
            ("pinned copy", driver.clone().and_then(|it| it.unscattered_swap(&plan))),
            ("cuMemcpyBatchAsync", driver.and_then(|it| it.batch_swap(&plan))),
        ];
        let goals: [Goal; 2] = [
            (&["pinned copy"], Target::Speed(0.85)),
            (&["cuMemcpyBatchAsync"], Target::Speed(1.0)),
        ];
        let work = if self.pace == Pace::OneByOne { format!("{work}, and wait") } else { work };
        Ok(Outcome::measure(work, Some(plan.blocks() * plan.block_len), sides, schedule, &goals))
    }
}

/// What every side of a row does.
pub(crate) struct Plan<'a> {
    pub(crate) direction: Direction,
    pub(crate) pace: Pace,
    pub(crate) block_len: usize,
    /// What the source holds. The target is as long. No list names the last block of either.
    pub(crate) data: &'a [u8],
    /// The target rows and the source rows of each swap: a random half of each end.
    pub(crate) lists: Vec<(Vec<usize>, Vec<usize>)>,
}

impl<'a> Plan<'a> {
    fn new(Swap { direction, block_kib, pace }: Swap, setup: &'a Setup) -> Self {
        let (block_len, mut random) = (block_kib << 10, fastrand::Rng::with_seed(0));
        let blocks = FULL_BLOCKS / (ByteSize::gib(1).get() / setup.transfer.get());
        let mut rows = || {
            let mut rows = Vec::from_iter(0..2 * blocks - 1);
            random.shuffle(&mut rows);
            rows[..blocks].to_vec()
        };
        let lists = (0..LISTS).map(|_| (rows(), rows())).collect();
        Self { direction, pace, block_len, data: &setup.data()[..2 * blocks * block_len], lists }
    }

    pub(crate) fn blocks(&self) -> usize {
        self.lists[0].0.len()
    }

    /// Times so many swaps. `swap` is given the number of its lists, and the last is `0`.
    pub(crate) fn time(
        &self,
        repeats: usize,
        mut swap: impl FnMut(usize) -> Result<()>,
        wait: impl Fn() -> Result<()>,
    ) -> Result<std::time::Duration> {
        let step = |done| {
            swap((repeats - 1 - done) % LISTS)?;
            if self.pace == Pace::OneByOne { wait() } else { Ok(()) }
        };
        timed(repeats, step, &wait)
    }

    /// Checks the blocks of the last swap.
    pub(crate) fn check(&self, target: &[u8]) -> Result<()> {
        let ((to, from), len) = (&self.lists[0], self.block_len);
        let mut moves = to.iter().zip(from);
        moves.try_for_each(|(to, from)| {
            expect_same(&target[to * len..][..len], &self.data[from * len..][..len])
        })
    }
}

/// Gangway's side.
struct Swapper<'a> {
    plan: &'a Plan<'a>,
    stream: Stream,
    to: Tensor,
    from: Tensor,
}

impl<'a> Swapper<'a> {
    fn new(plan: &'a Plan<'a>, setup: &Setup) -> Result<Self> {
        let (ctx, shape) = (&setup.ctx, [2 * plan.blocks(), plan.block_len]);
        let stream = ctx.stream_with_priority(StreamPriority::High)?;
        let (to, from) = match plan.direction {
            Direction::Up => (ctx.empty(shape, DType::U8)?, ctx.pinned_from(shape, plan.data)?),
            Direction::Down => (ctx.pinned(shape, DType::U8)?, stream.upload(shape, plan.data)?),
        };
        stream.zero(&to)?;
        stream.synchronize().map(|()| Self { plan, stream, to, from })
    }

    fn swap(&self, lists: usize) -> Result<()> {
        let (to_rows, from_rows) = &self.plan.lists[lists];
        self.stream.copy_blocks(&self.to, to_rows, &self.from, from_rows)
    }

    fn check(&self) -> Result<()> {
        self.plan.check(&self.to.to_bytes()?)
    }

    fn workload(self) -> Workload<'a> {
        let run = |it: &mut Self, repeats| {
            it.plan.time(repeats, |lists| it.swap(lists), || it.stream.synchronize())
        };
        Workload::new(self, run, |it| it.check())
    }
}
