//! The tiny models on AMD's runtime over three kinds of mock GPU. hiprtc compiles the C
//! bodies, and the mock runs the Rust ones. `.ci/steps/tiny-llama` runs it.

mod support;

use gangway::{Context, Ordinal};
use gangway_hip_mock as mock;
use libtest_mimic::Arguments;
use std::process::ExitCode;
use support::Tiny;

fn main() -> ExitCode {
    let trials = Tiny::all().into_iter().zip((0..3).cycle()).map(|(tiny, index)| {
        let open = move || Context::new(mock::open(Ordinal(index))?);
        tiny.trial(&format!("hip:{index}/mock"), open)
    });
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}
