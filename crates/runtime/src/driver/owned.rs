//! Backend handles that release themselves.

use super::Driver;
use gangway_core::{
    Backend, EventHandle, EventWait, ForeignHandle, GraphHandle, KernelHandle, Result, StreamHandle,
};
use std::sync::Arc;

pub(crate) trait Handle: Copy {
    /// # Safety
    ///
    /// The handle came from `backend`, is released only once, and no unfinished work uses it.
    unsafe fn release(self, backend: &Backend) -> Result<()>;
}

macro_rules! released_by {
    ($($handle:ty: |$backend:ident| $part:expr => $method:ident;)*) => {$(
        impl Handle for $handle {
            unsafe fn release(self, $backend: &Backend) -> Result<()> {
                // SAFETY: the caller's contract is the method's.
                $part.map_or(Ok(()), |part| unsafe { part.$method(self) })
            }
        }
    )*};
}

released_by! {
    StreamHandle: |backend| Some(backend.device()) => destroy_stream;
    KernelHandle: |backend| Some(backend.device()) => unload_kernel;
    GraphHandle: |backend| backend.graphs() => destroy_graph;
    ForeignHandle: |backend| backend.graphs() => release_foreign;
}

/// A handle that is released when it is dropped.
pub(crate) struct Owned<H: Handle> {
    driver: Arc<Driver>,
    handle: H,
}

impl<H: Handle> Owned<H> {
    /// # Safety
    ///
    /// `create` returns a fresh handle of the backend that it is given, and the result is dropped
    /// only when no unfinished work uses it.
    pub(crate) unsafe fn new(
        driver: &Arc<Driver>,
        create: impl FnOnce(&Backend) -> Result<H>,
    ) -> Result<Self> {
        Ok(Self { handle: driver.call(create)?, driver: driver.clone() })
    }

    /// Like [`new`](Self::new), for a call that must be made even after a device fault.
    ///
    /// # Safety
    ///
    /// As [`new`](Self::new).
    pub(crate) unsafe fn finishing(
        driver: &Arc<Driver>,
        finish: impl FnOnce(&Backend) -> Result<H>,
    ) -> Result<Self> {
        let handle = finish(&driver.backend).map_err(|error| driver.note(error))?;
        Ok(Self { handle, driver: driver.clone() })
    }

    #[inline]
    pub(crate) fn get(&self) -> H {
        self.handle
    }
}

impl<H: Handle> Drop for Owned<H> {
    fn drop(&mut self) {
        // SAFETY: the contract of `new`.
        self.driver.release(|backend| unsafe { self.handle.release(backend) });
    }
}

/// An event that is kept for reuse when it is dropped, which is only once it is complete.
pub(crate) struct OwnedEvent {
    driver: Arc<Driver>,
    wait: EventWait,
    handle: EventHandle,
}

impl OwnedEvent {
    pub(crate) fn new(driver: &Arc<Driver>, wait: EventWait) -> Result<Self> {
        let mut spares = driver.spare_events.lock();
        let spare = spares.iter().rposition(|spare| spare.0 == wait);
        let spare = spare.map(|index| spares.swap_remove(index).1);
        drop(spares);
        let handle = match spare {
            Some(handle) => handle,
            None => driver.call(|backend| backend.device().create_event(wait))?,
        };
        Ok(Self { driver: driver.clone(), wait, handle })
    }

    pub(crate) fn get(&self) -> EventHandle {
        self.handle
    }
}

impl Drop for OwnedEvent {
    fn drop(&mut self) {
        if !self.driver.is_forked() {
            self.driver.spare_events.lock().push((self.wait, self.handle));
        }
    }
}
