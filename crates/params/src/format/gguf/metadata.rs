//! GGUF's typed keys and values.

use super::{Metadata, read_name};
use crate::format::cursor::Cursor;
use crate::printable::quoted;
use crate::{Limit, MetadataArray, MetadataValue};
use gangway_core::Result;

const STRING: u64 = 8;
const ARRAY: u64 = 9;

/// Reads the count of entries, and the entries.
pub(super) async fn read(cursor: &mut Cursor<'_>) -> Result<Metadata> {
    let count = cursor.unsigned::<8>().await?;
    cursor.check(Limit::MetadataEntries, count)?;
    let (mut reader, mut metadata) = (Reader { cursor, values: 0 }, Metadata::new());
    for _ in 0..count {
        let key = read_name(reader.cursor).await?;
        if metadata.contains_key(&key) {
            return Err(reader.cursor.damaged(format!("the key {} is listed twice", quoted(&key))));
        }
        metadata.insert(key, reader.value().await?);
    }
    Ok(metadata)
}

struct Reader<'c, 'f> {
    cursor: &'c mut Cursor<'f>,
    /// How many have been read, the elements of arrays among them.
    values: u64,
}

impl Reader<'_, '_> {
    async fn value(&mut self) -> Result<MetadataValue> {
        let kind = self.cursor.unsigned::<4>().await?;
        if kind == ARRAY {
            return Ok(self.array(1).await?.into());
        }
        let only = self.elements(kind, 1, 0).await?.get(0);
        only.ok_or_else(|| self.cursor.damaged("a key has no value"))
    }

    async fn array(&mut self, depth: u64) -> Result<MetadataArray> {
        self.cursor.check(Limit::Nesting, depth)?;
        let kind = self.cursor.unsigned::<4>().await?;
        let count = self.cursor.unsigned::<8>().await?;
        self.elements(kind, count, depth).await
    }

    async fn elements(&mut self, kind: u64, count: u64, depth: u64) -> Result<MetadataArray> {
        self.values = self.values.saturating_add(count);
        self.cursor.check(Limit::Values, self.values)?;
        Ok(match kind {
            0 => self.numbers(count, u8::from_le_bytes).await?.into(),
            1 => self.numbers(count, i8::from_le_bytes).await?.into(),
            2 => self.numbers(count, u16::from_le_bytes).await?.into(),
            3 => self.numbers(count, i16::from_le_bytes).await?.into(),
            4 => self.numbers(count, u32::from_le_bytes).await?.into(),
            5 => self.numbers(count, i32::from_le_bytes).await?.into(),
            6 => self.numbers(count, f32::from_le_bytes).await?.into(),
            7 => self.numbers(count, |[byte]| byte != 0).await?.into(),
            STRING => self.strings(count).await?,
            ARRAY => {
                let mut arrays = Vec::new();
                for _ in 0..count {
                    arrays.push(Box::pin(self.array(depth + 1)).await?);
                }
                arrays.into()
            }
            10 => self.numbers(count, u64::from_le_bytes).await?.into(),
            11 => self.numbers(count, i64::from_le_bytes).await?.into(),
            12 => self.numbers(count, f64::from_le_bytes).await?.into(),
            _ => return Err(self.cursor.damaged(format!("metadata has the unknown type {kind}"))),
        })
    }

    async fn numbers<T, const N: usize>(
        &mut self,
        count: u64,
        decode: fn([u8; N]) -> T,
    ) -> Result<Vec<T>> {
        let bytes = self.cursor.take(count * N as u64).await?;
        Ok(bytes.as_chunks().0.iter().copied().map(decode).collect())
    }

    /// The format asks for UTF-8, but some vocabularies have tokens that are parts of a character.
    async fn strings(&mut self, count: u64) -> Result<MetadataArray> {
        self.cursor.check_room(count * 8)?;
        let mut strings = Vec::new();
        for _ in 0..count {
            let len = self.cursor.unsigned::<8>().await?;
            strings.push(self.cursor.take(len).await?.to_vec());
        }
        if strings.iter().any(|string| str::from_utf8(string).is_err()) {
            return Ok(MetadataArray::Bytes(strings));
        }
        Ok(MetadataArray::String(strings.into_iter().flat_map(String::from_utf8).collect()))
    }
}
