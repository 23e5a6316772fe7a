//! The two device pools: what a regrown tensor makes each reserve, and what the expandable one costs.

use crate::Options;
use crate::driver::Driver;
use crate::goal::{Outcome, Score, Target};
use gangway::{ByteSize, Context, ContextOptions, DType, DevicePool, Result, Tensor};
use gangway_workloads::{Row, Schedule, Setup, Workload, expect_same};
use std::cell::Cell;
use std::time::Instant;

const STEP: usize = 4 << 20;

fn open(options: &Options, pool: DevicePool) -> Result<Context> {
    options.device.open_with(&ContextOptions::new().device_pool(pool))
}

/// Runs `row` in the expandable pool, against the fixed one.
pub(crate) fn compare(row: Row, setup: &Setup, options: &Options) -> Result<Outcome> {
    // It makes the context current on this thread, as it is for the plain launch row.
    let _driver = Driver::open(setup.ctx.info());
    let [expandable, fixed] = [DevicePool::Expandable, DevicePool::Fixed]
        .map(|pool| open(options, pool).map(|ctx| setup.on(ctx)));
    let sides = [("Gangway", &expandable), ("the fixed pool", &fixed)].map(|(name, it)| {
        (name, it.as_ref().map_err(Clone::clone).and_then(|it| row.workload(it)))
    });
    let (work, bytes) = (format!("{}, expandable", row.title(setup)), row.bytes(setup));
    let goal = (&["the fixed"][..], Target::Time(1.05));
    Ok(Outcome::measure(work, bytes, sides.into(), options.schedule(row), &[goal]))
}

/// Copies a tensor into one that is a step longer, over and over, and never waits for the device.
pub(crate) fn regrow(pool: DevicePool, setup: &Setup, options: &Options) -> Result<Outcome> {
    let steps = (2 * setup.transfer.get() / STEP).max(16);
    let worst = Cell::new(None::<f64>);
    let run = |(ctx, grown): &mut (Context, Option<Tensor>)| {
        *grown = None;
        ctx.trim()?;
        ctx.reset_peaks();
        let (stream, start) = (ctx.stream()?, Instant::now());
        let mut tensor = stream.empty([0, STEP / 4], DType::U32)?;
        for step in 0..steps {
            let longer = stream.empty([step + 1, STEP / 4], DType::U32)?;
            stream.copy(&longer.rows(..step)?, &tensor)?;
            stream.fill(&longer.rows(step..)?, step as u32)?;
            tensor = longer;
        }
        stream.synchronize()?;
        let (took, stats) = (start.elapsed(), ctx.stats().device);
        let ratio = stats.peak_reserved.get() as f64 / stats.peak_live.get() as f64;
        worst.set(Some(worst.get().map_or(ratio, |worst| worst.max(ratio))));
        *grown = Some(tensor);
        Ok(took)
    };
    let check = |(_, grown): &mut (Context, Option<Tensor>)| {
        let mut rows = grown.iter().flat_map(|tensor| (0..steps).map(move |step| (tensor, step)));
        rows.try_for_each(|(tensor, step)| {
            let row = tensor.rows(step..=step)?.to_vec::<u32>()?;
            expect_same(&row, &vec![step as u32; STEP / 4])
        })
    };
    let workload = open(options, pool).map(|ctx| Workload::once((ctx, None), run, check));
    let (name, most) = if pool == DevicePool::Fixed { ("fixed", 2.0) } else { ("expandable", 1.1) };
    let work = format!("Regrow by 4 MiB up to {}, {name}", ByteSize::new(steps * STEP));
    let schedule = Schedule { fewest_rounds: 1, ..Schedule::BRIEF };
    let mut outcome = Outcome::measure(work, None, vec![("Gangway", workload)], schedule, &[]);
    let ratio = outcome.sides[0].seconds.and(worst.get());
    outcome.scores.push(Score::new("its peak live bytes", ratio, Target::Memory(most)));
    Ok(outcome)
}
