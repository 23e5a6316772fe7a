//! Events, and a stream's wait for one.

use crate::call::Call;
use crate::capture::Membership;
use crate::context::Context;
use crate::ffi::{Out, exports};
use crate::handle::{Handle, Object};
use crate::status::{Result, Status, ensure, valid};
use crate::stream::Stream;
use crate::work::Work;
use gangway_core::StreamHandle;
use gangway_sim::raw::{Label, Mark};
use std::time::Instant;

const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;
const ALL_FLAGS: u32 = 7;
/// In a capture, this flag makes a node of a record or a wait, where it would make edges.
const EXTERNAL: u32 = 1;

pub(crate) struct Event {
    pub(crate) context: Handle<Context>,
    is_timed: bool,
    last: Record,
    pub(crate) label: Label,
}

#[derive(Clone)]
enum Record {
    Never,
    /// The work before it, and when the host recorded it.
    After(Mark, Instant),
    Captured(Membership),
}

impl Object for Event {
    const NOUN: &str = "event";
    const MISSING: Status = Status::INVALID_HANDLE;
}

impl Call {
    pub(crate) fn record_on(&mut self, queue: StreamHandle, event: Handle<Event>) -> Result {
        let record = Record::After(self.system.mark(queue), Instant::now());
        self.events.get_mut(event).map(|event| event.last = record)
    }

    pub(crate) fn wait_on(&mut self, queue: StreamHandle, event: Handle<Event>) -> Result {
        self.work_before(event).map(|work| self.system.wait(queue, &work))
    }

    /// The work that an event stands for outside any capture.
    fn work_before(&mut self, event: Handle<Event>) -> Result<Mark> {
        match self.events.get(event)?.last.clone() {
            Record::Never => Ok(Mark::default()),
            Record::After(work, _) => Ok(work),
            Record::Captured(Membership { capture, .. }) => {
                valid(self.captures.get(capture).is_ok())?;
                Err(self.ruin([capture], Status::CAPTURED_EVENT))
            }
        }
    }

    fn awaited_event(&mut self, event: Handle<Event>) -> Result<Mark> {
        let work = self.work_before(event)?;
        self.refuse_during_capture().map(|()| work)
    }

    fn record(&mut self, event: Handle<Event>, stream: Handle<Stream>, flags: u32) -> Result {
        let stream = self.stream(stream)?;
        valid(flags <= EXTERNAL)?;
        ensure(
            self.events.get(event)?.context == self.context_of(stream)?,
            Status::INVALID_HANDLE,
        )?;
        match (self.membership(stream)?, flags) {
            (None, EXTERNAL) => Err(Status::ILLEGAL_STATE.into()),
            (None, _) | (Some(_), EXTERNAL) => self.enqueue(stream, Work::Record(event)),
            (Some(member), _) => {
                self.events.get_mut(event).map(|it| it.last = Record::Captured(member))
            }
        }
    }

    fn elapsed(&mut self, out: Out<f32>, events: [Handle<Event>; 2]) -> Result {
        ensure(!out.is_null(), Status::INVALID_HANDLE)?;
        let mut times = Vec::new();
        for event in events {
            let work = self.work_before(event)?;
            match self.events.get(event)? {
                Event { is_timed: true, last: Record::After(_, time), .. } => {
                    times.push((work, *time))
                }
                _ => return Err(Status::INVALID_HANDLE.into()),
            }
        }
        times.iter().try_for_each(|(work, _)| self.query(work))?;
        let (start, end) = (times[0].1, times[1].1);
        out.set(((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1000.0)
    }
}

exports!(
    fn cuEventCreate(call: &mut Call, made: Out<Handle<Event>>, flags: u32) -> Result {
        let (context, is_timed) = (call.context()?, flags & DISABLE_TIMING == 0);
        made.check().and(valid(flags <= ALL_FLAGS && !(is_timed && flags & INTERPROCESS != 0)))?;
        let event = Event { context, is_timed, last: Record::Never, label: call.label() };
        made.set(call.events.insert(event))
    }

    fn cuEventDestroy_v2(call: &mut Call, event: Handle<Event>) -> Result {
        call.events.remove(event).map(drop)
    }

    fn cuEventRecord(call: &mut Call, event: Handle<Event>, stream: Handle<Stream>) -> Result {
        call.record(event, stream, 0)
    }

    fn cuEventRecordWithFlags(
        call: &mut Call,
        event: Handle<Event>,
        stream: Handle<Stream>,
        flags: u32,
    ) -> Result {
        call.record(event, stream, flags)
    }

    fn cuEventQuery(call: &mut Call, event: Handle<Event>) -> Result {
        call.awaited_event(event).and_then(|work| call.query(&work))
    }

    fn cuEventSynchronize(call: &mut Call, event: Handle<Event>) -> Result {
        call.awaited_event(event).and_then(|work| call.synchronize(&work))
    }

    fn cuEventElapsedTime(
        call: &mut Call,
        out: Out<f32>,
        start: Handle<Event>,
        end: Handle<Event>,
    ) -> Result {
        call.elapsed(out, [start, end])
    }

    fn cuEventElapsedTime_v2(
        call: &mut Call,
        out: Out<f32>,
        start: Handle<Event>,
        end: Handle<Event>,
    ) -> Result {
        call.elapsed(out, [start, end])
    }

    fn cuStreamWaitEvent(
        call: &mut Call,
        stream: Handle<Stream>,
        event: Handle<Event>,
        flags: u32,
    ) -> Result {
        let stream = call.stream(stream)?;
        valid(flags <= EXTERNAL)?;
        match (call.events.get(event)?.last.clone(), call.membership(stream)?, flags) {
            (_, None, EXTERNAL) => Err(Status::ILLEGAL_STATE.into()),
            (_, Some(_), EXTERNAL) => call.enqueue(stream, Work::Wait(event)),
            (Record::Captured(recorded), ..) => call.join_capture(stream, recorded),
            (_, None, _) => call.enqueue(stream, Work::Wait(event)),
            (Record::Never, Some(_), _) => Ok(()),
            (Record::After(..), Some(member), _) => {
                Err(call.ruin([member.capture], Status::STREAM_CAPTURE_ISOLATION))
            }
        }
    }
);
