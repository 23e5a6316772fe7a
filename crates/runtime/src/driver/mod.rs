//! Every call to the backend goes through here, and is refused after a device fault or a fork.

#[cfg(test)]
pub(crate) mod fake;
mod fill;
mod fork;
mod owned;

pub(crate) use fill::{ByteTable, doublings};
pub(crate) use fork::ForkSafe;
pub(crate) use owned::Owned;

use crate::refuse;
use crate::sync::rank::in_backend;
use fork::Generation;
use gangway_core::{
    Backend, Capability, DeviceAddress, DeviceInfo, Error, ErrorKind, GraphCapture, Region, Result,
};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

/// Every thread reads it at every call, so it is kept apart from its reference count.
#[repr(align(128))]
pub(crate) struct Driver {
    backend: Backend,
    pub(crate) info: DeviceInfo,
    born: Generation,
    fault: OnceLock<Error>,
    /// Set when work could not be waited for, so that nothing is released under it.
    abandoned: AtomicBool,
}

impl Driver {
    pub(crate) fn new(backend: Backend) -> Result<Arc<Self>> {
        let info = backend.info().clone();
        let alignment = info.limits.alignment.get();
        if alignment < 8 || !alignment.is_power_of_two() {
            refuse!(InvalidArgument, "{info} has an alignment of {alignment}, not 8, 16, 32...");
        }
        let page_size = info.limits.page_size.get();
        if info.supports(Capability::VirtualMemory)
            && (page_size < alignment || !page_size.is_power_of_two())
        {
            refuse!(
                InvalidArgument,
                "{info} has pages of {page_size} bytes, not a power of two from {alignment} up"
            );
        }
        let (fault, abandoned) = Default::default();
        Ok(Arc::new(Self { backend, info, born: Generation::watch(), fault, abandoned }))
    }

    #[inline]
    pub(crate) fn has_faulted(&self) -> bool {
        self.fault.get().is_some()
    }

    #[inline]
    pub(crate) fn generation(&self) -> Generation {
        self.born
    }

    pub(crate) fn has_native_graphs(&self) -> bool {
        self.backend.graphs().is_some() && self.info.supports(Capability::Fill)
    }

    /// Fails in a forked copy of the process that opened the device. Threads that were not copied
    /// may hold locks there, so this check comes before any lock is taken.
    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        if !self.born.is_current() {
            refuse!(Forked, "{} was opened before this process was forked", self.info);
        }
        Ok(())
    }

    /// Fails if the device cannot be used any more.
    #[inline(always)]
    pub(crate) fn check(&self) -> Result<()> {
        if self.born.is_current() && !self.has_faulted() { Ok(()) } else { self.refuse() }
    }

    #[cold]
    #[inline(never)]
    fn refuse(&self) -> Result<()> {
        self.check_process()?;
        self.fault.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    /// Makes a backend call, and remembers a device fault.
    #[inline(always)]
    pub(crate) fn call<T>(&self, call: impl FnOnce(&Backend) -> Result<T>) -> Result<T> {
        self.check()?;
        self.call_even_if_faulted(call)
    }

    /// Like [`call`](Self::call), for a call that ends something which was begun.
    #[inline(always)]
    pub(crate) fn call_even_if_faulted<T>(
        &self,
        call: impl FnOnce(&Backend) -> Result<T>,
    ) -> Result<T> {
        in_backend(|| call(&self.backend)).map_err(|error| self.remember(error))
    }

    /// Keeps the first device fault, which stands for all later ones.
    #[cold]
    #[inline(never)]
    fn remember(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::DeviceFault => self.fault.get_or_init(|| error).clone(),
            _ => error,
        }
    }

    /// Makes a backend call that gives something back, as a destructor does. Returns whether the
    /// device has let go of it; if not, host memory behind it must be leaked.
    pub(crate) fn release(&self, call: impl FnOnce(&Backend) -> Result<()>) -> bool {
        if !self.may_release() {
            return false;
        }
        let Err(error) = self.call_even_if_faulted(call) else { return true };
        tracing::warn!(%error, "the driver failed to release something");
        self.has_faulted()
    }

    /// Stops all releasing: a leak is better than memory freed under running work.
    pub(crate) fn abandon(&self) {
        self.abandoned.store(true, Ordering::Release);
    }

    fn may_release(&self) -> bool {
        self.born.is_current() && !self.abandoned.load(Ordering::Acquire)
    }

    /// Where a kernel finds `region`.
    ///
    /// # Safety
    ///
    /// The region is this backend's live memory, and `is_host` says which sort.
    pub(crate) unsafe fn kernel_address(
        &self,
        region: Region,
        is_host: bool,
    ) -> Result<DeviceAddress> {
        // SAFETY: the memory is live, and each arm is given its own sort.
        let base = self.call(|backend| unsafe {
            match is_host {
                true => backend.host().kernel_address(region.memory),
                false => backend.allocator().device_address(region.memory),
            }
        })?;
        Ok(base.offset(region.offset))
    }
}

pub(crate) fn graphs(backend: &Backend) -> Result<&dyn GraphCapture> {
    backend.graphs().ok_or_else(|| Error::unsupported("native graphs"))
}

impl Drop for Driver {
    fn drop(&mut self) {
        if !self.may_release() {
            // The backend's own destructor would call the driver.
            std::mem::forget(self.backend.clone());
        }
    }
}
