//! Stream capture, and the calls that it forbids.

use crate::call::Call;
use crate::context::Context;
use crate::ffi::{Out, exports};
use crate::graph::Graph;
use crate::handle::{Handle, Object};
use crate::status::{Failure, Result, Status, ensure, valid};
use crate::stream::{Kind, Stream};
use crate::thread::{self, ThreadId};
use crate::work::Work;

/// `CUstreamCaptureMode`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Mode(u32);

impl Mode {
    pub(crate) const GLOBAL: Self = Self(0);
    const RELAXED: Self = Self(2);
}

pub(crate) struct Capture {
    origin: Handle<Stream>,
    mode: Mode,
    thread: ThreadId,
    graph: Handle<Graph>,
    is_ruined: bool,
}

impl Object for Capture {
    const NOUN: &str = "capture";
    const MISSING: Status = Status::ILLEGAL_STATE;
}

/// Where a stream or an event stands in a capture.
#[derive(Clone)]
pub(crate) struct Membership {
    pub(crate) capture: Handle<Capture>,
    /// The nodes that the next one follows.
    after: Vec<usize>,
}

impl Call {
    /// Ruins these captures, and gives the failure of the call that did.
    pub(crate) fn ruin(
        &mut self,
        captures: impl IntoIterator<Item = Handle<Capture>>,
        status: Status,
    ) -> Failure {
        for capture in captures {
            _ = self.captures.get_mut(capture).map(|capture| capture.is_ruined = true);
        }
        status.into()
    }

    fn ruin_any(&mut self, captures: Vec<Handle<Capture>>, status: Status) -> Result {
        if captures.is_empty() { Ok(()) } else { Err(self.ruin(captures, status)) }
    }

    fn captures_of(&self, wanted: impl Fn(&Stream) -> bool) -> Vec<Handle<Capture>> {
        let streams = self.streams.values().filter(|stream| wanted(stream));
        streams.filter_map(|stream| Some(stream.capture.as_ref()?.capture)).collect()
    }

    /// For a call that could wait for the device. The thread's mode and each capture's say whether
    /// it is allowed.
    pub(crate) fn refuse_during_capture(&mut self) -> Result {
        let (id, mode) = thread::with(|thread| (thread.id, thread.capture_mode));
        let disturbed = self.captures.find(|capture| {
            let is_own = capture.thread == id && capture.mode != Mode::RELAXED;
            mode != Mode::RELAXED
                && (is_own || (mode, capture.mode) == (Mode::GLOBAL, Mode::GLOBAL))
        });
        self.ruin_any(disturbed, Status::STREAM_CAPTURE_UNSUPPORTED)
    }

    /// For a wait for a whole context, which no mode allows.
    pub(crate) fn ruin_captures_in(&mut self, context: Handle<Context>) -> Result {
        let disturbed = self.captures_of(|stream| stream.context == context);
        self.ruin_any(disturbed, Status::STREAM_CAPTURE_UNSUPPORTED)
    }

    /// The captures that work on `stream` would have to wait for, if it is the default stream.
    fn implicit_captures(&self, stream: Handle<Stream>) -> Result<Vec<Handle<Capture>>> {
        let &Stream { context, kind, .. } = self.streams.get(stream)?;
        Ok(match kind {
            Kind::Legacy => self.captures_of(|it| it.context == context && it.is_blocking()),
            _ => Vec::new(),
        })
    }

    /// For a use of a stream that cannot be captured.
    pub(crate) fn refuse_if_captured(&mut self, stream: Handle<Stream>) -> Result {
        let own = Vec::from_iter(self.streams.get(stream)?.capture.as_ref().map(|it| it.capture));
        self.ruin_any(own, Status::STREAM_CAPTURE_UNSUPPORTED)?;
        self.ruin_any(self.implicit_captures(stream)?, Status::STREAM_CAPTURE_IMPLICIT)
    }

    /// Where a stream stands in its capture, if it has one. A ruined capture is an error.
    pub(crate) fn membership(&self, stream: Handle<Stream>) -> Result<Option<Membership>> {
        let Some(member) = &self.streams.get(stream)?.capture else { return Ok(None) };
        ensure(!self.captures.get(member.capture)?.is_ruined, Status::STREAM_CAPTURE_INVALIDATED)?;
        Ok(Some(member.clone()))
    }

    pub(crate) fn capture_work(
        &mut self,
        stream: Handle<Stream>,
        member: Membership,
        work: Work,
    ) -> Result {
        let graph = self.captures.get(member.capture)?.graph;
        let after = vec![self.add_node(graph, member.after, work)?];
        self.streams
            .get_mut(stream)
            .map(|stream| stream.capture = Some(Membership { after, ..member }))
    }

    /// Makes a stream wait for an event that was `recorded` in a capture.
    pub(crate) fn join_capture(
        &mut self,
        stream: Handle<Stream>,
        mut recorded: Membership,
    ) -> Result {
        let capture = recorded.capture;
        let Ok(&Capture { is_ruined, .. }) = self.captures.get(capture) else {
            let own = self.membership(stream)?.map(|member| member.capture);
            return Err(self.ruin(own, Status::INVALID_VALUE));
        };
        ensure(!is_ruined, Status::STREAM_CAPTURE_INVALIDATED)?;
        if self.streams.get(stream)?.kind == Kind::Legacy {
            return Err(self.ruin([capture], Status::STREAM_CAPTURE_IMPLICIT));
        }
        if let Some(own) = self.membership(stream)? {
            if own.capture != capture {
                return Err(self.ruin([own.capture, capture], Status::STREAM_CAPTURE_MERGE));
            }
            recorded.after.retain(|node| !own.after.contains(node));
            recorded.after.splice(..0, own.after);
        }
        self.streams.get_mut(stream).map(|stream| stream.capture = Some(recorded))
    }

    /// Frees all the streams of a capture.
    fn close(&mut self, capture: Handle<Capture>) -> Result<Capture> {
        for stream in self.streams.values_mut() {
            stream.capture.take_if(|member| member.capture == capture);
        }
        self.captures.remove(capture)
    }

    /// Ends the capture that began on a stream which is being destroyed.
    pub(crate) fn abandon_capture_of(&mut self, stream: Handle<Stream>) -> Result {
        self.captures.find(|capture| capture.origin == stream).into_iter().try_for_each(|capture| {
            self.close(capture).and_then(|capture| self.destroy_graph(capture.graph))
        })
    }
}

exports!(
    fn cuStreamBeginCapture_v2(call: &mut Call, stream: Handle<Stream>, mode: Mode) -> Result {
        let origin = call.stream(stream)?;
        valid(mode.0 <= Mode::RELAXED.0)?;
        let Stream { kind, capture, .. } = call.streams.get(origin)?;
        ensure(*kind != Kind::Legacy, Status::STREAM_CAPTURE_UNSUPPORTED)?;
        ensure(capture.is_none(), Status::ILLEGAL_STATE)?;
        let (graph, thread) = (call.create_graph(), thread::id());
        let capture =
            call.captures.insert(Capture { origin, mode, thread, graph, is_ruined: false });
        let member = Membership { capture, after: Vec::new() };
        call.streams.get_mut(origin).map(|stream| stream.capture = Some(member))
    }

    fn cuStreamEndCapture(
        call: &mut Call,
        stream: Handle<Stream>,
        made: Out<Handle<Graph>>,
    ) -> Result {
        let stream = call.stream(stream)?;
        made.set_if_wanted(Handle::NULL);
        let member = call.streams.get(stream)?.capture.clone().ok_or(Status::ILLEGAL_STATE)?;
        if call.captures.get(member.capture)?.origin != stream {
            return Err(call.ruin([member.capture], Status::STREAM_CAPTURE_UNMATCHED));
        }
        let Capture { mode, thread, graph, is_ruined, .. } = call.close(member.capture)?;
        let is_joined = call.graphs.get(graph)?.leaves().all(|leaf| member.after.contains(&leaf));
        ensure(mode == Mode::RELAXED || thread == thread::id(), Status::STREAM_CAPTURE_WRONG_THREAD)
            .and(ensure(!is_ruined, Status::STREAM_CAPTURE_INVALIDATED))
            .and(ensure(is_joined, Status::STREAM_CAPTURE_UNJOINED))
            .and_then(|()| made.set(graph))
            .or_else(|failure| call.destroy_graph(graph).and(Err(failure)))
    }

    /// The state is 0 outside a capture, 1 in one, and 2 in a ruined one.
    fn cuStreamIsCapturing(call: &mut Call, stream: Handle<Stream>, state: Out<u32>) -> Result {
        let stream = call.stream(stream)?;
        ensure(call.implicit_captures(stream)?.is_empty(), Status::STREAM_CAPTURE_IMPLICIT)?;
        state.set(call.membership(stream).map_or(2, |member| member.is_some().into()))
    }

    fn cuThreadExchangeStreamCaptureMode(_: &mut Call, mode: Out<Mode>) -> Result {
        let new = mode.get()?;
        valid(new.0 <= Mode::RELAXED.0)?;
        mode.set(thread::with(|thread| std::mem::replace(&mut thread.capture_mode, new)))
    }
);
