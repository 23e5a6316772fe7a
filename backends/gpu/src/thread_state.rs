//! The driver's state for the calling thread: its current device and its capture mode. Other
//! libraries rely on both, so each call puts back what it changed.

use crate::{Driver, Object, Status};
use gangway_core::Result;
use std::ffi::c_uint;
use std::marker::PhantomData;

/// Keeps a device current, and then restores what the thread had.
pub(crate) struct Entered<'a, D: Driver> {
    driver: &'a D,
    previous: Option<D::Current>,
    _relaxed: Option<RelaxedCaptureMode<D>>,
}

impl<'a, D: Driver> Entered<'a, D> {
    /// Readies the thread for any call, even while another library captures a graph.
    #[inline]
    pub(crate) fn new(driver: &'a D) -> Result<Self> {
        let previous = driver.make_current()?;
        Ok(Self { driver, previous, _relaxed: Some(RelaxedCaptureMode::new()) })
    }

    /// Readies the thread only for calls that queue work on `stream`. No capture mode forbids
    /// those, so the mode is left alone.
    #[inline]
    pub(crate) fn for_queueing(driver: &'a D, stream: Object) -> Result<Self> {
        Ok(Self { driver, previous: driver.make_current_for(stream)?, _relaxed: None })
    }

    /// Whether the thread had another device current, or none.
    pub(crate) fn has_switched(&self) -> bool {
        self.previous.is_some()
    }
}

impl<D: Driver> std::ops::Deref for Entered<'_, D> {
    type Target = D;

    fn deref(&self) -> &D {
        self.driver
    }
}

impl<D: Driver> Drop for Entered<'_, D> {
    #[inline]
    fn drop(&mut self) {
        if let Some(previous) = self.previous {
            self.driver.restore(previous);
        }
    }
}

/// Keeps the thread in relaxed capture mode.
///
/// In the default mode, allocating, freeing or asking about an event fails while any thread
/// captures in global mode, and invalidates that capture. The rule guards against a capture that
/// depends on such a call, and no other library's capture depends on Gangway's.
pub(crate) struct RelaxedCaptureMode<D: Driver> {
    /// The mode to restore, if the thread's was changed.
    previous: Option<c_uint>,
    _this_thread: PhantomData<*const D>,
}

impl<D: Driver> RelaxedCaptureMode<D> {
    /// The exchange fails only once the driver has stopped, which the next call reports.
    #[inline]
    pub(crate) fn new() -> Self {
        let relaxed = D::FLAGS.relaxed_capture;
        let previous = Self::exchange(relaxed).filter(|&previous| previous != relaxed);
        Self { previous, _this_thread: PhantomData }
    }

    #[inline]
    fn exchange(mut mode: c_uint) -> Option<c_uint> {
        // SAFETY: the call reads and writes one mode, and needs no current device.
        let status = unsafe { (D::CALLS.exchange_capture_mode.function)(&raw mut mode) };
        (status == Status::SUCCESS).then_some(mode)
    }
}

impl<D: Driver> Drop for RelaxedCaptureMode<D> {
    #[inline]
    fn drop(&mut self) {
        if let Some(previous) = self.previous {
            Self::exchange(previous);
        }
    }
}
