//! Streams, events and the submission of work.

use crate::clock::VectorClock;
use crate::command::Site;
use crate::error::{Checked, require};
use crate::kernel::{Kernel, LoadedKernel};
use crate::machine::{Locked, Machine, State};
use crate::module::Module;
use crate::schedule::{Stream, Work};
use crate::timeline::Time;
use crate::{Finding, FindingKind};
use gangway_core::kernel::{KernelSpec, LaunchConfig, ModuleSpec};
use gangway_core::{
    Capability, Command, Device, DeviceHandle, DeviceInfo, Error, ErrorKind, EventHandle,
    EventStatus, EventWait, KernelHandle, ModuleHandle, Origin, Peer, PeerAccess, RawHandle,
    Region, Result, StreamHandle, StreamPriority,
};
use std::sync::Arc;
use std::time::Duration;

/// What a recorded event holds.
#[derive(Clone, Debug)]
pub(crate) struct RecordedEvent {
    pub(crate) clock: VectorClock,
    stream: StreamHandle,
    time: Time,
}

pub(crate) fn stream_key(stream: StreamHandle) -> (&'static str, usize) {
    ("stream", stream.word())
}

impl State {
    /// Looks up `stream` for a `call` that is forbidden during a native capture. If the stream is
    /// being captured, the call fails and ruins the capture.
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

    pub(crate) fn recorded_event(&self, event: EventHandle) -> Checked<RecordedEvent> {
        self.events.get(event.word())?.clone().ok_or_else(|| {
            Finding::new(FindingKind::Contract, "an event is waited for that was never recorded")
        })
    }

    fn check_complete(&self, recorded: Option<&RecordedEvent>, fate: &str) -> Checked {
        let known = recorded.is_none_or(|recorded| self.schedule.host.covers(&recorded.clock));
        require!(known, "an event is {fate} before it is known to be complete");
        Ok(())
    }

    /// Checks that `event` is alive and can be recorded.
    pub(crate) fn check_recordable(&self, event: EventHandle) -> Checked {
        self.check_complete(self.events.get(event.word())?.as_ref(), "recorded again")
    }

    /// Makes `event` stand for all that is queued on `stream`, which ends at `time`.
    pub(crate) fn record(
        &mut self,
        event: EventHandle,
        stream: StreamHandle,
        time: Time,
    ) -> Checked {
        let clock = self.schedule.streams.get(stream.word())?.clock.clone();
        *self.events.get_mut(event.word())? = Some(RecordedEvent { clock, stream, time });
        Ok(())
    }
}

impl Machine {
    /// Notes that the host has been told that an event is complete.
    fn learn(&self, state: &mut Locked<'_>, recorded: &RecordedEvent) {
        state.schedule.host.join(&recorded.clock);
        state.timeline.host_waits(recorded.stream, recorded.time);
        self.tell_peers(state, &recorded.clock);
    }

    /// Checks the caller's contract, and then calls `load` with the device unlocked, as it may compile.
    fn add_kernel(
        &self,
        spec: &KernelSpec,
        validity: Result<()>,
        load: impl FnOnce() -> Result<Kernel>,
    ) -> Result<KernelHandle> {
        let (name, signature) = (spec.name(), spec.signature());
        self.call(|state| {
            validity.map_err(|error| Finding::new(FindingKind::Contract, error))?;
            signature.needs().iter().try_for_each(|needed| self.need(needed))?;
            let size = signature.size();
            require!(
                size <= state.limits.max_param_bytes,
                "kernel `{name}` takes {size} of parameters"
            );
            Ok(())
        })?;
        let kernel = load().map_err(|error| error.context(format_args!("kernel `{name}`")))?;
        self.call(|state| Ok(KernelHandle::from_word(state.kernels.insert(kernel.into()))))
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
        self.call_on(&[stream_key(stream)], |state| {
            self.make_room(state)?;
            let state = &mut **state;
            let owned = state.own_command(command, origin)?;
            if let Some(capture) = &mut state.schedule.streams.get_mut(stream.word())?.capture {
                capture.commands.push(owned);
                return Ok(());
            }
            let point = state.schedule.next_point(stream)?;
            let task = state.admit(&owned, (stream, point), Site::Stream(stream.word()), None)?;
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
            |state| {
                state.timed_events.remove(&event);
                state.events.remove(event.word())
            },
            |state, recorded| state.check_complete(recorded.as_ref(), "destroyed"),
        )
    }

    unsafe fn record_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        self.call_on(&[stream_key(stream)], |state| {
            state.check_recordable(event)?;
            let time = state.uncaptured(stream, "recording an event")?.time;
            let time = time.max(state.timeline.host_time());
            Ok(state.record(event, stream, time)?)
        })
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        self.call_on(&[stream_key(stream)], |state| {
            let recorded = state.recorded_event(event)?;
            let waiter = state.uncaptured(stream, "waiting for an event")?;
            waiter.clock.join(&recorded.clock);
            let idle_from = waiter.time;
            waiter.time = idle_from.max(recorded.time);
            state.timeline.stream_waits(stream, recorded.stream, idle_from..recorded.time);
            Ok(())
        })
    }

    unsafe fn query_event(&self, event: EventHandle) -> Result<EventStatus> {
        self.call(|state| {
            let recorded = state.recorded_event(event)?;
            let status = self.poll(state, &recorded.clock)?;
            if status == EventStatus::Complete {
                self.learn(state, &recorded);
            }
            Ok(status)
        })
    }

    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()> {
        self.call(|state| {
            let recorded = state.recorded_event(event)?;
            self.complete(state, &recorded.clock)?;
            self.learn(state, &recorded);
            Ok(())
        })
    }

    unsafe fn load_kernel(&self, spec: &KernelSpec) -> Result<KernelHandle> {
        self.add_kernel(spec, spec.validate(), || self.load_alone(spec))
    }

    unsafe fn check_config(&self, kernel: KernelHandle, config: LaunchConfig) -> Result<()> {
        self.call(|state| state.kernels.get(kernel.word())?.kernel.check_config(config))
    }

    unsafe fn load_module(&self, spec: &ModuleSpec) -> Result<ModuleHandle> {
        self.call(|_| {
            Ok(spec.validate().map_err(|error| Finding::new(FindingKind::Contract, error))?)
        })?;
        let module = Module::load(self, spec)
            .map_err(|error| error.context(format_args!("loading module {:?}", spec.name())))?;
        Ok(ModuleHandle::from_word(self.state.lock().modules.insert(Arc::new(module))))
    }

    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()> {
        self.release(
            |state| state.modules.remove(module.word()).map(|module| (module.free(state), module)),
            |_, (freed, module)| {
                require!(Arc::strong_count(module) == 1, "a module is unloaded before its kernels");
                freed.clone()
            },
        )
    }

    unsafe fn module_kernel_names(&self, module: ModuleHandle) -> Result<Vec<String>> {
        self.call(|state| state.modules.get(module.word())?.kernel_names())
    }

    unsafe fn load_module_kernel(
        &self,
        module: ModuleHandle,
        spec: &KernelSpec,
    ) -> Result<KernelHandle> {
        let module = self.call(|state| Ok(state.modules.get(module.word())?.clone()))?;
        self.add_kernel(spec, spec.validate_in_module(), || self.load_from(module, spec))
    }

    unsafe fn module_variable(&self, module: ModuleHandle, name: &str) -> Result<Region> {
        self.need(Capability::DeviceAddresses)?;
        self.call(|state| state.modules.get(module.word())?.variable(name))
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

    /// A priority promises no order, so the seed alone chooses what runs next.
    fn create_stream_with_priority(&self, _priority: StreamPriority) -> Result<StreamHandle> {
        self.create_stream()
    }

    fn create_timed_event(&self, wait: EventWait) -> Result<EventHandle> {
        self.create_event(wait).inspect(|&event| _ = self.state.lock().timed_events.insert(event))
    }

    /// The times are those of the timeline's model, so they are the same in every run.
    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Duration> {
        self.call(|state| {
            let time = |event| -> Checked<Time> {
                let recorded = state.recorded_event(event)?;
                require!(
                    state.timed_events.contains(&event),
                    "an event is timed that keeps no time"
                );
                state.check_complete(Some(&recorded), "timed").map(|()| recorded.time)
            };
            Ok(time(end)?.saturating_sub(time(start)?))
        })
    }

    fn peer(&self) -> Result<Peer> {
        Ok(self.as_peer())
    }

    unsafe fn enable_peer_access(&self, peer: DeviceHandle) -> Result<PeerAccess> {
        // SAFETY: the caller vouches for the peer.
        self.enable_access_to(unsafe { Self::of(peer) })
    }

    unsafe fn wait_peer_event(
        &self,
        stream: StreamHandle,
        peer: DeviceHandle,
        event: EventHandle,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the peer.
        self.wait_for_peer(stream, unsafe { Self::of(peer) }, event)
    }

    unsafe fn copy_from_peer(
        &self,
        stream: StreamHandle,
        to: Region,
        peer: DeviceHandle,
        from: Region,
        origin: Origin,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the peer.
        self.copy_from(stream, to, unsafe { Self::of(peer) }, from, origin)
    }
}
