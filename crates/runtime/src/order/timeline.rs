//! One backend stream, with what has been submitted to it and what is known to be complete.

use super::{Point, Points, StreamIndex};
use crate::driver::{Driver, Owned, OwnedEvent};
use gangway_core::{EventWait, Result, StreamHandle};
use parking_lot::{Mutex, MutexGuard};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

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
    handle: AtomicUsize,
    /// Another library has the stream too, so there may be work on it that has no ticket.
    pub(super) is_shared: AtomicBool,
    /// `None` for a timeline that serves adopted streams, one after another.
    _own: Option<Owned<StreamHandle>>,
}

impl Timeline {
    pub(super) fn new(index: StreamIndex, own: Option<Owned<StreamHandle>>) -> Self {
        Self {
            index,
            queue: Mutex::default(),
            submitted: AtomicU64::new(0),
            completed: AtomicU64::new(0),
            marks: Mutex::default(),
            handle: AtomicUsize::new(own.as_ref().map_or(0, |own| own.get().word())),
            is_shared: AtomicBool::new(false),
            _own: own,
        }
    }

    #[inline]
    pub(super) fn handle(&self) -> StreamHandle {
        StreamHandle::from_word(self.handle.load(Ordering::Acquire))
    }

    /// Gives an idle timeline with no stream of its own to an adopted one.
    pub(super) fn serve(&self, adopted: StreamHandle) {
        self.handle.store(adopted.word(), Ordering::Release);
        self.is_shared.store(true, Ordering::Release);
    }

    /// A new point, which covers all that is on the stream and what its queue's holder adds next.
    #[inline]
    pub(super) fn advance(&self) -> Point {
        Point { stream: self.index, ticket: self.submitted.fetch_add(1, Ordering::AcqRel) + 1 }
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

    /// A mark that covers `point`, recorded only if it needs one. `None` if it is complete.
    ///
    /// Deciding under the lock keeps calls off an adopted stream once it has its last mark.
    pub(super) fn cover(
        &mut self,
        driver: &Arc<Driver>,
        point: Point,
    ) -> Result<Option<Arc<Mark>>> {
        match self.timeline.mark_from(point.ticket) {
            _ if self.timeline.completed() >= point.ticket => Ok(None),
            None => self.record(driver, EventWait::Fast).map(Some),
            found => Ok(found),
        }
    }

    pub(super) fn record(&mut self, driver: &Arc<Driver>, wait: EventWait) -> Result<Arc<Mark>> {
        let (stream, event) = (self.timeline.handle(), OwnedEvent::new(driver, wait)?);
        // First, so that the event follows whatever has an earlier ticket.
        let point = self.timeline.advance();
        // SAFETY: this thread has the stream, and the event is fresh or complete, and ours alone.
        driver.call(|backend| unsafe { backend.device().record_event(stream, event.get()) })?;
        let mark = Arc::new(Mark { point, event, after: self.waited.clone() });
        self.timeline.marks.lock().push_back(mark.clone());
        Ok(mark)
    }

    pub(super) fn wait(&mut self, driver: &Driver, mark: &Mark) -> Result<()> {
        let (stream, event) = (self.timeline.handle(), mark.event.get());
        // SAFETY: this thread has the stream, and a mark's event stays recorded while it lives.
        driver.call(|backend| unsafe { backend.device().wait_event(stream, event) })?;
        self.timeline.advance();
        Arc::make_mut(&mut self.waited).extend(mark.after.iter().chain([mark.point]));
        Ok(())
    }
}
