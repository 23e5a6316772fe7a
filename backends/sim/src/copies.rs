//! Block copies and pitched copies, each of which is a list of plain copies.

use crate::error::{Checked, require};
use crate::machine::State;
use crate::task::{Buffer, copy};
use gangway_core::{Access, BlockCopy, PitchedCopy, PitchedRegion, Region};
use std::sync::Arc;

/// What a command that copies pairs of regions needs besides those. Its table is its last region.
#[derive(Clone, Debug)]
pub(crate) struct Copies {
    /// What a patch must keep: the length of one copy, and the extent of each of the command's own
    /// regions, with whether that is host memory.
    pub(crate) shape: Arc<(usize, Vec<(usize, bool)>)>,
    /// What a block copy's table must hold.
    table: Arc<[u8]>,
}

impl State {
    fn is_host(&self, region: Region) -> Checked<bool> {
        Ok(self.allocations.get(region.memory.word())?.memory.is_host())
    }

    pub(crate) fn check_block_copy(&self, copy: &BlockCopy<'_>) -> Checked<Copies> {
        let BlockCopy { to, from, block_len, moves, table, .. } = *copy;
        let mut extents = Vec::new();
        for (region, access) in [(to, Access::Write), (from, Access::Read), (table, Access::Read)] {
            self.check_region(region, access)?;
            extents.push((region.len, self.is_host(region)?));
        }
        require!(block_len > 0, "the blocks of a copy are empty");
        let fits = table.len >= copy.table_bytes().len() && self.is_aligned(table, 8)?;
        require!(fits, "the table of a copy of {} blocks is short or misaligned", moves.len());
        for (number, region) in moves.iter().flat_map(|it| [(it.to, to), (it.from, from)]) {
            let count = region.len / block_len;
            require!((number as usize) < count, "block {number} of {count} is copied");
        }
        Ok(Copies { shape: Arc::new((block_len, extents)), table: copy.table_bytes().into() })
    }

    pub(crate) fn check_pitched_copy(&self, copy: &PitchedCopy) -> Checked<Copies> {
        let PitchedCopy { to, from, rows, .. } = *copy;
        let len = to.first_row.len;
        require!(rows > 0, "a pitched copy has no rows");
        require!(len == from.first_row.len, "rows of {} bytes into {len}", from.first_row.len);
        let mut extents = Vec::new();
        for (PitchedRegion { first_row, pitch }, access) in
            [(to, Access::Write), (from, Access::Read)]
        {
            require!(pitch >= len, "rows of {len} bytes have a pitch of {pitch}");
            let reach = pitch.saturating_mul(rows - 1).saturating_add(len);
            self.check_region(Region { len: reach, ..first_row }, access)?;
            extents.push((rows, self.is_host(first_row)?));
        }
        Ok(Copies { shape: Arc::new((len, extents)), table: Arc::default() })
    }
}

/// Checks that nothing which one of the copies writes is touched in any other way.
pub(crate) fn check_apart(regions: &[(Region, Access)]) -> Checked {
    let mut sorted = regions.to_vec();
    sorted.sort_unstable_by_key(|(region, _)| (region.memory, region.offset));
    for of_one_allocation in sorted.chunk_by(|a, b| a.0.memory == b.0.memory) {
        let (mut used_until, mut written_until) = (0, 0);
        for &(region, access) in of_one_allocation {
            let free_from = if access.writes() { used_until } else { written_until };
            let at = region.offset;
            require!(at >= free_from, "one command writes byte {at} and also reads or writes it");
            used_until = used_until.max(region.end());
            if access.writes() {
                written_until = region.end();
            }
        }
    }
    Ok(())
}

impl Copies {
    /// # Safety
    ///
    /// The buffers are the command's, and are the caller's to use.
    pub(crate) unsafe fn run(&self, buffers: &[Buffer]) -> Checked {
        let (pairs, table) = buffers.as_chunks();
        if let [table] = table {
            require!(table.unwritten().is_empty(), "the table of a block copy was never filled");
            // SAFETY: the caller vouches for the table.
            let is_right = unsafe { table.contents() } == &*self.table;
            require!(is_right, "the table of a block copy does not hold its moves");
        }
        // SAFETY: each pair is equally long and apart, and the caller vouches for the rest.
        pairs.iter().for_each(|[to, from]| unsafe { copy(to, from) });
        Ok(())
    }
}
