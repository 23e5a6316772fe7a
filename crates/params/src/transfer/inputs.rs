//! Where the bytes that a slot wants come from.

use super::gather::{self, NEIGHBOURLY_GAP, Part};
use super::job::Job;
use super::reader::Reader;
use crate::StoredTensor;
use crate::source::Shard;
use gangway_core::{ByteSize, DType, Result};
use gangway_runtime::internal::{SourceIndex, Upload};
use gangway_runtime::{Place, ReadGuard, Tensor};
use std::sync::Arc;

/// Tensors in memory count as one source, laid end to end, so that small ones share a slot.
const MEMORY: SourceIndex = SourceIndex(usize::MAX);
/// So do the tensors that have to be gathered.
const GATHERED: SourceIndex = SourceIndex(usize::MAX - 1);
/// A tensor of up to this size takes less time to copy once more than to send by itself.
const SMALL: usize = 64 << 10;

/// The sources of some uploads. Any index but the two above is that of a shard.
#[derive(Default)]
pub(crate) struct Inputs {
    shards: Vec<Arc<Shard>>,
    /// Each with its offset in [`GATHERED`].
    jobs: Vec<(u64, Job)>,
    /// Each with its offset in [`MEMORY`].
    spans: Vec<(u64, Tensor)>,
    /// Where the last plain tensor ended in its shard.
    last_end: u64,
}

impl Inputs {
    /// The upload of `stored`, which is not empty. Calls come in file order.
    pub(crate) fn stored(
        &mut self,
        stored: &StoredTensor,
        targets: impl IntoIterator<Item = Tensor>,
    ) -> Result<Upload> {
        if let Some((shard, bytes)) = stored.run() {
            if self.shards.last().is_none_or(|last| last.id != shard.id) {
                self.shards.push(shard.clone());
                self.last_end = bytes.start;
            }
            let gap = bytes.start.saturating_sub(std::mem::replace(&mut self.last_end, bytes.end));
            // Small tensors with a record's header between them share a slot by being gathered.
            let is_record = (1..=NEIGHBOURLY_GAP).contains(&gap) && stored.size().get() <= SMALL;
            if !(is_record && shard.is_file()) {
                return Ok(Upload::new(SourceIndex(self.shards.len() - 1), bytes.start, targets));
            }
        }
        let job = Job::new(stored)?;
        let offset = self.jobs.last().map_or(0, |(start, last)| start + last.len() as u64);
        let upload = Upload::new(GATHERED, offset, targets).in_strips(job.strips());
        self.jobs.push((offset, job));
        Ok(upload)
    }

    /// The upload of a tensor of bytes in any place, which is not empty.
    pub(super) fn span(&mut self, span: &Tensor, targets: impl Iterator<Item = Tensor>) -> Upload {
        let offset = self.spans.last().map_or(0, |(start, last)| start + last.len() as u64);
        self.spans.push((offset, span.clone()));
        Upload::new(MEMORY, offset, targets)
    }

    /// Whether a read passes through a second buffer.
    pub(super) fn is_buffered(&self) -> bool {
        !self.jobs.is_empty() || self.spans.iter().any(|(_, span)| span.place() == Place::Device)
    }

    /// Whether the threads will fill slots more slowly than a link empties them.
    pub(super) fn is_slow_to_gather(&self) -> bool {
        self.jobs.iter().any(|(_, job)| job.is_large_and_strided())
    }

    /// A guard for each span that is not on a device.
    pub(super) fn guards(&self) -> Result<Vec<Option<ReadGuard<'_, u8>>>> {
        let spans = self.spans.iter().map(|(_, span)| span);
        spans.map(|it| (it.place() != Place::Device).then(|| it.read_bytes()).transpose()).collect()
    }

    /// Fills `slot` with the bytes that it `wants`. `host_bytes` are those of the [guards](Self::guards).
    pub(crate) fn read(
        &self,
        reader: &mut Reader<'_>,
        host_bytes: &[Option<&[u8]>],
        (source, offset): (SourceIndex, u64),
        slot: &mut [u8],
    ) -> Result<()> {
        match source {
            MEMORY => self.read_memory(host_bytes, offset, slot),
            GATHERED => self.gather(reader, offset, slot),
            SourceIndex(shard) => reader.read(&self.shards[shard], offset, slot),
        }
    }

    fn gather(&self, reader: &mut Reader<'_>, offset: u64, mut slot: &mut [u8]) -> Result<()> {
        let first = self.jobs.partition_point(|&(start, _)| start <= offset) - 1;
        let mut wanted = Vec::new();
        for (start, job) in &self.jobs[first..] {
            let (tensor, start) =
                job.strip_at(offset.saturating_sub(*start) as usize, slot.len())?;
            let out;
            (out, slot) = slot.split_at_mut(slot.len().min(tensor.size().get() - start));
            wanted.push((tensor, start, out));
            if slot.is_empty() {
                break;
            }
        }
        let parts =
            wanted.iter_mut().map(|(tensor, start, out)| Part { tensor, start: *start, out });
        gather::fill(reader, &mut parts.collect::<Vec<_>>())
    }

    fn read_memory(
        &self,
        host_bytes: &[Option<&[u8]>],
        offset: u64,
        mut slot: &mut [u8],
    ) -> Result<()> {
        let first = self.spans.partition_point(|&(start, _)| start <= offset) - 1;
        for (&(start, ref span), bytes) in self.spans[first..].iter().zip(&host_bytes[first..]) {
            let skipped = offset.saturating_sub(start) as usize;
            let part;
            (part, slot) = slot.split_at_mut(slot.len().min(span.len() - skipped));
            match bytes {
                Some(bytes) => part.copy_from_slice(&bytes[skipped..][..part.len()]),
                None => span
                    .view_bytes(ByteSize::new(skipped), [part.len()], DType::U8)?
                    .copy_to_slice(part)?,
            }
            if slot.is_empty() {
                break;
            }
        }
        Ok(())
    }
}
