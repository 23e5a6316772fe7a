//! Faults in what follows a kernel's fault.

use crate::Broken;
use crate::bases::Base;
use crate::commands::VagueErrors;
use gangway_core::layer::{Call, Layer};
use gangway_core::{
    Access, Backend, ByteSize, Command, EventHandle, EventStatus, HostAddress, MemoryHandle,
    Origin, Region, Result, StreamHandle,
};
use parking_lot::Mutex;
use std::collections::HashMap;

pub(crate) fn all() -> Vec<Broken> {
    let (late, sim) = (Base::Late, Base::Discrete);
    let synchronize = "device::synchronize_reports_a_fault";
    vec![
        Broken::new("a_fault_is_a_driver_error", synchronize, sim, || VagueErrors),
        Broken::new("a_faulted_event_is_complete", "device::query_reports_a_fault", late, || {
            NotPendingIsComplete
        }),
        Broken::new("copies_go_on_after_a_fault", "device::fault_stops_all_work", sim, || {
            CopyEngine::default()
        }),
    ]
}

/// Takes every answer of the driver but "not ready" for success.
struct NotPendingIsComplete;

unsafe impl Layer for NotPendingIsComplete {
    unsafe fn query_event(&self, inner: &Backend, event: EventHandle) -> Result<EventStatus> {
        inner.device().query_event(event).or(Ok(EventStatus::Complete))
    }
}

/// A fault does not stop the engine that downloads, which goes on until its stream is destroyed.
#[derive(Default)]
struct CopyEngine {
    registered: Mutex<HashMap<MemoryHandle, HostAddress>>,
    targets: Mutex<Vec<Region>>,
}

unsafe impl Layer for CopyEngine {
    fn around<T>(&self, _: &Backend, call: Call, proceed: impl FnOnce() -> Result<T>) -> Result<T> {
        if call == Call::DestroyStream {
            for to in self.targets.lock().drain(..) {
                let address = self.registered.lock()[&to.memory].offset(to.offset);
                unsafe { address.as_ptr::<u8>().write_bytes(0, to.len) };
            }
        }
        proceed()
    }

    unsafe fn register(
        &self,
        inner: &Backend,
        address: HostAddress,
        size: ByteSize,
        access: Access,
    ) -> Result<MemoryHandle> {
        let memory = inner.host().register(address, size, access)?;
        self.registered.lock().insert(memory, address);
        Ok(memory)
    }

    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        if let Command::Copy { to, .. } = *command
            && self.registered.lock().contains_key(&to.memory)
        {
            self.targets.lock().push(to);
        }
        inner.device().submit(stream, command, origin)
    }
}
