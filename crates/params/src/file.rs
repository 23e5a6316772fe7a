//! A checkpoint's file, which is kept open while the process has descriptors to spare.

mod direct;

pub(crate) use direct::DIRECT_ALIGNMENT;

use crate::Defect;
use crate::error::io_error;
use gangway_core::Result;
use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// A regular file, and the state that it was opened in. Methods take the `path` that errors name.
pub(crate) struct ShardFile {
    access: Access,
    pub(crate) size: u64,
    modified: Option<SystemTime>,
    identity: Identity,
}

enum Access {
    /// Removing the file, or renaming another over it, changes nothing.
    Kept(File),
    /// It is opened for each read. The path is canonical, so that neither a new working directory
    /// nor a link that is pointed elsewhere leads to another file.
    Reopened { canonical: PathBuf },
}

impl ShardFile {
    /// Opens one of a checkpoint's `shard_count` files.
    pub(crate) fn open(path: &Path, shard_count: usize) -> Result<Self> {
        let failed = |error| io_error(path, error);
        // Opening a pipe or a device can wait, or have effects.
        if !fs::metadata(path).map_err(failed)?.is_file() {
            return Err(Defect::NotAFile.at(path));
        }
        let file = open_for_reading(path).map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        // A file that no path leads to, such as a `memfd`, can only be kept.
        let access = match (!may_keep(&file, shard_count)).then(|| path.canonicalize()) {
            Some(Ok(canonical)) => Access::Reopened { canonical },
            _ => Access::Kept(file),
        };
        let identity = Identity::of(&metadata);
        Ok(Self { access, size: metadata.len(), modified: metadata.modified().ok(), identity })
    }

    /// Fills `into`. A mapping is hardly faster, and kills the process if the file shrinks.
    pub(crate) fn read(&self, path: &Path, offset: u64, into: &mut [u8]) -> Result<()> {
        let read = match &self.access {
            Access::Kept(file) => read_exact_at(file, offset, into),
            Access::Reopened { canonical } => {
                // Opening a pipe would wait, so the path is checked first, and then what was opened.
                self.check_unchanged(path)?;
                let file = open_for_reading(canonical).map_err(|error| io_error(path, error))?;
                self.compare(path, file.metadata())?;
                read_exact_at(&file, offset, into)
            }
        };
        read.or_else(|error| {
            self.check_unchanged(path)?;
            Err(io_error(path, error))
        })
    }

    /// Refuses a file that was written since its header was read: the offsets may be stale.
    pub(crate) fn check_unchanged(&self, path: &Path) -> Result<()> {
        match &self.access {
            Access::Kept(file) => self.compare(path, file.metadata()),
            Access::Reopened { canonical } => self.compare(path, fs::metadata(canonical)),
        }
    }

    /// Whether `path` still leads to it, unwritten.
    pub(crate) fn is_at(&self, path: &Path) -> bool {
        fs::metadata(path).is_ok_and(|now| {
            Identity::of(&now) == self.identity && self.compare(path, Ok(now)).is_ok()
        })
    }

    fn compare(&self, path: &Path, now: io::Result<Metadata>) -> Result<()> {
        if let Access::Reopened { .. } = self.access {
            let is_gone = match &now {
                Ok(now) => !now.is_file() || Identity::of(now) != self.identity,
                Err(error) => error.kind() == io::ErrorKind::NotFound,
            };
            if is_gone {
                return Err(Defect::Replaced.at(path));
            }
        }
        let now = now.map_err(|error| io_error(path, error))?;
        if now.len() != self.size || now.modified().ok() != self.modified {
            return Err(Defect::Changed { before: self.size, now: now.len() }.at(path));
        }
        Ok(())
    }
}

/// The folder that `path` is in, which for a bare name is `.`.
pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// What tells a file from another one at the same path.
#[derive(PartialEq, Eq)]
struct Identity {
    #[cfg(unix)]
    device_and_inode: (u64, u64),
    /// A new file can get the inode number of a removed one.
    created: Option<SystemTime>,
}

impl Identity {
    fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        Self {
            #[cfg(unix)]
            device_and_inode: (metadata.dev(), metadata.ino()),
            created: metadata.created().ok(),
        }
    }
}

/// Whether keeping `file` open leaves the process enough descriptors.
///
/// A new descriptor is the lowest free one, so its number shows how many are in use, by every
/// checkpoint and by the rest of the program. Large checkpoints keep only those in the first half
/// of the limit, which leaves a further quarter for small ones. A low number proves nothing where
/// the descriptors past that share are open too, as after a burst.
#[cfg(unix)]
fn may_keep(file: &File, shard_count: usize) -> bool {
    const FEW_SHARDS: usize = 64;
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live `rlimit`, which is all that the call writes.
    if unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) } != 0 {
        return true;
    }
    let quarters = if shard_count <= FEW_SHARDS { 3 } else { 2 };
    let share = libc::c_int::try_from(limit.rlim_cur / 4 * quarters).unwrap_or(libc::c_int::MAX);
    // SAFETY: the call only asks whether a descriptor is open, and takes any number.
    let is_full_above = unsafe { libc::fcntl(share, libc::F_GETFD) } != -1;
    std::os::fd::AsRawFd::as_raw_fd(file) < share && !is_full_above
}

/// Windows allows a process millions of handles.
#[cfg(windows)]
fn may_keep(_: &File, _: usize) -> bool {
    true
}

fn open_for_reading(path: &Path) -> io::Result<File> {
    let file = File::open(path)?;
    #[cfg(target_os = "linux")]
    read_further_ahead(&file);
    Ok(file)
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
