//! The metadata that llama.cpp's converter writes in place of `config.json`.

use super::{Config, heads, positive, require_values, size, unscaled_frequencies, width};
use crate::layout::{EMBEDDING, HEAD, Layout};
use crate::{Token, require};
use gangway::{Checkpoint, Result};
use serde_json::{Value, json};

pub(super) fn read(checkpoint: &Checkpoint) -> Result<Config> {
    // As JSON, the sizes get the checks that `config.json` gets. The tokenizer's lists are long.
    let needed = checkpoint.typed_metadata().iter().filter(|it| !it.0.starts_with("tokenizer."));
    let json: &Value = &needed.map(|(key, value)| (key.as_str(), json!(value))).collect();

    let implemented = [
        ("general.architecture", json!("llama")),
        ("llama.expert_count", json!(0)),
        ("llama.attention.sliding_window", Value::Null),
        ("llama.rope.scaling.type", json!("none")),
        ("llama.rope.scaling.factor", json!(1.0)),
        ("llama.rope.scale_linear", json!(1.0)),
    ];
    require_values(json, implemented)?;
    let hidden = width(json, "llama.embedding_length", None)?;
    let keys = [
        "llama.attention.head_count",
        "llama.attention.head_count_kv",
        "llama.attention.key_length",
    ];
    let [heads, kv_heads, head_dim] = heads(json, hidden, keys)?;
    require_values(json, [("llama.rope.dimension_count", json!(head_dim))])?;

    let layout = Layout::LlamaCpp;
    let embedding = checkpoint.get(&layout.weight_name(EMBEDDING))?;
    let mut end_tokens = Vec::new();
    for end in ["eos", "eot", "eom"] {
        let id = checkpoint.metadata_value(&format!("tokenizer.ggml.{end}_token_id"))?;
        end_tokens.extend(id.map(Token));
    }
    Ok(Config {
        layout,
        vocabulary: size(json, "llama.vocab_size", embedding.shape().dims().first().copied())?,
        hidden,
        intermediate: width(json, "llama.feed_forward_length", None)?,
        layers: size(json, "llama.block_count", None)?,
        heads,
        kv_heads,
        head_dim,
        max_positions: size(json, "llama.context_length", None)?,
        norm_epsilon: positive(json, "llama.attention.layer_norm_rms_epsilon", None)?,
        tied: !checkpoint.contains(&layout.weight_name(HEAD)),
        rope_frequencies: rope_frequencies(checkpoint, json, head_dim)?,
        end_tokens,
    })
}

/// The converter stores `llama3` scaling as a tensor, with a divisor for each frequency.
fn rope_frequencies(checkpoint: &Checkpoint, json: &Value, head_dim: usize) -> Result<Vec<f32>> {
    const DIVISORS: &str = "rope_freqs.weight";
    let plain = unscaled_frequencies(positive(json, "llama.rope.freq_base", Some(1e4))?, head_dim);
    let Ok(divisors) = checkpoint.get(DIVISORS) else { return Ok(plain.collect()) };
    let (shape, pairs) = (divisors.shape(), head_dim / 2);
    require!(shape.dims() == [pairs], WrongShape, "`{DIVISORS}` is {shape}, not [{pairs}]");
    let divisors = divisors.to_host()?.to_vec::<f32>().map_err(|it| it.context(DIVISORS))?;
    let are_positive = divisors.iter().all(|it| it.is_normal() && *it > 0.0);
    require!(are_positive, InvalidArgument, "`{DIVISORS}` has a number that is not positive");
    Ok(plain.zip(divisors).map(|(frequency, divisor)| frequency / divisor).collect())
}
