//! Calls that wait for work, or for a lock, where they should return.

use crate::Broken;
use crate::bases::Base;
use gangway_core::layer::{Call, Layer};
use gangway_core::{Backend, EventHandle, EventStatus, EventWait, Result, StreamHandle};
use parking_lot::Mutex;
use std::collections::HashSet;

pub(crate) fn all() -> Vec<Broken> {
    let (sim, threads) = (Base::Discrete, "device::synchronize_lets_other_threads_go_on");
    vec![
        Broken::new("query_blocks", "device::query_does_not_block", sim, || BlockingQuery),
        Broken::new("wait_blocks_the_host", "device::wait_does_not_block", sim, || {
            WaitsForIdle::before(Call::WaitEvent)
        }),
        Broken::new(
            "synchronize_waits_for_idle",
            "device::synchronize_spares_later_work",
            sim,
            || WaitsForIdle::before(Call::SynchronizeEvent),
        ),
        Broken::new(
            "access_waits_for_idle",
            "host_pinned::access_waits_for_no_stream",
            sim,
            || WaitsForIdle::before(Call::EndHostAccess),
        ),
        Broken::new("patch_waits_for_idle", "graph_capture::patch_does_not_block", sim, || {
            WaitsForIdle::before(Call::Patch)
        }),
        Broken::new("synchronize_holds_the_queue_lock", threads, sim, QueueLock::default),
    ]
}

struct BlockingQuery;

unsafe impl Layer for BlockingQuery {
    unsafe fn query_event(&self, inner: &Backend, event: EventHandle) -> Result<EventStatus> {
        inner.device().synchronize_event(event).map(|()| EventStatus::Complete)
    }
}

pub(crate) unsafe fn finish(inner: &Backend, stream: StreamHandle) -> Result<()> {
    let device = inner.device();
    let event = device.create_event(EventWait::Fast)?;
    device.record_event(stream, event)?;
    device.synchronize_event(event)?;
    device.destroy_event(event)
}

/// Waits for the whole device before one call, as `vkDeviceWaitIdle` does.
struct WaitsForIdle {
    call: Call,
    streams: Mutex<HashSet<StreamHandle>>,
}

impl WaitsForIdle {
    fn before(call: Call) -> Self {
        Self { call, streams: Mutex::default() }
    }
}

unsafe impl Layer for WaitsForIdle {
    fn around<T>(
        &self,
        inner: &Backend,
        call: Call,
        proceed: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if call == self.call {
            self.streams.lock().iter().try_for_each(|&stream| unsafe { finish(inner, stream) })?;
        }
        proceed()
    }

    fn create_stream(&self, inner: &Backend) -> Result<StreamHandle> {
        inner.device().create_stream().inspect(|&stream| _ = self.streams.lock().insert(stream))
    }

    unsafe fn destroy_stream(&self, inner: &Backend, stream: StreamHandle) -> Result<()> {
        self.streams.lock().remove(&stream);
        inner.device().destroy_stream(stream)
    }
}

/// Guards the driver's one queue with a lock, and keeps it while it waits. Queries need no lock.
#[derive(Default)]
struct QueueLock(Mutex<()>);

unsafe impl Layer for QueueLock {
    fn around<T>(&self, _: &Backend, call: Call, proceed: impl FnOnce() -> Result<T>) -> Result<T> {
        let _held =
            matches!(call, Call::RecordEvent | Call::SynchronizeEvent).then(|| self.0.lock());
        proceed()
    }
}
