//! Host memory that the device can reach.

use crate::{
    Access, AllocationRequest, ByteSize, DeviceAddress, Error, HostAddress, MemoryHandle, Origin,
    Region, Result,
};

/// How the host's caches treat pinned memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HostCaching {
    /// Like any other memory.
    #[default]
    Cached,
    /// Writes bypass the caches, and reads are very slow. For memory that is only uploaded.
    WriteCombined,
}

/// Whether kernels reach some memory where it lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ZeroCopy {
    /// Kernels use the memory in place.
    Yes,
    /// Kernels cannot reach the memory, or the driver keeps a second copy for them.
    No,
    /// The driver does not tell.
    Unknown,
}

/// Fresh pinned memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostAllocation {
    /// The handle by which commands name it.
    pub memory: MemoryHandle,
    /// Where the host finds it, at every access for as long as it lives.
    pub address: HostAddress,
}

impl HostAllocation {
    /// Pairs a handle with its host address.
    pub const fn new(memory: MemoryHandle, address: HostAddress) -> Self {
        Self { memory, address }
    }
}

/// Pinned and registered host memory.
///
/// Such memory starts as the device's. The host reads or writes it only between
/// [`begin_host_access`](Self::begin_host_access) and [`end_host_access`](Self::end_host_access).
///
/// # Safety
///
/// - An allocation is as large as was asked, has the device's
///   [alignment](crate::Limits::alignment), overlaps no other, holds initialised bytes of any
///   value, and lasts until it is freed.
/// - During host access, the region can be used at its host address and holds what finished work
///   wrote. Work submitted after the access ends sees what the host wrote.
/// - Memory registered for reading is never written. No memory is touched after it is
///   unregistered, or after its registration failed.
#[cfg_attr(feature = "mock", mockall::automock)]
pub unsafe trait HostPinned: Send + Sync {
    /// Allocates pinned memory. [`HostCaching::WriteCombined`] is asked only of a backend with
    /// [`Capability::WriteCombined`](crate::Capability::WriteCombined). When there is too little,
    /// the error is [`OutOfMemory`](crate::ErrorKind::OutOfMemory).
    fn allocate_host(
        &self,
        request: &AllocationRequest,
        caching: HostCaching,
    ) -> Result<HostAllocation>;

    /// Frees pinned memory.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds, `memory` came from
    /// [`allocate_host`](Self::allocate_host), and no host access to it is open.
    unsafe fn free_host(&self, memory: MemoryHandle) -> Result<()>;

    /// Page-locks memory where it lies, keeping its contents. `access` is what the device may do:
    /// [`Access::Read`] for memory that cannot be written, otherwise [`Access::ReadWrite`]. A range
    /// can share a page with another, but may be refused as `Unsupported` if their access differs.
    ///
    /// Goes with [`Capability::HostRegistration`](crate::Capability::HostRegistration) and
    /// [`Capability::ReadOnlyRegistration`](crate::Capability::ReadOnlyRegistration).
    ///
    /// # Safety
    ///
    /// The range is not empty, is initialised, allows `access`, overlaps no registered range, and
    /// stays in place until it is unregistered. It can have any alignment.
    unsafe fn register(
        &self,
        _address: HostAddress,
        _size: ByteSize,
        _access: Access,
    ) -> Result<MemoryHandle> {
        Err(Error::unsupported("registering host memory"))
    }

    /// Ends a registration, leaving in the host's memory all that finished work wrote.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds, `memory` came from
    /// [`register`](Self::register), and no host access to it is open.
    unsafe fn unregister(&self, _memory: MemoryHandle) -> Result<()> {
        Err(Error::unsupported("registering host memory"))
    }

    /// Gives the host a region of pinned or registered memory. It may block, but it waits for no
    /// stream's work.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds. Work that writes the region has
    /// finished, and so has work that reads it if `access` writes; no such work is submitted until
    /// the access ends. No other access to the region is open. Without
    /// [`Capability::CoherentHostMemory`](crate::Capability::CoherentHostMemory), all this holds
    /// for the whole allocation. With
    /// [`Capability::OverlappingHostReads`](crate::Capability::OverlappingHostReads), accesses that
    /// only read can overlap or be equal, and each is ended by itself.
    unsafe fn begin_host_access(
        &self,
        _region: Region,
        _access: Access,
        _origin: Origin,
    ) -> Result<()> {
        Ok(())
    }

    /// Gives a region back to the device. Work that is submitted afterwards, to any stream, may
    /// use it. The call can come from another thread than the one that began the access. After an
    /// error other than a device fault, the access is still open.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds, and an access with these same
    /// arguments is open.
    unsafe fn end_host_access(&self, _region: Region, _access: Access) -> Result<()> {
        Ok(())
    }

    /// Where a kernel finds the start of pinned or registered memory. It can differ from the host
    /// address, and never falls back to it.
    ///
    /// Goes with [`Capability::DeviceAddresses`](crate::Capability::DeviceAddresses).
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds, and `memory` is host memory.
    unsafe fn kernel_address(&self, _memory: MemoryHandle) -> Result<DeviceAddress> {
        Err(Error::unsupported("device addresses"))
    }

    /// Whether kernels reach this pinned or registered memory where it lies.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds, and `memory` is host memory.
    unsafe fn zero_copy(&self, _memory: MemoryHandle) -> ZeroCopy {
        ZeroCopy::Unknown
    }
}
