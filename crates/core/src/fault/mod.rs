//! Making any backend fail on demand, and counting what is asked of it.
//!
//! This fails each call of a job in turn, and checks that nothing is left behind:
//!
//! ```
//! use gangway_core::fault::{Calls, Fault, FaultInjector};
//! use gangway_core::{Backend, Result};
//!
//! fn survives_every_failure(open: fn() -> Backend, job: fn(Backend) -> Result<()>) {
//!     for n in 0.. {
//!         let (backend, faults) = FaultInjector::wrap(open());
//!         faults.fail_nth(Calls::Any, n, Fault::Driver);
//!         let outcome = job(backend);
//!         assert!(faults.live().is_empty(), "call {n} leaked {:?}", faults.live());
//!         if faults.injected() == 0 {
//!             return outcome.unwrap();
//!         }
//!     }
//! }
//! ```
//!
//! A failed call does not reach the backend, unless it is a [release](Call::is_release) or ends a
//! foreign capture. Those are carried out and then reported as failed, so the injector leaks nothing.
//! The one exception is a host access, which stays open when it fails to end on a working device.

mod injecting;
mod ledger;

pub use ledger::LiveResources;

use crate::layer::Call;
use crate::{Backend, ByteSize};
use injecting::Injecting;
use ledger::{Ledger, Rule};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// How a call fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// With [`ErrorKind::Driver`](crate::ErrorKind::Driver). The device still works.
    Driver,
    /// With [`ErrorKind::OutOfMemory`](crate::ErrorKind::OutOfMemory). The device still works.
    OutOfMemory,
    /// With [`ErrorKind::DeviceFault`](crate::ErrorKind::DeviceFault), as does every later call
    /// but a release. The error promises that no work is running, so the call first waits for all
    /// that is queued.
    DeviceLost,
}

/// Which calls are meant. A [`Call`] converts into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Calls {
    /// All of them.
    Any,
    /// All but [releases](Call::is_release), whose errors a `Drop` cannot report.
    ExceptReleases,
    /// The calls of one method.
    Only(Call),
}

impl Calls {
    fn include(self, call: Call) -> bool {
        match self {
            Self::Any => true,
            Self::ExceptReleases => !call.is_release(),
            Self::Only(only) => call == only,
        }
    }
}

impl From<Call> for Calls {
    fn from(call: Call) -> Self {
        Self::Only(call)
    }
}

/// The controls of a wrapped backend. They do not keep it open, and clones share them.
#[derive(Clone, Debug)]
pub struct FaultInjector(Arc<Mutex<Ledger>>);

impl FaultInjector {
    /// Wraps `backend`, which behaves as before until a fault is asked for. The injector must see
    /// all of its work, so use no earlier clone of it.
    pub fn wrap(backend: Backend) -> (Backend, Self) {
        let injector = Self(Arc::default());
        (backend.layered(Injecting::new(injector.clone())), injector)
    }

    /// Fails one of `calls`, counting from now and from zero: with an `n` of 0, the next.
    pub fn fail_nth(&self, calls: impl Into<Calls>, n: u64, fault: Fault) {
        self.ledger().rules.push(Rule { calls: calls.into(), spared: n, repeats: false, fault });
    }

    /// Fails all of `calls` from now on.
    pub fn fail_every(&self, calls: impl Into<Calls>, fault: Fault) {
        self.ledger().rules.push(Rule { calls: calls.into(), spared: 0, repeats: true, fault });
    }

    /// Loses the device now. See [`Fault::DeviceLost`].
    pub fn lose_device(&self) {
        self.ledger().lost = true;
    }

    /// Runs out of device memory when more than `limit` would be allocated or committed.
    pub fn limit_device_memory(&self, limit: ByteSize) {
        self.ledger().device_memory.limit = Some(limit);
    }

    /// Runs out of pinned memory when more than `limit` would be pinned or registered.
    pub fn limit_pinned_memory(&self, limit: ByteSize) {
        self.ledger().host_memory.limit = Some(limit);
    }

    /// Withdraws the faults that are still to come, and the limits. A lost device stays lost.
    pub fn disarm(&self) {
        let mut ledger = self.ledger();
        ledger.rules.clear();
        ledger.device_memory.limit = None;
        ledger.host_memory.limit = None;
    }

    /// How many of `calls` have been made, failed ones included.
    pub fn calls(&self, calls: impl Into<Calls>) -> u64 {
        let (calls, ledger) = (calls.into(), self.ledger());
        ledger.calls.iter().filter(|(call, _)| calls.include(**call)).map(|(_, count)| count).sum()
    }

    /// How many calls the injector has failed.
    pub fn injected(&self) -> u64 {
        self.ledger().injected
    }

    /// What has been made and not released.
    pub fn live(&self) -> LiveResources {
        self.ledger().live()
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
