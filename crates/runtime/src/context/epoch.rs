//! Noticing that device memory has moved or gone, at the cost of a load.
//!
//! A tensor's memory can change only while a lease keeps all work off it. Work finds its regions
//! before it is admitted, so it reads the epoch first and compares it once it has been admitted.
//! If the two are equal, its regions are right, and any later change waits for it. If not, it looks
//! at its own memory, and starts again only if that has changed.

use super::Context;
use crate::order::DeferReleases;
use crate::sync::{Mutex, RwLock, rank};
use std::sync::atomic::{AtomicU64, Ordering};

/// How often a context's memory has slept, moved or been decommitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Epoch(u64);

pub(super) struct Epochs {
    now: AtomicU64,
    /// Every launch reads `now`, so what is written more often lies elsewhere.
    locks: Box<Locks>,
}

#[repr(align(128))]
struct Locks {
    placement: RwLock<rank::Placement>,
    exposure: Mutex<rank::Exposure, ()>,
}

impl Epochs {
    pub(super) fn new() -> Self {
        let locks = Locks { placement: RwLock::new(), exposure: Mutex::default() };
        Self { now: AtomicU64::new(0), locks: Box::new(locks) }
    }
}

impl Context {
    #[inline]
    pub(crate) fn epoch(&self) -> Epoch {
        Epoch(self.parts().epochs.now.load(Ordering::Acquire))
    }

    /// Keeps the epoch as it is, for backend calls that name memory without being work on it.
    pub(crate) fn hold_epoch(&self) -> impl Sized {
        // A release runs the user's code, which could ask for the lock again.
        (self.parts().epochs.locks.placement.read(), DeferReleases::new())
    }

    /// Keeps memory from moving while a storage is marked as having a known address.
    pub(crate) fn hold_addresses(&self) -> impl Sized {
        self.parts().epochs.locks.exposure.lock()
    }

    /// Runs `change`, which only writes down where memory is, and starts a new epoch. Afterwards no
    /// thread gives the backend what was changed, so the old memory can go.
    pub(crate) fn change_memory<T>(&self, change: impl FnOnce() -> T) -> T {
        let Epochs { now, locks } = &self.parts().epochs;
        let _held = (locks.placement.write(), locks.exposure.lock());
        let changed = change();
        now.fetch_add(1, Ordering::AcqRel);
        changed
    }
}
