//! One allocation or range of addresses from the driver, which a pool divides into blocks.

use super::page_table::{Bytes, PageTable, total};
use super::pages::Pages;
use super::{PinnedRange, PoolKind};
use crate::driver::{Driver, Owned};
use crate::refuse;
use gangway_core::{
    Access, AllocationRequest, ByteSize, Capability, ErrorKind, HostAddress, MemoryHandle, Origin,
    Region, Result,
};
use std::sync::Arc;

/// Below this, a driver's own pinned allocation is as quick as registering pages.
const MIN_REGISTERED: usize = 2 << 20;

/// It is dropped only when no work or host access uses it.
pub(super) struct Segment {
    /// This is dropped first, because the driver may give the range to another thread at once.
    _range: Option<PinnedRange>,
    /// It keeps the pages if the memory is the runtime's own, registered.
    pub(super) memory: Owned<MemoryHandle, Option<Pages>>,
    pub(super) host: Option<HostAddress>,
    /// The line whose request made it.
    pub(super) origin: Origin,
    pub(super) size: usize,
    /// `None` for an allocation, all of which has memory behind it.
    pub(super) table: Option<PageTable>,
}

impl Segment {
    pub(super) fn new(
        driver: &Arc<Driver>,
        kind: PoolKind,
        request: &AllocationRequest,
    ) -> Result<Self> {
        let _span = tracing::debug_span!("allocate", ?kind, bytes = request.size.get()).entered();
        // SAFETY: each handle is fresh, and goes with the call that undoes the one which made it.
        let (host, memory) = unsafe {
            match kind {
                PoolKind::Device => {
                    let memory = driver.call(|backend| backend.allocator().allocate(request))?;
                    (None, Owned::new(driver, memory, None, |b, it| b.allocator().free(it)))
                }
                _ if let Some((memory, pages)) = register_pages(driver, request, kind)? => {
                    let host = Some(pages.address);
                    (host, Owned::new(driver, memory, Some(pages), |b, it| b.host().unregister(it)))
                }
                PoolKind::Pinned(caching) => {
                    let made = driver.call(|b| b.host().allocate_host(request, caching))?;
                    let memory =
                        Owned::new(driver, made.memory, None, |b, it| b.host().free_host(it));
                    (Some(made.address), memory)
                }
            }
        };
        let range = host.and_then(|address| PinnedRange::new(address, request.size.get()).ok());
        let (origin, size) = (request.origin, request.size.get());
        Ok(Self { _range: range, memory, host, origin, size, table: None })
    }

    /// At least `len` bytes of device addresses, on a backend that has virtual memory.
    pub(super) fn reserve(
        driver: &Arc<Driver>,
        len: usize,
        page_size: ByteSize,
        origin: Origin,
    ) -> Result<Self> {
        let unit = driver.info.limits.page_size.get();
        let whole_units = |len: usize| {
            len.max(1).checked_next_multiple_of(unit).filter(|&it| it <= isize::MAX as usize)
        };
        let (Some(size), Some(page_size)) = (whole_units(len), whole_units(page_size.get())) else {
            refuse!(SizeOverflow, "{} of addresses cannot be reserved", ByteSize::new(len));
        };
        let request = AllocationRequest::new(ByteSize::new(size), origin);
        // SAFETY: both sizes are whole pages. The handle is fresh, and `unreserve` releases it.
        let memory = unsafe {
            let memory =
                driver.call(|b| b.allocator().reserve(&request, ByteSize::new(page_size)))?;
            Owned::new(driver, memory, None, |b, it| b.allocator().unreserve(it))
        };
        let table = Some(PageTable::new(size, page_size));
        Ok(Self { _range: None, memory, host: None, origin, size, table })
    }

    /// Device memory that can be exported.
    ///
    /// # Safety
    ///
    /// The size is whole pages, and not zero.
    pub(super) unsafe fn shareable(
        driver: &Arc<Driver>,
        request: &AllocationRequest,
    ) -> Result<Self> {
        let (origin, size) = (request.origin, request.size.get());
        let _span = tracing::debug_span!("allocate", kind = "Shareable", bytes = size).entered();
        // SAFETY: the caller vouches for the size. The handle is fresh, and `release_shared` releases it.
        let memory = unsafe {
            let memory = driver.call(|backend| backend.allocator().allocate_shareable(request))?;
            Owned::new(driver, memory, None, |b, it| b.allocator().release_shared(it))
        };
        Ok(Self { _range: None, memory, host: None, origin, size, table: None })
    }

    pub(super) fn region(&self, bytes: &Bytes) -> Region {
        Region::new(self.memory.get(), self.size).part(bytes.start, bytes.len())
    }

    /// The parts of `bytes` that have memory behind them.
    pub(super) fn backed(&self, bytes: Bytes) -> Vec<Bytes> {
        match &self.table {
            Some(table) => table.committed(bytes),
            None => vec![bytes],
        }
    }

    /// The memory behind it, and how many of the driver's allocations that is.
    pub(super) fn held(&self) -> (usize, usize) {
        let runs = self.backed(0..self.size);
        (total(&runs), self.table.as_ref().map_or(1, |table| table.count(&runs)))
    }
}

/// Maps pages and registers them, which is quicker than the driver's pinned allocation. `None`
/// means that the driver has to allocate the memory instead.
fn register_pages(
    driver: &Driver,
    request: &AllocationRequest,
    kind: PoolKind,
) -> Result<Option<(MemoryHandle, Pages)>> {
    let suits = driver.info.supports(Capability::PinByRegistration)
        && kind == PoolKind::PINNED
        && request.size.get() >= MIN_REGISTERED;
    let Some(Ok(pages)) = suits.then(|| Pages::new(request.size.get())) else { return Ok(None) };
    // SAFETY: the pages are fresh and zeroed, and the segment keeps them until it unregisters.
    let registered = driver.call(|backend| unsafe {
        backend.host().register(pages.address, request.size, Access::ReadWrite)
    });
    match registered {
        Ok(memory) => Ok(Some((memory, pages))),
        // On some systems a limit on locked memory applies to registration alone.
        Err(error) if matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::Unsupported) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}
