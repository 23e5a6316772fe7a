//! A [`RankGroup`] whose all-gather is a Python function, such as one over `torch.distributed`.

use crate::device::{Device, host_stream};
use crate::error::{Raises, call_back};
use crate::tensor::Tensor;
use gangway::params::{Collective, CollectiveKind, RankGroup};
use gangway::{ByteSize, DType, Error, ErrorKind, Rank, Result, Stream};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use std::time::Duration;

/// One rank of a group, on a device or on the host.
#[pyclass(frozen, module = "gangway._native")]
pub(crate) struct Communicator(pub(crate) gangway::Communicator);

#[pymethods]
impl Communicator {
    #[new]
    fn new(
        py: Python<'_>,
        device: Option<&Device>,
        rank: usize,
        count: usize,
        all_gather: Py<PyAny>,
        timeout: f64,
    ) -> Raises<Self> {
        let timeout = Duration::try_from_secs_f64(timeout)
            .map_err(|error| PyValueError::new_err(format!("a timeout of {timeout}: {error}")))?;
        let ctx = match device {
            Some(device) => device.ctx.clone(),
            None => host_stream(py)?.context().clone(),
        };
        let group = PythonGroup { rank: Rank::new(rank, count)?, all_gather };
        Ok(Self(py.detach(|| gangway::Communicator::new(&ctx, group))?.timeout(timeout)))
    }
}

impl Communicator {
    /// Every rank's byte, unless some rank has an error in its place.
    pub(crate) fn vote(&self, own: Result<u8>) -> Result<Vec<u8>> {
        let ranks = &self.0;
        let prepare = |own| {
            let stream = ranks.context().stream()?;
            let all = stream.empty([ranks.rank().count()], DType::U8)?;
            Ok((stream.upload([1], &[own])?, all, stream))
        };
        let (own, all, stream) = ranks.agree(own.and_then(prepare))?;
        ranks.all_gather(&stream, &all, &own)?;
        ranks.wait(&stream)?;
        all.to_vec()
    }
}

/// Each collective has ended when `enqueue` returns, so there is never one to check or to abort.
struct PythonGroup {
    rank: Rank,
    /// It takes the output and the input as bytes, and the timeout in seconds.
    all_gather: Py<PyAny>,
}

impl RankGroup for PythonGroup {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn enqueue(&self, stream: &Stream, collective: &Collective<'_>) -> Result<()> {
        if collective.kind() != CollectiveKind::AllGather || stream.is_capturing() {
            let message = "a Python process group runs eager all-gathers alone";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let bytes = |tensor: &gangway::Tensor| {
            tensor.view_bytes(ByteSize::ZERO, [tensor.size().get()], DType::U8).map(Tensor)
        };
        let (output, input) = (bytes(collective.output())?, bytes(collective.input())?);
        let timeout = collective.timeout().as_secs_f64();
        call_back(|py| self.all_gather.call1(py, (output, input, timeout)).map(drop))
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn abort(&self, _cause: &Error) {}
}
