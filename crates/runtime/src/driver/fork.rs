//! Noticing a fork without a system call, and keeping destructors from running in the child.

use super::Driver;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU32, Ordering};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// How many forks lie between the first process and this one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Generation(u32);

impl Generation {
    /// The present generation, which ends in any child that is forked from now on.
    pub(super) fn watch() -> Self {
        #[cfg(unix)]
        {
            extern "C" fn count_fork() {
                FORKS.fetch_add(1, Ordering::Relaxed);
            }
            static HOOK: std::sync::Once = std::sync::Once::new();
            // SAFETY: the handler only touches an atomic, which is allowed in a forked child.
            HOOK.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) });
        }
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline]
    pub(super) fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}

/// A value whose destructor takes a context's locks or calls its backend. In a forked child it is
/// leaked, so no destructor has to ask which process it is in.
#[derive(Debug)]
pub(crate) struct ForkSafe<T> {
    value: ManuallyDrop<T>,
    born: Option<Generation>,
}

impl<T> ForkSafe<T> {
    /// With no `driver` the value belongs to no device, and is dropped in a child too.
    #[inline]
    pub(crate) fn new<'a>(driver: impl Into<Option<&'a Driver>>, value: T) -> Self {
        Self::born_in(driver.into().map(Driver::generation), value)
    }

    /// Like [`new`](Self::new), for a value that owns its driver.
    #[inline(always)]
    pub(crate) fn born_in(born: Option<Generation>, value: T) -> Self {
        Self { value: ManuallyDrop::new(value), born }
    }
}

impl<T> Deref for ForkSafe<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for ForkSafe<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T> Drop for ForkSafe<T> {
    #[inline]
    fn drop(&mut self) {
        if self.born.is_none_or(Generation::is_current) {
            // SAFETY: this is the only place that drops the value, and nothing uses it afterwards.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}
