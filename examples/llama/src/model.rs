//! The forward pass.

use crate::Config;
use crate::kernels::{Cache, Kernels};
use crate::weights::Weights;
use gangway::{Context, Result, Stream, Tensor, Value};
use std::path::Path;

/// A model on a device. Any number of [decoders](crate::Decoder) can share it.
#[derive(Debug)]
pub struct Model {
    pub(crate) context: Context,
    pub(crate) config: Config,
    pub(crate) kernels: Kernels,
    weights: Weights,
}

impl Model {
    /// Loads the model in a Hugging Face folder, and compiles the kernels for its type of weights.
    pub fn load(folder: &Path, ctx: &Context) -> Result<Self> {
        let config = Config::read(folder)?;
        let weights = Weights::load(folder, &config, ctx)?;
        let kernels = Kernels::load(ctx, weights.embedding.dtype())?;
        Ok(Self { context: ctx.clone(), config, kernels, weights })
    }

    /// Its configuration.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Adds `token` to the caches at `position`, and gives the logits of the token that follows.
    ///
    /// It does not know whether `s` is being captured, or whether `position` is a slot.
    pub(crate) fn forward(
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
            // These three write different tensors, so a graph runs them side by side.
            let query = k.matvec(s, &layer.query, &normed)?;
            let key = k.matvec(s, &layer.key, &normed)?;
            let value = k.matvec(s, &layer.value, &normed)?;
            k.rotate_and_store(s, &query, &key, &value, cache, position)?;
            let attended = k.attend(s, &query, cache, position)?;
            k.add_matvec(s, &x, &layer.output, &attended)?;

            let normed = k.rms_norm(s, &layer.mlp_norm, &x, epsilon)?;
            let gate = k.matvec(s, &layer.gate, &normed)?;
            let up = k.matvec(s, &layer.up, &normed)?;
            k.add_matvec(s, &x, &layer.down, &k.swiglu(s, &gate, &up)?)?;
        }
        k.matvec(s, &weights.head, &k.rms_norm(s, &weights.norm, &x, epsilon)?)
    }
}
