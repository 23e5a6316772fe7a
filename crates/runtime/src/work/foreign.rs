//! Work that another library queues on a Gangway stream.

use super::Import;
use crate::context::{Context, Reason, Restriction};
use crate::driver::{Owned, graphs};
use crate::refuse;
use crate::storage::Place;
use crate::sync::{Mutex, rank};
use gangway_core::{
    Arg, ByteSize, DeviceAddress, Error, ErrorKind, ForeignHandle, RawHandle, Region, Result,
    StreamHandle,
};
use std::fmt;

/// What the closure of [`Stream::foreign`](crate::Stream::foreign) returns. `?` works on any error.
pub type ForeignResult = Result<(), Box<dyn std::error::Error + Send + Sync>>;

type Closure = dyn Fn(&ForeignCall<'_>) -> ForeignResult + Send + Sync;

pub(crate) struct Foreign {
    pub(crate) name: String,
    /// Whether every byte of its buffers must be committed.
    pub(crate) touches_all: bool,
    pub(crate) body: ForeignBody,
}

pub(crate) enum ForeignBody {
    /// The user's code, which queues the work, and where each of its buffers lies.
    Closure { queue: Box<Closure>, places: Vec<Place> },
    /// A graph that the library captured. It runs only as a node of a native graph.
    Import(Import),
}

#[derive(Debug, thiserror::Error)]
#[error("foreign work {name:?} failed: {source}")]
struct ForeignError {
    name: String,
    source: Box<dyn std::error::Error + Send + Sync>,
}

/// A context's streams that serve only to capture foreign work.
#[derive(Default)]
struct CaptureStreams(Mutex<rank::Leaf, Vec<Owned<StreamHandle>>>);

impl Foreign {
    /// Calls the body. This thread has `stream` to itself, and the buffers are alive.
    pub(super) fn call(&self, context: &Context, stream: StreamHandle, args: &[Arg]) -> Result<()> {
        let ForeignBody::Closure { queue, places } = &self.body else {
            return Err(Error::unsupported("running an imported graph outside a native graph"));
        };
        let _inside = Restriction::new(context, Reason::ForeignWork);
        let call = ForeignCall { context, stream, args, places };
        Error::catch_panic(format_args!("foreign work {:?}", self.name), || {
            rank::unranked(|| queue(&call)).map_err(|source| {
                let name = self.name.clone();
                Error::with_detail(ErrorKind::Callback, ForeignError { name, source })
            })
        })
    }

    /// Has the driver capture what the body queues. It gets a stream that serves nothing else, so
    /// that a capture which it ruins harms no stream of the user's.
    pub(crate) fn capture(&self, context: &Context, args: &[Arg]) -> Result<Owned<ForeignHandle>> {
        let (driver, CaptureStreams(spares)) = (context.driver(), context.extension());
        let spare = spares.lock().pop();
        // SAFETY: no work ever runs on the stream.
        let stream = spare.map_or_else(|| unsafe { Owned::stream(driver) }, Ok)?;
        // SAFETY: the stream is ours alone, and the capture is ended below whatever happens.
        driver.call(|backend| unsafe { graphs(backend)?.begin_foreign(stream.get()) })?;
        let called = self.call(context, stream.get(), args);
        // SAFETY: this thread began the capture, and nodes take copies of what it yields.
        let captured = unsafe {
            let ended = driver.call_even_if_faulted(|b| graphs(b)?.end_foreign(stream.get()));
            ended.map(|it| Owned::new(driver, it, (), |b, it| graphs(b)?.release_foreign(it)))
        };
        if captured.is_ok() {
            spares.lock().push(stream);
        }
        called?;
        captured.map_err(|error| error.context(format_args!("capturing {:?}", self.name)))
    }
}

/// The stream and the buffers of one call of foreign work.
pub struct ForeignCall<'a> {
    context: &'a Context,
    stream: StreamHandle,
    args: &'a [Arg],
    places: &'a [Place],
}

impl ForeignCall<'_> {
    /// The driver's stream to queue on: a `CUstream`, a `hipStream_t` or a `cl_command_queue`.
    pub fn raw_stream(&self) -> Result<RawHandle> {
        // SAFETY: the stream is live, and is this thread's during the call.
        self.context.driver().call(|backend| unsafe { backend.device().raw_stream(self.stream) })
    }

    /// The backend's name for the stream.
    pub fn stream_handle(&self) -> StreamHandle {
        self.stream
    }

    /// The tensor that was declared at `index`, as it is bound now.
    pub fn buffer(&self, index: usize) -> Result<ForeignBuffer<'_>> {
        let region = match self.args.get(index) {
            Some(Arg::Buffer { region, .. }) => Some(*region),
            Some(_) => None,
            None => refuse!(OutOfRange, "there is no buffer {index} of {}", self.args.len()),
        };
        Ok(ForeignBuffer { context: self.context, region, place: self.places[index] })
    }
}

/// A tensor's memory, as another library takes it.
#[derive(Clone, Copy, Debug)]
pub struct ForeignBuffer<'a> {
    pub(crate) context: &'a Context,
    /// Alive for as long as this is. `None` if the tensor is empty.
    pub(crate) region: Option<Region>,
    pub(crate) place: Place,
}

impl ForeignBuffer<'_> {
    /// Where a kernel finds it. An empty one is at [`DeviceAddress::NULL`].
    pub fn kernel_address(self) -> Result<DeviceAddress> {
        // SAFETY: the region is alive, and lies in that place.
        self.region.map_or(Ok(DeviceAddress::NULL), |region| unsafe {
            self.context.driver().kernel_address(region, self.place != Place::Device)
        })
    }

    /// How long it is.
    pub fn size(self) -> ByteSize {
        ByteSize::new(self.region.map_or(0, |region| region.len))
    }

    /// The driver's object for the allocation that holds it, such as a `cl_mem`.
    pub fn raw_memory(self) -> Result<RawHandle> {
        let memory = self.region()?.memory;
        // SAFETY: the memory is live.
        self.context.driver().call(|backend| unsafe { backend.allocator().raw_memory(memory) })
    }

    /// How far into [that allocation](Self::raw_memory) it starts.
    pub fn offset(self) -> ByteSize {
        ByteSize::new(self.region.map_or(0, |region| region.offset))
    }

    /// The backend's name for it, unless it is empty.
    pub fn region(self) -> Result<Region> {
        let Some(region) = self.region else {
            refuse!(WrongShape, "the buffer is empty, and has no memory");
        };
        Ok(region)
    }
}

impl fmt::Debug for ForeignCall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ForeignCall").field("args", &self.args).finish_non_exhaustive()
    }
}
