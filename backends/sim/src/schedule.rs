//! Streams, their queues, and the choice of what runs next.

use crate::Seed;
use crate::clock::{Clock, Lane, Tick};
use crate::command::Order;
use crate::error::{Checked, require};
use crate::table::Table;
use crate::task::Task;
use crate::timeline::Time;
use gangway_core::StreamHandle;
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::sync::Weak;

/// A real driver's queues are bounded too. Past either bound, submitting runs older work.
const MAX_QUEUED_TASKS: usize = 1024;
const MAX_WATCHED_BYTES: usize = 64 << 20;

#[derive(Debug)]
pub(crate) enum Work {
    /// A command or a graph's nodes, in the order that they will run.
    Tasks(Vec<Task>),
    /// Stops the stream for as long as someone holds the other end.
    Gate(Weak<()>),
}

impl Work {
    pub(crate) fn tasks(&self) -> &[Task] {
        match self {
            Self::Tasks(tasks) => tasks,
            Self::Gate(_) => &[],
        }
    }

    fn watched_bytes(&self) -> usize {
        self.tasks().iter().flat_map(|task| &task.watches).map(|watch| watch.size()).sum()
    }
}

#[derive(Debug)]
struct Queued {
    tick: Tick,
    /// All that must run first, its own stream's earlier work included.
    after: Clock,
    work: Work,
}

/// A native capture of foreign work.
#[derive(Debug, Default)]
pub(crate) struct Capture {
    pub(crate) orders: Vec<Order>,
    /// The first call that a capture forbids.
    pub(crate) ruined_by: Option<&'static str>,
}

#[derive(Debug)]
pub(crate) struct Stream {
    lane: Lane,
    /// What the next work will be ordered after.
    pub(crate) clock: Clock,
    /// When the last work ends on the timeline.
    pub(crate) time: Time,
    pub(crate) capture: Option<Capture>,
    /// The last work that was no gate.
    last_task: Option<Tick>,
    queue: VecDeque<Queued>,
}

#[derive(Debug)]
pub(crate) struct Schedule {
    pub(crate) streams: Table<Stream>,
    /// The work that has run.
    pub(crate) done: Clock,
    /// The work that the host has been told is over. All later work is ordered after it.
    pub(crate) host: Clock,
    /// How many threads are running work.
    pub(crate) running: usize,
    pub(crate) rng: fastrand::Rng,
    lanes: usize,
    free_lanes: Vec<Lane>,
    queued_tasks: usize,
    watched_bytes: usize,
}

impl Schedule {
    pub(crate) fn new(seed: Seed) -> Self {
        Self {
            streams: Table::new("stream"),
            done: Clock::default(),
            host: Clock::default(),
            running: 0,
            rng: fastrand::Rng::with_seed(seed.0),
            lanes: 0,
            free_lanes: Vec::new(),
            queued_tasks: 0,
            watched_bytes: 0,
        }
    }

    pub(crate) fn create_stream(&mut self) -> StreamHandle {
        // A lane outlives its stream, so clocks stay as short as the most streams alive at once.
        let lane = self.free_lanes.pop().unwrap_or_else(|| {
            self.lanes += 1;
            self.lanes - 1
        });
        let mut clock = Clock::default();
        clock.insert(Tick { lane, count: self.done.count(lane) });
        let (queue, time) = (VecDeque::new(), Time::ZERO);
        let stream = Stream { lane, clock, time, capture: None, last_task: None, queue };
        StreamHandle::from_word(self.streams.insert(stream))
    }

    /// Frees the lane of a stream that has been taken out of the table.
    pub(crate) fn retire(&mut self, stream: &Stream) -> Checked {
        require!(
            stream.last_task.is_none_or(|tick| self.host.contains(tick)),
            "a stream is destroyed before its work is known to be over"
        );
        // Only gates can be left, and they go with the stream.
        self.done.insert(Tick { lane: stream.lane, count: stream.clock.count(stream.lane) });
        self.free_lanes.push(stream.lane);
        Ok(())
    }

    /// The tick that the next work on `stream` will have.
    pub(crate) fn next_tick(&self, stream: StreamHandle) -> Checked<Tick> {
        let Stream { lane, clock, .. } = self.streams.get(stream.word())?;
        Ok(Tick { lane: *lane, count: clock.count(*lane) + 1 })
    }

    pub(crate) fn push(&mut self, stream: StreamHandle, work: Work) -> Checked {
        let tick = self.next_tick(stream)?;
        let stream = self.streams.get_mut(stream.word())?;
        self.queued_tasks += work.tasks().len();
        self.watched_bytes += work.watched_bytes();
        if let Work::Tasks(_) = work {
            stream.last_task = Some(tick);
        }
        stream.queue.push_back(Queued { tick, after: stream.clock.clone(), work });
        stream.clock.insert(tick);
        Ok(())
    }

    pub(crate) fn is_crowded(&self) -> bool {
        self.queued_tasks > MAX_QUEUED_TASKS || self.watched_bytes > MAX_WATCHED_BYTES
    }

    /// Takes the first work of a stream, drawn from those whose first work can run.
    pub(crate) fn take_ready(&mut self) -> Option<(Tick, Work)> {
        let is_ready = |first: &Queued| match &first.work {
            Work::Gate(holder) if holder.strong_count() > 0 => false,
            _ => self.done.covers(&first.after),
        };
        let ready = self.streams.iter().filter(|(_, s)| s.queue.front().is_some_and(is_ready));
        let ready: SmallVec<[usize; 8]> = ready.map(|(number, _)| number).collect();
        // Drawn as a `u32`, so that a seed means the same on every word size.
        let chosen = ready.get(self.rng.u32(..ready.len().max(1) as u32) as usize)?;
        let Queued { tick, work, .. } = self.streams.get_mut(*chosen).ok()?.queue.pop_front()?;
        self.queued_tasks -= work.tasks().len();
        self.watched_bytes -= work.watched_bytes();
        Some((tick, work))
    }
}
