//! From a checkpoint to tensors on the device.

use crate::{Config, require};
use gangway::params::{ParameterSync, Scope, Selection};
use gangway::{Checkpoint, Context, Result, Tensor};
use std::path::Path;

const EMBEDDING: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";

#[derive(Debug)]
pub(crate) struct Weights<T = Tensor> {
    pub(crate) embedding: T,
    pub(crate) layers: Vec<Layer<T>>,
    pub(crate) norm: T,
    pub(crate) head: T,
}

#[derive(Debug)]
pub(crate) struct Layer<T = Tensor> {
    pub(crate) attention_norm: T,
    pub(crate) query: T,
    pub(crate) key: T,
    pub(crate) value: T,
    pub(crate) output: T,
    pub(crate) mlp_norm: T,
    pub(crate) gate: T,
    pub(crate) up: T,
    pub(crate) down: T,
}

impl Weights {
    /// Checks every name, shape and type before it reads any data. Other tensors are never read.
    pub(crate) fn load(folder: &Path, config: &Config, ctx: &Context) -> Result<Self> {
        let mut checkpoint = Checkpoint::open(folder)?;
        if config.tied {
            checkpoint = checkpoint.tie(HEAD, EMBEDDING)?;
        }
        let dtype = checkpoint.get(EMBEDDING)?.dtype();
        crate::kernels::specs(dtype)?;

        let mut scope = Scope::new();
        Weights::gather(config, |name, dims| {
            let stored = checkpoint.get(name)?;
            let (shape, own) = (stored.shape(), stored.dtype());
            require!(shape.dims() == dims, WrongShape, "`{name}` is {shape}, not {dims:?}");
            require!(own == dtype, Unsupported, "`{name}` is {own}, and the embedding is {dtype}");
            scope.insert(name, stored.clone());
            Ok(())
        })?;
        ParameterSync::new(Selection::WholeScope).run(&mut scope, ctx)?;
        Self::gather(config, |name, _| scope.tensor(name).cloned())
    }
}

impl<T> Weights<T> {
    /// Asks `get` for each weight, by its name and shape.
    fn gather(config: &Config, mut get: impl FnMut(&str, &[usize]) -> Result<T>) -> Result<Self> {
        let &Config { vocabulary, hidden, intermediate, heads, kv_heads, head_dim, .. } = config;
        let layer = |index| {
            let mut get =
                |name, dims: &[usize]| get(&format!("model.layers.{index}.{name}.weight"), dims);
            Ok(Layer {
                attention_norm: get("input_layernorm", &[hidden])?,
                query: get("self_attn.q_proj", &[heads * head_dim, hidden])?,
                key: get("self_attn.k_proj", &[kv_heads * head_dim, hidden])?,
                value: get("self_attn.v_proj", &[kv_heads * head_dim, hidden])?,
                output: get("self_attn.o_proj", &[hidden, heads * head_dim])?,
                mlp_norm: get("post_attention_layernorm", &[hidden])?,
                gate: get("mlp.gate_proj", &[intermediate, hidden])?,
                up: get("mlp.up_proj", &[intermediate, hidden])?,
                down: get("mlp.down_proj", &[hidden, intermediate])?,
            })
        };
        Ok(Self {
            layers: (0..config.layers).map(layer).collect::<Result<_>>()?,
            embedding: get(EMBEDDING, &[vocabulary, hidden])?,
            norm: get("model.norm.weight", &[hidden])?,
            head: get(HEAD, &[vocabulary, hidden])?,
        })
    }
}
