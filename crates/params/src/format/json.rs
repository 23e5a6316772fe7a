//! Reading untrusted JSON in little more memory than its text takes.
//!
//! `serde_json` copies strings, quotes them whole in its errors, and keeps a byte for each level of
//! nesting that it skips. [`check_limits`] bounds all three before it runs, and [`Text`] leaves
//! strings in the file's buffer until the whole file has been accepted.

use super::try_buffer;
use crate::error::Refusal;
use crate::printable::{quoted, quoted_bytes};
use crate::{Defect, Limit};
use serde::de::{self, Deserialize, Deserializer};
use serde_json::error::Category;
use serde_json::value::RawValue;
use std::borrow::Cow;
use std::hash::{Hash, Hasher};

/// Refuses deep nesting and long strings. Strings inside the top-level field `metadata_key` may be
/// of any length. Syntax is left for the parser to judge.
pub(super) fn check_limits(json: &[u8], metadata_key: &str) -> Result<(), Refusal> {
    // For each open object or list, the key whose value is being read.
    let mut keys = Vec::<Option<&[u8]>>::new();
    let (mut position, mut string) = (0, &json[..0]);
    while let Some(&byte) = json.get(position) {
        position += 1;
        match (byte, &mut keys[..]) {
            (b'"', keys) => {
                string = string_at(&json[position..]);
                position += string.len() + 1;
                if let Err(defect) = Limit::NameBytes.check(string.len() as u64)
                    && !matches!(keys, [Some(top), _, ..] if *top == metadata_key.as_bytes())
                {
                    let unnamed = keys.last().is_none_or(Option::is_none).then_some(string);
                    return Err(defect.noting(at(keys.iter().flatten().copied().chain(unnamed))));
                }
            }
            (b'{' | b'[', _) => {
                keys.push(None);
                if let Err(defect) = Limit::Nesting.check(keys.len() as u64) {
                    return Err(defect.noting(at(keys.into_iter().flatten())));
                }
            }
            (b'}' | b']', _) => drop(keys.pop()),
            (b':', [.., key]) => *key = Some(string),
            (b',', [.., key]) => *key = None,
            _ => {}
        }
    }
    Ok(())
}

/// Names a field by the first few keys that lead to it.
pub(super) fn at<'a>(keys: impl IntoIterator<Item = &'a [u8]>) -> String {
    let keys: Vec<_> = keys.into_iter().take(3).map(quoted_bytes).collect();
    if keys.is_empty() { "at the top level".into() } else { format!("at {}", keys.join(", ")) }
}

/// The contents of a string, given what follows its opening quote.
fn string_at(rest: &[u8]) -> &[u8] {
    let mut end = 0;
    while let Some(found) = rest.get(end..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if rest[end + found] == b'"' {
            return &rest[..end + found];
        }
        end += found + 2;
    }
    rest
}

/// Python writes `NaN` and `Infinity`, which JSON lacks. Each becomes a number of the same width,
/// so that errors keep their columns.
pub(super) fn replace_python_floats(json: &mut [u8]) {
    if memchr::memchr2(b'N', b'I', json).is_none() {
        return;
    }
    let mut position = 0;
    while position < json.len() {
        match &mut json[position..] {
            [b'"', rest @ ..] => position += string_at(rest).len() + 1,
            rest @ [b'N', b'a', b'N', ..] => rest[..3].copy_from_slice(b"0.0"),
            rest @ [b'I', ..] if rest.starts_with(b"Infinity") => {
                rest[..8].copy_from_slice(b"0.000000");
            }
            _ => {}
        }
        position += 1;
    }
}

/// The message of `error` without its position, for a value that was parsed apart from its file.
pub(super) fn reason(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(reason, _)| reason).to_owned()
}

/// The message for a whole file, `text`, that did not parse.
pub(super) fn explain(error: &serde_json::Error, text: &[u8]) -> String {
    /// How much of a long line is shown on each side of the error.
    const MARGIN: usize = 80;
    match error.classify() {
        Category::Eof if text.trim_ascii().is_empty() => "it is empty".into(),
        Category::Eof => format!("it is truncated ({error})"),
        Category::Syntax => {
            let mut lines = text.split(|&byte| byte == b'\n');
            let line = lines.nth(error.line().saturating_sub(1)).unwrap_or_default();
            let column = error.column().min(line.len());
            let near = &line[column.saturating_sub(MARGIN)..line.len().min(column + MARGIN)];
            format!("it is not valid JSON ({error}): {}", quoted_bytes(near.trim_ascii()))
        }
        Category::Data | Category::Io => error.to_string(),
    }
}

/// Editors and shells on Windows write a byte order mark, and often UTF-16.
pub(super) fn convert_to_utf8(
    bytes: &mut Vec<u8>,
    bad: fn(String) -> Defect,
) -> Result<(), Defect> {
    let (units, unit): (_, fn([u8; 2]) -> u16) = match &bytes[..] {
        [0xFF, 0xFE, units @ ..] => (units, u16::from_le_bytes),
        [0xFE, 0xFF, units @ ..] => (units, u16::from_be_bytes),
        // JSON starts with an ASCII character, which gives away UTF-16 that has no mark.
        units @ [1..=0x7F, 0, ..] => (units, u16::from_le_bytes),
        units @ [0, 1..=0x7F, ..] => (units, u16::from_be_bytes),
        _ => {
            let text = str::from_utf8(bytes).map_err(|error| {
                let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
                bad(format!("line {line} is not UTF-8; save the file as UTF-8"))
            })?;
            bytes.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
            return Ok(());
        }
    };
    let (units, odd_byte) = units.as_chunks();
    let characters = || char::decode_utf16(units.iter().copied().map(unit));
    let len = characters().map(|it| it.ok().map(char::len_utf8)).sum::<Option<usize>>();
    let Some(len) = len.filter(|_| odd_byte.is_empty()) else {
        return Err(bad("it is neither UTF-8 nor UTF-16 text".into()));
    };
    let mut utf8 = try_buffer(len)?;
    for character in characters().flatten() {
        utf8.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
    }
    *bytes = utf8;
    Ok(())
}

/// A valid JSON string, still in its file's buffer. It compares as the text that it decodes to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Text<'a>(&'a str);

impl<'a> Text<'a> {
    /// The error says what `value` is, if it is not a string.
    pub(super) fn new(value: &'a RawValue) -> Result<Self, String> {
        let written = value.get();
        if !written.starts_with('"') {
            return Err(format!("expected a string, and found {}", quoted(written)));
        }
        // A raw value has had every check but the pairing of surrogates.
        if has_escape(written) {
            serde_json::from_str::<String>(written).map_err(|error| reason(&error))?;
        }
        Ok(Self(written))
    }

    /// As the file spells it, with its quotes and escapes.
    pub(super) fn as_written(self) -> &'a str {
        self.0
    }

    pub(crate) fn decode(self) -> Cow<'a, str> {
        if has_escape(self.0) {
            // `new` has ruled out an error.
            Cow::Owned(serde_json::from_str(self.0).unwrap_or_default())
        } else {
            Cow::Borrowed(&self.0[1..self.0.len() - 1])
        }
    }

    pub(crate) fn quoted(self) -> String {
        quoted(&self.decode())
    }
}

fn has_escape(written: &str) -> bool {
    memchr::memchr(b'\\', written.as_bytes()).is_some()
}

impl<'de> Deserialize<'de> for Text<'de> {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        Self::new(Deserialize::deserialize(parser)?).map_err(de::Error::custom)
    }
}

impl PartialEq for Text<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 || self.decode() == other.decode()
    }
}

impl Eq for Text<'_> {}

impl Hash for Text<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.decode().hash(hasher);
    }
}
