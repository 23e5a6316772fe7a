//! A candle [`VarBuilder`] whose tensors Gangway loads into candle's own memory, on the CPU or a CUDA
//! GPU, converted and sharded on the way.
//!
//! [`load`] takes the place of `VarBuilder::from_mmaped_safetensors`. The manual is `docs/candle.md`.
//!
//! # Features
//!
//! `cuda` turns on candle's own, which needs the CUDA toolkit to build. `gguf`, `paddle` and `pytorch`
//! each add the reader of those checkpoints.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod dtype;
mod error;
mod target;
mod weights;

pub use gangway;
pub use weights::ShardedWeights;

use candle_core::{DType, Device, Result};
use candle_nn::VarBuilder;
use candle_nn::var_builder::VarBuilderArgs;
use error::to_candle;
use gangway::{Checkpoint, Loader};
use std::path::Path;
use weights::Weights;

/// What [`sharded`] returns. It takes the hints of candle's own `ShardedVarBuilder`.
pub type ShardedVarBuilder<'a> = VarBuilderArgs<'a, ShardedWeights>;

/// Loads a file, an index of shards or a model's folder onto `device`, with its float tensors
/// converted to `dtype`. It takes any path that [`Checkpoint::open`] does.
///
/// The data is in place when it returns, for every thread and stream. After an error no memory is
/// held, and the error's `source` is a [`gangway::Error`].
pub fn load(path: impl AsRef<Path>, dtype: DType, device: &Device) -> Result<VarBuilder<'static>> {
    load_with(&mut Loader::new(), Checkpoint::open(path).map_err(to_candle)?, dtype, device)
}

/// Like [`load`], for a checkpoint that may have been selected, renamed, sharded or fused, and with
/// the options of `loader`. Tensors that the builder reads later get the default options.
pub fn load_with(
    loader: &mut Loader<'_>,
    checkpoint: Checkpoint,
    dtype: DType,
    device: &Device,
) -> Result<VarBuilder<'static>> {
    let weights = Weights::loaded(loader, checkpoint, dtype, device).map_err(to_candle)?;
    Ok(VarBuilder::from_backend(Box::new(weights), dtype, device.clone()))
}

/// A builder for a model that says how to cut each tensor as it asks for it, with a
/// [`Shard`](candle_nn::var_builder::Shard) hint. Each request reads just that share.
///
/// Where the cuts are known beforehand, [`load_with`] loads all the shares in one pass.
pub fn sharded(
    checkpoint: Checkpoint,
    dtype: DType,
    device: &Device,
) -> Result<ShardedVarBuilder<'static>> {
    let weights = Weights::unloaded(checkpoint, device).map_err(to_candle)?;
    Ok(VarBuilderArgs::new_with_args(ShardedWeights(weights), dtype, device))
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/candle.md")]
struct Manual;
