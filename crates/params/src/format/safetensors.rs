//! The header of one safetensors file.
//!
//! The `safetensors` crate gives the element types. The header is walked here, because that crate
//! wants the whole file in memory, buffers every entry before it can be counted, lets a repeated
//! name replace the first, and does not say which tensor is at fault.

use super::json::{self, Text};
use super::{check_tensor_count, metadata};
use crate::error::Refusal;
use crate::printable::{clipped, quoted};
use crate::{CheckpointFile, Defect, Entry, Header, Limit, Printable};
use gangway_core::{DType, Result, sort};
use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer as _, Error as _, MapAccess, Visitor};
use serde_json::value::RawValue;
use std::collections::HashSet;
use std::fmt;
use std::ops::Range;

/// Reads the header that lies in `range`. Its tensors must exactly cover the rest of the file.
pub(super) async fn read(file: &CheckpointFile<'_>, range: Range<u64>) -> Result<Header> {
    let json = file.read(range.clone()).await?;
    parse(&json, range.end, file.size()).map_err(|refusal| file.error(refusal))
}

/// Reads the header `json`, which ends at `data_start` in a file of `size` bytes. No name, shape
/// or metadata is copied out of it until all of it has been checked.
fn parse(json: &[u8], data_start: u64, size: u64) -> Result<Header, Refusal> {
    json::check_limits(json, metadata::KEY)?;
    let mut refusal = None;
    let mut parser = serde_json::Deserializer::from_slice(json);
    let RawHeader { mut entries, metadata } = parser
        .deserialize_map(HeaderVisitor { refusal: &mut refusal })
        .and_then(|header| parser.end().map(|()| header))
        .map_err(|error| refusal.unwrap_or_else(|| Defect::BadHeader(error.to_string()).into()))?;

    check_names(&entries)?;
    sort::by_key(&mut entries, |entry| (entry.bytes.start, entry.bytes.end));
    match data_start.saturating_add(covered_bytes(&entries)?) {
        expected if expected > size => Err(Defect::Truncated { expected, actual: size }.into()),
        expected if expected < size => Err(Defect::TrailingBytes { expected, actual: size }.into()),
        _ => Ok(Header {
            metadata: metadata.map(metadata::parse).transpose()?.unwrap_or_default(),
            entries: entries
                .into_iter()
                .map(|it| it.build(data_start))
                .collect::<Result<_, _>>()?,
            #[cfg(feature = "gguf")]
            part: None,
        }),
    }
}

fn check_names(entries: &[RawEntry<'_>]) -> Result<(), Defect> {
    let mut names = HashSet::with_capacity(entries.len());
    match entries.iter().find(|entry| !names.insert(&entry.name)) {
        Some(entry) => Err(bad_tensor(entry.name, "is listed twice")),
        None => Ok(()),
    }
}

/// The end of sorted `entries`, each of which must start where the one before it ends.
fn covered_bytes(entries: &[RawEntry<'_>]) -> Result<u64, Defect> {
    let mut previous = None::<&RawEntry<'_>>;
    for entry @ &RawEntry { name, ref bytes, .. } in entries {
        let end = previous.map_or(0, |previous| previous.bytes.end);
        if let Some(previous) = previous.filter(|_| bytes.start < end) {
            return Err(bad_tensor(name, format!("overlaps tensor {}", previous.name.quoted())));
        }
        if bytes.start > end {
            let gap = bytes.start - end;
            return Err(bad_tensor(name, format!("has offsets that leave a gap of {gap} bytes")));
        }
        previous = Some(entry);
    }
    Ok(previous.map_or(0, |last| last.bytes.end))
}

fn bad_tensor(name: Text<'_>, problem: impl Into<String>) -> Defect {
    super::bad_tensor(&name.decode(), problem)
}

fn unreadable(name: Text<'_>, reason: &str) -> Defect {
    bad_tensor(name, format!("cannot be read: {}", Printable(clipped(reason))))
}

#[derive(Default)]
struct RawHeader<'a> {
    entries: Vec<RawEntry<'a>>,
    metadata: Option<&'a RawValue>,
}

/// A checked [`Entry`] whose name and shape are still in the header's text.
struct RawEntry<'a> {
    name: Text<'a>,
    dtype: DType,
    shape: &'a RawValue,
    bytes: Range<u64>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `dtype`, `shape` and `data_offsets`")]
struct Fields<'a> {
    #[serde(borrow)]
    dtype: &'a RawValue,
    shape: &'a RawValue,
    data_offsets: &'a RawValue,
}

impl<'a> RawEntry<'a> {
    fn check(name: Text<'a>, fields: Fields<'a>) -> Result<Self, Refusal> {
        let (dtype, bits_each) = parse_dtype(name, fields.dtype)?;
        let dims = parse_shape(name, fields.shape)?;
        let (start, end): (usize, usize) = parse_field(name, "data_offsets", fields.data_offsets)?;
        let bad = |problem: String| Err(bad_tensor(name, problem).into());
        let elements = dims.iter().try_fold(1_usize, |count, &dim| count.checked_mul(dim));
        let Some(bits) = elements.and_then(|count| count.checked_mul(bits_each)) else {
            return bad(format!("has the shape {dims:?}, whose size overflows"));
        };
        if bits % 8 != 0 {
            return bad(format!("is {dtype} {dims:?}, which is not a whole number of bytes"));
        }
        if end.checked_sub(start) != Some(bits / 8) {
            return bad(format!(
                "is {dtype} {dims:?}, which takes {} bytes, but its offsets are {start} to {end}",
                bits / 8
            ));
        }
        Ok(Self { name, dtype, shape: fields.shape, bytes: start as u64..end as u64 })
    }

    fn build(self, data_start: u64) -> Result<Entry, Refusal> {
        let Self { name, dtype, shape, bytes } = self;
        let shape = parse_shape(name, shape)?;
        Ok(Entry::new(name.decode(), dtype, shape, data_start + bytes.start))
    }
}

fn parse_field<T: DeserializeOwned>(
    name: Text<'_>,
    field: &str,
    value: &RawValue,
) -> Result<T, Defect> {
    serde_json::from_str(value.get())
        .map_err(|error| unreadable(name, &format!("in `{field}`: {}", json::reason(&error))))
}

/// The type, and the bits of one element.
fn parse_dtype(name: Text<'_>, value: &RawValue) -> Result<(DType, usize), Refusal> {
    let known = serde_json::from_str::<::safetensors::Dtype>(value.get()).ok();
    if let Some(found) = known.and_then(|it| Some((it.to_string().parse().ok()?, it.bitsize()))) {
        return Ok(found);
    }
    let unknown = quoted(&parse_field::<String>(name, "dtype", value)?);
    let defect = bad_tensor(name, format!("has the unknown `dtype` {unknown}"));
    Err(defect.noting("if the type is a recent one, a newer Gangway may know it"))
}

fn parse_shape(name: Text<'_>, value: &RawValue) -> Result<Vec<usize>, Refusal> {
    // Counted in the text, because a dimension takes four times as much room once it is parsed.
    let commas = value.get().bytes().filter(|&byte| byte == b',').count();
    Limit::Dimensions
        .check(commas as u64 + 1)
        .map_err(|defect| defect.noting(json::at([name.decode().as_bytes(), b"shape"])))?;
    Ok(parse_field(name, "shape", value)?)
}

/// Stops at the first bad entry, and leaves the reason in `refusal`: serde's errors are only text.
struct HeaderVisitor<'a> {
    refusal: &'a mut Option<Refusal>,
}

impl<'de> Visitor<'de> for HeaderVisitor<'_> {
    type Value = RawHeader<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut header = RawHeader::default();
        while let Some(name) = map.next_key::<Text<'de>>()? {
            if name.decode() == metadata::KEY {
                header.metadata = Some(map.next_value()?);
                continue;
            }
            let mut read_entry = || {
                check_tensor_count(header.entries.len() + 1)?;
                let fields = map.next_value();
                RawEntry::check(name, fields.map_err(|error| unreadable(name, &error.to_string()))?)
            };
            let entry = read_entry().map_err(|refusal| {
                *self.refusal = Some(refusal);
                A::Error::custom("a bad entry")
            })?;
            header.entries.push(entry);
        }
        Ok(header)
    }
}
