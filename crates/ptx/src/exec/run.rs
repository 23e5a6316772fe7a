//! The inner loop of an access to global or shared memory, for lanes that are known to be in bounds.

use super::transfer::Data;
use crate::lanes::{ALL, Lanes, Mask, each};
use crate::memory::Bytes;
use crate::race::shadow::Shadow;
use crate::race::{Conflict, Visit};

pub(super) struct Run<'r> {
    pub(super) bytes: Bytes<'r>,
    pub(super) shadow: &'r mut Shadow,
    pub(super) visit: Visit<'r>,
    pub(super) spent: &'r mut usize,
    pub(super) has_progressed: &'r mut bool,
    /// What is added to an address to make an index into `bytes`.
    pub(super) indices: u64,
    /// Whether the access is checked for races.
    pub(super) is_recorded: bool,
    /// Whether the memory is all written and stays as it is, so that it needs no shadow.
    pub(super) is_plain: bool,
}

/// Up to 8 bytes as a number.
#[inline]
fn word(bytes: &[u8]) -> u64 {
    let mut padded = [0; 8];
    padded[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(padded)
}

/// A bit for each byte of `word` that is not zero.
#[inline]
pub(super) fn nonzero_bytes(word: u64) -> u32 {
    const LOW: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    let tops = (((word & LOW) + LOW) | word) & !LOW;
    ((tops >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u32
}

impl Run<'_> {
    /// Moves the bytes of 32 lanes that lie side by side from `start`.
    fn copy_row<const SIZE: usize, const WRITES: bool>(&mut self, start: usize, data: &mut Data) {
        if WRITES && let Bytes::Writable(bytes) = &mut self.bytes {
            for (lane, own) in bytes[start..][..32 * SIZE].chunks_exact_mut(SIZE).enumerate() {
                for (index, part) in own.chunks_mut(8).enumerate() {
                    part.copy_from_slice(&data.words[index][lane].to_le_bytes()[..SIZE.min(8)]);
                }
            }
            *self.has_progressed = true;
        } else {
            for (lane, own) in self.bytes.get()[start..][..32 * SIZE].chunks_exact(SIZE).enumerate()
            {
                for (index, part) in own.chunks(8).enumerate() {
                    data.words[index][lane] = word(part);
                }
            }
        }
    }

    /// Returns the lanes that read unwritten bytes, or the first lane that races.
    pub(super) fn go<const SIZE: usize, const WRITES: bool>(
        &mut self,
        addresses: &Lanes,
        mut lanes: Mask,
        data: &mut Data,
    ) -> Result<Mask, (usize, Conflict)> {
        let (indices, mut tainted) = (self.indices, 0);
        let start = |lane: usize| addresses[lane].wrapping_add(indices) as usize;
        let gaps = (addresses[1..].iter().zip(addresses))
            .fold(0, |gaps, (next, last)| gaps | (next.wrapping_sub(*last) ^ SIZE as u64));
        let visit = self.is_recorded.then_some(&self.visit);
        if (lanes, gaps, data.tainted) == (ALL, 0, 0)
            && (self.is_plain || self.shadow.visit_row(start(0), SIZE, visit, self.spent))
        {
            self.copy_row::<SIZE, WRITES>(start(0), data);
            return Ok(0);
        }
        if !WRITES {
            let bytes = self.bytes.get();
            let read = |lane: usize| {
                for (index, part) in bytes[start(lane)..][..SIZE].chunks(8).enumerate() {
                    data.words[index][lane] = word(part);
                }
            };
            if lanes == ALL {
                (0..32).for_each(read)
            } else {
                each(lanes).for_each(read)
            }
            if self.is_plain {
                return Ok(0);
            }
            if self.is_recorded {
                lanes = self.shadow.visit_reads(start, SIZE, lanes, &self.visit, self.spent);
            }
        }
        for lane in each(lanes) {
            let (mut spot, mut changed) = (self.shadow.spot(start(lane), SIZE, self.spent), 0);
            if WRITES && let Bytes::Writable(bytes) = &mut self.bytes {
                for (index, part) in bytes[start(lane)..][..SIZE].chunks_mut(8).enumerate() {
                    let old = word(part);
                    part.copy_from_slice(&data.words[index][lane].to_le_bytes()[..SIZE.min(8)]);
                    changed |= nonzero_bytes(old ^ word(part)) << (8 * index);
                }
                // What padding happens to hold does not make two stores differ.
                if data.tainted != 0 && !data.origins[lane].is_computed {
                    changed &= !(data.unwritten(lane) & spot.unwritten());
                }
                spot.set_unwritten(data.unwritten(lane));
                *self.has_progressed |= changed != 0;
            } else if spot.unwritten() != 0 {
                data.unwritten[lane] = spot.unwritten();
                tainted |= 1 << lane;
            }
            if self.is_recorded {
                self.visit.by.set_lane(lane);
                spot.visit(&self.visit, changed, self.spent)
                    .map_err(|conflict| (lane, conflict))?;
            }
        }
        Ok(tainted)
    }
}
