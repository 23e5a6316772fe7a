//! A backend driven through its four traits, with no runtime in between.
//!
//! The rig remembers what it made, and releases it only once every stream is idle, however the case
//! ends. The rest of the caller's contract is the case's to keep: regions in bounds, and conflicting
//! work ordered. The simulator reports any breach of that, which is why the methods here are not
//! each `unsafe`.

mod data;
mod graphs;
pub(crate) mod kernels;
mod lag;
mod leaks;
mod memory;
mod overlap;
pub(crate) mod process;

pub(crate) use data::{PATTERNS, expect_bytes, expect_values, noise, words};
pub(crate) use graphs::Plan;
pub(crate) use lag::Lag;
pub(crate) use memory::{Sort, memory_is_the_hosts};
pub(crate) use overlap::{Attempt, Overlap, cannot_tell};

use crate::case::Outcome;
use crate::fixture::Fixture;
use gangway_core::kernel::KernelSpec;
use gangway_core::{
    Backend, Command, ErrorKind, EventHandle, EventStatus, EventWait, ForeignHandle, GraphHandle,
    HostAddress, KernelHandle, Limits, MemoryHandle, Origin, Pattern, Region, Result, StreamHandle,
};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::panic::resume_unwind;
use std::sync::Barrier;
use std::thread;

/// How often a case tries an ordering that a faulty backend could get right by luck.
pub(crate) const ROUNDS: usize = 8;

/// Runs `body` on `count` threads that start together, giving each its number.
pub(crate) fn on_threads(count: usize, body: impl Fn(usize) -> Outcome + Sync) -> Outcome {
    let start = Barrier::new(count);
    let run = |index| {
        start.wait();
        body(index)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || run(index))).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|p| resume_unwind(p)))
    })
}

/// Something that must be released.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Resource {
    Stream(StreamHandle),
    /// A stream for foreign capture, on which nothing runs.
    CaptureStream(StreamHandle),
    Event(EventHandle),
    Kernel(KernelHandle),
    Device(MemoryHandle),
    /// Shareable or imported memory.
    Shared(MemoryHandle),
    Pinned(MemoryHandle),
    Registered(MemoryHandle),
    Graph(GraphHandle),
    Foreign(ForeignHandle),
}

pub(crate) struct Rig {
    pub(crate) backend: Backend,
    held: Mutex<Vec<Resource>>,
    host_addresses: Mutex<HashMap<MemoryHandle, HostAddress>>,
    /// The host memory behind registrations.
    mappings: Mutex<Vec<Box<dyn Send>>>,
    ballast: Mutex<HashMap<StreamHandle, Command<'static>>>,
}

impl Rig {
    pub(crate) fn open(fx: &Fixture) -> Result<Self> {
        fx.backend().map(Self::over)
    }

    pub(crate) fn over(backend: Backend) -> Self {
        let (held, host_addresses, mappings, ballast) = Default::default();
        Self { backend, held, host_addresses, mappings, ballast }
    }

    /// Ends a case that went well, failing it if something cannot be released.
    pub(crate) fn close(self) -> Outcome {
        Ok(self.release_all()?)
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.backend.info().limits
    }

    pub(crate) fn stream(&self) -> Result<StreamHandle> {
        self.backend.device().create_stream().map(|stream| self.hold(stream, Resource::Stream))
    }

    pub(crate) fn event(&self, wait: EventWait) -> Result<EventHandle> {
        self.backend.device().create_event(wait).map(|event| self.hold(event, Resource::Event))
    }

    pub(crate) fn record(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        // SAFETY: the case keeps the caller's contract.
        unsafe { self.backend.device().record_event(stream, event) }
    }

    /// A new event at the present end of `stream`.
    pub(crate) fn recorded_event(&self, stream: StreamHandle) -> Result<EventHandle> {
        let event = self.event(EventWait::Fast)?;
        self.record(stream, event).map(|()| event)
    }

    pub(crate) fn wait(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        // SAFETY: the case keeps the caller's contract.
        unsafe { self.backend.device().wait_event(stream, event) }
    }

    pub(crate) fn query(&self, event: EventHandle) -> Result<EventStatus> {
        // SAFETY: the case keeps the caller's contract.
        unsafe { self.backend.device().query_event(event) }
    }

    pub(crate) fn synchronize(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the case keeps the caller's contract.
        unsafe { self.backend.device().synchronize_event(event) }
    }

    /// Waits for `event` with queries alone.
    pub(crate) fn poll(&self, event: EventHandle) -> Result<()> {
        while self.query(event)? == EventStatus::Pending {
            thread::yield_now();
        }
        Ok(())
    }

    /// Blocks until `stream` is idle.
    pub(crate) fn finish(&self, stream: StreamHandle) -> Result<()> {
        let event = self.recorded_event(stream)?;
        self.synchronize(event)?;
        self.release(Resource::Event(event))
    }

    #[track_caller]
    pub(crate) fn submit(&self, stream: StreamHandle, command: Command<'_>) -> Result<()> {
        // SAFETY: the case keeps the caller's contract.
        unsafe { self.backend.device().submit(stream, &command, Origin::caller()) }
    }

    #[track_caller]
    pub(crate) fn copy(&self, stream: StreamHandle, to: Region, from: Region) -> Result<()> {
        self.submit(stream, Command::Copy { to, from })
    }

    #[track_caller]
    pub(crate) fn fill(&self, stream: StreamHandle, to: Region, pattern: Pattern) -> Result<()> {
        self.submit(stream, Command::Fill { to, pattern })
    }

    /// A copy that keeps real hardware busy for a while, and touches nothing of the case's.
    pub(crate) fn ballast(&self) -> Result<Command<'static>> {
        let len = self.fit(1 << 20);
        Ok(Command::Copy {
            to: self.device(len)?,
            from: self.holding(Sort::Pinned, &vec![0; len])?,
        })
    }

    /// Queues slow work, so that what follows on `stream` runs well after it is submitted.
    pub(crate) fn delay(&self, stream: StreamHandle) -> Result<()> {
        let known = self.ballast.lock().get(&stream).copied();
        let ballast = known.map_or_else(|| self.ballast(), Ok)?;
        self.ballast.lock().insert(stream, ballast);
        (0..8).try_for_each(|_| self.submit(stream, ballast))
    }

    pub(crate) fn load(&self, spec: &KernelSpec) -> Result<KernelHandle> {
        spec.validate()?;
        // SAFETY: the spec is valid, and the suite's kernels have no images.
        let kernel = unsafe { self.backend.device().load_kernel(spec) }?;
        Ok(self.hold(kernel, Resource::Kernel))
    }

    /// Releases one thing early. No unfinished work may use it.
    pub(crate) fn release(&self, resource: Resource) -> Result<()> {
        let mut held = self.held.lock();
        let index = held.iter().rposition(|other| *other == resource);
        held.remove(index.expect("the case released something twice"));
        drop(held);
        if let Resource::Pinned(memory) | Resource::Registered(memory) = resource {
            self.host_addresses.lock().remove(&memory);
        }
        let (device, host) = (self.backend.device(), self.backend.host());
        // SAFETY: the rig held it until now, and the caller knows that it is idle.
        unsafe {
            match resource {
                Resource::Stream(stream) | Resource::CaptureStream(stream) => {
                    device.destroy_stream(stream)
                }
                Resource::Event(event) => device.destroy_event(event),
                Resource::Kernel(kernel) => device.unload_kernel(kernel),
                Resource::Device(memory) => self.backend.allocator().free(memory),
                Resource::Shared(memory) => self.backend.allocator().release_shared(memory),
                Resource::Pinned(memory) => host.free_host(memory),
                Resource::Registered(memory) => host.unregister(memory),
                Resource::Graph(graph) => self.graphs()?.destroy_graph(graph),
                Resource::Foreign(foreign) => self.graphs()?.release_foreign(foreign),
            }
        }
    }

    fn hold<T: Copy>(&self, handle: T, resource: fn(T) -> Resource) -> T {
        self.held.lock().push(resource(handle));
        handle
    }

    fn release_all(&self) -> Result<()> {
        let held = self.held.lock().clone();
        let mut result = held.iter().try_for_each(|resource| match *resource {
            Resource::Stream(stream) => self.finish(stream),
            _ => Ok(()),
        });
        if result.as_ref().is_err_and(|error| error.kind() != ErrorKind::DeviceFault) {
            // Work may still be running, so all that it could touch is leaked.
            self.held.lock().clear();
            std::mem::forget((self.backend.clone(), std::mem::take(&mut *self.mappings.lock())));
        }
        let held = self.held.lock().clone();
        for resource in held.into_iter().rev() {
            result = result.and(self.release(resource));
        }
        result
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        // The case has stopped already, and its error says more than one from the release would.
        let _ = self.release_all();
    }
}
