//! Streams, events and the submission of work.

use crate::clock::Clock;
use crate::command::Site;
use crate::error::{Checked, require};
use crate::kernel::LoadedKernel;
use crate::machine::{Machine, State};
use crate::schedule::{Stream, Work};
use crate::timeline::Time;
use crate::{Finding, FindingKind};
use gangway_core::kernel::KernelSpec;
use gangway_core::{
    Command, Device, DeviceInfo, Error, ErrorKind, EventHandle, EventStatus, EventWait,
    KernelHandle, Origin, RawHandle, Result, StreamHandle,
};
use std::sync::Arc;

/// What a recorded event holds.
#[derive(Clone, Debug)]
pub(crate) struct Mark {
    clock: Clock,
    stream: StreamHandle,
    time: Time,
}

pub(crate) fn claim(stream: StreamHandle) -> (&'static str, usize) {
    ("stream", stream.word())
}

impl State {
    /// The stream, for a `call` that a native capture forbids and is ruined by.
    pub(crate) fn uncaptured(
        &mut self,
        stream: StreamHandle,
        call: &'static str,
    ) -> Result<&mut Stream> {
        let stream = self.schedule.streams.get_mut(stream.word())?;
        let Some(capture) = &mut stream.capture else {
            return Ok(stream);
        };
        capture.ruined_by.get_or_insert(call);
        let message = format!("{call} is not allowed on a stream that captures foreign work");
        Err(Error::new(ErrorKind::Capturing, message))
    }

    fn mark(&self, event: EventHandle) -> Checked<Mark> {
        self.events.get(event.word())?.clone().ok_or_else(|| {
            Finding::new(FindingKind::Contract, "an event is waited for that was never recorded")
        })
    }

    fn check_complete(&self, mark: Option<&Mark>, fate: &str) -> Checked {
        let known = mark.is_none_or(|mark| self.schedule.host.covers(&mark.clock));
        require!(known, "an event is {fate} before it is known to be complete");
        Ok(())
    }

    fn learn(&mut self, mark: &Mark) {
        self.schedule.host.join(&mark.clock);
        self.timeline.host_waits(mark.stream, mark.time);
    }
}

// SAFETY: a stream's work is taken from its queue in order, and only once all that it waits for is
// done. An event completes only when all in its clock is done. A command is checked against its
// allocations before it is queued. A fault is returned only when no work runs, and none runs after.
unsafe impl Device for Machine {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn create_stream(&self) -> Result<StreamHandle> {
        self.call(|state| Ok(state.schedule.create_stream()))
    }

    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        self.release(
            |state| state.schedule.streams.remove(stream.word()),
            |state, stream| state.schedule.retire(stream),
        )
    }

    unsafe fn submit(
        &self,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        if let Command::CopyMany(pairs) = *command {
            // Backwards, so that a caller who counts on their order is found out.
            return pairs.iter().rev().try_for_each(|&(to, from)| {
                // SAFETY: the caller's contract holds for each copy.
                unsafe { self.submit(stream, &Command::Copy { to, from }, origin) }
            });
        }
        self.call_on(&[claim(stream)], |state| {
            self.make_room(state)?;
            let state = &mut **state;
            let order = state.order(command, origin)?;
            if let Some(capture) = &mut state.schedule.streams.get_mut(stream.word())?.capture {
                capture.orders.push(order);
                return Ok(());
            }
            let tick = state.schedule.next_tick(stream)?;
            let task = state.admit(&order, stream, tick, Site::Stream(stream.word()))?;
            let time = &mut state.schedule.streams.get_mut(stream.word())?.time;
            let start = state.timeline.submit().max(*time);
            *time = state.timeline.work(stream, 0, start, &task);
            Ok(state.schedule.push(stream, Work::Tasks(vec![task]))?)
        })
    }

    fn create_event(&self, _wait: EventWait) -> Result<EventHandle> {
        self.call(|state| Ok(EventHandle::from_word(state.events.insert(None))))
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        self.release(
            |state| state.events.remove(event.word()),
            |state, mark| state.check_complete(mark.as_ref(), "destroyed"),
        )
    }

    unsafe fn record_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        self.call_on(&[claim(stream)], |state| {
            state.check_complete(state.events.get(event.word())?.as_ref(), "recorded again")?;
            let Stream { clock, time, .. } = state.uncaptured(stream, "recording an event")?;
            let mark = Mark { clock: clock.clone(), stream, time: *time };
            *state.events.get_mut(event.word())? = Some(mark);
            Ok(())
        })
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        self.call_on(&[claim(stream)], |state| {
            let mark = state.mark(event)?;
            let waiter = state.uncaptured(stream, "waiting for an event")?;
            waiter.clock.join(&mark.clock);
            let idle_from = waiter.time;
            waiter.time = idle_from.max(mark.time);
            state.timeline.stream_waits(stream, mark.stream, idle_from..mark.time);
            Ok(())
        })
    }

    unsafe fn query_event(&self, event: EventHandle) -> Result<EventStatus> {
        self.call(|state| {
            let mark = state.mark(event)?;
            // Half of all queries find that nothing has happened.
            let mut steps = [0, 0, 1, usize::MAX][usize::from(state.schedule.rng.u8(..4))];
            while !state.schedule.done.covers(&mark.clock) {
                if steps == 0 || !self.step(state)? {
                    return Ok(EventStatus::Pending);
                }
                steps -= 1;
            }
            state.learn(&mark);
            Ok(EventStatus::Complete)
        })
    }

    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()> {
        self.call(|state| {
            let mark = state.mark(event)?;
            while !state.schedule.done.covers(&mark.clock) {
                if !self.step(state)? {
                    self.progress.wait(state);
                }
            }
            state.learn(&mark);
            Ok(())
        })
    }

    unsafe fn load_kernel(&self, spec: &KernelSpec) -> Result<KernelHandle> {
        self.call(|state| {
            spec.validate().map_err(|error| Finding::new(FindingKind::Contract, error))?;
            if !spec.has_host_body() {
                return Err(Error::unsupported(format_args!(
                    "kernel `{}`: the simulator runs a Rust body, so give one with `KernelSpec::host`",
                    spec.name()
                )));
            }
            Ok(KernelHandle::from_word(state.kernels.insert(LoadedKernel::new(spec))))
        })
    }

    unsafe fn unload_kernel(&self, kernel: KernelHandle) -> Result<()> {
        self.release(
            |state| state.kernels.remove(kernel.word()),
            |state, LoadedKernel { kernel, uses }| {
                let name = &kernel.name;
                let idle = state.schedule.host.covers(uses);
                require!(idle, "kernel `{name}` is unloaded before its work is known to be over");
                let unused = Arc::strong_count(kernel) == 1;
                require!(unused, "kernel `{name}` is unloaded while a graph uses it");
                Ok(())
            },
        )
    }

    unsafe fn raw_stream(&self, stream: StreamHandle) -> Result<RawHandle> {
        self.call(|state| {
            state.schedule.streams.get(stream.word())?;
            Ok(RawHandle::new(stream.as_ptr::<()>()))
        })
    }

    unsafe fn adopt_stream(&self, raw: RawHandle) -> Result<StreamHandle> {
        let stream = StreamHandle::from_ptr(raw.as_ptr());
        // SAFETY: the simulator checks every handle.
        unsafe { self.raw_stream(stream) }.map(|_| stream)
    }
}
