//! What a builder asks for its tensors.
#![allow(clippy::mutable_key_type, reason = "a stored tensor's hash and equality never change")]

use crate::dtype::{needs_widening, plan, widen};
use crate::error::to_candle;
use crate::target::Target;
use candle_core::{DType, Device, Error, Result, Shape, Tensor};
use candle_nn::Init;
use candle_nn::var_builder::{Backend, Shard, SimpleBackend};
use gangway::{Checkpoint, Loader, Rank, StoredTensor};
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Mutex, PoisonError};

/// A checkpoint, with the tensors that were loaded from it ahead of any request.
pub(crate) struct Weights {
    checkpoint: Checkpoint,
    loaded: HashMap<StoredTensor, Tensor>,
    /// The checkpoint's tensors that have more than one name.
    tied: HashSet<StoredTensor>,
    on_request: Mutex<OnRequest>,
}

/// What reads the tensors that were not loaded ahead.
struct OnRequest {
    targets: Vec<Target>,
    /// Only tied tensors are kept, so that any other is freed when the model drops it.
    kept: HashMap<(StoredTensor, DType), Tensor>,
}

impl Weights {
    /// Reads nothing until it is asked.
    pub(crate) fn unloaded(checkpoint: Checkpoint, device: &Device) -> gangway::Result<Self> {
        Ok(Self::new(checkpoint, HashMap::new(), Target::new(device)?))
    }

    /// Loads, in one pass, every tensor that candle can hold as it comes. The others fail, or are
    /// widened, only if they are asked for.
    pub(crate) fn loaded(
        loader: &mut Loader<'_>,
        checkpoint: Checkpoint,
        dtype: DType,
        device: &Device,
    ) -> gangway::Result<Self> {
        let (mut target, mut seen) = (Target::new(device)?, HashSet::new());
        let ahead: Checkpoint = checkpoint
            .iter()
            .filter_map(|(name, stored)| Some((name, plan(stored, dtype).ok()?)))
            .filter(|(_, it)| !needs_widening(it.dtype()) && seen.insert(it.clone()))
            .collect();
        let tensors = target.load(loader, &ahead)?;
        let loaded = ahead.into_iter().map(|(_, planned)| planned).zip(tensors).collect();
        Ok(Self::new(checkpoint, loaded, target))
    }

    fn new(checkpoint: Checkpoint, loaded: HashMap<StoredTensor, Tensor>, target: Target) -> Self {
        let mut seen = HashSet::new();
        let tied =
            checkpoint.iter().map(|(_, it)| it).filter(|&it| !seen.insert(it)).cloned().collect();
        let on_request = Mutex::new(OnRequest { targets: vec![target], kept: HashMap::new() });
        Self { checkpoint, loaded, tied, on_request }
    }

    /// The `shard` of the tensor called `name`, which must have `shape` if that is given.
    fn fetch(
        &self,
        name: &str,
        shape: Option<Shape>,
        shard: Shard,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        let named =
            |it: gangway::Error| to_candle(it.context(format_args!("`{}`", name.escape_debug())));
        let Ok(stored) = self.checkpoint.get(name) else {
            return Err(Error::CannotFindTensor { path: name.to_owned() }.bt());
        };
        let mut planned = plan(stored, dtype).map_err(named)?;
        let got = Shape::from_dims(planned.shape().dims());
        if shard.world_size != 1 {
            let Shard { dim, rank, world_size } = shard;
            let rank = Rank::new(rank, world_size).map_err(named)?;
            if got.dims().get(dim).is_some_and(|it| !it.is_multiple_of(world_size)) {
                return Err(Error::ShapeMismatchSplit { shape: got, dim, n_parts: world_size }.bt());
            }
            // As in candle, a shard's shape is not checked: its models pass `()` for it.
            planned = planned.shard(dim, rank).map_err(named)?;
        } else if let Some(expected) = shape.filter(|it| *it != got) {
            let msg = format!("shape mismatch for {name}");
            return Err(Error::UnexpectedShape { msg, expected, got }.bt());
        }
        let tensor = match self.loaded.get(&planned) {
            Some(tensor) => tensor.clone(),
            None => {
                let mut on_request = self.on_request.lock().unwrap_or_else(PoisonError::into_inner);
                on_request
                    .read(name, planned, self.tied.contains(stored), dtype, device)
                    .map_err(named)?
            }
        };
        if tensor.elem_count() == 0 && tensor.dtype() != dtype {
            // candle's cast would launch an empty grid, which CUDA refuses.
            return Tensor::zeros(tensor.shape(), dtype, device);
        }
        tensor.to_device(device)?.to_dtype(dtype)
    }
}

impl OnRequest {
    fn read(
        &mut self,
        name: &str,
        planned: StoredTensor,
        is_tied: bool,
        dtype: DType,
        device: &Device,
    ) -> gangway::Result<Tensor> {
        let key = (planned.clone(), dtype);
        if let Some(tensor) = self.kept.get(&key) {
            return Ok(tensor.clone());
        }
        let tensor = if needs_widening(planned.dtype()) {
            widen(&planned, dtype, device)?
        } else {
            let plan = Checkpoint::from_iter([(name, planned)]);
            self.target(device)?.load(&mut Loader::new(), &plan)?.swap_remove(0)
        };
        if is_tied {
            self.kept.insert(key, tensor.clone());
        }
        Ok(tensor)
    }

    /// A builder's `set_device` can ask for any device.
    fn target(&mut self, device: &Device) -> gangway::Result<&mut Target> {
        let index = self.targets.iter().position(|it| it.is(device)).unwrap_or(self.targets.len());
        if index == self.targets.len() {
            self.targets.push(Target::new(device)?);
        }
        Ok(&mut self.targets[index])
    }
}

impl SimpleBackend for Weights {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        _: Init,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        self.fetch(name, Some(shape), Shard::default(), dtype, device)
    }

    fn get_unchecked(&self, name: &str, dtype: DType, device: &Device) -> Result<Tensor> {
        self.fetch(name, None, Shard::default(), dtype, device)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.checkpoint.contains(name)
    }
}

/// The backend of a [`ShardedVarBuilder`](crate::ShardedVarBuilder).
pub struct ShardedWeights(pub(crate) Weights);

impl Backend for ShardedWeights {
    type Hints = Shard;

    fn get(
        &self,
        shape: Shape,
        name: &str,
        shard: Shard,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        self.0.fetch(name, Some(shape), shard, dtype, device)
    }

    fn get_unchecked(&self, name: &str, dtype: DType, device: &Device) -> Result<Tensor> {
        self.0.get_unchecked(name, dtype, device)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.0.contains_tensor(name)
    }
}

impl fmt::Debug for ShardedWeights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ShardedWeights({} tensors)", self.0.checkpoint.len())
    }
}
