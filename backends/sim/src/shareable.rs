//! Shareable and imported memory. Each mapping is an allocation with a history of its own, so no
//! race between two mappings is found.

use crate::error::require;
use crate::machine::State;
use crate::memory::{Memory, MemoryKind};
use crate::shared_file::SharedFile;
use crate::{Finding, FindingKind};
use gangway_core::{
    Access, AllocationRequest, ByteSize, DeviceUuid, Error, ErrorKind, MemoryDescriptor,
    MemoryHandle, Result,
};

/// What makes an allocation one that processes share.
#[derive(Debug)]
pub(crate) enum Sharing {
    /// This device made it, and counts it.
    Made(SharedFile),
    Imported,
}

impl State {
    fn check_whole_pages(
        &self,
        &AllocationRequest { size, origin, .. }: &AllocationRequest,
    ) -> Result<()> {
        let (page, most) = (self.limits.page_size, self.limits.max_allocation);
        require!(
            (page..=most).contains(&size) && size.get().is_multiple_of(page.get()),
            "{size} is shared at {origin}, where a page is {page} and the limit is {most}"
        );
        Ok(())
    }

    pub(crate) fn allocate_shareable(
        &mut self,
        request: &AllocationRequest,
        device: Option<DeviceUuid>,
    ) -> Result<MemoryHandle> {
        self.check_whole_pages(request)?;
        self.space.charge(MemoryKind::Device, request.size, || Some(()))?;
        let made = SharedFile::create(request.size.get(), device)
            .and_then(|file| Ok((Memory::of_file(&file, Access::ReadWrite)?, file)));
        let (memory, file) =
            made.inspect_err(|_| self.space.refund(MemoryKind::Device, request.size))?;
        let handle = self.place(memory, Some(request.origin));
        self.allocations.get_mut(handle.word())?.sharing = Some(Sharing::Made(file));
        Ok(handle)
    }

    pub(crate) fn export(&self, memory: MemoryHandle) -> Result<MemoryDescriptor> {
        let allocation = self.allocations.get(memory.word())?;
        let Some(Sharing::Made(file)) = &allocation.sharing else {
            let breach = "memory that is not shareable is given to `export_memory`";
            return Err(Finding::new(FindingKind::Contract, breach).into());
        };
        file.export().inspect(|_| allocation.assume_written())
    }

    pub(crate) fn import(
        &mut self,
        descriptor: &MemoryDescriptor,
        request: &AllocationRequest,
        access: Access,
        device: Option<DeviceUuid>,
    ) -> Result<MemoryHandle> {
        self.check_whole_pages(request)?;
        let file = SharedFile::open(descriptor)?;
        let (size, asked) = (ByteSize::new(file.size()), request.size);
        if file.device() != device {
            return Err(Error::new(ErrorKind::InvalidArgument, "the memory is another device's"));
        } else if size != asked {
            let message = format!("the memory has {size}, and not {asked}");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let handle = self.place(Memory::of_file(&file, access)?, Some(request.origin));
        let allocation = self.allocations.get_mut(handle.word())?;
        allocation.sharing = Some(Sharing::Imported);
        allocation.assume_written();
        Ok(handle)
    }
}
