//! Leaves the driver idle before the process exits.
//!
//! `exit` runs a driver's destructors while other threads go on. A call that is still in the driver
//! then, or a kernel that a CPU driver's own thread is still compiling, crashes the process.
//!
//! An exit handler alone comes too late: a compiler registers destructors as it runs, and the
//! latest run first. glibc drops the main thread's locals before any of them, so one of those does
//! the waiting where it can.

use crate::context::Context;
use crate::link;
use gangway_core::{Error, ErrorKind, Result};
use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// Work that never ends must not keep the process from exiting.
const PATIENCE: Duration = Duration::from_secs(10);

static PROCESS: OnceLock<u32> = OnceLock::new();
static EXITING: AtomicBool = AtomicBool::new(false);
static THREADS_INSIDE: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static SENTINEL: Sentinel = const { Sentinel };
    /// Lets the main thread's remaining locals use the driver as they are dropped.
    static EXEMPT: Cell<bool> = const { Cell::new(false) };
}

struct Sentinel;

impl Drop for Sentinel {
    fn drop(&mut self) {
        if is_main_thread() {
            leave_driver_idle();
            EXEMPT.set(true);
        }
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn is_main_thread() -> bool {
    // SAFETY: These calls have no preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) == libc::getpid().into() }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn is_main_thread() -> bool {
    false
}

/// Stands for a thread that is in the driver.
pub(crate) struct Inside(());

impl Drop for Inside {
    fn drop(&mut self) {
        THREADS_INSIDE.fetch_sub(1, SeqCst);
    }
}

/// Lets this thread into the driver, unless the process is exiting.
pub(crate) fn enter_driver() -> Option<Inside> {
    // It is gone only when it has done its job.
    let _ = SENTINEL.try_with(|_| ());
    THREADS_INSIDE.fetch_add(1, SeqCst);
    Some(Inside(())).filter(|_| !EXITING.load(SeqCst) || EXEMPT.get())
}

/// Fails in a child of the process that first used the driver, whose threads the child lacks.
pub(crate) fn refuse_forked_child() -> Result<()> {
    if *PROCESS.get_or_init(std::process::id) == std::process::id() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Forked, "OpenCL was started before this process was forked"))
}

/// Shuts the driver off before any exit handler that is registered so far runs.
pub(crate) fn register_handler() {
    extern "C" fn shut_off() {
        EXEMPT.set(false);
        leave_driver_idle();
    }
    // SAFETY: The handler does not unwind. If there is no room for it, exit is only less tidy.
    unsafe { libc::atexit(shut_off) };
}

fn leave_driver_idle() {
    // A thread that is in the driver is here because the driver itself called `exit`.
    if refuse_forked_child().is_err() || EXITING.swap(true, SeqCst) || link::is_watching() {
        return;
    }
    let deadline = Instant::now() + PATIENCE;
    let wait_until = |done: &dyn Fn() -> bool| {
        while !done() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    };
    wait_until(&|| THREADS_INSIDE.load(SeqCst) == 0);
    let _ = link::watch(|| {
        for end in Context::ends_of_work_on_the_host() {
            wait_until(&|| !matches!(end.is_complete(), Ok(false)));
        }
        Ok(())
    });
}
