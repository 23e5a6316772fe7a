//! The test suite that every Gangway backend passes.
//!
//! A backend declares a test with `harness = false`, and makes one call in it:
//!
//! ```no_run
//! # mod my_backend {
//! #     pub fn open() -> gangway_core::Result<gangway_core::Backend> { Err(gangway_core::Error::unsupported("it")) }
//! # }
//! fn main() -> std::process::ExitCode {
//!     gangway_conformance::run("my-backend", my_backend::open)
//! }
//! ```
//!
//! [`run_all`] takes several [`Target`]s, which can have expected failures. [`Target::check`] makes
//! the same run from a program, and gives a [`Report`].
//!
//! # Design choices
//!
//! - **A backend does not choose its cases.** A case is skipped for a capability that is not
//!   claimed, a kernel that is not supplied or a limit that the device states, and says which.
//! - **Cases run in a worker**, a second copy of the current program, so a crash or a hang fails
//!   one case. One worker serves case after case, because starting a driver can take a second.
//! - **Cases run after those that they rely on**, so the first failure is the likely cause of the
//!   rest, and the summary names it.
//! - **Results have a socket of their own.** What a driver or a sanitizer prints goes to standard
//!   error, and cannot be mistaken for one.
//!
//! # Environment
//!
//! | Variable | Effect |
//! |---|---|
//! | `GANGWAY_REQUIRE=cuda,opencl` | These targets fail, and are not skipped, when their driver is missing. |
//! | `GANGWAY_CONFORMANCE_TIMEOUT=600` | Seconds after which a case has hung. It overrides [`Target::timeout`]. |

mod case;
mod cases;
mod expected_failures;
mod features;
mod fixture;
mod harness;
#[cfg(test)]
mod kernels_page;
mod listing;
mod output;
mod process;
mod protocol;
mod report;
mod rig;
mod shelf;
mod supervisor;
mod tables;
mod target;
mod worker;

pub use features::feature_table;
pub use harness::{run, run_all};
pub use report::{CaseReport, FirstCause, Report, Verdict};
pub use tables::support_table;
pub use target::Target;
pub use worker::serve_if_worker;
