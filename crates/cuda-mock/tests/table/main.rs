//! Small driver programs, which print the same statuses and values on the mock and on a real GPU.
//!
//! `expected.txt` holds what a GPU gave. To write it afresh on a machine that has one, run this test
//! with `GANGWAY_TABLE_RECORD` set to the file's path.

#[path = "../support/mod.rs"]
mod support;

/// Prints an expression and its value.
macro_rules! show {
    ($value:expr) => {
        println!("{} = {:?}", $crate::tidy(stringify!($value)), $value)
    };
}

/// Calls a function, and prints its status.
macro_rules! see {
    ($name:ident $arguments:tt) => {{
        let status = $crate::support::cu!($name $arguments);
        println!("{}{} -> {status}", stringify!($name), $crate::tidy(stringify!($arguments)))
    }};
}

mod captures;
mod contexts;
mod graphs;
mod kernels;
mod memory;
mod shareable;
mod situations;

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use std::ffi::CStr;
use std::process::{Command, ExitCode};
use support::{Program, cu, has_function, new, ok, on_the_machine, on_the_mock};

const EXPECTED: &str = include_str!("expected.txt");

/// The compiler's spacing of tokens changes between releases.
fn tidy(code: &str) -> String {
    code.split_whitespace()
        .collect::<String>()
        .replace(',', ", ")
        .replace("&mut", "&mut ")
        .replace("==", " == ")
}

fn transcript(mut command: Command) -> String {
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    match output.status.success() {
        true => printed.into(),
        false => {
            format!("{printed}{}: {}\n", output.status, String::from_utf8_lossy(&output.stderr))
        }
    }
}

fn compare(name: &str, mut command: Command) -> Result<Completion, Failed> {
    let heading = format!("{name}\n");
    let expected = EXPECTED.split("\n## ").find_map(|section| section.strip_prefix(&heading));
    let Some(expected) = expected else {
        let output = command.output()?;
        assert!(output.status.success(), "{output:?}");
        return Ok(Completion::ignored_with(
            "it ran, but there is no GPU's record to compare with",
        ));
    };
    let seen = transcript(command);
    let only = |sign, these: &str, those: &str| -> String {
        let mut others: Vec<_> = those.lines().collect();
        let is_extra = |line: &&str| {
            others.iter().position(|it| it == line).map(|at| others.remove(at)).is_none()
        };
        these.lines().filter(is_extra).map(|line| format!("{sign} {line}\n")).collect()
    };
    match expected == seen {
        true => Ok(Completion::Completed),
        false => Err([only("recorded:", expected, &seen), only("     now:", &seen, expected)]
            .concat()
            .into()),
    }
}

/// Says what the record was made on.
fn heading() -> String {
    let mut name = [0_u8; 256];
    ok!(cuDeviceGetName(&mut name, 256, 0));
    let (name, version) = (CStr::from_bytes_until_nul(&name).unwrap(), new!(cuDriverGetVersion()));
    format!(
        "Recorded on {name:?}, whose driver is for CUDA {}.{}.\n",
        version / 1000,
        version % 1000 / 10
    )
}

fn main() -> ExitCode {
    let programs: Vec<Program> = [
        contexts::PROGRAMS,
        memory::PROGRAMS,
        kernels::PROGRAMS,
        captures::PROGRAMS,
        graphs::PROGRAMS,
        situations::PROGRAMS,
        shareable::PROGRAMS,
    ]
    .concat();
    support::serve(&programs);
    let has_gpu =
        has_function("cuInit") && !has_function("gangwayMockDriver") && cu!(cuInit(0)) == 0;
    if let Some(path) = std::env::var_os("GANGWAY_TABLE_RECORD") {
        assert!(has_gpu, "only a real GPU is recorded");
        let record =
            |&(name, _): &Program| format!("\n## {name}\n{}", transcript(on_the_machine(name)));
        let heading = heading();
        std::fs::write(path, heading + &String::from_iter(programs.iter().map(record))).unwrap();
        return ExitCode::SUCCESS;
    }
    let trials = programs.into_iter().flat_map(|(name, _)| {
        // Some programs fault on purpose.
        let mock = move || compare(name, on_the_mock(name, &["--exit-code", "0"]));
        let gpu = move || match has_gpu {
            true => compare(name, on_the_machine(name)),
            false => Ok(Completion::ignored_with("there is no NVIDIA GPU")),
        };
        [
            Trial::ignorable_test(format!("[mock] {name}"), mock),
            Trial::ignorable_test(format!("[gpu] {name}"), gpu),
        ]
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
