//! One stream for Gangway and another library.

use crate::context::{Context, Effect};
use crate::driver::{ForkSafe, Owned};
use crate::stream::Stream;
use crate::sync::{Mutex, WeakMap, rank};
use crate::tensor::{Rejected, or_reject};
use crate::work::Queue;
use gangway_core::{AddressSpace, Capability, RawHandle, Result};

/// One number for each of the driver's streams. CUDA and HIP know the legacy default stream both as
/// 0 and as 1, and this gives it the number that Python's `__dlpack__` accepts.
pub(super) fn canonical_stream(context: &Context, raw: RawHandle) -> usize {
    match (context.info().address_space, raw.as_ptr().addr()) {
        (AddressSpace::Cuda, 0 | 1) => 1,
        (AddressSpace::Rocm, 0 | 1) => 0,
        (_, number) => number,
    }
}

/// A context's open streams that other libraries know, by their [numbers](canonical_stream).
#[derive(Default)]
struct SharedStreams(Mutex<rank::Leaf, WeakMap<usize, ForkSafe<Queue>>>);

impl SharedStreams {
    fn find(&self, context: &Context, raw: RawHandle) -> Option<Stream> {
        self.0.lock().get(&canonical_stream(context, raw)).map(Stream)
    }

    fn add(&self, raw: RawHandle, stream: &Stream) {
        self.0.lock().insert(canonical_stream(stream.context(), raw), &stream.0);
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
        or_reject!(self.check("adopt_stream", Effect::Other), owner);
        or_reject!(self.require(Capability::AdoptedStreams, "adopting streams"), owner);
        let shared = self.extension::<SharedStreams>();
        if let Some(open) = shared.find(self, raw) {
            return Ok(open);
        }
        // SAFETY: the caller vouches for the stream, and the tracker keeps it until the work on it
        // has finished.
        let adopted = unsafe {
            let handle = or_reject!(self.driver().call(|b| b.device().adopt_stream(raw)), owner);
            let owner: Box<dyn Send> = Box::new(owner);
            Owned::new(self.driver(), handle, Some(owner), |b, it| b.device().disown_stream(it))
        };
        let stream = Stream(Queue::new(self, self.tracker().adopt_stream(adopted)));
        shared.add(raw, &stream);
        Ok(stream)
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
        let raw = self.context().tracker().share(self.0.index)?;
        self.context().extension::<SharedStreams>().add(raw, self);
        Ok(raw)
    }

    /// Refuses `call` in a capture, which would miss the other library's work.
    pub(super) fn check_eager(&self, call: &str) -> Result<()> {
        self.check_not_capturing(call, "use `foreign`")?;
        self.context().check(call, Effect::RunsEagerly)
    }
}
