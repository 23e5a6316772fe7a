//! Waiting for something that can only be asked about.

use std::thread;
use std::time::{Duration, Instant};

/// It does not sleep for this long, since most collectives end sooner than a sleep does.
const EAGER_POLLING: Duration = Duration::from_micros(500);
const LONGEST_NAP: Duration = Duration::from_millis(2);

/// Calls `attempt` until it gives a value, or `timeout` has passed. A [`RankGroup`](crate::RankGroup)
/// can wait with this for a library that has no blocking call with a timeout.
///
/// It makes at least one attempt. At first it only yields between attempts, and later it sleeps for
/// an eighth of the time that it has waited, up to 2 ms.
pub fn poll_until<T>(timeout: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match (attempt(), start.elapsed()) {
            (None, waited) if waited < timeout.min(EAGER_POLLING) => thread::yield_now(),
            (None, waited) if waited < timeout => thread::sleep((waited / 8).min(LONGEST_NAP)),
            (outcome, _) => return outcome,
        }
    }
}
