//! Events and copies, each checked so that a fault in the other does not fail it.
//!
//! Any other case sees a copy only after an event, and an event only through a copy. It fails in
//! the same way whichever is broken.

use super::{Case, Fixture, Outcome, Stop};
use crate::rig::{Lag, Rig, Sort, cannot_tell, expect_bytes, noise};
use gangway_core::{EventStatus, EventWait, Region, Result, StreamHandle};
use std::thread;
use std::time::Duration;

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("events_are_not_early", "Once an event is complete, the work before it changes no more memory.", events_are_not_early),
    Case::new("copies_arrive", "A copy of any length goes to the start of one allocation and comes back, and leaves the rest alone.", copies_arrive),
];

const LEN: usize = 256;

/// Queues slow work, and then `message` on its way through the device. Returns where it arrives.
fn send(rig: &Rig, stream: StreamHandle, message: &[u8]) -> Result<Region> {
    let (source, device) = (rig.holding(Sort::Pinned, message)?, rig.device(LEN)?);
    let target = rig.holding(Sort::Pinned, &[0; LEN])?;
    rig.delay(stream)?;
    rig.copy(stream, device, source)?;
    rig.copy(stream, target, device).map(|()| target)
}

fn events_are_not_early(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let stream = rig.stream()?;
    let ways = [(EventWait::Fast, false), (EventWait::Sleep, false), (EventWait::Fast, true)];
    for (round, (wait, polls)) in ways.repeat(2).into_iter().enumerate() {
        let (event, message) = (rig.event(wait)?, noise(round, LEN));
        let target = send(&rig, stream, &message)
            .map_err(|error| cannot_tell(format!("a copy could not be queued: {error}")))?;
        rig.record(stream, event)?;
        let call = if polls { "query_event" } else { "synchronize_event" };
        if polls {
            rig.poll(event)?;
        } else {
            rig.synchronize(event)?;
            assert_eq!(rig.query(event)?, EventStatus::Complete, "the event, after `{call}`");
        }
        let seen = rig.read(target)?;
        if seen == message {
            continue;
        }
        if !changes_later(&rig, stream, target, &seen)? {
            return Err(cannot_tell("the copy before the event never arrived intact"));
        }
        // No event can say when the work has ended, so its memory is never freed.
        std::mem::forget(rig);
        return Err(Stop::failed(format_args!(
            "`{call}` said that an event was complete, and a copy before it arrived afterwards"
        )));
    }
    Lag::of(&rig, stream, None)?.require_seen()?;
    rig.close()
}

/// Gives the stream more time and more events, and says whether `target` then differs from `seen`.
fn changes_later(rig: &Rig, stream: StreamHandle, target: Region, seen: &[u8]) -> Result<bool> {
    for pause in 0..10 {
        thread::sleep(Duration::from_millis(1 << pause));
        let event = rig.recorded_event(stream)?;
        rig.query(event)?;
        rig.synchronize(event)?;
        if rig.read(target)? != seen {
            return Ok(true);
        }
    }
    Ok(false)
}

/// It has one device allocation of a round size, so a faulty allocator has little chance to fail it.
fn copies_arrive(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let mut expected = noise(0, rig.fit(128 << 10));
    let device = rig.holding(Sort::Device, &expected)?;
    for len in [device.len, 1, 3, 255, 256, 257, 4096, 4097, 65_537] {
        let (part, bytes) = (device.part(0, len.min(device.len)), noise(len, len.min(device.len)));
        rig.write(part, &bytes)?;
        expected[..part.len].copy_from_slice(&bytes);
        let what = format!("a copy of {} bytes", part.len);
        expect_bytes(format_args!("{what}, there and back"), &rig.read(part)?, &bytes)?;
        expect_bytes(format_args!("the allocation, after {what}"), &rig.read(device)?, &expected)?;
    }
    rig.close()
}
