//! Streams, events and the submission of work.

use crate::allocator::Budget;
use crate::command;
use crate::context::{Context, Queue, mark_end};
use crate::driver::{self, NO_EVENT, Owned};
use crate::error::Doing;
use crate::host_pinned::host_memory_size;
use crate::kernel::Kernel;
use gangway_core::kernel::KernelSpec;
use gangway_core::{
    Command, Device, DeviceInfo, Error, ErrorKind, EventHandle, EventStatus, EventWait,
    KernelHandle, Origin, RawHandle, Result, StreamHandle,
};
use ocl::core as cl;
use ocl::ffi;
use std::sync::Arc;
use std::time::Duration;

const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// One open device. Each handle points at a record of this crate.
pub(crate) struct OpenCl {
    pub(crate) context: Arc<Context>,
    pub(crate) device_budget: Budget,
    pub(crate) pinned_budget: Budget,
}

impl OpenCl {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        let device_budget = Budget::new("device", context.device.info.total_memory);
        Self { context, device_budget, pinned_budget: Budget::new("host", host_memory_size()) }
    }

    fn status(&self, mark: &cl::Event) -> Result<EventStatus> {
        self.context.call(Doing::Waiting, || {
            // `ocl`'s own query loses the status of a command that failed.
            let mut status = ffi::CL_COMPLETE;
            // SAFETY: The event is live, and the property is one `cl_int`.
            unsafe {
                ffi::clGetEventInfo(
                    *mark.as_ptr_ref(),
                    ffi::CL_EVENT_COMMAND_EXECUTION_STATUS,
                    size_of_val(&status),
                    (&raw mut status).cast(),
                    std::ptr::null_mut(),
                )
            };
            if status > ffi::CL_COMPLETE {
                return Ok(EventStatus::Pending);
            }
            crate::link::observe("a queued command", status);
            // Only a wait makes the results visible. This one returns at once.
            mark.wait_for().map(|()| EventStatus::Complete)
        })
    }
}

/// An OpenCL event marks one command, so each recording replaces it.
struct Event {
    mark: Option<Owned<cl::Event>>,
    wait: EventWait,
}

impl Event {
    /// # Safety
    ///
    /// The handle is live, and is not recorded while the reference is in use.
    unsafe fn of<'a>(handle: EventHandle) -> &'a Self {
        // SAFETY: `create_event` made the handle from a box, and nothing writes to it meanwhile.
        unsafe { &*handle.as_ptr() }
    }

    fn mark(&self) -> Result<&cl::Event> {
        let unrecorded = || Error::new(ErrorKind::WrongState, "the event was never recorded");
        self.mark.as_deref().ok_or_else(unrecorded)
    }
}

/// # Safety
///
/// The handle stays live while the reference is in use.
unsafe fn queue<'a>(stream: StreamHandle) -> &'a cl::CommandQueue {
    // SAFETY: The context keeps the queue at this address until the stream is destroyed.
    unsafe { &*stream.as_ptr::<Queue>() }
}

// SAFETY: A stream is an in-order queue and an event is a marker in it, which OpenCL completes after
// all that came before. `Context::call` ends all work before it reports a fault.
unsafe impl Device for OpenCl {
    fn info(&self) -> &DeviceInfo {
        &self.context.device.info
    }

    fn create_stream(&self) -> Result<StreamHandle> {
        Ok(StreamHandle::from_ptr(self.context.add_stream()?.cast_mut()))
    }

    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        self.context.remove_stream(stream.as_ptr())
    }

    unsafe fn submit(&self, stream: StreamHandle, command: &Command<'_>, _: Origin) -> Result<()> {
        // SAFETY: The caller keeps the contract of `submit`.
        unsafe { command::enqueue(&self.context, queue(stream), command) }
    }

    fn create_event(&self, wait: EventWait) -> Result<EventHandle> {
        Ok(EventHandle::from_ptr(Box::into_raw(Box::new(Event { mark: None, wait }))))
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: `create_event` made the handle from a box, and this is its last use.
        let event = unsafe { Box::from_raw(event.as_ptr::<Event>()) };
        Ok(event.mark.map_or(Ok(()), Owned::release)?)
    }

    unsafe fn record_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        // SAFETY: Both handles are live, and no other call is using the event.
        let (queue, event) = unsafe { (queue(stream), &mut *event.as_ptr::<Event>()) };
        event.mark = Some(self.context.call(Doing::Other, || mark_end(queue))?);
        Ok(())
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        // SAFETY: Both handles are live, and an event in use is not recorded.
        let (queue, mark) = unsafe { (queue(stream), Event::of(event).mark()?) };
        self.context.call(Doing::Other, || {
            cl::enqueue_barrier_with_wait_list(
                queue,
                Some(mark),
                NO_EVENT,
                Some(&driver::version()),
            )
        })
    }

    unsafe fn query_event(&self, event: EventHandle) -> Result<EventStatus> {
        // SAFETY: The handle is live, and an event in use is not recorded.
        self.status(unsafe { Event::of(event) }.mark()?)
    }

    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: The handle is live, and an event in use is not recorded.
        let event = unsafe { Event::of(event) };
        let mark = event.mark()?;
        // A CPU driver sleeps as it waits. A GPU's may spin, and OpenCL has no way to forbid it.
        if event.wait == EventWait::Fast || self.context.device.runs_on_the_host() {
            return self.context.call(Doing::Waiting, || mark.wait_for());
        }
        let mut nap = SHORTEST_NAP;
        while self.status(mark)? == EventStatus::Pending {
            std::thread::sleep(nap);
            nap = LONGEST_NAP.min(nap * 2);
        }
        Ok(())
    }

    unsafe fn load_kernel(&self, spec: &KernelSpec) -> Result<KernelHandle> {
        Ok(KernelHandle::from_ptr(Box::into_raw(Box::new(Kernel::load(&self.context, spec)?))))
    }

    unsafe fn unload_kernel(&self, kernel: KernelHandle) -> Result<()> {
        // SAFETY: `load_kernel` made the handle from a box, and this is its last use.
        unsafe { Box::from_raw(kernel.as_ptr::<Kernel>()) }.release()
    }

    unsafe fn raw_stream(&self, stream: StreamHandle) -> Result<RawHandle> {
        // SAFETY: The handle is live.
        Ok(RawHandle::new(unsafe { queue(stream) }.as_ptr()))
    }
}
