//! Opening, sharing and closing streams.
//!
//! The runtime does not see another library queue work on a shared stream. Such work needs no
//! sequence number of its own, because any point that is taken afterwards covers it.

use super::event::SpareEvents;
use super::timeline::Timeline;
use super::{StreamIndex, SyncPoint, Tracker, Urgency, VectorClock};
use crate::driver::Owned;
use crate::sync::{Mutex, rank};
use gangway_core::{EventStatus, RawHandle, Result, StreamHandle, StreamPriority};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

/// How many dropped streams of each priority are kept for reuse. When so many are all busy, a new
/// stream queues behind the oldest, which bounds the number of streams in a loop that outruns the device.
const MAX_SPARE: usize = 64;

/// A backend stream, with its owner if it is another library's.
type BackendStream = Owned<StreamHandle, Option<Box<dyn Send>>>;

#[derive(Default)]
pub(super) struct Streams {
    spare: Mutex<rank::SpareStreams, BTreeMap<StreamPriority, VecDeque<OpenStream>>>,
    table: Arc<Mutex<rank::Leaf, Table>>,
}

/// Which timelines have a backend stream. Only those can have unfinished work.
#[derive(Default)]
struct Table {
    serving: BTreeSet<StreamIndex>,
    vacant: Vec<StreamIndex>,
}

/// A backend stream and its timeline. It goes back through [`Tracker::close_stream`].
pub(crate) struct OpenStream {
    pub(crate) index: StreamIndex,
    pub(crate) priority: StreamPriority,
    is_adopted: bool,
    table: Arc<Mutex<rank::Leaf, Table>>,
    spare_events: Arc<SpareEvents>,
    _stream: BackendStream,
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.spare_events.clear();
        let mut table = self.table.lock();
        table.serving.remove(&self.index);
        table.vacant.push(self.index);
    }
}

impl Tracker {
    /// A stream that no one else has.
    pub(crate) fn open_stream(&self) -> Result<OpenStream> {
        self.open_stream_with(StreamPriority::Normal)
    }

    /// The backend has priorities, unless `priority` is the normal one.
    pub(crate) fn open_stream_with(&self, priority: StreamPriority) -> Result<OpenStream> {
        self.driver.check()?;
        let oldest = self
            .cold
            .streams
            .spare
            .lock()
            .entry(priority)
            .or_default()
            .front()
            .map(|spare| spare.index);
        if let Some(oldest) = oldest {
            self.poll(self.end(oldest))?;
        }
        let mut all = self.cold.streams.spare.lock();
        let spares = all.entry(priority).or_default();
        let idle = spares.iter().rposition(|spare| self.is_complete(self.end(spare.index)));
        let chosen = idle.or((spares.len() == MAX_SPARE).then_some(0));
        if let Some(spare) = chosen.and_then(|position| spares.remove(position)) {
            return Ok(spare);
        }
        drop(all);
        // SAFETY: `close_stream` and `close` wait for a stream's work before they drop it.
        Ok(self.serve(unsafe { Owned::stream_with(&self.driver, priority) }?, priority, false))
    }

    /// Puts another library's stream on a timeline.
    pub(crate) fn adopt_stream(&self, stream: BackendStream) -> OpenStream {
        self.serve(stream, StreamPriority::Normal, true)
    }

    fn serve(
        &self,
        stream: BackendStream,
        priority: StreamPriority,
        is_adopted: bool,
    ) -> OpenStream {
        let add = || self.timelines.push_with(|index| Timeline::new(StreamIndex(index as u32)));
        let table = self.cold.streams.table.clone();
        let vacant = table.lock().vacant.pop();
        let index = vacant.unwrap_or_else(|| StreamIndex(add() as u32));
        let timeline = self.timeline(index);
        timeline.serve(stream.get());
        timeline.events.lock().is_shared = is_adopted;
        table.lock().serving.insert(index);
        let spare_events = timeline.spare_events.clone();
        OpenStream { index, priority, is_adopted, table, spare_events, _stream: stream }
    }

    /// Keeps `stream` for reuse, or releases it once the runtime's work on it has finished.
    pub(crate) fn close_stream(self: &Arc<Self>, stream: OpenStream) {
        let (timeline, index) = (self.timeline(stream.index), stream.index);
        if std::mem::take(&mut timeline.events.lock().is_shared) && !stream.is_adopted {
            timeline.advance();
        }
        let mut all = self.cold.streams.spare.lock();
        let spares = all.entry(stream.priority).or_default();
        if !stream.is_adopted && spares.len() < MAX_SPARE {
            return spares.push_back(stream);
        }
        drop(all);
        self.release(self.end(index).into(), stream, Urgency::WhenFound);
    }

    pub(crate) fn handle(&self, stream: StreamIndex) -> StreamHandle {
        self.timeline(stream).handle()
    }

    /// The driver's object for `stream`, on which anyone may queue work from now on.
    pub(crate) fn share(&self, stream: StreamIndex) -> Result<RawHandle> {
        let locked = self.lock(stream);
        // SAFETY: the stream is live, and this thread has it.
        let raw = self.driver.call(|b| unsafe { b.device().raw_stream(locked.handle()) })?;
        locked.timeline.events.lock().is_shared = true;
        Ok(raw)
    }

    /// A new point that covers all that anyone has queued on `stream`, which is open. It calls no
    /// backend and does not take the stream, so it can be done anywhere.
    pub(crate) fn unseen_work(&self, stream: StreamIndex) -> SyncPoint {
        self.timeline(stream).advance()
    }

    /// Like [`end`](Self::end), but it covers other libraries' work if the stream is shared.
    pub(crate) fn end_with_unseen(&self, stream: StreamIndex) -> SyncPoint {
        let timeline = self.timeline(stream);
        // The lock keeps a new point off a stream that is being closed.
        let events = timeline.events.lock();
        if events.is_shared { timeline.advance() } else { self.end(stream) }
    }

    /// The streams that can have unfinished work.
    fn serving(&self) -> Vec<StreamIndex> {
        self.cold.streams.table.lock().serving.iter().copied().collect()
    }

    /// All the work that is not known to be complete, other libraries' included.
    pub(crate) fn unfinished(&self) -> VectorClock {
        let ends = self.serving().into_iter().map(|stream| self.end_with_unseen(stream));
        ends.filter(|&end| !self.is_complete(end)).collect()
    }

    /// Whether the runtime's work has finished on every stream that `counts`, as far as the backend
    /// tells without blocking.
    pub(crate) fn is_idle(&self, counts: impl Fn(StreamIndex) -> bool) -> Result<bool> {
        for stream in self.serving().into_iter().filter(|&stream| counts(stream)) {
            if self.poll(self.end(stream))? == EventStatus::Pending {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
