//! The conformance suite, on each profile.

use gangway_conformance::Target;
use gangway_sim::{Profile, Simulator};
use parking_lot::Mutex;
use std::process::ExitCode;

/// The devices that the present case has opened.
static OPENED: Mutex<Vec<Simulator>> = Mutex::new(Vec::new());

fn main() -> ExitCode {
    gangway_conformance::run_all(Profile::ALL.iter().map(|&profile| {
        let open = move || {
            let sim = Simulator::new(profile)?;
            OPENED.lock().push(sim.clone());
            Ok(sim.backend())
        };
        // A finding in a destructor reaches no caller, so only this sees it.
        let audit = || OPENED.lock().drain(..).try_for_each(|sim| sim.finish());
        Target::new(format!("sim:{profile}"), open).audit(audit)
    }))
}
