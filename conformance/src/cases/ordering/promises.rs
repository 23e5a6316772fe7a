//! Kernels that promise to leave some blocks alone.

use crate::case::Outcome;
use crate::cases::sample_launches::CountBlocks;
use crate::cases::support::{copy_of, delay, filled, holds, refused, with_stream};
use crate::fixture::Fixture;
use gangway_core::ErrorKind::{Capturing, InUse, OutOfRange, WrongPlace};
use gangway_core::fault::FaultInjector;
use gangway_core::layer::Call;
use gangway_core::{Backend, Capability};
use gangway_runtime::{Context, Execution, ScalarSlot, Untouched};

#[derive(Clone, Copy, Debug)]
enum Way {
    Launch,
    Replay(Option<Execution>),
}

pub(super) fn swaps_beside(fx: &Fixture) -> Outcome {
    for way in [Way::Launch, Way::Replay(None), Way::Replay(Some(Execution::Emulated))] {
        check_swaps(fx.backend()?, way)?;
        check_swaps(fx.backend()?.without(Capability::UntouchedRanges), way)?;
    }
    Ok(())
}

fn check_swaps(backend: Backend, way: Way) -> Outcome {
    let (backend, calls) = FaultInjector::wrap(backend);
    let (ctx, compute) = with_stream(Context::new(backend)?)?;
    let (swap, count) = (ctx.stream()?, CountBlocks::load(&ctx)?);
    let (cache, host) =
        (compute.upload([6], &[0, 1, 2, 3, 4, 5])?, ctx.pinned_from([2], &[50, 0])?);
    let execution = if let Way::Replay(execution) = way { execution } else { None };
    let builder = execution.into_iter().fold(compute.graph(), |it, chosen| it.execution(chosen));
    let (mut graph, ()) = builder.capture(|s| count.launch(s, &cache, &ScalarSlot::new(2)))?;
    let spared = Untouched::new().rows(&cache, &[5, 3, 5])?;
    // SAFETY: the kernel counts in the first two rows.
    let mut decode = || unsafe {
        match way {
            Way::Launch => count.launch_with_untouched(&compute, &cache, 2, &spared),
            Way::Replay(_) => graph.replay_with_untouched(&spared),
        }
    };
    compute.synchronize()?;
    delay(&compute)?;
    decode()?;
    swap.copy_blocks(&host, &[1], &cache, &[5])?;
    swap.copy_blocks(&cache, &[3], &host, &[0])?;
    decode()?;
    let is_beside = calls.calls(Call::WaitEvent) == 0;
    assert_eq!(
        is_beside,
        ctx.supports(Capability::UntouchedRanges),
        "whether {way:?} needed no wait"
    );
    swap.copy_blocks(&cache, &[5], &cache, &[1])?;
    holds(&copy_of(&compute, &cache)?, &[2, 3, 2, 50, 4, 3])?;
    holds(&host, &[50, 5])
}

pub(super) fn copies_are_ordered(fx: &Fixture) -> Outcome {
    let (ctx, a) = fx.open()?;
    let (b, cache) = (ctx.stream()?, a.upload([4], &[0, 1, 2, 3])?);
    let (mut graph, ()) = a.graph().capture(|s| {
        s.fill(&cache.rows(..1)?, 7)?;
        s.copy_blocks(&cache, &[1], &cache, &[2])
    })?;
    delay(&b)?;
    b.fill(&cache.rows(2..3)?, 8)?;
    // SAFETY: the graph has no kernel.
    unsafe { graph.replay_with_untouched(&Untouched::new().tensor(&cache)) }?;
    holds(&copy_of(&b, &cache)?, &[7, 8, 8, 3])
}

pub(super) fn guards(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (count, host) = (CountBlocks::load(&ctx)?, ctx.pinned_from([4], &[0; 4])?);
    let last = host.rows(3..)?;
    let mut guard = last.write::<i32>()?;
    // SAFETY: the kernel counts in the first two rows.
    unsafe {
        let others = Untouched::new().rows(&host, &[2])?;
        refused(count.launch_with_untouched(&s, &host, 2, &others), InUse)?;
        count.launch_with_untouched(&s, &host, 2, &others.tensor(&last))?;
    }
    guard.fill(9);
    drop(guard);
    holds(&host, &[1, 1, 0, 9])
}

pub(super) fn refusals(fx: &Fixture) -> Outcome {
    let ((ctx, s), (_, elsewhere)) = (fx.open()?, fx.open()?);
    let (count, cache) = (CountBlocks::load(&ctx)?, filled(&s, 4, 0)?);
    refused(Untouched::new().rows(&cache, &[4]), OutOfRange)?;
    let (spared, foreign) = (Untouched::new().rows(&cache, &[3])?, filled(&elsewhere, 1, 0)?);
    let (mut inner, ()) = s.graph().capture(|s| count.launch(s, &cache, &ScalarSlot::new(1)))?;
    let mut outer = s.graph().build();
    // SAFETY: the kernel counts in the first row.
    unsafe {
        refused(
            count.launch_with_untouched(&s, &cache, 1, &spared.clone().tensor(&foreign)),
            WrongPlace,
        )?;
        let capture = outer.begin()?;
        refused(count.launch_with_untouched(&s, &cache, 1, &spared), Capturing)?;
        refused(inner.replay_with_untouched(&spared), Capturing)?;
        capture.end()?;
    }
    assert_eq!(outer.node_count()?, 0);
    holds(&cache, &[0; 4])
}
