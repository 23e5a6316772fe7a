//! The conformance suite, on each profile.

use gangway_conformance::Target;
use gangway_core::Result;
use gangway_sim::{Profile, Simulator};
use parking_lot::Mutex;
use std::process::ExitCode;
use std::time::{Duration, Instant};

/// The devices that the present case has opened.
static OPENED: Mutex<Vec<Simulator>> = Mutex::new(Vec::new());

fn main() -> ExitCode {
    gangway_conformance::run_all(Profile::ALL.iter().map(|&profile| {
        let open = move || {
            let sim = Simulator::new(profile)?;
            OPENED.lock().push(sim.clone());
            Ok(sim.backend())
        };
        Target::new(format!("sim:{profile}"), open).audit(audit)
    }))
}

/// Reports leaks, and findings in destructors, which reach no caller.
fn audit() -> Result<()> {
    // The thread behind a dropped future lets go of its context a moment after the case ends.
    let deadline = Instant::now() + Duration::from_secs(10);
    OPENED.lock().drain(..).try_for_each(|sim| {
        while !sim.leaks().is_empty() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        sim.finish()
    })
}
