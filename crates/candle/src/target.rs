//! The devices of candle's that can be loaded onto.

use crate::cpu;
use candle_core::op::BackpropOp;
use candle_core::{Device, Tensor};
use gangway::{Checkpoint, Error, ErrorKind, Loader, Result};

pub(crate) enum Target {
    Cpu,
    #[cfg(feature = "cuda")]
    Cuda(crate::cuda::Gpu),
}

impl Target {
    pub(crate) fn new(device: &Device) -> Result<Self> {
        let message = match device {
            Device::Cpu => return Ok(Self::Cpu),
            #[cfg(feature = "cuda")]
            Device::Cuda(device) => return Ok(Self::Cuda(crate::cuda::Gpu::new(device))),
            #[cfg(not(feature = "cuda"))]
            Device::Cuda(_) => "this program was built without gangway-candle's `cuda` feature",
            Device::Metal(_) => {
                "Gangway cannot load onto a Metal device; load onto the CPU, and move the builder \
                 with `set_device`"
            }
        };
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    pub(crate) fn is(&self, device: &Device) -> bool {
        match self {
            Self::Cpu => device.is_cpu(),
            #[cfg(feature = "cuda")]
            Self::Cuda(gpu) => matches!(device, Device::Cuda(it) if it.id() == gpu.device.id()),
        }
    }

    /// A tensor of candle's for each one of `plan`, in the order of their names.
    pub(crate) fn load(
        &mut self,
        loader: &mut Loader<'_>,
        plan: &Checkpoint,
    ) -> Result<Vec<Tensor>> {
        let storages = match self {
            Self::Cpu => cpu::load(loader, plan)?,
            #[cfg(feature = "cuda")]
            Self::Cuda(gpu) => gpu.load(loader, plan)?,
        };
        let tensors = storages.into_iter().zip(plan).map(|(storage, (_, stored))| {
            Tensor::from_storage(storage, stored.shape().dims(), BackpropOp::none(), false)
        });
        Ok(tensors.collect())
    }
}
