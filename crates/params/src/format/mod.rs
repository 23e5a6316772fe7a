//! Checkpoints on disk: which files make one up, and what they say. Nothing here uses a device.

pub(crate) mod folder;
pub(crate) mod header;
pub(crate) mod index;
pub(crate) mod signature;

use crate::{Defect, limits};

/// Refuses a `count` past `most`.
fn within(count: u64, most: u64, of: &'static str) -> Result<(), Defect> {
    if count > most { Err(Defect::OverLimit { of, most }) } else { Ok(()) }
}

/// Refuses a checkpoint of too many tensors.
pub(crate) fn check_tensor_count(count: usize) -> Result<(), Defect> {
    within(count as u64, limits::TENSORS, "tensors")
}
