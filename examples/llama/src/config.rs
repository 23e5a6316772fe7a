//! A model's `config.json`.

use crate::kernels::{BLOCK, PACK};
use crate::{Token, require};
use gangway::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::f32::consts::TAU;
use std::num::NonZeroU32;
use std::path::Path;

/// The sizes and constants of a model that this example can run.
#[derive(Clone, Debug)]
pub struct Config {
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
    /// Reads the configuration in a model's folder. What is not implemented is refused by name.
    pub fn read(folder: &Path) -> Result<Self> {
        let mut config = read_json(&folder.join("config.json"), Self::parse)?;
        let generation = folder.join("generation_config.json");
        if generation.exists() {
            config.end_tokens.extend(read_json(&generation, end_tokens)?);
        }
        Ok(config)
    }

    /// Whether the model ends a text with `token`.
    pub fn ends_text(&self, token: Token) -> bool {
        self.end_tokens.contains(&token)
    }

    fn parse(json: &Value) -> Result<Self> {
        for (key, implemented) in [
            ("model_type", json!("llama")),
            ("hidden_act", json!("silu")),
            ("attention_bias", json!(false)),
            ("mlp_bias", json!(false)),
            ("rope_interleaved", json!(false)),
            ("partial_rotary_factor", json!(1.0)),
            ("sliding_window", Value::Null),
            ("quantization_config", Value::Null),
        ] {
            let value = &json[key];
            let is_fine = value.is_null() || *value == implemented;
            require!(is_fine, Unsupported, "`{key}` is {value}, which is not implemented");
        }
        let size = |key, default: Option<usize>| match default {
            Some(default) if json[key].is_null() => Ok(default),
            _ => field::<NonZeroU32>(json, key).map(|size| size.get() as usize),
        };
        let (hidden, heads) = (size("hidden_size", None)?, size("num_attention_heads", None)?);
        let intermediate = size("intermediate_size", None)?;
        let kv_heads = size("num_key_value_heads", Some(heads))?;
        let head_dim = size("head_dim", Some(hidden / heads))?;
        for (key, size) in
            [("hidden_size", hidden), ("intermediate_size", intermediate), ("head_dim", head_dim)]
        {
            let is_packed = size > 0 && size.is_multiple_of(PACK);
            require!(is_packed, Unsupported, "`{key}` is {size}, not a multiple of {PACK}");
        }
        require!(head_dim <= BLOCK, Unsupported, "`head_dim` is {head_dim}, which is over {BLOCK}");
        require!(
            heads.is_multiple_of(kv_heads),
            InvalidArgument,
            "`num_key_value_heads` is {kv_heads}, which does not divide {heads} heads"
        );
        Ok(Self {
            vocabulary: size("vocab_size", None)?,
            hidden,
            intermediate,
            layers: size("num_hidden_layers", None)?,
            heads,
            kv_heads,
            head_dim,
            max_positions: size("max_position_embeddings", Some(2048))?,
            norm_epsilon: positive(json, "rms_norm_eps", Some(1e-6))?,
            tied: field::<Option<_>>(json, "tie_word_embeddings")?.unwrap_or(false),
            rope_frequencies: rope_frequencies(json, head_dim)?,
            end_tokens: end_tokens(json)?,
        })
    }
}

/// transformers 5 writes `rope_parameters`, and earlier versions `rope_theta` and `rope_scaling`.
fn rope_frequencies(json: &Value, head_dim: usize) -> Result<Vec<f32>> {
    let rope = either(json, "rope_scaling", "rope_parameters");
    let theta = positive(rope, "rope_theta", Some(positive(json, "rope_theta", Some(1e4))?))?;
    let plain = (0..head_dim).step_by(2).map(|i| theta.powf(i as f32 / head_dim as f32).recip());
    let kind = either(rope, "rope_type", "type");
    if kind.is_null() || kind == "default" {
        return Ok(plain.collect());
    }
    require!(kind == "llama3", Unsupported, "`rope_type` is {kind}, which is not implemented");

    // Pairs that turn few times over the original context are slowed, and fast ones left alone.
    let number = |key| positive(rope, key, None);
    let (factor, context) = (number("factor")?, number("original_max_position_embeddings")?);
    let (low, high) = (number("low_freq_factor")?, number("high_freq_factor")?);
    require!(low < high, InvalidArgument, "`high_freq_factor` is not over `low_freq_factor`");
    let scale = |frequency: f32| {
        let kept = ((context * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
        frequency * (kept + (1.0 - kept) / factor)
    };
    Ok(plain.map(scale).collect())
}

fn end_tokens(json: &Value) -> Result<Vec<Token>> {
    let key = "eos_token_id";
    let ids = match json[key] {
        Value::Array(_) => field(json, key)?,
        _ => Vec::from_iter(field::<Option<u32>>(json, key)?),
    };
    Ok(ids.into_iter().map(Token).collect())
}

fn read_json<T>(path: &Path, parse: impl FnOnce(&Value) -> Result<T>) -> Result<T> {
    let read = || parse(&serde_json::from_slice(&std::fs::read(path)?).map_err(invalid)?);
    read().map_err(|error| error.context(path.display()))
}

fn either<'j>(json: &'j Value, first: &str, second: &str) -> &'j Value {
    &json[if json[first].is_null() { second } else { first }]
}

fn field<T: DeserializeOwned>(json: &Value, key: &str) -> Result<T> {
    T::deserialize(&json[key]).map_err(|error| invalid(error).context(format_args!("`{key}`")))
}

fn positive(json: &Value, key: &str, default: Option<f32>) -> Result<f32> {
    let number = field::<Option<f32>>(json, key)?.or(default).unwrap_or(0.0);
    require!(number.is_normal() && number > 0.0, InvalidArgument, "`{key}` is no positive number");
    Ok(number)
}

fn invalid(error: serde_json::Error) -> Error {
    Error::new(ErrorKind::InvalidArgument, error.to_string())
}
