//! Points in a stream that the host and other streams can wait for.

use super::Stream;
use crate::context::{Context, Effect};
use crate::driver::ForkSafe;
use crate::order::{self, SyncPoint};
use crate::refuse;
use crate::work::Recorder;
use gangway_core::{Capability, EventStatus, Result};
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{self, Poll};
use std::time::Duration;

/// The work that a stream had been given when [`Stream::record_event`] was called.
///
/// It can be awaited under any executor. The wait happens on a helper thread, and dropping the
/// future frees nothing that is in flight.
///
/// ```
/// # let ctx = gangway::open("sim")?;
/// # let stream = ctx.stream()?;
/// stream.zeros([1 << 20], gangway::DType::U8)?;
/// let done = stream.record_event()?;
/// done.synchronize()?; // or `done.await?`
/// assert_eq!(done.query()?, gangway::EventStatus::Complete);
/// # Ok::<(), gangway::Error>(())
/// ```
#[derive(Clone)]
pub struct Event {
    /// The backend's event, if it is timed. It is dropped before the context.
    timer: Option<Arc<ForkSafe<Arc<order::Event>>>>,
    context: Context,
    position: Position,
}

#[derive(Clone)]
enum Position {
    Queued(SyncPoint),
    Captured(Weak<Recorder>),
}

impl Stream {
    /// Marks the work given to this stream so far.
    pub fn record_event(&self) -> Result<Event> {
        let context = self.context();
        context.check("record_event", Effect::Other)?;
        let position = match self.0.recorder() {
            Some(recorder) => Position::Captured(Arc::downgrade(&recorder)),
            None => Position::Queued(context.tracker().record(self.0.index)?),
        };
        Ok(Event { timer: None, context: context.for_this_thread().clone(), position })
    }

    /// Like [`record_event`](Self::record_event), and the device notes when it gets here. It needs
    /// [`TimedEvents`](Capability::TimedEvents), and cannot be captured.
    pub fn record_timed_event(&self) -> Result<Event> {
        let context = self.context();
        context.check("record_timed_event", Effect::Other)?;
        self.check_not_capturing("record_timed_event", "record one before and after the replay")?;
        context.require(Capability::TimedEvents, "timed events")?;
        let (point, event) = context.tracker().record_timed(self.0.index)?;
        let timer = Some(Arc::new(ForkSafe::new(&**context.driver(), event)));
        Ok(Event {
            timer,
            context: context.for_this_thread().clone(),
            position: Position::Queued(point),
        })
    }

    /// Makes later work on this stream wait for `event`. Tensors need no such call.
    ///
    /// Waiting for an event of a capture in progress forks that capture: this stream's work is
    /// recorded too, until the capture ends.
    ///
    /// The event can be of another context, if that is this one's [peer](Context::peer_access).
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        let context = self.context();
        context.check("wait_event", Effect::Other)?;
        if *context != event.context {
            return self.wait_peer_event(event);
        }
        match &event.position {
            Position::Queued(point) => context.tracker().order_after(self.0.index, *point),
            Position::Captured(recorder) => match recorder.upgrade() {
                Some(recorder) => recorder.enlist(&self.0),
                None => refuse!(WrongState, "the event is of a capture that has ended"),
            },
        }
    }

    fn wait_peer_event(&self, event: &Event) -> Result<()> {
        let (own, other) = (self.context(), &event.context);
        other.check("wait_event", Effect::Other)?;
        let Some(link) = own.tracker().link(other.tracker())? else {
            refuse!(
                WrongPlace,
                "the event is of another context, on {}, which is no peer of this one on {}: \
                 synchronize on it instead",
                other.info(),
                own.info()
            );
        };
        match event.position {
            Position::Queued(point) => link.order_after(self.0.index, point),
            Position::Captured(_) => {
                refuse!(
                    WrongPlace,
                    "the event is of another context's capture, and a graph runs on one"
                )
            }
        }
    }
}

impl Event {
    /// Blocks until the work has finished.
    pub fn synchronize(&self) -> Result<()> {
        self.context.tracker().wait(self.point("synchronize")?)
    }

    /// Whether the work has finished.
    pub fn query(&self) -> Result<EventStatus> {
        self.context.tracker().poll(self.point("query")?)
    }

    /// The device's time from `start` to this event, after waiting for both. It is zero if this one
    /// came first. Both are [timed](Stream::record_timed_event), and of any streams of one context.
    ///
    /// ```
    /// # let ctx = gangway::open("sim")?;
    /// # let stream = ctx.stream()?;
    /// let start = stream.record_timed_event()?;
    /// stream.zeros([1 << 20], gangway::DType::U8)?;
    /// println!("the fill took {:?}", stream.record_timed_event()?.elapsed_since(&start)?);
    /// # Ok::<(), gangway::Error>(())
    /// ```
    pub fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        if self.context != start.context {
            refuse!(WrongPlace, "the events are of two contexts, which share no clock");
        }
        let (Some(first), Some(last)) = (&start.timer, &self.timer) else {
            refuse!(InvalidArgument, "an event keeps no time unless `record_timed_event` made it");
        };
        [start, self]
            .iter()
            .try_for_each(|it| self.context.tracker().wait(it.point("elapsed_since")?))?;
        // SAFETY: both are timed and complete, and are not recorded again while they are held.
        self.context.driver().call(|b| unsafe { b.device().elapsed(first.handle, last.handle) })
    }

    fn point(&self, call: &str) -> Result<SyncPoint> {
        self.context.check(call, Effect::Blocks)?;
        match self.position {
            Position::Queued(point) => Ok(point),
            Position::Captured(_) => {
                refuse!(Capturing, "`{call}` is refused: the event is of a capture, and never runs")
            }
        }
    }
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        EventFuture { event: self, waiter: None }
    }
}

/// Resolves when an [`Event`]'s work has finished.
#[derive(Debug)]
#[must_use = "futures do nothing unless they are polled"]
pub struct EventFuture {
    event: Event,
    waiter: Option<blocking::Task<Result<()>>>,
}

impl Future for EventFuture {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Result<()>> {
        let Self { event, waiter } = &mut *self;
        let tracker = event.context.tracker();
        loop {
            if let Some(waiting) = waiter {
                let outcome = task::ready!(Pin::new(waiting).poll(task));
                *waiter = None;
                outcome?;
            }
            let point = event.point("await")?;
            if tracker.poll(point)? == EventStatus::Complete {
                return Poll::Ready(Ok(()));
            }
            *waiter = tracker.sleep(point)?;
        }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event(on {})", self.context.info())
    }
}
