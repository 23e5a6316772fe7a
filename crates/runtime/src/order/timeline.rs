//! One backend stream, with what has been submitted to it and what is known to be complete.

use super::{Point, Points, StreamIndex};
use crate::driver::{Driver, Owned, OwnedEvent};
use gangway_core::{EventWait, Result, StreamHandle};
use parking_lot::{Mutex, MutexGuard};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A recorded event.
pub(crate) struct Mark {
    pub(crate) point: Point,
    pub(super) event: OwnedEvent,
    /// The work on other streams that comes before it.
    pub(super) after: Arc<Points>,
}

impl Mark {
    pub(super) fn synchronize(&self, driver: &Driver) -> Result<()> {
        // SAFETY: a mark's event stays recorded while it lives.
        driver.call(|backend| unsafe { backend.device().synchronize_event(self.event.get()) })
    }
}

pub(super) struct Timeline {
    index: StreamIndex,
    /// The work on other streams that this one has waited for. Holding the lock is the right to
    /// call the backend about this stream.
    queue: Mutex<Arc<Points>>,
    submitted: AtomicU64,
    completed: AtomicU64,
    /// Marks that are not known to be complete, oldest first.
    marks: Mutex<VecDeque<Arc<Mark>>>,
    stream: Owned<StreamHandle>,
}

impl Timeline {
    pub(super) fn new(index: StreamIndex, stream: Owned<StreamHandle>) -> Self {
        Self {
            index,
            queue: Mutex::default(),
            submitted: AtomicU64::new(0),
            completed: AtomicU64::new(0),
            marks: Mutex::default(),
            stream,
        }
    }

    pub(super) fn handle(&self) -> StreamHandle {
        self.stream.get()
    }

    /// The last work submitted.
    pub(super) fn end(&self) -> Point {
        Point { stream: self.index, ticket: self.submitted.load(Ordering::Acquire) }
    }

    #[inline]
    pub(super) fn completed(&self) -> u64 {
        self.completed.load(Ordering::Acquire)
    }

    /// Notes that the work up to `ticket` has finished.
    pub(super) fn complete(&self, ticket: u64) {
        if self.completed.fetch_max(ticket, Ordering::AcqRel) < ticket {
            let mut marks = self.marks.lock();
            while marks.pop_front_if(|mark| mark.point.ticket <= ticket).is_some() {}
        }
    }

    /// The earliest unfinished mark at or after `ticket`.
    pub(super) fn mark_from(&self, ticket: u64) -> Option<Arc<Mark>> {
        let marks = self.marks.lock();
        marks.get(marks.partition_point(|mark| mark.point.ticket < ticket)).cloned()
    }

    pub(super) fn unfinished_marks(&self) -> usize {
        self.marks.lock().len()
    }

    #[inline]
    pub(super) fn lock(&self) -> Queue<'_> {
        Queue { timeline: self, waited: self.queue.lock() }
    }

    pub(super) fn try_lock(&self) -> Option<Queue<'_>> {
        Some(Queue { timeline: self, waited: self.queue.try_lock()? })
    }
}

/// The sole right to add to a stream.
pub(super) struct Queue<'a> {
    timeline: &'a Timeline,
    waited: MutexGuard<'a, Arc<Points>>,
}

impl Queue<'_> {
    /// Whether work added now would run after `point` with no further wait.
    #[inline]
    pub(super) fn follows(&self, point: Point) -> bool {
        point.stream == self.timeline.index || self.waited.covers(point)
    }

    /// The point of the work that is about to be added.
    #[inline]
    pub(super) fn advance(&mut self) -> Point {
        let ticket = self.timeline.submitted.load(Ordering::Relaxed) + 1;
        self.timeline.submitted.store(ticket, Ordering::Release);
        Point { stream: self.timeline.index, ticket }
    }

    pub(super) fn record(&mut self, driver: &Arc<Driver>, wait: EventWait) -> Result<Arc<Mark>> {
        let (stream, event) = (self.timeline.handle(), OwnedEvent::new(driver, wait)?);
        // SAFETY: this thread has the stream, and the event is fresh or complete, and ours alone.
        driver.call(|backend| unsafe { backend.device().record_event(stream, event.get()) })?;
        let mark = Arc::new(Mark { point: self.advance(), event, after: self.waited.clone() });
        self.timeline.marks.lock().push_back(mark.clone());
        Ok(mark)
    }

    pub(super) fn wait(&mut self, driver: &Driver, mark: &Mark) -> Result<()> {
        let (stream, event) = (self.timeline.handle(), mark.event.get());
        // SAFETY: this thread has the stream, and a mark's event stays recorded while it lives.
        driver.call(|backend| unsafe { backend.device().wait_event(stream, event) })?;
        self.advance();
        Arc::make_mut(&mut self.waited).extend(mark.after.iter().chain([mark.point]));
        Ok(())
    }
}
