//! Waiting for an event on a helper thread, on behalf of a future.

use super::{Order, Point};
use gangway_core::Result;
use parking_lot::Mutex;
use std::sync::mpsc;

/// Counts the helper threads' waits. Nothing is ever sent: the channel closes when all have ended.
pub(super) struct Sleepers(Mutex<(Option<mpsc::Sender<()>>, mpsc::Receiver<()>)>);

impl Default for Sleepers {
    fn default() -> Self {
        let (token, ended) = mpsc::channel();
        Self(Mutex::new((Some(token), ended)))
    }
}

impl Order {
    /// Starts waiting for `point` on a helper thread. `None` if it is complete.
    ///
    /// The thread does not keep the context alive, so a dropped future cannot leave the closing of
    /// the device to a thread that the program does not know of.
    pub(crate) fn sleep(&self, point: Point) -> Result<Option<blocking::Task<Result<()>>>> {
        let Some(mark) = self.mark(point)? else { return Ok(None) };
        // A tuple is dropped in order, so the token goes last.
        let held = (mark, self.driver.clone(), self.sleepers.0.lock().0.clone());
        Ok(Some(blocking::unblock(move || {
            let outcome = held.0.synchronize(&held.1);
            drop(held);
            outcome
        })))
    }

    /// Returns when no helper thread is left in the backend, whose work has finished.
    pub(crate) fn dismiss_sleepers(&mut self) {
        let (token, ended) = self.sleepers.0.get_mut();
        *token = None;
        _ = ended.recv();
    }
}
