//! Fills made of copies, for a backend that has nothing else.

use gangway_core::{
    Access, AllocationRequest, Backend, ByteSize, Command, HostCaching, Origin, Pattern, Region,
    Result,
};

/// Pinned memory that holds every byte value at its own offset. Any pattern can be copied from it,
/// so a fill needs no memory of its own to be kept alive.
pub(super) struct ByteTable(Region);

impl ByteTable {
    pub(super) fn new(backend: &Backend) -> Result<Self> {
        let values: [u8; 256] = std::array::from_fn(|value| value as u8);
        let request = AllocationRequest::new(ByteSize::new(values.len()), Origin::caller());
        let host = backend.host();
        let allocation = host.allocate_host(&request, HostCaching::Cached)?;
        let region = Region::new(allocation.memory, values.len());
        // SAFETY: the allocation is fresh, so no work or other access uses it, and it is written
        // only while the host has it.
        unsafe {
            let written = host.begin_host_access(region, Access::Write, request.origin);
            let written = written.and_then(|()| {
                allocation.address.as_ptr::<[u8; 256]>().write(values);
                host.end_host_access(region, Access::Write)
            });
            written.inspect_err(|_| _ = host.free_host(region.memory))?;
        }
        Ok(Self(region))
    }

    /// Writes one pattern byte by byte, then doubles it until `to` is full.
    pub(super) fn fill(
        &self,
        to: Region,
        pattern: Pattern,
        submit: impl Fn(&Command<'_>) -> Result<()>,
    ) -> Result<()> {
        let bytes = pattern.as_bytes();
        let uniform = bytes.iter().all(|&byte| byte == bytes[0]);
        let seed = if uniform { &bytes[..1] } else { bytes };
        for (offset, &byte) in seed.iter().enumerate() {
            submit(&Command::Copy { to: to.part(offset, 1), from: self.0.part(byte.into(), 1) })?;
        }
        doublings(seed.len(), to.len).try_for_each(|(filled, len)| {
            submit(&Command::Copy { to: to.part(filled, len), from: to.part(0, len) })
        })
    }

    /// # Safety
    ///
    /// The table came from `backend`, and no unfinished fill uses it.
    pub(super) unsafe fn free(self, backend: &Backend) -> Result<()> {
        // SAFETY: the caller's contract; the host access ended in `new`.
        unsafe { backend.host().free_host(self.0.memory) }
    }
}

/// The copies that spread the first `seed` bytes over `total`: each is where to, and how many
/// bytes from the start.
pub(crate) fn doublings(seed: usize, total: usize) -> impl Iterator<Item = (usize, usize)> {
    std::iter::successors(Some(seed), |filled| filled.checked_mul(2))
        .take_while(move |&filled| filled < total)
        .map(move |filled| (filled, filled.min(total - filled)))
}
