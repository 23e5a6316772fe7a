//! Copies as one kernel. The driver's own copies each leave the link idle for some microseconds.

use crate::allocator::Memory;
use crate::calls::call;
use crate::kernel::Kernel;
use crate::thread_state::Entered;
use crate::{Driver, Object, Transfer};
use gangway_core::kernel::{KernelSpec, Param, StructLayout};
use gangway_core::{Region, Result};

/// As many table entries as fit in the 4 KiB that a launch's arguments may take on every GPU.
const COPIES_PER_LAUNCH: usize = 168;
const THREADS: u32 = 256;
/// A longer copy is cut up, so that enough reads are in flight to fill the link.
const BYTES_PER_BLOCK: usize = 16 << 10;
/// The kernel moves single bytes unless both ends are aligned to this.
const VECTOR: u64 = 16;

/// `gw_gather`, whose one argument is a table with a destination, source and length for each block.
/// The table goes by value, so no memory has to be kept alive for it.
pub(crate) struct Gather(pub(crate) Kernel);

impl Gather {
    /// The kernel comes only as the vendor's image.
    pub(crate) fn spec<D: Driver>() -> KernelSpec {
        let table = Param::structure("table", StructLayout::of::<[[u64; 3]; COPIES_PER_LAUNCH]>());
        D::with_prebuilt_image(KernelSpec::new("gw_gather", [table]))
    }

    /// Whether a copy of `len` bytes is left to the driver if its ends are misaligned.
    pub(crate) fn may_leave(len: usize) -> bool {
        len > BYTES_PER_BLOCK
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
        let (mut table, mut filled) = ([[0_u64; 3]; COPIES_PER_LAUNCH], 0);
        let launch = |table: &mut [[u64; 3]; COPIES_PER_LAUNCH], blocks| {
            let (function, mut arguments) = (self.0.function(), [table.as_mut_ptr().cast()]);
            let (blocks, arguments) = (blocks as u32, arguments.as_mut_ptr());
            // SAFETY: each block reads its own entry, and the driver copies the table at once.
            unsafe {
                call!(driver, launch(function, blocks, 1, 1, THREADS, 1, 1, 0, stream, arguments))
            }
        };
        for (to, from) in joined(pairs) {
            // SAFETY: the caller vouches for every region.
            let (len, to, from) = unsafe { (to.len, Memory::at(to), Memory::at(from)) };
            let is_misaligned = !(to.device.get() | from.device.get()).is_multiple_of(VECTOR);
            if is_misaligned
                && Self::may_leave(len)
                && let Some(transfer) = Transfer::between(to, from, len)
            {
                // SAFETY: the caller vouches for the stream and both ends.
                unsafe { driver.copy(stream, &transfer) }?;
                continue;
            }
            for start in (0..len).step_by(BYTES_PER_BLOCK) {
                let [to, from] = [to, from].map(|end| end.device.offset(start).get());
                table[filled] = [to, from, (len - start).min(BYTES_PER_BLOCK) as u64];
                filled += 1;
                if filled == COPIES_PER_LAUNCH {
                    launch(&mut table, std::mem::take(&mut filled))?;
                }
            }
        }
        if filled == 0 { Ok(()) } else { launch(&mut table, filled) }
    }
}

/// The same copies, with neighbours that continue each other at both ends as one, up to a block's
/// share. Tensors that were allocated in turn often do, and fewer entries take fewer launches.
fn joined(pairs: &[(Region, Region)]) -> impl Iterator<Item = (Region, Region)> {
    let continues = |a: Region, b: Region| a.memory == b.memory && a.end() == b.offset;
    let mut pairs = pairs.iter().peekable();
    std::iter::from_fn(move || {
        let (mut to, mut from) = *pairs.next()?;
        while let Some((more, _)) = pairs.next_if(|&&(next_to, next_from)| {
            to.len + next_to.len <= BYTES_PER_BLOCK
                && continues(to, next_to)
                && continues(from, next_from)
        }) {
            to.len += more.len;
            from.len += more.len;
        }
        Some((to, from))
    })
}
