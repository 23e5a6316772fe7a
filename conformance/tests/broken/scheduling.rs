//! Faults in stream priorities and timed events.

use crate::Broken;
use crate::bases::Base;
use gangway_core::layer::Layer;
use gangway_core::{
    Backend, Capability, Error, ErrorKind, EventHandle, EventWait, Result, StreamHandle,
    StreamPriority,
};
use parking_lot::Mutex;
use std::time::Duration;

pub(crate) fn all() -> Vec<Broken> {
    let (sim, elapsed) = (Base::Discrete, "scheduling::elapsed_is_plausible");
    vec![
        Broken::new(
            "high_priority_does_not_wait",
            "scheduling::priority_changes_no_result",
            Base::Late,
            Impatient::default,
        ),
        Broken::new(
            "timed_event_cannot_be_waited_for",
            "scheduling::timed_event_is_an_event",
            sim,
            OnlyForTiming::default,
        ),
        Broken::new("elapsed_is_zero", elapsed, sim, || Elapsed(|_, _| Duration::ZERO)),
        Broken::new("elapsed_takes_nanoseconds_for_milliseconds", elapsed, sim, || {
            Elapsed(|forwards, _| forwards * 1_000_000)
        }),
        Broken::new("elapsed_has_no_direction", elapsed, sim, || Elapsed(Duration::max)),
    ]
}

#[derive(Default)]
struct Impatient(Mutex<Vec<StreamHandle>>);

unsafe impl Layer for Impatient {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    fn create_stream_with_priority(
        &self,
        inner: &Backend,
        priority: StreamPriority,
    ) -> Result<StreamHandle> {
        let stream = inner.device().create_stream_with_priority(priority)?;
        self.0.lock().extend((priority == StreamPriority::High).then_some(stream));
        Ok(stream)
    }

    unsafe fn wait_event(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        event: EventHandle,
    ) -> Result<()> {
        if self.0.lock().contains(&stream) {
            Ok(())
        } else {
            inner.device().wait_event(stream, event)
        }
    }
}

#[derive(Default)]
struct OnlyForTiming(Mutex<Vec<EventHandle>>);

unsafe impl Layer for OnlyForTiming {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    fn create_timed_event(&self, inner: &Backend, wait: EventWait) -> Result<EventHandle> {
        inner.device().create_timed_event(wait).inspect(|&event| self.0.lock().push(event))
    }

    unsafe fn wait_event(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        event: EventHandle,
    ) -> Result<()> {
        match self.0.lock().contains(&event) {
            true => Err(Error::new(ErrorKind::Driver, "a timestamp is no fence")),
            false => inner.device().wait_event(stream, event),
        }
    }
}

/// Works its answer out from the right ones, forwards and backwards.
struct Elapsed(fn(Duration, Duration) -> Duration);

unsafe impl Layer for Elapsed {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn elapsed(
        &self,
        inner: &Backend,
        start: EventHandle,
        end: EventHandle,
    ) -> Result<Duration> {
        Ok(self.0(inner.device().elapsed(start, end)?, inner.device().elapsed(end, start)?))
    }
}
