//! Raw device memory.

use crate::{
    Access, ByteSize, DeviceAddress, Error, MemoryDescriptor, MemoryHandle, Origin, RawHandle,
    Region, Result,
};

/// A request for device or pinned memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AllocationRequest {
    /// More than zero. Unless it is for a [reservation](Allocator::reserve), it is at most
    /// [`Limits::max_allocation`](crate::Limits::max_allocation).
    pub size: ByteSize,
    /// The source line that asked for it.
    pub origin: Origin,
}

impl AllocationRequest {
    /// Asks for `size` bytes.
    pub const fn new(size: ByteSize, origin: Origin) -> Self {
        Self { size, origin }
    }
}

/// How much device memory there is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryInfo {
    /// The device's whole memory.
    pub total: ByteSize,
    /// What no one has allocated, if the driver tells.
    pub free: Option<ByteSize>,
}

impl MemoryInfo {
    /// Describes a device with `total` memory, of which `free` is unallocated.
    pub const fn new(total: ByteSize, free: Option<ByteSize>) -> Self {
        Self { total, free }
    }
}

/// A change in who owns part of an allocation. It holds for work submitted afterwards: work that
/// is already queued may still use a released block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BlockEvent {
    /// The region now belongs to a new tensor, and holds nothing worth reading.
    Issued(Origin),
    /// The region belongs to no tensor. A pool reports each new allocation as released, whole.
    Released,
    /// The region is part of a block in a reservation, and no work may touch it, even where its
    /// pages are committed for a neighbour's sake. Its contents are lost.
    Uncommitted,
    /// The region may be touched again. So may all of a block that was just issued.
    Committed,
}

/// Device memory, straight from the driver. The runtime does the caching.
///
/// # Safety
///
/// An allocation is as large as was asked, has the device's
/// [alignment](crate::Limits::alignment), overlaps no other, and lasts until it is freed. So does a
/// reservation, whose pages keep their contents from their commit to their decommit, whatever
/// happens to its other pages.
#[cfg_attr(feature = "mock", mockall::automock)]
pub unsafe trait Allocator: Send + Sync {
    /// Allocates device memory, with any contents. When there is too little, the error is
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) and the device still works.
    fn allocate(&self, request: &AllocationRequest) -> Result<MemoryHandle>;

    /// Frees device memory.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds, and `memory` came from
    /// [`allocate`](Self::allocate).
    unsafe fn free(&self, memory: MemoryHandle) -> Result<()>;

    /// How much device memory there is.
    fn memory_info(&self) -> Result<MemoryInfo>;

    /// Where a kernel finds the start of a device allocation.
    ///
    /// Goes with [`Capability::DeviceAddresses`](crate::Capability::DeviceAddresses).
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds, and `memory` came from
    /// [`allocate`](Self::allocate) or [`reserve`](Self::reserve), or is
    /// [shareable](Self::allocate_shareable) or [imported](Self::import_memory).
    unsafe fn device_address(&self, _memory: MemoryHandle) -> Result<DeviceAddress> {
        Err(Error::unsupported("device addresses"))
    }

    /// The driver's object for an allocation of any sort: a `cl_mem`, or a device pointer.
    ///
    /// Goes with [`Capability::RawHandles`](crate::Capability::RawHandles).
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds.
    unsafe fn raw_memory(&self, _memory: MemoryHandle) -> Result<RawHandle> {
        Err(Error::unsupported("raw memory handles"))
    }

    /// Tells a checking backend how the runtime has divided a device or pinned allocation, so that
    /// it can report on tensors and not only on allocations.
    ///
    /// Goes with [`Capability::BlockObserver`](crate::Capability::BlockObserver).
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds.
    unsafe fn observe_block(&self, _region: Region, _event: BlockEvent) {}

    /// Takes `size` bytes of another library's device memory, with any alignment, to be used like
    /// an allocation of this backend. Memory of another device, or of the host, is
    /// [`WrongPlace`](crate::ErrorKind::WrongPlace), where the driver can tell.
    ///
    /// Goes with [`Capability::AdoptedMemory`](crate::Capability::AdoptedMemory).
    ///
    /// # Safety
    ///
    /// The range is not empty, and stays this driver's memory until it is disowned.
    unsafe fn adopt_memory(&self, _address: DeviceAddress, _size: ByteSize) -> Result<Region> {
        Err(Error::unsupported("adopting memory"))
    }

    /// Forgets adopted memory, and leaves it to its owner.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds, and `region` came from
    /// [`adopt_memory`](Self::adopt_memory).
    unsafe fn disown_memory(&self, _region: Region) -> Result<()> {
        Ok(())
    }

    /// Reserves device addresses with no memory behind them. The handle is used like an
    /// allocation's, once the pages that are touched have been [committed](Self::commit). With too
    /// few addresses left, the error is [`OutOfMemory`](crate::ErrorKind::OutOfMemory).
    ///
    /// A driver charges for each page that it commits, so larger pages are quicker and smaller ones
    /// waste less. The last page is shorter if `page_size` does not divide the size.
    ///
    /// Goes with [`Capability::VirtualMemory`](crate::Capability::VirtualMemory), as do the next
    /// three.
    ///
    /// # Safety
    ///
    /// Both sizes are multiples of [`Limits::page_size`](crate::Limits::page_size), and not zero.
    /// The request can be over the device's memory, and over its largest allocation.
    unsafe fn reserve(
        &self,
        _request: &AllocationRequest,
        _page_size: ByteSize,
    ) -> Result<MemoryHandle> {
        Err(Error::unsupported("virtual memory"))
    }

    /// Puts memory behind pages, with any contents, for work that is submitted afterwards. It waits
    /// for no work. After an error none of them is committed, and with too little memory the error
    /// is [`OutOfMemory`](crate::ErrorKind::OutOfMemory).
    ///
    /// A launch's buffer can include uncommitted pages, which its kernel must not touch. Other
    /// commands need their bytes committed when they are submitted, instantiated or patched in, and
    /// at each launch of their graph. Between those times a graph's pages can come and go.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds. The region is whole pages of a
    /// reservation. None of them is committed, and no other call is committing them.
    unsafe fn commit(&self, _pages: Region, _origin: Origin) -> Result<()> {
        Err(Error::unsupported("virtual memory"))
    }

    /// Gives the memory behind pages back to the driver, and keeps their addresses. It is a
    /// release: the pages count as uncommitted even if it fails.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds. The region is whole pages of a
    /// reservation, which were committed by any number of calls. No unfinished work uses them. A
    /// launch uses all of its buffers that was committed when it was submitted, except what it
    /// leaves [untouched](crate::Launch::untouched).
    unsafe fn decommit(&self, _pages: Region) -> Result<()> {
        Err(Error::unsupported("virtual memory"))
    }

    /// Releases a reservation, with the pages that are still committed.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds, and `memory` came from
    /// [`reserve`](Self::reserve).
    unsafe fn unreserve(&self, _memory: MemoryHandle) -> Result<()> {
        Err(Error::unsupported("virtual memory"))
    }

    /// Like [`allocate`](Self::allocate), for one physical allocation that can be
    /// [exported](Self::export_memory). The handle is used like an allocation's.
    ///
    /// Goes with [`Capability::ShareableMemory`](crate::Capability::ShareableMemory), as do the next
    /// three.
    ///
    /// # Safety
    ///
    /// The size is a multiple of [`Limits::page_size`](crate::Limits::page_size), and not zero.
    unsafe fn allocate_shareable(&self, _request: &AllocationRequest) -> Result<MemoryHandle> {
        Err(Error::unsupported("shareable memory"))
    }

    /// A new descriptor of shareable memory, which is closed when the process runs another program.
    /// It waits for no work. The memory lasts while any process has a handle or a descriptor of it.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds, and `memory` came from
    /// [`allocate_shareable`](Self::allocate_shareable).
    unsafe fn export_memory(&self, _memory: MemoryHandle) -> Result<MemoryDescriptor> {
        Err(Error::unsupported("shareable memory"))
    }

    /// Maps exported memory with no copy, to be used like an allocation. It can be this device's own
    /// export, and each import has its own handle. The caller can close `descriptor` afterwards.
    ///
    /// The descriptor can be of any file. The error is
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if it is no export of this backend's,
    /// or if the memory is smaller than the request. If the memory is larger, or another device's,
    /// that error is allowed too.
    ///
    /// # Safety
    ///
    /// The size is a multiple of [`Limits::page_size`](crate::Limits::page_size), and not zero. No
    /// work writes the result unless `access` writes. Conflicting work through two handles of the
    /// same memory, in any processes, is kept apart by the hosts' waits.
    unsafe fn import_memory(
        &self,
        _descriptor: &MemoryDescriptor,
        _request: &AllocationRequest,
        _access: Access,
    ) -> Result<MemoryHandle> {
        Err(Error::unsupported("shareable memory"))
    }

    /// Lets go of shareable or imported memory. The driver frees it once all its users have.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds, and `memory` came from
    /// [`allocate_shareable`](Self::allocate_shareable) or [`import_memory`](Self::import_memory).
    unsafe fn release_shared(&self, _memory: MemoryHandle) -> Result<()> {
        Err(Error::unsupported("shareable memory"))
    }
}
