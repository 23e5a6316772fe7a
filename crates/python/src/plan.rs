//! A checkpoint, and what a load is to make of it.

use crate::error::Raises;
use crate::tensor::Tensor;
use gangway::params::Allocation;
use gangway::{Checkpoint, Error, ErrorKind, Rank, StoredTensor};
use pyo3::prelude::*;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

/// An allocation's size, and each tensor's name, offset, shape and type.
pub(crate) type Block = (usize, Vec<(String, usize, Vec<usize>, &'static str)>);

pub(crate) fn block(Allocation { size, tensors, .. }: &Allocation) -> Block {
    let tensors = tensors
        .iter()
        .map(|it| (it.name.clone(), it.offset.get(), it.shape.dims().to_vec(), it.dtype.name()));
    (size.get(), tensors.collect())
}

/// An open checkpoint. Its methods give changed ones, and read nothing.
#[pyclass(frozen, module = "gangway._native")]
pub(crate) struct Plan(pub(crate) Checkpoint);

#[pymethods]
impl Plan {
    #[new]
    fn open(py: Python<'_>, paths: Vec<PathBuf>) -> Raises<Self> {
        let opened = py.detach(|| match &paths[..] {
            [path] => Checkpoint::open(path),
            paths => Checkpoint::open_files(paths),
        });
        Ok(Self(opened?))
    }

    #[staticmethod]
    fn of_tensors(tensors: Vec<(String, Py<Tensor>)>) -> Self {
        let stored = |(name, it): (_, Py<Tensor>)| (name, StoredTensor::from_tensor(&it.get().0));
        Self(tensors.into_iter().map(stored).collect())
    }

    /// Each tensor's shape and type, by name.
    fn tensors(&self) -> BTreeMap<&str, (&[usize], &'static str)> {
        self.0.iter().map(|(name, it)| (&**name, (it.shape().dims(), it.dtype().name()))).collect()
    }

    fn folder(&self) -> Option<PathBuf> {
        self.0.folder().map(PathBuf::from)
    }

    /// The file of its first tensor.
    fn first_file(&self) -> Option<PathBuf> {
        self.0.iter().next().map(|(_, tensor)| tensor.path().into())
    }

    fn blocks(&self) -> Vec<Block> {
        self.0.allocations().iter().map(block).collect()
    }

    fn select(&self, patterns: Vec<String>) -> Raises<Self> {
        Ok(Self(self.0.clone().select(patterns)?))
    }

    /// The tensors with exactly these names.
    fn only(&self, names: Vec<String>) -> Raises<Self> {
        let named = |name: &String| Ok((name.clone(), self.0.get(name)?.clone()));
        Ok(Self(names.iter().map(named).collect::<Raises<_>>()?))
    }

    fn rename(&self, mut names: HashMap<String, String>) -> Raises<Self> {
        Ok(Self(self.0.clone().rename(|old| names.remove(old).unwrap_or_else(|| old.into()))?))
    }

    fn convert_floats(&self, dtype: &str) -> Raises<Self> {
        Ok(Self(self.0.clone().convert_floats(dtype.parse()?)?))
    }

    fn convert(&self, dtypes: HashMap<String, String>) -> Raises<Self> {
        self.change(&dtypes, |tensor, dtype| tensor.to_dtype(dtype.parse()?))
    }

    /// A negative dimension counts from the last.
    fn shard(&self, dims: HashMap<String, isize>, rank: usize, count: usize) -> Raises<Self> {
        let rank = Rank::new(rank, count)?;
        self.change(&dims, |tensor, &dim| {
            let (shape, from_first) = (tensor.shape(), usize::try_from(dim).ok());
            let found = from_first.or_else(|| shape.dims().len().checked_add_signed(dim));
            let message = || format!("shape {shape} has no dimension {dim}");
            tensor.shard(found.ok_or_else(|| Error::new(ErrorKind::OutOfRange, message()))?, rank)
        })
    }
}

impl Plan {
    /// Changes each tensor that `settings` names.
    fn change<S>(
        &self,
        settings: &HashMap<String, S>,
        change: impl Fn(&StoredTensor, &S) -> gangway::Result<StoredTensor>,
    ) -> Raises<Self> {
        let changed = self.0.clone().map(|name, tensor| match settings.get(name) {
            Some(setting) => change(&tensor, setting),
            None => Ok(tensor),
        });
        Ok(Self(changed?))
    }
}
