//! Tiny random models give the reference's logits on every backend that this machine has.

mod support;

use gangway::Context;
use gangway::sim::{Options, Profile, for_each_seed};
use libtest_mimic::{Arguments, Trial};
use std::process::ExitCode;
use support::Tiny;

fn main() -> ExitCode {
    let mut trials = Vec::new();
    for device in ["sim", "cuda", "hip", "opencl"] {
        trials.extend(Tiny::all().map(|tiny| tiny.trial(device, move || gangway::open(device))));
    }
    trials.push(Tiny::brief().trial("opencl", || gangway::open("opencl")));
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
