//! Streams, events and the submission of work.

use crate::allocator::Budget;
use crate::command;
use crate::context::{Context, Queue, enqueue_marker};
use crate::driver::{self, NO_EVENT, Owned};
use crate::error::Activity;
use crate::host_pinned::host_memory_size;
use crate::kernel::Kernel;
use crate::module::Module;
use gangway_core::kernel::{KernelSpec, ModuleSpec};
use gangway_core::{
    Command, Device, DeviceInfo, Error, ErrorKind, EventHandle, EventStatus, EventWait,
    KernelHandle, ModuleHandle, Origin, RawHandle, Result, StreamHandle,
};
use ocl::core as cl;
use ocl::ffi;
use std::sync::Arc;
use std::time::Duration;

const MIN_POLL_INTERVAL: Duration = Duration::from_micros(20);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(1);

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

    fn status(&self, marker: &cl::Event) -> Result<EventStatus> {
        self.context.call(Activity::Waiting, || {
            // `ocl`'s own query loses the status of a command that failed.
            let mut status = ffi::CL_COMPLETE;
            // SAFETY: The event is live, and the property is one `cl_int`.
            unsafe {
                ffi::clGetEventInfo(
                    *marker.as_ptr_ref(),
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
            // Only a wait makes the results visible to the host. The event is complete, so it is brief.
            marker.wait_for().map(|()| EventStatus::Complete)
        })
    }
}

/// A `cl_event` belongs to one command, so each recording replaces the marker.
struct Event {
    marker: Option<Owned<cl::Event>>,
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

    fn marker(&self) -> Result<&cl::Event> {
        let unrecorded = || Error::new(ErrorKind::WrongState, "the event was never recorded");
        self.marker.as_deref().ok_or_else(unrecorded)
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
        Ok(EventHandle::from_ptr(Box::into_raw(Box::new(Event { marker: None, wait }))))
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: `create_event` made the handle from a box, and this is its last use.
        let event = unsafe { Box::from_raw(event.as_ptr::<Event>()) };
        Ok(event.marker.map_or(Ok(()), Owned::release)?)
    }

    unsafe fn record_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        // SAFETY: Both handles are live, and no other call is using the event.
        let (queue, event) = unsafe { (queue(stream), &mut *event.as_ptr::<Event>()) };
        event.marker = Some(self.context.call(Activity::Other, || enqueue_marker(queue))?);
        Ok(())
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        // SAFETY: Both handles are live, and an event in use is not recorded.
        let (queue, marker) = unsafe { (queue(stream), Event::of(event).marker()?) };
        self.context.call(Activity::Other, || {
            cl::enqueue_barrier_with_wait_list(
                queue,
                Some(marker),
                NO_EVENT,
                Some(&driver::version()),
            )
        })
    }

    unsafe fn query_event(&self, event: EventHandle) -> Result<EventStatus> {
        // SAFETY: The handle is live, and an event in use is not recorded.
        self.status(unsafe { Event::of(event) }.marker()?)
    }

    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: The handle is live, and an event in use is not recorded.
        let event = unsafe { Event::of(event) };
        let marker = event.marker()?;
        // A CPU driver sleeps as it waits. A GPU's may spin, and OpenCL has no way to forbid it.
        if event.wait == EventWait::Fast || self.context.device.runs_on_the_host() {
            return self.context.call(Activity::Waiting, || marker.wait_for());
        }
        let mut interval = MIN_POLL_INTERVAL;
        while self.status(marker)? == EventStatus::Pending {
            std::thread::sleep(interval);
            interval = MAX_POLL_INTERVAL.min(interval * 2);
        }
        Ok(())
    }

    unsafe fn load_kernel(&self, spec: &KernelSpec) -> Result<KernelHandle> {
        Ok(KernelHandle::from_ptr(Box::into_raw(Box::new(Kernel::load(&self.context, spec)?))))
    }

    unsafe fn unload_kernel(&self, kernel: KernelHandle) -> Result<()> {
        // SAFETY: The handle was made from a box, and this is its last use.
        unsafe { Box::from_raw(kernel.as_ptr::<Kernel>()) }.release()
    }

    unsafe fn load_module(&self, spec: &ModuleSpec) -> Result<ModuleHandle> {
        Ok(ModuleHandle::from_ptr(Box::into_raw(Box::new(Module::load(&self.context, spec)?))))
    }

    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()> {
        // SAFETY: `load_module` made the handle from a box, and this is its last use.
        Ok(unsafe { Box::from_raw(module.as_ptr::<Module>()) }.program.raw.release()?)
    }

    unsafe fn module_kernel_names(&self, module: ModuleHandle) -> Result<Vec<String>> {
        // SAFETY: `load_module` made the live handle from a box.
        let module = unsafe { &*module.as_ptr::<Module>() };
        Ok(module.program.kernels.iter().map(|kernel| kernel.name.clone()).collect())
    }

    unsafe fn load_module_kernel(
        &self,
        module: ModuleHandle,
        spec: &KernelSpec,
    ) -> Result<KernelHandle> {
        // SAFETY: `load_module` made the live handle from a box.
        let kernel = Kernel::of_module(&self.context, unsafe { &*module.as_ptr() }, spec)?;
        Ok(KernelHandle::from_ptr(Box::into_raw(Box::new(kernel))))
    }

    unsafe fn raw_stream(&self, stream: StreamHandle) -> Result<RawHandle> {
        // SAFETY: The handle is live.
        Ok(RawHandle::new(unsafe { queue(stream) }.as_ptr()))
    }
}
