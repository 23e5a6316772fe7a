//! The order that the runtime keeps between streams, and between streams and the host.

mod bytes;
mod promises;
mod streams;

use super::support::{copy_of, delay, filled, holds_only, refused, with_stream};
use super::{Case, Fixture, Outcome};
use crate::rig::on_threads;
use gangway_core::ErrorKind::*;
use gangway_core::fault::FaultInjector;
use gangway_core::layer::Call;
use gangway_core::{Capability, DType, EventStatus};
use gangway_runtime::Context;

pub(crate) const CASES: &[Case] = &[
    Case::new(
        "host_write_waits",
        "Writing a pinned tensor waits for its queued upload.",
        host_write_waits,
    ),
    Case::new(
        "host_read_waits",
        "Reading a pinned tensor waits for its queued download.",
        host_read_waits,
    ),
    Case::new(
        "guards_refuse",
        "Work and guards that conflict with a live guard are refused.",
        guards_refuse,
    ),
    Case::new(
        "source_dropped",
        "A pinned block is not reissued under its queued upload.",
        source_dropped,
    ),
    Case::new("read_after_write", "A read follows a write on another stream.", read_after_write),
    Case::new(
        "write_after_use",
        "A write follows reads and writes on other streams.",
        write_after_use,
    ),
    Case::new(
        "freed_while_read",
        "A block is not overwritten while another stream reads it.",
        freed_while_read,
    ),
    Case::new("events", "Events are recorded lazily, and a user's wait counts as order.", events),
    Case::new("threads", "Threads that share tensors get whole, ordered updates.", threads),
    Case::new("streams_by_bytes", "Streams wait for each other only where their bytes conflict.", bytes::streams_by_bytes),
    Case::new("replays_by_bytes", "A replay is ordered by the bytes that its views are bound to now.", bytes::replays_by_bytes),
    Case::new("parts_keep_their_memory", "A block is not overwritten while any stream uses a part of it.", bytes::parts_keep_their_memory),
    Case::new("guards_by_bytes", "A guard on coherent memory refuses only the uses of its own bytes.", bytes::guards_by_bytes).needs(&[Capability::CoherentHostMemory]),
    Case::new("pageable_guards_by_bytes", "A guard on pageable memory refuses only the uses of its own bytes.", bytes::pageable_guards_by_bytes),
    Case::new("readers_overlap", "Read guards can overlap and end in any order, whether or not the backend's host reads can.", bytes::readers_overlap).needs(&[Capability::CoherentHostMemory]),
    Case::new("guards_without_coherence", "Without coherent host memory a guard takes its whole storage.", bytes::guards_without_coherence),
    Case::new("loans_are_whole", "A loan of a view takes its whole storage.", bytes::loans_are_whole),
    Case::new("promises", "Blocks that a launch or a replay promises to leave alone are swapped beside it, or after it if the backend cannot be told.", promises::swaps_beside).needs(&[Capability::Kernels]),
    Case::new("promises_spare_no_copy", "A replay's own copies are ordered, whatever it promises.", promises::copies_are_ordered),
    Case::new("promises_and_guards", "The host can guard the pinned rows that a kernel leaves alone, and no others.", promises::guards).needs(&[Capability::Kernels, Capability::UntouchedRanges, Capability::CoherentHostMemory]),
    Case::new("promises_refused", "A promise cannot be captured, nor name rows out of range or of another context.", promises::refusals).needs(&[Capability::Kernels]),
    Case::new("stream_priorities", "Streams of any priority keep their order with each other, and say which priority they have.", streams::priorities),
    Case::new("stream_query", "A stream's query comes to say that its work has finished, with no call that waits.", streams::query),
    Case::new("timed_events", "Timed events keep their times while they are held, and are unsupported without the capability.", streams::timed_events),
];

fn host_write_waits(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    for len in [10, 1 << 20] {
        let pinned = ctx.pinned_from([len], &vec![1; len])?;
        delay(&s)?;
        let uploaded = s.to_device(&pinned)?;
        pinned.write()?.fill(2);
        holds_only(&uploaded, 1)?;
    }
    Ok(())
}

fn host_read_waits(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let pinned = ctx.pinned_from([100], &[0; 100])?;
    delay(&s)?;
    s.copy(&pinned, &filled(&s, 100, 6)?)?;
    let done = s.record_event()?;
    assert_eq!(*pinned.read::<i32>()?, [6; 100]);
    done.synchronize()?;
    assert_eq!(done.query()?, EventStatus::Complete);
    Ok(())
}

fn guards_refuse(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let pinned = ctx.pinned_from([4], &[1; 4])?;
    let readers = (pinned.read::<i32>()?, pinned.read::<i32>()?);
    refused(s.fill(&pinned, 2), InUse)?;
    refused(pinned.write::<i32>(), InUse)?;
    holds_only(&s.to_device(&pinned)?, 1)?;
    drop(readers);

    let mut writer = pinned.write::<i32>()?;
    writer.fill(3);
    refused(s.to_device(&pinned), InUse)?;
    refused(pinned.read::<i32>(), InUse)?;
    drop(writer);
    holds_only(&s.to_device(&pinned)?, 3)?;

    std::mem::forget(pinned.write::<i32>()?);
    refused(s.to_device(&pinned), InUse)?;
    drop(pinned);
    holds_only(&s.to_device(&ctx.pinned_from([4], &[4; 4])?)?, 4)
}

fn source_dropped(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let pinned = ctx.pinned_from([1000], &[1; 1000])?;
    delay(&s)?;
    let uploaded = s.to_device(&pinned)?;
    drop(pinned);
    let scribbled: Vec<_> = (0..4).map(|_| ctx.pinned_from([1000], &[-1; 1000])).collect();
    holds_only(&uploaded, 1)?;
    scribbled.into_iter().try_for_each(|tensor| holds_only(&tensor?, -1))
}

fn read_after_write(fx: &Fixture) -> Outcome {
    let (ctx, a) = fx.open()?;
    let b = ctx.stream()?;
    for len in [16, 3 << 18] {
        delay(&a)?;
        holds_only(&copy_of(&b, &a.upload([len], &vec![7; len])?)?, 7)?;
    }
    delay(&a)?;
    holds_only(&copy_of(&b, &filled(&a, 1000, 8)?)?, 8)
}

fn write_after_use(fx: &Fixture) -> Outcome {
    let (ctx, a) = fx.open()?;
    let (b, c) = (ctx.stream()?, ctx.stream()?);
    let x = filled(&a, 1000, 1)?;
    delay(&a)?;
    delay(&b)?;
    let copies = [copy_of(&a, &x)?, copy_of(&b, &x)?];
    c.fill(&x, 2)?;
    copies.iter().try_for_each(|copy| holds_only(copy, 1))?;
    delay(&a)?;
    a.fill(&x, 3)?;
    b.fill(&x, 4)?;
    ctx.synchronize()?;
    holds_only(&x, 4)
}

fn freed_while_read(fx: &Fixture) -> Outcome {
    let (ctx, a) = fx.open()?;
    let b = ctx.stream()?;
    for any_stream in [false, true] {
        // A whole segment, so that no idle block could serve instead.
        let x = filled(&a, 5 << 20, 1)?;
        delay(&b)?;
        let copy = copy_of(&b, &x.rows(..1000)?)?;
        let shape = x.shape().clone();
        drop(x);
        let next =
            if any_stream { ctx.empty(shape, DType::I32)? } else { a.empty(shape, DType::I32)? };
        a.fill(&next.rows(..1000)?, 2)?;
        holds_only(&copy, 1)?;
        drop(next);
        ctx.synchronize()?;
        ctx.trim()?;
    }
    Ok(())
}

fn events(fx: &Fixture) -> Outcome {
    let (backend, calls) = FaultInjector::wrap(fx.backend()?);
    let (ctx, a) = with_stream(Context::new(backend)?)?;
    let (b, x, y) = (ctx.stream()?, ctx.empty([9], DType::I32)?, ctx.empty([9], DType::I32)?);
    let counts = || [Call::RecordEvent, Call::WaitEvent].map(|call| calls.calls(call));
    (0..10).try_for_each(|value| a.fill(&x, value))?;
    assert_eq!(counts(), [0, 0], "work on one stream took events");
    b.wait_event(&a.record_event()?)?;
    b.copy(&y, &x)?;
    assert_eq!(counts(), [1, 1], "the runtime repeated the user's wait");
    holds_only(&y, 9)?;

    let elsewhere = Context::new(fx.backend()?.without(Capability::PeerCopies))?.stream()?;
    refused(elsewhere.wait_event(&a.record_event()?), WrongPlace).map(drop)
}

fn threads(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let shared = [filled(&s, 500, 0)?, filled(&s, 500, 0)?];
    on_threads(4, |thread| {
        let s = ctx.stream()?;
        for round in 0..25 {
            let (to, from) = (&shared[(thread + round) % 2], &shared[(thread + round + 1) % 2]);
            s.upload_into(from, &[(thread * 100 + round) as i32; 500])?;
            s.copy(to, from)?;
            let seen = to.to_vec::<i32>()?;
            assert!(seen.iter().all(|&value| value == seen[0]), "a torn update: {seen:?}");
        }
        Ok(())
    })
}
