//! The forward pass.

use crate::Config;
use crate::kernels::{Cache, Kernels};
use crate::weights::Weights;
use gangway::{Checkpoint, Context, Result, Stream, Tensor, Value};
use std::path::Path;

/// A model on a device. Any number of [decoders](crate::Decoder) can share it.
#[derive(Debug)]
pub struct Model {
    pub(crate) context: Context,
    pub(crate) config: Config,
    pub(crate) kernels: Kernels,
    weights: Weights,
    rope_frequencies: Tensor,
}

impl Model {
    /// Loads the model in a folder or a file, and compiles the kernels for its type of weights.
    pub fn load(path: &Path, ctx: &Context) -> Result<Self> {
        let checkpoint = Checkpoint::open(path)?;
        let config = Config::read(path, &checkpoint)?;
        let weights = Weights::load(&checkpoint, &config, ctx)?;
        let kernels = Kernels::load(ctx, weights.embedding.dtype())?;
        let rope_frequencies =
            ctx.stream()?.upload([config.head_dim / 2], &config.rope_frequencies)?;
        Ok(Self { context: ctx.clone(), config, kernels, weights, rope_frequencies })
    }

    /// Its configuration.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Adds `token` to the caches at `position`, and gives the logits of the token that follows.
    ///
    /// It does not know whether `s` is being captured, or whether `position` is a slot.
    ///
    /// # Safety
    ///
    /// Each cache is as [`Kernels::attend`] requires.
    pub(crate) unsafe fn forward(
        &self,
        s: &Stream,
        token: &Tensor,
        position: Value,
        caches: &[Cache],
    ) -> Result<Tensor> {
        let (k, weights, epsilon) = (&self.kernels, &self.weights, self.config.norm_epsilon);
        let x = k.embed(s, &weights.embedding, token)?;
        for (layer, cache) in weights.layers.iter().zip(caches) {
            let normed = k.rms_norm(s, &layer.attention_norm, &x, epsilon)?;
            let qkv = k.matvec(s, &layer.qkv, &normed)?;
            // SAFETY: that is the caller's promise.
            let attended = unsafe { k.attend(s, &qkv, &self.rope_frequencies, cache, position) }?;
            k.add_matvec(s, &x, &layer.output, &attended)?;

            let normed = k.rms_norm(s, &layer.mlp_norm, &x, epsilon)?;
            let gate_up = k.matvec(s, &layer.gate_up, &normed)?;
            k.add_matvec(s, &x, &layer.down, &k.swiglu(s, &gate_up)?)?;
        }
        k.matvec(s, &weights.head, &k.rms_norm(s, &weights.norm, &x, epsilon)?)
    }
}
