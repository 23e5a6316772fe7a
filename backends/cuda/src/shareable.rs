//! Exporting physical memory as a file descriptor, and importing it.

use crate::device::Cuda;
use crate::library::Api;
use crate::sys::{AllocationProp, CUdevice, optional};
use crate::virtual_memory::device_memory;
use gangway_core::{ByteSize, DeviceAddress, MemoryDescriptor, Result};
use gangway_gpu::{Driver, Physical, ShareableMemory};
use std::ffi::c_uint;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

const DESCRIPTOR: c_uint = 1;
const DEVICE_HAS_DESCRIPTORS: c_uint = 103;
const READ_ONLY: c_uint = 1;

/// Whether a device that has virtual memory can share it.
pub(crate) fn is_supported(api: &Api, device: CUdevice) -> Result<bool> {
    Ok(api.optional.cuMemExportToShareableHandle.is_some()
        && api.optional.cuMemImportFromShareableHandle.is_some()
        && api.numbered_attribute(device, DEVICE_HAS_DESCRIPTORS)? != 0)
}

impl ShareableMemory for Cuda {
    fn create(&self, size: ByteSize) -> Result<Physical> {
        let memory = &AllocationProp { handle_types: DESCRIPTOR, ..device_memory(self.ordinal) };
        let mut handle = 0;
        // SAFETY: the call writes one handle.
        unsafe { optional!(self, self.api, cuMemCreate(&raw mut handle, size.get(), memory, 0)) }?;
        Ok(Physical(handle))
    }

    unsafe fn export(&self, Physical(handle): Physical) -> Result<MemoryDescriptor> {
        let mut file = -1;
        // SAFETY: the call writes one descriptor, which is then the caller's to close.
        let file = unsafe {
            let out = &raw mut file;
            optional!(self, self.api, cuMemExportToShareableHandle(out, handle, DESCRIPTOR, 0))?;
            OwnedFd::from_raw_fd(file)
        };
        // The driver does not promise close-on-exec, and a duplicate has it.
        Ok(file.try_clone()?.into())
    }

    fn import(&self, descriptor: &MemoryDescriptor) -> Result<Physical> {
        let file = std::ptr::without_provenance_mut(descriptor.as_fd().as_raw_fd() as usize);
        let mut handle = 0;
        // SAFETY: the call writes one handle, and takes the descriptor in place of a pointer.
        unsafe {
            optional!(
                self,
                self.api,
                cuMemImportFromShareableHandle(&raw mut handle, file, DESCRIPTOR)
            )
        }?;
        Ok(Physical(handle))
    }

    unsafe fn map_physical(
        &self,
        start: DeviceAddress,
        size: ByteSize,
        Physical(handle): Physical,
    ) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { optional!(self, self.api, cuMemMap(start.get(), size.get(), 0, handle, 0)) }
    }

    unsafe fn allow_reading(&self, start: DeviceAddress, size: ByteSize) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { self.set_access(start, size, READ_ONLY) }
    }

    unsafe fn release(&self, Physical(handle): Physical) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { optional!(self, self.api, cuMemRelease(handle)) }
    }
}
