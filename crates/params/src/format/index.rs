//! The index of a sharded checkpoint: `{"weight_map": {"tensor": "shard", ...}}`.

use super::{check_tensor_count, signature};
use crate::printable::quoted;
use crate::{Defect, Limit, OtherFormat};
use serde::de::{self, Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::error::Category;
use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::PathBuf;

/// The tensors to take from each shard. Paths are relative to the index's folder, and stay in it.
pub(crate) type Shards = BTreeMap<PathBuf, Vec<String>>;

/// Refuses an index too large to read.
pub(crate) fn check_size(size: u64) -> Result<(), Defect> {
    Limit::IndexBytes.check(size)
}

pub(crate) fn parse(bytes: &[u8]) -> Result<Shards, Defect> {
    match signature::recognise(bytes) {
        None | Some(Defect::OtherFormat(OtherFormat::Json)) => {}
        Some(defect) => return Err(defect),
    }
    let text = decode(bytes)?;
    let Index(pairs) = serde_json::from_str(&text)
        .or_else(|error| match error.classify() {
            Category::Syntax => serde_json::from_str(&without_python_floats(&text)),
            _ => Err(error),
        })
        .map_err(|error| Defect::BadIndex(explain(&error, &text)))?;
    check_tensor_count(pairs.len())?;

    let mut homes = HashMap::with_capacity(pairs.len());
    let mut by_spelling = BTreeMap::<&str, Vec<String>>::new();
    for (name, shard) in &pairs {
        match homes.insert(name, shard) {
            None => by_spelling.entry(shard).or_default().push(name.clone()),
            Some(other) if other == shard => {}
            Some(other) => {
                let [name, first, second] = [name, other, shard].map(|text| quoted(text));
                return Err(Defect::BadIndex(format!("it puts {name} in {first} and in {second}")));
            }
        }
    }
    let mut shards = Shards::new();
    for (spelling, names) in by_spelling {
        shards.entry(relative_path(spelling)?).or_default().extend(names);
    }
    Ok(shards)
}

fn explain(error: &serde_json::Error, text: &str) -> String {
    match error.classify() {
        Category::Eof if text.trim().is_empty() => "it is empty".into(),
        Category::Eof => format!("it is truncated ({error})"),
        Category::Syntax => {
            let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
            format!("it is not valid JSON ({error}): {}", quoted(line.trim()))
        }
        Category::Data | Category::Io => error.to_string(),
    }
}

/// Python writes `NaN` and `Infinity`, which JSON lacks, and an index's metadata can hold any
/// number. Each becomes one of the same width, so that errors keep their columns.
fn without_python_floats(text: &str) -> String {
    let (mut plain, mut in_string) = (String::with_capacity(text.len()), false);
    for piece in text.split_inclusive('"') {
        if in_string {
            plain.push_str(piece);
            let backslashes = piece.bytes().rev().skip(1).take_while(|&byte| byte == b'\\');
            in_string = backslashes.count() % 2 == 1;
        } else {
            plain.push_str(&piece.replace("NaN", "0.0").replace("Infinity", "0.000000"));
            in_string = true;
        }
    }
    plain
}

/// Editors and shells on Windows write a byte order mark, and often UTF-16.
fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Defect> {
    let (units, unit): (_, fn([u8; 2]) -> u16) = match bytes {
        [0xFF, 0xFE, units @ ..] => (units, u16::from_le_bytes),
        [0xFE, 0xFF, units @ ..] => (units, u16::from_be_bytes),
        // JSON starts with an ASCII character, which gives away UTF-16 that has no mark.
        [1..=0x7F, 0, ..] => (bytes, u16::from_le_bytes),
        [0, 1..=0x7F, ..] => (bytes, u16::from_be_bytes),
        _ => {
            let text = str::from_utf8(bytes).map_err(|error| {
                let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
                Defect::BadIndex(format!("line {line} is not UTF-8; save the file as UTF-8"))
            })?;
            return Ok(text.trim_start_matches('\u{feff}').into());
        }
    };
    let (units, odd_byte) = units.as_chunks();
    match char::decode_utf16(units.iter().copied().map(unit)).collect() {
        Ok(text) if odd_byte.is_empty() => Ok(Cow::Owned(text)),
        _ => Err(Defect::BadIndex("it is neither UTF-8 nor UTF-16 text".into())),
    }
}

/// A shard's path, judged alike on every system: both slashes separate, and a colon is a drive's.
///
/// Only the spelling is judged. A shard may be a symbolic link to anywhere, as in a hub's cache.
fn relative_path(spelling: &str) -> Result<PathBuf, Defect> {
    const SEPARATORS: [char; 2] = ['/', '\\'];
    let parts = spelling.split(SEPARATORS).filter(|part| !matches!(*part, "" | "."));
    let leaves = |part: &str| part == ".." || part.as_bytes().get(1) == Some(&b':');
    if spelling.starts_with(SEPARATORS) || parts.clone().any(leaves) {
        return Err(Defect::OutsideFolder { shard: spelling.to_owned() });
    }
    let path: PathBuf = parts.collect();
    if path.as_os_str().is_empty() || spelling.contains('\0') {
        return Err(Defect::BadIndex(format!("{} is not a file's name", quoted(spelling))));
    }
    Ok(path)
}

/// The pairs of the weight map. Everything else in the file is passed over.
struct Index(Vec<(String, String)>);

impl<'de> Deserialize<'de> for Index {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_map(Level::File)
    }
}

enum Level {
    File,
    WeightMap,
}

impl<'de> de::DeserializeSeed<'de> for Level {
    type Value = Index;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Index, D::Error> {
        parser.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Level {
    type Value = Index;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::File => "an object with a `weight_map`",
            Self::WeightMap => "a map from each tensor's name to its shard",
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Index, A::Error> {
        if let Self::WeightMap = self {
            // One pair past the limit is kept, which is enough to be refused.
            let mut pairs = Vec::new();
            while check_tensor_count(pairs.len()).is_ok() {
                let Some(pair) = map.next_entry()? else { return Ok(Index(pairs)) };
                pairs.push(pair);
            }
            while map.next_entry::<IgnoredAny, IgnoredAny>()?.is_some() {}
            return Ok(Index(pairs));
        }
        let mut index = None;
        while let Some(key) = map.next_key::<String>()? {
            if key != "weight_map" {
                map.next_value::<IgnoredAny>()?;
            } else if index.replace(map.next_value_seed(Self::WeightMap)?).is_some() {
                return Err(de::Error::duplicate_field("weight_map"));
            }
        }
        index.ok_or_else(|| de::Error::missing_field("weight_map"))
    }
}
