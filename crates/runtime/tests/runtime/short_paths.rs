//! What the short paths of launches, moves and allocations must still do.

use crate::held_streams::waits_for;
use crate::simulated;
use gangway_core::fault::{Fault, FaultInjector};
use gangway_core::kernel::{KernelSpec, LaunchConfig};
use gangway_core::layer::Call;
use gangway_core::{ByteSize, DType, ErrorKind, Result};
use gangway_runtime::{Context, Place, Tensor};
use gangway_sim::{Options, Simulator};
use rstest::rstest;

fn injected() -> Result<(Simulator, Context, FaultInjector)> {
    let sim = Simulator::new(Options::new())?;
    let (backend, faults) = FaultInjector::wrap(sim.backend());
    Ok((sim, Context::new(backend)?, faults))
}

/// Enough for a move to cut their copies from one block.
fn many_pinned(ctx: &Context) -> Result<Vec<Tensor>> {
    (0..20).map(|n| ctx.pinned_from([1], &[n])).collect()
}

#[rstest]
fn a_kernel_stays_loaded_for_its_last_launch_on_each_stream(
    #[values(0, 1)] held: usize,
) -> Result<()> {
    let (sim, ctx, calls) = injected()?;
    let kernel = ctx.load_kernel(&KernelSpec::new("idle", []).host(|_| Ok(())))?;
    let streams = [ctx.stream()?, ctx.stream()?];
    // SAFETY: the kernel touches nothing.
    let launch =
        |on: usize| unsafe { streams[on].launch(&kernel, LaunchConfig::linear(1, 1), &[]) };
    launch(0).and(launch(1)).and(ctx.synchronize())?;
    let hold = sim.hold(streams[held].handle())?;
    launch(held).and(launch(1 - held))?;
    drop(kernel);
    streams[1 - held].synchronize()?;
    assert_eq!(calls.calls(Call::UnloadKernel), 0);
    drop(hold);
    ctx.synchronize()?;
    assert_eq!(calls.calls(Call::UnloadKernel), 1);
    Ok(())
}

#[rstest]
fn both_ends_of_a_moved_batch_wait_for_its_copies(#[values(0, 19)] index: usize) -> Result<()> {
    let (sim, ctx, stream) = simulated()?;
    let (pinned, side) = (many_pinned(&ctx)?, ctx.stream()?);
    let (mut moved, hold) = (pinned.clone(), sim.hold(stream.handle())?);
    stream.move_pinned(&mut moved)?;
    side.add_assign(&moved[index], 100)?;
    let source = &pinned[index];
    waits_for(|| drop(hold), || source.write::<i32>().map(|mut values| values.fill(-1)))?;
    assert_eq!(moved[index].to_vec::<i32>()?, [100 + index as i32]);
    assert_eq!(ctx.stats().copied.host_to_device, ByteSize::new(80));
    sim.fault().map_or(Ok(()), |finding| panic!("{finding}"))
}

#[test]
fn a_moved_batch_keeps_its_memory_until_it_has_arrived() -> Result<()> {
    let (sim, ctx, stream) = simulated()?;
    let (mut moved, hold) = (many_pinned(&ctx)?, sim.hold(stream.handle())?);
    stream.move_pinned(&mut moved)?;
    drop(moved);
    assert_eq!(ctx.trim()?, ByteSize::ZERO);
    drop(hold);
    ctx.synchronize().and(ctx.trim())?;
    assert_eq!(ctx.stats().device.reserved, ByteSize::ZERO);
    Ok(())
}

#[rstest]
#[case::a_guard(ErrorKind::InUse)]
#[case::the_driver(ErrorKind::Driver)]
fn a_batch_that_fails_moves_nothing_and_keeps_no_block(#[case] kind: ErrorKind) -> Result<()> {
    let (_, ctx, faults) = injected()?;
    let mut args = many_pinned(&ctx)?;
    let last = args[19].clone();
    let _guard = (kind == ErrorKind::InUse).then(|| last.write::<i32>()).transpose()?;
    faults.fail_nth(Call::Submit, 0, Fault::Driver);
    assert_eq!(ctx.stream()?.move_pinned(&mut args).unwrap_err().kind(), kind);
    assert!(args.iter().all(|tensor| tensor.place() == Place::Pinned));
    assert_eq!(ctx.stats().device.live, ByteSize::ZERO);
    Ok(())
}

#[test]
fn a_reused_block_is_reported_as_its_latest_owners() -> Result<()> {
    let (_, ctx, stream) = simulated()?;
    let (mut random, mut live) = (fastrand::Rng::with_seed(0), Vec::new());
    for _ in 0..200 {
        // The batch reuses this block, and then gives up its key.
        drop(stream.empty([20 * ctx.info().limits.alignment.get()], DType::U8)?);
        let mut batch = many_pinned(&ctx)?;
        stream.move_pinned(&mut batch)?;
        for _ in 0..random.usize(..100) {
            match random.bool() && !live.is_empty() {
                true => drop(live.swap_remove(random.usize(..live.len()))),
                false => live.push(stream.empty([random.usize(1..=600)], DType::U8)?),
            }
        }
        let mut reported = Vec::from_iter(ctx.live_blocks().iter().map(|it| it.requested));
        let mut expected = Vec::from_iter(live.iter().chain(&batch).map(Tensor::size));
        reported.sort_unstable();
        expected.sort_unstable();
        assert_eq!(reported, expected);
    }
    Ok(())
}
