//! From a checkpoint to tensors on the device.

use crate::layout::{EMBEDDING, HEAD};
use crate::{Config, require};
use gangway::{Checkpoint, Context, DType, Error, ErrorKind, Result, StoredTensor, Tensor};

/// The matrices keep the type that they are stored in, and the norms' gains are `f32`.
#[derive(Debug)]
pub(crate) struct Weights {
    pub(crate) embedding: Tensor,
    pub(crate) layers: Vec<Layer>,
    pub(crate) norm: Tensor,
    pub(crate) head: Tensor,
}

#[derive(Debug)]
pub(crate) struct Layer {
    pub(crate) attention_norm: Tensor,
    pub(crate) qkv: Tensor,
    pub(crate) output: Tensor,
    pub(crate) mlp_norm: Tensor,
    pub(crate) gate_up: Tensor,
    pub(crate) down: Tensor,
}

impl Weights {
    pub(crate) fn load(checkpoint: &Checkpoint, config: &Config, ctx: &Context) -> Result<Self> {
        let loaded = plan(checkpoint, config)?.load(ctx)?;
        let get = |name: &str| loaded.get(name).cloned();
        let layer = |index| {
            let get = |name| get(&format!("{index}.{name}"));
            Ok(Layer {
                attention_norm: get("attention_norm")?,
                qkv: get("qkv")?,
                output: get("output")?,
                mlp_norm: get("mlp_norm")?,
                gate_up: get("gate_up")?,
                down: get("down")?,
            })
        };
        let layers = (0..config.layers).map(layer).collect::<Result<_>>()?;
        Ok(Self { embedding: get("embedding")?, layers, norm: get("norm")?, head: get("head")? })
    }
}

/// Says what to make of the stored tensors, and checks each name, shape and type. It reads no data:
/// the load joins, transposes and converts on the way to the device.
fn plan(checkpoint: &Checkpoint, config: &Config) -> Result<Checkpoint> {
    let &Config { layout, vocabulary, hidden, intermediate, heads, kv_heads, head_dim, .. } =
        config;
    refuse_unimplemented(checkpoint)?;
    let dtype = checkpoint.get(&layout.weight_name(EMBEDDING))?.dtype();
    crate::kernels::specs(dtype)?;

    let stored = |module: &str, dims: &[usize]| {
        let name = layout.weight_name(module);
        let tensor = checkpoint.get(&name)?;
        let (shape, own) = (tensor.shape(), tensor.dtype());
        require!(shape.dims() == dims, WrongShape, "`{name}` is {shape}, not {dims:?}");
        let is_fine = own == dtype || dims.len() == 1;
        require!(is_fine, Unsupported, "`{name}` is {own}, and the embedding is {dtype}");
        Ok(tensor)
    };
    let gain = |module: &str| stored(module, &[hidden])?.to_dtype(DType::F32);
    let matrix = |module: &str, rows, columns| match layout.transposes(module) {
        true => stored(module, &[columns, rows])?.transpose(0, 1),
        false => stored(module, &[rows, columns]).cloned(),
    };

    let mut plan = Checkpoint::from_iter([
        ("embedding", matrix(EMBEDDING, vocabulary, hidden)?),
        ("norm", gain("model.norm")?),
        // A stored tensor that is asked for twice is read once, and both names share its memory.
        ("head", matrix(if config.tied { EMBEDDING } else { HEAD }, vocabulary, hidden)?),
    ]);
    for index in 0..config.layers {
        let path = |module: &str| format!("model.layers.{index}.{module}");
        let attention = |module, heads| matrix(&path(module), heads * head_dim, hidden);
        let mlp = |module| matrix(&path(module), intermediate, hidden);
        let attention_norm = gain(&path("input_layernorm"))?;
        let qkv = [
            attention("self_attn.q_proj", heads)?,
            attention("self_attn.k_proj", kv_heads)?,
            attention("self_attn.v_proj", kv_heads)?,
        ];
        for (name, tensor) in [
            ("attention_norm", attention_norm),
            ("qkv", StoredTensor::concat(0, qkv)?),
            ("output", matrix(&path("self_attn.o_proj"), hidden, heads * head_dim)?),
            ("mlp_norm", gain(&path("post_attention_layernorm"))?),
            ("gate_up", StoredTensor::concat(0, [mlp("mlp.gate_proj")?, mlp("mlp.up_proj")?])?),
            ("down", matrix(&path("mlp.down_proj"), hidden, intermediate)?),
        ] {
            plan.insert(format!("{index}.{name}"), tensor);
        }
    }
    Ok(plan)
}

/// GGUF's metadata does not tell of these, so the tensors must.
fn refuse_unimplemented(checkpoint: &Checkpoint) -> Result<()> {
    for (name, tensor) in checkpoint.iter() {
        require!(!name.ends_with(".bias"), Unsupported, "the bias {name:?} is not implemented");
        if let Some(encoding) = tensor.encoding() {
            let message = format!(
                "{name:?} is quantised as {encoding}, which is not implemented; use an F32, F16 or \
                 BF16 file"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
    }
    Ok(())
}
