//! Faults of a backend that gathers commands in buffers and stands fences in for events.

use crate::Broken;
use crate::bases::Base;
use crate::blocking::finish;
use crate::late::kept;
use gangway_core::layer::{Call, Layer};
use gangway_core::{
    AllocationRequest, Backend, ByteSize, Command, Error, ErrorKind, EventHandle, EventStatus,
    MemoryHandle, Origin, Region, Result, StreamHandle,
};
use parking_lot::Mutex;
use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, ThreadId};

pub(crate) fn all() -> Vec<Broken> {
    let (sim, late, outlives) = (Base::Discrete, Base::Late, "device::event_outlives_its_stream");
    vec![
        Broken::new(
            "closing_one_backend_stops_the_driver",
            "device::backends_are_independent",
            sim,
            || SharedDriver,
        ),
        Broken::new("query_needs_the_stream", outlives, sim, || {
            Timeline::read_by(Call::QueryEvent)
        }),
        Broken::new("synchronize_needs_the_stream", outlives, sim, || {
            Timeline::read_by(Call::SynchronizeEvent)
        }),
        Broken::new("wait_needs_the_stream", outlives, sim, || Timeline::read_by(Call::WaitEvent)),
        Broken::new("an_event_holds_back_one_wait", "device::streams_share_an_event", late, || {
            BinarySemaphore::default()
        }),
        Broken::new("an_event_wakes_one_thread", "device::threads_share_an_event", sim, || {
            OneWaiter::default()
        }),
        Broken::new(
            "a_full_command_buffer_drops_copies",
            "device::many_copies_in_flight",
            sim,
            || Bounded::new(|command| matches!(command, Command::Copy { .. }), || Ok(())),
        ),
        Broken::new("descriptor_pool_runs_dry", "device::many_launches_in_flight", sim, || {
            let dry = || Err(Error::new(ErrorKind::Driver, "the descriptor pool is empty"));
            Bounded::new(|command| matches!(command, Command::Launch(_)), dry)
        }),
        Broken::new("a_ring_of_fences_wraps", "device::many_events_in_flight", late, || {
            FenceRing::default()
        }),
        Broken::new(
            "commands_stay_with_their_thread",
            "device::stream_moves_between_threads",
            late,
            PerThread::default,
        ),
        Broken::new("small_uploads_are_read_at_once", "device::stream_runs_in_order", late, || {
            InlineUploads::default()
        }),
    ]
}

/// An event is a count of its stream's timeline, which goes with the stream.
struct Timeline {
    reader: Call,
    /// Each event's stream, until that is destroyed.
    streams: Mutex<HashMap<EventHandle, StreamHandle>>,
}

impl Timeline {
    fn read_by(reader: Call) -> Self {
        Self { reader, streams: Mutex::default() }
    }

    fn read(&self, call: Call, event: EventHandle) -> Result<()> {
        if call == self.reader && !self.streams.lock().contains_key(&event) {
            return Err(Error::new(ErrorKind::Driver, "the semaphore's handle is not valid"));
        }
        Ok(())
    }
}

unsafe impl Layer for Timeline {
    unsafe fn record_event(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        event: EventHandle,
    ) -> Result<()> {
        self.streams.lock().insert(event, stream);
        inner.device().record_event(stream, event)
    }

    unsafe fn destroy_stream(&self, inner: &Backend, stream: StreamHandle) -> Result<()> {
        self.streams.lock().retain(|_, own| *own != stream);
        inner.device().destroy_stream(stream)
    }

    unsafe fn query_event(&self, inner: &Backend, event: EventHandle) -> Result<EventStatus> {
        let status = inner.device().query_event(event)?;
        Ok(self.read(Call::QueryEvent, event).map_or(EventStatus::Pending, |()| status))
    }

    unsafe fn synchronize_event(&self, inner: &Backend, event: EventHandle) -> Result<()> {
        self.read(Call::SynchronizeEvent, event)?;
        inner.device().synchronize_event(event)
    }

    unsafe fn wait_event(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        event: EventHandle,
    ) -> Result<()> {
        self.read(Call::WaitEvent, event)?;
        inner.device().wait_event(stream, event)
    }
}

/// The first wait takes the event's semaphore, and later ones find none to wait for.
#[derive(Default)]
struct BinarySemaphore(Mutex<HashSet<EventHandle>>);

unsafe impl Layer for BinarySemaphore {
    unsafe fn record_event(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        event: EventHandle,
    ) -> Result<()> {
        self.0.lock().insert(event);
        inner.device().record_event(stream, event)
    }

    unsafe fn wait_event(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        event: EventHandle,
    ) -> Result<()> {
        if self.0.lock().remove(&event) { inner.device().wait_event(stream, event) } else { Ok(()) }
    }
}

/// A recording has room for one waiting thread, and any other times out.
#[derive(Default)]
struct OneWaiter(Mutex<HashMap<EventHandle, ThreadId>>);

unsafe impl Layer for OneWaiter {
    unsafe fn record_event(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        event: EventHandle,
    ) -> Result<()> {
        self.0.lock().remove(&event);
        inner.device().record_event(stream, event)
    }

    unsafe fn synchronize_event(&self, inner: &Backend, event: EventHandle) -> Result<()> {
        let caller = thread::current().id();
        if *self.0.lock().entry(event).or_insert(caller) != caller {
            return Err(Error::new(ErrorKind::Driver, "the wait timed out"));
        }
        inner.device().synchronize_event(event)
    }
}

/// Has room for 1,024 commands of one kind between two events.
struct Bounded {
    counts: fn(&Command<'_>) -> bool,
    when_full: fn() -> Result<()>,
    used: Mutex<usize>,
}

impl Bounded {
    fn new(counts: fn(&Command<'_>) -> bool, when_full: fn() -> Result<()>) -> Self {
        Self { counts, when_full, used: Mutex::new(0) }
    }
}

unsafe impl Layer for Bounded {
    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        let mut used = self.used.lock();
        *used += usize::from((self.counts)(command));
        if *used > 1024 {
            (self.when_full)()
        } else {
            inner.device().submit(stream, command, origin)
        }
    }

    unsafe fn record_event(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        event: EventHandle,
    ) -> Result<()> {
        *self.used.lock() = 0;
        inner.device().record_event(stream, event)
    }
}

/// Has 64 fences. An event that finds them all taken gets one that has signalled long ago.
#[derive(Default)]
struct FenceRing(Mutex<HashSet<EventHandle>>);

unsafe impl Layer for FenceRing {
    unsafe fn record_event(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        event: EventHandle,
    ) -> Result<()> {
        let mut taken = self.0.lock();
        taken.insert(event);
        let stream = if taken.len() > 64 { inner.device().create_stream()? } else { stream };
        inner.device().record_event(stream, event)
    }

    unsafe fn destroy_event(&self, inner: &Backend, event: EventHandle) -> Result<()> {
        self.0.lock().remove(&event);
        inner.device().destroy_event(event)
    }
}

/// Gathers commands in a buffer of the calling thread, which only that thread's events send off.
#[derive(Default)]
struct PerThread(Mutex<Vec<(ThreadId, StreamHandle, Command<'static>)>>);

unsafe impl Layer for PerThread {
    unsafe fn submit(
        &self,
        _: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        _: Origin,
    ) -> Result<()> {
        self.0.lock().push((thread::current().id(), stream, kept(command)));
        Ok(())
    }

    unsafe fn record_event(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        event: EventHandle,
    ) -> Result<()> {
        let caller = thread::current().id();
        for (_, stream, command) in self.0.lock().extract_if(.., |it| it.0 == caller) {
            inner.device().submit(stream, &command, Origin::caller())?;
        }
        inner.device().record_event(stream, event)
    }
}

/// Puts a small upload's bytes in the command buffer, as `vkCmdUpdateBuffer` does.
#[derive(Default)]
struct InlineUploads(Mutex<HashSet<MemoryHandle>>);

unsafe impl Layer for InlineUploads {
    fn allocate(&self, inner: &Backend, request: &AllocationRequest) -> Result<MemoryHandle> {
        inner.allocator().allocate(request).inspect(|&memory| _ = self.0.lock().insert(memory))
    }

    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        let is_host = |region: Region| !self.0.lock().contains(&region.memory);
        let (device, mut command) = (inner.device(), *command);
        if let Command::Copy { to, from } = &mut command
            && to.len <= 256
            && is_host(*from)
            && !is_host(*to)
        {
            let request = AllocationRequest::new(ByteSize::new(to.len), origin);
            let inline = Region::new(inner.allocator().allocate(&request)?, to.len);
            let side = device.create_stream()?;
            device.submit(side, &Command::Copy { to: inline, from: *from }, origin)?;
            finish(inner, side)?;
            *from = inline;
        }
        device.submit(stream, &command, origin)
    }
}

/// Stops the driver that all backends share when any one of them is closed.
struct SharedDriver;

static IS_STOPPED: AtomicBool = AtomicBool::new(false);

impl Drop for SharedDriver {
    fn drop(&mut self) {
        IS_STOPPED.store(true, Relaxed);
    }
}

unsafe impl Layer for SharedDriver {
    fn around<T>(&self, _: &Backend, call: Call, proceed: impl FnOnce() -> Result<T>) -> Result<T> {
        if call == Call::RecordEvent && IS_STOPPED.load(Relaxed) {
            return Err(Error::new(ErrorKind::Driver, "the driver is not running"));
        }
        proceed()
    }
}
