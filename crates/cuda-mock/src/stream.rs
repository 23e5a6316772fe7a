//! Streams, and the order between the default stream and the blocking ones.

use crate::Version;
use crate::call::Call;
use crate::capture::Membership;
use crate::context::Context;
use crate::ffi::{Out, exports};
use crate::handle::{Handle, Object};
use crate::status::{Result, Status, valid};
use crate::thread::{self, ThreadId};
use gangway_core::StreamHandle;
use gangway_sim::raw::{Label, Mark};

const NON_BLOCKING: u32 = 1;
const GREATEST_PRIORITY: i32 = -5;
const LEAST_PRIORITY: i32 = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The context's default stream.
    Legacy,
    /// A thread's own default stream, which is blocking.
    PerThread(ThreadId),
    Blocking,
    NonBlocking,
}

pub(crate) struct Stream {
    pub(crate) context: Handle<Context>,
    pub(crate) kind: Kind,
    pub(crate) queue: StreamHandle,
    pub(crate) capture: Option<Membership>,
    priority: i32,
    /// `None` for a default stream, which the program did not make.
    pub(crate) label: Option<Label>,
}

impl Object for Stream {
    const NOUN: &str = "stream";
    const MISSING: Status = Status::INVALID_HANDLE;
}

impl Stream {
    /// Whether its work and the default stream's wait for each other.
    pub(crate) fn is_blocking(&self) -> bool {
        matches!(self.kind, Kind::Blocking | Kind::PerThread(_))
    }
}

impl Call {
    /// The stream that a program means: 0, 1 and 2 name the current context's default streams.
    pub(crate) fn stream(&mut self, given: Handle<Stream>) -> Result<Handle<Stream>> {
        let kind = match given.word() {
            0 | 1 => Kind::Legacy,
            2 => Kind::PerThread(thread::id()),
            _ => return self.streams.get(given).map(|_| given),
        };
        let context = self.context()?;
        let found = self.streams.find(|stream| stream.context == context && stream.kind == kind);
        Ok(found.first().copied().unwrap_or_else(|| self.add_stream(context, kind, 0, None)))
    }

    /// The stream of a copy, a fill or a launch. Only from CUDA 13 on is a driver known to take such
    /// work from a thread that has no context.
    pub(crate) fn stream_for_work(&mut self, given: Handle<Stream>) -> Result<Handle<Stream>> {
        if self.settings.driver < Version(13, 0) {
            self.context()?;
        }
        self.stream(given)
    }

    pub(crate) fn context_of(&self, stream: Handle<Stream>) -> Result<Handle<Context>> {
        Ok(self.streams.get(stream)?.context)
    }

    fn add_stream(
        &mut self,
        context: Handle<Context>,
        kind: Kind,
        priority: i32,
        label: Option<Label>,
    ) -> Handle<Stream> {
        let queue = self.system.create_stream();
        self.streams.insert(Stream { context, kind, queue, capture: None, priority, label })
    }

    fn create_stream(&mut self, made: Out<Handle<Stream>>, flags: u32, priority: i32) -> Result {
        let context = self.context()?;
        made.check().and(valid(flags <= NON_BLOCKING))?;
        let kind = if flags == NON_BLOCKING { Kind::NonBlocking } else { Kind::Blocking };
        let priority = priority.clamp(GREATEST_PRIORITY, LEAST_PRIORITY);
        made.set(self.add_stream(context, kind, priority, Some(self.label())))
    }

    pub(crate) fn destroy_stream(&mut self, handle: Handle<Stream>) -> Result {
        self.abandon_capture_of(handle)?;
        let stream = self.streams.remove(handle)?;
        let work = self.system.mark(stream.queue);
        self.system.destroy_stream(stream.queue);
        let context = self.contexts.get_mut(stream.context)?;
        context.orphaned.join(&work);
        if stream.is_blocking() {
            context.orphaned_blocking.join(&work);
        }
        Ok(())
    }

    fn work_of(&self, mut work: Mark, wanted: impl Fn(&Stream) -> bool) -> Mark {
        let streams = self.streams.values().filter(|stream| wanted(stream));
        streams.for_each(|stream| work.join(&self.system.mark(stream.queue)));
        work
    }

    pub(crate) fn all_work(&self, context: Handle<Context>) -> Result<Mark> {
        let orphaned = self.contexts.get(context)?.orphaned.clone();
        Ok(self.work_of(orphaned, |stream| stream.context == context))
    }

    /// The queue of a stream that is not being captured, once that waits for the streams which the
    /// default stream's rules put first.
    pub(crate) fn queue(&mut self, stream: Handle<Stream>) -> Result<StreamHandle> {
        self.refuse_if_captured(stream)?;
        let &Stream { context, kind, queue, .. } = self.streams.get(stream)?;
        let earlier = match kind {
            Kind::NonBlocking => return Ok(queue),
            Kind::Legacy => {
                let orphaned = self.contexts.get(context)?.orphaned_blocking.clone();
                self.work_of(orphaned, |other| other.context == context && other.is_blocking())
            }
            Kind::Blocking | Kind::PerThread(_) => {
                self.work_of(Mark::default(), |it| it.context == context && it.kind == Kind::Legacy)
            }
        };
        self.system.wait(queue, &earlier);
        Ok(queue)
    }

    /// All that a host waits for when it waits for `stream`.
    pub(crate) fn queued_work(&mut self, stream: Handle<Stream>) -> Result<Mark> {
        self.queue(stream).map(|queue| self.system.mark(queue))
    }

    /// Has the host wait for a stream's work.
    pub(crate) fn wait_for(&mut self, stream: Handle<Stream>) -> Result {
        self.queued_work(stream).and_then(|work| self.synchronize(&work))
    }

    fn awaited_work(&mut self, given: Handle<Stream>) -> Result<Mark> {
        let stream = self.stream(given)?;
        let work = self.queued_work(stream)?;
        self.refuse_during_capture().map(|()| work)
    }

    /// A stream whose properties are asked for.
    fn described(&mut self, given: Handle<Stream>) -> Result<&Stream> {
        let stream = self.stream(given)?;
        if self.streams.get(stream)?.capture.is_some() {
            self.refuse_if_captured(stream)?;
        }
        self.streams.get(stream)
    }
}

exports!(
    fn cuStreamCreate(call: &mut Call, made: Out<Handle<Stream>>, flags: u32) -> Result {
        call.create_stream(made, flags, 0)
    }

    fn cuStreamCreateWithPriority(
        call: &mut Call,
        made: Out<Handle<Stream>>,
        flags: u32,
        priority: i32,
    ) -> Result {
        call.create_stream(made, flags, priority)
    }

    fn cuStreamDestroy_v2(call: &mut Call, stream: Handle<Stream>) -> Result {
        call.destroy_stream(stream)
    }

    fn cuStreamQuery(call: &mut Call, stream: Handle<Stream>) -> Result {
        call.awaited_work(stream).and_then(|work| call.query(&work))
    }

    fn cuStreamSynchronize(call: &mut Call, stream: Handle<Stream>) -> Result {
        call.awaited_work(stream).and_then(|work| call.synchronize(&work))
    }

    fn cuStreamGetCtx(
        call: &mut Call,
        stream: Handle<Stream>,
        context: Out<Handle<Context>>,
    ) -> Result {
        let stream = call.stream(stream)?;
        call.membership(stream)?;
        context.set(call.context_of(stream)?)
    }

    fn cuStreamGetFlags(call: &mut Call, stream: Handle<Stream>, flags: Out<u32>) -> Result {
        flags.set((call.described(stream)?.kind == Kind::NonBlocking).into())
    }

    fn cuStreamGetPriority(call: &mut Call, stream: Handle<Stream>, priority: Out<i32>) -> Result {
        priority.set(call.described(stream)?.priority)
    }

    fn cuCtxGetStreamPriorityRange(call: &mut Call, least: Out<i32>, greatest: Out<i32>) -> Result {
        call.context()?;
        least.set_if_wanted(LEAST_PRIORITY);
        greatest.set_if_wanted(GREATEST_PRIORITY);
        Ok(())
    }
);
