//! One allocation from the driver, which a pool divides into blocks.

use super::Flavour;
use super::claim::Claim;
use super::pages::Pages;
use crate::driver::Driver;
use gangway_core::{
    Access, AllocationRequest, Capability, ErrorKind, HostAddress, HostCaching, MemoryHandle,
    Result,
};
use std::sync::Arc;

/// Below this, a driver's own pinned allocation is as quick as registering pages.
const MIN_REGISTERED: usize = 2 << 20;

/// It is dropped only when no work uses it.
pub(super) struct Segment {
    driver: Arc<Driver>,
    pub(super) memory: MemoryHandle,
    pub(super) host: Option<HostAddress>,
    /// Present if the memory is the runtime's own, registered.
    pages: Option<Pages>,
    claim: Option<Claim>,
}

impl Segment {
    pub(super) fn new(
        driver: &Arc<Driver>,
        flavour: Flavour,
        request: &AllocationRequest,
    ) -> Result<Self> {
        let _span =
            tracing::debug_span!("allocate", ?flavour, bytes = request.size.get()).entered();
        let (memory, host, pages) = match flavour {
            Flavour::Device => {
                (driver.call(|backend| backend.allocator().allocate(request))?, None, None)
            }
            Flavour::Pinned(caching) => match register_pages(driver, request, caching)? {
                Some((memory, pages)) => (memory, Some(pages.address), Some(pages)),
                None => {
                    let made = driver.call(|b| b.host().allocate_host(request, caching))?;
                    (made.memory, Some(made.address), None)
                }
            },
        };
        let claim = host.and_then(|address| Claim::new(address, request.size.get()).ok());
        Ok(Self { driver: driver.clone(), memory, host, pages, claim })
    }
}

/// Pins memory the quick way. `None` says that this way is not open, and the driver's must serve.
fn register_pages(
    driver: &Driver,
    request: &AllocationRequest,
    caching: HostCaching,
) -> Result<Option<(MemoryHandle, Pages)>> {
    let suits = driver.info.supports(Capability::PinByRegistration)
        && caching == HostCaching::Cached
        && request.size.get() >= MIN_REGISTERED;
    let Some(Ok(pages)) = suits.then(|| Pages::new(request.size.get())) else { return Ok(None) };
    // SAFETY: the pages are fresh and zeroed, and the segment keeps them until it unregisters.
    let registered = driver.call(|backend| unsafe {
        backend.host().register(pages.address, request.size, Access::ReadWrite)
    });
    match registered {
        Ok(memory) => Ok(Some((memory, pages))),
        // A limit on locked memory binds registration alone on some systems.
        Err(error) if matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::Unsupported) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        if self.driver.is_forked() {
            return std::mem::forget((self.pages.take(), self.claim.take()));
        }
        // Once the driver has the range back, another thread can be given it.
        self.claim = None;
        // SAFETY: no work or host access uses a dropped segment, and each arm undoes what `new` did.
        let released = self.driver.release(|backend| unsafe {
            match (&self.pages, self.host) {
                (Some(_), _) => backend.host().unregister(self.memory),
                (None, Some(_)) => backend.host().free_host(self.memory),
                (None, None) => backend.allocator().free(self.memory),
            }
        });
        if !released {
            std::mem::forget(self.pages.take());
        }
    }
}
