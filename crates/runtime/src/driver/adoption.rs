//! Another library's stream or memory, with what keeps it alive.

use super::Driver;
use crate::Rejected;
use gangway_core::{Backend, Region, Result, StreamHandle};
use parking_lot::Mutex;
use std::sync::Arc;

pub(crate) trait Adopted: Copy {
    /// # Safety
    ///
    /// `backend` adopted it, it is disowned only once, and no unfinished work uses it.
    unsafe fn disown(self, backend: &Backend) -> Result<()>;
}

impl Adopted for StreamHandle {
    unsafe fn disown(self, backend: &Backend) -> Result<()> {
        // SAFETY: the caller's contract is the method's.
        unsafe { backend.device().disown_stream(self) }
    }
}

impl Adopted for Region {
    unsafe fn disown(self, backend: &Backend) -> Result<()> {
        // SAFETY: the caller's contract is the method's.
        unsafe { backend.allocator().disown_memory(self) }
    }
}

/// Dropping it disowns the thing, and then drops its owner.
pub(crate) struct Adoption<A: Adopted> {
    driver: Arc<Driver>,
    adopted: A,
    owner: Mutex<Box<dyn Send>>,
}

impl<A: Adopted> Adoption<A> {
    /// # Safety
    ///
    /// `adopt` returns what the backend that it is given has just adopted, and the result is
    /// dropped only when no unfinished work uses it.
    pub(crate) unsafe fn new<O: Send + 'static>(
        driver: &Arc<Driver>,
        owner: O,
        adopt: impl FnOnce(&Backend) -> Result<A>,
    ) -> Result<Self, Rejected<O>> {
        match driver.call(adopt) {
            Ok(adopted) => {
                Ok(Self { driver: driver.clone(), adopted, owner: Mutex::new(Box::new(owner)) })
            }
            Err(error) => Err(Rejected { error, value: owner }),
        }
    }

    #[inline]
    pub(crate) fn get(&self) -> A {
        self.adopted
    }

    pub(crate) fn is_forked(&self) -> bool {
        self.driver.is_forked()
    }
}

impl<A: Adopted> Drop for Adoption<A> {
    fn drop(&mut self) {
        // SAFETY: the contract of `new`.
        if !self.driver.release(|backend| unsafe { self.adopted.disown(backend) }) {
            std::mem::forget(std::mem::replace(self.owner.get_mut(), Box::new(())));
        }
    }
}
