//! Putting a file into the page cache, and taking it out.

use gangway::{Error, Result};
use std::fs::File;
use std::io;

/// Reads a file into the page cache, unless it is there.
pub fn cache(mut file: &File) -> Result<()> {
    if !cached_share(file).is_ok_and(|share| share > 0.99) {
        io::copy(&mut file, &mut io::sink())?;
    }
    Ok(())
}

#[cfg(target_os = "linux")]
pub(crate) fn evict(file: &File) -> Result<()> {
    use std::os::fd::AsRawFd;
    // The file is synced first, because eviction leaves dirty pages in the cache.
    file.sync_data()?;
    // SAFETY: the descriptor is open, and the advice changes no contents.
    let code = unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
    if code != 0 {
        return Err(io::Error::from_raw_os_error(code).into());
    }
    if cached_share(file)? > 0.1 {
        let reason = "the checkpoint cannot be dropped from the page cache: use a folder on a disk";
        return Err(Error::new(gangway::ErrorKind::Unsupported, reason));
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn cached_share(file: &File) -> Result<f64> {
    // SAFETY: the mapping is never read, so a change to the file does no harm. `mincore` writes a
    // byte for each of its pages.
    let pages = unsafe {
        let mapping = memmap2::Mmap::map(file)?;
        let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let mut pages = vec![0_u8; mapping.len().div_ceil(page)];
        let start = mapping.as_ptr().cast_mut().cast();
        if libc::mincore(start, mapping.len(), pages.as_mut_ptr()) != 0 {
            return Err(io::Error::last_os_error().into());
        }
        pages
    };
    Ok(pages.iter().filter(|&&state| state & 1 == 1).count() as f64 / pages.len() as f64)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn evict(file: &File) -> Result<()> {
    cached_share(file).map(drop)
}

#[cfg(not(target_os = "linux"))]
fn cached_share(_file: &File) -> Result<f64> {
    Err(Error::new(gangway::ErrorKind::Unsupported, "the page cache is controlled on Linux only"))
}
