//! A framework's captured graph, replayed on whatever addresses it is given.

use crate::device::{Device, adopt_stream};
use crate::error::Raises;
use gangway::{
    ByteSize, CaptureWarning, Context, DeviceAddress, EndPointers, Error, ErrorKind, Graph,
    ImportedInput, RawHandle, Result, Stream,
};
use pyo3::prelude::*;
use std::ffi::c_void;
use std::ptr;

/// Two captures of the same work, as one graph whose inputs can move.
#[pyclass(module = "gangway._native")]
pub(crate) struct ImportedGraph {
    /// `None` only while it is being dropped.
    replayer: Option<Replayer>,
    /// The inputs that no node points to.
    #[pyo3(get)]
    unused: Vec<usize>,
    /// Keeps the capture's other memory, so it goes after the graph has waited for its replays.
    _owner: Py<PyAny>,
}

struct Replayer {
    graph: Graph,
    ctx: Context,
    /// The stream of the latest replay, with its number.
    adopted: Option<(usize, Stream)>,
}

impl Replayer {
    /// # Safety
    ///
    /// Those of [`Graph::relocate`] and [`adopt_stream`].
    unsafe fn replay(&mut self, number: usize, addresses: &[DeviceAddress]) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe {
            let (_, stream) = match &mut self.adopted {
                Some(adopted) if adopted.0 == number => adopted,
                other => other.insert((number, adopt_stream(&self.ctx, number)?)),
            };
            self.graph.relocate(addresses)?;
            self.graph.replay_on(stream)
        }
    }
}

#[pymethods]
impl ImportedGraph {
    #[new]
    fn import(
        py: Python<'_>,
        device: &Device,
        captures: [usize; 2],
        inputs: Vec<(u64, u64, usize)>,
        owner: Py<PyAny>,
    ) -> Raises<Self> {
        let ctx = device.ctx.clone();
        let graph = py.detach(|| {
            let raw = |number| RawHandle::new(ptr::with_exposed_provenance_mut::<c_void>(number));
            let declare = |&(first, second, size)| {
                let [first, second] = [first, second].map(DeviceAddress::new);
                ImportedInput::addresses(first, second, ByteSize::new(size))
                    .end_pointers(EndPointers::Present)
            };
            let inputs: Vec<_> = inputs.iter().map(declare).collect();
            // SAFETY: the package keeps the contract in `_native.pyi`, which is that of this call.
            unsafe { ctx.stream()?.graph().import(captures.map(raw), &inputs) }
        })?;
        let unused = graph.warnings().iter().filter_map(|warning| match *warning {
            CaptureWarning::UnusedInput { input } => Some(input),
            _ => None,
        });
        let unused = unused.collect();
        Ok(Self { replayer: Some(Replayer { graph, ctx, adopted: None }), unused, _owner: owner })
    }

    fn replay(&mut self, py: Python<'_>, stream: usize, addresses: Vec<u64>) -> Raises<()> {
        let dropped = || Error::new(ErrorKind::WrongState, "the graph has been dropped");
        let replayer = self.replayer.as_mut().ok_or_else(dropped)?;
        let addresses: Vec<_> = addresses.into_iter().map(DeviceAddress::new).collect();
        // SAFETY: the package keeps the contract in `_native.pyi`, which is that of this call.
        Ok(py.detach(|| unsafe { replayer.replay(stream, &addresses) })?)
    }
}

impl Drop for ImportedGraph {
    fn drop(&mut self) {
        // Dropping the graph waits for its replays, which must not hold up other threads.
        Python::try_attach(|py| py.detach(|| self.replayer = None));
    }
}
