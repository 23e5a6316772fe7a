//! A file that is written under a hidden name, and removed unless it is kept.

use super::Durability;
use gangway_core::Result;
use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};

pub(super) struct Output {
    path: PathBuf,
    /// Without one, it is opened for each write.
    file: Option<File>,
    durability: Durability,
    is_kept: bool,
}

impl Output {
    /// A new file of `size` bytes in `folder`, whose name starts with `prefix`. It is locked while
    /// it is open, which tells it from what a crash left.
    pub(super) fn create(
        folder: &Path,
        prefix: &str,
        size: u64,
        durability: Durability,
    ) -> Result<Self> {
        let (path, file) = loop {
            // Other libraries choose their reader by the extension.
            let unique = RandomState::new().hash_one(std::process::id());
            let path = folder.join(format!("{prefix}{unique:016x}.safetensors"));
            let file = File::create_new(&path)?;
            // Until it is locked, another save can take it for a leftover and remove it.
            if !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && path.try_exists()? {
                break (path, file);
            }
        };
        let output = Self { path, file: Some(file), durability, is_kept: false };
        output.with_file(|file| reserve(file, size))?;
        Ok(output)
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Gives its descriptor back.
    pub(super) fn close(&mut self) {
        self.file = None;
    }

    /// From now on a drop leaves the file.
    pub(super) fn keep(&mut self) {
        self.is_kept = true;
    }

    fn with_file(&self, work: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
        Ok(match &self.file {
            Some(file) => work(file),
            None => work(&File::options().write(true).open(&self.path)?),
        }?)
    }

    pub(super) fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.with_file(|file| {
            write_all_at(file, offset, bytes)?;
            if self.durability == Durability::Disk {
                start_writing_back(file, offset, bytes.len());
            }
            Ok(())
        })
    }

    /// Waits for the disk, if its durability asks for that.
    pub(super) fn sync(&self) -> Result<()> {
        match self.durability {
            Durability::Disk => self.with_file(File::sync_all),
            Durability::PageCache => Ok(()),
        }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.close();
        if !self.is_kept {
            // The next save removes what stays.
            _ = fs::remove_file(&self.path);
        }
    }
}

/// Finds a full disk before any download, and spares the writes their allocations.
#[cfg(target_os = "linux")]
fn reserve(file: &File, size: u64) -> io::Result<()> {
    let len = size.try_into().map_err(|_| io::ErrorKind::FileTooLarge)?;
    // SAFETY: the descriptor is open, and the call takes no pointer.
    if unsafe { libc::fallocate(std::os::fd::AsRawFd::as_raw_fd(file), 0, 0, len) } == 0 {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    match error.raw_os_error() {
        Some(libc::ENOSPC | libc::EDQUOT | libc::EFBIG) => Err(error),
        // Many file systems cannot reserve, and the writes find any other fault.
        _ => Ok(()),
    }
}

#[cfg(not(target_os = "linux"))]
fn reserve(file: &File, size: u64) -> io::Result<()> {
    file.set_len(size)
}

/// Has the disk work during the download, and not only in the final wait.
#[cfg(target_os = "linux")]
fn start_writing_back(file: &File, offset: u64, len: usize) {
    /// A shorter write is likely to share its pages with the next.
    const SHORTEST: usize = 256 << 10;
    if let (Ok(offset), Ok(len), SHORTEST..) = (offset.try_into(), len.try_into(), len) {
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
        // SAFETY: the descriptor is open, and the call takes no pointer. The sync reports any error.
        unsafe { libc::sync_file_range(descriptor, offset, len, libc::SYNC_FILE_RANGE_WRITE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn start_writing_back(_: &File, _: u64, _: usize) {}

#[cfg(unix)]
fn write_all_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, offset)
}

#[cfg(windows)]
fn write_all_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        match std::os::windows::fs::FileExt::seek_write(file, &bytes[done..], offset + done as u64)?
        {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            count => done += count,
        }
    }
    Ok(())
}
