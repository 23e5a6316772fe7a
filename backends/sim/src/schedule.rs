//! Streams, their queues, and the choice of what runs next.

use crate::clock::{ClockSlot, Owner, SyncPoint, VectorClock};
use crate::command::OwnedCommand;
use crate::error::{Checked, require};
use crate::table::Table;
use crate::task::Task;
use crate::timeline::Time;
use crate::{Seed, raw};
use gangway_core::StreamHandle;
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::sync::Weak;

/// A real driver's queues are bounded too. Past either bound, submitting runs older work.
const MAX_QUEUED_TASKS: usize = 1024;
const MAX_WATCHED_BYTES: usize = 64 << 20;

#[derive(Debug)]
pub(crate) enum Work {
    /// A command, or a graph's nodes up to its next event or its end, in the order that they will
    /// run.
    Tasks(Vec<Task>),
    /// Stops the stream for as long as the [`Hold`](crate::Hold) that owns this `Arc` lives.
    Hold(Weak<()>),
    /// Work that is checked as it runs, because it does not declare its memory.
    Raw(Box<raw::Job>),
}

impl Work {
    pub(crate) fn tasks(&self) -> &[Task] {
        match self {
            Self::Tasks(tasks) => tasks,
            Self::Hold(_) | Self::Raw(_) => &[],
        }
    }

    fn task_count(&self) -> usize {
        if let Self::Raw(_) = self { 1 } else { self.tasks().len() }
    }

    fn watched_bytes(&self) -> usize {
        if let Self::Raw(job) = self {
            return job.held_bytes();
        }
        self.tasks().iter().flat_map(|task| &task.watches).map(|watch| watch.size()).sum()
    }
}

#[derive(Debug)]
struct Queued {
    point: SyncPoint,
    /// All that must run first, its own stream's earlier work included.
    after: VectorClock,
    work: Work,
}

/// A native capture of foreign work.
#[derive(Debug, Default)]
pub(crate) struct Capture {
    pub(crate) commands: Vec<OwnedCommand>,
    /// The first call that a capture forbids.
    pub(crate) ruined_by: Option<&'static str>,
}

#[derive(Debug)]
pub(crate) struct Stream {
    slot: ClockSlot,
    /// What the next work will be ordered after.
    pub(crate) clock: VectorClock,
    /// When the last work ends on the timeline.
    pub(crate) time: Time,
    pub(crate) capture: Option<Capture>,
    /// Holds for launches, each with the number of the event node that it follows.
    pub(crate) graph_holds: Vec<(usize, Weak<()>)>,
    /// The last work that was not a hold.
    last_task: Option<SyncPoint>,
    queue: VecDeque<Queued>,
}

#[derive(Debug)]
pub(crate) struct Schedule {
    pub(crate) streams: Table<Stream>,
    /// The work that has run.
    pub(crate) done: VectorClock,
    /// The work that the host has been told is over. All later work is ordered after it.
    pub(crate) host: VectorClock,
    /// How many threads are running work.
    pub(crate) running: usize,
    pub(crate) rng: fastrand::Rng,
    next_slot: ClockSlot,
    free_slots: Vec<ClockSlot>,
    queued_tasks: usize,
    watched_bytes: usize,
}

impl Schedule {
    pub(crate) fn new(seed: Seed, owner: Owner) -> Self {
        Self {
            streams: Table::new("stream"),
            done: VectorClock::default(),
            host: VectorClock::default(),
            running: 0,
            rng: fastrand::Rng::with_seed(seed.0),
            next_slot: owner.first_slot(),
            free_slots: Vec::new(),
            queued_tasks: 0,
            watched_bytes: 0,
        }
    }

    pub(crate) fn create_stream(&mut self) -> StreamHandle {
        // Clock slots are reused, so a clock is no longer than the most streams ever alive at once.
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.next_slot += 1;
            self.next_slot - 1
        });
        let mut clock = VectorClock::default();
        clock.insert(SyncPoint { slot, count: self.done.count(slot) });
        let (queue, time) = (VecDeque::new(), Time::ZERO);
        let stream = Stream {
            slot,
            clock,
            time,
            capture: None,
            graph_holds: Vec::new(),
            last_task: None,
            queue,
        };
        StreamHandle::from_word(self.streams.insert(stream))
    }

    /// Frees the clock slot of a stream that has been taken out of the table.
    pub(crate) fn retire(&mut self, stream: &Stream) -> Checked {
        require!(
            stream.last_task.is_none_or(|point| self.host.contains(point)),
            "a stream is destroyed before its work is known to be over"
        );
        // Only holds can still be queued, and they are dropped with the stream.
        self.done.insert(SyncPoint { slot: stream.slot, count: stream.clock.count(stream.slot) });
        self.free_slots.push(stream.slot);
        Ok(())
    }

    /// The sync point that the next work on `stream` will have.
    pub(crate) fn next_point(&self, stream: StreamHandle) -> Checked<SyncPoint> {
        let Stream { slot, clock, .. } = self.streams.get(stream.word())?;
        Ok(SyncPoint { slot: *slot, count: clock.count(*slot) + 1 })
    }

    pub(crate) fn push(&mut self, stream: StreamHandle, work: Work) -> Checked {
        let point = self.next_point(stream)?;
        let stream = self.streams.get_mut(stream.word())?;
        self.queued_tasks += work.task_count();
        self.watched_bytes += work.watched_bytes();
        if !matches!(work, Work::Hold(_)) {
            stream.last_task = Some(point);
        }
        stream.queue.push_back(Queued { point, after: stream.clock.clone(), work });
        stream.clock.insert(point);
        Ok(())
    }

    /// Queues the holds that follow a launch's event node of this `number`.
    pub(crate) fn hold_after_graph_event(
        &mut self,
        stream: StreamHandle,
        number: usize,
    ) -> Checked {
        let holds = &mut self.streams.get_mut(stream.word())?.graph_holds;
        holds.retain(|(_, holder)| holder.strong_count() > 0);
        let mut due = holds.clone().into_iter().filter(|&(after, _)| after == number);
        due.try_for_each(|(_, holder)| self.push(stream, Work::Hold(holder)))
    }

    pub(crate) fn is_crowded(&self) -> bool {
        self.queued_tasks > MAX_QUEUED_TASKS || self.watched_bytes > MAX_WATCHED_BYTES
    }

    /// Picks at random a stream whose first queued work is ready, and takes that work.
    pub(crate) fn take_ready(&mut self) -> Option<(SyncPoint, Work)> {
        let is_ready = |first: &Queued| match &first.work {
            Work::Hold(holder) if holder.strong_count() > 0 => false,
            _ => self.done.covers(&first.after),
        };
        let ready = self.streams.iter().filter(|(_, s)| s.queue.front().is_some_and(is_ready));
        let ready: SmallVec<[usize; 8]> = ready.map(|(number, _)| number).collect();
        // Drawn as a `u32`, so that a seed means the same on every word size.
        let chosen = ready.get(self.rng.u32(..ready.len().max(1) as u32) as usize)?;
        let Queued { point, work, .. } = self.streams.get_mut(*chosen).ok()?.queue.pop_front()?;
        self.queued_tasks -= work.task_count();
        self.watched_bytes -= work.watched_bytes();
        Some((point, work))
    }
}
