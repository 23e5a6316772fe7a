//! Programs on the mock driver: buggy ones, right ones, Gangway's CUDA backend and cudarc. All their
//! kernels are PTX, so they need no compiler.

#[path = "../support/mod.rs"]
mod support;

mod backend;
mod bugs;
mod command;
mod failures;
mod only_cudarc;
mod peers;
mod right;
mod sharing;

use libtest_mimic::{Arguments, Failed, Trial};
use std::process::{ExitCode, Output};
use support::{Program, on_the_mock};

/// What the command exits with after a finding.
const FOUND: i32 = 86;

/// A program, the command's options, and how it must end: its code, and what standard error has.
type Case = (Program, &'static [&'static str], i32, &'static [&'static str]);

/// Makes a list of [`Case`]s.
macro_rules! cases {
    ($($program:path $(, $option:literal)* => $code:expr $(, $text:literal)*;)*) => {
        &[$(((concat!(module_path!(), "::", stringify!($program)), $program), &[$($option),*], $code, &[$($text),*])),*]
    };
}
use cases;

/// With no `texts`, the driver must have printed nothing.
fn expect(output: &Output, code: i32, texts: &[&str]) -> Result<(), Failed> {
    let printed = String::from_utf8_lossy(&output.stderr);
    let has_texts = texts.iter().all(|text| printed.contains(text));
    match output.status.code() == Some(code) && has_texts && printed.is_empty() == texts.is_empty()
    {
        true => Ok(()),
        false => {
            Err(format!("expected code {code} and {texts:?}, saw {}:\n{printed}", output.status)
                .into())
        }
    }
}

fn main() -> ExitCode {
    let cases = [
        bugs::CASES,
        right::CASES,
        command::CASES,
        backend::CASES,
        failures::CASES,
        only_cudarc::CASES,
        peers::CASES,
        sharing::CASES,
    ]
    .concat();
    let programs = cases.iter().map(|case| case.0).chain(failures::CHILDREN.iter().copied());
    support::serve(&Vec::from_iter(programs));
    let trials = cases.into_iter().map(|((name, _), options, code, texts)| {
        let title = [&[name.trim_start_matches("programs::")], options].concat().join(" ");
        Trial::test(title, move || expect(&on_the_mock(name, options).output()?, code, texts))
    });
    let trials = trials.chain(command::trials()).chain(right::trials());
    let trials = trials.map(|trial| trial.with_ignored_flag(!cfg!(target_os = "linux")));
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
