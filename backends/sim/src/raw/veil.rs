//! Shows the host poison wherever it has not waited for a download.
//!
//! Earlier work may have yet to read those bytes, and later work reads what was downloaded. So
//! their true contents are kept aside, and are swapped in for as long as work uses them.

use super::space::whole;
use crate::clock::VectorClock;
use crate::error::Checked;
use crate::history::{Use, shared};
use crate::memory::{Memory, POISON, Storage, poison, transfer};
use crate::{Finding, FindingKind};
use rangemap::RangeMap;
use std::ops::Range;

const CHUNK: usize = 16 << 10;

#[derive(Debug, Default)]
pub(super) struct Veil {
    /// The last download into each covered byte.
    covered: RangeMap<usize, Use>,
    /// As long as the memory, from the first download on.
    aside: Option<Storage>,
}

impl Veil {
    /// Covers `bytes` until the host knows that `download` is over.
    ///
    /// # Safety
    ///
    /// This is the veil of `memory`. The bytes lie in it, and the host has given them up to be written.
    pub(super) unsafe fn cover(&mut self, memory: &Memory, bytes: Range<usize>, download: Use) {
        self.aside = self.aside.take().or_else(|| Storage::new(memory.len));
        let Some(aside) = &self.aside else { return };
        for gap in self.covered.gaps(&bytes) {
            // SAFETY: the caller's contract, and the storage is as long as the memory.
            unsafe {
                transfer(aside.start(0), memory.host_view, &gap);
                poison(memory.host_view, &gap);
            }
        }
        self.covered.insert(bytes, download);
    }

    /// Swaps the true contents of `bytes` in, or out again.
    ///
    /// # Safety
    ///
    /// This is the veil of `memory`, and no work is using the bytes.
    pub(super) unsafe fn swap(&self, memory: &Memory, bytes: &Range<usize>) {
        let Some(aside) = &self.aside else { return };
        for (covered, _) in self.covered.overlapping(bytes) {
            let (part, mut spare) = (shared(covered, bytes), [0_u8; CHUNK]);
            // `ptr::swap_nonoverlapping` would be slow in a debug build.
            for start in part.clone().step_by(CHUNK) {
                let len = CHUNK.min(part.end - start);
                let [shown, kept] =
                    [memory.host_view, aside.start(0)].map(|it| it.offset(start).as_ptr::<u8>());
                // SAFETY: covered bytes lie in both, and the host has given them up.
                unsafe {
                    shown.copy_to_nonoverlapping(spare.as_mut_ptr(), len);
                    kept.copy_to_nonoverlapping(shown, len);
                    spare.as_ptr().copy_to_nonoverlapping(kept, len);
                }
            }
        }
    }

    /// Shows the downloads that overlap `bytes`, if the host `knows` them to be over.
    pub(super) fn uncover(
        &mut self,
        memory: &Memory,
        bytes: &Range<usize>,
        knows: &VectorClock,
    ) -> Checked {
        static POISONED: [u8; CHUNK] = [POISON; CHUNK];
        let Some(aside) = &self.aside else { return Ok(()) };
        let over =
            self.covered.overlapping(bytes).filter(|(_, download)| knows.contains(download.point));
        for (bytes, download) in Vec::from_iter(over.map(|(bytes, it)| (bytes.clone(), it.clone())))
        {
            let start = memory.host_view.offset(bytes.start).as_ptr::<u8>();
            // SAFETY: covered bytes lie in the memory, and whoever writes them now is the culprit.
            let shown = unsafe { std::slice::from_raw_parts(start, bytes.len()) };
            if shown.chunks(CHUNK).any(|chunk| *chunk != POISONED[..chunk.len()]) {
                let first = bytes.start + shown.iter().take_while(|&&it| it == POISON).count();
                let end = bytes.end - shown.iter().rev().take_while(|&&it| it == POISON).count();
                let subject = memory.name_bytes(&(first..end), &whole(memory));
                return Err(Finding::new(FindingKind::HostRace, subject)
                    .line(download)
                    .line("written by the host, which had not waited for that"));
            }
            // SAFETY: as above, and the storage is as long as the memory.
            unsafe { transfer(memory.host_view, aside.start(0), &bytes) }
            self.covered.remove(bytes);
        }
        Ok(())
    }
}
