//! GGUF, versions 2 and 3: counts, metadata, a description of each tensor, and then aligned data.

mod metadata;
mod types;

use super::cursor::Cursor;
use super::reader::Part;
use super::{bad_tensor, unsupported};
use crate::printable::{quoted, quoted_bytes};
use crate::{CheckpointFile, Defect, Entry, Format, FormatName, Header, Limit, MetadataValue};
use async_trait::async_trait;
use gangway_core::{Result, sort};
use std::collections::BTreeMap;
use types::TensorType;

type Metadata = BTreeMap<String, MetadataValue>;

pub(super) struct Gguf;

#[async_trait]
impl Format for Gguf {
    fn name(&self) -> FormatName {
        FormatName::GGUF
    }

    fn recognizes(&self, prefix: &[u8]) -> bool {
        prefix.starts_with(b"GGUF")
    }

    async fn read(&self, file: &CheckpointFile<'_>) -> Result<Header> {
        let mut cursor = Cursor::new(file, 4..file.size());
        check_version(cursor.array().await?).map_err(|defect| file.refuse(defect))?;
        let tensor_count = cursor.unsigned::<8>().await?;
        cursor.check(Limit::Tensors, tensor_count)?;
        let mut metadata = metadata::read(&mut cursor).await?;
        let mut entries = Vec::new();
        for _ in 0..tensor_count {
            entries.push(read_entry(&mut cursor).await?);
        }
        let alignment = alignment(&metadata).map_err(|defect| file.refuse(defect))?;
        locate(file, &mut entries, cursor.position().next_multiple_of(alignment), alignment)?;
        let part = take_part(&mut metadata).map_err(|defect| file.refuse(defect))?;
        Ok(Header { entries, metadata, part })
    }
}

fn check_version(bytes: [u8; 4]) -> Result<(), Defect> {
    match (u32::from_le_bytes(bytes), u32::from_be_bytes(bytes)) {
        (2 | 3, _) => Ok(()),
        (_, 2 | 3) => {
            Err(unsupported("it is big-endian GGUF", "convert it with `gguf-convert-endian`"))
        }
        (version, _) => Err(unsupported(
            format!("it is GGUF version {version}"),
            "convert the model to version 2 or 3",
        )),
    }
}

async fn read_name(cursor: &mut Cursor<'_>) -> Result<String> {
    let len = cursor.unsigned::<8>().await?;
    cursor.check(Limit::NameBytes, len)?;
    String::from_utf8(cursor.take(len).await?.to_vec()).map_err(|error| {
        cursor.damaged(format!("the name {} is not UTF-8", quoted_bytes(error.as_bytes())))
    })
}

/// The entry's offset counts from the start of the data.
async fn read_entry(cursor: &mut Cursor<'_>) -> Result<Entry> {
    let name = read_name(cursor).await?;
    let rank = cursor.unsigned::<4>().await?;
    cursor.check(Limit::Dimensions, rank)?;
    let mut dims = vec![0; rank as usize];
    // The file lists the innermost dimension first.
    for dim in dims.iter_mut().rev() {
        *dim = cursor.unsigned::<8>().await?.try_into().unwrap_or(usize::MAX);
    }
    let (number, offset) = (cursor.unsigned::<4>().await?, cursor.unsigned::<8>().await?);
    match TensorType::of(number) {
        Some(TensorType::Plain(dtype)) => Ok(Entry::new(name, dtype, dims, offset)),
        Some(TensorType::Quantized(encoding)) => Ok(Entry::quantized(name, encoding, dims, offset)),
        None => Err(cursor.file.refuse(unsupported(
            format!("tensor {} has the GGUF type {number}", quoted(&name)),
            "quantise the model to another type; if this one is recent, a newer Gangway may know it",
        ))),
    }
}

fn alignment(metadata: &Metadata) -> Result<u64, Defect> {
    match metadata.get("general.alignment") {
        None => Ok(32),
        Some(&MetadataValue::U32(bytes)) if bytes.is_power_of_two() => Ok(bytes.into()),
        Some(_) => Err(Defect::BadHeader("`general.alignment` is not a U32 power of two".into())),
    }
}

/// Makes the offsets count from the start of the file, and refuses those that no writer gives.
fn locate(
    file: &CheckpointFile<'_>,
    entries: &mut [Entry],
    data_start: u64,
    alignment: u64,
) -> Result<()> {
    sort::by_key(entries, |entry| entry.offset);
    let (mut end, mut previous) = (0, "");
    for entry in entries {
        let bad = |problem| Err(file.refuse(bad_tensor(&entry.name, problem)));
        let (offset, span) = (entry.offset, entry.span().map_err(|it| file.error(it))?);
        if !offset.is_multiple_of(alignment) {
            return bad(format!("is at offset {offset}, which is not a multiple of {alignment}"));
        }
        let start = data_start.saturating_add(offset);
        if span > 0 && start < end {
            return bad(format!("overlaps tensor {}", quoted(previous)));
        }
        entry.offset = start;
        if span > 0 {
            (end, previous) = (start.saturating_add(span), &entry.name);
        }
    }
    file.check_end(end)
}

/// The file's place in a split set. Its number leaves the metadata, which is the whole set's.
fn take_part(metadata: &mut Metadata) -> Result<Option<Part>, Defect> {
    let as_u64 = |value: &MetadataValue| u64::try_from(value).ok();
    let number = metadata.remove("split.no").as_ref().and_then(as_u64);
    let tensors = metadata.get("split.tensors.count").and_then(as_u64);
    match (number, metadata.get("split.count").map(as_u64)) {
        // Merging a set leaves a count of 0.
        (_, None | Some(Some(0 | 1))) => Ok(None),
        (Some(number), Some(Some(count))) if number < count => {
            Ok(Some(Part { number, count, tensors }))
        }
        _ => Err(Defect::BadHeader("`split.no` is not a number below `split.count`".into())),
    }
}
