//! Devices on which a fault cannot show. The case must be skipped there, and not passed.

use crate::Broken;
use crate::bases::Base;
use crate::blocking::finish;
use gangway_core::layer::Layer;
use gangway_core::{
    Backend, Capability, Command, DeviceClass, DeviceInfo, EventHandle, MemoryInfo, Origin, Result,
    StreamHandle,
};
use std::sync::OnceLock;

pub(crate) fn all() -> Vec<Broken> {
    let one_queue = [
        ("one_queue_and_one_wait", "device::wait_orders_streams"),
        ("one_queue_and_many_waits", "device::waits_add_up"),
        ("one_queue_and_an_event_after_a_wait", "device::event_covers_waits"),
        ("one_queue_and_an_event_node", "graph_capture::event_node_orders_streams"),
    ];
    let at_once = [
        ("no_queue_and_an_event", "basics::events_are_not_early"),
        ("no_queue_and_a_synchronize", "device::synchronize_waits"),
        ("no_queue_and_two_threads", "device::synchronize_lets_other_threads_go_on"),
    ];
    let unreported = [
        ("unreported_memory_and_a_free", "allocator::free_gives_memory_back"),
        ("unreported_memory_and_a_launch", "device::launches_leak_nothing"),
    ];
    let (late, sim) = (Base::Late, Base::Discrete);
    let mut all = Vec::new();
    all.extend(one_queue.map(|(name, case)| Broken::untold(name, case, late, OneQueue::default)));
    all.extend(at_once.map(|(name, case)| Broken::untold(name, case, sim, || NoQueue)));
    all.extend(unreported.map(|(name, case)| Broken::untold(name, case, sim, || Unreported)));
    all
}

/// Every stream is the same queue, and `wait_event` does nothing.
#[derive(Default)]
struct OneQueue(OnceLock<Result<StreamHandle>>);

unsafe impl Layer for OneQueue {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    fn create_stream(&self, inner: &Backend) -> Result<StreamHandle> {
        self.0.get_or_init(|| inner.device().create_stream()).clone()
    }

    unsafe fn wait_event(&self, _: &Backend, _: StreamHandle, _: EventHandle) -> Result<()> {
        Ok(())
    }
}

/// Runs each command before `submit` returns.
struct NoQueue;

unsafe impl Layer for NoQueue {
    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        inner.device().submit(stream, command, origin)?;
        finish(inner, stream)
    }
}

/// A GPU whose driver does not tell how much memory is free.
struct Unreported;

unsafe impl Layer for Unreported {
    fn describe(&self, info: &mut DeviceInfo) {
        info.class = DeviceClass::Gpu;
    }

    fn memory_info(&self, inner: &Backend) -> Result<MemoryInfo> {
        Ok(MemoryInfo::new(inner.info().total_memory, None))
    }
}
