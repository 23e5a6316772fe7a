//! Backends with one realistic fault each, and the case that catches each of them.
//!
//! A case must fail with the fault, and not without it. It must also fail by its own check, and
//! not through a finding of the simulator, since real hardware has none to give.

#![allow(
    unsafe_op_in_unsafe_fn,
    clippy::undocumented_unsafe_blocks,
    reason = "these layers break the traits' promises on purpose, each in a worker of its own"
)]

mod bases;
mod commands;
mod events;
mod graph_events;
mod graphs;
mod late;
mod launches;
mod memory;
mod modules;
mod paging;
mod scattered;
mod scheduling;
mod sharing;

use bases::Base;
use gangway_conformance::{CaseReport, Target, Verdict, serve_if_worker};
use gangway_core::layer::Layer;
use libtest_mimic::{Arguments, Failed, Trial};
use std::process::ExitCode;

struct Broken {
    name: &'static str,
    case: &'static str,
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
        Self { name, case, sound, faulty }
    }

    fn prove_caught(&self, show_reason: bool) -> Result<(), Failed> {
        let run = |target: &Target| target.check(&[self.case], |_| ());
        let sound = run(&self.sound)?;
        // A skip is allowed here: when the fault is a falsely claimed capability, the sound backend
        // skips the case.
        if sound.has_failures() {
            return Err(format!("without the fault: {sound}").into());
        }
        let faulty = run(&self.faulty)?;
        if show_reason {
            println!("\n{}", faulty.cases[0]);
        }
        match &faulty.cases[0] {
            CaseReport { outcome: Verdict::Failed, reason: Some(reason), .. }
                if !reason.contains("DeviceFault") =>
            {
                Ok(())
            }
            escaped => Err(format!("with the fault: {escaped}").into()),
        }
    }
}

fn main() -> ExitCode {
    let all = [
        commands::all(),
        events::all(),
        memory::all(),
        graphs::all(),
        graph_events::all(),
        launches::all(),
        modules::all(),
        paging::all(),
        scattered::all(),
        sharing::all(),
        scheduling::all(),
    ];
    let all: Vec<_> = all.into_iter().flatten().collect();
    let targets = all.iter().flat_map(|broken| [broken.sound.clone(), broken.faulty.clone()]);
    serve_if_worker(&targets.collect::<Vec<_>>());

    let arguments = Arguments::from_args();
    let show_reason = arguments.nocapture;
    let trial = |broken: Broken| Trial::test(broken.name, move || broken.prove_caught(show_reason));
    libtest_mimic::run(&arguments, all.into_iter().map(trial).collect()).exit_code()
}
