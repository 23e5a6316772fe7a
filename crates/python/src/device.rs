//! Open devices, and a framework's streams and memory on them.

use crate::error::Raises;
use crate::tensor::{Tensor, access};
use gangway::{Context, DType, DeviceAddress, RawHandle, Result, Stream};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::ffi::c_void;
use std::{process, ptr};

/// A context of its own on one device.
#[pyclass(frozen, module = "gangway._native")]
pub(crate) struct Device {
    pub(crate) ctx: Context,
}

#[pymethods]
impl Device {
    #[new]
    fn open(py: Python<'_>, name: &str) -> Raises<Self> {
        Ok(Self { ctx: py.detach(|| gangway::open(name))? })
    }

    #[getter]
    fn name(&self) -> String {
        self.ctx.info().to_string()
    }

    /// The bytes of device and pinned memory that the context has from the driver.
    #[getter]
    fn reserved(&self) -> usize {
        let stats = self.ctx.stats();
        (stats.device.reserved + stats.pinned.reserved).get()
    }

    fn empty(&self, py: Python<'_>, size: usize) -> Raises<Tensor> {
        Ok(Tensor(py.detach(|| self.ctx.empty([size], DType::U8))?))
    }

    fn adopt(
        &self,
        stream: usize,
        address: u64,
        size: usize,
        writable: bool,
        owner: Py<PyAny>,
    ) -> Raises<Tensor> {
        let address = DeviceAddress::new(address);
        // SAFETY: the package keeps the contract in `_native.pyi`, which is that of these two calls.
        let adopted = unsafe {
            let stream = adopt_stream(&self.ctx, stream)?;
            stream.adopt_memory(address, [size], DType::U8, access(writable), owner)
        };
        Ok(Tensor(adopted.map_err(|rejected| rejected.error)?))
    }

    /// Waits for Gangway's work, and so lets go of the owners of adopted memory that was dropped.
    fn synchronize(&self, py: Python<'_>) -> Raises<()> {
        Ok(py.detach(|| self.ctx.synchronize())?)
    }
}

/// A framework's stream, by the number that Python libraries know it by.
///
/// # Safety
///
/// That of [`Context::adopt_stream`], with a stream that outlasts its use here. PyTorch and Paddle
/// never destroy theirs.
pub(crate) unsafe fn adopt_stream(ctx: &Context, number: usize) -> Result<Stream> {
    let raw = RawHandle::new(ptr::with_exposed_provenance_mut::<c_void>(number));
    // SAFETY: the caller's contract.
    Ok(unsafe { ctx.adopt_stream(raw, ()) }?)
}

/// A stream for calls that need one even when all their tensors are on the host. It is the
/// simulator's, which every process can open, a forked child too.
pub(crate) fn host_stream(_attached: Python<'_>) -> Result<Stream> {
    // Python forks with the GIL held, so a child never finds this locked.
    static OPENED: Mutex<Option<(u32, Stream)>> = Mutex::new(None);

    match &mut *OPENED.lock() {
        Some((opener, stream)) if *opener == process::id() => Ok(stream.clone()),
        stale => Ok(stale.insert((process::id(), gangway::open("sim")?.stream()?)).1.clone()),
    }
}

/// The fields of a `gangway.DeviceInfo`, for each device of each backend.
#[pyfunction]
pub(crate) fn devices(py: Python<'_>) -> PyResult<Vec<Bound<'_, PyDict>>> {
    let backends = py.detach(gangway::backends);
    let all = backends.into_iter().flat_map(|backend| backend.devices.unwrap_or_default());
    all.map(|info| {
        let fields = PyDict::new(py);
        fields.set_item("device", info.to_string())?;
        fields.set_item("name", info.name)?;
        fields.set_item("kind", info.class.name())?;
        fields.set_item("memory", info.total_memory.get())?;
        fields.set_item("uuid", info.uuid.map(|it| it.to_string()))?;
        fields.set_item("pci_address", info.pci_address.map(|it| it.to_string()))?;
        Ok(fields)
    })
    .collect()
}
