//! Block copies and pitched copies, which are one kernel: a block is a row whose number is listed.

use crate::allocator::Memory;
use gangway_core::kernel::{KernelSpec, LaunchConfig, Param};
use gangway_core::{BlockCopy, DType, DeviceAddress, PitchedCopy};

const THREADS: u32 = 256;
/// The units that each thread moves of one piece. The kernel has this figure too.
const STEPS: u64 = 8;

/// So many blocks fill the link, and leave the rest of the device to other work.
const BLOCKS_ACROSS_THE_LINK: u64 = 32;
const BLOCKS_ON_THE_DEVICE: u64 = 1024;

/// A write to the host waits for no answer, so a download can queue megabytes before the link, and
/// each other kernel's start and end then waits behind those. So a download of full pieces is paced,
/// on so many blocks that the link is still just full.
const PACED_BLOCKS: u64 = 20;
/// Nine tenths of the longest piece. With shorter ones, so few threads would leave the link idle.
const FULL_ENOUGH: u64 = 32 * 16 * STEPS * 9 / 10;

const BODY: &str = "
gw_u64 id = (gw_u64)GW_BLOCK_ID(0) * GW_BLOCK_SIZE(0) + GW_THREAD_ID(0);
gw_u64 groups = (gw_u64)GW_GRID_SIZE(0) * GW_BLOCK_SIZE(0) / lanes, step = lanes * unit;
gw_u64 piece = id / lanes, entry = table && piece < all_pieces ? table[piece / pieces] : 0;
while (piece < all_pieces) {
  gw_u64 row = piece / pieces, start = piece % pieces * step * 8;
  gw_u64 end = start + step * 8 < len ? start + step * 8 : len;
  gw_u8* target = to + (table ? (gw_u32)entry : row) * to_pitch;
  const gw_u8* source = from + (table ? entry >> 32 : row) * from_pitch;
  piece += groups;
  // The table can be across the link, so each entry is read one piece early.
  if (table && piece < all_pieces) entry = table[piece / pieces];
  for (gw_u64 at = start + id % lanes * unit; at < end; at += step) {
    if (unit == 16) *(gw_vector*)(target + at) = *(const gw_vector*)(source + at);
    else if (unit == 4) *(gw_u32*)(target + at) = *(const gw_u32*)(source + at);
    else if (unit == 2) *(gw_u16*)(target + at) = *(const gw_u16*)(source + at);
    else target[at] = source[at];
  }
}";

/// `gw_copy_rows`, which copies rows of `len` bytes. Their numbers at each end come from `table`,
/// or count up if that is null. A row is cut into `pieces`, and a group of `lanes` threads copies one
/// piece at a time, `unit` bytes to a thread.
///
/// `is_paced` is a hint, which this source does not take, that each group should wait for a piece to
/// arrive before the next. It comes only with 32 lanes and units of 16 bytes.
pub fn row_copy_kernel() -> KernelSpec {
    let buffers = [
        Param::write("to", DType::U8),
        Param::read("from", DType::U8),
        Param::read("table", DType::U64),
    ];
    let scalars =
        ["len", "to_pitch", "from_pitch", "pieces", "all_pieces", "unit", "lanes", "is_paced"];
    let params = buffers.into_iter().chain(scalars.map(|name| Param::scalar(name, DType::U64)));
    KernelSpec::new("gw_copy_rows", params)
        .helpers("struct alignas(16) gw_vector { gw_u64 low, high; };")
        .portable(BODY)
}

/// One launch of that kernel.
pub(crate) struct RowCopy {
    pub(crate) to: Memory,
    pub(crate) from: Memory,
    table: DeviceAddress,
    pub(crate) len: usize,
    /// That of the rows written, and that of the rows read.
    pub(crate) pitches: [usize; 2],
    pub(crate) rows: usize,
}

impl RowCopy {
    /// # Safety
    ///
    /// The copy's regions are alive.
    pub(crate) unsafe fn of_blocks(copy: &BlockCopy<'_>) -> Self {
        // SAFETY: the contracts are the same.
        let [to, from, table] =
            [copy.to, copy.from, copy.table].map(|it| unsafe { Memory::at(it) });
        let (len, rows) = (copy.block_len, copy.moves.len());
        Self { to, from, table: table.device, len, pitches: [len; 2], rows }
    }

    /// # Safety
    ///
    /// The copy's regions are alive.
    pub(crate) unsafe fn of_pitched(copy: &PitchedCopy) -> Self {
        // SAFETY: the contracts are the same.
        let [to, from] = [copy.to, copy.from].map(|it| unsafe { Memory::at(it.first_row) });
        let (len, pitches) = (copy.to.first_row.len, [copy.to.pitch, copy.from.pitch]);
        Self { to, from, table: DeviceAddress::NULL, len, pitches, rows: copy.rows }
    }

    /// The grid, and a word for each parameter. With no rows, one block finds nothing to do.
    pub(crate) fn launch(&self) -> (LaunchConfig, [u64; 11]) {
        let (to, from, len) = (self.to.device.get(), self.from.device.get(), self.len as u64);
        let [to_pitch, from_pitch] = self.pitches.map(|pitch| pitch as u64);
        let unit = match (to | from | len | to_pitch | from_pitch).trailing_zeros() {
            0 => 1,
            1 => 2,
            2 | 3 => 4,
            _ => 16,
        };
        let lanes = (len / unit).min(32).next_power_of_two();
        let pieces = len.div_ceil(lanes * unit * STEPS);
        let all_pieces = pieces * self.rows as u64;
        let crosses = self.from.host.or(self.to.host).is_some();
        let has_full_pieces = unit == 16 && len >= pieces * FULL_ENOUGH;
        let is_paced = self.to.host.is_some() && self.from.host.is_none() && has_full_pieces;
        let most = match crosses {
            _ if is_paced => PACED_BLOCKS,
            true => BLOCKS_ACROSS_THE_LINK,
            false => BLOCKS_ON_THE_DEVICE,
        };
        let blocks = all_pieces.div_ceil(u64::from(THREADS) / lanes).clamp(1, most);
        let (table, paced) = (self.table.get(), is_paced.into());
        let words =
            [to, from, table, len, to_pitch, from_pitch, pieces, all_pieces, unit, lanes, paced];
        (LaunchConfig::linear(blocks as u32, THREADS), words)
    }
}
