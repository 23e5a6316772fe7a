//! What cannot sleep, what a sleeping tensor cannot do, and sleeps and wakes that fail.

use super::{MIB, cycle, group_of};
use crate::cases::parameter_sync::checkpoint_of_ints;
use crate::cases::support::{copy_of, filled, holds, holds_only, in_each_pool, ints, refused};
use crate::cases::{Fixture, Outcome};
use crate::rig::kernels::count_blocks;
use gangway_core::ErrorKind::*;
use gangway_core::fault::Fault;
use gangway_core::kernel::LaunchConfig;
use gangway_core::layer::Call;
use gangway_core::{Access, ByteSize, Capability, DType};
use gangway_runtime::Contents::{Discard, Keep};
use gangway_runtime::{MemoryKind, Tensor, args};

pub(super) fn use_is_refused(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, _| {
        let (whole, other) = (ints(s, &[1, 2])?, ints(s, &[3])?);
        let (x, group) = (whole.rows(1..)?, group_of(ctx, "weights", [&whole])?);
        group.sleep(Keep)?;
        let error = refused(s.fill(&x, 0), Asleep)?;
        assert!(error.to_string().contains("\"weights\""), "{error}");
        for other in [&other, &ctx.pinned_from([1], &[3])?, &Tensor::from_vec([1], vec![3])?] {
            refused(s.copy(&x, other), Asleep)?;
            refused(s.copy(other, &x), Asleep)?;
            refused(s.copy_blocks(other, &[0], &whole, &[1]), Asleep)?;
        }
        refused(s.upload_into(&x, &[0]), Asleep)?;
        refused(x.to_vec::<i32>(), Asleep)?;
        refused(s.lend(&x, Access::Read), Asleep)?;
        refused(checkpoint_of_ints(&[("x", &[0])])?.refresh([("x", &x)]), Asleep)?;
        refused(s.graph().capture(|s| copy_of(s, &x)), Asleep)?;
        if ctx.supports(Capability::DeviceAddresses) {
            refused(x.kernel_address(), Asleep)?;
        }
        refused(group.add([&other]), Asleep)?;
        refused(group.remove([&x]), Asleep)?;
        refused(group.empty([1], DType::I32), Asleep)?;
        group.wake().and(cycle(&group))?;
        holds(&whole, &[1, 2])
    })
}

pub(super) fn launches_are_refused(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, _| {
        let (kernel, x) = (ctx.load_kernel(&count_blocks())?, ints(s, &[0])?);
        // SAFETY: the kernel touches one element.
        let count = || unsafe { s.launch(&kernel, LaunchConfig::linear(1, 1), args![&x, 1]) };
        let group = group_of(ctx, "x", [&x])?;
        count().and(group.sleep(Keep))?;
        refused(count(), Asleep)?;
        refused(s.add(&x, 1), Asleep)?;
        group.wake().and(count())?;
        holds(&x, &[2])
    })
}

pub(super) fn who_can_join(fx: &Fixture) -> Outcome {
    let ((ctx, s), (_, elsewhere)) = (fx.open()?, fx.open()?);
    let (group, x, taken) = (ctx.memory_group("first")?, ints(&s, &[1])?, ints(&s, &[2])?);
    let pageable = Tensor::from_vec([1], vec![0])?;
    for wrong in [ctx.pinned([1], DType::I32)?, pageable, ints(&elsewhere, &[0])?] {
        refused(group.add([&x, &wrong]), WrongPlace)?;
    }
    let second = group_of(&ctx, "second", [&taken])?;
    refused(group.add([&x, &taken]), InUse)?;
    if ctx.supports(Capability::AdoptedMemory) && ctx.supports(Capability::DeviceAddresses) {
        let backend = fx.backend()?;
        let [ours, theirs] = [(); 2].map(|()| gangway_runtime::Context::new(backend.clone()));
        let (ours, theirs) = (ours?.stream()?, theirs?.empty([1], DType::I32)?);
        // SAFETY: the owner holds the memory, on which nobody queues work.
        let adopted = unsafe {
            ours.adopt_memory(theirs.kernel_address()?, [1], DType::I32, Access::Read, theirs)
        };
        let adopted = adopted.map_err(|rejected| rejected.error)?;
        refused(group_of(ours.context(), "adopted", [&adopted]), InUse)?;
    }
    assert_eq!(group.size()?, ByteSize::ZERO);
    second.remove([&taken]).and(group.add([&x, &taken])).and(second.sleep(Discard))?;
    cycle(&group)?;
    holds(&x, &[1]).and(holds(&taken, &[2]))
}

pub(super) fn lent_or_captured(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, _| {
        let (x, group) = (ints(s, &[1])?, ctx.memory_group("x")?);
        let loan = s.lend(&x, Access::Read)?;
        refused(group.add([&x]), InUse)?;
        drop(loan);
        group.add([&x])?;
        let loan = s.lend(&x, Access::Read)?;
        refused(group.sleep(Discard), InUse)?;
        drop(loan);
        let mut graph = s.graph().build();
        let capture = graph.begin()?;
        let out = copy_of(s, &x)?;
        refused(group.sleep(Discard), Capturing)?;
        let elsewhere = std::thread::scope(|scope| scope.spawn(|| group.sleep(Discard)).join());
        refused(elsewhere.expect("it does not panic"), Capturing)?;
        capture.end()?;
        cycle(&group).and(graph.replay())?;
        holds(&out, &[1])
    })
}

pub(super) fn addresses(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, _| {
        let (early, late) = (ints(s, &[1])?, ints(s, &[2])?);
        let first = early.kernel_address()?;
        let group = group_of(ctx, "all", [&early, &late])?;
        let error = refused(group.sleep(Keep), InUse)?;
        assert!(error.to_string().contains("address"), "{error}");
        group.remove([&early]).and(cycle(&group))?;
        let second = late.kernel_address()?;
        match ctx.supports(Capability::VirtualMemory) {
            true => cycle(&group)?,
            false => _ = refused(group.sleep(Keep), InUse)?,
        }
        assert_eq!((early.kernel_address()?, late.kernel_address()?), (first, second));
        holds(&early, &[1]).and(holds(&late, &[2]))
    })
}

pub(super) fn short_of_memory(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, _| {
        let group = ctx.memory_group("all")?;
        let (first, second) = (group.empty([MIB], DType::I32)?, group.empty([MIB], DType::I32)?);
        let ends = [first.rows(..1)?, second.rows(MIB - 1..)?];
        ends.iter().try_for_each(|end| s.fill(end, 6))?;
        ctx.set_cap(MemoryKind::Pinned, ByteSize::mib(6))?;
        refused(group.sleep(Keep), OutOfMemory)?;
        ends.iter().try_for_each(|end| holds_only(end, 6))?;
        ctx.set_cap(MemoryKind::Pinned, None).and(group.sleep(Keep))?;

        ctx.set_cap(MemoryKind::Device, ByteSize::mib(6))?;
        refused(group.wake(), OutOfMemory)?;
        assert_eq!((group.is_asleep(), ctx.stats().device.reserved), (true, ByteSize::ZERO));
        ctx.set_cap(MemoryKind::Device, ByteSize::mib(8)).and(group.wake())?;
        ends.iter().try_for_each(|end| holds_only(end, 6))
    })
}

pub(super) fn failing_waits(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, faults| {
        let (x, group) = (filled(s, 1000, 7)?, ctx.memory_group("x")?);
        let moves = ctx.supports(Capability::VirtualMemory);
        let calls: [&dyn Fn() -> _; 3] =
            [&|| group.add([&x]), &|| group.sleep(Keep), &|| group.wake()];
        for (index, call) in calls.into_iter().enumerate() {
            ctx.synchronize()?;
            if index > 0 || moves {
                faults.fail_every(Call::SynchronizeEvent, Fault::Driver);
                refused(call(), Driver)?;
                faults.disarm();
                assert_eq!(x.is_asleep(), index == 2);
            }
            call()?;
        }
        holds_only(&x, 7)
    })
}
