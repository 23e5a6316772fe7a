//! One allocation from the driver, which a pool divides into blocks.

use super::pages::Pages;
use super::{PinnedRange, PoolKind};
use crate::driver::{Driver, Owned};
use gangway_core::{
    Access, AllocationRequest, Capability, ErrorKind, HostAddress, MemoryHandle, Origin, Result,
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
        Ok(Self { _range: range, memory, host, origin: request.origin })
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
