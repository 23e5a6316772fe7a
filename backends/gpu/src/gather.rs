//! Many small copies as one kernel, which the driver's own copies cannot match.

use crate::allocator::Memory;
use crate::calls::call;
use crate::driver::Entered;
use crate::kernel::Kernel;
use crate::{Driver, Object};
use gangway_core::kernel::KernelSpec;
use gangway_core::{Region, Result};

/// As many as fit in the 4 KiB that a launch's arguments may take on every GPU.
const COPIES_PER_LAUNCH: usize = 168;
const THREADS: u32 = 256;

/// `gw_gather`, whose one argument is a table of destination, source and length, a block for each.
/// The table goes by value, so no memory has to be kept alive for it.
pub(crate) struct Gather(pub(crate) Kernel);

impl Gather {
    /// A signature cannot describe the table, so the kernel comes only as the vendor's image.
    pub(crate) fn spec<D: Driver>() -> KernelSpec {
        D::with_prebuilt_image(KernelSpec::new("gw_gather", []))
    }

    /// # Safety
    ///
    /// That of [`gangway_core::Device::submit`], for a `CopyMany` of `pairs`.
    pub(crate) unsafe fn submit<D: Driver>(
        &self,
        driver: &Entered<'_, D>,
        stream: Object,
        pairs: &[(Region, Region)],
    ) -> Result<()> {
        // SAFETY: the caller vouches for every region.
        let address = |region| unsafe { Memory::at(region) }.device.get();
        let (function, mut table) = (self.0.function(), [[0_u64; 3]; COPIES_PER_LAUNCH]);
        for batch in pairs.chunks(COPIES_PER_LAUNCH) {
            for (entry, &(to, from)) in table.iter_mut().zip(batch) {
                *entry = [address(to), address(from), to.len as u64];
            }
            let (blocks, mut arguments) = (batch.len() as u32, [table.as_mut_ptr().cast()]);
            let arguments = arguments.as_mut_ptr();
            // SAFETY: each block reads its own entry, and the driver copies the table at once.
            unsafe {
                call!(driver, launch(function, blocks, 1, 1, THREADS, 1, 1, 0, stream, arguments))
            }?;
        }
        Ok(())
    }
}
