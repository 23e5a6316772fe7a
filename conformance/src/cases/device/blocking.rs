//! Calls that must not wait for queued work.

use crate::cases::{Fixture, Outcome, Stop};
use crate::rig::{Attempt, Overlap, Resource, Rig, Sort, cannot_tell};
use gangway_core::{EventHandle, EventWait};
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

pub(super) fn query_does_not_block(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let attempt = |slow| Ok(Attempt::ending_in_a_query(|| rig.query(slow))?);
    rig.overlap(rig.stream()?, 1, attempt)?.expect_seen("`query_event`")?;
    rig.close()
}

pub(super) fn wait_does_not_block(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, waiting) = (rig.stream()?, rig.stream()?);
    let attempt = |slow| Ok(Attempt::of(&rig, slow, || rig.wait(waiting, slow))?);
    rig.overlap(stream, 1, attempt)?.expect_seen("`wait_event`")?;
    rig.close()
}

pub(super) fn synchronize_spares_later_work(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let stream = rig.stream()?;
    for wait in [EventWait::Fast, EventWait::Sleep] {
        let (event, other) = (rig.event(wait)?, rig.stream()?);
        rig.record(stream, event)?;
        rig.finish(stream)?;
        for (busy, which) in [(stream, "its own"), (other, "another")] {
            let attempt = |slow| Ok(Attempt::of(&rig, slow, || rig.synchronize(event))?);
            rig.overlap(busy, 1, attempt)?.expect_seen(format_args!(
                "a {wait:?} `synchronize_event` of a complete event, with {which} stream busy,"
            ))?;
        }
    }
    rig.close()
}

pub(super) fn synchronize_lets_other_threads_go_on(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, other) = (rig.stream()?, rig.stream()?);
    let complete = rig.recorded_event(other)?;
    rig.synchronize(complete)?;
    let mut copies = Vec::new();
    for on in [stream, other] {
        copies.push((on, rig.device(64)?, rig.holding(Sort::Device, &[0; 64])?));
    }
    // Allocating and freeing are left out, since drivers make those wait for the device.
    let calls = |slow| {
        Attempt::ending_in_a_query(|| {
            rig.synchronize(complete)?;
            rig.release(Resource::Event(rig.event(EventWait::Fast)?))?;
            for &(on, to, from) in &copies {
                rig.wait(on, complete)?;
                rig.copy(on, to, from)?;
                rig.recorded_event(on)?;
            }
            rig.query(slow)
        })
    };
    if rig.overlap(stream, 1, |slow| Ok(calls(slow)?))? != Overlap::Seen {
        return Err(cannot_tell(
            "calls return only after queued work, even with no thread waiting",
        ));
    }
    for wait in [EventWait::Fast, EventWait::Sleep] {
        let attempt = |slow| {
            let awaited = rig.event(wait)?;
            rig.record(stream, awaited)?;
            while_a_thread_waits(&rig, awaited, || Ok(calls(slow)?))
        };
        // Once is not proof, since the other thread may not yet have been inside its call.
        rig.overlap(stream, 2, attempt)?.expect_seen(format_args!(
            "one thread's calls, while another was in a {wait:?} `synchronize_event`,"
        ))?;
    }
    rig.close()
}

fn while_a_thread_waits(
    rig: &Rig,
    event: EventHandle,
    calls: impl FnOnce() -> Result<Attempt, Stop>,
) -> Result<Attempt, Stop> {
    // Waking this thread with a signal would take the core from the other just before its call.
    let is_calling = AtomicBool::new(false);
    thread::scope(|scope| {
        let waiter = scope.spawn(|| {
            is_calling.store(true, Relaxed);
            rig.synchronize(event)
        });
        let mut has_called = false;
        while !has_called {
            has_called = is_calling.load(Relaxed);
            thread::sleep(Duration::from_micros(500));
        }
        let attempt = calls();
        waiter.join().unwrap_or_else(|panic| resume_unwind(panic))?;
        attempt
    })
}
