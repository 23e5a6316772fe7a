//! Tiny random models give the reference's logits on every backend that this machine has.

mod support;

use gangway::sim::{Options, Profile, for_each_seed};
use gangway::{Context, Result};
use gangway_test_support::trial_with_driver;
use libtest_mimic::{Arguments, Completion, Trial};
use std::process::{Command, ExitCode};
use support::Tiny;

fn main() -> ExitCode {
    let mut trials = Vec::new();
    for device in ["sim", "cuda", "hip", "opencl"] {
        trials.extend(Tiny::all().map(|tiny| tiny.trial(device, move || gangway::open(device))));
    }
    trials.push(Tiny::brief().trial("opencl", || gangway::open("opencl")));
    for device in ["cuda", "hip", "opencl"] {
        let (name, open) = ("a_second_start_compiles_nothing", move || gangway::open(device));
        trials
            .push(trial_with_driver(name, device, open, |_| start_twice(device)).with_kind(device));
    }
    for &profile in Profile::ALL {
        let trial = Trial::test("no_race_or_leak_in_any_order", move || {
            let check =
                |sim: &gangway::sim::Simulator| Tiny::small().check(&Context::new(sim.backend())?);
            Ok(for_each_seed(Options::new().profile(profile), 3, check)?)
        });
        trials.push(trial.with_kind(format!("sim:{}", profile.name())));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn start_twice(device: &str) -> Result<Completion> {
    let (tiny, cache) = (Tiny::brief(), tempfile::tempdir()?);
    let (folder, ids) = (tiny.save(), tiny.continuation(&[1], 2));
    for expected in [", and found 0 in the cache", "\ncompiled 0 kernels"] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_llama"));
        command.arg(folder.path()).args(["--device", device, "--ids", "1", "--tokens", "2"]);
        command.env("GANGWAY_CACHE_DIR", cache.path()).env_remove("GANGWAY_CACHE_DISABLE");
        let output = command.output()?;
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(said.contains(expected), "{output:?}");
        assert!(!said.contains("compiled 0 kernels, and found 0"), "{said}");
        assert!(said.ends_with(&format!("\n{},{}\n", ids[0], ids[1])), "{said}");
    }
    Ok(Completion::Completed)
}
