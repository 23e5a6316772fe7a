//! Queued copies and waits between contexts whose devices are peers.

use crate::cases::support::{delay, filled, holds, holds_only, in_each_pool, ints, refused};
use crate::cases::{Fixture, Outcome};
use crate::rig::on_threads;
use gangway_core::ErrorKind::{Asleep, Capturing, Uncommitted, WrongPlace};
use gangway_core::{ByteSize, DType, EventStatus, Result};
use gangway_runtime::{Contents, Stream, Tensor};

/// The last two of four values that `stream` has yet to write.
fn late(stream: &Stream, first: i32) -> Result<Tensor> {
    ints(stream, &[0, 0, first, first + 1])?.rows(2..)
}

pub(super) fn copy_on_any_stream(fx: &Fixture) -> Outcome {
    let ((source, writer), (target, reader), (_, third)) = (fx.open()?, fx.open()?, fx.open()?);
    assert!(target.peer_access(&source)?.is_some(), "two openings of the device are not peers");
    let (to, before) = (filled(&reader, 2, 0)?, target.empty([2], DType::I32)?);
    let mut last = [0, 0];
    for (first, caller) in [(10, target.stream()?), (20, source.stream()?), (30, third)] {
        delay(if first == 20 { &reader } else { &writer })?;
        let from = late(&writer, first)?;
        reader.copy(&before, &to)?;
        caller.copy(&to, &from)?;
        writer.zero(&from)?;
        holds(&to, &[first, first + 1]).and(holds(&before, &last)).and(holds_only(&from, 0))?;
        last = [first, first + 1];
    }
    assert_eq!(target.stats().copied.peer_to_device, ByteSize::new(24), "the bytes from peers");
    Ok(())
}

pub(super) fn rows(fx: &Fixture) -> Outcome {
    let ((_, writer), (target, reader)) = (fx.open()?, fx.open()?);
    let from = writer.upload([4, 2], &[1, 2, 3, 4, 5, 6, 7, 8])?;
    let to = reader.zeros([6, 2], DType::I32)?;
    reader.copy_blocks(&to, &[1, 2, 0], &from, &[2, 3, 0])?;
    writer.copy_columns(&to.rows(3..5)?, ..1, &from.rows(1..3)?, 1..)?;
    reader.copy_many(&[(&to.rows(5..)?, &from.rows(1..2)?)])?;
    writer.zero(&from)?;
    holds(&to, &[1, 2, 5, 6, 7, 8, 4, 0, 6, 0, 3, 4])?;
    assert_eq!(target.stats().copied.peer_to_device, ByteSize::new(40), "the bytes from peers");
    Ok(())
}

pub(super) fn source_outlasts_the_copy(fx: &Fixture) -> Outcome {
    let (_, reader) = fx.open()?;
    in_each_pool(fx, |source, writer, _| {
        delay(&reader)?;
        let dropped = reader.to_device(&late(writer, 1)?)?;
        drop((filled(writer, 4, 9)?, filled(&source.stream()?, 4, 9)?));
        source.trim()?;

        let growable = source.growable([4], DType::I32)?;
        growable.commit(..)?;
        writer.upload_into(growable.tensor(), &[0, 0, 3, 4])?;
        let decommitted = reader.to_device(&growable.tensor().rows(2..)?)?;
        growable.decommit(..)?;
        refused(reader.to_device(growable.tensor()), Uncommitted)?;

        let (sleeper, group) = (late(writer, 5)?, source.memory_group("peers")?);
        group.add([&sleeper])?;
        let slept = reader.to_device(&sleeper)?;
        group.sleep(Contents::Discard)?;
        refused(reader.to_device(&sleeper), Asleep)?;
        refused(reader.copy(&sleeper, &slept), Asleep)?;
        holds(&dropped, &[1, 2]).and(holds(&decommitted, &[3, 4])).and(holds(&slept, &[5, 6]))
    })
}

pub(super) fn either_closes_first(fx: &Fixture) -> Outcome {
    let (_, staying) = fx.open()?;
    let (_, leaving) = fx.open()?;
    delay(&staying)?;
    let moved = staying.to_device(&late(&leaving, 1)?)?;
    drop(leaving);

    let (_, leaving) = fx.open()?;
    delay(&leaving)?;
    drop((leaving.to_device(&moved)?, leaving));
    holds(&moved, &[1, 2])?;
    staying.zero(&moved)?;
    holds_only(&moved, 0)
}

pub(super) fn opposite_threads(fx: &Fixture) -> Outcome {
    let streams = [fx.open()?.1, fx.open()?.1];
    let tensors = [late(&streams[0], 1)?, late(&streams[1], 3)?];
    on_threads(2, |own| {
        Ok((0..40).try_for_each(|round| {
            streams[(own + round) % 2].copy(&tensors[own], &tensors[1 - own])
        })?)
    })?;
    let seen = tensors[0].to_vec::<i32>()?;
    assert!(seen == [1, 2] || seen == [3, 4], "expected either tensor's values, saw {seen:?}");
    holds(&tensors[1], &seen)
}

pub(super) fn events(fx: &Fixture) -> Outcome {
    let ((_, first), (_, second)) = (fx.open()?, fx.open()?);
    for _ in 0..3 {
        delay(&first)?;
        let event = first.record_event()?;
        second.wait_event(&event)?;
        second.synchronize()?;
        assert_eq!(event.query()?, EventStatus::Complete, "the waiting stream ended first");
    }
    let (x, y) = (late(&first, 1)?, late(&second, 3)?);
    let (_, (waited, copied)) = first.graph().capture(|s| {
        s.zero(&x)?;
        Ok((second.wait_event(&s.record_event()?), [s.copy(&x, &y), second.copy(&x, &y)]))
    })?;
    refused(waited, WrongPlace)?;
    copied.into_iter().try_for_each(|copied| refused(copied, Capturing).map(drop))?;
    holds(&x, &[1, 2])
}
