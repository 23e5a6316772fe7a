//! The tiny models on AMD's runtime over mock GPUs, one architecture each. hiprtc compiles the C
//! bodies, and the mock runs the Rust ones. `.ci/steps/tiny-llama` runs it.

#[allow(dead_code, unused_imports, reason = "the backend's own tests use the rest")]
#[path = "../../../backends/hip/tests/mock/mod.rs"]
mod mock;
mod support;

use gangway::{Context, Ordinal};
use libtest_mimic::Arguments;
use std::process::ExitCode;
use support::Tiny;

fn main() -> ExitCode {
    let trials = Tiny::all().into_iter().zip(0..).map(|(tiny, index)| {
        let open = move || Context::new(mock::open(Ordinal(index))?);
        tiny.trial(&format!("hip:{index}/mock"), open)
    });
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}
