//! An open checkpoint, and choosing what to load from it.

mod edit;

use crate::catalog::Catalog;
use crate::extents::Extents;
use crate::patterns::{Patterns, has_wildcard};
use crate::printable::{listed, quoted};
use crate::{
    FormatName, Formats, Loader, MetadataValue, Parameters, Printable, Source, StoredTensor,
};
use gangway_core::{ByteSize, Error, ErrorKind, Result};
use gangway_runtime::{Context, Tensor};
use std::collections::{BTreeMap, BTreeSet, HashSet, btree_map};
use std::ops::RangeBounds;
use std::path::Path;

/// A checkpoint whose headers have been read and checked. Its data has not been read.
///
/// ```
/// # use gangway::Checkpoint;
/// # let (ctx, folder) = (gangway::open("sim")?, tempfile::tempdir()?);
/// # let header = r#"{"fc.bias":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}}"#.as_bytes();
/// # let file = [&(header.len() as u64).to_le_bytes(), header, &[1, 2, 3, 4]].concat();
/// # std::fs::write(folder.path().join("model.safetensors"), file)?;
/// let weights = Checkpoint::open(&folder)?.load(&ctx)?;
/// assert_eq!(weights.get("fc.bias")?.to_vec::<u8>()?, [1, 2, 3, 4]);
///
/// let share = Checkpoint::open(&folder)?.select(["fc.*"])?.rows("fc.bias", 2..)?;
/// assert_eq!(share.load(&ctx)?.get("fc.bias")?.to_vec::<u8>()?, [3, 4]);
/// # Ok::<(), gangway::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Checkpoint {
    catalog: Catalog,
}

impl Checkpoint {
    pub(crate) fn new(catalog: Catalog) -> Self {
        Self { catalog }
    }

    /// Opens a file, an index of shards, or a model's folder. A file's format is told by its
    /// content, and can be any of [`Formats::new`].
    ///
    /// What is not a usable checkpoint is refused here, with a
    /// [`CheckpointError`](crate::CheckpointError) as the error's detail.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Formats::new().open(path)
    }

    /// Opens several paths, each as [`open`](Self::open) takes it, as one checkpoint. No name may
    /// be in two of them.
    pub fn open_files(paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<Self> {
        Formats::new().open_files(paths)
    }

    /// Opens a file that is kept in a store of the caller's.
    pub async fn from_source(source: impl Source) -> Result<Self> {
        Self::from_sources([source]).await
    }

    /// Opens the shards of one checkpoint. No name may be in two of them.
    pub async fn from_sources(shards: impl IntoIterator<Item: Source>) -> Result<Self> {
        Formats::new().open_sources(shards).await
    }

    /// The formats that its files are in, each once.
    pub fn formats(&self) -> impl Iterator<Item = FormatName> {
        self.catalog.formats.iter().copied()
    }

    /// The model's folder, where files such as `config.json` are: the folder that was opened, the
    /// snapshot that was chosen in a Hugging Face cache, or the folder of the file or index.
    ///
    /// Of several paths, the first counts. A checkpoint that was opened from sources, or collected
    /// from tensors, has none.
    pub fn folder(&self) -> Option<&Path> {
        self.catalog.folder.as_deref()
    }

    /// How many tensors it has.
    pub fn len(&self) -> usize {
        self.catalog.tensors.len()
    }

    /// Whether it has no tensors.
    pub fn is_empty(&self) -> bool {
        self.catalog.tensors.is_empty()
    }

    /// The size of its data, in which tied names count once.
    pub fn size(&self) -> ByteSize {
        Extents::of(self.catalog.tensors.values()).sizes().sum()
    }

    /// Whether it has a tensor called `name`.
    pub fn contains(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    /// The tensor called `name`. If there is none, the error says so.
    pub fn get(&self, name: &str) -> Result<&StoredTensor> {
        self.find(name).ok_or_else(|| {
            let name = quoted(name);
            self.not_found(format!("the checkpoint has no tensor {name}; `iter` lists its names"))
        })
    }

    fn not_found(&self, message: String) -> Error {
        let error = Error::new(ErrorKind::NotFound, message);
        match &self.catalog.path {
            Some(path) => error.context(Printable(path.display())),
            None => error,
        }
    }

    pub(crate) fn find(&self, name: &str) -> Option<&StoredTensor> {
        self.catalog.tensors.get(name)
    }

    /// Its tensors, by name.
    pub fn iter(&self) -> btree_map::Iter<'_, String, StoredTensor> {
        self.catalog.tensors.iter()
    }

    /// The entries of its [metadata](Self::typed_metadata) that are text, as all of a safetensors
    /// file's are.
    #[inline]
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        self.catalog.text_metadata()
    }

    /// What its files say besides their tensors. Where shards give one key different values, the
    /// last wins.
    pub fn typed_metadata(&self) -> &BTreeMap<String, MetadataValue> {
        &self.catalog.metadata
    }

    /// The value of one key of its [metadata](Self::typed_metadata), or `None` if there is no such
    /// key. `T` is an integer, a float, `bool`, `&str`, or a slice such as `&[String]`.
    ///
    /// An integer of any width converts if it fits, and so does a float. Any other type than the
    /// stored one is an error that names the key. Text is never parsed.
    pub fn metadata_value<'a, T>(&'a self, key: &str) -> Result<Option<T>>
    where
        T: TryFrom<&'a MetadataValue, Error = Error>,
    {
        let value = self.catalog.metadata.get(key).map(T::try_from).transpose();
        value.map_err(|error| error.context(quoted(key)))
    }

    /// Keeps the tensors whose names start with `key` and a dot, and takes that off their names.
    /// This gives the state dict that a training checkpoint holds under a key such as `model`.
    #[inline]
    pub fn nested(mut self, key: &str) -> Result<Self> {
        let inner = |name: &str| Some(name.strip_prefix(key)?.strip_prefix('.')?.to_owned());
        if !self.iter().any(|(name, _)| inner(name).is_some()) {
            let outer = self.iter().filter_map(|(name, _)| Some(name.split_once('.')?.0));
            let keys = Vec::from_iter(outer.collect::<BTreeSet<_>>());
            let keys = if keys.is_empty() { "no keys".into() } else { listed(&keys) };
            let message = format!("no tensor is nested under {}; it has {keys}", quoted(key));
            return Err(self.not_found(message));
        }
        let tensors = std::mem::take(&mut self.catalog.tensors).into_iter();
        self.catalog.tensors = tensors.filter_map(|(name, it)| Some((inner(&name)?, it))).collect();
        Ok(self)
    }

    /// Keeps the tensors whose whole name matches one of `patterns`, in which `*` stands for any
    /// text and `?` for one character. A pattern that matches nothing is an error.
    pub fn select(self, patterns: impl IntoIterator<Item: AsRef<str>>) -> Result<Self> {
        let patterns: Vec<_> = patterns.into_iter().collect();
        let (mut exact, mut wild, mut ids) = (HashSet::new(), Patterns::new(), Vec::new());
        for pattern in patterns.iter().map(AsRef::as_ref) {
            let id = has_wildcard(pattern).then(|| wild.add(pattern));
            exact.extend(id.is_none().then_some(pattern));
            ids.push((pattern, id));
        }
        let selected = self.filter(|name, _| wild.match_name(name) || exact.contains(name));
        for (pattern, id) in ids {
            if !id.map_or_else(|| selected.find(pattern).is_some(), |id| wild.has_matched(id)) {
                let message = format!(
                    "no tensor's name matches {}; a pattern must match a whole name",
                    quoted(pattern)
                );
                return Err(selected.not_found(message));
            }
        }
        Ok(selected)
    }

    /// Keeps the tensors for which `keep` returns true.
    #[must_use]
    pub fn filter(mut self, mut keep: impl FnMut(&str, &StoredTensor) -> bool) -> Self {
        self.catalog.tensors.retain(|name, tensor| keep(name, tensor));
        self
    }

    /// Narrows the tensor called `name` to a range of its first dimension. Only those bytes are read.
    pub fn rows(mut self, name: &str, rows: impl RangeBounds<usize>) -> Result<Self> {
        let tensor = self.get(name)?;
        let narrowed = tensor.rows(rows).map_err(|error| {
            error.context(quoted(name)).context(Printable(tensor.path().display()))
        })?;
        self.catalog.tensors.insert(name.to_owned(), narrowed);
        Ok(self)
    }

    /// Makes `alias` a second name for the tensor `stored`, replacing any tensor called `alias`.
    /// The two are read once and share one storage on the device.
    pub fn tie(mut self, alias: impl Into<String>, stored: &str) -> Result<Self> {
        let tensor = self.get(stored)?.clone();
        self.catalog.tensors.insert(alias.into(), tensor);
        Ok(self)
    }

    /// Loads every tensor onto the device of `ctx`, and returns once they are there. A [`Loader`]
    /// does the same with options.
    pub fn load(&self, ctx: &Context) -> Result<Parameters> {
        Loader::new().load(self, ctx)
    }

    /// Like [`load`](Self::load), without blocking. See [`Loader::in_background`].
    pub async fn load_async(&self, ctx: &Context) -> Result<Parameters> {
        let (checkpoint, ctx) = (self.clone(), ctx.clone());
        Loader::new().in_background(move |mut loader| loader.load(&checkpoint, &ctx)).await
    }

    /// Writes its tensors over those of a running model. See [`Loader::refresh`].
    pub fn refresh<'w>(
        &self,
        weights: impl IntoIterator<Item = (impl AsRef<str>, &'w Tensor)>,
    ) -> Result<()> {
        Loader::new().refresh(self, weights)
    }
}

impl IntoIterator for Checkpoint {
    type Item = (String, StoredTensor);
    type IntoIter = btree_map::IntoIter<String, StoredTensor>;

    fn into_iter(self) -> Self::IntoIter {
        self.catalog.tensors.into_iter()
    }
}

impl<'a> IntoIterator for &'a Checkpoint {
    type Item = (&'a String, &'a StoredTensor);
    type IntoIter = btree_map::Iter<'a, String, StoredTensor>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
