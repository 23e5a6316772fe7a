//! One stream for Gangway and another library.

use crate::context::Effect;
use crate::driver::Adoption;
use crate::order::{AdoptedStream, Points};
use crate::stream::WeakStream;
use crate::{Context, Rejected, Stream, refuse};
use gangway_core::{Capability, RawHandle, Result};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

/// The open streams that other libraries know, by their raw handles.
#[derive(Default)]
pub(crate) struct SharedStreams(Mutex<FxHashMap<RawHandle, WeakStream>>);

impl SharedStreams {
    fn find(&self, raw: RawHandle) -> Option<Stream> {
        self.0.lock().get(&raw)?.upgrade()
    }

    fn add(&self, raw: RawHandle, stream: &Stream) {
        let mut streams = self.0.lock();
        streams.retain(|_, stream| stream.is_open());
        streams.insert(raw, stream.downgrade());
    }
}

impl Context {
    /// Another library's stream, such as a `CUstream`, as a stream of this context. Work that the
    /// two queue on it runs in the order queued, and [`Stream::synchronize`] waits for both.
    ///
    /// `owner` is whatever keeps the stream alive: cudarc's `Arc<CudaStream>`, say, or `()` for one
    /// that is never destroyed. It is dropped after the last handle on the result, once Gangway's
    /// work on the stream is found to have finished. Dropping a handle does not block.
    ///
    /// For a stream that this context has open already, the result is another handle on that one,
    /// and `owner` is dropped at once.
    ///
    /// # Safety
    ///
    /// `raw` is a stream of this device's driver, and lasts until `owner` is dropped. The other
    /// library does not capture a graph from it meanwhile: any call on this context, and dropping
    /// any of its handles, can record an event there.
    pub unsafe fn adopt_stream<O: Send + 'static>(
        &self,
        raw: RawHandle,
        owner: O,
    ) -> Result<Stream, Rejected<O>> {
        let supported = self.require(Capability::AdoptedStreams, "adopting streams");
        if let Err(error) = self.check("adopt_stream", Effect::Other).and(supported) {
            return Err(Rejected { error, value: owner });
        }
        if let Some(open) = self.0.shared_streams.find(raw) {
            return Ok(open);
        }
        // SAFETY: the caller vouches for the stream, and `give_back_stream` keeps the adoption
        // until the work on it has finished.
        let adoption =
            unsafe { Adoption::new(&self.0.driver, owner, |b| b.device().adopt_stream(raw)) }?;
        let adopted = self.0.order.adopt_stream(adoption);
        let stream = Stream::new(self, adopted.index, Some(adopted));
        self.0.shared_streams.add(raw, &stream);
        Ok(stream)
    }

    pub(crate) fn give_back_stream(&self, adopted: AdoptedStream) {
        if !self.0.driver.is_forked() {
            let order = &self.0.order;
            order.stop_sharing(adopted.index);
            let end = order.end(adopted.index);
            // If this fails, whoever next waits for the work tries again.
            _ = order.mark(end);
            self.retire_adoption(Points::from_iter([end]), adopted);
        }
    }
}

impl Stream {
    /// The driver's stream, for another library to queue work on while a handle on this one lives:
    /// a `CUstream`, a `hipStream_t` or a `cl_command_queue`.
    ///
    /// Such work may touch a tensor only under a [loan](Self::lend). To get it into a graph, use
    /// [`foreign`](Self::foreign).
    pub fn raw_stream(&self) -> Result<RawHandle> {
        self.check_eager("raw_stream")?;
        let raw = self.context().0.order.share(self.index())?;
        self.context().0.shared_streams.add(raw, self);
        Ok(raw)
    }

    /// A capture would miss the other library's work.
    pub(super) fn check_eager(&self, call: &str) -> Result<()> {
        if self.is_capturing() {
            refuse!(Capturing, "`{call}` cannot be captured: use `foreign`");
        }
        self.context().check(call, Effect::RunsEagerly)
    }
}
