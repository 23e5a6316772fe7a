//! `gangway-cuda-mock`: runs a program on the mock CUDA driver.

#[cfg(target_os = "linux")]
mod library;
#[cfg(target_os = "linux")]
mod run;

use std::process::ExitCode;

/// What `env` and `timeout` exit with when they fail themselves.
const OWN_FAILURE: u8 = 125;

fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    let outcome = run::run();
    #[cfg(not(target_os = "linux"))]
    let outcome = Err::<u8, _>("the mock driver runs only on Linux");
    ExitCode::from(outcome.unwrap_or_else(|error| {
        eprintln!("gangway-cuda-mock: {error}");
        OWN_FAILURE
    }))
}
