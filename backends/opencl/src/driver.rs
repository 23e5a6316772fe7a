//! The one way into the driver, and objects that are released through it.

use crate::error::Failure;
use crate::{exit, link};
use ocl::core::{Event, OpenclVersion};
use parking_lot::Mutex;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};

/// `ocl`'s way to pass no wait list, or to ask for no event.
pub(crate) const NO_EVENT: Option<()> = None;

static SERIALIZE_CALLS: AtomicBool = AtomicBool::new(false);
static CALL_LOCK: Mutex<()> = Mutex::new(());

/// The version that every listed device has. Passing it saves `ocl` a query at each call.
pub(crate) fn version() -> OpenclVersion {
    OpenclVersion::new(1, 2)
}

/// From now on one thread calls the driver at a time, for a driver that is not thread-safe.
pub(crate) fn serialize_calls() {
    SERIALIZE_CALLS.store(true, Ordering::SeqCst);
}

/// Runs `calls`, which fails if any OpenCL call in it does, whether or not it reads the status.
/// An object that outlives it must be [`Owned`].
pub(crate) fn call<T>(calls: impl FnOnce() -> ocl::core::Result<T>) -> Result<T, Failure> {
    let _entered = enter()?;
    link::watch(calls)
}

/// What the outermost [`call`] holds. The lock goes first.
fn enter() -> Result<Option<impl Sized>, Failure> {
    if link::is_watching() {
        return Ok(None);
    }
    let guard = exit::enter_driver().ok_or(Failure::Exiting)?;
    Ok(Some((SERIALIZE_CALLS.load(Ordering::SeqCst).then(|| CALL_LOCK.lock()), guard)))
}

/// Waits for the command that `enqueue` gives an event to.
pub(crate) fn wait_for(
    enqueue: impl FnOnce(&mut Event) -> ocl::core::Result<()>,
) -> ocl::core::Result<()> {
    let mut done = Event::null();
    enqueue(&mut done)?;
    done.wait_for()
}

/// An `ocl` object whose release goes through [`call`], and so cannot panic.
pub(crate) struct Owned<T>(ManuallyDrop<T>);

impl<T> Owned<T> {
    pub(crate) fn new(object: T) -> Self {
        Self(ManuallyDrop::new(object))
    }

    /// Releases the object and returns any failure, which `drop` would ignore.
    pub(crate) fn release(self) -> Result<(), Failure> {
        // SAFETY: `ManuallyDrop` keeps `drop` from releasing it again.
        unsafe { ManuallyDrop::new(self).release_in_place() }
    }

    /// # Safety
    ///
    /// The object is not used again.
    unsafe fn release_in_place(&mut self) -> Result<(), Failure> {
        call(|| {
            // SAFETY: The caller does not use it again.
            unsafe { ManuallyDrop::drop(&mut self.0) };
            Ok(())
        })
    }
}

impl<T> std::ops::Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: This is the last use. A failure leaks the object, and there is no one to tell.
        let _ = unsafe { self.release_in_place() };
    }
}
