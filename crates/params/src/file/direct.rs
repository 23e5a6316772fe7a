//! Reading past the page cache.

use super::ShardFile;
use crate::Printable;
use crate::error::io_error;
use gangway_core::{Error, ErrorKind, Result};
use std::fs::File;
use std::io;
use std::path::Path;

/// A direct read's offset, length and address are multiples of this, which suits every common disk.
pub(crate) const DIRECT_ALIGNMENT: usize = 4096;

impl ShardFile {
    /// Fails unless it can be read directly.
    pub(crate) fn check_direct(&self, path: &Path) -> Result<()> {
        self.open_direct(path).map(drop)
    }

    /// Fills `into`, or as much of it as the file has. All is [aligned](DIRECT_ALIGNMENT).
    pub(crate) fn read_direct(&self, path: &Path, offset: u64, into: &mut [u8]) -> Result<()> {
        // Opening takes a hundredth of the time that the disk does, and keeps no descriptor.
        let file = self.open_direct(path)?;
        let wanted = self.size.saturating_sub(offset).min(into.len() as u64) as usize;
        read_at_least(&file, offset, into, wanted).or_else(|error| {
            self.check_unchanged(path)?;
            Err(refusal(path, error))
        })
    }

    #[cfg(target_os = "linux")]
    fn open_direct(&self, path: &Path) -> Result<File> {
        use super::Access;
        use std::os::{fd::AsRawFd, unix::fs::OpenOptionsExt};
        let open = |path: &Path| File::options().read(true).custom_flags(libc::O_DIRECT).open(path);
        match &self.access {
            // The flag cannot be set on the file that others read, and its path may lead elsewhere now.
            Access::Kept(file) => open(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref())
                .map_err(|error| refusal(path, error)),
            Access::Reopened { canonical } => {
                self.check_unchanged(path)?;
                let file = open(canonical).map_err(|error| refusal(path, error))?;
                self.compare(path, file.metadata()).map(|()| file)
            }
        }
    }

    #[cfg(not(target_os = "linux"))]
    fn open_direct(&self, path: &Path) -> Result<File> {
        Err(refusal(path, io::ErrorKind::Unsupported.into()))
    }
}

fn refusal(path: &Path, error: io::Error) -> Error {
    use io::ErrorKind::{InvalidInput, NotFound, Unsupported};
    if !matches!(error.kind(), InvalidInput | NotFound | Unsupported) {
        return io_error(path, error);
    }
    let message = format!(
        "{}: it cannot be read directly here ({error}); load it through the page cache",
        Printable(path.display())
    );
    Error::new(ErrorKind::Unsupported, message)
}

/// The last block of a file is asked for whole, and comes short.
fn read_at_least(mut file: &File, offset: u64, into: &mut [u8], wanted: usize) -> io::Result<()> {
    use io::{Read, Seek};
    file.seek(io::SeekFrom::Start(offset))?;
    let mut filled = 0;
    while filled < wanted {
        match file.read(&mut into[filled..]) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
