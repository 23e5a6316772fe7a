//! The tensors and metadata of a checkpoint's files, under their names.

use crate::error::Refusal;
use crate::format::{bad_tensor, check_tensor_count, metadata};
use crate::printable::quoted_name;
use crate::source::{Digests, Shard};
use crate::{Defect, FormatName, Header, MetadataValue, StoredTensor};
use gangway_core::Result;
use std::collections::{BTreeMap, btree_map};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// What the headers of a checkpoint say.
#[derive(Clone, Debug, Default)]
pub(crate) struct Catalog {
    /// The file or folder that was opened. Sources and lists have none.
    pub(crate) path: Option<PathBuf>,
    /// Where the first path led. Sources have none.
    pub(crate) folder: Option<PathBuf>,
    /// Sorted, with each once.
    pub(crate) formats: Vec<FormatName>,
    pub(crate) tensors: BTreeMap<String, StoredTensor>,
    /// Clones share it, since it can hold a whole vocabulary.
    pub(crate) metadata: Arc<BTreeMap<String, MetadataValue>>,
    /// Copied out of `metadata` when it is first asked for.
    pub(crate) text_metadata: Arc<OnceLock<BTreeMap<String, String>>>,
    /// Every shard has it too, so that it outlives any change of the plan.
    pub(crate) digest: Arc<AtomicU64>,
}

impl Catalog {
    /// Checks and adds what the reader of `format` found in `shard`.
    pub(crate) fn add(&mut self, shard: Shard, format: FormatName, header: Header) -> Result<()> {
        let shard = Arc::new(shard);
        if let Err(place) = self.formats.binary_search(&format) {
            self.formats.insert(place, format);
        }
        self.try_add(&shard, header).map_err(|refusal| refusal.at(&shard.path))
    }

    fn try_add(&mut self, shard: &Arc<Shard>, header: Header) -> Result<(), Refusal> {
        check_tensor_count(self.tensors.len() + header.entries.len())?;
        // A sum does not depend on the order in which a format lists things.
        let texts = header.metadata.iter().filter_map(|(key, it)| Some((key, it.as_str()?)));
        let mut digest = texts
            .map(|(key, text)| xxh3_64_with_seed(text.as_bytes(), xxh3_64(key.as_bytes())))
            .fold(shard.size, u64::wrapping_add);
        for entry in header.entries {
            let (name, tensor) = entry.place(shard)?;
            digest = digest.wrapping_add(digest_of(&name, &tensor));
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
        self.digest.fetch_add(digest, Ordering::Relaxed);
        shard.digests.get_or_init(|| Digests { header: digest, checkpoint: self.digest.clone() });
        Arc::make_mut(&mut self.metadata).extend(header.metadata);
        metadata::check_count(self.metadata.len())
    }

    #[inline]
    pub(crate) fn text_metadata(&self) -> &BTreeMap<String, String> {
        self.text_metadata.get_or_init(|| {
            let entries = self.metadata.iter();
            entries.filter_map(|(key, it)| Some((key.clone(), it.as_str()?.to_owned()))).collect()
        })
    }
}

/// A number that stands for one entry of a header, and is the same on every machine.
fn digest_of(name: &str, tensor: &StoredTensor) -> u64 {
    let named = xxh3_64_with_seed(tensor.dtype().name().as_bytes(), xxh3_64(name.as_bytes()));
    let sizes = tensor.shape().dims().iter().chain(tensor.strides().unwrap_or_default());
    let numbers = sizes.map(|&size| size as u64).chain([tensor.position().1]);
    numbers.fold(named, |digest, number| xxh3_64_with_seed(&number.to_le_bytes(), digest))
}
