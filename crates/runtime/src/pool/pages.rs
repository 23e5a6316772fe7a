//! Host memory straight from the operating system, made quick to page-lock.

use crate::sync::{Mutex, on_threads, rank};
use gangway_core::HostAddress;
use memmap2::MmapMut;
use std::thread;

const HUGE_PAGE: usize = 2 << 20;
const SMALL_PAGE: usize = 4 << 10;

/// More threads than this only contend for the kernel's locks.
const MAX_TOUCHING_THREADS: usize = 16;

/// Zeroed memory that is already resident, in huge pages where the system gives them.
pub(super) struct Pages {
    _mapping: MmapMut,
    pub(super) address: HostAddress,
}

impl Pages {
    pub(super) fn new(len: usize) -> std::io::Result<Self> {
        let mut mapping = MmapMut::map_anon(len.saturating_add(HUGE_PAGE))?;
        // Small pages serve as well, only more slowly, so a refusal does not matter.
        #[cfg(target_os = "linux")]
        let _ = mapping.advise(memmap2::Advice::HugePage);
        let start = mapping.as_ptr().addr();
        let pages = &mut mapping[start.next_multiple_of(HUGE_PAGE) - start..][..len];
        touch(pages);
        Ok(Self { address: HostAddress::new(pages.as_mut_ptr()), _mapping: mapping })
    }
}

/// Faults the pages in on several threads. The driver would do it on one.
fn touch(pages: &mut [u8]) {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let threads = (pages.len() / (2 * HUGE_PAGE)).min(cores).min(MAX_TOUCHING_THREADS);
    if threads < 2 {
        return;
    }
    let untouched = Mutex::<rank::Leaf, _>::new(pages.chunks_mut(HUGE_PAGE));
    let next = || untouched.lock().next();
    on_threads("gangway-pinning", threads, &|_| {
        while let Some(part) = next() {
            part.chunks_mut(SMALL_PAGE).for_each(|page| page[0] = 0);
        }
    });
}

/// The size of the host's memory. Touching more would get the process killed, not an error.
pub(super) fn physical_memory() -> usize {
    #[cfg(unix)]
    {
        // SAFETY: `sysconf` has no requirements.
        let read = |name| usize::try_from(unsafe { libc::sysconf(name) }).ok();
        let size = || read(libc::_SC_PHYS_PAGES)?.checked_mul(read(libc::_SC_PAGESIZE)?);
        size().unwrap_or(usize::MAX)
    }
    #[cfg(not(unix))]
    usize::MAX
}
