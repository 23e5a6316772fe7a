//! Finding the records of a zip archive. `rawzip` parses it, from bytes that are read beforehand,
//! because a [`Source`](crate::Source) is async and `rawzip` is not.

use crate::format::unsupported;
use crate::printable::quoted_bytes;
use crate::{CheckpointFile, Defect, Limit};
use futures_util::future::try_join_all;
use gangway_core::{Error, Result};
use rawzip::{CompressionMethod, ReaderAt, ZipArchive, ZipArchiveEntryWayfinder, ZipLocator};
use std::io;
use std::ops::Range;

/// Room for the archive's end records, with the longest comment.
const TAIL_BYTES: u64 = 66 << 10;
const END_RECORD_BYTES: u64 = 22;
const LOCAL_HEADER_BYTES: u64 = 30;
/// Each record's header is a read of its own, which for a source is a round trip.
const READS_AT_ONCE: usize = 32;

/// A file in the archive.
pub(super) struct Record {
    /// Without the folder that PyTorch puts every record in.
    pub(super) name: Vec<u8>,
    pub(super) crc: u32,
    is_plain: bool,
    header: u64,
    wayfinder: ZipArchiveEntryWayfinder,
}

pub(super) struct Archive<'a> {
    file: &'a CheckpointFile<'a>,
    zip: ZipArchive<Window>,
}

impl<'a> Archive<'a> {
    pub(super) async fn open(file: &'a CheckpointFile<'a>) -> Result<(Self, Vec<Record>)> {
        let size = file.size();
        let tail = Window::read(file, size.saturating_sub(TAIL_BYTES)..size).await?;
        let mut buffer = vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
        let locator = ZipLocator::new().max_search_space(TAIL_BYTES);
        let located = locator.locate_in_reader(tail, &mut buffer[..TAIL_BYTES as usize], size);
        let mut zip = located.map_err(|(_, error)| {
            if error.eocd_offset().is_some_and(|start| start + END_RECORD_BYTES <= size) {
                return damaged(file, &error);
            }
            let truncated = Defect::Truncated { expected: size + 1, actual: size };
            file.error(truncated.noting("the record that ends a zip archive is missing"))
        })?;
        if zip.directory_offset() < zip.get_ref().start {
            *zip.get_mut() = Window::read(file, zip.directory_offset()..size).await?;
        }

        let (mut entries, mut records) = (zip.entries(&mut buffer), Vec::new());
        while let Some(entry) = entries.next_entry().map_err(|error| damaged(file, &error))? {
            // There is a record for each storage, and a few more.
            let storages = (records.len() as u64).saturating_sub(16);
            Limit::Tensors.check(storages).map_err(|defect| file.refuse(defect))?;
            let path = entry.file_path();
            let name = path.as_ref().splitn(2, |&byte| byte == b'/').nth(1).unwrap_or_default();
            records.push(Record {
                name: name.to_vec(),
                crc: entry.crc32(),
                is_plain: entry.compression_method() == CompressionMethod::STORE
                    && !entry.flags().is_encrypted(),
                header: entry.local_header_offset(),
                wayfinder: entry.wayfinder(),
            });
        }
        Ok((Self { file, zip }, records))
    }

    /// Where the contents of `record` are.
    pub(super) async fn locate(&mut self, record: &Record) -> Result<Range<u64>> {
        let header = self.read_header(record).await?;
        self.contents(record, header)
    }

    /// Where the contents of each of `records` are.
    pub(super) async fn locate_all(&mut self, records: &[&Record]) -> Result<Vec<Range<u64>>> {
        let mut ranges = Vec::with_capacity(records.len());
        for batch in records.chunks(READS_AT_ONCE) {
            let reads: Vec<_> = batch.iter().map(|record| self.read_header(record)).collect();
            for (record, header) in batch.iter().zip(try_join_all(reads).await?) {
                ranges.push(self.contents(record, header)?);
            }
        }
        Ok(ranges)
    }

    async fn read_header(&self, record: &Record) -> Result<Window> {
        if !record.is_plain {
            return Err(self.file.refuse(unsupported(
                format!("its record {} is compressed or encrypted", quoted_bytes(&record.name)),
                "load it in PyTorch and save it again with `torch.save`",
            )));
        }
        self.check_inside(record, record.header.saturating_add(LOCAL_HEADER_BYTES))?;
        Window::read(self.file, record.header..record.header + LOCAL_HEADER_BYTES).await
    }

    fn contents(&mut self, record: &Record, header: Window) -> Result<Range<u64>> {
        *self.zip.get_mut() = header;
        let entry = self.zip.get_entry(record.wayfinder).map_err(|it| damaged(self.file, &it))?;
        let (start, end) = entry.compressed_data_range();
        self.check_inside(record, end)?;
        Ok(start..end)
    }

    fn check_inside(&self, record: &Record, end: u64) -> Result<()> {
        if end > self.zip.directory_offset().min(self.file.size()) {
            let problem = format!("the record {} runs past the data", quoted_bytes(&record.name));
            return Err(self.file.refuse(Defect::BadHeader(problem)));
        }
        Ok(())
    }
}

fn damaged(file: &CheckpointFile<'_>, error: &rawzip::Error) -> Error {
    file.refuse(Defect::BadHeader(format!("in the zip archive: {error}")))
}

/// A part of the file. Everything outside it reads as the end of the file.
struct Window {
    start: u64,
    bytes: Vec<u8>,
}

impl Window {
    async fn read(file: &CheckpointFile<'_>, range: Range<u64>) -> Result<Self> {
        Ok(Self { start: range.start, bytes: file.read(range).await? })
    }
}

impl ReaderAt for Window {
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        offset.checked_sub(self.start).map_or(Ok(0), |offset| self.bytes.read_at(into, offset))
    }
}
