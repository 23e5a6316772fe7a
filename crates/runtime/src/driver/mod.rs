//! The one door to the backend, which closes after a device fault or a fork.

mod adoption;
mod fill;
mod fork;
mod owned;

pub(crate) use adoption::Adoption;
pub(crate) use fill::doublings;
pub(crate) use owned::{Owned, OwnedEvent};

use crate::refuse;
use fill::ByteTable;
use fork::Generation;
use gangway_core::{
    Backend, Capability, Command, DeviceInfo, Error, ErrorKind, EventHandle, EventWait,
    GraphCapture, Origin, Result, StreamHandle,
};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

pub(crate) struct Driver {
    backend: Backend,
    pub(crate) info: DeviceInfo,
    born: Generation,
    fault: OnceLock<Error>,
    /// Set when work could not be waited for, so that nothing is released under it.
    abandoned: AtomicBool,
    /// Present when the backend cannot fill.
    byte_table: Option<ByteTable>,
    spare_events: Mutex<Vec<(EventWait, EventHandle)>>,
}

impl Driver {
    pub(crate) fn new(backend: Backend) -> Result<Arc<Self>> {
        let info = backend.info().clone();
        let alignment = info.limits.alignment.get();
        if alignment < 8 || !alignment.is_power_of_two() {
            refuse!(InvalidArgument, "{info} has an alignment of {alignment}, not 8, 16, 32...");
        }
        let can_fill = info.supports(Capability::Fill);
        Ok(Arc::new(Self {
            byte_table: if can_fill { None } else { Some(ByteTable::new(&backend)?) },
            backend,
            info,
            born: Generation::watch(),
            fault: OnceLock::new(),
            abandoned: AtomicBool::new(false),
            spare_events: Mutex::default(),
        }))
    }

    /// Whether this process is a forked copy of the one that opened the device. Its locks may be
    /// held by threads that were not copied, so it must not take them.
    #[inline]
    pub(crate) fn is_forked(&self) -> bool {
        !self.born.is_current()
    }

    pub(crate) fn has_faulted(&self) -> bool {
        self.fault.get().is_some()
    }

    /// Fails if the device cannot be used any more.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        if self.is_forked() {
            refuse!(Forked, "{} was opened before this process was forked", self.info);
        }
        self.fault.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    /// Makes a backend call, and remembers a device fault.
    #[inline]
    pub(crate) fn call<T>(&self, call: impl FnOnce(&Backend) -> Result<T>) -> Result<T> {
        self.check()?;
        call(&self.backend).map_err(|error| self.note(error))
    }

    fn note(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::DeviceFault => self.fault.get_or_init(|| error).clone(),
            _ => error,
        }
    }

    /// Makes a backend call that gives something back, as a destructor does. Returns whether the
    /// device has let go of it; if not, host memory behind it must be leaked.
    pub(crate) fn release(&self, call: impl FnOnce(&Backend) -> Result<()>) -> bool {
        if self.is_forked() || self.abandoned.load(Ordering::Acquire) {
            return false;
        }
        let Err(error) = call(&self.backend) else { return true };
        let error = self.note(error);
        tracing::warn!(%error, "the driver failed to release something");
        self.has_faulted()
    }

    /// Stops all releasing: a leak is better than memory freed under running work.
    pub(crate) fn abandon(&self) {
        self.abandoned.store(true, Ordering::Release);
    }

    /// Queues a command, as copies if it is a fill that the backend cannot run.
    ///
    /// # Safety
    ///
    /// As [`gangway_core::Device::submit`].
    #[inline]
    pub(crate) unsafe fn submit(
        &self,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        // SAFETY: the caller's contract. A fill's copies write only the fill's own region, and
        // read that and the table, which no work writes.
        let submit = |command: &Command<'_>| unsafe {
            self.call(|backend| backend.device().submit(stream, command, origin))
        };
        match (command, &self.byte_table) {
            (&Command::Fill { to, pattern }, Some(table)) => table.fill(to, pattern, submit),
            _ => submit(command),
        }
    }
}

pub(crate) fn graphs(backend: &Backend) -> Result<&dyn GraphCapture> {
    backend.graphs().ok_or_else(|| Error::unsupported("native graphs"))
}

impl Drop for Driver {
    fn drop(&mut self) {
        if self.is_forked() || *self.abandoned.get_mut() {
            // The backend's own destructor would call the driver.
            return std::mem::forget(self.backend.clone());
        }
        for (_, event) in std::mem::take(self.spare_events.get_mut()) {
            // SAFETY: spare events are complete, and this list held the only copy.
            self.release(|backend| unsafe { backend.device().destroy_event(event) });
        }
        if let Some(table) = self.byte_table.take() {
            // SAFETY: every stream held this driver, and was idle before it was destroyed.
            self.release(|backend| unsafe { table.free(backend) });
        }
    }
}
