//! Where a checkpoint's bytes are kept: a file, or a store of the user's.

use crate::Printable;
use crate::file::ShardFile;
use crate::format::try_buffer;
use async_trait::async_trait;
use gangway_core::{Error, Result};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

/// The bytes of one checkpoint file, kept somewhere other than the file system: an object store,
/// say. Give it to [`Checkpoint::from_source`](crate::Checkpoint::from_source).
///
/// Several reads are under way at once. A blocking load polls them on its own threads, which
/// suits futures that need no particular executor. If they do need one, such as Tokio, use
/// [`Checkpoint::load_async`](crate::Checkpoint::load_async) or
/// [`Loader::in_background`](crate::Loader::in_background): those poll them on the caller's task.
///
/// ```
/// use gangway_core::Result;
/// use gangway_params::{Source, async_trait};
///
/// struct Embedded(&'static [u8]);
///
/// #[async_trait]
/// impl Source for Embedded {
///     fn name(&self) -> &str {
///         "the embedded model"
///     }
///
///     async fn size(&self) -> Result<u64> {
///         Ok(self.0.len() as u64)
///     }
///
///     async fn read_at(&self, offset: u64, into: &mut [u8]) -> Result<()> {
///         into.copy_from_slice(&self.0[offset as usize..][..into.len()]);
///         Ok(())
///     }
/// }
/// ```
#[async_trait]
pub trait Source: Send + Sync + 'static {
    /// What messages call it, such as its URL.
    fn name(&self) -> &str;

    /// Its length in bytes. It is asked once.
    async fn size(&self) -> Result<u64>;

    /// Fills all of `into` with the bytes at `offset`. The range is never empty, and lies within
    /// [`size`](Self::size).
    async fn read_at(&self, offset: u64, into: &mut [u8]) -> Result<()>;
}

#[async_trait]
impl<S: Source + ?Sized> Source for Arc<S> {
    fn name(&self) -> &str {
        (**self).name()
    }

    async fn size(&self) -> Result<u64> {
        (**self).size().await
    }

    async fn read_at(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        (**self).read_at(offset, into).await
    }
}

/// One file or source of a checkpoint.
pub(crate) struct Shard {
    /// Unique, and rising in the order of opening.
    pub(crate) id: u64,
    pub(crate) path: PathBuf,
    pub(crate) size: u64,
    /// It is set when the shard joins a checkpoint.
    pub(crate) digests: OnceLock<Digests>,
    store: Store,
}

/// What ranks know a file by, since its path and its times differ between machines.
pub(crate) struct Digests {
    /// Of its size and of what its header says.
    pub(crate) header: u64,
    /// The sum of that over all the files that were opened with it.
    pub(crate) checkpoint: Arc<AtomicU64>,
}

enum Store {
    File(ShardFile),
    Source(Box<dyn Source>),
}

impl Shard {
    fn new(path: PathBuf, size: u64, store: Store) -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let id = OPENED.fetch_add(1, Ordering::Relaxed);
        Self { id, path, size, digests: OnceLock::new(), store }
    }

    /// Opens one of a checkpoint's `shard_count` files.
    pub(crate) fn open(path: &Path, shard_count: usize) -> Result<Self> {
        let file = ShardFile::open(path, shard_count)?;
        Ok(Self::new(path.to_owned(), file.size, Store::File(file)))
    }

    pub(crate) async fn from_source(source: impl Source) -> Result<Self> {
        let path = PathBuf::from(source.name());
        let size = source.size().await.map_err(|error| reading(&path, error))?;
        Ok(Self::of_source(source, size))
    }

    pub(crate) fn of_source(source: impl Source, size: u64) -> Self {
        Self::new(source.name().into(), size, Store::Source(Box::new(source)))
    }

    pub(crate) fn is_file(&self) -> bool {
        self.file().is_some()
    }

    pub(crate) fn file(&self) -> Option<&ShardFile> {
        if let Store::File(file) = &self.store { Some(file) } else { None }
    }

    /// Reads a range whose length is within one of the [limits](crate::Limit).
    pub(crate) async fn read_range(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let len = (range.end - range.start) as usize;
        let mut bytes = try_buffer(len).map_err(|defect| defect.at(&self.path))?;
        bytes.resize(len, 0);
        self.read(range.start, &mut bytes).await?;
        Ok(bytes)
    }

    /// For a file, this finishes at its first poll.
    pub(crate) async fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        match &self.store {
            _ if into.is_empty() => Ok(()),
            Store::File(file) => file.read(&self.path, offset, into),
            Store::Source(source) => {
                source.read_at(offset, into).await.map_err(|error| reading(&self.path, error))
            }
        }
    }

    /// Refuses a file that was written since its header was read: the offsets may be stale.
    pub(crate) fn check_unchanged(&self) -> Result<()> {
        match &self.store {
            Store::File(file) => file.check_unchanged(&self.path),
            Store::Source(_) => Ok(()),
        }
    }
}

fn reading(path: &Path, error: Error) -> Error {
    error.context(format_args!("reading {}", Printable(path.display())))
}
