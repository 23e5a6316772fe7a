//! Streams, and the public verbs that each build one piece of work.

mod arguments;
mod arithmetic;
mod event;
mod fill;
mod foreign;
mod launch;
mod operand;

pub use event::{Event, EventFuture};
pub use operand::Operand;

use crate::context::{Context, Effect};
use crate::driver::ForkSafe;
use crate::pool::{PoolKind, Reuse};
use crate::refuse;
use crate::storage::{Backing, Deferred, Storage};
use crate::tensor::{Shape, Tensor};
use crate::work::{Op, Pair, Queue};
use gangway_core::{Capability, DType, EventStatus, Origin, Result, StreamHandle, StreamPriority};
use std::fmt;
use std::sync::Arc;

/// A queue of work on one device. Clones are the same stream.
///
/// Calls return as soon as the work is queued. Work on different streams runs side by side, except
/// where it touches the same bytes: the runtime then orders it as it was submitted. While a
/// [`Graph`](crate::Graph) is capturing the stream, work is recorded and not run.
///
/// ```
/// # let ctx = gangway::open("sim")?;
/// let (first, second) = (ctx.stream()?, ctx.stream()?);
/// let x = first.upload([3], &[1, 2, 3])?;
/// let y = second.mul(&x, 10)?; // waits for the upload
/// first.zero(&x)?; // waits for the product
/// assert_eq!(y.to_vec::<i32>()?, [10, 20, 30]);
/// # Ok::<(), gangway::Error>(())
/// ```
#[derive(Clone)]
pub struct Stream(pub(crate) Arc<ForkSafe<Queue>>);

impl Context {
    /// A new stream.
    pub fn stream(&self) -> Result<Stream> {
        Ok(Stream(Queue::new(self, self.tracker().open_stream()?)))
    }

    /// A new stream whose work the device starts before, or after, that of other streams. This is a
    /// hint that changes no result, so without [`StreamPriorities`](Capability::StreamPriorities)
    /// the stream is an ordinary one, as its [`priority`](Stream::priority) says.
    pub fn stream_with_priority(&self, priority: StreamPriority) -> Result<Stream> {
        if !self.supports(Capability::StreamPriorities) {
            return self.stream();
        }
        Ok(Stream(Queue::new(self, self.tracker().open_stream_with(priority)?)))
    }
}

impl Stream {
    /// The context that it belongs to.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The backend's name for this stream, for tools of that backend, such as the simulator's hold.
    pub fn handle(&self) -> StreamHandle {
        self.context().tracker().handle(self.0.index)
    }

    /// The priority that the backend was asked for. An adopted stream counts as normal.
    pub fn priority(&self) -> StreamPriority {
        self.0.priority()
    }

    /// Whether this thread's work on the stream is being recorded.
    pub fn is_capturing(&self) -> bool {
        self.0.recorder().is_some()
    }

    /// Waits for all the work on this stream.
    pub fn synchronize(&self) -> Result<()> {
        let context = self.context();
        context.check("synchronize", Effect::Blocks)?;
        context.tracker().wait(context.tracker().end_with_unseen(self.0.index))?;
        context.tracker().collect();
        Ok(())
    }

    /// Whether all the work that this stream was given has finished. It does not block.
    ///
    /// To cover what another library has queued on a shared stream too, query an
    /// [event](Self::record_event).
    pub fn query(&self) -> Result<EventStatus> {
        let context = self.context();
        context.check("query", Effect::Blocks)?;
        context.tracker().poll(context.tracker().end(self.0.index))
    }

    /// A device tensor with unspecified contents. It can take memory that this stream's queued work
    /// is still using, and in a capture it is scratch unless it outlives the capture.
    #[track_caller]
    pub fn empty(&self, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        let (context, shape, origin) = (self.context(), shape.into(), Origin::caller());
        if !self.is_capturing() {
            let reuse = Reuse::Behind(self.0.index);
            return context.allocate(PoolKind::Device, shape, dtype, reuse, origin);
        }
        self.deferred(shape, dtype, origin)
    }

    /// A device tensor that gets its memory when the capture ends.
    pub(crate) fn deferred(&self, shape: Shape, dtype: DType, origin: Origin) -> Result<Tensor> {
        let context = self.context();
        context.driver().check()?;
        let deferred = Deferred { block: Default::default(), origin };
        let (len, backing) = (shape.byte_len(dtype)?, Backing::Deferred(Box::new(deferred)));
        Ok(Tensor::whole(Storage::new(Some(context), len, backing, None), shape, dtype))
    }

    /// A device tensor of zeros.
    #[track_caller]
    pub fn zeros(&self, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        let tensor = self.empty(shape, dtype)?;
        self.zero(&tensor)?;
        Ok(tensor)
    }

    /// Copies between tensors that the device reaches.
    pub(crate) fn copy_direct(&self, to: &Tensor, from: &Tensor, origin: Origin) -> Result<()> {
        to.check_like(from, "copy")?;
        to.check_apart(from)?;
        if to.is_empty() {
            return self.context().driver().check();
        }
        // SAFETY: the ends are equally long, apart and not empty.
        unsafe { self.0.submit(&Op::Copy(Pair { to, from }), None, origin) }
    }

    /// Refuses a `call` that a capture cannot record, and says what to do `instead`.
    pub(crate) fn check_not_capturing(&self, call: &str, instead: impl fmt::Display) -> Result<()> {
        if self.is_capturing() {
            refuse!(Capturing, "`{call}` cannot be captured: {instead}");
        }
        Ok(())
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({} on {})", self.0.index.0, self.context().info())
    }
}
