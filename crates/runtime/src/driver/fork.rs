//! Noticing a fork without a system call on every operation.

use std::sync::atomic::{AtomicU32, Ordering};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// How many forks lie between the first process and this one.
#[derive(Clone, Copy)]
pub(super) struct Generation(u32);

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
