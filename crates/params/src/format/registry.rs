//! The set of readers that a checkpoint is opened with, and choosing one by a file's content.

use super::signature::{self, PREFIX_BYTES};
use super::{folder, safetensors};
use crate::opening::Opening;
use crate::source::Shard;
use crate::{Checkpoint, CheckpointFile, Defect, Format, FormatName, Header, Source};
use gangway_core::{Error, ErrorKind, Result};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

const BUILT_IN: &[&dyn Format] = &[
    #[cfg(feature = "gguf")]
    &super::gguf::Gguf,
    #[cfg(feature = "paddle")]
    &super::paddle::PdiParams,
    #[cfg(feature = "paddle")]
    &super::paddle::PdParams,
    #[cfg(feature = "pytorch")]
    &super::pytorch::PyTorch,
];

/// The formats that a checkpoint may be in. [`Checkpoint::open`] uses [`Formats::new`].
#[derive(Clone)]
pub struct Formats {
    added: Vec<Arc<dyn Format>>,
    built_in: &'static [&'static dyn Format],
}

impl Formats {
    /// Safetensors, and each format whose feature is on: `gguf`, `paddle` and `pytorch`.
    pub fn new() -> Self {
        Self { added: Vec::new(), built_in: BUILT_IN }
    }

    /// Safetensors alone, whichever features are on.
    pub fn safetensors() -> Self {
        Self { added: Vec::new(), built_in: &[] }
    }

    /// Adds a format. Added formats are asked in order, before the built-in ones, whether they
    /// recognise a file.
    #[must_use]
    pub fn with(mut self, format: impl Format) -> Self {
        self.added.push(Arc::new(format));
        self
    }

    /// [`Checkpoint::open`], with these formats.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Checkpoint> {
        self.open_files([path])
    }

    /// [`Checkpoint::open_files`], with these formats.
    pub fn open_files(&self, paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<Checkpoint> {
        let paths: Vec<_> = paths.into_iter().collect();
        let paths: Vec<_> = paths.iter().map(AsRef::as_ref).collect();
        if paths.is_empty() {
            let message = "the list of a checkpoint's files is empty";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        pollster::block_on(Opening::of_paths(self, &paths)).map(Checkpoint::new)
    }

    /// [`Checkpoint::from_sources`], with these formats.
    pub async fn open_sources(
        &self,
        shards: impl IntoIterator<Item: Source>,
    ) -> Result<Checkpoint> {
        let mut opening = Opening::new(self);
        for source in shards {
            opening.add_shard(Shard::from_source(source).await?, None).await?;
        }
        opening.finish().await.map(Checkpoint::new)
    }

    /// The extensions of each format, in the order that a folder's files are preferred in. Those
    /// of readers that are off are among them, so that the error can say what the folder holds.
    pub(crate) fn extensions(&self) -> Vec<&[&str]> {
        let added = self.added.iter().map(|format| format.extensions());
        [folder::SAFETENSORS].into_iter().chain(added).chain(folder::OTHER_FORMATS).collect()
    }

    /// The name of the format that `shard` is in, and its header.
    pub(crate) async fn read(&self, shard: &Shard) -> Result<(FormatName, Header)> {
        let file = CheckpointFile { shard };
        let prefix = file.read(0..shard.size.min(PREFIX_BYTES)).await?;
        let format = match self.added.iter().find(|format| format.recognizes(&prefix)) {
            Some(added) => &**added,
            // Safetensors has no signature, and its header's length can spell another format's.
            None => match signature::header_range(&prefix, shard.size) {
                Ok(range) => {
                    return Ok((FormatName::SAFETENSORS, safetensors::read(&file, range).await?));
                }
                Err(defect @ Defect::OtherFormat(_)) => {
                    let found = self.built_in.iter().find(|format| format.recognizes(&prefix));
                    *found.ok_or_else(|| file.refuse(defect))?
                }
                Err(defect) => return Err(file.refuse(defect)),
            },
        };
        Ok((format.name(), format.read(&file).await?))
    }
}

impl Default for Formats {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Formats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let added = self.added.iter().map(|format| format.name().as_str());
        let built_in = self.built_in.iter().map(|format| format.name().as_str());
        f.debug_list()
            .entries(added)
            .entry(&FormatName::SAFETENSORS.as_str())
            .entries(built_in)
            .finish()
    }
}
