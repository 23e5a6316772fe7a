//! The index of a sharded checkpoint: `{"weight_map": {"tensor": "shard", ...}}`.

use super::json::{self, Text};
use super::{check_tensor_count, signature};
use crate::error::Refusal;
use crate::{Defect, Limit, OtherFormat};
use gangway_core::sort;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use std::cmp::Ordering;
use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;

const SEPARATORS: [char; 2] = ['/', '\\'];

/// A checked weight map, whose names are still in the index's text.
pub(crate) struct Index<'a> {
    /// Sorted by the shard's path, with each tensor once.
    pairs: Vec<Pair<'a>>,
}

#[derive(Clone, Copy)]
struct Pair<'a> {
    tensor: Text<'a>,
    shard: Text<'a>,
}

/// The part of an [`Index`] that is about one shard. It is never empty.
#[derive(Clone, Copy)]
pub(crate) struct ListedShard<'a>(&'a [Pair<'a>]);

/// Refuses an index too large to read.
pub(crate) fn check_size(size: u64) -> Result<(), Defect> {
    Limit::IndexBytes.check(size)
}

impl<'a> Index<'a> {
    /// Reads the contents of an index file, which it first turns into plain JSON in place.
    pub(crate) fn parse(contents: &'a mut Vec<u8>) -> Result<Self, Refusal> {
        match signature::recognise(contents) {
            None | Some(Defect::OtherFormat(OtherFormat::Json)) => {}
            Some(defect) => return Err(defect.into()),
        }
        json::convert_to_utf8(contents, Defect::BadIndex)?;
        json::check_limits(contents, "metadata")?;
        // The metadata can hold any float.
        json::replace_python_floats(contents);
        let mut parser = serde_json::Deserializer::from_slice(contents);
        let mut pairs = Level::File
            .deserialize(&mut parser)
            .and_then(|pairs| parser.end().map(|()| pairs))
            .map_err(|error| Defect::BadIndex(json::explain(&error, contents)))?;
        check_tensor_count(pairs.len())?;
        remove_repeats(&mut pairs)?;

        // Comparing paths is slow, so it is done for each spelling and not for each tensor.
        sort::by_key(&mut pairs, |pair| pair.shard.as_written());
        let mut spellings: Vec<_> = pairs.chunk_by(|a, b| a.shard == b.shard).collect();
        spellings.iter().try_for_each(|pairs| check_path(pairs[0]))?;
        sort::by(&mut spellings, |a, b| compare_paths(a[0].shard, b[0].shard));
        Ok(Self { pairs: spellings.concat() })
    }

    /// Each shard once, however many ways its path is spelled.
    pub(crate) fn shards(&self) -> impl Iterator<Item = ListedShard<'_>> {
        self.pairs.chunk_by(|a, b| compare_paths(a.shard, b.shard).is_eq()).map(ListedShard)
    }
}

impl<'a> ListedShard<'a> {
    /// It is relative to the index's folder, and stays inside it.
    pub(crate) fn path(self) -> PathBuf {
        components(&self.0[0].shard.decode()).collect()
    }

    pub(crate) fn first_tensor(self) -> Text<'a> {
        self.0[0].tensor
    }

    pub(crate) fn tensors(self) -> impl Iterator<Item = Text<'a>> {
        self.0.iter().map(|pair| pair.tensor)
    }
}

/// A tensor may be listed twice, as long as it is in the same shard both times.
fn remove_repeats(pairs: &mut Vec<Pair<'_>>) -> Result<(), Defect> {
    let mut shards = HashMap::with_capacity(pairs.len());
    let mut conflict = None;
    pairs.retain(|&Pair { tensor, shard }| {
        let other = shards.insert(tensor, shard);
        conflict = conflict.or(other.filter(|other| *other != shard).map(|it| [tensor, it, shard]));
        other.is_none()
    });
    let Some([name, first, second]) = conflict.map(|texts| texts.map(Text::quoted)) else {
        return Ok(());
    };
    Err(Defect::BadIndex(format!("it puts {name} in {first} and in {second}")))
}

fn components(spelling: &str) -> impl Iterator<Item = &str> {
    spelling.split(SEPARATORS).filter(|part| !matches!(*part, "" | "."))
}

fn compare_paths(a: Text<'_>, b: Text<'_>) -> Ordering {
    let (a, b) = (a.decode(), b.decode());
    if a == b { Ordering::Equal } else { components(&a).cmp(components(&b)) }
}

/// Refuses a shard's path that leaves the index's folder. The rules are the same on every system:
/// both slashes separate, and a colon marks a Windows drive.
///
/// Only the spelling is checked. A shard may be a symbolic link to anywhere, as in a hub's cache.
fn check_path(Pair { tensor, shard }: Pair<'_>) -> Result<(), Refusal> {
    /// `PATH_MAX` on Linux.
    const MOST_BYTES: usize = 4096;
    let spelling = shard.decode();
    let leaves = |part: &str| part == ".." || part.as_bytes().get(1) == Some(&b':');
    let defect = if spelling.starts_with(SEPARATORS) || components(&spelling).any(leaves) {
        Defect::OutsideFolder { shard: spelling.into_owned() }
    } else if components(&spelling).next().is_none()
        || spelling.contains('\0')
        || spelling.len() > MOST_BYTES
    {
        Defect::BadIndex(format!("{} is not a file's name", shard.quoted()))
    } else {
        return Ok(());
    };
    Err(defect.noting(json::at([b"weight_map", tensor.decode().as_bytes()])))
}

/// The object that is being read. Everything outside the weight map is skipped.
enum Level {
    File,
    WeightMap,
}

impl<'de> DeserializeSeed<'de> for Level {
    type Value = Vec<Pair<'de>>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Level {
    type Value = Vec<Pair<'de>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::File => "an object with a `weight_map`",
            Self::WeightMap => "a `weight_map` from each tensor's name to its shard",
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        if let Self::WeightMap = self {
            return read_pairs(map);
        }
        let mut pairs = None;
        while let Some(key) = map.next_key::<Text<'de>>()? {
            if key.decode() != "weight_map" {
                map.next_value::<IgnoredAny>()?;
            } else if pairs.is_some() {
                return Err(de::Error::duplicate_field("weight_map"));
            } else {
                pairs = Some(map.next_value_seed(Self::WeightMap)?);
            }
        }
        pairs.ok_or_else(|| de::Error::missing_field("weight_map"))
    }
}

/// Keeps at most one pair more than the limit, which is enough for the index to be refused.
fn read_pairs<'de, A: MapAccess<'de>>(mut map: A) -> Result<Vec<Pair<'de>>, A::Error> {
    let mut pairs = Vec::new();
    while let Some((tensor, shard)) = map.next_entry::<Text<'de>, _>()? {
        let shard = Text::new(shard).map_err(|problem| {
            de::Error::custom(format!("for the shard of {}: {problem}", tensor.quoted()))
        })?;
        if check_tensor_count(pairs.len()).is_ok() {
            pairs.push(Pair { tensor, shard });
        }
    }
    Ok(pairs)
}
