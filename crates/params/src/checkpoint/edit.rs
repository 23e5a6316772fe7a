//! Changing what a checkpoint loads. Nothing here reads data.

use super::Checkpoint;
use crate::catalog::Catalog;
use crate::printable::quoted;
use crate::transfer::convert;
use crate::{NameReport, StoredTensor};
use gangway_core::{DType, Error, ErrorKind, Result};
use std::collections::{BTreeMap, BTreeSet};

impl Checkpoint {
    /// Replaces each tensor with what `change` makes of it. An error gets the tensor's name.
    ///
    /// ```
    /// # use gangway::{Rank, Saver};
    /// # use gangway::{Checkpoint, DType, Tensor};
    /// # let (ctx, folder) = (gangway::open("sim")?, tempfile::tempdir()?);
    /// # let weight = Tensor::zeros([8, 8], DType::F32)?;
    /// # Saver::new().save_folder(["m.q", "m.k", "m.v", "m.o"].map(|it| (it, &weight)), &folder)?;
    /// let rank = Rank::new(1, 4)?;
    /// let weights = Checkpoint::open(&folder)?
    ///     .rename(|name| name.trim_start_matches("m.").to_owned())?
    ///     .map(|name, tensor| tensor.shard(if name == "o" { 1 } else { 0 }, rank))?
    ///     .concat("qkv", 0, ["q", "k", "v"])?
    ///     .convert_floats(DType::BF16)?
    ///     .load(&ctx)?;
    /// assert_eq!(weights.get("qkv")?.shape().dims(), [6, 8]);
    /// assert_eq!(weights.get("o")?.shape().dims(), [8, 2]);
    /// # Ok::<(), gangway::Error>(())
    /// ```
    pub fn map(
        mut self,
        mut change: impl FnMut(&str, StoredTensor) -> Result<StoredTensor>,
    ) -> Result<Self> {
        for (name, tensor) in &mut self.catalog.tensors {
            *tensor = change(name, tensor.clone()).map_err(|error| error.context(quoted(name)))?;
        }
        Ok(self)
    }

    /// Gives each tensor the name that `rename` returns. Two that get one name are an error.
    pub fn rename(mut self, mut rename: impl FnMut(&str) -> String) -> Result<Self> {
        let mut renamed = BTreeMap::<String, (String, StoredTensor)>::new();
        for (old, tensor) in self.catalog.tensors {
            let new = rename(&old);
            if let Some((other, _)) = renamed.get(&new) {
                let [other, old, new] = [other, &old, &new].map(|name| quoted(name));
                let message = format!("{other} and {old} would both be renamed to {new}");
                return Err(Error::new(ErrorKind::InvalidArgument, message));
            }
            renamed.insert(new, (old, tensor));
        }
        self.catalog.tensors = renamed.into_iter().map(|(new, (_, it))| (new, it)).collect();
        Ok(self)
    }

    /// [Converts](StoredTensor::to_dtype) every `F64`, `F32`, `F16` and `BF16` tensor as it is
    /// loaded. Integer, FP8, quantised and all other tensors stay as they are.
    pub fn convert_floats(self, dtype: DType) -> Result<Self> {
        convert::check_target(dtype)?;
        self.map(
            |_, it| if convert::is_wide_float(it.dtype()) { it.to_dtype(dtype) } else { Ok(it) },
        )
    }

    /// Replaces the tensors called `parts` with one called `name`, which is their
    /// [join](StoredTensor::concat) along dimension `dim`.
    pub fn concat(
        self,
        name: impl Into<String>,
        dim: usize,
        parts: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self> {
        self.join(name.into(), parts, |parts| StoredTensor::concat(dim, parts))
    }

    /// Replaces the tensors called `parts` with one called `name`, which is their
    /// [stack](StoredTensor::stack) along a new dimension at `dim`.
    pub fn stack(
        self,
        name: impl Into<String>,
        dim: usize,
        parts: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self> {
        self.join(name.into(), parts, |parts| StoredTensor::stack(dim, parts))
    }

    fn join(
        mut self,
        name: String,
        parts: impl IntoIterator<Item: AsRef<str>>,
        join: impl FnOnce(Vec<&StoredTensor>) -> Result<StoredTensor>,
    ) -> Result<Self> {
        let parts: Vec<_> = parts.into_iter().collect();
        let joined = parts.iter().map(|part| self.get(part.as_ref())).collect::<Result<_>>();
        let joined = joined.and_then(join).map_err(|error| error.context(quoted(&name)))?;
        parts.iter().for_each(|part| drop(self.catalog.tensors.remove(part.as_ref())));
        if self.find(&name).is_some() {
            let message = format!("a join cannot be called {}: another tensor is", quoted(&name));
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        self.insert(name, joined);
        Ok(self)
    }

    /// Adds a tensor of any checkpoint, and returns the one that had its name.
    pub fn insert(
        &mut self,
        name: impl Into<String>,
        tensor: StoredTensor,
    ) -> Option<StoredTensor> {
        self.catalog.tensors.insert(name.into(), tensor)
    }

    /// Takes out the tensor called `name`. If there is none, the error says so.
    #[inline]
    pub fn remove(&mut self, name: &str) -> Result<StoredTensor> {
        let tensor = self.get(name)?.clone();
        self.catalog.tensors.remove(name);
        Ok(tensor)
    }

    /// Compares its names with those of a model's parameters.
    pub fn compare(&self, model: impl IntoIterator<Item: AsRef<str>>) -> NameReport {
        let model: Vec<_> = model.into_iter().collect();
        let model: BTreeSet<_> = model.iter().map(AsRef::as_ref).collect();
        let missing = model.iter().filter(|name| self.find(name).is_none());
        let unexpected = self.catalog.tensors.keys().filter(|name| !model.contains(name.as_str()));
        NameReport {
            missing: missing.map(|&name| name.to_owned()).collect(),
            unexpected: unexpected.cloned().collect(),
        }
    }
}

/// Tensors of any checkpoints, with no metadata. Of two with one name, the later is kept.
impl<N: Into<String>> FromIterator<(N, StoredTensor)> for Checkpoint {
    fn from_iter<I: IntoIterator<Item = (N, StoredTensor)>>(tensors: I) -> Self {
        let tensors = tensors.into_iter().map(|(name, tensor)| (name.into(), tensor)).collect();
        Self { catalog: Catalog { tensors, ..Catalog::default() } }
    }
}
