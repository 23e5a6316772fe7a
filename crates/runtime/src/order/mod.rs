//! Ordering between streams, and between streams and the host.
//!
//! Work gets a [`Point`] on its stream, and each storage remembers the points that last wrote and
//! read it. An event is recorded only when something must wait for a point.
//!
//! Locks are taken in this order: a stream's queue, the gate, a storage's usage. No thread holds
//! two queues, and only a queue is held across a backend call.

mod point;
mod sharing;
mod sleepers;
mod timeline;
mod usage;

pub(crate) use point::{Point, Points, StreamIndex};
pub(crate) use sharing::AdoptedStream;
pub(crate) use usage::Usage;

use crate::driver::{Driver, Owned};
use crate::memory::Storage;
use gangway_core::{Access, EventStatus, EventWait, Result, StreamHandle};
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::VecDeque;
use std::sync::Arc;

use timeline::{Mark, Queue, Timeline};

/// How many unfinished marks a stream gathers before the old ones are asked about.
const MARKS_BEFORE_POLL: usize = 64;

/// How many dropped streams may still be busy before a new stream shares the oldest one's queue.
const MAX_BUSY_SPARES: usize = 64;

/// One storage that a piece of work touches.
pub(crate) type Use<'a> = (&'a Storage, Access);

pub(crate) struct Order {
    driver: Arc<Driver>,
    /// They last as long as the context, so a point never outlives its timeline.
    timelines: boxcar::Vec<Timeline>,
    spare: Mutex<VecDeque<StreamIndex>>,
    /// Timelines whose adopted streams have been given back.
    vacant: Arc<Mutex<Vec<StreamIndex>>>,
    /// Makes checking and noting all the uses of one piece of work a single step.
    gate: Mutex<()>,
    lease_ended: Condvar,
    sleepers: sleepers::Sleepers,
}

enum Obstacle<'a> {
    Work(Point),
    Lease(Use<'a>),
}

impl Order {
    pub(crate) fn new(driver: Arc<Driver>) -> Self {
        Self {
            driver,
            timelines: boxcar::Vec::new(),
            spare: Mutex::default(),
            vacant: Arc::default(),
            gate: Mutex::new(()),
            lease_ended: Condvar::new(),
            sleepers: Default::default(),
        }
    }

    #[inline]
    fn timeline(&self, stream: StreamIndex) -> &Timeline {
        &self.timelines[stream.0 as usize]
    }

    pub(crate) fn gate(&self) -> MutexGuard<'_, ()> {
        self.gate.lock()
    }

    pub(crate) fn wait_while_leased(&self, is_leased: impl Fn() -> bool) {
        self.lease_ended.wait_while(&mut self.gate(), |()| is_leased());
    }

    pub(crate) fn announce_lease_end(&self) {
        // Under the gate, so that no waiter sees the lease and then misses the signal.
        let _gate = self.gate();
        self.lease_ended.notify_all();
    }

    /// An idle stream that no one else has.
    pub(crate) fn open_stream(&self) -> Result<StreamIndex> {
        self.driver.check()?;
        let oldest = self.spare.lock().front().copied();
        if let Some(oldest) = oldest {
            self.poll(self.end(oldest))?;
        }
        let mut spare = self.spare.lock();
        let idle = spare.iter().rposition(|&stream| self.is_complete(self.end(stream)));
        let chosen = idle.or((spare.len() >= MAX_BUSY_SPARES).then_some(0));
        if let Some(stream) = chosen.and_then(|position| spare.remove(position)) {
            return Ok(stream);
        }
        drop(spare);
        // SAFETY: the stream is fresh, and the context waits for it before dropping this.
        let stream =
            unsafe { Owned::new(&self.driver, |backend| backend.device().create_stream()) }?;
        let index =
            self.timelines.push_with(|i| Timeline::new(StreamIndex(i as u32), Some(stream)));
        Ok(StreamIndex(index as u32))
    }

    pub(crate) fn close_stream(&self, stream: StreamIndex) {
        if !self.driver.is_forked() {
            self.include_unseen(stream);
            self.stop_sharing(stream);
            self.spare.lock().push_back(stream);
        }
    }

    pub(crate) fn handle(&self, stream: StreamIndex) -> StreamHandle {
        self.timeline(stream).handle()
    }

    /// The last work submitted to `stream`.
    pub(crate) fn end(&self, stream: StreamIndex) -> Point {
        self.timeline(stream).end()
    }

    /// All the work that is not known to be complete.
    pub(crate) fn unfinished(&self) -> Points {
        let ends = self.timelines.iter().map(|(_, timeline)| timeline.end());
        ends.filter(|&end| !self.is_complete(end)).collect()
    }

    /// Whether all the work has finished, as far as the backend tells without blocking.
    pub(crate) fn is_idle(&self) -> Result<bool> {
        for point in self.unfinished().iter() {
            if self.poll(point)? == EventStatus::Pending {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether `point` is known to be complete, without asking the backend.
    #[inline]
    pub(crate) fn is_complete(&self, point: Point) -> bool {
        self.completed(point.stream) >= point.ticket
    }

    #[inline]
    pub(crate) fn completed(&self, stream: StreamIndex) -> u64 {
        self.timeline(stream).completed()
    }

    /// Makes `stream` wait for all that conflicts with `uses`, then lets `work` add to it. `work`
    /// has the stream to itself, and may touch just what `uses` declares.
    #[inline]
    pub(crate) fn submit<'a>(
        &self,
        stream: StreamIndex,
        uses: impl Iterator<Item = Use<'a>> + Clone,
        work: impl FnOnce(StreamHandle) -> Result<()>,
    ) -> Result<()> {
        let timeline = self.timeline(stream);
        let (mut queue, gate) = loop {
            let (queue, gate) = (timeline.lock(), self.gate.lock());
            let Some(obstacle) = self.first_obstacle(stream, &queue, uses.clone())? else {
                break (queue, gate);
            };
            drop((queue, gate));
            match obstacle {
                Obstacle::Work(point) => self.order_after(stream, point)?,
                Obstacle::Lease((storage, access)) => storage.wait_for_lease(access)?,
            }
        };
        let point = timeline.advance();
        let mut touches_host = false;
        for (storage, access) in uses {
            storage.usage().add(access, point);
            touches_host |= storage.is_host();
        }
        drop(gate);
        work(timeline.handle())?;
        if touches_host {
            // A later event would make the host wait for whatever is queued behind this work.
            queue.record(&self.driver, EventWait::Fast)?;
            drop(queue);
            self.poll_if_crowded(timeline)?;
        }
        Ok(())
    }

    #[inline]
    fn first_obstacle<'a>(
        &self,
        stream: StreamIndex,
        queue: &Queue<'_>,
        uses: impl Iterator<Item = Use<'a>>,
    ) -> Result<Option<Obstacle<'a>>> {
        for (storage, access) in uses {
            let usage = storage.usage();
            usage.check_contents(access)?;
            usage.check_loans(access, Some(stream))?;
            if usage.is_leased_against(access) {
                return Ok(Some(Obstacle::Lease((storage, access))));
            }
            let mut conflicts = usage.conflicts(access).iter();
            let unordered = |&point: &Point| !queue.follows(point) && !self.is_complete(point);
            if let Some(point) = conflicts.find(unordered) {
                return Ok(Some(Obstacle::Work(point)));
            }
        }
        Ok(None)
    }

    /// Makes later work on `stream` wait for `point`.
    pub(crate) fn order_after(&self, stream: StreamIndex, point: Point) -> Result<()> {
        let Some(mark) = self.mark(point)? else { return Ok(()) };
        let mut queue = self.timeline(stream).lock();
        if !queue.follows(point) {
            queue.wait(&self.driver, &mark)?;
        }
        drop(queue);
        // Streams can wait for each other for ever, with the host never asking how far they are.
        self.poll_if_crowded(self.timeline(point.stream))
    }

    /// Records an event that a thread can sleep on.
    pub(crate) fn record(&self, stream: StreamIndex) -> Result<Point> {
        let timeline = self.timeline(stream);
        let point = timeline.lock().record(&self.driver, EventWait::Sleep)?.point;
        self.poll_if_crowded(timeline)?;
        Ok(point)
    }

    /// The earliest mark that covers `point`, recorded now if need be. `None` if it is complete.
    pub(crate) fn mark(&self, point: Point) -> Result<Option<Arc<Mark>>> {
        let timeline = self.timeline(point.stream);
        if self.is_complete(point) {
            return Ok(None);
        }
        match timeline.mark_from(point.ticket) {
            // A mark leaves the list when it completes, so what was found may be a later one.
            _ if self.is_complete(point) => Ok(None),
            Some(mark) => Ok(Some(mark)),
            None => timeline.lock().cover(&self.driver, point),
        }
    }

    /// Blocks until `point` is complete.
    pub(crate) fn wait(&self, point: Point) -> Result<()> {
        self.driver.check()?;
        let Some(mark) = self.mark(point)? else { return Ok(()) };
        mark.synchronize(&self.driver)?;
        self.complete(&mark);
        Ok(())
    }

    pub(crate) fn wait_all(&self, points: &Points) -> Result<()> {
        self.driver.check()?;
        points.iter().try_for_each(|point| self.wait(point))
    }

    /// Waits as a destructor must. Returns whether the device has let go of what `points` use.
    pub(crate) fn drain(&self, points: &Points) -> bool {
        // One failed call need not be the end, and giving up means leaking.
        (0..3).any(|_| self.wait_all(points).is_ok()) || self.driver.has_faulted()
    }

    /// Asks the backend how far `point`'s stream has got, without blocking.
    pub(crate) fn poll(&self, point: Point) -> Result<EventStatus> {
        let timeline = self.timeline(point.stream);
        if !self.is_complete(point) {
            if timeline.mark_from(point.ticket).is_none()
                && let Some(mut queue) = timeline.try_lock()
            {
                queue.cover(&self.driver, point)?;
            }
            self.poll_marks(timeline)?;
        }
        Ok(if self.is_complete(point) { EventStatus::Complete } else { EventStatus::Pending })
    }

    #[inline]
    fn poll_if_crowded(&self, timeline: &Timeline) -> Result<()> {
        if timeline.unfinished_marks() > MARKS_BEFORE_POLL {
            self.poll_marks(timeline)?;
        }
        Ok(())
    }

    fn poll_marks(&self, timeline: &Timeline) -> Result<()> {
        while let Some(mark) = timeline.mark_from(timeline.completed() + 1) {
            let event = mark.event.get();
            // SAFETY: a mark's event stays recorded while it lives.
            match self.driver.call(|backend| unsafe { backend.device().query_event(event) })? {
                EventStatus::Complete => self.complete(&mark),
                EventStatus::Pending => break,
            }
        }
        Ok(())
    }

    fn complete(&self, mark: &Mark) {
        for point in mark.after.iter().chain([mark.point]) {
            self.timeline(point.stream).complete(point.ticket);
        }
    }
}
