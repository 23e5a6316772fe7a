//! The `config.json` of transformers and PaddleNLP.

use super::{Config, field, heads, invalid, positive, require_values, size};
use super::{tokens, unscaled_frequencies, width};
use crate::layout::Layout;
use crate::require;
use gangway::Result;
use serde_json::{Value, json};
use std::f32::consts::TAU;
use std::path::Path;

pub(super) fn read(folder: &Path, layout: Layout) -> Result<Config> {
    let mut config = read_file(&folder.join("config.json"), |json| parse(json, layout))?;
    let generation = folder.join("generation_config.json");
    if generation.exists() {
        config.end_tokens.extend(read_file(&generation, |json| tokens(json, "eos_token_id"))?);
    }
    Ok(config)
}

fn parse(json: &Value, layout: Layout) -> Result<Config> {
    let implemented = [
        ("model_type", json!("llama")),
        ("hidden_act", json!("silu")),
        ("attention_bias", json!(false)),
        ("mlp_bias", json!(false)),
        ("rope_interleaved", json!(false)),
        ("partial_rotary_factor", json!(1.0)),
        ("sliding_window", Value::Null),
        ("quantization_config", Value::Null),
        // The rest are PaddleNLP's own.
        ("alibi", json!(false)),
        ("fuse_attention_qkv", json!(false)),
        ("fuse_attention_ffn", json!(false)),
        ("rope_scaling_type", Value::Null),
        ("use_long_sequence_strategies", json!(false)),
    ];
    require_values(json, implemented)?;
    let hidden = width(json, "hidden_size", None)?;
    let [heads, kv_heads, head_dim] =
        heads(json, hidden, ["num_attention_heads", "num_key_value_heads", "head_dim"])?;
    Ok(Config {
        layout,
        vocabulary: size(json, "vocab_size", None)?,
        hidden,
        intermediate: width(json, "intermediate_size", None)?,
        layers: size(json, "num_hidden_layers", None)?,
        heads,
        kv_heads,
        head_dim,
        max_positions: size(json, "max_position_embeddings", Some(2048))?,
        norm_epsilon: positive(json, "rms_norm_eps", Some(1e-6))?,
        tied: field::<Option<_>>(json, "tie_word_embeddings")?.unwrap_or(false),
        rope_frequencies: rope_frequencies(json, head_dim)?,
        end_tokens: tokens(json, "eos_token_id")?,
    })
}

/// transformers 5 writes `rope_parameters`, and earlier versions `rope_theta` and `rope_scaling`.
fn rope_frequencies(json: &Value, head_dim: usize) -> Result<Vec<f32>> {
    let rope = either(json, "rope_scaling", "rope_parameters");
    let theta = positive(rope, "rope_theta", Some(positive(json, "rope_theta", Some(1e4))?))?;
    let plain = unscaled_frequencies(theta, head_dim);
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

fn read_file<T>(path: &Path, parse: impl FnOnce(&Value) -> Result<T>) -> Result<T> {
    let read = || parse(&serde_json::from_slice(&std::fs::read(path)?).map_err(invalid)?);
    read().map_err(|error| error.context(path.display()))
}

fn either<'j>(json: &'j Value, first: &str, second: &str) -> &'j Value {
    &json[if json[first].is_null() { second } else { first }]
}
