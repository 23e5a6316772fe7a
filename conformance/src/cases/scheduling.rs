//! The contract of stream priorities and timed events.

use super::{Case, Fixture, Outcome};
use crate::rig::{Rig, Sort, expect_bytes, noise};
use gangway_core::Capability::{StreamPriorities, TimedEvents};
use gangway_core::{EventHandle, EventStatus, EventWait, Result, StreamHandle, StreamPriority};
use std::time::{Duration, Instant};

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("priority_changes_no_result", "A stream of any priority runs its work in order, and waits for streams of any other.", priority_changes_no_result).needs(&[StreamPriorities]),
    Case::new("timed_event_is_an_event", "A timed event can be queried, waited for and recorded again like any other.", timed_event_is_an_event).needs(&[TimedEvents]),
    Case::new("elapsed_is_plausible", "The time between two events covers the work between them, adds up across streams, and is zero backwards.", elapsed_is_plausible).needs(&[TimedEvents]),
];

fn priority_changes_no_result(fx: &Fixture) -> Outcome {
    use StreamPriority::{High, Low, Normal};
    let rig = Rig::open(fx)?;
    let (device, mut streams) = (rig.backend.device(), Vec::new());
    let relay = |streams: &mut Vec<StreamHandle>| {
        let bytes = noise(0, 256);
        let (mut from, mut done) = (rig.holding(Sort::Pinned, &bytes)?, None);
        for priority in [Low, High, Normal, Low] {
            let to = rig.holding(Sort::Device, &[0; 256])?;
            let stream = device.create_stream_with_priority(priority)?;
            streams.push(stream);
            match done {
                Some(earlier) => rig.wait(stream, earlier)?,
                None => rig.delay(stream)?,
            }
            rig.copy(stream, to, from)?;
            (from, done) = (to, Some(rig.recorded_event(stream)?));
        }
        done.map_or(Ok(()), |last| rig.synchronize(last))?;
        expect_bytes("what four streams passed along", &rig.read(from)?, &bytes)
    };
    let outcome = relay(&mut streams);
    for stream in streams {
        // SAFETY: the stream's work has finished.
        rig.finish(stream).and_then(|()| unsafe { device.destroy_stream(stream) })?;
    }
    outcome?;
    rig.close()
}

/// A whole case with two streams and three timed events.
fn with_timed_events(
    fx: &Fixture,
    body: impl FnOnce(&Rig, [StreamHandle; 2], [EventHandle; 3]) -> Outcome,
) -> Outcome {
    let rig = Rig::open(fx)?;
    let (device, streams) = (rig.backend.device(), [rig.stream()?, rig.stream()?]);
    let timed = |wait| device.create_timed_event(wait);
    let events = [timed(EventWait::Fast)?, timed(EventWait::Sleep)?, timed(EventWait::Fast)?];
    let outcome = body(&rig, streams, events);
    streams.into_iter().try_for_each(|stream| rig.finish(stream))?;
    // SAFETY: every stream that recorded them is idle.
    events.into_iter().try_for_each(|event| unsafe { device.destroy_event(event) })?;
    outcome?;
    rig.close()
}

fn timed_event_is_an_event(fx: &Fixture) -> Outcome {
    with_timed_events(fx, |rig, [first, second], [uploaded, downloaded, _]| {
        let (middle, out) = (rig.holding(Sort::Device, &[0; 256])?, rig.pinned(256)?);
        for round in 0..2 {
            let bytes = noise(round, 256);
            let input = rig.holding(Sort::Pinned, &bytes)?;
            rig.delay(first)?;
            rig.copy(first, middle, input)?;
            rig.record(first, uploaded)?;
            rig.wait(second, uploaded)?;
            rig.copy(second, out, middle)?;
            rig.record(second, downloaded)?;
            rig.synchronize(downloaded)?;
            assert_eq!(rig.query(uploaded)?, EventStatus::Complete, "an earlier event is pending");
            expect_bytes(format_args!("round {round}"), &rig.read(out)?, &bytes)?;
        }
        Ok(())
    })
}

fn elapsed_is_plausible(fx: &Fixture) -> Outcome {
    with_timed_events(fx, |rig, [first, second], [start, middle, end]| {
        let elapsed = |from, to| -> Result<Duration> {
            // SAFETY: all three events are timed and complete.
            unsafe { rig.backend.device().elapsed(from, to) }
        };
        // The first delay of a stream also allocates.
        [first, second]
            .into_iter()
            .try_for_each(|it| rig.delay(it).and_then(|()| rig.finish(it)))?;
        let began = Instant::now();
        rig.record(first, start)?;
        rig.delay(first)?;
        rig.record(first, middle)?;
        rig.wait(second, middle)?;
        rig.delay(second)?;
        rig.record(second, end)?;
        [start, middle, end].into_iter().try_for_each(|event| rig.synchronize(event))?;
        let on_host = began.elapsed();

        let (parts, all) = ([elapsed(start, middle)?, elapsed(middle, end)?], elapsed(start, end)?);
        // No device makes eight copies in less, and the bounds are wide enough for any two clocks.
        let (least, slack) = (Duration::from_micros(1), Duration::from_micros(20) + all / 100);
        assert!(parts[0] >= least && parts[1] >= least, "eight copies took {parts:?}");
        assert!(all.abs_diff(parts[0] + parts[1]) <= slack, "{parts:?} add up to {all:?}");
        assert!(all <= on_host * 10, "the device took {all:?}, and the host waited {on_host:?}");
        assert_eq!(elapsed(end, start)?, Duration::ZERO, "the time from the end to the start");
        assert_eq!(elapsed(start, start)?, Duration::ZERO, "the time from an event to itself");
        Ok(())
    })
}
