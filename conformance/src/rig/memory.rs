//! Making memory of each sort, and looking into it.

use super::{Resource, Rig, expect_bytes, noise};
use crate::case::Outcome;
use gangway_core::{
    Access, AllocationRequest, ByteSize, Capability, DeviceAddress, DeviceClass, DeviceInfo,
    HostAddress, HostCaching, MemoryDescriptor, Origin, Pattern, Region, Result, StreamHandle,
};
use memmap2::MmapMut;

/// A sort of memory that commands take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sort {
    Device,
    Pinned,
    Registered,
}

/// Whether taking the device's memory takes the host's.
pub(crate) fn memory_is_the_hosts(info: &DeviceInfo) -> bool {
    matches!(info.class, DeviceClass::Cpu | DeviceClass::Simulator)
}

impl Rig {
    /// The sorts that the backend has.
    pub(crate) fn sorts(&self) -> &'static [Sort] {
        if self.backend.info().supports(Capability::HostRegistration) {
            &[Sort::Device, Sort::Pinned, Sort::Registered]
        } else {
            &[Sort::Device, Sort::Pinned]
        }
    }

    /// Every source and target that a copy can have.
    pub(crate) fn pairs_of_sorts(&self) -> impl Iterator<Item = (Sort, Sort)> {
        self.sorts().iter().flat_map(|&from| self.sorts().iter().map(move |&to| (from, to)))
    }

    /// `len`, or less on a device so small that a dozen such allocations would not fit.
    pub(crate) fn fit(&self, len: usize) -> usize {
        let share = self.backend.info().total_memory.get() / 16;
        len.min(share).min(self.limits().max_allocation.get())
    }

    /// Device memory with any contents.
    #[track_caller]
    pub(crate) fn device(&self, len: usize) -> Result<Region> {
        let memory = self.backend.allocator().allocate(&request(len))?;
        Ok(Region::new(self.hold(memory, Resource::Device), len))
    }

    /// So many pages of shareable memory, with any contents.
    #[track_caller]
    pub(crate) fn shareable(&self, pages: usize) -> Result<Region> {
        let len = pages * self.limits().page_size.get();
        // SAFETY: the size is whole pages.
        let memory = unsafe { self.backend.allocator().allocate_shareable(&request(len)) }?;
        Ok(Region::new(self.hold(memory, Resource::Shared), len))
    }

    pub(crate) fn export(&self, shareable: Region) -> Result<MemoryDescriptor> {
        // SAFETY: the case keeps the caller's contract.
        unsafe { self.backend.allocator().export_memory(shareable.memory) }
    }

    #[track_caller]
    pub(crate) fn import(
        &self,
        descriptor: &MemoryDescriptor,
        pages: usize,
        access: Access,
    ) -> Result<Region> {
        let len = pages * self.limits().page_size.get();
        // SAFETY: the size is whole pages, and the case keeps the rest of the contract.
        let memory =
            unsafe { self.backend.allocator().import_memory(descriptor, &request(len), access) }?;
        Ok(Region::new(self.hold(memory, Resource::Shared), len))
    }

    /// Pinned memory with any contents.
    #[track_caller]
    pub(crate) fn pinned(&self, len: usize) -> Result<Region> {
        self.pinned_as(len, HostCaching::Cached)
    }

    #[track_caller]
    pub(crate) fn pinned_as(&self, len: usize, caching: HostCaching) -> Result<Region> {
        let pinned = self.backend.host().allocate_host(&request(len), caching)?;
        self.host_addresses.lock().insert(pinned.memory, pinned.address);
        Ok(Region::new(self.hold(pinned.memory, Resource::Pinned), len))
    }

    /// Fresh pages that start with `bytes` and last as long as the rig. They are mapped so that
    /// the host can do only what `access` says.
    pub(crate) fn pages(&self, bytes: &[u8], access: Access) -> Result<HostAddress> {
        let mut pages = MmapMut::map_anon(bytes.len())?;
        pages.copy_from_slice(bytes);
        let address = HostAddress::new(pages.as_mut_ptr());
        let pages: Box<dyn Send> =
            if access.writes() { Box::new(pages) } else { Box::new(pages.make_read_only()?) };
        self.mappings.lock().push(pages);
        Ok(address)
    }

    /// Registers part of what [`pages`](Self::pages) gave.
    pub(crate) fn register(
        &self,
        address: HostAddress,
        len: usize,
        access: Access,
    ) -> Result<Region> {
        // SAFETY: the pages outlive every registration, and the case registers no byte twice.
        let memory = unsafe { self.backend.host().register(address, ByteSize::new(len), access) }?;
        self.host_addresses.lock().insert(memory, address);
        Ok(Region::new(self.hold(memory, Resource::Registered), len))
    }

    /// A new allocation that holds `bytes`, ready for any stream.
    #[track_caller]
    pub(crate) fn holding(&self, sort: Sort, bytes: &[u8]) -> Result<Region> {
        let region = match sort {
            Sort::Device => self.device(bytes.len())?,
            Sort::Pinned => self.pinned(bytes.len())?,
            Sort::Registered => {
                let address = self.pages(bytes, Access::ReadWrite)?;
                return self.register(address, bytes.len(), Access::ReadWrite);
            }
        };
        self.write(region, bytes).map(|()| region)
    }

    /// Releases the idle allocation that `region` is part of.
    pub(crate) fn free(&self, region: Region) -> Result<()> {
        let sorts = [Resource::Device, Resource::Pinned, Resource::Registered];
        let mut names = sorts.into_iter().map(|sort| sort(region.memory));
        let held = names.find(|name| self.held.lock().contains(name));
        self.release(held.expect("the case freed memory twice"))
    }

    /// Where the host finds `region`, unless it is device memory.
    pub(crate) fn host_address(&self, region: Region) -> Option<HostAddress> {
        Some(self.host_addresses.lock().get(&region.memory)?.offset(region.offset))
    }

    /// Where the backend says that a kernel finds `region`.
    pub(crate) fn kernel_address(&self, region: Region) -> Result<DeviceAddress> {
        // SAFETY: each method is asked about its own sort of memory.
        let start = unsafe {
            match self.host_address(region) {
                Some(_) => self.backend.host().kernel_address(region.memory),
                None => self.backend.allocator().device_address(region.memory),
            }
        };
        Ok(start?.offset(region.offset))
    }

    /// Overwrites an idle region of any sort, and waits for that.
    #[track_caller]
    pub(crate) fn write(&self, region: Region, bytes: &[u8]) -> Result<()> {
        let Some(address) = self.host_address(region) else {
            let staging = self.holding(Sort::Pinned, bytes)?;
            self.copy_now(region, staging)?;
            return self.free(staging);
        };
        assert_eq!(bytes.len(), region.len, "the case wrote a region with too few or many bytes");
        self.begin_access(region, Access::Write)?;
        // SAFETY: the host has the region, which is as long as `bytes`.
        unsafe { address.as_ptr::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        self.end_access(region, Access::Write)
    }

    /// What a region of any sort holds. It waits for none of the case's streams.
    #[track_caller]
    pub(crate) fn read(&self, region: Region) -> Result<Vec<u8>> {
        let Some(address) = self.host_address(region) else {
            let staging = self.pinned(region.len)?;
            self.copy_now(staging, region)?;
            let bytes = self.read(staging)?;
            return self.free(staging).map(|()| bytes);
        };
        self.begin_access(region, Access::Read)?;
        // SAFETY: the host has the region, and its bytes are initialised.
        let bytes = unsafe { std::slice::from_raw_parts(address.as_ptr(), region.len) }.to_vec();
        self.end_access(region, Access::Read).map(|()| bytes)
    }

    #[track_caller]
    pub(crate) fn begin_access(&self, region: Region, access: Access) -> Result<()> {
        // SAFETY: the case keeps the caller's contract.
        unsafe { self.backend.host().begin_host_access(region, access, Origin::caller()) }
    }

    pub(crate) fn end_access(&self, region: Region, access: Access) -> Result<()> {
        // SAFETY: the case keeps the caller's contract.
        unsafe { self.backend.host().end_host_access(region, access) }
    }

    /// Fails unless bytes still go to the device and back.
    #[track_caller]
    pub(crate) fn expect_working(&self, when: &str) -> Outcome {
        let bytes = noise(0, 256);
        let seen = self.read(self.holding(Sort::Device, &bytes)?)?;
        expect_bytes(format_args!("a round trip {when}"), &seen, &bytes)
    }

    /// Fills `part` of the allocation `memory`, which holds `contents`, and fails unless just that
    /// part has changed. `contents` is brought up to date.
    #[track_caller]
    pub(crate) fn expect_fill(
        &self,
        stream: StreamHandle,
        memory: Region,
        part: Region,
        pattern: Pattern,
        contents: &mut [u8],
    ) -> Outcome {
        self.fill(stream, part, pattern)?;
        self.finish(stream)?;
        let bytes = pattern.as_bytes();
        contents[part.offset..part.end()].copy_from_slice(&bytes.repeat(part.len / bytes.len()));
        expect_bytes(self.describe_fill(part, pattern), &self.read(memory)?, contents)
    }

    pub(crate) fn describe_fill(&self, to: Region, pattern: Pattern) -> String {
        let is_registered = self.held.lock().contains(&Resource::Registered(to.memory));
        let sort = match self.host_address(to) {
            None => Sort::Device,
            Some(_) if is_registered => Sort::Registered,
            Some(_) => Sort::Pinned,
        };
        let Region { offset, len, .. } = to;
        format!(
            "a fill with {pattern:x?} at offset {offset} and of length {len}, in {sort:?} memory"
        )
    }

    /// Copies on a stream of its own, and waits.
    #[track_caller]
    pub(crate) fn copy_now(&self, to: Region, from: Region) -> Result<()> {
        let stream = self.stream()?;
        self.copy(stream, to, from)?;
        self.finish(stream)?;
        self.release(Resource::Stream(stream))
    }
}

#[track_caller]
fn request(len: usize) -> AllocationRequest {
    AllocationRequest::new(ByteSize::new(len), Origin::caller())
}
