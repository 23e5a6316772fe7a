//! What a format's reader is given, and what it gives back.

use super::entry::Entry;
use super::value::MetadataValue;
use crate::error::Refusal;
use crate::source::Shard;
use crate::{Defect, FormatName, Limit};
use async_trait::async_trait;
use gangway_core::{Error, Result};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::Path;

/// A reader of one file format. It says where each tensor's bytes are, and Gangway checks that
/// and moves them. Add one of your own with [`Formats::with`](crate::Formats::with).
///
/// ```
/// use gangway_core::{DType, Result};
/// use gangway_params::{CheckpointFile, Entry, Format, FormatName, Formats, Header, async_trait};
///
/// /// `VEC1`, a count of four bytes, and that many floats.
/// struct Vector;
///
/// #[async_trait]
/// impl Format for Vector {
///     fn name(&self) -> FormatName {
///         FormatName::new("vector")
///     }
///
///     fn recognizes(&self, prefix: &[u8]) -> bool {
///         prefix.starts_with(b"VEC1")
///     }
///
///     async fn read(&self, file: &CheckpointFile<'_>) -> Result<Header> {
///         let count = u32::from_le_bytes(file.read_array(4).await?) as usize;
///         Ok(Header::new([Entry::new("vector", DType::F32, [count], 8)]))
///     }
/// }
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("one.vec");
/// # std::fs::write(&path, [*b"VEC1", 1_u32.to_le_bytes(), 0.5_f32.to_le_bytes()].concat())?;
/// let checkpoint = Formats::new().with(Vector).open(&path)?;
/// assert_eq!(checkpoint.get("vector")?.to_host()?.to_vec::<f32>()?, [0.5]);
/// # Ok::<(), gangway_core::Error>(())
/// ```
#[async_trait]
pub trait Format: Send + Sync + 'static {
    /// What [`Checkpoint::formats`](crate::Checkpoint::formats) calls it.
    fn name(&self) -> FormatName;

    /// Whether a file is in this format. `prefix` is its first 256 bytes, or all of a shorter one.
    fn recognizes(&self, prefix: &[u8]) -> bool;

    /// The extensions, with no dot, by which its files are found in a folder.
    fn extensions(&self) -> &[&str] {
        &[]
    }

    /// Lists the tensors and metadata of a file that it recognised.
    async fn read(&self, file: &CheckpointFile<'_>) -> Result<Header>;
}

/// The file or [`Source`](crate::Source) that a [`Format`] is reading.
pub struct CheckpointFile<'a> {
    pub(crate) shard: &'a Shard,
}

impl CheckpointFile<'_> {
    /// Its path, or its source's name.
    pub fn path(&self) -> &Path {
        &self.shard.path
    }

    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.shard.size
    }

    /// Reads a range. One that passes the end of the file, or [`Limit::HeaderBytes`], is refused
    /// before anything is allocated, so it can come straight from the file.
    pub async fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        self.check_end(range.end)?;
        let Some(len) = range.end.checked_sub(range.start) else {
            let problem = format!("its range of bytes {range:?} ends before it starts");
            return Err(self.refuse(Defect::BadHeader(problem)));
        };
        Limit::HeaderBytes.check(len).map_err(|defect| self.refuse(defect))?;
        self.shard.read_range(range).await
    }

    /// Reads the `N` bytes at `offset`.
    pub async fn read_array<const N: usize>(&self, offset: u64) -> Result<[u8; N]> {
        self.check_end(offset.saturating_add(N as u64))?;
        let mut bytes = [0; N];
        self.shard.read(offset, &mut bytes).await?;
        Ok(bytes)
    }

    /// The error for a defect of this file, with a [`CheckpointError`](crate::CheckpointError) as
    /// its detail.
    pub fn refuse(&self, defect: Defect) -> Error {
        self.error(defect)
    }

    pub(crate) fn error(&self, refusal: impl Into<Refusal>) -> Error {
        refusal.into().at(self.path())
    }

    /// Refuses the file as truncated unless it reaches `end`.
    pub(crate) fn check_end(&self, end: u64) -> Result<()> {
        match self.size() {
            actual if actual < end => Err(self.refuse(Defect::Truncated { expected: end, actual })),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for CheckpointFile<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CheckpointFile").field(&self.path()).finish()
    }
}

/// What one file holds.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Header {
    /// Its tensors. Their bytes may overlap, and their names must differ.
    pub entries: Vec<Entry>,
    /// Whatever else it says.
    pub metadata: BTreeMap<String, MetadataValue>,
    #[cfg(feature = "gguf")]
    pub(crate) part: Option<Part>,
}

impl Header {
    /// A header of these tensors, with no metadata.
    pub fn new(entries: impl IntoIterator<Item = Entry>) -> Self {
        Self { entries: entries.into_iter().collect(), ..Self::default() }
    }
}

/// What a file says of itself when it is one of a split set.
#[cfg(feature = "gguf")]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    /// From 0, and less than `count`.
    pub(crate) number: u64,
    pub(crate) count: u64,
    /// The tensors of the whole set.
    pub(crate) tensors: Option<u64>,
}
