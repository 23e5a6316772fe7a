//! Gangway's tensors as Python objects, and host memory that Python owns.

use crate::dlpack;
use crate::error::Raises;
use gangway::{Access, ByteSize, DType, HostAddress, HostLoan, HostMemory, Result};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCapsule, PyTuple};
use std::ptr;

/// A tensor in Gangway's memory, which any library takes through DLPack with no copy.
#[pyclass(frozen, weakref, module = "gangway")]
pub(crate) struct Tensor(pub(crate) gangway::Tensor);

#[pymethods]
impl Tensor {
    /// Its dimensions.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape().dims())
    }

    /// Its element type, as safetensors spells it: `"BF16"`, say.
    #[getter]
    fn dtype(&self) -> &'static str {
        self.0.dtype().name()
    }

    /// The name of its device, or `"cpu"`.
    #[getter]
    fn device(&self) -> String {
        self.0.context().map_or_else(|| "cpu".into(), |ctx| ctx.info().to_string())
    }

    /// The size of its data.
    #[getter]
    fn nbytes(&self) -> usize {
        self.0.size().get()
    }

    /// A copy of its data, in row-major order.
    fn tobytes<'py>(&self, py: Python<'py>) -> Raises<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &py.detach(|| self.0.to_bytes())?))
    }

    /// A capsule for a consumer, who uses a device tensor on the given `stream`.
    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<dlpack::DeviceId>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        dlpack::export(py, &self.0, &dlpack::Request { stream, max_version, dl_device, copy })
    }

    /// DLPack's type and number of its device.
    fn __dlpack_device__(&self) -> dlpack::DeviceId {
        dlpack::device_of(&self.0)
    }

    fn __repr__(&self) -> String {
        format!("<gangway.Tensor {}{} on {}>", self.dtype(), self.0.shape(), self.device())
    }

    fn _view(&self, offset: usize, shape: Vec<usize>, dtype: &str) -> Raises<Self> {
        Ok(Self(self.0.view_bytes(ByteSize::new(offset), shape, dtype.parse()?)?))
    }
}

/// The tensors of a list of named ones.
pub(crate) fn unwrap_named(named: &[(String, Py<Tensor>)]) -> Vec<(&str, &gangway::Tensor)> {
    named.iter().map(|(name, tensor)| (name.as_str(), &tensor.get().0)).collect()
}

pub(crate) fn access(writable: bool) -> Access {
    if writable { Access::ReadWrite } else { Access::Read }
}

/// Bytes on the host, which last as long as their owner.
struct Borrowed<O> {
    address: HostAddress,
    size: usize,
    access: Access,
    _owner: O,
}

// SAFETY: it is made only in `borrow_host`, whose caller promises the same.
unsafe impl<O: Send + 'static> HostMemory for Borrowed<O> {
    fn lend(&mut self) -> Result<HostLoan> {
        Ok(HostLoan::new(self.address, [self.size], DType::U8, self.access))
    }
}

/// Host memory as a tensor of bytes.
///
/// # Safety
///
/// The bytes allow `access` until `owner` is dropped. While Gangway reads them no one else writes
/// them, and while it writes them no one else uses them.
pub(crate) unsafe fn borrow_host(
    address: HostAddress,
    size: usize,
    access: Access,
    owner: impl Send + 'static,
) -> Result<gangway::Tensor> {
    match size {
        // An empty tensor's address is often null.
        0 => gangway::Tensor::zeros([0], DType::U8),
        _ => gangway::Tensor::from_host(Borrowed { address, size, access, _owner: owner }),
    }
}

#[pyfunction]
pub(crate) fn adopt_host(
    address: usize,
    size: usize,
    writable: bool,
    owner: Py<PyAny>,
) -> Raises<Tensor> {
    let address = HostAddress::new(ptr::with_exposed_provenance::<u8>(address));
    // SAFETY: the package keeps the contract in `_native.pyi`, which is this call's.
    Ok(Tensor(unsafe { borrow_host(address, size, access(writable), owner) }?))
}

#[pyfunction]
pub(crate) fn host_zeros(size: usize) -> Raises<Tensor> {
    Ok(Tensor(gangway::Tensor::zeros([size], DType::U8)?))
}

/// Copies between two places, of which at least one is a device, and waits for that.
#[pyfunction]
pub(crate) fn copy(py: Python<'_>, target: &Tensor, source: &Tensor) -> Raises<()> {
    let (target, source) = (&target.0, &source.0);
    let stream = match target.context().or(source.context()) {
        Some(ctx) => ctx.stream()?,
        None => crate::device::host_stream(py)?,
    };
    Ok(py.detach(|| stream.copy(target, source).and_then(|()| stream.synchronize()))?)
}
