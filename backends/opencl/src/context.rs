//! What every backend on one device shares: the `cl_context`, its queues and its programs.

use crate::discovery::Found;
use crate::driver::{self, NO_EVENT, Owned, call};
use crate::error::Doing;
use crate::exit;
use crate::placement::Placements;
use crate::program::Programs;
use gangway_core::{DeviceClass, ErrorKind, Ordinal, Result};
use ocl::core::{self as cl, CommandQueue, ContextProperties, Event};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) type Queue = Owned<CommandQueue>;

/// These last as long as the process, since a GPU takes hundreds of milliseconds to make one.
static CONTEXTS: Mutex<BTreeMap<Ordinal, Arc<Context>>> = Mutex::new(BTreeMap::new());

pub(crate) struct Context {
    pub(crate) device: &'static Found,
    pub(crate) programs: Programs,
    pub(crate) placements: Placements,
    streams: Mutex<Vec<Arc<Queue>>>,
    idle_queues: Mutex<Vec<Queue>>,
    faulted: AtomicBool,
    pub(crate) raw: Owned<cl::Context>,
}

impl Context {
    /// The device's context: a new one the first time, and after a fault.
    pub(crate) fn shared(device: &'static Found) -> Result<Arc<Self>> {
        let mut contexts = CONTEXTS.lock();
        let existing = contexts.get(&device.info.ordinal);
        if let Some(context) = existing.filter(|context| !context.faulted.load(Ordering::SeqCst)) {
            return Ok(context.clone());
        }
        let context = Arc::new(Self::new(device)?);
        contexts.insert(device.info.ordinal, context.clone());
        exit::register_handler();
        Ok(context)
    }

    fn new(device: &'static Found) -> Result<Self> {
        // Oclgrind runs commands on the thread that flushes them, with no locks.
        if device.info.class == DeviceClass::Simulator {
            driver::take_turns();
        }
        let properties = ContextProperties::new().platform(device.platform);
        let create = || cl::create_context(Some(&properties), &[device.id], None, None);
        Ok(Self {
            device,
            programs: Programs::default(),
            placements: Placements::default(),
            streams: Mutex::default(),
            idle_queues: Mutex::default(),
            faulted: AtomicBool::new(false),
            raw: call(|| create().map(Owned::new))?,
        })
    }

    /// Calls the driver. Before it reports a fault, it lets all other work come to an end, so that
    /// none touches host memory afterwards.
    pub(crate) fn call<T>(&self, doing: Doing, calls: impl FnOnce() -> cl::Result<T>) -> Result<T> {
        let result = call(calls).map_err(|failure| failure.into_error(doing));
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::DeviceFault) {
            self.faulted.store(true, Ordering::SeqCst);
            for stream in self.streams() {
                // A queue that fails to finish has ended its work too.
                let _ = call(|| cl::finish(&stream));
            }
        }
        result
    }

    /// Calls the driver with a queue that no stream or other thread has, so that a map or an
    /// allocation waits behind nothing. `calls` waits for what it enqueues.
    pub(crate) fn call_aside<T>(
        &self,
        doing: Doing,
        calls: impl FnOnce(&CommandQueue) -> cl::Result<T>,
    ) -> Result<T> {
        let idle = self.idle_queues.lock().pop();
        let queue = idle.map_or_else(|| self.create_queue(), Ok)?;
        let result = self.call(doing, || calls(&queue))?;
        self.idle_queues.lock().push(queue);
        Ok(result)
    }

    fn create_queue(&self) -> Result<Queue> {
        let create = || cl::create_command_queue(&*self.raw, self.device.id, None);
        self.call(Doing::Other, || create().map(Owned::new))
    }

    /// Makes a stream's queue, which stays at this address until it is removed.
    pub(crate) fn add_stream(&self) -> Result<*const Queue> {
        let queue = Arc::new(self.create_queue()?);
        let address = Arc::as_ptr(&queue);
        self.streams.lock().push(queue);
        Ok(address)
    }

    pub(crate) fn remove_stream(&self, address: *const Queue) -> Result<()> {
        let queue =
            self.streams.lock().extract_if(.., |queue| Arc::as_ptr(queue) == address).next();
        Ok(queue.and_then(Arc::into_inner).map_or(Ok(()), Owned::release)?)
    }

    fn streams(&self) -> Vec<Arc<Queue>> {
        self.streams.lock().clone()
    }

    /// An event at the end of each stream whose work runs on a driver's threads in this process.
    pub(crate) fn ends_of_work_on_the_host() -> Vec<Owned<Event>> {
        let contexts = CONTEXTS.try_lock().map(|contexts| contexts.clone()).unwrap_or_default();
        let on_cpu = contexts.values().filter(|it| it.device.info.class == DeviceClass::Cpu);
        let streams = on_cpu.flat_map(|context| context.streams());
        streams.filter_map(|stream| call(|| mark_end(&stream)).ok()).collect()
    }
}

/// Marks the present end of `queue`, and flushes it: until then the driver need not start the
/// work, and another queue that waits for the mark could wait for ever.
pub(crate) fn mark_end(queue: &CommandQueue) -> cl::Result<Owned<Event>> {
    let mut mark = Event::null();
    cl::enqueue_marker_with_wait_list(queue, NO_EVENT, Some(&mut mark), Some(&driver::version()))?;
    cl::flush(queue)?;
    Ok(Owned::new(mark))
}
