//! Work that another library queues on a Gangway stream.

use super::{Action, Input, Stream};
use crate::context::{Reason, Restriction};
use crate::driver::{Owned, graphs};
use crate::{Context, Place, Tensor, refuse};
use gangway_core::{
    Access, Arg, ByteSize, DeviceAddress, Error, ErrorKind, ForeignHandle, Origin, RawHandle,
    Region, Result, StreamHandle,
};
use std::fmt;
use std::sync::Arc;

/// What the closure of [`Stream::foreign`] returns. `?` works on any error.
pub type ForeignResult = Result<(), Box<dyn std::error::Error + Send + Sync>>;

type Body = dyn Fn(&ForeignCall<'_>) -> ForeignResult + Send + Sync;

pub(crate) struct Foreign {
    pub(super) name: String,
    places: Vec<Place>,
    body: Box<Body>,
}

#[derive(Debug, thiserror::Error)]
#[error("foreign work {name:?} failed: {source}")]
struct ForeignError {
    name: String,
    source: Box<dyn std::error::Error + Send + Sync>,
}

impl Stream {
    /// Lets another library, such as cuBLAS, queue work on this stream, ordered like any other.
    ///
    /// `uses` declares the tensors and what is done to each. `body` finds the stream and their
    /// addresses in its [`ForeignCall`], and must take them from there every time: in a graph it is
    /// called again, with another stream, whenever a tensor is replaced, and at every replay on a
    /// backend that cannot capture it. Foreign work keeps its recorded order among itself, so it
    /// may share a library's workspace.
    ///
    /// An error or a panic in `body` comes back as an [`ErrorKind::Callback`], and the stream still
    /// works. Calls on this context from inside `body` are refused.
    ///
    /// ```
    /// # let ctx = gangway::open("sim")?;
    /// # let stream = ctx.stream()?;
    /// # fn library_scale(_: *mut std::ffi::c_void, _: *mut f32, _: usize) {}
    /// let x = stream.upload([2], &[1.0_f32, 2.0])?;
    /// // SAFETY: the library queues one kernel on the given stream, over the declared tensor.
    /// unsafe {
    ///     stream.foreign("scale", &[(&x, gangway::Access::ReadWrite)], |call| {
    ///         let x = call.buffer(0)?;
    ///         library_scale(call.raw_stream()?.as_ptr(), x.kernel_address()?.as_ptr(), x.size().get());
    ///         Ok(())
    ///     })
    /// }?;
    /// # Ok::<(), gangway::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// The work goes to the given stream alone. Of Gangway's memory it touches just the declared
    /// tensors, as declared, and any other memory that it uses outlives every run of it. Having
    /// `body` own that memory is not enough, as an eager call drops `body` when it returns.
    #[track_caller]
    pub unsafe fn foreign(
        &self,
        name: &str,
        uses: &[(&Tensor, Access)],
        body: impl Fn(&ForeignCall<'_>) -> ForeignResult + Send + Sync + 'static,
    ) -> Result<()> {
        let places = uses.iter().map(|(tensor, _)| tensor.place()).collect();
        let foreign = Arc::new(Foreign { name: name.into(), places, body: Box::new(body) });
        let inputs: Vec<_> =
            uses.iter().map(|&(tensor, access)| Input::buffer(tensor, access)).collect();
        self.run(&Action::Foreign(foreign), &inputs, Origin::caller())
    }
}

impl Foreign {
    /// Calls the body. This thread has `stream` to itself, and the buffers are alive.
    pub(super) fn call(&self, context: &Context, stream: StreamHandle, args: &[Arg]) -> Result<()> {
        let _inside = Restriction::new(context, Reason::ForeignWork);
        let call = ForeignCall { context, stream, args, places: &self.places };
        Error::catch_panic(format_args!("foreign work {:?}", self.name), || {
            (self.body)(&call).map_err(|source| {
                let name = self.name.clone();
                Error::with_detail(ErrorKind::Callback, ForeignError { name, source })
            })
        })
    }

    /// Has the driver capture what the body queues. It gets a stream that serves nothing else, so
    /// that a capture which it ruins harms no stream of the user's.
    pub(crate) fn capture(&self, context: &Context, args: &[Arg]) -> Result<Owned<ForeignHandle>> {
        let driver = &context.0.driver;
        let spare = context.0.capture_streams.lock().pop();
        let stream = match spare {
            Some(stream) => stream,
            // SAFETY: the stream is fresh, and no work ever runs on it.
            None => unsafe { Owned::new(driver, |backend| backend.device().create_stream()) }?,
        };
        // SAFETY: the stream is ours alone, and the capture is ended below whatever happens.
        driver.call(|backend| unsafe { graphs(backend)?.begin_foreign(stream.get()) })?;
        let called = self.call(context, stream.get(), args);
        // SAFETY: this thread began the capture, and nodes take copies of what it yields.
        let captured =
            unsafe { Owned::finishing(driver, |b| graphs(b)?.end_foreign(stream.get())) };
        if captured.is_ok() {
            context.0.capture_streams.lock().push(stream);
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
        self.context.0.driver.call(|backend| unsafe { backend.device().raw_stream(self.stream) })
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
        self.region.map_or(Ok(DeviceAddress::NULL), |region| {
            self.context.kernel_address(region, self.place)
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
        self.context.0.driver.call(|backend| unsafe { backend.allocator().raw_memory(memory) })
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
