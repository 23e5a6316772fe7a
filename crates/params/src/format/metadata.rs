//! The `__metadata__` of a safetensors header: a map from strings to strings.

use super::json::{self, Text};
use crate::error::Refusal;
use crate::{Defect, Limit, MetadataValue};
use serde::de::{Deserializer as _, Error as _, MapAccess, Visitor};
use serde_json::value::RawValue;
use std::collections::BTreeMap;
use std::fmt;

pub(super) const KEY: &str = "__metadata__";

/// Checks and counts the entries before it builds them, since a short entry takes many times its
/// size in a map.
pub(super) fn parse(metadata: &RawValue) -> Result<BTreeMap<String, MetadataValue>, Refusal> {
    let text = metadata.get();
    if text == "null" {
        return Ok(BTreeMap::new());
    }
    let bad = |error| Defect::BadHeader(format!("in `{KEY}`: {}", json::reason(&error)));
    let read = |into| serde_json::Deserializer::from_str(text).deserialize_map(Entries(into));
    let mut entries = BTreeMap::new();
    check_count(read(None).map_err(bad)?)?;
    read(Some(&mut entries)).map_err(bad)?;
    Ok(entries)
}

/// Refuses a checkpoint of too many entries.
pub(crate) fn check_count(count: usize) -> Result<(), Refusal> {
    let checked = Limit::MetadataEntries.check(count as u64);
    checked.map_err(|defect| defect.noting(json::at([KEY.as_bytes()])))
}

/// Counts the entries, and puts them in the map if there is one.
struct Entries<'a>(Option<&'a mut BTreeMap<String, MetadataValue>>);

impl<'de> Visitor<'de> for Entries<'_> {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of strings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<usize, A::Error> {
        let mut count = 0;
        while let Some((key, value)) = map.next_entry::<Text<'_>, _>()? {
            let value = Text::new(value)
                .map_err(|problem| A::Error::custom(format!("{}: {problem}", key.quoted())))?;
            if let Some(entries) = &mut self.0 {
                entries.insert(key.decode().into(), String::from(value.decode()).into());
            }
            count += 1;
        }
        Ok(count)
    }
}
