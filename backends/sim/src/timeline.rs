//! When work would have run on a real device, in the trace format that Perfetto opens.
//!
//! Times come from a simple model of costs and from the order that the program set, not from the
//! order in which the simulator ran the work.

use crate::clock::ClockSlot;
use crate::command::{Action, Name, Operation};
use crate::task::Task;
use gangway_core::{StreamHandle, sort};
use serde_json::{Value, json};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

/// Simulated time since the device was opened.
pub(crate) type Time = Duration;

const MAX_SPANS: usize = 100_000;
const SUBMIT_COST: Time = Time::from_micros(2);
const START_COST: Time = Time::from_micros(3);
const LINK_BYTES_PER_NANOSECOND: usize = 25;
const DEVICE_BYTES_PER_NANOSECOND: usize = 500;

/// A row of the timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Track {
    Host,
    /// A stream, and one branch of the graphs that run on it.
    Stream(StreamHandle, ClockSlot),
}

#[derive(Clone, Debug)]
enum Activity {
    Work { operation: Arc<Operation>, bytes: usize },
    WaitFor(StreamHandle),
}

#[derive(Clone, Debug)]
struct Span {
    track: Track,
    time: Range<Time>,
    activity: Activity,
}

#[derive(Debug)]
pub(crate) struct Timeline {
    host_time: Time,
    spans: Option<VecDeque<Span>>,
}

impl Timeline {
    pub(crate) fn new(keep_spans: bool) -> Self {
        Self { host_time: Time::ZERO, spans: keep_spans.then(VecDeque::new) }
    }

    pub(crate) fn host_time(&self) -> Time {
        self.host_time
    }

    /// Charges the host for a submission, and says when the device gets it.
    pub(crate) fn submit(&mut self) -> Time {
        self.host_time += SUBMIT_COST;
        self.host_time
    }

    /// Places `task` at `start`, and says when it ends.
    pub(crate) fn work(
        &mut self,
        stream: StreamHandle,
        branch: ClockSlot,
        start: Time,
        task: &Task,
    ) -> Time {
        let lengths = task.buffers.iter().map(|buffer| buffer.bytes.len());
        let bytes = match task.action {
            Action::Launch { .. } if task.holes.is_empty() => lengths.sum(),
            Action::Launch { .. } => {
                let pieces = task.buffers.iter().flat_map(|buffer| task.holes.around(buffer));
                pieces.map(|piece| piece.bytes.len()).sum()
            }
            Action::Copies(_) => lengths.skip(1).step_by(2).sum(),
            _ => lengths.max().unwrap_or(0),
        };
        let crosses = task.buffers.iter().any(|buffer| buffer.memory.is_host());
        let speed = if crosses { LINK_BYTES_PER_NANOSECOND } else { DEVICE_BYTES_PER_NANOSECOND };
        let end = start + START_COST + Time::from_nanos((bytes / speed) as u64);
        let activity = Activity::Work { operation: task.operation.clone(), bytes };
        self.add(Track::Stream(stream, branch), start..end, activity);
        end
    }

    pub(crate) fn stream_waits(
        &mut self,
        stream: StreamHandle,
        on: StreamHandle,
        time: Range<Time>,
    ) {
        let start = time.start.max(self.host_time);
        self.add(Track::Stream(stream, 0), start..time.end, Activity::WaitFor(on));
    }

    pub(crate) fn host_waits(&mut self, on: StreamHandle, until: Time) {
        self.add(Track::Host, self.host_time..until, Activity::WaitFor(on));
        self.host_time = self.host_time.max(until);
    }

    /// The trace, if spans are kept.
    pub(crate) fn to_json(&self, device: &str) -> Option<Value> {
        let spans = self.spans.as_ref()?;
        let mut tracks: Vec<_> = spans.iter().map(|span| span.track).collect();
        sort::by(&mut tracks, Ord::cmp);
        tracks.dedup();
        let thread = |track: Track| tracks.partition_point(|&other| other <= track);
        let name = |what: &str, thread: usize, name: &str| json!({ "ph": "M", "name": what, "pid": 1, "tid": thread, "args": { "name": name } });
        let mut events = vec![name("process_name", 1, device)];
        events
            .extend(tracks.iter().map(|&track| name("thread_name", thread(track), &track.name())));
        events.extend(spans.iter().map(|span| span.to_json(thread(span.track))));
        Some(json!({ "displayTimeUnit": "ns", "traceEvents": events }))
    }

    fn add(&mut self, track: Track, time: Range<Time>, activity: Activity) {
        if let Some(spans) = &mut self.spans
            && !time.is_empty()
        {
            if spans.len() == MAX_SPANS {
                spans.pop_front();
            }
            spans.push_back(Span { track, time, activity });
        }
    }
}

impl Track {
    fn name(self) -> String {
        match self {
            Self::Host => "host".into(),
            Self::Stream(stream, 0) => format!("stream {}", stream.word()),
            Self::Stream(stream, branch) => format!("stream {}, branch {branch}", stream.word()),
        }
    }
}

impl Span {
    fn to_json(&self, thread: usize) -> Value {
        let (category, name, args) = match &self.activity {
            Activity::WaitFor(on) => ("wait", format!("wait for stream {}", on.word()), json!({})),
            Activity::Work { operation, bytes } => {
                let name = match &operation.name {
                    Name::Copy => "copy",
                    Name::Fill => "fill",
                    Name::Kernel(name) => name,
                    Name::Raw(_) => "raw work",
                };
                ("work", name.into(), json!({ "bytes": bytes, "at": operation.origin.to_string() }))
            }
        };
        let micros = |time: Time| time.as_nanos() as f64 / 1000.0;
        let (start, length) = (micros(self.time.start), micros(self.time.end - self.time.start));
        json!({
            "ph": "X", "cat": category, "name": name, "args": args,
            "pid": 1, "tid": thread, "ts": start, "dur": length,
        })
    }
}
