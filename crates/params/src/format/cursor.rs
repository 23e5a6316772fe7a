//! Reading a header whose length is not known until it has been parsed.

use super::reader::CheckpointFile;
use crate::{Defect, Limit};
use gangway_core::{Error, Result};
use std::ops::Range;

/// What is read ahead starts small, since a tensor's data may follow, and doubles while none does.
const READ_AHEAD: Range<u64> = 4 << 10..4 << 20;

/// A position in a part of a file. It takes at most [`Limit::HeaderBytes`], and skips any number.
pub(super) struct Cursor<'a> {
    pub(super) file: &'a CheckpointFile<'a>,
    position: u64,
    end: u64,
    taken: u64,
    buffer: Vec<u8>,
    buffer_start: u64,
    read_ahead: u64,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(file: &'a CheckpointFile<'a>, part: Range<u64>) -> Self {
        Self {
            file,
            position: part.start,
            end: part.end,
            taken: 0,
            buffer: Vec::new(),
            buffer_start: part.start,
            read_ahead: READ_AHEAD.start,
        }
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    /// The error for something that makes no sense, just before the position.
    pub(super) fn damaged(&self, problem: impl std::fmt::Display) -> Error {
        self.file.refuse(Defect::BadHeader(format!("{problem}, near byte {}", self.position)))
    }

    pub(super) fn check(&self, limit: Limit, count: u64) -> Result<()> {
        let noted = |defect: Defect| defect.noting(format!("near byte {}", self.position));
        limit.check(count).map_err(|defect| self.file.error(noted(defect)))
    }

    /// Refuses the file unless `len` more bytes can be taken.
    pub(super) fn check_room(&self, len: u64) -> Result<()> {
        self.end_of(len)?;
        self.check(Limit::HeaderBytes, self.taken + len)
    }

    fn end_of(&self, len: u64) -> Result<u64> {
        let end = self.position.saturating_add(len);
        if end > self.end && self.end < self.file.size() {
            return Err(self.damaged("a record ends too soon"));
        }
        self.file.check_end(end)?;
        Ok(end)
    }

    /// Passes over `len` bytes without reading them, and says where they are.
    pub(super) fn skip(&mut self, len: u64) -> Result<Range<u64>> {
        let skipped = self.position..self.end_of(len)?;
        self.position = skipped.end;
        Ok(skipped)
    }

    pub(super) async fn take(&mut self, len: u64) -> Result<&[u8]> {
        self.check_room(len)?;
        self.taken += len;
        let Range { start, end } = self.skip(len)?;
        let buffer_end = self.buffer_start + self.buffer.len() as u64;
        if end > buffer_end {
            self.read_ahead = match start.saturating_sub(buffer_end) < self.read_ahead {
                true => READ_AHEAD.end.min(2 * self.read_ahead),
                false => READ_AHEAD.start,
            };
            let ahead = start.saturating_add(self.read_ahead).min(self.end);
            self.buffer = self.file.read(start..end.max(ahead)).await?;
            self.buffer_start = start;
        }
        Ok(&self.buffer[(start - self.buffer_start) as usize..][..len as usize])
    }

    pub(super) async fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut array = [0; N];
        array.copy_from_slice(self.take(N as u64).await?);
        Ok(array)
    }

    /// A little-endian number of `N` bytes, which is at most 8.
    pub(super) async fn unsigned<const N: usize>(&mut self) -> Result<u64> {
        let mut bytes = [0; 8];
        bytes[..N].copy_from_slice(&self.array::<N>().await?);
        Ok(u64::from_le_bytes(bytes))
    }
}
