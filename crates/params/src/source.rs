//! Where a checkpoint's bytes are kept: a file, or a store of the user's.

use crate::error::io_error;
use crate::format::header::{self, Header};
use crate::format::signature::{self, PREFIX_BYTES};
use crate::{Defect, Printable};
use async_trait::async_trait;
use gangway_core::{Error, ErrorKind, Result};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

/// The bytes of one safetensors file, kept somewhere other than the file system: an object store,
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

/// One open file or source. A file stays open, so renaming another over it changes nothing.
pub(crate) struct Shard {
    /// Unique, and rising in the order of opening.
    pub(crate) id: u64,
    pub(crate) path: PathBuf,
    pub(crate) size: u64,
    store: Store,
}

enum Store {
    File { file: File, modified: Option<SystemTime> },
    Source(Box<dyn Source>),
}

impl Shard {
    fn new(path: PathBuf, size: u64, store: Store) -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        Self { id: OPENED.fetch_add(1, Ordering::Relaxed), path, size, store }
    }

    pub(crate) fn open(path: &Path) -> Result<Self> {
        let failed = |error| io_error(path, error);
        // Opening a pipe would wait for a writer.
        if !fs::metadata(path).map_err(failed)?.is_file() {
            return Err(Defect::NotAFile.at(path));
        }
        let file = File::open(path).map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        #[cfg(target_os = "linux")]
        read_further_ahead(&file);
        let store = Store::File { file, modified: metadata.modified().ok() };
        Ok(Self::new(path.to_owned(), metadata.len(), store))
    }

    pub(crate) async fn from_source(source: impl Source) -> Result<Self> {
        let path = PathBuf::from(source.name());
        let size = source.size().await.map_err(|error| reading(&path, error))?;
        Ok(Self::new(path, size, Store::Source(Box::new(source))))
    }

    pub(crate) fn is_file(&self) -> bool {
        matches!(self.store, Store::File { .. })
    }

    /// The header, and where the data starts.
    pub(crate) async fn header(&self) -> Result<(Header, u64)> {
        let at = |defect: Defect| defect.at(&self.path);
        let prefix = self.read_range(0..self.size.min(PREFIX_BYTES)).await?;
        let range = signature::header_range(&prefix, self.size).map_err(at)?;
        let json = self.read_range(range.clone()).await?;
        Ok((header::parse(&json, range.end, self.size).map_err(at)?, range.end))
    }

    /// Reads a range whose length is within one of the [limits](crate::Limit).
    pub(crate) async fn read_range(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.read(range.start, &mut bytes).await?;
        Ok(bytes)
    }

    /// For a file, this finishes at its first poll.
    pub(crate) async fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        match &self.store {
            _ if into.is_empty() => Ok(()),
            // A mapping is hardly faster, and kills the process if the file shrinks.
            Store::File { file, .. } => read_exact_at(file, offset, into).or_else(|error| {
                self.check_unchanged()?;
                Err(reading(&self.path, error.into()))
            }),
            Store::Source(source) => {
                source.read_at(offset, into).await.map_err(|error| reading(&self.path, error))
            }
        }
    }

    /// Refuses a file that was written since its header was read: the offsets may be stale.
    pub(crate) fn check_unchanged(&self) -> Result<()> {
        let Store::File { file, modified } = &self.store else { return Ok(()) };
        let now = file.metadata().map_err(|error| io_error(&self.path, error))?;
        if now.len() != self.size || now.modified().ok() != *modified {
            return Err(Defect::Changed { before: self.size, now: now.len() }.at(&self.path));
        }
        Ok(())
    }

    /// Opens a file that a checkpoint cannot do without.
    pub(crate) fn open_required(path: &Path) -> Result<Self> {
        Self::open(path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Defect::MissingShard.at(path),
            _ => error,
        })
    }
}

fn reading(path: &Path, error: Error) -> Error {
    error.context(format_args!("reading {}", Printable(path.display())))
}

/// Several threads read in turn, which the usual read-ahead does not keep up with.
#[cfg(target_os = "linux")]
fn read_further_ahead(file: &File) {
    let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
    // SAFETY: the descriptor is open. Advice changes no contents, and a refusal does no harm.
    unsafe { libc::posix_fadvise(descriptor, 0, 0, libc::POSIX_FADV_SEQUENTIAL) };
}

#[cfg(unix)]
fn read_exact_at(file: &File, offset: u64, into: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, into, offset)
}

#[cfg(windows)]
fn read_exact_at(file: &File, offset: u64, into: &mut [u8]) -> io::Result<()> {
    let mut filled = 0;
    while filled < into.len() {
        let at = offset + filled as u64;
        match std::os::windows::fs::FileExt::seek_read(file, &mut into[filled..], at)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => filled += count,
        }
    }
    Ok(())
}
