//! The suite as a `cargo test` program.

use crate::supervisor::Supervisor;
use crate::{CaseReport, Target, Verdict, case, serve_if_worker};
use gangway_core::{Backend, Error, ErrorKind, Result};
use libtest_mimic::{Arguments, Completion, Failed, Trial};
use parking_lot::Mutex;
use std::process::ExitCode;
use std::sync::Arc;

/// Tests one backend, as the whole `main` of a test with `harness = false`. It takes `cargo test`'s
/// usual arguments. `name` and `open` are those of [`Target::new`].
#[must_use = "return it from `main`, or failures go unnoticed"]
pub fn run(name: &str, open: impl Fn() -> Result<Backend> + Send + Sync + 'static) -> ExitCode {
    run_all([Target::new(name, open)])
}

/// Like [`run`], for several targets with different names. A filter sees `[target] area::name`.
#[must_use = "return it from `main`, or failures go unnoticed"]
pub fn run_all(targets: impl IntoIterator<Item = Target>) -> ExitCode {
    let targets: Vec<_> = targets.into_iter().collect();
    serve_if_worker(&targets);
    test(&targets).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn test(targets: &[Target]) -> Result<ExitCode> {
    // A target has one worker, and cases that measure memory must have the device to themselves.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    let (mut trials, mut supervisors) = (Vec::new(), Vec::new());
    for (index, target) in targets.iter().enumerate() {
        if targets[..index].iter().any(|earlier| earlier.name == target.name) {
            let message = format!("two targets are named `{}`", target.name);
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let supervisor = Arc::new(Mutex::new(Supervisor::new(target.clone())?));
        trials.extend(case::all().map(|(id, case)| {
            let supervisor = supervisor.clone();
            Trial::ignorable_test(id.clone(), move || complete(supervisor.lock().run(&id, case)))
                .with_kind(&target.name)
        }));
        supervisors.push(supervisor);
    }
    let mut code = libtest_mimic::run(&arguments, trials).exit_code();
    for (target, supervisor) in targets.iter().zip(supervisors) {
        let mut supervisor = supervisor.lock();
        for outside_cases in supervisor.finish() {
            eprintln!("[{}] {outside_cases}", target.name);
            if outside_cases.outcome == Verdict::Failed {
                code = ExitCode::FAILURE;
            }
        }
        if let Some(cause) = &supervisor.first_cause {
            eprintln!("[{}] {cause}", target.name);
        }
    }
    Ok(code)
}

fn complete(report: CaseReport) -> Result<Completion, Failed> {
    let reason = report.reason.unwrap_or_default();
    match report.outcome {
        Verdict::Passed => Ok(Completion::Completed),
        Verdict::Failed => Err(reason.into()),
        Verdict::Skipped => Ok(Completion::ignored_with(reason)),
        Verdict::ExpectedFailure => {
            Ok(Completion::ignored_with(format_args!("expected failure: {reason}")))
        }
    }
}
