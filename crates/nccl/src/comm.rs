//! The life of one NCCL communicator: calls that time out, and an end that blocks no caller.
//!
//! NCCL's own ends can block for good. Destroying waits for other ranks, and both that and aborting
//! wait until every graph that captured the communicator is gone. So a thread of its own ends it.

use crate::exit::{self, Ending};
use crate::library::{Api, RawComm, Status};
use gangway::params::poll_until;
use gangway::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

/// How long a caller waits for the end. A process that is killed sooner can take with it the last
/// bytes that NCCL has yet to send.
const GRACE: Duration = Duration::from_secs(3);

/// Who ends a communicator.
pub(crate) enum Owner {
    /// We do, and give its last collectives so long to finish.
    Gangway { timeout: Duration },
    /// Another library does. This aborts it when called, and lets go of it when dropped.
    Other(Box<dyn FnOnce() + Send>),
}

pub(crate) struct Comm {
    state: Arc<State>,
    /// Tells the closing thread to end the communicator.
    close: mpsc::Sender<Ending>,
    /// A forked child lacks that thread.
    process: u32,
}

struct State {
    api: &'static Api,
    /// It is held from the start of a call until that has settled. `None` before the communicator
    /// is made, and once it is being ended.
    raw: Mutex<Option<RawComm>>,
    failure: OnceLock<Error>,
    has_ended: AtomicBool,
}

impl Comm {
    /// One that has no communicator yet, so that failing here leaves none to end.
    pub(crate) fn new(api: &'static Api, owner: Owner) -> Result<Self> {
        let (raw, failure, has_ended) = Default::default();
        let state = Arc::new(State { api, raw, failure, has_ended });
        let ((close, closing), shared) = (mpsc::channel(), state.clone());
        thread::Builder::new().name("gangway-nccl".into()).spawn(move || {
            let _ending = closing.recv();
            shared.end(owner);
        })?;
        Ok(Self { state, close, process: std::process::id() })
    }

    pub(crate) fn api(&self) -> &'static Api {
        self.state.api
    }

    /// # Safety
    ///
    /// `raw` is a live communicator of this NCCL, which from now on only the owner ends.
    pub(crate) unsafe fn set(&self, raw: RawComm) {
        *self.state.raw.lock() = Some(raw);
    }

    /// Makes `call` on the live communicator, and waits until NCCL has done the host's part of it.
    /// Any failure aborts the communicator, as NCCL requires.
    pub(crate) fn run(
        &self,
        name: &str,
        timeout: Duration,
        call: impl FnOnce(RawComm) -> Status,
    ) -> Result<()> {
        self.check_process()?;
        let guard = self.state.raw.lock();
        let raw = self.state.live(*guard)?;
        // SAFETY: the communicator is live, and the lock keeps it ours.
        let Err(error) = (unsafe { self.state.settle(raw, name, call(raw), timeout) }) else {
            return Ok(());
        };
        let cause = self.abort(error);
        drop(guard);
        // One of NCCL's threads may still be making the call, whose stream and memory are only
        // lent. Aborting stops that thread before it waits for anything else.
        self.await_end();
        Err(cause)
    }

    /// Fails if it has broken, and does not block.
    pub(crate) fn check(&self) -> Result<()> {
        self.check_process()?;
        // The call that has the lock is asking NCCL already.
        let Some(guard) = self.state.raw.try_lock() else { return self.state.check_failure() };
        let raw = self.state.live(*guard)?;
        // SAFETY: the communicator is live, and the lock keeps it ours.
        let status = unsafe { self.state.status(raw) };
        self.api().check("an NCCL collective", status).map_err(|error| self.abort(error))
    }

    /// Starts to abort it, and returns the first cause.
    pub(crate) fn abort(&self, cause: Error) -> Error {
        let first = self.state.failure.get_or_init(|| cause).clone();
        self.start_to_end();
        first
    }

    pub(crate) fn check_failure(&self) -> Result<()> {
        self.state.check_failure()
    }

    fn check_process(&self) -> Result<()> {
        if self.process != std::process::id() {
            return Err(Error::new(ErrorKind::Forked, "the NCCL group is the parent process's"));
        }
        Ok(())
    }

    /// Returns false if it has ended, and in a forked child, where nothing would end it.
    fn start_to_end(&self) -> bool {
        self.check_process().is_ok() && self.close.send(Ending::begin()).is_ok()
    }

    fn await_end(&self) {
        poll_until(GRACE, || self.state.has_ended.load(Ordering::Acquire).then_some(()));
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        if self.start_to_end() {
            self.await_end();
        }
    }
}

impl State {
    fn check_failure(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |cause| Err(cause.clone()))
    }

    fn live(&self, raw: Option<RawComm>) -> Result<RawComm> {
        self.check_failure()?;
        raw.ok_or_else(|| Error::new(ErrorKind::WrongState, "NCCL made no communicator"))
    }

    /// # Safety
    ///
    /// `raw` is live, and no other thread uses it.
    unsafe fn status(&self, raw: RawComm) -> Status {
        let mut status = Status::SUCCESS;
        // SAFETY: the caller vouches for the communicator, and the call writes one status.
        match unsafe { (self.api.ncclCommGetAsyncError)(raw, &raw mut status) } {
            Status::SUCCESS => status,
            failed => failed,
        }
    }

    /// Waits for the call `name`, which returned `status`.
    ///
    /// # Safety
    ///
    /// `raw` is live, and no other thread uses it.
    unsafe fn settle(
        &self,
        raw: RawComm,
        name: &str,
        status: Status,
        timeout: Duration,
    ) -> Result<()> {
        if status != Status::IN_PROGRESS {
            return self.api.check(name, status);
        }
        // SAFETY: the contracts are the same.
        let settled = poll_until(timeout, || match unsafe { self.status(raw) } {
            Status::IN_PROGRESS if exit::is_overdue() => {
                Some(Err(Error::new(ErrorKind::Aborted, "the process is exiting")))
            }
            Status::IN_PROGRESS => self.failure.get().cloned().map(Err),
            status => Some(self.api.check(name, status)),
        });
        settled.unwrap_or_else(|| {
            let message =
                format!("{name} waited {timeout:?} for the other ranks; one may have died");
            Err(Error::new(ErrorKind::TimedOut, message))
        })
    }

    /// An error here has nobody to go to, and changes nothing that could be done.
    fn end(&self, owner: Owner) {
        let (raw, has_failed) = (self.raw.lock().take(), self.failure.get().is_some());
        match (raw, owner) {
            (None, owner) => drop(owner),
            (Some(_), Owner::Other(abort)) if has_failed => abort(),
            (Some(_), Owner::Other(keeper)) => drop(keeper),
            // SAFETY: the communicator is ours, and no other thread can reach it any more.
            (Some(raw), Owner::Gangway { timeout }) => unsafe {
                let finalize = || (self.api.ncclCommFinalize)(raw);
                if has_failed || self.settle(raw, "ncclCommFinalize", finalize(), timeout).is_err()
                {
                    (self.api.ncclCommAbort)(raw);
                } else {
                    (self.api.ncclCommDestroy)(raw);
                }
            },
        }
        self.has_ended.store(true, Ordering::Release);
    }
}
