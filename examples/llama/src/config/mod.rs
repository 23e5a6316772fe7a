//! A model's sizes and constants.

mod gguf;
mod json;

use crate::kernels::{BLOCK, PACK};
use crate::layout::Layout;
use crate::{Token, require};
use gangway::{Checkpoint, Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::num::NonZeroU32;
use std::path::Path;

/// The sizes and constants of a model that this example can run.
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) layout: Layout,
    pub(crate) vocabulary: usize,
    pub(crate) hidden: usize,
    pub(crate) intermediate: usize,
    pub(crate) layers: usize,
    pub(crate) heads: usize,
    pub(crate) kv_heads: usize,
    pub(crate) head_dim: usize,
    pub(crate) max_positions: usize,
    pub(crate) norm_epsilon: f32,
    pub(crate) tied: bool,
    /// In radians a position, for each pair of a head's dimensions.
    pub(crate) rope_frequencies: Vec<f32>,
    end_tokens: Vec<Token>,
}

impl Config {
    /// Reads the configuration of the model at `path`. What is not implemented is refused by name.
    pub(crate) fn read(path: &Path, checkpoint: &Checkpoint) -> Result<Self> {
        match Layout::of(checkpoint) {
            Layout::LlamaCpp => gguf::read(checkpoint).map_err(|it| it.context(path.display())),
            layout => json::read(checkpoint.folder().unwrap_or(path), layout),
        }
    }

    /// Whether the model ends a text with `token`.
    pub fn ends_text(&self, token: Token) -> bool {
        self.end_tokens.contains(&token)
    }
}

/// Refuses each key that is present with another value than the one that is implemented.
fn require_values<const N: usize>(json: &Value, implemented: [(&str, Value); N]) -> Result<()> {
    for (key, implemented) in implemented {
        let value = &json[key];
        let is_fine = value.is_null() || *value == implemented;
        require!(is_fine, Unsupported, "`{key}` is {value}, which is not implemented");
    }
    Ok(())
}

/// The count of heads, the count of key-value heads and the size of one, from these three keys.
fn heads(json: &Value, hidden: usize, keys: [&str; 3]) -> Result<[usize; 3]> {
    let [heads_key, kv_key, dim_key] = keys;
    let heads = size(json, heads_key, None)?;
    let kv_heads = size(json, kv_key, Some(heads))?;
    let dim = width(json, dim_key, Some(hidden / heads))?;
    require!(dim <= BLOCK, Unsupported, "`{dim_key}` is {dim}, which is over {BLOCK}");
    require!(
        heads.is_multiple_of(kv_heads),
        InvalidArgument,
        "`{kv_key}` is {kv_heads}, which does not divide {heads} heads"
    );
    Ok([heads, kv_heads, dim])
}

fn unscaled_frequencies(theta: f32, head_dim: usize) -> impl Iterator<Item = f32> {
    (0..head_dim).step_by(2).map(move |i| theta.powf(i as f32 / head_dim as f32).recip())
}

fn size(json: &Value, key: &str, default: Option<usize>) -> Result<usize> {
    match default {
        Some(default) if json[key].is_null() => Ok(default),
        _ => field::<NonZeroU32>(json, key).map(|size| size.get() as usize),
    }
}

/// The size of rows that the kernels read in packs.
fn width(json: &Value, key: &str, default: Option<usize>) -> Result<usize> {
    let size = size(json, key, default)?;
    let is_packed = size > 0 && size.is_multiple_of(PACK);
    require!(is_packed, Unsupported, "`{key}` is {size}, not a multiple of {PACK}");
    Ok(size)
}

fn positive(json: &Value, key: &str, default: Option<f32>) -> Result<f32> {
    let number = field::<Option<f32>>(json, key)?.or(default).unwrap_or(0.0);
    require!(number.is_normal() && number > 0.0, InvalidArgument, "`{key}` is no positive number");
    Ok(number)
}

/// A key that has no token, one, or a list of them.
fn tokens(json: &Value, key: &str) -> Result<Vec<Token>> {
    let ids = match json[key] {
        Value::Array(_) => field(json, key)?,
        _ => Vec::from_iter(field::<Option<u32>>(json, key)?),
    };
    Ok(ids.into_iter().map(Token).collect())
}

fn field<T: DeserializeOwned>(json: &Value, key: &str) -> Result<T> {
    T::deserialize(&json[key]).map_err(|error| invalid(error).context(format_args!("`{key}`")))
}

fn invalid(error: serde_json::Error) -> Error {
    Error::new(ErrorKind::InvalidArgument, error.to_string())
}
