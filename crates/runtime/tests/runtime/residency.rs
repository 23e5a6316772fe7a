//! Growable and sleeping tensors, with held streams, exports and a backend's limits.

use crate::{pause, simulated};
use gangway_core::kernel::{KernelSpec, LaunchConfig, Param};
use gangway_core::layer::{Call, Layer};
use gangway_core::{Access, Backend, ByteSize, Capability, DType, DeviceInfo, ErrorKind, Result};
use gangway_runtime::{Contents, Context, DlpackAbi, GrowableTensor, Shape, Stream, Tensor, args};
use gangway_sim::{Options, Simulator};
use rstest::rstest;
use std::sync::{Arc, Mutex};

fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

#[test]
fn exported_memory_neither_shrinks_nor_sleeps() -> Result<()> {
    let (_, ctx, stream) = simulated()?;
    let (cache, group) = (ctx.growable([4], DType::I32)?, ctx.memory_group("cache")?);
    let export = |rows| {
        stream.export_dlpack(&cache.tensor().rows(..rows)?, Access::Read, DlpackAbi::Versioned)
    };
    cache.commit(..2).and(group.add([cache.tensor()]))?;
    assert_eq!(kind(export(4)), Some(ErrorKind::Uncommitted));
    let exported = export(1)?;
    assert_eq!(kind(cache.decommit(1..)), Some(ErrorKind::InUse));
    assert_eq!(kind(group.sleep(Contents::Discard)), Some(ErrorKind::InUse));
    drop(exported);
    cache.decommit(1..).and(group.sleep(Contents::Discard))?;
    assert_eq!(kind(export(1)), Some(ErrorKind::Asleep));
    Ok(())
}

/// The calls find their memory, and then wait behind a move that is itself waiting for a held stream.
#[rstest]
fn work_that_waited_for_a_move_uses_the_new_memory(
    #[values(false, true)] replays: bool,
) -> Result<()> {
    let (sim, ctx, held) = simulated()?;
    let (stream, x) = (ctx.stream()?, held.upload([1], &[1])?);
    let (mut graph, ()) = stream.graph().capture(|s| s.add_assign(&x, 10))?;
    let hold = sim.hold(held.handle())?;
    held.add_assign(&x, 1)?;
    std::thread::scope(|scope| {
        let moving = scope.spawn(|| ctx.memory_group("x")?.add([&x]));
        pause();
        let adding =
            scope.spawn(|| if replays { graph.replay() } else { stream.add_assign(&x, 10) });
        pause();
        drop(hold);
        moving.join().unwrap().and(adding.join().unwrap())
    })?;
    assert_eq!(x.to_vec::<i32>()?, [12]);
    sim.fault().map_or(Ok(()), |finding| panic!("{finding}"))
}

#[test]
fn a_commit_and_a_decommit_of_other_pages_wait_for_no_work() -> Result<()> {
    let (sim, ctx, stream) = simulated()?;
    let page = ctx.info().limits.page_size.get();
    let cache = ctx.growable([3, page], DType::U8)?;
    cache.commit(..2)?;
    let hold = sim.hold(stream.handle())?;
    stream.zero(&cache.tensor().rows(..1)?)?;
    cache.commit(2..).and(cache.decommit(1..))?;
    assert_eq!(ctx.stats().device.reserved.get(), page);
    drop(hold);
    Ok(())
}

struct SmallAllocations;

// SAFETY: it only lowers a limit.
unsafe impl Layer for SmallAllocations {
    fn describe(&self, info: &mut DeviceInfo) {
        info.limits.max_allocation = ByteSize::kib(16);
    }

    fn confirms(&self, _: Capability) -> bool {
        true
    }
}

#[rstest]
fn contents_are_kept_in_several_pieces(#[values(false, true)] is_virtual: bool) -> Result<()> {
    let backend = Simulator::new(Options::new())?.backend().layered(SmallAllocations);
    let ctx = Context::new(if is_virtual {
        backend
    } else {
        backend.without(Capability::VirtualMemory)
    })?;
    let (stream, group) = (ctx.stream()?, ctx.memory_group("all")?);
    let values = [3001, 1, 4096, 2500].map(|len| Vec::from_iter(len..2 * len));
    let tensors =
        ctx.empty_many(&values.each_ref().map(|it| (Shape::from([it.len()]), DType::I32)))?;
    tensors
        .iter()
        .zip(&values)
        .try_for_each(|(tensor, values)| stream.upload_into(tensor, values))?;
    group.add(&tensors).and(group.sleep(Contents::Keep))?;
    assert_eq!(ctx.live_blocks().len(), 3);
    group.wake()?;
    for (tensor, values) in tensors.iter().zip(&values) {
        assert_eq!(tensor.to_vec::<i32>()?, *values);
    }
    Ok(())
}

/// While it has calls left, has another thread decommit a row at each submission and patch.
#[derive(Clone, Default)]
struct Decommitting(Arc<Mutex<Option<(GrowableTensor, usize)>>>);

// SAFETY: every call reaches the inner backend unchanged.
unsafe impl Layer for Decommitting {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    fn around<T>(&self, _: &Backend, call: Call, proceed: impl FnOnce() -> Result<T>) -> Result<T> {
        if matches!(call, Call::Submit | Call::Patch)
            && let Some((cache, left @ 1..)) = &mut *self.0.lock().unwrap()
        {
            *left -= 1;
            std::thread::scope(|scope| scope.spawn(|| cache.decommit(3..)).join().unwrap())?;
        }
        proceed()
    }
}

/// Work that started again at each decommit would never be queued beside a busy thread.
#[rstest]
fn decommits_of_other_rows_do_not_start_work_again(
    #[values(false, true)] replays: bool,
    #[values(false, true)] is_same_tensor: bool,
) -> Result<()> {
    let (sim, layer) = (Simulator::new(Options::new())?, Decommitting::default());
    let ctx = Context::new(sim.backend().layered(layer.clone()))?;
    let (stream, row) = (ctx.stream()?, ctx.info().limits.page_size.get() / 4);
    let [cache, other] = [(); 2].map(|()| ctx.growable([4, row], DType::I32).unwrap());
    cache.commit(..1)?;
    let (slots, host) = (cache.tensor().reshape([4 * row])?, ctx.pinned_from([1], &[7])?);
    let first = slots.rows(..1)?;
    // The host gets its tensor back early, so each replay patches an event node.
    let (mut graph, ()) = stream.graph().capture(|s| {
        s.copy(&first, &host).and(s.add_assign(&first, 1)).and(s.add_assign(&first, -1))
    })?;
    // A copy within the device uploads its table first, so a decommit comes between two commands.
    let block = stream.upload([1], &[7])?;
    *layer.0.lock().unwrap() = Some((if is_same_tensor { cache } else { other }, 20));
    let queued =
        if replays { graph.replay() } else { stream.copy_blocks(&slots, &[0], &block, &[0]) };
    let left = layer.0.lock().unwrap().take().map(|(_, left)| left);
    queued?;
    assert_eq!(left, Some(if replays { 19 } else { 18 }));
    assert_eq!(first.to_vec::<i32>()?, [7]);
    sim.fault().map_or(Ok(()), |finding| panic!("{finding}"))
}

/// The kernel's author vouched for an ordinary tensor, and may touch all of it.
#[rstest]
fn a_replacement_gives_a_kernel_no_uncommitted_rows(
    #[values(false, true)] is_nested: bool,
) -> Result<()> {
    let (sim, ctx, stream) = simulated()?;
    let spec = KernelSpec::new("last", [Param::write("rows", DType::I32)]);
    let kernel = ctx.load_kernel(&spec.host(|call| {
        call.buffer::<i32>("rows")?.set(3, 9);
        Ok(())
    }))?;
    let (plain, cache) = (stream.zeros([4], DType::I32)?, ctx.growable([4], DType::I32)?);
    // SAFETY: the kernel touches the last of four elements.
    let launch =
        |s: &Stream| unsafe { s.launch(&kernel, LaunchConfig::linear(1, 1), args![&plain]) };
    let (mut graph, ()) = stream.graph().replaceable().capture(launch)?;
    cache.commit(..3)?;
    assert_eq!(kind(graph.replace(&[(&plain, cache.tensor())])), Some(ErrorKind::Uncommitted));
    cache.commit(..)?;
    graph.replace(&[(&plain, cache.tensor())])?;
    if is_nested {
        graph = stream.graph().capture(|_| graph.replay())?.0;
    }
    graph.replay()?;
    assert_eq!(cache.tensor().rows(3..)?.to_vec::<i32>()?, [9]);
    cache.decommit(3..)?;
    assert_eq!(kind(graph.replay()), Some(ErrorKind::Uncommitted));
    sim.fault().map_or(Ok(()), |finding| panic!("{finding}"))
}

#[test]
fn a_capture_refuses_a_sleeping_graph_and_stays_usable() -> Result<()> {
    let (_, ctx, stream) = simulated()?;
    let (x, y) = (stream.upload([1], &[1])?, stream.upload([1], &[1])?);
    let (mut inner, ()) = stream.graph().capture(|s| s.add_assign(&x, 1))?;
    let group = ctx.memory_group("x")?;
    group.add([&x]).and(group.sleep(Contents::Keep))?;
    let (mut outer, refusal) = stream.graph().capture(|s| {
        let refusal = kind(inner.replay());
        s.add_assign(&y, 1).map(|()| refusal)
    })?;
    outer.replay()?;
    assert_eq!((refusal, y.to_vec::<i32>()?), (Some(ErrorKind::Asleep), vec![2]));
    Ok(())
}

#[rstest]
fn a_graphed_functions_result_is_not_in_an_earlier_ones_group(
    #[values(false, true)] is_asleep: bool,
) -> Result<()> {
    let (_, ctx, stream) = simulated()?;
    let (mut x, group) = (stream.upload([1], &[4])?, ctx.memory_group("results")?);
    let mut double = stream.graphed(|s, x: &Tensor| s.mul(x, 2));
    group.add([&double.call(&mut x)?])?;
    if is_asleep {
        group.sleep(Contents::Discard)?;
    }
    let second = double.call(&mut x)?;
    group.sleep(Contents::Discard)?;
    assert_eq!(second.to_vec::<i32>()?, [8]);
    Ok(())
}

#[test]
fn each_result_that_a_graphed_body_makes_in_a_group_is_in_it() -> Result<()> {
    let (_, ctx, stream) = simulated()?;
    let (mut x, group) = (stream.upload([1], &[4])?, ctx.memory_group("results")?);
    let mut keep = stream.graphed(|s, x: &Tensor| {
        let kept = group.empty([1], DType::I32)?;
        s.copy(&kept, x).map(|()| kept)
    });
    let results = [keep.call(&mut x)?, keep.call(&mut x)?];
    group.sleep(Contents::Keep)?;
    assert_eq!(results.each_ref().map(Tensor::is_asleep), [true; 2]);
    Ok(())
}

#[test]
fn a_capture_that_began_during_a_sleep_does_not_keep_the_group_asleep() -> Result<()> {
    let (sim, ctx, held) = simulated()?;
    let (stream, x, group) = (ctx.stream()?, held.upload([1], &[1])?, ctx.memory_group("x")?);
    group.add([&x])?;
    let hold = sim.hold(held.handle())?;
    held.add_assign(&x, 1)?;
    let (mut graph, ()) = std::thread::scope(|scope| {
        let sleeping = scope.spawn(|| group.sleep(Contents::Keep));
        pause();
        stream.graph().capture(|s| {
            s.add_assign(&x, 10)?;
            drop(hold);
            // On a busy machine the sleep can come second, and is then refused.
            assert!(matches!(kind(sleeping.join().unwrap()), None | Some(ErrorKind::Capturing)));
            scope.spawn(|| group.wake()).join().unwrap()
        })
    })?;
    graph.replay()?;
    assert_eq!(x.to_vec::<i32>()?, [12]);
    Ok(())
}
