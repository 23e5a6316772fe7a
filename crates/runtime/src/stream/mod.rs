//! Streams, and the operations that are queued on them.

mod action;
mod arithmetic;
mod copy;
mod event;
mod foreign;
mod kernel;

pub use event::{Event, EventFuture};
pub use foreign::{ForeignBuffer, ForeignCall, ForeignResult};
pub use kernel::{Kernel, Operand};

pub(crate) use action::{Action, Args, Input};
pub(crate) use kernel::Builtins;

use crate::context::Effect;
use crate::graph::Recorder;
use crate::memory::{Flavour, Reuse, Storage};
use crate::order::{AdoptedStream, StreamIndex};
use crate::{Context, Shape, Tensor};
use gangway_core::{DType, Origin, Result, StreamHandle};
use parking_lot::Mutex;
use std::fmt;
use std::sync::{Arc, Weak};

/// A queue of work on one device. Clones are the same stream.
///
/// Calls return as soon as the work is queued. Work on different streams runs side by side, except
/// where it touches the same storage: the runtime then orders it as it was submitted. While a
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
pub struct Stream(Arc<Inner>);

/// A handle that does not keep its stream open.
pub(crate) struct WeakStream(Weak<Inner>);

impl WeakStream {
    pub(crate) fn upgrade(&self) -> Option<Stream> {
        self.0.upgrade().map(Stream)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.0.strong_count() > 0
    }
}

struct Inner {
    index: StreamIndex,
    recorder: Mutex<Option<Arc<Recorder>>>,
    /// Set if it is another library's stream.
    adopted: Option<AdoptedStream>,
    context: Context,
}

impl Context {
    /// A new stream.
    pub fn stream(&self) -> Result<Stream> {
        Ok(Stream::new(self, self.0.order.open_stream()?, None))
    }
}

impl Stream {
    pub(crate) fn new(
        context: &Context,
        index: StreamIndex,
        adopted: Option<AdoptedStream>,
    ) -> Self {
        Self(Arc::new(Inner {
            index,
            recorder: Mutex::default(),
            adopted,
            context: context.clone(),
        }))
    }

    /// The context that it belongs to.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The backend's name for this stream, for tools of that backend, such as the simulator's hold.
    pub fn handle(&self) -> StreamHandle {
        self.context().0.order.handle(self.0.index)
    }

    /// Whether work on this stream is being recorded.
    pub fn is_capturing(&self) -> bool {
        self.recorder().is_some()
    }

    /// Waits for all the work on this stream.
    pub fn synchronize(&self) -> Result<()> {
        let context = self.context();
        context.check("synchronize", Effect::Blocks)?;
        context.0.order.include_unseen(self.0.index);
        context.0.order.wait(context.0.order.end(self.0.index))?;
        context.collect_retired();
        Ok(())
    }

    /// A device tensor with unspecified contents. It can take memory that this stream's queued work
    /// is still using, and in a capture it is scratch unless it outlives the capture.
    #[track_caller]
    pub fn empty(&self, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        let (context, shape, origin) = (self.context(), shape.into(), Origin::caller());
        let Some(recorder) = self.recorder() else {
            let reuse = Reuse::Behind(self.0.index);
            return context.allocate(Flavour::Device, shape, dtype, reuse, origin);
        };
        context.0.driver.check()?;
        let storage = Storage::deferred(context, shape.byte_len(dtype)?, recorder.id, origin);
        Ok(Tensor::whole(storage, shape, dtype))
    }

    /// A device tensor of zeros.
    #[track_caller]
    pub fn zeros(&self, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        let tensor = self.empty(shape, dtype)?;
        self.zero(&tensor)?;
        Ok(tensor)
    }

    pub(crate) fn downgrade(&self) -> WeakStream {
        WeakStream(Arc::downgrade(&self.0))
    }

    pub(crate) fn index(&self) -> StreamIndex {
        self.0.index
    }

    /// The capture that this stream's work goes to.
    #[inline]
    pub(crate) fn recorder(&self) -> Option<Arc<Recorder>> {
        let shared = &self.context().0;
        if !shared.restrictions.any() || shared.driver.is_forked() {
            return None;
        }
        self.0.recorder.lock().clone()
    }

    /// Sends this stream's work to `recorder`, unless it goes to one already. Returns that one.
    pub(crate) fn attach(&self, recorder: &Arc<Recorder>) -> Option<Arc<Recorder>> {
        let mut current = self.0.recorder.lock();
        let earlier = current.clone();
        current.get_or_insert_with(|| recorder.clone());
        earlier
    }

    pub(crate) fn detach(&self) {
        self.0.recorder.lock().take();
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        match self.adopted.take() {
            Some(adopted) => self.context.give_back_stream(adopted),
            None => self.context.0.order.close_stream(self.index),
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({} on {})", self.0.index.0, self.context().info())
    }
}
