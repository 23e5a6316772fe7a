//! Backends with one realistic fault each, and the case that catches each of them.
//!
//! A case must fail with the fault, and not without it. It must also fail by its own check, and
//! not through a finding of the simulator, since real hardware has none to give. On a device
//! where a fault cannot show, the case must be skipped and say so.

#![allow(
    unsafe_op_in_unsafe_fn,
    clippy::undocumented_unsafe_blocks,
    reason = "these layers break the traits' promises on purpose, each in a worker of its own"
)]

mod bases;
mod blocking;
mod commands;
mod events;
mod faults;
mod graph_events;
mod graphs;
mod imports;
mod late;
mod launches;
mod leaks;
mod memory;
mod modules;
mod paging;
mod peers;
mod prelude;
mod queues;
mod registration;
mod scattered;
mod scheduling;
mod shareable;
mod sharing;
mod threads;
mod untold;

use bases::Base;
use gangway_conformance::{CaseReport, Target, Verdict, serve_if_worker};
use gangway_core::layer::Layer;
use gangway_core::{Error, ErrorKind};
use gangway_test_support::trial_with_clang;
use libtest_mimic::{Arguments, Failed, Trial};
use std::process::ExitCode;

struct Broken {
    name: &'static str,
    case: &'static str,
    base: Base,
    can_tell: bool,
    sound: Target,
    faulty: Target,
}

impl Broken {
    /// `fault`, laid over `base`, is caught by `case`.
    fn new<L: Layer>(
        name: &'static str,
        case: &'static str,
        base: Base,
        fault: impl Fn() -> L + Send + Sync + 'static,
    ) -> Self {
        let sound = Target::new(format!("{name}/sound"), move || base.open());
        let faulty = Target::new(name, move || Ok(base.open()?.layered(fault())));
        Self { name, case, base, can_tell: true, sound, faulty }
    }

    /// With `device` laid over `base`, `case` says that it cannot tell.
    fn untold<L: Layer>(
        name: &'static str,
        case: &'static str,
        base: Base,
        device: impl Fn() -> L + Send + Sync + 'static,
    ) -> Self {
        Self { can_tell: false, ..Self::new(name, case, base, device) }
    }

    fn into_trial(self, show_reason: bool) -> Trial {
        if !matches!(self.base, Base::Compiled) {
            return Trial::test(self.name, move || self.prove_caught(show_reason));
        }
        trial_with_clang(self.name, move || {
            self.prove_caught(show_reason).map_err(|failed| {
                Error::new(ErrorKind::WrongState, failed.message().unwrap_or_default())
            })
        })
    }

    fn prove_caught(&self, show_reason: bool) -> Result<(), Failed> {
        let run = |target: &Target| target.check(&[self.case], |_| ());
        let sound = run(&self.sound)?;
        // A skip is allowed here: when the fault is a falsely claimed capability, the sound backend
        // skips the case. But each base must be able to tell.
        if sound.has_failures() || cannot_tell(&sound.cases[0]) {
            return Err(format!("without the fault: {sound}").into());
        }
        let faulty = run(&self.faulty)?;
        if show_reason {
            println!("\n{}", faulty.cases[0]);
        }
        match &faulty.cases[0] {
            untold if !self.can_tell && cannot_tell(untold) => Ok(()),
            CaseReport { outcome: Verdict::Failed, reason: Some(reason), .. }
                if self.can_tell && !is_a_finding(reason) =>
            {
                Ok(())
            }
            escaped => Err(format!("with the fault: {escaped}").into()),
        }
    }
}

fn is_a_finding(reason: &str) -> bool {
    reason.lines().any(|line| line.contains("DeviceFault") && !line.starts_with("the rule: "))
}

fn cannot_tell(case: &CaseReport) -> bool {
    let says_so = case.reason.as_ref().is_some_and(|reason| reason.contains("cannot tell"));
    case.outcome == Verdict::Skipped && says_so
}

fn main() -> ExitCode {
    let all = [
        commands::all(),
        events::all(),
        queues::all(),
        blocking::all(),
        leaks::all(),
        threads::all(),
        faults::all(),
        prelude::all(),
        registration::all(),
        untold::all(),
        memory::all(),
        graphs::all(),
        graph_events::all(),
        imports::all(),
        launches::all(),
        modules::all(),
        paging::all(),
        scattered::all(),
        sharing::all(),
        scheduling::all(),
        peers::all(),
        shareable::all(),
    ];
    let all: Vec<_> = all.into_iter().flatten().collect();
    let targets = all.iter().flat_map(|broken| [broken.sound.clone(), broken.faulty.clone()]);
    serve_if_worker(&targets.collect::<Vec<_>>());

    let arguments = Arguments::from_args();
    let show_reason = arguments.nocapture;
    let trial = |broken: Broken| broken.into_trial(show_reason);
    libtest_mimic::run(&arguments, all.into_iter().map(trial).collect()).exit_code()
}
