//! One backend stream, with what has been submitted to it and what is known to be complete.

use super::event::{Event, EventKind, RecordedEvent, SpareEvents};
use super::{StreamIndex, SyncPoint, Tracker, VectorClock};
use crate::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use crate::sync::{Mutex, MutexGuard, SpinLock, rank};
use gangway_core::{EventWait, Result, StreamHandle};
use std::collections::VecDeque;
use std::sync::Arc;

/// A stream takes over another's list of awaited work only up to this length. The list only saves
/// waits, and a long chain of streams would otherwise copy it at every link.
const MAX_INHERITED: usize = 64;

/// It serves one backend stream after another, and its sequence numbers never start again.
/// Neighbouring timelines are written by different threads, so they share no cache line.
#[repr(align(128))]
pub(super) struct Timeline {
    pub(super) index: StreamIndex,
    /// Holding it is the right to call the backend about this stream. It guards the work on other
    /// streams that this one has waited for.
    submit_lock: Mutex<rank::Stream, Arc<VectorClock>>,
    pub(super) submitted: AtomicU64,
    pub(super) completed: AtomicU64,
    handle: AtomicUsize,
    pub(super) events: SpinLock<rank::Events, Events>,
    pub(super) spare_events: Arc<SpareEvents>,
}

#[derive(Default)]
pub(super) struct Events {
    /// Those that are not known to be complete, oldest first.
    pub(super) unfinished: VecDeque<Arc<RecordedEvent>>,
    /// Another library has the stream too, so it may hold work that has no sequence number.
    pub(super) is_shared: bool,
}

impl Timeline {
    pub(super) fn new(index: StreamIndex) -> Self {
        let (submit_lock, submitted, completed, handle, events, spare_events) = Default::default();
        Self { index, submit_lock, submitted, completed, handle, events, spare_events }
    }

    #[inline]
    pub(super) fn handle(&self) -> StreamHandle {
        StreamHandle::from_word(self.handle.load(Ordering::Acquire))
    }

    /// Gives an idle timeline to a backend stream.
    pub(super) fn serve(&self, stream: StreamHandle) {
        self.handle.store(stream.word(), Ordering::Release);
    }

    /// A new point. It covers all that is on the stream, and what the holder of the `submit_lock`
    /// adds before it lets go.
    #[inline]
    pub(super) fn advance(&self) -> SyncPoint {
        self.advance_by(1)
    }

    /// The last of `count` new points.
    #[inline]
    pub(super) fn advance_by(&self, count: u64) -> SyncPoint {
        self.index.at(self.submitted.fetch_add(count, Ordering::AcqRel) + count)
    }

    /// Notes that the work up to `sequence` has finished.
    pub(super) fn complete(&self, sequence: u64) {
        if self.completed.fetch_max(sequence, Ordering::AcqRel) < sequence {
            // Dropping an event can call the backend, so each is dropped after the lock.
            let next =
                || self.events.lock().unfinished.pop_front_if(|it| it.point.sequence <= sequence);
            while next().is_some() {}
        }
    }

    /// The earliest unfinished event at or after `sequence`.
    pub(super) fn event_from(&self, sequence: u64) -> Option<Arc<RecordedEvent>> {
        let events = &self.events.lock().unfinished;
        events.get(events.partition_point(|event| event.point.sequence < sequence)).cloned()
    }
}

/// The sole right to add to a stream.
pub(crate) struct LockedStream<'a> {
    pub(super) tracker: &'a Tracker,
    pub(super) timeline: &'a Timeline,
    awaited: MutexGuard<'a, rank::Stream, Arc<VectorClock>>,
}

impl Tracker {
    #[inline(always)]
    pub(super) fn lock(&self, stream: StreamIndex) -> LockedStream<'_> {
        let timeline = self.timeline(stream);
        LockedStream { tracker: self, timeline, awaited: timeline.submit_lock.lock() }
    }

    pub(super) fn try_lock(&self, stream: StreamIndex) -> Option<LockedStream<'_>> {
        let timeline = self.timeline(stream);
        Some(LockedStream { tracker: self, timeline, awaited: timeline.submit_lock.try_lock()? })
    }
}

impl LockedStream<'_> {
    #[inline]
    pub(crate) fn handle(&self) -> StreamHandle {
        self.timeline.handle()
    }

    /// Whether work added now would run after `point` with no further wait.
    #[inline]
    pub(super) fn follows(&self, point: SyncPoint) -> bool {
        point.stream == self.timeline.index
            || self.tracker.is_complete(point)
            || self.awaited.covers(point)
    }

    /// An event that covers `point`, which is recorded only if there is none. `None` if the point
    /// is complete.
    ///
    /// Deciding this under the lock keeps calls off a closed stream once it has its last event.
    pub(super) fn cover(&mut self, point: SyncPoint) -> Result<Option<Arc<RecordedEvent>>> {
        match self.timeline.event_from(point.sequence) {
            _ if self.tracker.is_complete(point) => Ok(None),
            None => self.record(EventWait::Fast).map(Some),
            found => Ok(found),
        }
    }

    pub(super) fn record(&mut self, wait: EventWait) -> Result<Arc<RecordedEvent>> {
        self.record_as(EventKind::Plain(wait), Timeline::advance)
    }

    /// Records an event that stands for `point`, which is later than that of any other event.
    pub(super) fn record_as(
        &mut self,
        kind: EventKind,
        point: impl FnOnce(&Timeline) -> SyncPoint,
    ) -> Result<Arc<RecordedEvent>> {
        let (driver, stream) = (&self.tracker.driver, self.handle());
        let event = self.timeline.spare_events.take(driver, kind)?;
        // The point is taken first, so that the event follows all work with an earlier number.
        let point = point(self.timeline);
        // SAFETY: this thread has the stream, and the event is fresh or complete, and ours alone.
        driver.call(|b| unsafe { b.device().record_event(stream, event.handle) })?;
        Ok(self.note_event(point, event))
    }

    /// Lists an event that has just been recorded on this stream.
    pub(super) fn note_event(&mut self, point: SyncPoint, event: Arc<Event>) -> Arc<RecordedEvent> {
        if self.awaited.iter().any(|point| self.tracker.is_complete(point)) {
            self.tracker.forget_complete(Arc::make_mut(&mut self.awaited));
        }
        let recorded = Arc::new(RecordedEvent { point, event, after: self.awaited.clone() });
        self.timeline.events.lock().unfinished.push_back(recorded.clone());
        recorded
    }

    pub(super) fn wait(&mut self, recorded: &RecordedEvent) -> Result<()> {
        let (driver, stream, event) = (&self.tracker.driver, self.handle(), recorded.event.handle);
        // SAFETY: this thread has the stream, and the event is recorded.
        driver.call(|backend| unsafe { backend.device().wait_event(stream, event) })?;
        self.timeline.advance();
        let inherited = recorded.after.iter().take(MAX_INHERITED);
        Arc::make_mut(&mut self.awaited).extend(inherited.chain([recorded.point]));
        Ok(())
    }
}
