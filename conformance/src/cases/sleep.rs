//! Groups of tensors that give their device memory back, and get it again.

mod graphs;
mod refusals;

use super::parameter_sync::checkpoint_of_ints;
use super::support::{
    KERNELS, copy_of, delay, filled, holds, holds_only, in_each_pool, ints, refused,
};
use super::{Case, Fixture, Outcome};
use gangway_core::ErrorKind::*;
use gangway_core::layer::Call;
use gangway_core::{ByteSize, Capability, DType, Result};
use gangway_runtime::Contents::{Discard, Keep};
use gangway_runtime::{Context, MemoryGroup, MemoryKind, Shape, Tensor};
use std::sync::atomic::{AtomicBool, Ordering};

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("memory_goes_back", "A sleeping group holds no device memory, wakes with its contents, and pins no new memory for its next sleep.", memory_goes_back),
    Case::new("groups_are_apart", "Groups are found by name and sleep one by one, and discarding keeps nothing on the host.", groups_are_apart),
    Case::new("waits_for_work", "Joining a group and sleeping wait for the work on every stream.", waits_for_work),
    Case::new("growable_tensors", "A growable tensor sleeps with just its committed rows, and wakes with the same ones.", growable_tensors),
    Case::new("dropped_asleep", "A tensor that is dropped while it sleeps frees its host copy, and a context can close with a group asleep.", dropped_asleep),
    Case::new("no_room_to_move", "Tensors that fill the device can join a group, and are in virtual memory from their first wake on.", no_room_to_move),
    Case::new("beside_work", "Work and replays that race with sleeps on another thread run whole or are refused.", beside_work),
    Case::new("graphs_survive", "Graphs replay after a wake with no recapture, and their scratch sleeps too.", graphs::survive),
    Case::new("replacement", "A sleeping tensor can be replaced in a graph, and cannot be put into one.", graphs::replacement),
    Case::new("graphed_functions", "A graphed function works after its weights have slept.", graphs::graphed_functions),
    Case::new("tables_and_structs", "Pointers in a graph's tables and structs are right after a wake.", graphs::tables_and_structs).needs(&[Capability::Kernels, Capability::IndirectBuffers, Capability::StructArguments]),
    Case::new("raw_graphs", "A graph whose raw handles were given out keeps them valid through a sleep, or the sleep is refused.", graphs::raw_graphs).needs(&[Capability::RawGraphs]),
    Case::new("use_is_refused", "Every use of a sleeping tensor is a typed error that names its group.", refusals::use_is_refused),
    Case::new("launches_are_refused", "No kernel is launched on a sleeping tensor.", refusals::launches_are_refused).needs(KERNELS),
    Case::new("who_can_join", "Host tensors, another context's, another group's and adopted ones cannot join a group.", refusals::who_can_join),
    Case::new("lent_or_captured", "A group cannot sleep while a tensor is lent or a capture uses one.", refusals::lent_or_captured),
    Case::new("addresses", "An address lasts through a sleep in virtual memory. Elsewhere a tensor whose address was given out cannot sleep.", refusals::addresses).needs(&[Capability::DeviceAddresses]),
    Case::new("short_of_memory", "A sleep or a wake that runs out of memory changes nothing, and can be tried again.", refusals::short_of_memory),
    Case::new("failing_waits", "A sleep or a wake whose copies cannot be waited for frees nothing under them, and can be tried again.", refusals::failing_waits),
];

const MIB: usize = 1 << 20;

fn group_of<'a>(
    ctx: &Context,
    name: &str,
    tensors: impl IntoIterator<Item = &'a Tensor>,
) -> Result<MemoryGroup> {
    let group = ctx.memory_group(name)?;
    group.add(tensors).map(|()| group)
}

fn cycle(group: &MemoryGroup) -> Result<()> {
    group.sleep(Keep)?;
    group.wake()
}

fn memory_goes_back(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, faults| {
        let values = Vec::from_iter(0..1000);
        let loaded = checkpoint_of_ints(&[("a", &values), ("b", &[7])])?.load(ctx)?;
        let (large, odd) = (s.empty([9 * MIB / 4], DType::I32)?, s.upload([3], &[1_u8, 2, 3])?);
        let (end, empty) = (large.rows(large.len() - 4..)?, ctx.empty([0], DType::I32)?);
        let group = group_of(
            ctx,
            "weights",
            [loaded.get("a")?, loaded.get("b")?, &end, &odd, &empty, &end],
        )?;
        let own = group.empty([5], DType::I32)?;
        s.fill(&end, 4).and(s.fill(&own, 5))?;
        assert!((9 * MIB + 4027..9 * MIB + 8192).contains(&group.size()?.get()));
        let pins = || [Call::AllocateHost, Call::Register].map(|call| faults.calls(call));
        // A backend with no fills has a table of bytes on the device.
        let least = faults.live().device_bytes - ctx.stats().device.reserved;
        for is_first in [true, false] {
            let before = pins();
            group.sleep(Keep)?;
            assert!(group.is_asleep() && large.is_asleep() && (is_first || pins() == before));
            assert_eq!(faults.live().device_bytes, least, "{:?}", ctx.live_blocks());
            group.sleep(Keep).and(group.wake()).and(group.wake())?;
            assert_eq!((ctx.stats().pinned.live, end.is_asleep()), (ByteSize::ZERO, false));
        }
        assert_eq!(odd.to_vec::<u8>()?, [1, 2, 3]);
        holds(loaded.get("a")?, &values).and(holds(loaded.get("b")?, &[7]))?;
        holds_only(&end, 4).and(holds_only(&own, 5))
    })
}

fn groups_are_apart(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, _| {
        let [weight, cache, other] = [1, 2, 3].map(|value| filled(s, 100, value));
        let (weight, cache, other) = (weight?, cache?, other?);
        let weights = group_of(ctx, "weights", [&weight, &other])?;
        group_of(ctx, "cache", [&cache])?;
        weights.remove([&other, &cache])?;
        ctx.memory_group("cache")?.sleep(Discard)?;
        assert_eq!((ctx.stats().pinned.live, cache.is_asleep()), (ByteSize::ZERO, true));
        cycle(&weights)?;
        holds_only(&weight, 1)?;
        weights.sleep(Keep).and(weights.sleep(Discard))?;
        assert_eq!(ctx.stats().pinned.live, ByteSize::ZERO);
        ctx.memory_group("cache")?.wake()?;
        s.copy(&cache, &other)?;
        holds_only(&cache, 3)
    })
}

fn waits_for_work(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, _| {
        let (other, x) = (ctx.stream()?, filled(s, 8, 0)?);
        let write_late = |value| {
            delay(s).and(s.fill(&x.rows(..4)?, value))?;
            delay(&other).and(other.fill(&x.rows(4..)?, value))
        };
        write_late(1)?;
        let group = group_of(ctx, "x", [&x])?;
        holds_only(&x, 1)?;
        write_late(2).and(cycle(&group))?;
        delay(&other)?;
        let copy = copy_of(&other, &x)?;
        group.sleep(Discard)?;
        holds_only(&copy, 2)
    })
}

fn growable_tensors(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, _| {
        let cache = ctx.growable([6 * MIB / 4], DType::I32)?;
        let (all, runs) = (cache.tensor(), [3..9, 5 * MIB / 4..5 * MIB / 4 + 2]);
        for (value, run) in (0..).zip(&runs) {
            cache.commit(run.clone()).and(s.fill(&all.rows(run.clone())?, value))?;
        }
        let (group, live) = (group_of(ctx, "cache", [all])?, ctx.stats().device.live);
        group.sleep(Keep)?;
        assert_eq!((ctx.stats().copied.device_to_host.get(), group.size()?.get()), (32, 32));
        refused(cache.commit(..1), Asleep)?;
        refused(cache.decommit(..), Asleep)?;
        group.wake()?;
        (0..).zip(&runs).try_for_each(|(value, run)| holds_only(&all.rows(run.clone())?, value))?;
        group.sleep(Discard)?;
        assert_eq!(ctx.stats().device.reserved, ByteSize::ZERO);
        group.wake()?;
        assert_eq!((cache.committed(), ctx.stats().device.live), (runs.to_vec(), live));
        refused(s.zero(&all.rows(..4)?), Uncommitted)?;
        cache.commit(..3).and(s.fill(&all.rows(..9)?, 4))?;
        holds_only(&all.rows(..9)?, 4)
    })
}

fn dropped_asleep(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, _| {
        let mut tensors = (0..3).map(|value| filled(s, 100, value)).collect::<Result<Vec<_>>>()?;
        let group = group_of(ctx, "all", &tensors)?;
        tensors.remove(0);
        group.sleep(Keep)?;
        tensors.remove(0);
        group.wake()?;
        holds_only(&tensors[0], 2)?;
        group.sleep(Keep)?;
        drop(tensors);
        assert_eq!((ctx.stats().pinned.live, group.size()?), (ByteSize::ZERO, ByteSize::ZERO));
        Ok(())
    })
}

fn no_room_to_move(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, _| {
        ctx.set_cap(MemoryKind::Device, ByteSize::mib(16))?;
        let tensors = ctx.empty_many(&vec![(Shape::from([MIB]), DType::I32); 3])?;
        (0..).zip(&tensors).try_for_each(|(value, it)| s.fill(&it.rows(MIB - 1..)?, value))?;
        let group = group_of(ctx, "weights", &tensors)?;
        assert!(!group.keeps_addresses()?);
        cycle(&group)?;
        assert_eq!(group.keeps_addresses()?, ctx.supports(Capability::VirtualMemory));
        (0..).zip(&tensors).try_for_each(|(value, it)| holds_only(&it.rows(MIB - 1..)?, value))
    })
}

fn beside_work(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, _| {
        let (x, y, is_done) = (ints(s, &[0])?, ints(s, &[0])?, AtomicBool::new(false));
        let (mut graph, ()) = s.graph().capture(|s| s.copy(&y, &copy_of(s, &x)?))?;
        let ran = |outcome: Result<()>| match outcome {
            Err(error) if error.kind() == Asleep => Ok(false),
            outcome => outcome.map(|()| true),
        };
        let mut latest = 0;
        std::thread::scope(|scope| -> Outcome {
            let cycles = scope.spawn(|| {
                let group = group_of(ctx, "x", [&x]);
                let cycled = group.and_then(|group| (0..10).try_for_each(|_| cycle(&group)));
                is_done.store(true, Ordering::Release);
                cycled
            });
            for value in (1..).take_while(|_| !is_done.load(Ordering::Acquire)) {
                latest = if ran(s.fill(&x, value))? { value } else { latest };
                if ran(graph.replay())? {
                    holds_only(&y, latest)?;
                }
            }
            Ok(cycles.join().expect("it does not panic")?)
        })?;
        holds_only(&x, latest)
    })
}
