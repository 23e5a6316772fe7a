//! Telling whether a call waits for queued work.
//!
//! A call that returns while the work is still pending has not waited for it, and that needs no
//! clock. The clock serves only to give up: the work grows until a call has stalled several times,
//! each for far longer than a scheduler keeps a thread from running beside the work.

use super::{Resource, Rig, Sort, memory_is_the_hosts};
use crate::case::{Outcome, Stop};
use gangway_core::{Command, EventHandle, EventStatus, Result, StreamHandle};
use std::fmt::Display;
use std::time::{Duration, Instant};

/// A call that takes this long, and ends only after the work, has stalled.
const STALL: Duration = Duration::from_millis(100);

/// How many long attempts must agree before the rig gives up.
const AGREEING: usize = 3;

/// Drivers block a submission once about a thousand commands are queued.
const MOST_COPIES: usize = 256;
const LONGEST_COPY: usize = 64 << 20;

/// What one attempt saw.
pub(crate) struct Attempt {
    /// How long the calls under test took.
    took: Duration,
    /// The slow work, after they returned.
    work: EventStatus,
}

impl Attempt {
    /// Times `calls`, and then looks at the event behind the slow work.
    pub(crate) fn of(
        rig: &Rig,
        slow: EventHandle,
        calls: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        let start = Instant::now();
        calls()?;
        Ok(Self { took: start.elapsed(), work: rig.query(slow)? })
    }

    /// Times `calls`, which end by looking at the event behind the slow work.
    pub(crate) fn ending_in_a_query(calls: impl FnOnce() -> Result<EventStatus>) -> Result<Self> {
        let start = Instant::now();
        calls().map(|work| Self { took: start.elapsed(), work })
    }
}

/// Whether some calls return while earlier work is unfinished.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Overlap {
    Seen,
    /// They returned only after the work, and the last attempt took this long.
    Stalled(Duration),
    /// The work never lasted into the calls.
    Unknown,
}

impl Overlap {
    /// Fails if `calls` stalled, and skips the case if the device cannot tell.
    #[track_caller]
    pub(crate) fn expect_seen(self, calls: impl Display) -> Outcome {
        match self {
            Self::Seen => Ok(()),
            Self::Stalled(took) => Err(Stop::failed(format_args!(
                "expected {calls} to return while queued work was pending, saw a stall until the \
                 work had ended, {AGREEING} times (the last of {took:.0?})"
            ))),
            Self::Unknown => Err(cannot_tell("queued work was never seen to be pending")),
        }
    }
}

/// The skip of a case that a faulty backend would pass too, on this device.
pub(crate) fn cannot_tell(why: impl Display) -> Stop {
    Stop::Limit(format!("it cannot tell on this device: {why}"))
}

impl Rig {
    /// Queues ever more work on `stream`, and gives `attempt` an event behind it, until that has
    /// seen the work pending `times` times. The stream is idle between attempts.
    pub(crate) fn overlap(
        &self,
        stream: StreamHandle,
        times: usize,
        mut attempt: impl FnMut(EventHandle) -> Result<Attempt, Stop>,
    ) -> Result<Overlap, Stop> {
        let mut work = SlowWork::new(self, self.fit(1 << 20), 16)?;
        let (mut seen, mut stalls, mut misses) = (0, 0, 0);
        while misses <= AGREEING {
            let start = Instant::now();
            (0..work.count).try_for_each(|_| self.submit(stream, work.copy))?;
            let slow = self.recorded_event(stream)?;
            let Attempt { took, work: status } = attempt(slow)?;
            self.finish(stream)?;
            self.synchronize(slow)?;
            self.release(Resource::Event(slow))?;
            let outside_the_calls = start.elapsed().saturating_sub(took);
            if status == EventStatus::Pending {
                seen += 1;
                if seen == times {
                    return Ok(Overlap::Seen);
                }
            } else if took >= STALL {
                stalls += 1;
                if stalls == AGREEING {
                    return Ok(Overlap::Stalled(took));
                }
            // More work does not help on a device that runs it as it is queued.
            } else if outside_the_calls >= (STALL / 4).max(took * 20) || !work.double(self)? {
                misses += 1;
            }
        }
        Ok(Overlap::Unknown)
    }
}

struct SlowWork {
    copy: Command<'static>,
    len: usize,
    count: usize,
}

impl SlowWork {
    fn new(rig: &Rig, len: usize, count: usize) -> Result<Self> {
        // The link is the slowest way to a GPU. A simulator bounds the pinned memory in flight.
        let sort =
            if memory_is_the_hosts(rig.backend.info()) { Sort::Device } else { Sort::Pinned };
        let copy = Command::Copy { to: rig.device(len)?, from: rig.holding(sort, &vec![0; len])? };
        Ok(Self { copy, len, count })
    }

    /// Says whether there was room for more.
    fn double(&mut self, rig: &Rig) -> Result<bool> {
        let longer = rig.fit(LONGEST_COPY.min(2 * self.len));
        if self.count < MOST_COPIES {
            self.count *= 2;
        } else if longer > self.len {
            let mut regions = Vec::new();
            self.copy.for_each_region(|region, _| regions.push(region));
            regions.into_iter().try_for_each(|region| rig.free(region))?;
            *self = Self::new(rig, longer, self.count)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}
