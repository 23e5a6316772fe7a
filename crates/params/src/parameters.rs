//! The tensors of a loaded checkpoint.

use crate::printable::quoted;
use crate::{Checkpoint, Encoding};
use gangway_core::{Error, ErrorKind, Result};
use gangway_runtime::{Shape, Tensor};
use std::collections::{BTreeMap, HashMap, btree_map};
use std::sync::Arc;

/// Tensors by name. Each one outlives this map, the checkpoint and its files.
#[derive(Clone, Debug, Default)]
pub struct Parameters {
    pub(crate) tensors: BTreeMap<String, Tensor>,
    /// Of the tensors that are quantised.
    pub(crate) encodings: HashMap<String, Arc<Encoding>>,
}

impl Parameters {
    /// `tensors` are those of `checkpoint`, in the order of their names.
    pub(crate) fn of(checkpoint: &Checkpoint, tensors: Vec<Tensor>) -> Self {
        let encoded = checkpoint.iter().filter_map(|(name, it)| Some((it.encoding.clone()?, name)));
        Self {
            tensors: checkpoint.iter().map(|(name, _)| name.clone()).zip(tensors).collect(),
            encodings: encoded.map(|(encoding, name)| (name.clone(), encoding)).collect(),
        }
    }

    /// The tensor called `name`. If there is none, the error says so.
    pub fn get(&self, name: &str) -> Result<&Tensor> {
        self.tensors.get(name).ok_or_else(|| missing(name))
    }

    /// How the tensor called `name` is quantised, if it is. The tensor then holds its blocks, as bytes.
    pub fn encoding(&self, name: &str) -> Option<&Encoding> {
        self.encodings.get(name).map(Arc::as_ref)
    }

    /// The dimensions of the tensor called `name` in the model's elements. Only a quantised tensor's
    /// differ from its shape.
    pub fn logical_shape(&self, name: &str) -> Result<Shape> {
        let shape = self.get(name)?.shape();
        let decoded = self.encoding(name).and_then(|encoding| encoding.logical_shape(shape));
        Ok(decoded.unwrap_or_else(|| shape.clone()))
    }

    /// Takes out the tensor called `name`.
    #[inline]
    pub fn remove(&mut self, name: &str) -> Result<Tensor> {
        self.encodings.remove(name);
        self.tensors.remove(name).ok_or_else(|| missing(name))
    }

    /// Whether a tensor is called `name`.
    pub fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// How many names there are.
    pub fn len(&self) -> usize {
        self.tensors.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.tensors.is_empty()
    }

    /// The tensors, by name.
    pub fn iter(&self) -> btree_map::Iter<'_, String, Tensor> {
        self.tensors.iter()
    }
}

fn missing(name: &str) -> Error {
    Error::new(
        ErrorKind::NotFound,
        format!("there is no parameter {}; `iter` lists the names", quoted(name)),
    )
}

impl<N: Into<String>> FromIterator<(N, Tensor)> for Parameters {
    fn from_iter<I: IntoIterator<Item = (N, Tensor)>>(tensors: I) -> Self {
        let tensors = tensors.into_iter().map(|(name, tensor)| (name.into(), tensor)).collect();
        Self { tensors, encodings: HashMap::new() }
    }
}

impl IntoIterator for Parameters {
    type Item = (String, Tensor);
    type IntoIter = btree_map::IntoIter<String, Tensor>;

    fn into_iter(self) -> Self::IntoIter {
        self.tensors.into_iter()
    }
}

impl<'a> IntoIterator for &'a Parameters {
    type Item = (&'a String, &'a Tensor);
    type IntoIter = btree_map::Iter<'a, String, Tensor>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a> IntoIterator for &'a mut Parameters {
    type Item = (&'a String, &'a mut Tensor);
    type IntoIter = btree_map::IterMut<'a, String, Tensor>;

    fn into_iter(self) -> Self::IntoIter {
        self.tensors.iter_mut()
    }
}
