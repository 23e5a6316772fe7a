//! Growable and sleeping tensors, with held streams, exports and a backend's limits.

use crate::{pause, simulated};
use gangway_core::layer::Layer;
use gangway_core::{Access, ByteSize, Capability, DType, DeviceInfo, ErrorKind, Result};
use gangway_runtime::{Contents, Context, DlpackAbi, Shape};
use gangway_sim::{Options, Simulator};
use rstest::rstest;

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

    fn knows(&self, _: Capability) -> bool {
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
