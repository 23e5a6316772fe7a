//! Loading into the buffers that candle's CUDA tensors own.
//!
//! candle's default stream is a different one on each thread, so it cannot be adopted. The host
//! orders the two libraries instead: it waits for candle's allocations, and then for Gangway's copies.

use crate::dtype::storage_of;
use candle_core::cuda::CudaStorageSlice;
use candle_core::cuda::cudarc::driver::sys::{CUresult, CUstreamCaptureStatus};
use candle_core::cuda::cudarc::driver::{
    CudaSlice, CudaStream, DevicePtr, DeviceRepr, DriverError,
};
use candle_core::{CudaDevice, CudaStorage, Storage};
use gangway::{Access, ByteSize, Checkpoint, Context, DeviceAddress, Error, ErrorKind};
use gangway::{Loader, Result};
use std::sync::Arc;
use std::{panic, thread};

pub(crate) struct Gpu {
    pub(crate) device: CudaDevice,
    /// Opened by the first load. It holds no memory between loads.
    context: Option<Context>,
}

/// Uninitialised buffers of candle's, each with its address.
type Buffers = Vec<(CudaStorageSlice, DeviceAddress)>;

impl Gpu {
    pub(crate) fn new(device: &CudaDevice) -> Self {
        Self { device: device.clone(), context: None }
    }

    pub(crate) fn load(
        &mut self,
        loader: &mut Loader<'_>,
        plan: &Checkpoint,
    ) -> Result<Vec<Storage>> {
        let stream = self.device.cuda_stream();
        stream.context().bind_to_thread().map_err(failed)?;
        let capture = stream.capture_status().map_err(failed)?;
        if capture != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE {
            let message = "candle's stream is being captured; load the weights before the capture";
            return Err(Error::new(ErrorKind::Capturing, message));
        }
        let loaded = self
            .prepare(&stream, plan)
            .and_then(|(context, buffers)| fill(context, loader, plan, buffers));
        // The buffers were freed in stream order, and the driver has the memory back after a wait.
        let buffers = loaded.inspect_err(|_| _ = stream.synchronize())?;
        let storage =
            |(slice, _)| Storage::Cuda(CudaStorage { slice, device: self.device.clone() });
        Ok(buffers.into_iter().map(storage).collect())
    }

    /// The first time, it opens the context on another thread while this one allocates.
    fn prepare(
        &mut self,
        stream: &Arc<CudaStream>,
        plan: &Checkpoint,
    ) -> Result<(&Context, Buffers)> {
        let (context, buffers) = match self.context.take() {
            Some(context) => (context, allocate(stream, plan)),
            None => thread::scope(|scope| {
                let name = format!("cuda:{}", stream.context().ordinal());
                let open = move || gangway::open(&name);
                let opening = thread::Builder::new().spawn_scoped(scope, open)?;
                let buffers = allocate(stream, plan);
                let context = opening.join().unwrap_or_else(|it| panic::resume_unwind(it))?;
                Ok::<_, Error>((context, buffers))
            })?,
        };
        Ok((self.context.insert(context), buffers?))
    }
}

/// Returns once any stream may write the buffers. Until then their memory may still be that of a
/// tensor which candle has dropped, and which its queued work uses.
fn allocate(stream: &Arc<CudaStream>, plan: &Checkpoint) -> Result<Buffers> {
    let mut buffers = Vec::with_capacity(plan.len());
    for (_, stored) in plan {
        let address;
        let slice = storage_of!(CudaStorageSlice, stored.dtype(), {
            let slice = uninitialised(stream, stored.size()).map_err(|error| {
                error.context(format_args!("cannot allocate {} of weights", plan.size()))
            })?;
            address = DeviceAddress::new(slice.device_ptr(stream).0);
            slice
        });
        buffers.push((slice, address));
    }
    stream.synchronize().map_err(failed)?;
    Ok(buffers)
}

fn uninitialised<T: DeviceRepr>(stream: &Arc<CudaStream>, size: ByteSize) -> Result<CudaSlice<T>> {
    // SAFETY: nothing reads the buffer, and it leaves this module only once it is filled.
    unsafe { stream.alloc(size.get().div_ceil(size_of::<T>())) }.map_err(failed)
}

/// Returns the buffers with the tensors of `plan` in them, once Gangway has let go of them all.
fn fill(
    context: &Context,
    loader: &mut Loader<'_>,
    plan: &Checkpoint,
    buffers: Buffers,
) -> Result<Buffers> {
    let buffers = Arc::new(buffers);
    let loaded = context.stream().and_then(|stream| {
        let mut targets = Vec::with_capacity(plan.len());
        for ((name, stored), &(_, address)) in plan.iter().zip(buffers.iter()) {
            let (shape, dtype, owner) = (stored.shape(), stored.dtype(), buffers.clone());
            // SAFETY: the buffer has this size and is on this device. The owner keeps it alive and
            // away from candle, whose work on that memory `allocate` has waited for.
            let target =
                unsafe { stream.adopt_memory(address, shape, dtype, Access::ReadWrite, owner) };
            targets.push((name, target?));
        }
        loader.load_into(plan, targets.iter().map(|(name, tensor)| (name, tensor)))?.require_match()
    });
    // This drops the owners. If it fails they keep the buffers, which a copy may still be writing.
    let released = context.synchronize();
    loaded.and(released)?;
    Arc::into_inner(buffers).ok_or_else(|| {
        Error::new(ErrorKind::InUse, "candle's buffers are still adopted after the load")
    })
}

fn failed(error: DriverError) -> Error {
    let is_full = error.0 == CUresult::CUDA_ERROR_OUT_OF_MEMORY;
    Error::with_detail(if is_full { ErrorKind::OutOfMemory } else { ErrorKind::Driver }, error)
}
