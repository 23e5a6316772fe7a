//! The ways in which a serving engine fragments a pool. Tensors are large, and barely touched.

use super::{Fixture, MIB, Outcome, Stop, holds_no_memory, holds_only, with_stream};
use gangway_core::fault::FaultInjector;
use gangway_core::layer::Call;
use gangway_core::{ByteSize, DType, Result};
use gangway_runtime::{Context, ContextOptions, MemoryKind, Shape, Stream, Tensor};

/// Skips the case on a device that could not hold `mib`, or allocate them at once.
pub(super) fn needs_mib(fx: &Fixture, mib: usize) -> Outcome {
    let most = fx.info().limits.max_allocation.min(fx.info().total_memory);
    if most < ByteSize::mib(mib) {
        return Err(Stop::Limit(format!("it needs {mib} MiB, and the device gives {most}")));
    }
    Ok(())
}

/// Writes `value` at both ends of a tensor.
fn mark(stream: &Stream, tensor: &Tensor, value: i32) -> Result<()> {
    stream.fill(&tensor.rows(..1)?, value)?;
    stream.fill(&tensor.rows(tensor.len() - 1..)?, value)
}

/// A tensor of about `bytes` that is marked with `value`.
#[track_caller]
pub(super) fn marked(stream: &Stream, bytes: usize, value: i32) -> Result<Tensor> {
    let tensor = stream.empty([bytes / 4], DType::I32)?;
    mark(stream, &tensor, value).map(|()| tensor)
}

#[track_caller]
pub(super) fn has_mark(tensor: &Tensor, value: i32) -> Outcome {
    holds_only(&tensor.rows(..1)?, value)?;
    holds_only(&tensor.rows(tensor.len() - 1..)?, value)
}

/// A tensor of `bytes` that takes over the marks of `old`, with nothing waited for.
pub(super) fn regrown(stream: &Stream, old: &Tensor, bytes: usize) -> Result<Tensor> {
    let new = stream.empty([bytes / 4], DType::I32)?;
    stream.copy(&new.rows(..1)?, &old.rows(..1)?)?;
    stream.copy(&new.rows(new.len() - 1..)?, &old.rows(old.len() - 1..)?).map(|()| new)
}

pub(super) fn quantized_model(fx: &Fixture, options: ContextOptions) -> Outcome {
    needs_mib(fx, 512)?;
    let options = options.cap(MemoryKind::Device, ByteSize::mib(512));
    let (ctx, s) = with_stream(Context::with_options(fx.backend()?, &options)?)?;
    for count in [4, 8, 12, 16, 24, 48, 128] {
        let layout = (Shape::from([384 * MIB / count]), DType::U8);
        let mut weights = ctx.empty_many(&vec![layout; count])?;
        for (value, weight) in (0..).zip(&mut weights) {
            s.zero(&weight.rows(..4)?)?;
            *weight = marked(&s, weight.len() / 4, value)?;
        }
        ctx.synchronize()?;
        ctx.trim()?;
        let cache =
            marked(&s, 400 * MIB, -1).map_err(|it| it.context(format!("{count} weights")))?;
        (0..).zip(&weights).step_by(3).try_for_each(|(value, weight)| has_mark(weight, value))?;
        has_mark(&cache, -1)?;
        drop((weights, cache));
        holds_no_memory(&ctx)?;
    }
    Ok(())
}

/// Checks that the pool never holds more than `percent` of the peak.
pub(super) fn regrown_tensor(fx: &Fixture, options: ContextOptions, percent: usize) -> Outcome {
    needs_mib(fx, 512)?;
    let (ctx, s) = with_stream(Context::with_options(fx.backend()?, &options)?)?;
    let mut tensor = marked(&s, 4 * MIB, 7)?;
    for mib in (8..=128).step_by(4) {
        tensor = regrown(&s, &tensor, mib * MIB)?;
    }
    let stats = ctx.stats().device;
    assert_eq!(stats.peak_live, ByteSize::mib(124 + 128));
    assert!(stats.peak_reserved.get() <= stats.peak_live.get() * percent / 100, "{stats:?}");
    has_mark(&tensor, 7)
}

pub(super) fn steady_loops(fx: &Fixture, options: ContextOptions) -> Outcome {
    needs_mib(fx, 512)?;
    // Each needs far more than its peak: for its rising sizes, or for its turns between streams.
    let rising = |streams: &[Stream]| {
        let first = marked(&streams[0], 4 * MIB, 1)?;
        let mut sizes = (8..=48).step_by(4);
        sizes.try_fold(first, |old, mib| regrown(&streams[0], &old, mib * MIB)).map(drop)
    };
    let mixed = |streams: &[Stream]| {
        for (stream, mib) in streams.iter().cycle().zip([3, 70, 8, 75]) {
            marked(stream, mib * MIB, 1)?;
            stream.synchronize()?;
            let layout = (Shape::from([mib * MIB / 5]), DType::U8);
            stream.context().empty_many(&[layout.clone(), layout])?;
        }
        Ok(())
    };
    for body in [rising as fn(&[Stream]) -> Result<()>, mixed] {
        let (backend, faults) = FaultInjector::wrap(fx.backend()?);
        let ctx = Context::with_options(backend, &options)?;
        let streams = [ctx.stream()?, ctx.stream()?];
        let passes = |count| (0..count).try_for_each(|_| body(&streams).and(ctx.synchronize()));
        let calls = || {
            [Call::Allocate, Call::Free, Call::Reserve, Call::Commit, Call::Decommit]
                .map(|call| faults.calls(call))
        };
        // Which blocks merge depends on how far the device has got, so a late pass can still grow.
        let mut counts = Vec::new();
        while counts.last_chunk().is_none_or(|[before, after]| before != after) {
            assert!(
                counts.len() < 6,
                "a warm loop keeps calling the driver for memory: {counts:?}"
            );
            passes(4)?;
            counts.push(calls());
        }
    }
    Ok(())
}

pub(super) fn weights_lend_their_space_last(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open_capped(MemoryKind::Device, ByteSize::mib(28))?;
    let mut weights = ctx.empty_many(&vec![(Shape::from([8 * MIB]), DType::U8); 3])?;
    weights.truncate(1);
    let outside = marked(&s, 4 * MIB, 1)?;
    assert_eq!(ctx.stats().device.live, ByteSize::mib(12));
    let inside = marked(&s, 16 * MIB, 2)?;
    has_mark(&outside, 1).and(has_mark(&inside, 2))
}
