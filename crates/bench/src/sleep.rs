//! Putting a loaded model to sleep and waking it, beside pinned copies and PyTorch.

use crate::driver::Driver;
use crate::goal::{Goal, Outcome, Score, Side, Target};
use crate::python::Python;
use crate::{Options, admits};
use gangway::{ByteSize, Checkpoint, Contents, Context, MemoryGroup, Parameters, Result};
use gangway_workloads::{Direction, RandomCheckpoint, Row, Schedule, Setup, Workload, timed};
use std::cell::Cell;
use std::time::Duration;

const PYTORCH: &str = "PyTorch, model.to(\"cpu\")";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// A sleep that has to pin its host memory.
    FirstSleep,
    Sleep,
    Wake,
}

struct Model {
    weights: Parameters,
    group: MemoryGroup,
    ctx: Context,
    /// What the driver had free before the load, if it tells.
    free_at_first: Option<ByteSize>,
}

impl Model {
    fn load(ctx: Context, checkpoint: &RandomCheckpoint) -> Result<Self> {
        let free_at_first = ctx.memory_info()?.free;
        let weights = Checkpoint::open(checkpoint.folder())?.load(&ctx)?;
        let group = ctx.memory_group("weights")?;
        group.add(weights.iter().map(|(_, tensor)| tensor))?;
        Ok(Self { weights, group, ctx, free_at_first })
    }

    /// Sleeps and wakes. Returns how long `phase` took, and what stayed on the device in between.
    fn cycle(&self, phase: Phase) -> Result<(Duration, ByteSize)> {
        if phase == Phase::FirstSleep {
            self.ctx.trim_pinned()?;
        }
        let sleep = timed(1, |_| self.group.sleep(Contents::Keep), || Ok(()))?;
        let free = self.free_at_first.zip(self.ctx.memory_info()?.free);
        let by_driver = free.map_or(0, |(at_first, now)| at_first.get().saturating_sub(now.get()));
        let left = self.ctx.stats().device.reserved.max(ByteSize::new(by_driver));
        let wake = timed(1, |_| self.group.wake(), || Ok(()))?;
        Ok((if phase == Phase::Wake { wake } else { sleep }, left))
    }
}

pub(crate) fn run(phase: Phase, setup: &Setup, options: &Options) -> Result<Outcome> {
    setup.trim()?;
    let (checkpoint, most_left) = (setup.checkpoint()?, Cell::new(None));
    let (driver, size) = (Driver::open(setup.ctx.info()), checkpoint.size());
    let python = Python::new(&options.python, setup.ctx.info().ordinal);

    // The peers take their device memory first, so that it does not count as left by the sleep.
    let direction = if phase == Phase::Wake { Direction::Up } else { Direction::Down };
    let factor = size.get() as f64 / setup.transfer.get() as f64;
    let on_gpu = || driver.as_ref().map_err(Clone::clone);
    let (mut sides, goal): (Vec<Side<'_>>, Goal) = if phase == Phase::FirstSleep {
        let offload = || {
            on_gpu()?;
            python.loader("offload", checkpoint.folder(), checkpoint.folder())
        };
        let side = admits(&options.peer, PYTORCH).then(|| (PYTORCH, offload()));
        (side.into_iter().collect(), (&["PyTorch"], Target::Speed(5.0)))
    } else {
        let copies = [
            (
                "pinned copy, driver",
                on_gpu().and_then(|it| it.pinned_copy(setup.data(), direction)),
            ),
            ("pinned copy, Gangway", Row::Pinned(direction).workload(setup)),
        ];
        let scaled = copies.map(|(name, copy)| (name, copy.map(|it| it.scaled(factor))));
        (scaled.into(), (&["pinned copy"], Target::Time(1.25)))
    };

    let cycle = |model: &mut Model| {
        let (took, left) = model.cycle(phase)?;
        most_left.set(most_left.get().max(Some(left)));
        Ok(took)
    };
    let check = |model: &mut Model| checkpoint.check(&model.weights);
    let model = options.device.open().and_then(|ctx| Model::load(ctx, checkpoint));
    sides.insert(0, ("Gangway", model.map(|model| Workload::once(model, cycle, check))));
    let work = match phase {
        Phase::FirstSleep => format!("Sleep {size}, the first time"),
        Phase::Sleep => format!("Sleep {size} again"),
        Phase::Wake => format!("Wake {size}"),
    };
    let schedule = Schedule { each_side: Duration::from_secs(3), ..Schedule::BRIEF };
    let mut outcome = Outcome::measure(work, Some(size.get()), sides, schedule, &[goal]);
    if phase == Phase::Sleep {
        let left = most_left.get().map(|left| left.get() as f64 / f64::from(1 << 20));
        outcome.scores.push(Score::new(
            "Device memory left while it sleeps",
            left,
            Target::Growth(64.0),
        ));
    }
    Ok(outcome)
}
