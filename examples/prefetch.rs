//! Hides the filling and uploading of batches behind the computing on them.

use clap::Parser;
use gangway::{Context, DType, DeviceName, Error, ErrorKind, Result, Stream, Tensor};
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

/// Times feeding alone, computing alone, and the two together.
#[derive(Parser)]
struct Options {
    /// auto, sim, cuda, hip, opencl or plugin:PATH
    #[arg(long, default_value = "auto")]
    device: DeviceName,
    /// How many batches there are.
    #[arg(long, default_value_t = 200)]
    batches: i32,
    /// How many 32-bit elements a batch has.
    #[arg(long, default_value_t = 8 << 20)]
    elements: usize,
    /// How many threads fill batches.
    #[arg(long, default_value = "8")]
    workers: NonZeroUsize,
}

/// Gives each batch to `step`, on the device. Batch `n` is all `n`.
fn feed(
    ctx: &Context,
    options: &Options,
    mut step: impl FnMut(&Tensor) -> Result<()>,
) -> Result<()> {
    let elements = options.elements;
    let prefetch = ctx.prefetch().workers(options.workers);
    let mut batches = prefetch.start(0..options.batches, move |ctx, number| {
        let batch = ctx.pinned([elements], DType::I32)?;
        batch.write()?.fill(number);
        Ok(batch)
    })?;
    batches.try_for_each(|batch| step(&batch?))
}

/// Stands for a model: adds the batch to `total`, `passes` times over.
fn compute(stream: &Stream, total: &Tensor, batch: &Tensor, passes: i32) -> Result<()> {
    (0..passes).try_for_each(|_| stream.add_assign(total, batch))
}

/// The median of three runs, after one that warms the pools.
fn time(ctx: &Context, mut work: impl FnMut() -> Result<()>) -> Result<Duration> {
    let mut once = || {
        let start = Instant::now();
        work().and_then(|()| ctx.synchronize()).map(|()| start.elapsed())
    };
    once()?;
    let mut times = [once()?, once()?, once()?];
    times.sort();
    Ok(times[1])
}

fn run(options: &Options) -> Result<()> {
    let ctx = options.device.open()?;
    let stream = ctx.stream()?;
    let zeros = || stream.zeros([options.elements], DType::I32);
    let (total, resident) = (zeros()?, zeros()?);
    let compute_all =
        |passes| (0..options.batches).try_for_each(|_| compute(&stream, &total, &resident, passes));

    let feeding = time(&ctx, || feed(&ctx, options, |_| Ok(())))?;
    // Computing is made a little longer than feeding, so that there is much to hide.
    let passes = (1.25 * feeding.div_duration_f64(time(&ctx, || compute_all(1))?)).ceil() as i32;
    let computing = time(&ctx, || compute_all(passes))?;
    let together = time(&ctx, || {
        stream.zero(&total)?;
        feed(&ctx, options, |batch| compute(&stream, &total, batch, passes))
    })?;

    let expected =
        (0..options.batches).fold(0_i32, |sum, n| sum.wrapping_add(n.wrapping_mul(passes)));
    if total.to_vec::<i32>()?.iter().any(|&sum| sum != expected) {
        return Err(Error::new(ErrorKind::Callback, "a batch was lost or changed on its way"));
    }
    println!("{} batches of {} on {}", options.batches, total.size(), ctx.info().name);
    println!("feeding alone    {feeding:>9.1?}\ncomputing alone  {computing:>9.1?}");
    let ratio = together.div_duration_f64(feeding.max(computing));
    println!("together         {together:>9.1?}, {ratio:.3} times the longer");
    Ok(())
}

fn main() -> Result<()> {
    run(&Options::parse())
}

#[test]
fn every_batch_arrives() -> Result<()> {
    run(&Options::parse_from(["prefetch", "--device=sim", "--batches=6", "--elements=256"]))
}
