//! Making a stream lag, and the control that shows whether it does.
//!
//! A case about waiting proves nothing on a device where the answer is right without the wait, as
//! on one with a single queue. Leaving the wait out would be a race, which a checking backend
//! reports. So the control shares no memory: it looks for the stream's work to be still pending at
//! the moment when a missing wait would let the results be read.

use super::{Resource, Rig, Sort, cannot_tell};
use crate::case::Outcome;
use gangway_core::{EventStatus, Result, StreamHandle};

/// How many [delays](Rig::delay) each attempt queues.
const ATTEMPTS: [usize; 10] = [1, 1, 1, 1, 2, 2, 4, 4, 8, 16];

/// How much slow work makes a stream fall behind another, or behind the host.
#[derive(Clone, Copy)]
pub(crate) struct Lag {
    /// `None` if no amount did.
    delays: Option<usize>,
    is_behind_a_stream: bool,
}

impl Lag {
    /// Finds out how to keep the idle `stream` behind the idle `other`, or else behind the host.
    pub(crate) fn of(rig: &Rig, stream: StreamHandle, other: Option<StreamHandle>) -> Result<Self> {
        let (to, from) = (rig.device(64)?, rig.holding(Sort::Device, &[0; 64])?);
        let mut lag = Self { delays: None, is_behind_a_stream: other.is_some() };
        for delays in ATTEMPTS {
            (0..delays).try_for_each(|_| rig.delay(stream))?;
            let event = rig.recorded_event(stream)?;
            if let Some(other) = other {
                rig.copy(other, to, from)?;
                rig.finish(other)?;
            }
            let status = rig.query(event)?;
            rig.finish(stream)?;
            rig.release(Resource::Event(event))?;
            if status == EventStatus::Pending {
                lag.delays = Some(delays);
                break;
            }
        }
        Ok(lag)
    }

    /// Queues that much slow work.
    pub(crate) fn queue(self, rig: &Rig, stream: StreamHandle) -> Result<()> {
        (0..self.delays.unwrap_or(1)).try_for_each(|_| rig.delay(stream))
    }

    /// Skips a case that went well, if it would have gone as well with no wait.
    pub(crate) fn require_seen(self) -> Outcome {
        match (self.delays, self.is_behind_a_stream) {
            (Some(_), _) => Ok(()),
            (None, true) => Err(cannot_tell(
                "no stream's work overtakes another's, so the result is right with no wait too",
            )),
            (None, false) => Err(cannot_tell(
                "work ends before the host looks, so the result is right with no wait too",
            )),
        }
    }
}
