//! An open stream, and the captures that its work goes to.

use super::Recorder;
use super::backlog::Backlog;
use crate::context::Context;
use crate::driver::ForkSafe;
use crate::order::{Audience, OpenStream, StreamIndex};
use crate::refuse;
use crate::sync::{SpinLock, rank};
use crate::tensor::Tensor;
use gangway_core::{Access, Result, StreamPriority};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// What all the handles on one stream share.
pub(crate) struct Queue {
    pub(crate) index: StreamIndex,
    /// Lets eager work skip the lock.
    is_captured: AtomicBool,
    /// At most one for everyone, and one for each thread that is in a graphed function.
    recorders: SpinLock<rank::Leaf, Vec<Arc<Recorder>>>,
    pub(super) backlog: Backlog,
    /// `None` only while it is dropped.
    stream: Option<OpenStream>,
    pub(crate) context: Context,
}

impl Queue {
    pub(crate) fn new(context: &Context, stream: OpenStream) -> Arc<ForkSafe<Self>> {
        let (index, (is_captured, recorders, backlog)) = (stream.index, Default::default());
        let queue = Self {
            index,
            is_captured,
            recorders,
            backlog,
            stream: Some(stream),
            context: context.clone(),
        };
        Arc::new(ForkSafe::new(&**context.driver(), queue))
    }

    pub(crate) fn priority(&self) -> StreamPriority {
        self.stream.as_ref().map(|stream| stream.priority).unwrap_or_default()
    }

    /// Whether any thread's work on this stream is recorded.
    #[inline]
    pub(crate) fn is_captured(&self) -> bool {
        self.is_captured.load(Ordering::Acquire) && self.context.driver().check_process().is_ok()
    }

    /// The capture that this thread's work on the stream goes to.
    #[inline]
    pub(crate) fn recorder(&self) -> Option<Arc<Recorder>> {
        self.is_captured().then(|| for_this_thread(&self.recorders.lock()))?
    }

    /// Refuses an eager `call` that uses a graphed function's argument, or writes what its body made,
    /// while another thread captures that on this stream. It would be missing from the graph.
    pub(crate) fn check_not_from_a_body(
        &self,
        call: &str,
        uses: &[(&Tensor, Access)],
    ) -> Result<()> {
        if !self.is_captured() || self.recorder().is_some() {
            return Ok(());
        }
        let recorders = self.recorders.lock();
        let counts =
            |(it, access): &&(&Tensor, Access)| access.writes() || it.name() != it.storage().id();
        let mut captures = uses.iter().filter(counts).filter_map(|(tensor, _)| tensor.made_in());
        if captures.any(|id| recorders.iter().any(|recorder| recorder.id == id)) {
            refuse!(
                Capturing,
                "`{call}` would be missing from the graph: a graphed function's work must come from \
                 the thread that calls it"
            );
        }
        Ok(())
    }

    /// Sends work to `recorder`, unless this thread's goes to one already. Returns that one.
    pub(super) fn attach(&self, recorder: &Arc<Recorder>) -> Option<Arc<Recorder>> {
        let mut recorders = self.recorders.lock();
        let earlier = for_this_thread(&recorders);
        recorders.extend(earlier.is_none().then(|| recorder.clone()));
        self.is_captured.store(true, Ordering::Release);
        earlier
    }

    pub(super) fn detach(&self, recorder: &Recorder) {
        let mut recorders = self.recorders.lock();
        recorders.retain(|other| other.id != recorder.id);
        self.is_captured.store(!recorders.is_empty(), Ordering::Release);
    }
}

/// A thread's own capture comes before one that is everyone's.
fn for_this_thread(recorders: &[Arc<Recorder>]) -> Option<Arc<Recorder>> {
    let heard = recorders.iter().filter(|recorder| recorder.audience.has_this_thread());
    heard.min_by_key(|recorder| recorder.audience == Audience::Everyone).cloned()
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.leave_backlog();
        self.stream.take().into_iter().for_each(|it| self.context.tracker().close_stream(it));
    }
}
