//! Checkpoints on disk: which files make one up, and what they say. Nothing here uses a device.

pub(crate) mod folder;
pub(crate) mod header;
pub(crate) mod index;
pub(crate) mod signature;

use crate::{Defect, Limit};

/// Refuses a checkpoint of too many tensors.
pub(crate) fn check_tensor_count(count: usize) -> Result<(), Defect> {
    Limit::Tensors.check(count as u64)
}
