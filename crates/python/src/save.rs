//! Writing safetensors.

use crate::error::Raises;
use crate::job::{Job, Settings};
use crate::tensor::{Tensor, unwrap_named};
use gangway::params::Durability;
use gangway::{ByteSize, Saver};
use pyo3::prelude::*;
use std::collections::BTreeMap;
use std::path::PathBuf;

#[pyfunction]
#[expect(clippy::too_many_arguments, reason = "they are the keywords of `gangway.save`")]
pub(crate) fn save(
    py: Python<'_>,
    job: &Job,
    tensors: Vec<(String, Py<Tensor>)>,
    path: PathBuf,
    is_folder: bool,
    shard_size: Option<usize>,
    metadata: BTreeMap<String, String>,
    durable: bool,
    settings: &Settings,
) -> Raises<()> {
    let durability = if durable { Durability::Disk } else { Durability::PageCache };
    let saver = metadata.into_iter().fold(Saver::new(), |it, (key, text)| it.metadata(key, text));
    let saver = settings.threads.into_iter().fold(saver, Saver::threads);
    let mut saver = saver.budget(settings.host_budget).durability(durability).progress(job.watch());
    let tensors = unwrap_named(&tensors);
    job.supervise(py, Some(settings), || match shard_size {
        Some(size) => saver.save_sharded(tensors, path, ByteSize::new(size)),
        None if is_folder => saver.save_folder(tensors, path),
        None => saver.save(tensors, path),
    })
}
