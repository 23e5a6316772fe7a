//! How each tool names and stores a Llama's weights.

use gangway::Checkpoint;
use gangway::params::FormatName;

/// The tool that wrote a checkpoint. This is not its file format: transformers writes safetensors
/// or PyTorch's archives, and PaddleNLP writes safetensors or Paddle's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    Transformers,
    LlamaCpp,
    PaddleNlp,
}

pub(crate) const EMBEDDING: &str = "model.embed_tokens";
pub(crate) const HEAD: &str = "lm_head";

impl Layout {
    pub(crate) fn of(checkpoint: &Checkpoint) -> Self {
        if checkpoint.formats().any(|format| format == FormatName::GGUF) {
            Self::LlamaCpp
        } else if checkpoint.contains(&Self::PaddleNlp.weight_name(EMBEDDING)) {
            Self::PaddleNlp
        } else {
            Self::Transformers
        }
    }

    /// Its name for the weight of the module that transformers calls `module`.
    pub(crate) fn weight_name(self, module: &str) -> String {
        let changes: &[_] = match self {
            Self::Transformers => &[],
            Self::PaddleNlp => &[("model.", "llama.")],
            Self::LlamaCpp => &[
                (EMBEDDING, "token_embd"),
                ("model.norm", "output_norm"),
                (HEAD, "output"),
                ("model.layers", "blk"),
                ("input_layernorm", "attn_norm"),
                ("post_attention_layernorm", "ffn_norm"),
                ("self_attn.o_proj", "attn_output"),
                ("self_attn.", "attn_"),
                ("mlp.", "ffn_"),
                ("_proj", ""),
            ],
        };
        changes.iter().fold(format!("{module}.weight"), |name, (old, new)| name.replace(old, new))
    }

    /// Whether the matrix of `module` is stored as `[inputs, outputs]`.
    pub(crate) fn transposes(self, module: &str) -> bool {
        self == Self::PaddleNlp && module != EMBEDDING
    }

    /// How far apart the two dimensions of a head are that rotary positions turn together.
    ///
    /// llama.cpp's converter permutes the rows of q and k to make them neighbours. It permutes both
    /// alike, so their products are unchanged, and the rows can be loaded as they are.
    pub(crate) fn rotary_gap(self, head_dim: usize) -> usize {
        if self == Self::LlamaCpp { 1 } else { head_dim / 2 }
    }
}
