//! Keeps the process from exiting while a communicator is being ended.
//!
//! `exit` runs the destructors of NCCL and the CUDA runtime while other threads go on, and a thread
//! that is still in NCCL then crashes the process.

use gangway::params::poll_until;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

/// An end that is blocked for good must not keep the process from exiting.
const EXIT_TIMEOUT: Duration = Duration::from_secs(30);

static ENDINGS: AtomicUsize = AtomicUsize::new(0);
/// The process that has the closing threads. A forked child lacks them.
static PROCESS: OnceLock<u32> = OnceLock::new();

/// An exit waits until it is dropped.
pub(crate) struct Ending(());

impl Ending {
    pub(crate) fn begin() -> Self {
        ENDINGS.fetch_add(1, SeqCst);
        // The latest handlers run first, and NCCL has registered its own by now.
        PROCESS.get_or_init(|| {
            // SAFETY: the handler does not unwind. If registering fails, exit does not wait.
            unsafe { libc::atexit(await_endings) };
            std::process::id()
        });
        Self(())
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        ENDINGS.fetch_sub(1, SeqCst);
    }
}

extern "C" fn await_endings() {
    if PROCESS.get() == Some(&std::process::id()) {
        poll_until(EXIT_TIMEOUT, || (ENDINGS.load(SeqCst) == 0).then_some(()));
    }
}
