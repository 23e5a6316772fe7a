//! The header of one safetensors file.
//!
//! Entries are the `safetensors` crate's. The map around them is walked here, because that crate
//! wants the whole file in memory, buffers every entry before it can be counted, lets a repeated
//! name replace the first, and does not say which tensor is at fault.

use super::check_tensor_count;
use crate::printable::{clipped, quoted};
use crate::{Defect, Limit, Printable};
use gangway_core::DType;
use safetensors::tensor::TensorInfo;
use serde::de::{Deserializer as _, Error as _, MapAccess, Visitor};
use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::ops::Range;

/// A header whose tensors exactly cover the rest of their file.
#[derive(Debug, Default)]
pub(crate) struct Header {
    /// In the order of their data.
    pub(crate) entries: Vec<Entry>,
    pub(crate) metadata: BTreeMap<String, String>,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) dtype: DType,
    pub(crate) dims: Vec<usize>,
    /// Counted from the end of the header.
    pub(crate) bytes: Range<u64>,
}

/// Reads the header `json`, which ends at `data_start` in a file of `size` bytes.
pub(crate) fn parse(json: &[u8], data_start: u64, size: u64) -> Result<Header, Defect> {
    let mut defect = None;
    let mut parser = serde_json::Deserializer::from_slice(json);
    let mut header = parser
        .deserialize_map(HeaderVisitor { defect: &mut defect })
        .and_then(|header| parser.end().map(|()| header))
        .map_err(|error| defect.unwrap_or_else(|| Defect::BadHeader(error.to_string())))?;

    let mut names = HashSet::with_capacity(header.entries.len());
    if let Some(entry) = header.entries.iter().find(|entry| !names.insert(&entry.name)) {
        return Err(bad_tensor(&entry.name, "is listed twice"));
    }
    header.entries.sort_by_key(|entry| (entry.bytes.start, entry.bytes.end));
    match data_start.saturating_add(covered_bytes(&header.entries)?) {
        expected if expected > size => Err(Defect::Truncated { expected, actual: size }),
        expected if expected < size => Err(Defect::TrailingBytes { expected, actual: size }),
        _ => Ok(header),
    }
}

/// The end of sorted `entries`, each of which must start where the one before it ends.
fn covered_bytes(entries: &[Entry]) -> Result<u64, Defect> {
    let (mut end, mut previous) = (0, "");
    for Entry { name, bytes, .. } in entries {
        if bytes.start < end {
            return Err(bad_tensor(name, format!("overlaps tensor {}", quoted(previous))));
        }
        if bytes.start > end {
            let gap = bytes.start - end;
            return Err(bad_tensor(name, format!("has offsets that leave a gap of {gap} bytes")));
        }
        (end, previous) = (bytes.end, name);
    }
    Ok(end)
}

fn bad_tensor(name: &str, problem: impl Into<String>) -> Defect {
    Defect::BadTensor { name: name.to_owned(), problem: problem.into() }
}

impl Entry {
    fn new(name: String, info: TensorInfo) -> Result<Self, Defect> {
        let TensorInfo { dtype, shape: dims, data_offsets: (start, end) } = info;
        Limit::Dimensions.check(dims.len() as u64)?;
        let bad = |problem: String| bad_tensor(&name, problem);
        let elements = dims.iter().try_fold(1_usize, |count, &dim| count.checked_mul(dim));
        let Some(bits) = elements.and_then(|count| count.checked_mul(dtype.bitsize())) else {
            return Err(bad(format!("has the shape {dims:?}, whose size overflows")));
        };
        if bits % 8 != 0 {
            return Err(bad(format!("is {dtype} {dims:?}, which is not a whole number of bytes")));
        }
        if end.checked_sub(start) != Some(bits / 8) {
            return Err(bad(format!(
                "is {dtype} {dims:?}, which takes {} bytes, but its offsets are {start} to {end}",
                bits / 8
            )));
        }
        let Ok(dtype) = dtype.to_string().parse() else {
            return Err(bad(format!("has the type {dtype}, which this version does not know")));
        };
        Ok(Self { name, dtype, dims, bytes: start as u64..end as u64 })
    }
}

/// Stops at the first bad entry, and leaves the reason in `defect`: serde's errors are only text.
struct HeaderVisitor<'a> {
    defect: &'a mut Option<Defect>,
}

impl<'de> Visitor<'de> for HeaderVisitor<'_> {
    type Value = Header;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Header, A::Error> {
        let mut header = Header::default();
        while let Some(name) = map.next_key::<String>()? {
            if name == "__metadata__" {
                header.metadata = map.next_value::<Option<_>>()?.unwrap_or_default();
                continue;
            }
            let entry = check_tensor_count(header.entries.len() + 1).and_then(|()| {
                let info = map.next_value().map_err(|error| {
                    let error = Printable(clipped(&error.to_string()));
                    bad_tensor(&name, format!("cannot be read: {error}"))
                })?;
                Entry::new(name, info)
            });
            header.entries.push(entry.map_err(|defect| {
                *self.defect = Some(defect);
                A::Error::custom("a bad entry")
            })?);
        }
        Ok(header)
    }
}
