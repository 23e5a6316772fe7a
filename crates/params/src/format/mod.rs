//! Checkpoints on disk: which files make one up, and what they say. Nothing here uses a device.

#[cfg(any(feature = "gguf", feature = "paddle", feature = "pytorch"))]
mod cursor;
mod entry;
pub(crate) mod folder;
#[cfg(feature = "gguf")]
mod gguf;
pub(crate) mod index;
pub(crate) mod json;
pub(crate) mod metadata;
mod name;
#[cfg(feature = "paddle")]
pub(crate) mod paddle;
#[cfg(any(feature = "paddle", feature = "pytorch"))]
// Each of the two formats leaves some of what a pickle can hold unread.
#[cfg_attr(not(all(feature = "paddle", feature = "pytorch")), allow(dead_code))]
mod pickle;
#[cfg(feature = "pytorch")]
mod pytorch;
mod reader;
mod registry;
mod safetensors;
mod shard_name;
pub(crate) mod signature;
#[cfg(feature = "gguf")]
pub(crate) mod split;
mod value;

pub use entry::Entry;
pub use name::FormatName;
pub use reader::{CheckpointFile, Format, Header};
pub use registry::Formats;
pub use value::{MetadataArray, MetadataValue};

use crate::{Defect, Limit};

/// Refuses a checkpoint of too many tensors.
pub(crate) fn check_tensor_count(count: usize) -> Result<(), Defect> {
    Limit::Tensors.check(count as u64)
}

/// An empty buffer with room for `capacity` bytes. A file sets that size, so failing must not abort.
pub(crate) fn try_buffer(capacity: usize) -> Result<Vec<u8>, Defect> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(capacity).map_err(|_| Defect::NoMemory { needed: capacity as u64 })?;
    Ok(buffer)
}

pub(crate) fn bad_tensor(name: &str, problem: impl Into<String>) -> Defect {
    Defect::BadTensor { name: name.to_owned(), problem: problem.into() }
}

/// The defect of a sound file that uses something which no reader here takes.
#[cfg(any(feature = "gguf", feature = "paddle", feature = "pytorch"))]
fn unsupported(what: impl Into<String>, remedy: &str) -> Defect {
    Defect::Unsupported { what: what.into(), remedy: remedy.to_owned() }
}
