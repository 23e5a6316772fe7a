//! Ordering between streams, and between streams and the host.
//!
//! Each piece of work gets a [`SyncPoint`] on its stream's timeline, and each piece of memory has a
//! [`Usage`] that remembers the points which last wrote and read its bytes. An event is recorded only
//! when something must wait for a point.

mod admission;
mod clock;
mod event;
mod extent;
mod history;
mod parts;
mod peers;
mod rare;
mod release;
mod sleepers;
mod streams;
#[cfg(test)]
mod tests;
mod timeline;
mod usage;

pub use admission::WaitCheck;
pub(crate) use admission::{Claim, Lease, Submission, Use, Wanted};
pub(crate) use clock::{StreamIndex, SyncPoint, VectorClock};
pub(crate) use event::{Event, EventObject};
pub(crate) use extent::{ByteSet, Extent, Footprint, first_shared};
pub(crate) use peers::Link;
pub(crate) use rare::Rare;
pub(crate) use release::{DeferReleases, Urgency};
pub(crate) use streams::OpenStream;
pub(crate) use usage::{Audience, Holder, Usage, UsageLock};

use crate::driver::Driver;
use crate::sync::atomic::Ordering;
use event::{EventKind, RecordedEvent};
use gangway_core::{EventStatus, EventWait, Result};
use std::sync::Arc;
use timeline::Timeline;

/// How many unfinished events a stream gathers before the old ones are asked about.
const EVENTS_BEFORE_POLL: usize = 64;

/// What one context knows of the work on its streams.
pub(crate) struct Tracker {
    pub(crate) driver: Arc<Driver>,
    /// They last as long as the tracker, so a point never outlives its timeline.
    timelines: boxcar::Vec<Timeline>,
    /// The rest is written now and then by any thread, so it is kept off the lines above.
    cold: Box<Cold>,
}

#[derive(Default)]
struct Cold {
    releases: release::ReleaseQueue,
    streams: streams::Streams,
    waiters: admission::Waiters,
    sleepers: sleepers::Sleepers,
    peers: peers::Peers,
}

impl Tracker {
    pub(crate) fn new(driver: Arc<Driver>) -> Arc<Self> {
        Arc::new(Self { driver, timelines: boxcar::Vec::new(), cold: Box::default() })
    }

    #[inline(always)]
    fn timeline(&self, stream: StreamIndex) -> &Timeline {
        &self.timelines[stream.0 as usize]
    }

    /// The last work submitted to `stream`.
    pub(crate) fn end(&self, stream: StreamIndex) -> SyncPoint {
        stream.at(self.timeline(stream).submitted.load(Ordering::Acquire))
    }

    /// The last sequence number of `stream` that is known to be complete.
    #[inline]
    pub(crate) fn completed(&self, stream: StreamIndex) -> u64 {
        self.timeline(stream).completed.load(Ordering::Acquire)
    }

    /// Whether `point` is known to be complete, without asking the backend.
    #[inline]
    pub(crate) fn is_complete(&self, point: SyncPoint) -> bool {
        self.completed(point.stream) >= point.sequence
    }

    #[inline]
    pub(crate) fn forget_complete(&self, work: &mut VectorClock) {
        work.retain(|point| !self.is_complete(point));
    }

    /// Makes later work on `stream` wait for `point`.
    pub(crate) fn order_after(&self, stream: StreamIndex, point: SyncPoint) -> Result<()> {
        let Some(event) = self.event_for(point)? else { return Ok(()) };
        let mut locked = self.lock(stream);
        if !locked.follows(point) {
            locked.wait(&event)?;
        }
        drop(locked);
        // Streams can wait for each other for ever, with the host never asking how far they are.
        self.poll_if_crowded(self.timeline(point.stream));
        Ok(())
    }

    /// Records an event that a thread can sleep on.
    pub(crate) fn record(&self, stream: StreamIndex) -> Result<SyncPoint> {
        let point = self.lock(stream).record(EventWait::Sleep)?.point;
        self.poll_if_crowded(self.timeline(stream));
        Ok(point)
    }

    /// Like [`record`](Self::record). The event keeps its time for as long as it is held.
    pub(crate) fn record_timed(&self, stream: StreamIndex) -> Result<(SyncPoint, Arc<Event>)> {
        let recorded = self.lock(stream).record_as(EventKind::Timed, Timeline::advance)?;
        self.poll_if_crowded(self.timeline(stream));
        Ok((recorded.point, recorded.event.clone()))
    }

    /// An event that is never recorded, for a graph's event node to name until it first runs.
    pub(crate) fn unlisted_event(&self) -> Result<EventObject> {
        event::create(&self.driver, EventKind::Plain(EventWait::Fast))
    }

    /// An event that is not recorded, for a graph that is about to run on `stream`.
    pub(crate) fn spare_event(&self, stream: StreamIndex) -> Result<Arc<Event>> {
        self.timeline(stream).spare_events.take(&self.driver, EventKind::Plain(EventWait::Fast))
    }

    /// Puts an event right behind `point` if none covers it, so that a later wait for it does not
    /// wait for what is queued meanwhile. If that fails, the wait tries again and reports it.
    pub(crate) fn expect_wait(&self, point: SyncPoint) {
        _ = self.event_for(point);
    }

    /// Like [`expect_wait`](Self::expect_wait), for all that `stream` has been given.
    pub(crate) fn expect_wait_for_end(&self, stream: StreamIndex) {
        self.expect_wait(self.end(stream));
        self.poll_if_crowded(self.timeline(stream));
    }

    /// The earliest event that covers `point`, recorded now if need be. `None` if it is complete.
    fn event_for(&self, point: SyncPoint) -> Result<Option<Arc<RecordedEvent>>> {
        if self.is_complete(point) {
            return Ok(None);
        }
        match self.timeline(point.stream).event_from(point.sequence) {
            // An event leaves the list when it completes, so what was found may be a later one.
            _ if self.is_complete(point) => Ok(None),
            None => self.lock(point.stream).cover(point),
            found => Ok(found),
        }
    }

    /// Blocks until `point` is complete.
    pub(crate) fn wait(&self, point: SyncPoint) -> Result<()> {
        self.driver.check()?;
        let Some(event) = self.event_for(point)? else { return Ok(()) };
        event.synchronize(&self.driver)?;
        self.complete(&event);
        Ok(())
    }

    pub(crate) fn wait_all(&self, work: &VectorClock) -> Result<()> {
        self.driver.check()?;
        work.iter().try_for_each(|point| self.wait(point))
    }

    /// Waits as a destructor must. Returns whether the device has let go of what `work` uses.
    pub(crate) fn drain(&self, work: &VectorClock) -> bool {
        self.outwait(work) || self.has_stopped()
    }

    /// Waits for `work`, and returns whether it has finished.
    fn outwait(&self, work: &VectorClock) -> bool {
        // Giving up means leaking, so one failed call is not taken as final.
        (0..3).any(|_| self.wait_all(work).is_ok())
    }

    /// Asks the backend how far `point`'s stream has got, without blocking.
    pub(crate) fn poll(&self, point: SyncPoint) -> Result<EventStatus> {
        let timeline = self.timeline(point.stream);
        if !self.is_complete(point) {
            if timeline.event_from(point.sequence).is_none()
                && let Some(mut locked) = self.try_lock(point.stream)
            {
                locked.cover(point)?;
            }
            self.poll_events(timeline)?;
        }
        Ok(if self.is_complete(point) { EventStatus::Complete } else { EventStatus::Pending })
    }

    /// Keeps the list of events short. The caller's work is queued already, so a failure is left
    /// for a later call to report.
    #[inline]
    fn poll_if_crowded(&self, timeline: &Timeline) {
        if timeline.events.lock().unfinished.len() > EVENTS_BEFORE_POLL {
            _ = self.poll_events(timeline);
        }
    }

    fn poll_events(&self, timeline: &Timeline) -> Result<()> {
        while let Some(event) = timeline.event_from(self.completed(timeline.index) + 1)
            && event.query(&self.driver)? == EventStatus::Complete
        {
            self.complete(&event);
        }
        Ok(())
    }

    fn complete(&self, event: &RecordedEvent) {
        for point in event.after.iter().chain([event.point]) {
            self.timeline(point.stream).complete(point.sequence);
        }
    }

    /// Waits for all work and releases all that waited for it, as the context closes. If the device
    /// cannot be waited for, everything is leaked.
    pub(crate) fn close(&self) {
        if self.drain(&self.unfinished()) {
            self.dismiss_sleepers();
        } else {
            self.driver.abandon();
        }
        self.cold.releases.clear();
    }
}
