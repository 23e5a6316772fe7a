//! The memory file behind simulated memory that processes share.
//!
//! It holds the memory's bytes and then the UUID of their device. Its size is sealed, because a file
//! that shrank would kill every process that has it mapped.

use gangway_core::{Access, DeviceUuid, Error, ErrorKind, MemoryDescriptor, Result};
use memmap2::{MmapOptions, MmapRaw};
use std::fs::File;

const UUID_LEN: usize = 16;

/// Memory that lasts while any process has it open or mapped.
#[derive(Debug)]
pub struct SharedFile {
    file: File,
    size: usize,
    device: [u8; UUID_LEN],
}

impl SharedFile {
    /// New memory of `device`.
    pub fn create(size: usize, device: Option<DeviceUuid>) -> Result<Self> {
        let device = device.map(DeviceUuid::bytes).unwrap_or_default();
        Ok(Self { file: system::create(size as u64, &device)?, size, device })
    }

    /// The memory behind a descriptor, which can be of any file.
    pub fn open(descriptor: &MemoryDescriptor) -> Result<Self> {
        let refusal = "the descriptor is not of simulated device memory";
        system::open(descriptor)?.ok_or_else(|| Error::new(ErrorKind::InvalidArgument, refusal))
    }

    /// A new descriptor of it.
    pub fn export(&self) -> Result<MemoryDescriptor> {
        system::export(&self.file)
    }

    /// The bytes of memory.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The device that it was made on.
    pub fn device(&self) -> Option<DeviceUuid> {
        DeviceUuid::new(self.device)
    }

    pub(crate) fn map(&self, access: Access) -> Result<MmapRaw> {
        let mut options = MmapOptions::new();
        Ok(match access.writes() {
            true => options.len(self.size).map_raw(&self.file)?,
            false => options.len(self.size).map_raw_read_only(&self.file)?,
        })
    }
}

#[cfg(target_os = "linux")]
mod system {
    use super::*;
    use std::io;
    use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
    use std::os::unix::fs::FileExt;

    const SEALS: i32 = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;

    fn checked(status: i32) -> io::Result<i32> {
        if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status) }
    }

    pub(super) fn create(size: u64, device: &[u8]) -> Result<File> {
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        // SAFETY: the name is a C string, and nothing else owns the new descriptor.
        let file = unsafe {
            File::from_raw_fd(checked(libc::memfd_create(c"gangway-sim".as_ptr(), flags))?)
        };
        file.write_all_at(device, size)?;
        // SAFETY: this command takes an integer, and touches no memory.
        checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, SEALS) })?;
        Ok(file)
    }

    pub(super) fn open(descriptor: &MemoryDescriptor) -> Result<Option<SharedFile>> {
        // SAFETY: this command touches no memory.
        let seals = unsafe { libc::fcntl(descriptor.as_fd().as_raw_fd(), libc::F_GET_SEALS) };
        if seals < 0 || seals & SEALS != SEALS {
            return Ok(None);
        }
        let (file, mut device) =
            (File::from(descriptor.as_fd().try_clone_to_owned()?), [0; UUID_LEN]);
        let len = usize::try_from(file.metadata()?.len()).ok();
        let Some(size @ 1..) = len.and_then(|len| len.checked_sub(UUID_LEN)) else {
            return Ok(None);
        };
        file.read_exact_at(&mut device, size as u64)?;
        Ok(Some(SharedFile { file, size, device }))
    }

    pub(super) fn export(file: &File) -> Result<MemoryDescriptor> {
        Ok(OwnedFd::from(file.try_clone()?).into())
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use super::*;

    fn unsupported<T>() -> Result<T> {
        Err(Error::unsupported("shareable memory anywhere but on Linux"))
    }

    pub(super) fn create(_: u64, _: &[u8]) -> Result<File> {
        unsupported()
    }

    pub(super) fn open(_: &MemoryDescriptor) -> Result<Option<SharedFile>> {
        unsupported()
    }

    pub(super) fn export(_: &File) -> Result<MemoryDescriptor> {
        unsupported()
    }
}
