//! Keeps the process from exiting while a communicator is being ended.
//!
//! `exit` runs the destructors of NCCL and the CUDA runtime while other threads go on, and a thread
//! that is still in NCCL can then crash the process.

use gangway::params::poll_until;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

/// An exit waits so long for orderly ends, and as long again for their aborts. An end that is
/// blocked for good must not keep the process alive.
const PATIENCE: Duration = Duration::from_secs(15);

static ENDINGS: AtomicUsize = AtomicUsize::new(0);
static IS_OVERDUE: AtomicBool = AtomicBool::new(false);
/// The process that has the closing threads. A forked child lacks them.
static PROCESS: OnceLock<u32> = OnceLock::new();

/// An exit waits until it is dropped.
pub(crate) struct Ending(());

impl Ending {
    pub(crate) fn begin() -> Self {
        ENDINGS.fetch_add(1, SeqCst);
        PROCESS.get_or_init(std::process::id);
        // The latest handler runs first, and NCCL may have registered one since the last ending.
        // SAFETY: the handler does not unwind. If registering fails, exit does not wait.
        unsafe { libc::atexit(await_endings) };
        Self(())
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        ENDINGS.fetch_sub(1, SeqCst);
    }
}

/// Whether an exit has waited so long that no call should wait for other ranks any more.
pub(crate) fn is_overdue() -> bool {
    IS_OVERDUE.load(SeqCst)
}

extern "C" fn await_endings() {
    let wait = || poll_until(PATIENCE, || (ENDINGS.load(SeqCst) == 0).then_some(()));
    if PROCESS.get() == Some(&std::process::id()) && !is_overdue() && wait().is_none() {
        IS_OVERDUE.store(true, SeqCst);
        wait();
    }
}
