//! What happens before and after every call.

use crate::driver::Driver;
use crate::process::{self, Process, Stage, say};
use crate::status::{Failure, Result, Status};
use crate::{Settings, label};
use gangway_core::EventStatus;
use gangway_sim::raw::{Label, Mark, System};
use parking_lot::MutexGuard;
use std::cell::OnceCell;
use std::ops::{Deref, DerefMut};

const WORK_BEFORE_INIT: &[&str] = &["cuDriverGetVersion", "cuInit"];

/// The beginnings of the names of the functions that a sticky error does not fail.
const WORK_AFTER_A_FAULT: &[&str] = &[
    "cuCtxDestroy",
    "cuCtxGetCurrent",
    "cuCtxGetDevice",
    "cuCtxPopCurrent",
    "cuCtxPushCurrent",
    "cuCtxSetCurrent",
    "cuDevice",
    "cuDriverGetVersion",
    "cuGraphCreate",
    "cuGraphDestroy",
    "cuGraphExecDestroy",
    "cuGraphNodeSetEnabled",
    "cuInit",
    "cuMemAddress",
    "cuMemCreate",
    "cuMemGetAllocationGranularity",
    "cuMemMap",
    "cuMemRelease",
    "cuMemSetAccess",
    "cuMemUnmap",
    "cuPointerGetAttribute",
    "cuThreadExchangeStreamCaptureMode",
];

/// One call of a driver function, which has the [`Driver`] to itself.
pub(crate) struct Call {
    function: &'static str,
    pub(crate) settings: &'static Settings,
    pub(crate) system: &'static System,
    driver: MutexGuard<'static, Driver>,
    label: OnceCell<Label>,
}

pub(crate) fn enter(function: &'static str, body: impl FnOnce(&mut Call) -> Result) -> Status {
    let mut body = Some(body);
    // This way there is one copy of `run`, and not one for each function.
    run(function, &mut |call| body.take().map_or(Ok(()), |body| body(call)))
}

fn run(function: &'static str, body: &mut dyn FnMut(&mut Call) -> Result) -> Status {
    let Some(process @ Process { settings, system, .. }) = Process::get() else {
        return Status::NO_DEVICE;
    };
    let status = match process::stage() {
        Stage::Forked => Status::NOT_INITIALIZED,
        Stage::Loaded if !WORK_BEFORE_INIT.contains(&function) => Status::NOT_INITIALIZED,
        _ => {
            let (driver, label) = (process.driver.lock(), OnceCell::new());
            let call = &mut Call { function, settings, system, driver, label };
            match call.admit().and_then(|()| body(call)) {
                Ok(()) => Status::SUCCESS,
                Err(failure) => call.fail(failure, process),
            }
        }
    };
    if settings.trace {
        say(format_args!("{function} -> {}", status.0));
    }
    status
}

impl Call {
    fn admit(&mut self) -> Result {
        if let Some(injection) = self.settings.fail.as_ref().filter(|it| it.counts(self.function)) {
            self.counted_calls += 1;
            let status = injection.status;
            if self.counted_calls == injection.nth.get() {
                self.fault = self.fault.or(status.is_sticky().then_some(status));
                return Err(status.because(format!("fails with status {}, as asked", status.0)));
            }
        }
        match self.fault {
            Some(fault) if !WORK_AFTER_A_FAULT.iter().any(|it| self.function.starts_with(it)) => {
                Err(fault.into())
            }
            _ => Ok(()),
        }
    }

    fn fail(&mut self, failure: Failure, process: &Process) -> Status {
        match failure {
            Failure::Refused(status) => status,
            Failure::Explained(status, why) => {
                say(format_args!("{}: {why}", self.function));
                status
            }
            Failure::Misuse(status, text) => {
                process.report(format_args!("{text}\n  given to {}", self.label()));
                status
            }
            Failure::Fault(finding) => *self.fault.get_or_insert_with(|| {
                process.report(&finding);
                Status::of(&finding)
            }),
        }
    }

    /// Names this call in reports.
    pub(crate) fn label(&self) -> Label {
        self.label.get_or_init(|| label::here(self.function)).clone()
    }

    /// Lets other threads call the driver meanwhile, so any handle can be gone afterwards.
    pub(crate) fn unlocked<T>(&mut self, body: impl FnOnce() -> T) -> T {
        MutexGuard::unlocked(&mut self.driver, body)
    }

    pub(crate) fn synchronize(&mut self, work: &Mark) -> Result {
        let system = self.system;
        Ok(self.unlocked(|| system.synchronize(work))?)
    }

    /// Fails with `NOT_READY` unless the work is over.
    pub(crate) fn query(&mut self, work: &Mark) -> Result {
        let system = self.system;
        match self.unlocked(|| system.query(work))? {
            EventStatus::Complete => Ok(()),
            _ => Err(Status::NOT_READY.into()),
        }
    }

    /// Lets a function that works after a fault skip what it would ask of the stopped simulator.
    pub(crate) fn unless_faulted(
        &self,
        ask: impl FnOnce(&System) -> gangway_core::Result<()>,
    ) -> Result {
        if self.fault.is_none() {
            ask(self.system)?;
        }
        Ok(())
    }
}

impl Deref for Call {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        &self.driver
    }
}

impl DerefMut for Call {
    fn deref_mut(&mut self) -> &mut Driver {
        &mut self.driver
    }
}
