//! What is particular to OpenCL, and so is not in the conformance suite.

mod cache;
mod commands;
mod limited;
mod modules;
mod process;
mod rig;

use gangway_core::Result;
use gangway_test_support::trial_with_driver;
use libtest_mimic::{Arguments, Completion, Trial};
use std::process::ExitCode;

/// A test that is skipped with no OpenCL device, unless `GANGWAY_REQUIRE` names `opencl`.
fn on_device(name: &str, test: impl FnOnce() -> Result<Completion> + Send + 'static) -> Trial {
    trial_with_driver(name, "opencl", gangway_opencl::devices, |_| test())
}

fn main() -> ExitCode {
    if let Some(code) = process::act_if_child() {
        return code;
    }
    let trials = (commands::trials().into_iter().chain(process::trials()).chain(limited::trials()))
        .chain(modules::trials())
        .chain(cache::trials())
        .collect();
    // Some tests call OpenCL themselves, outside the lock that keeps Oclgrind to one thread.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials).exit_code()
}
