//! The tensors and metadata of a checkpoint's files, under their names.

use crate::error::Refusal;
use crate::format::{bad_tensor, check_tensor_count, metadata};
use crate::printable::quoted_name;
use crate::source::Shard;
use crate::{Defect, Header, MetadataValue, StoredTensor};
use gangway_core::Result;
use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

/// What the headers of a checkpoint say.
#[derive(Clone, Debug, Default)]
pub(crate) struct Catalog {
    /// The file or folder that was opened. Sources and lists have none.
    pub(crate) path: Option<PathBuf>,
    pub(crate) formats: BTreeSet<String>,
    pub(crate) tensors: BTreeMap<String, StoredTensor>,
    /// Clones share it, since it can hold a whole vocabulary.
    pub(crate) metadata: Arc<BTreeMap<String, MetadataValue>>,
    /// Copied out of `metadata` when it is first asked for.
    pub(crate) text_metadata: Arc<OnceLock<BTreeMap<String, String>>>,
}

impl Catalog {
    /// Checks and adds what the reader of `format` found in `shard`.
    pub(crate) fn add(&mut self, shard: Shard, format: &str, header: Header) -> Result<()> {
        let shard = Arc::new(shard);
        self.formats.insert(format.to_owned());
        self.try_add(&shard, header).map_err(|refusal| refusal.at(&shard.path))
    }

    fn try_add(&mut self, shard: &Arc<Shard>, header: Header) -> Result<(), Refusal> {
        check_tensor_count(self.tensors.len() + header.entries.len())?;
        for entry in header.entries {
            let (name, tensor) = entry.place(shard)?;
            match self.tensors.entry(name) {
                btree_map::Entry::Vacant(place) => _ = place.insert(tensor),
                btree_map::Entry::Occupied(other) if other.get().position().0 == shard.id => {
                    return Err(bad_tensor(other.key(), "is listed twice").into());
                }
                btree_map::Entry::Occupied(other) => {
                    let note = format!("the other shard is {}", quoted_name(other.get().path()));
                    return Err(Defect::RepeatedTensor { name: other.key().clone() }.noting(note));
                }
            }
        }
        Arc::make_mut(&mut self.metadata).extend(header.metadata);
        metadata::check_count(self.metadata.len())
    }

    pub(crate) fn text_metadata(&self) -> &BTreeMap<String, String> {
        self.text_metadata.get_or_init(|| {
            let entries = self.metadata.iter();
            entries.filter_map(|(key, it)| Some((key.clone(), it.as_str()?.to_owned()))).collect()
        })
    }
}
