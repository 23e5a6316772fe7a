//! Tiny random models, and checking a device against the reference.

#![allow(dead_code, reason = "each test program uses a part")]

mod files;
mod reference;

pub(crate) use files::Format;

use gangway::{Context, DType, Result};
use gangway_llama::{Decoder, Mode, Model, Token};
use gangway_test_support::trial_with_driver;
use libtest_mimic::{Completion, Trial};
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub(crate) struct Tiny {
    pub(crate) name: &'static str,
    pub(crate) config: Value,
    pub(crate) dtype: DType,
    pub(crate) format: Format,
    /// Each weight's shape, and values that `dtype` holds exactly.
    pub(crate) weights: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
    pub(crate) length: usize,
}

impl Tiny {
    /// Grouped heads of a size that does not divide a block, and a scaled rotation.
    pub(crate) fn small() -> Self {
        let config = json!({
            "vocab_size": 37, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2,
            "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 24,
            "rope_parameters": {
                "rope_type": "llama3", "rope_theta": 100, "factor": 8, "low_freq_factor": 1,
                "high_freq_factor": 4, "original_max_position_embeddings": 32,
            },
        });
        Self::new("small_f16", config, DType::F16, 6)
    }

    /// A tied embedding, more logits than a block has threads, and rows that take a thread two turns.
    pub(crate) fn wide() -> Self {
        let config = json!({
            "vocab_size": 601, "hidden_size": 24, "intermediate_size": 1304, "num_hidden_layers": 1,
            "num_attention_heads": 3, "num_key_value_heads": 1, "tie_word_embeddings": true,
            "rope_theta": 500, "rms_norm_eps": 0.01,
        });
        let mut tiny = Self::new("wide_bf16", config, DType::BF16, 6);
        // Rows come in equal pairs, so every choice is a tie that the lower id must win.
        let (_, embedding) = tiny.weights.get_mut("model.embed_tokens.weight").unwrap();
        embedding.chunks_exact_mut(48).for_each(|pair| pair.copy_within(..24, 24));
        tiny
    }

    /// More positions than a block has threads.
    pub(crate) fn long() -> Self {
        let config = json!({
            "vocab_size": 11, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1,
            "num_attention_heads": 1,
        });
        Self::new("long_f32", config, DType::F32, 270)
    }

    /// Little enough for Oclgrind, which interprets every thread.
    pub(crate) fn brief() -> Self {
        let config = json!({
            "vocab_size": 5, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1,
            "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8,
        });
        Self::new("brief_bf16", config, DType::BF16, 2)
    }

    pub(crate) fn all() -> [Self; 4] {
        // The kernels pair a head's dimensions differently for this format.
        let gguf = Self { name: "small_gguf", format: Format::Gguf, ..Self::small() };
        [Self::small(), Self::wide(), Self::long(), gguf]
    }

    fn new(name: &'static str, config: Value, dtype: DType, length: usize) -> Self {
        let format = Format::Safetensors;
        let mut tiny = Self { name, config, dtype, format, weights: BTreeMap::new(), length };
        let (heads, kv_heads, head_dim) = tiny.heads();
        let [vocabulary, hidden, wide] =
            ["vocab_size", "hidden_size", "intermediate_size"].map(|key| tiny.size(key));
        let mut shapes = vec![
            ("model.embed_tokens".to_owned(), vec![vocabulary, hidden]),
            ("model.norm".to_owned(), vec![hidden]),
        ];
        if tiny.config["tie_word_embeddings"] != true {
            shapes.push(("lm_head".to_owned(), vec![vocabulary, hidden]));
        }
        for layer in 0..tiny.size("num_hidden_layers") {
            let parts = [
                ("input_layernorm", vec![hidden]),
                ("post_attention_layernorm", vec![hidden]),
                ("self_attn.q_proj", vec![heads * head_dim, hidden]),
                ("self_attn.k_proj", vec![kv_heads * head_dim, hidden]),
                ("self_attn.v_proj", vec![kv_heads * head_dim, hidden]),
                ("self_attn.o_proj", vec![hidden, heads * head_dim]),
                ("mlp.gate_proj", vec![wide, hidden]),
                ("mlp.up_proj", vec![wide, hidden]),
                ("mlp.down_proj", vec![hidden, wide]),
            ];
            shapes.extend(parts.map(|(part, dims)| (format!("model.layers.{layer}.{part}"), dims)));
        }
        let mut rng = fastrand::Rng::with_seed(1);
        for (name, dims) in shapes {
            // Eight bits times a power of two, scaled so that a product keeps its input's size.
            let scale = dims.get(1).map_or(1, |columns| columns.isqrt().next_power_of_two()) * 48;
            let random = |_| f32::from(rng.i8(..)) / scale.next_power_of_two() as f32;
            let values = (0..dims.iter().product()).map(random).collect();
            tiny.weights.insert(format!("{name}.weight"), (dims, values));
        }
        tiny
    }

    fn size(&self, key: &str) -> usize {
        self.config[key].as_u64().unwrap() as usize
    }

    /// The heads, the key-value heads, and the size of one.
    fn heads(&self) -> (usize, usize, usize) {
        let or = |key: &str, default| self.config[key].as_u64().map_or(default, |n| n as usize);
        let heads = self.size("num_attention_heads");
        (heads, or("num_key_value_heads", heads), or("head_dim", self.size("hidden_size") / heads))
    }

    /// The `count` tokens with which the reference continues `prompt`.
    pub(crate) fn continuation(&self, prompt: &[u32], count: usize) -> Vec<u32> {
        let mut tokens = prompt.to_vec();
        for _ in 0..count {
            tokens.push(likeliest(reference::logits(self, &tokens).last().unwrap()));
        }
        tokens.split_off(prompt.len())
    }

    /// Feeds random tokens in every mode. Every logit and every choice must be the reference's, and
    /// so must the tokens that it generates up to its last position.
    pub(crate) fn check(&self, ctx: &Context) -> Result<()> {
        let mut rng = fastrand::Rng::with_seed(2);
        let vocabulary = self.size("vocab_size") as u32;
        let tokens: Vec<_> = (0..self.length).map(|_| rng.u32(..vocabulary)).collect();
        let expected = reference::logits(self, &tokens);
        let made = self.continuation(&[1, 2], self.length.min(4));
        let made: Vec<_> = made.into_iter().map(Token).collect();
        let model = Model::load(self.save().path(), ctx)?;
        for mode in [Mode::Graphed, Mode::Eager] {
            let mut decoder = Decoder::new(&model, tokens.len(), mode)?;
            for (at, (&token, expected)) in tokens.iter().zip(&expected).enumerate() {
                let chosen = decoder.feed(Token(token))?;
                let logits = decoder.logits().unwrap().to_vec::<f32>()?;
                assert_eq!(logits.len(), expected.len());
                for (&found, wanted) in logits.iter().zip(expected) {
                    let error = (f64::from(found) - wanted).abs();
                    assert!(error < 5e-4, "{mode:?}, position {at}: {found} is not {wanted}");
                }
                assert_eq!(chosen, Token(likeliest(expected)), "{mode:?}, position {at}");
            }
            let mut decoder = Decoder::new(&model, 1 + made.len(), mode)?;
            let generated = decoder.generate(&[Token(1), Token(2)], made.len())?;
            assert_eq!(generated.collect::<Result<Vec<_>>>()?, made, "{mode:?}");
        }
        Ok(())
    }

    /// A test of this model on what `open` gives. With no driver it is skipped, unless
    /// `GANGWAY_REQUIRE` names the backend.
    pub(crate) fn trial(
        self,
        device: &str,
        open: impl FnOnce() -> Result<Context> + Send + 'static,
    ) -> Trial {
        let backend = device.split_once(':').map_or(device, |(backend, _)| backend);
        let trial = trial_with_driver(self.name, backend, open, move |ctx| {
            self.check(&ctx).map(|()| Completion::Completed)
        });
        trial.with_kind(device)
    }
}

fn likeliest(logits: &[f64]) -> u32 {
    (0..logits.len()).fold(0, |best, i| if logits[i] > logits[best] { i } else { best }) as u32
}
