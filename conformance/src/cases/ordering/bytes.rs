//! Uses of one storage conflict only where their bytes do.

use crate::case::Outcome;
use crate::cases::support::{copy_of, delay, filled, holds, holds_only, refused, with_stream};
use crate::fixture::Fixture;
use gangway_core::ErrorKind::InUse;
use gangway_core::fault::FaultInjector;
use gangway_core::layer::Call;
use gangway_core::{Access, Capability, DType, Result};
use gangway_runtime::{Context, Execution, Stream, Tensor};

/// Two streams, and a count of the waits between them.
pub(super) fn two_streams(fx: &Fixture) -> Result<(Stream, Stream, impl Fn() -> u64 + use<>)> {
    let (backend, calls) = FaultInjector::wrap(fx.backend()?);
    let (ctx, a) = with_stream(Context::new(backend)?)?;
    Ok((a, ctx.stream()?, move || calls.calls(Call::WaitEvent)))
}

pub(super) fn streams_by_bytes(fx: &Fixture) -> Outcome {
    let (a, b, waits) = two_streams(fx)?;
    let (x, seen) = (filled(&a, 6, 0)?, filled(&a, 2, 0)?);
    a.synchronize()?;
    delay(&a)?;
    a.fill(&x.rows(..2)?, 1)?;
    a.copy(&seen, &x.rows(4..)?)?;
    b.copy(&x.rows(2..4)?, &x.rows(4..)?)?;
    assert_eq!(waits(), 0, "work on other bytes, or a read beside a read, was made to wait");
    b.fill(&x.rows(5..)?, 2)?;
    delay(&a)?;
    a.fill(&x.rows(1..2)?, 3)?;
    b.copy(&x.rows(3..5)?, &x.rows(..2)?)?;
    holds(&copy_of(&a, &x)?, &[1, 3, 0, 1, 3, 2])?;
    holds_only(&seen, 0)
}

pub(super) fn replays_by_bytes(fx: &Fixture) -> Outcome {
    for execution in [None, Some(Execution::Emulated)] {
        let (a, b, waits) = two_streams(fx)?;
        let x = a.upload([6], &[0, 1, 2, 3, 4, 5])?;
        let row = |index: usize| x.rows(index..=index);
        let builder = execution.into_iter().fold(a.graph().replaceable(), |it, e| it.execution(e));
        let (mut graph, ()) = builder.capture(|s| {
            s.copy(&row(0)?, &row(1)?)?;
            s.fill(&row(3)?, 7)
        })?;
        a.synchronize()?;
        delay(&a)?;
        graph.replay()?;
        b.copy(&row(2)?, &row(1)?)?;
        assert_eq!(waits(), 0, "work between a graph's views was made to wait");
        b.copy(&row(4)?, &row(3)?)?;
        graph.replace(&[(&row(3)?, &row(5)?)])?;
        delay(&a)?;
        graph.replay()?;
        b.copy(&row(1)?, &row(5)?)?;
        holds(&x, &[1, 7, 1, 7, 7, 7])?;
    }
    Ok(())
}

pub(super) fn parts_keep_their_memory(fx: &Fixture) -> Outcome {
    let (ctx, a) = fx.open()?;
    let b = ctx.stream()?;
    // A whole segment, so that no idle block could serve instead.
    let x = filled(&a, 5 << 20, 1)?;
    delay(&b)?;
    let copy = copy_of(&b, &x.rows(..1000)?)?;
    a.fill(&x.rows(1000..2000)?, 2)?;
    drop(x);
    a.fill(&a.empty([5 << 20], DType::I32)?.rows(..1000)?, 3)?;
    holds_only(&copy, 1)
}

/// `host` holds six ones.
fn check_guards_apart(s: &Stream, host: &Tensor) -> Outcome {
    let [first, second, third, across] = [0..2, 2..4, 4..6, 1..3].map(|rows| host.rows(rows));
    let (first, second, third, across) = (first?, second?, third?, across?);
    let (mut writer, reader) = (first.write::<i32>()?, third.read::<i32>()?);
    delay(s)?;
    s.copy(&second, &filled(s, 2, 2)?)?;
    holds_only(&s.to_device(&third)?, 1)?;
    writer.fill(3);
    refused(s.to_device(&across), InUse)?;
    refused(across.read::<i32>(), InUse)?;
    refused(host.read::<i32>(), InUse)?;
    refused(s.zero(&host.rows(5..)?), InUse)?;
    assert_eq!((&*second.read::<i32>()?, &*reader), (&[2, 2][..], &[1, 1][..]));
    drop((writer, reader));
    holds(&s.to_device(host)?, &[3, 3, 2, 2, 1, 1])
}

pub(super) fn guards_by_bytes(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    check_guards_apart(&s, &ctx.pinned_from([6], &[1; 6])?)?;
    if ctx.supports(Capability::HostRegistration) {
        check_guards_apart(&s, ctx.register(vec![1; 6]).map_err(|it| it.error)?.tensor())?;
    }
    let host = ctx.pinned_from([6], &[1; 6])?;
    let (first, last) = (host.rows(..1)?, host.rows(5..)?);
    std::mem::forget((first.write::<i32>()?, last.read::<i32>()?));
    s.fill(&host.rows(1..5)?, 2)?;
    refused(s.zero(&last), InUse)?;
    holds(&host.rows(4..)?, &[2, 1])
}

pub(super) fn pageable_guards_by_bytes(fx: &Fixture) -> Outcome {
    check_guards_apart(&fx.open()?.1, &Tensor::from_vec([6], vec![1; 6])?)
}

pub(super) fn readers_overlap(fx: &Fixture) -> Outcome {
    for backend in [fx.backend()?, fx.backend()?.without(Capability::OverlappingHostReads)] {
        let (ctx, s) = with_stream(Context::new(backend)?)?;
        let host = ctx.pinned_from([8], &[0, 1, 2, 3, 4, 5, 6, 7])?;
        let views = [host.rows(1..3)?, host.rows(4..6)?, host.rows(2..7)?];
        let [a, b, across] = views.each_ref().map(Tensor::read::<i32>);
        let (again, across) = (views[2].read::<i32>()?, across?);
        drop((a?, b?, again));
        assert_eq!(*across, [2, 3, 4, 5, 6]);
        (2..7).try_for_each(|row| refused(s.zero(&host.rows(row..=row)?), InUse).map(drop))?;
        s.fill(&host.rows(7..)?, -1)?;
        if ctx.supports(Capability::OverlappingHostReads) {
            s.fill(&host.rows(..2)?, -1)?;
        }
        drop(across);
        s.fill(&host.rows(..3)?, -1)?;
        holds(&host, &[-1, -1, -1, 3, 4, 5, 6, -1])?;
    }
    Ok(())
}

pub(super) fn guards_without_coherence(fx: &Fixture) -> Outcome {
    let backend = fx.backend()?.without(Capability::CoherentHostMemory);
    let (ctx, s) = with_stream(Context::new(backend)?)?;
    let host = ctx.pinned_from([4], &[1; 4])?;
    let (first, second) = (host.rows(..2)?, host.rows(2..)?);
    delay(&s)?;
    s.fill(&second, 2)?;
    let mut writer = first.write::<i32>()?;
    writer.fill(3);
    refused(s.zero(&second), InUse)?;
    refused(second.read::<i32>(), InUse)?;
    drop(writer);
    holds(&host, &[3, 3, 2, 2])
}

pub(super) fn loans_are_whole(fx: &Fixture) -> Outcome {
    let (ctx, a) = fx.open()?;
    let (b, x) = (ctx.stream()?, filled(&a, 4, 1)?);
    let loan = a.lend(&x.rows(..2)?, Access::ReadWrite)?;
    refused(b.zero(&x.rows(2..)?), InUse)?;
    drop(loan);
    b.zero(&x.rows(2..)?)?;
    holds(&x, &[1, 1, 0, 0])
}
