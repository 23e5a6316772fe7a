//! Priorities, queries and timed events.

use crate::case::Outcome;
use crate::cases::support::{copy_of, delay, filled, holds_only, refused, with_stream};
use crate::fixture::Fixture;
use gangway_core::ErrorKind::{Capturing, InvalidArgument, Unsupported, WrongPlace};
use gangway_core::StreamPriority::{High, Low, Normal};
use gangway_core::fault::FaultInjector;
use gangway_core::layer::Call;
use gangway_core::{Capability, EventStatus};
use gangway_runtime::Context;
use std::time::Duration;

pub(super) fn priorities(fx: &Fixture) -> Outcome {
    for backend in [fx.backend()?, fx.backend()?.without(Capability::StreamPriorities)] {
        let (ctx, first) = with_stream(Context::new(backend)?)?;
        let mut x = filled(&first, 100, 7)?;
        // Each stream is dropped before the next is made, which must not get it back.
        for priority in [Low, High, Normal, High] {
            let stream = ctx.stream_with_priority(priority)?;
            let expected =
                if ctx.supports(Capability::StreamPriorities) { priority } else { Normal };
            assert_eq!(stream.priority(), expected);
            x = copy_of(&stream, &x)?;
        }
        holds_only(&x, 7)?;
        assert_eq!(ctx.stream()?.priority(), Normal);
    }
    Ok(())
}

pub(super) fn query(fx: &Fixture) -> Outcome {
    let (backend, calls) = FaultInjector::wrap(fx.backend()?);
    let (ctx, s) = with_stream(Context::new(backend)?)?;
    assert_eq!(s.query()?, EventStatus::Complete, "a new stream");
    let host = ctx.pinned_from([100], &[0; 100])?;
    delay(&s)?;
    s.copy(&host, &filled(&s, 100, 7)?)?;
    filled(&s, 100, 8)?;
    let waits = calls.calls(Call::SynchronizeEvent);
    while s.query()? == EventStatus::Pending {
        std::thread::yield_now();
    }
    holds_only(&host, 7)?;
    assert_eq!(calls.calls(Call::SynchronizeEvent), waits, "the host waited");
    Ok(())
}

pub(super) fn timed_events(fx: &Fixture) -> Outcome {
    let (_, untimed) = with_stream(Context::new(fx.backend()?.without(Capability::TimedEvents))?)?;
    refused(untimed.record_timed_event(), Unsupported)?;
    let (ctx, s) = fx.open()?;
    if !ctx.supports(Capability::TimedEvents) {
        return refused(s.record_timed_event(), Unsupported).map(drop);
    }
    let (side, start) = (ctx.stream()?, s.record_timed_event()?);
    delay(&s)?;
    side.wait_event(&s.record_timed_event()?)?;
    let end = side.record_timed_event()?;
    let took = end.elapsed_since(&start)?;
    assert!(took > Duration::ZERO, "24 copies took no time");
    assert_eq!(start.elapsed_since(&end)?, Duration::ZERO);
    for _ in 0..4 {
        [&s, &side].iter().try_for_each(|it| it.record_timed_event()?.synchronize())?;
    }
    assert_eq!(end.elapsed_since(&start)?, took, "an event was recorded again while it was held");

    refused(s.record_event()?.elapsed_since(&start), InvalidArgument)?;
    refused(fx.open()?.1.record_timed_event()?.elapsed_since(&start), WrongPlace)?;
    refused(s.graph().capture(|s| s.record_timed_event()), Capturing).map(drop)
}
