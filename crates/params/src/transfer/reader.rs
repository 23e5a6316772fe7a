//! One thread's reads: straight into their place, or through a window when they need more work.

use crate::background::Relay;
use crate::file::DIRECT_ALIGNMENT;
use crate::format::try_buffer;
use crate::source::Shard;
use crate::{DiskReads, Loader};
use gangway_core::{Result, sort};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

/// The longest read.
pub(crate) const LONGEST_READ: usize = 1 << 20;
/// A window on the page cache is no longer, so that it stays in a core's cache beside the slot.
const CACHED_WINDOW: usize = 256 << 10;
/// A gap of up to this size is quicker read than skipped, on any system.
const SMALL_GAP: usize = 2 << 10;
/// About what a thread copies from the page cache in a nanosecond, while all the others do too.
const BYTES_IN_A_NANOSECOND: u128 = 6;

/// How a loader reads.
#[derive(Clone, Copy)]
pub(crate) struct Reading<'a> {
    pub(crate) relay: Option<&'a Relay>,
    pub(crate) disk: DiskReads,
}

impl<'a> Reading<'a> {
    pub(crate) fn of(loader: &'a Loader<'_>) -> Self {
        Self { relay: loader.relay.as_ref(), disk: loader.disk_reads }
    }
}

pub(crate) struct Reader<'a> {
    reading: Reading<'a>,
    /// The most that the window holds.
    capacity: usize,
    /// It is allocated when it is first needed.
    buffer: Vec<u8>,
    /// The shard and the bytes in the window, and where they start in the buffer.
    held: Option<(u64, Range<u64>, usize)>,
    /// How many bytes of a cached file take as long to copy as one more read takes.
    call_cost: Option<usize>,
}

impl<'a> Reader<'a> {
    /// Its window takes about `room` bytes.
    pub(crate) fn new(reading: Reading<'a>, room: usize) -> Self {
        let capacity = room.clamp(DIRECT_ALIGNMENT, LONGEST_READ);
        Self { reading, capacity, buffer: Vec::new(), held: None, call_cost: None }
    }

    fn is_direct(&self, shard: &Shard) -> bool {
        self.reading.disk == DiskReads::Direct && shard.is_file()
    }

    fn is_cached(&self, shard: &Shard) -> bool {
        self.reading.disk == DiskReads::Cached && shard.is_file()
    }

    /// The longest window on `shard`.
    pub(super) fn capacity(&self, shard: &Shard) -> usize {
        if self.is_cached(shard) { self.capacity.min(CACHED_WINDOW) } else { self.capacity }
    }

    /// Whether reading `gap` unwanted bytes near `offset` is quicker than a read of its own for what
    /// follows them.
    pub(super) fn reads_through(
        &mut self,
        shard: &Arc<Shard>,
        offset: u64,
        gap: usize,
    ) -> Result<bool> {
        // A request to a disk or a network takes longer than a window's worth of bytes does.
        if gap <= SMALL_GAP || gap >= self.capacity(shard) || !self.is_cached(shard) {
            return Ok(gap < self.capacity(shard));
        }
        if self.call_cost.is_none() {
            // A system call costs ten times as much in some sandboxes, and more on a user-space mount.
            let mut times = [0; 5];
            for time in &mut times {
                let start = Instant::now();
                fetch(self.reading, shard, offset, &mut [0])?;
                *time = start.elapsed().as_nanos();
            }
            sort::by(&mut times, Ord::cmp);
            self.call_cost = Some((times[2] * BYTES_IN_A_NANOSECOND) as usize);
        }
        Ok(Some(gap) <= self.call_cost)
    }

    /// Fills `into` with the bytes at `offset`.
    pub(crate) fn read(&mut self, shard: &Arc<Shard>, offset: u64, into: &mut [u8]) -> Result<()> {
        let is_buffered =
            self.is_direct(shard) || (self.reading.relay.is_some() && !shard.is_file());
        let step = if is_buffered { self.capacity } else { LONGEST_READ };
        for (offset, into) in (offset..).step_by(step).zip(into.chunks_mut(step)) {
            match self.is_direct(shard) {
                true => into.copy_from_slice(self.window(shard, offset, into.len())?),
                false => fetch(self.reading, shard, offset, into)?,
            }
        }
        Ok(())
    }

    /// Where the buffer has these bytes, if they are in the window.
    fn find(&self, shard: &Shard, offset: u64, len: usize) -> Option<Range<usize>> {
        let (id, bytes, start) = self.held.as_ref()?;
        let holds = *id == shard.id && bytes.start <= offset && offset + len as u64 <= bytes.end;
        let start = holds.then(|| start + (offset - bytes.start) as usize)?;
        Some(start..start + len)
    }

    pub(super) fn holds(&self, shard: &Shard, offset: u64, len: usize) -> bool {
        self.find(shard, offset, len).is_some()
    }

    /// `len` bytes at `offset`, which fit the [capacity](Self::capacity). They are read unless the
    /// last window has them.
    pub(crate) fn window(&mut self, shard: &Arc<Shard>, offset: u64, len: usize) -> Result<&[u8]> {
        if let Some(found) = self.find(shard, offset, len) {
            return Ok(&self.buffer[found]);
        }
        let direct = shard.file().filter(|_| self.is_direct(shard));
        // A direct read takes whole blocks at both ends, into an aligned address.
        let block = if direct.is_some() { DIRECT_ALIGNMENT } else { 1 };
        let skipped = (offset % block as u64) as usize;
        let (first, whole) = (offset - skipped as u64, (skipped + len).next_multiple_of(block));
        self.held = None;
        if self.buffer.len() < whole + block {
            let len = (whole + block).next_power_of_two().min(self.capacity + 3 * block);
            self.buffer = Vec::new();
            self.buffer = try_buffer(len).map_err(|defect| defect.at(&shard.path))?;
            self.buffer.resize(len, 0);
        }
        let start = self.buffer.as_ptr().addr().wrapping_neg() % block;
        let into = &mut self.buffer[start..][..whole];
        match direct {
            Some(file) => file.read_direct(&shard.path, first, into)?,
            None => fetch(self.reading, shard, first, into)?,
        }
        self.held = Some((shard.id, first..first + whole as u64, start));
        Ok(&self.buffer[start + skipped..][..len])
    }
}

fn fetch(reading: Reading<'_>, shard: &Arc<Shard>, offset: u64, into: &mut [u8]) -> Result<()> {
    match (shard.file(), reading.relay) {
        (Some(file), _) => file.read(&shard.path, offset, into),
        (None, Some(relay)) => relay.read(shard, offset, into),
        (None, None) => pollster::block_on(shard.read(offset, into)),
    }
}
