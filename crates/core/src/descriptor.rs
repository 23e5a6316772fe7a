//! How memory is named to another process.

#[cfg(unix)]
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// The operating system's handle on [shareable memory](crate::Allocator::allocate_shareable), which
/// keeps that memory alive. On Unix it is a file descriptor. No other system has one yet.
#[derive(Debug)]
#[non_exhaustive]
pub struct MemoryDescriptor {
    #[cfg(unix)]
    file: OwnedFd,
}

#[cfg(unix)]
impl From<OwnedFd> for MemoryDescriptor {
    fn from(file: OwnedFd) -> Self {
        Self { file }
    }
}

#[cfg(unix)]
impl From<MemoryDescriptor> for OwnedFd {
    fn from(descriptor: MemoryDescriptor) -> Self {
        descriptor.file
    }
}

#[cfg(unix)]
impl AsFd for MemoryDescriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
