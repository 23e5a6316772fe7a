//! What is particular to OpenCL, and so is not in the conformance suite.

mod commands;
mod process;
mod rig;

use gangway_core::{ErrorKind, Result};
use libtest_mimic::{Arguments, Completion, Trial};
use std::process::ExitCode;

/// A test that is skipped with no OpenCL device, unless `GANGWAY_REQUIRE` names `opencl`.
fn on_device(name: &str, test: impl FnOnce() -> Result<Completion> + Send + 'static) -> Trial {
    Trial::ignorable_test(name, move || {
        let required = std::env::var("GANGWAY_REQUIRE").unwrap_or_default();
        let required = required.split(',').any(|name| name.trim() == "opencl");
        match gangway_opencl::devices() {
            Err(error) if error.kind() == ErrorKind::DriverUnavailable && !required => {
                Ok(Completion::ignored_with(error))
            }
            devices => Ok(devices.and_then(|_| test())?),
        }
    })
}

fn main() -> ExitCode {
    if let Some(code) = process::act_if_child() {
        return code;
    }
    let trials = commands::trials().into_iter().chain(process::trials()).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
