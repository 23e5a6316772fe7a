//! Block swaps beside a kernel that stands still, false promises, and long or threaded runs.

use crate::simulated;
use gangway_core::fault::FaultInjector;
use gangway_core::kernel::{KernelSpec, LaunchConfig, Param};
use gangway_core::layer::Call;
use gangway_core::{ByteSize, DType, ErrorKind, EventStatus, Result};
use gangway_runtime::{
    BlockSlot, Context, Execution, Graph, Kernel, Place, Stream, Tensor, Untouched, args,
};
use gangway_sim::{Options, Simulator};
use rstest::rstest;

const CONFIG: LaunchConfig = LaunchConfig::linear(1, 1);

/// Adds one to the first element of a cache.
fn decode_kernel(ctx: &Context) -> Result<Kernel> {
    let spec = KernelSpec::new("decode", [Param::read_write("cache", DType::I32)]);
    ctx.load_kernel(&spec.host(|call| {
        let cache = call.buffer::<i32>("cache")?;
        cache.set(0, cache.get(0) + 1);
        Ok(())
    }))
}

/// Runs that kernel with a promise, eagerly or in a graph. The simulator stops a false one.
/// It returns what ran, since dropping that records an event.
fn decode(
    s: &Stream,
    cache: &Tensor,
    how: Option<Execution>,
    spared: &Untouched,
) -> Result<(Kernel, Option<Graph>)> {
    let kernel = decode_kernel(s.context())?;
    // SAFETY: the kernel keeps to its buffer, and its host body is checked against the promise.
    unsafe {
        let Some(execution) = how else {
            return s
                .launch_with_untouched(&kernel, CONFIG, args![cache], spared)
                .map(|()| (kernel, None));
        };
        let body = |s: &Stream| s.launch(&kernel, CONFIG, args![cache]);
        let (mut graph, ()) = s.graph().execution(execution).capture(body)?;
        graph.replay_with_untouched(spared).map(|()| (kernel, Some(graph)))
    }
}

#[rstest]
fn a_swap_follows_the_step_before_and_not_the_one_that_spares_it(
    #[values(None, Some(Execution::Native), Some(Execution::Emulated))] how: Option<Execution>,
) -> Result<()> {
    let (sim, ctx, compute) = simulated()?;
    let (swap, cache, host) =
        (ctx.stream()?, compute.zeros([64], DType::I32)?, ctx.pinned([16], DType::I32)?);
    let (blocks, all) = (Vec::from_iter((1..64).step_by(4)), Vec::from_iter(0..16));
    let spared = Untouched::new().rows(&cache, &blocks)?;
    compute.fill(&cache, 7)?;
    let _first = decode(&compute, &cache, how, &spared)?;
    let hold = sim.hold(compute.handle())?;
    let _second = decode(&compute, &cache, how, &spared)?;
    swap.copy_blocks(&host, &all, &cache, &blocks)?;
    let is_done = |_| swap.query().is_ok_and(|status| status == EventStatus::Complete);
    assert!((0..10_000).any(is_done), "the swap waits for the kernel");
    assert_eq!(host.to_vec::<i32>()?, [7; 16]);
    assert_eq!(compute.query()?, EventStatus::Pending);
    drop(hold);
    assert_eq!(cache.rows(..2)?.to_vec::<i32>()?, [9, 7]);
    Ok(())
}

#[rstest]
fn the_simulator_reports_a_false_promise(
    #[values(None, Some(Execution::Native), Some(Execution::Emulated))] how: Option<Execution>,
) -> Result<()> {
    let (_sim, _, s) = simulated()?;
    let cache = s.zeros([4], DType::I32)?;
    let outcome = decode(&s, &cache, how, &Untouched::new().rows(&cache, &[0, 2])?);
    let error = outcome.and_then(|_| s.synchronize()).unwrap_err().to_string();
    assert!(error.contains("untouched") && error.contains("decode"), "{error}");
    Ok(())
}

#[test]
fn memory_outlives_a_kernel_that_spares_all_of_it() -> Result<()> {
    let (sim, ctx, s) = simulated()?;
    let idle = KernelSpec::new("idle", [Param::read_write("x", DType::U8)]).host(|_| Ok(()));
    let (idle, x) = (ctx.load_kernel(&idle)?, s.empty([32 << 20], DType::U8)?);
    let hold = sim.hold(s.handle())?;
    // SAFETY: the kernel touches nothing.
    unsafe { s.launch_with_untouched(&idle, CONFIG, args![&x], &Untouched::new().tensor(&x)) }?;
    drop(x);
    ctx.trim()?;
    assert_eq!(ctx.stats().device.reserved, ByteSize::mib(32));
    drop(hold);
    s.synchronize()?;
    ctx.trim()?;
    assert_eq!(ctx.stats().device.reserved, ByteSize::ZERO);
    Ok(())
}

#[test]
fn a_swap_is_one_command_and_new_lists_cost_one_upload_for_all_layers() -> Result<()> {
    let (backend, calls) = FaultInjector::wrap(Simulator::new(Options::new())?.backend());
    let ctx = Context::new(backend)?;
    let s = ctx.stream()?;
    let (cache, host) = (s.zeros([4, 256], DType::I32)?, ctx.pinned([4, 128], DType::I32)?);
    let layer = |all: &Tensor, index| all.rows(index..=index)?.reshape([all.shape().dims()[1]]);
    let (to, from) = (Vec::from_iter(0..128), Vec::from_iter((0..256).step_by(2)));
    let commands = |work: &mut dyn FnMut() -> Result<()>| {
        let before = calls.calls(Call::Submit);
        work().map(|()| calls.calls(Call::Submit) - before)
    };
    let (host_layer, cache_layer) = (layer(&host, 0)?, layer(&cache, 0)?);
    assert_eq!(commands(&mut || s.copy_blocks(&host_layer, &to, &cache_layer, &from))?, 1);
    // With no end on the host, the table is uploaded first.
    let next_layer = layer(&cache, 1)?;
    assert_eq!(commands(&mut || s.copy_blocks(&next_layer, &to, &cache_layer, &from))?, 2);
    let row = |(&to, &from): (&usize, &usize)| {
        Ok((host_layer.rows(to..=to)?, cache_layer.rows(from..=from)?))
    };
    let pairs = to.iter().zip(&from).map(row).collect::<Result<Vec<_>>>()?;
    let pairs = Vec::from_iter(pairs.iter().map(|(to, from)| (to, from)));
    assert_eq!(commands(&mut || s.copy_many(&pairs))?, 1);

    let slot = BlockSlot::new(&[], &[])?;
    let (mut graph, ()) = s.graph().replaceable().capture(|s| {
        (0..4).try_for_each(|it| s.copy_blocks_by(&layer(&host, it)?, &layer(&cache, it)?, &slot))
    })?;
    assert_eq!(
        commands(&mut || graph.set_blocks(&slot, &to, &from).and_then(|()| graph.replay()))?,
        1
    );
    assert_eq!(commands(&mut || graph.replay())?, 0);
    assert_eq!((ctx.stats().graphs.instantiations, host.to_vec::<i32>()?), (1, vec![0; 512]));
    Ok(())
}

#[rstest]
#[case::several_rows_at_a_time(700 << 10)]
#[case::each_row_by_itself((2 << 20) + 1)]
fn large_rows_go_to_and_from_pageable_memory(#[case] len: usize) -> Result<()> {
    let (_, ctx, s) = simulated()?;
    let (cache, host) =
        (s.empty([4, len], DType::U8)?, ctx.empty_in(Place::Pageable, [3, len], DType::U8)?);
    (0..4).try_for_each(|row| s.fill(&cache.rows(row..=row)?, row + 1))?;
    s.copy_blocks(&host, &[2, 0, 1], &cache, &[0, 3, 1])?;
    s.copy_blocks(&cache, &[0, 1, 3], &host, &[1, 0, 2])?;
    assert!(cache.to_vec::<u8>()? == [2, 4, 3, 1].map(|value| vec![value; len]).concat());
    Ok(())
}

#[test]
fn threads_swap_their_own_blocks_beside_a_decoder() -> Result<()> {
    const STEPS: i32 = 60;
    let (_, ctx, compute) = simulated()?;
    let (cache, host) = (compute.zeros([33], DType::I32)?, ctx.pinned([32], DType::I32)?);
    let swapper = |first: usize| -> Result<()> {
        let (s, rows) = (ctx.stream()?, Vec::from_iter((first..32).step_by(2)));
        let blocks = Vec::from_iter(rows.iter().map(|row| row + 1));
        for _ in 0..STEPS {
            s.copy_blocks(&host, &rows, &cache, &blocks)?;
            for &row in &rows {
                host.rows(row..=row)?.write::<i32>()?[0] += 1;
            }
            s.copy_blocks(&cache, &blocks, &host, &rows)?;
        }
        Ok(())
    };
    let spared = Untouched::new().tensor(&cache.rows(1..)?);
    std::thread::scope(|scope| {
        let threads = [0, 1].map(|first| scope.spawn(move || swapper(first)));
        (0..STEPS).try_for_each(|_| decode(&compute, &cache, None, &spared).map(drop))?;
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    assert_eq!(cache.to_vec::<i32>()?, [STEPS; 33]);
    Ok(())
}

#[test]
fn promises_and_timed_events_in_a_loop_keep_few_events() -> Result<()> {
    let (backend, calls) = FaultInjector::wrap(Simulator::new(Options::new())?.backend());
    let ctx = Context::new(backend)?;
    let (s, kernel) = (ctx.stream()?, decode_kernel(&ctx)?);
    let cache = s.zeros([4], DType::I32)?;
    let spared = Untouched::new().rows(&cache, &[2])?;
    for _ in 0..2000 {
        // SAFETY: the kernel touches the first row alone.
        unsafe { s.launch_with_untouched(&kernel, CONFIG, args![&cache], &spared) }?;
    }
    (0..2000).try_for_each(|_| s.record_timed_event().map(drop))?;
    assert!(calls.live().events < 500, "{:?}", calls.live());
    Ok(())
}

#[test]
fn registered_bytes_refuse_a_staged_copy_before_anything_is_copied() -> Result<()> {
    let (_, ctx, stream) = simulated()?;
    let (host, device) = (Tensor::from_vec([2], vec![0, 0])?, stream.upload([2], &[5, 6])?);
    let ([first, second], [five, six]) =
        ([host.rows(..1)?, host.rows(1..)?], [device.rows(..1)?, device.rows(1..)?]);
    let _registered = ctx.register(second.clone()).map_err(|rejected| rejected.error)?;
    for refused in [
        stream.copy_many(&[(&first, &five), (&second, &six)]),
        stream.copy_blocks(&host, &[0, 1], &device, &[0, 1]),
    ] {
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::InUse);
    }
    assert_eq!(first.to_vec::<i32>()?, [0]);
    stream.copy_blocks(&host, &[0], &device, &[1])?;
    assert_eq!(first.to_vec::<i32>()?, [6]);
    Ok(())
}
