//! The text that goes with a descriptor: `gangway-shared VERSION CHECKSUM JSON`.

use super::{STAMP_LEN, SharedHandle};
use crate::refuse;
use crate::storage::SharedId;
use crate::tensor::Shape;
use gangway_core::{ByteSize, DType, Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::fmt::Display;
use std::num::NonZeroUsize;
use std::ops::Range;

const FORMAT: &str = "gangway-shared";

#[derive(Serialize, Deserialize)]
pub(super) struct Description {
    pub(super) backend: String,
    pub(super) uuid: Option<[u8; 16]>,
    pub(super) id: SharedId,
    /// Of the whole allocation, with its stamp.
    pub(super) size: usize,
    /// The bytes of each storage, in order.
    pub(super) blocks: Vec<Range<usize>>,
    pub(super) tensors: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) name: String,
    pub(super) dtype: String,
    pub(super) shape: Vec<usize>,
    /// An index into the blocks.
    pub(super) block: usize,
    /// In bytes, from the start of that block.
    pub(super) offset: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) encoding: Option<(String, NonZeroUsize, usize)>,
}

fn checksum(json: &str) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(json.as_bytes()))
}

fn damaged(why: impl Display) -> Error {
    let message = format!("the description of shared memory is damaged: {why}");
    Error::new(ErrorKind::InvalidArgument, message)
}

impl Description {
    pub(super) fn to_text(&self) -> Result<String> {
        let json = serde_json::to_string(self).map_err(damaged)?;
        Ok(format!("{FORMAT} {} {} {json}", SharedHandle::VERSION, checksum(&json)))
    }

    /// Makes every check that needs no device, and gives `bytes` back as text with no line break.
    pub(super) fn parse(bytes: &[u8]) -> Result<(Self, &str)> {
        let (len, most) = (ByteSize::new(bytes.len()), SharedHandle::MAX_DESCRIPTION);
        if len > most {
            refuse!(
                LimitExceeded,
                "a description of shared memory has {len}, and the limit is {most}"
            );
        }
        let text = str::from_utf8(bytes).map_err(damaged)?.trim_end_matches(['\r', '\n']);
        let mut fields = text.splitn(4, ' ');
        let mut field = || fields.next().unwrap_or_default();
        let (format, version, sum, json) = (field(), field(), field(), field());
        if format != FORMAT {
            return Err(damaged(format_args!("it does not start with `{FORMAT}`")));
        }
        match (version.parse::<u32>(), SharedHandle::VERSION) {
            (Ok(version), known) if version != known => refuse!(
                Unsupported,
                "the description of shared memory has version {version}, and this Gangway reads {known}"
            ),
            (Err(_), _) => return Err(damaged("it has no version")),
            _ if sum != checksum(json) => return Err(damaged("its checksum does not match")),
            _ => {}
        }
        let description: Self = serde_json::from_str(json).map_err(damaged)?;
        description.check_blocks().and_then(|()| description.check_tensors()).map_err(damaged)?;
        Ok((description, text))
    }

    fn check_blocks(&self) -> Result<()> {
        let (Some(stamp), mut end) = (self.size.checked_sub(STAMP_LEN), 0) else {
            refuse!(OutOfRange, "no allocation has {} bytes", self.size);
        };
        for block in &self.blocks {
            if block.start < end || block.end < block.start || block.end > stamp {
                refuse!(OutOfRange, "the block {block:?} is not within bytes {end}..{stamp}");
            }
            end = block.end;
        }
        Ok(())
    }

    fn check_tensors(&self) -> Result<()> {
        let mut names = HashSet::new();
        for (index, entry) in self.tensors.iter().enumerate() {
            if !names.insert(&entry.name) {
                refuse!(InvalidArgument, "tensor {index} has the name of an earlier one");
            }
            let len = entry.layout().and_then(|(shape, dtype)| shape.byte_len(dtype));
            let len = len.map_err(|error| error.context(format_args!("tensor {index}")))?;
            let ends = self.blocks.get(entry.block).zip(entry.offset.checked_add(len));
            if ends.is_none_or(|(block, end)| end > block.len()) {
                refuse!(OutOfRange, "tensor {index} is not within its block");
            }
        }
        Ok(())
    }
}

impl Entry {
    pub(super) fn layout(&self) -> Result<(Shape, DType)> {
        Ok((self.shape.as_slice().into(), self.dtype.parse()?))
    }
}
