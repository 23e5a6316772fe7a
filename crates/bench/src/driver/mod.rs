//! The CUDA driver and cudarc as peers. Set-up uses cudarc's safe API, and timed work does not.

mod graphs;
mod memory;
mod swaps;

use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr, DriverError, sys};
use gangway::{DeviceInfo, Error, ErrorKind, Result};
use std::sync::Arc;

/// A stream of the primary context, which Gangway uses too.
#[derive(Clone)]
pub(crate) struct Driver(Arc<CudaStream>);

impl Driver {
    pub(crate) fn open(info: &DeviceInfo) -> Result<Self> {
        // Without a driver cudarc would panic.
        if info.backend != "cuda" {
            return Err(Error::new(ErrorKind::Unsupported, "it needs a CUDA device"));
        }
        Error::catch_panic("cudarc", || {
            CudaContext::new(info.ordinal.0 as usize).checked()?.new_stream().checked().map(Self)
        })
    }

    /// Makes the context current on the calling thread.
    pub(crate) fn bind(&self) -> Result<()> {
        self.0.context().bind_to_thread().checked()
    }

    /// Another stream of the same context.
    fn with_new_stream(&self) -> Result<Self> {
        self.0.context().new_stream().checked().map(Self)
    }

    fn stream(&self) -> sys::CUstream {
        self.0.cu_stream()
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { sys::cuStreamSynchronize(self.stream()) }.checked()
    }

    /// It also makes the context current on this thread, as the raw calls need.
    fn upload<T: cudarc::driver::DeviceRepr>(&self, values: &[T]) -> Result<Buffer<T>> {
        let slice = self.0.clone_htod(values).checked()?;
        let address = slice.device_ptr(&self.0).0;
        self.wait()?;
        Ok(Buffer { slice, address })
    }

    fn download<T: cudarc::driver::DeviceRepr>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        let values = self.0.clone_dtoh(&buffer.slice).checked()?;
        self.wait().map(|()| values)
    }
}

/// Device memory. It is freed in the order of the stream, so after the work that uses it.
struct Buffer<T> {
    slice: CudaSlice<T>,
    address: sys::CUdeviceptr,
}

trait Checked<T> {
    fn checked(self) -> Result<T>;
}

impl<T> Checked<T> for Result<T, DriverError> {
    #[inline]
    #[track_caller]
    fn checked(self) -> Result<T> {
        let place = std::panic::Location::caller();
        self.map_err(|error| Error::new(ErrorKind::Driver, format!("{error} at {place}")))
    }
}

impl Checked<()> for sys::CUresult {
    #[inline]
    #[track_caller]
    fn checked(self) -> Result<()> {
        self.result().checked()
    }
}
