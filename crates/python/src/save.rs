//! Writing safetensors.

use crate::error::Raises;
use crate::tensor::{Tensor, unwrap_named};
use gangway::params::Durability;
use gangway::{ByteSize, Saver};
use pyo3::prelude::*;
use std::collections::BTreeMap;
use std::path::PathBuf;

#[pyfunction]
pub(crate) fn save(
    py: Python<'_>,
    tensors: Vec<(String, Py<Tensor>)>,
    path: PathBuf,
    is_folder: bool,
    shard_size: Option<usize>,
    metadata: BTreeMap<String, String>,
    durable: bool,
) -> Raises<()> {
    let durability = if durable { Durability::Disk } else { Durability::PageCache };
    let saver = metadata.into_iter().fold(Saver::new(), |it, (key, text)| it.metadata(key, text));
    let (saver, tensors) = (saver.durability(durability), unwrap_named(&tensors));
    Ok(py.detach(|| match shard_size {
        Some(size) => saver.save_sharded(tensors, path, ByteSize::new(size)),
        None if is_folder => saver.save_folder(tensors, path),
        None => saver.save(tensors, path),
    })?)
}
