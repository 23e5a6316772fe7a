//! What the driver keeps for each thread.

use crate::capture::Mode;
use crate::context::Context;
use crate::handle::Handle;
use smallvec::SmallVec;
use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ThreadId(u64);

pub(crate) struct Thread {
    pub(crate) id: ThreadId,
    /// The last is current.
    pub(crate) contexts: SmallVec<[Handle<Context>; 8]>,
    pub(crate) capture_mode: Mode,
}

pub(crate) fn with<T>(body: impl FnOnce(&mut Thread) -> T) -> T {
    static THREADS: AtomicU64 = AtomicU64::new(0);
    thread_local! {
        // It has no destructor, because programs call the driver from their own.
        static THREAD: RefCell<ManuallyDrop<Thread>> = RefCell::new(ManuallyDrop::new(Thread {
            id: ThreadId(THREADS.fetch_add(1, Ordering::Relaxed)),
            contexts: SmallVec::new(),
            capture_mode: Mode::GLOBAL,
        }));
    }
    THREAD.with_borrow_mut(|thread| body(thread))
}

pub(crate) fn id() -> ThreadId {
    with(|thread| thread.id)
}

pub(crate) fn current_context() -> Option<Handle<Context>> {
    with(|thread| thread.contexts.last().copied())
}
