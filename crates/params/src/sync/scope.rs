//! A model's variables, by name.

use crate::StoredTensor;
use crate::plan::Parameter;
use crate::printable::quoted;
use crate::transfer::distinct;
use gangway_core::{Error, ErrorKind, Result};
use gangway_runtime::{Context, Tensor};
use std::any::Any;
use std::collections::{BTreeMap, HashMap, btree_map};
use std::fmt;
use std::sync::Arc;

/// What a name in a [`Scope`] stands for. Clones share their contents.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Variable {
    /// A tensor, in any place.
    Tensor(Tensor),
    /// A tensor that is still in its checkpoint. A sync loads it straight to the device.
    Stored(StoredTensor),
    /// Anything else, such as a vocabulary. A sync skips it.
    Other(Arc<dyn Any + Send + Sync>),
}

impl Variable {
    /// A variable that is not a tensor.
    pub fn other(value: impl Any + Send + Sync) -> Self {
        Self::Other(Arc::new(value))
    }

    /// The tensor, if it is one and is in memory.
    pub fn as_tensor(&self) -> Option<&Tensor> {
        match self {
            Self::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }

    pub(crate) fn as_parameter(&self) -> Option<Parameter<'_>> {
        match self {
            Self::Tensor(tensor) => Some(Parameter::Tensor(tensor)),
            Self::Stored(tensor) => Some(Parameter::Stored(tensor)),
            Self::Other(_) => None,
        }
    }
}

impl From<Tensor> for Variable {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<StoredTensor> for Variable {
    fn from(tensor: StoredTensor) -> Self {
        Self::Stored(tensor)
    }
}

/// Named variables, and an optional parent scope. A local name shadows the same name in a parent.
///
/// It can be collected from a [`Checkpoint`](crate::Checkpoint), from
/// [`Parameters`](crate::Parameters) or from any map of tensors. A clone shares the tensors, so
/// several scopes can have clones of one parent at no cost in device memory.
#[derive(Clone, Default)]
pub struct Scope {
    variables: BTreeMap<String, Variable>,
    parent: Parent,
}

/// The scopes above a [`Scope`]. They are dropped and cloned in a loop, since a derived
/// implementation would recurse and a long chain would overflow the stack.
#[derive(Default)]
struct Parent(Option<Box<Scope>>);

impl Drop for Parent {
    fn drop(&mut self) {
        while let Some(mut scope) = self.0.take() {
            self.0 = scope.parent.0.take();
        }
    }
}

impl Clone for Parent {
    fn clone(&self) -> Self {
        let mut first = Self(None);
        let mut last = &mut first;
        for scope in self.0.iter().flat_map(|parent| parent.lineage()) {
            let clone = Scope { variables: scope.variables.clone(), parent: Self(None) };
            last = &mut last.0.insert(Box::new(clone)).parent;
        }
        first
    }
}

/// Lists the parents side by side, nearest first.
impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parents: Vec<_> = self.lineage().skip(1).map(|scope| &scope.variables).collect();
        let mut fields = f.debug_struct("Scope");
        fields.field("variables", &self.variables).field("parents", &parents).finish()
    }
}

impl Scope {
    /// An empty scope with no parent.
    pub fn new() -> Self {
        Self::default()
    }

    /// This scope, under `parent`.
    #[must_use]
    pub fn with_parent(self, parent: Scope) -> Self {
        Self { parent: Parent(Some(Box::new(parent))), ..self }
    }

    /// The scope above this one.
    pub fn parent(&self) -> Option<&Scope> {
        self.parent.0.as_deref()
    }

    /// The scope above this one, to change.
    pub fn parent_mut(&mut self) -> Option<&mut Scope> {
        self.parent.0.as_deref_mut()
    }

    /// Sets a local variable, and gives back the one that it replaces.
    pub fn insert(
        &mut self,
        name: impl Into<String>,
        value: impl Into<Variable>,
    ) -> Option<Variable> {
        self.variables.insert(name.into(), value.into())
    }

    /// Takes out a local variable.
    #[inline]
    pub fn remove(&mut self, name: &str) -> Option<Variable> {
        self.variables.remove(name)
    }

    /// The local variable called `name`.
    pub fn local(&self, name: &str) -> Option<&Variable> {
        self.variables.get(name)
    }

    /// The variable called `name`, here or in the nearest scope above that has one.
    pub fn find(&self, name: &str) -> Option<&Variable> {
        self.lineage().find_map(|scope| scope.local(name))
    }

    /// The tensor that [`find`](Self::find) gives. If there is none, the error says why.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        let (kind, problem) = match self.find(name) {
            Some(Variable::Tensor(tensor)) => return Ok(tensor),
            Some(Variable::Stored(_)) => {
                (ErrorKind::WrongPlace, "is still in its checkpoint; sync the scope first")
            }
            Some(Variable::Other(_)) => (ErrorKind::WrongType, "is not a tensor"),
            None => (ErrorKind::NotFound, "is not in the scope"),
        };
        Err(Error::new(kind, format!("{} {problem}", quoted(name))))
    }

    /// The local variables, by name.
    pub fn iter(&self) -> btree_map::Iter<'_, String, Variable> {
        self.variables.iter()
    }

    /// The local tensors that are in memory, by name.
    pub fn tensors(&self) -> impl Iterator<Item = (&String, &Tensor)> {
        self.iter().filter_map(|(name, variable)| Some((name, variable.as_tensor()?)))
    }

    /// The contexts of the tensors here and in the scopes above.
    pub(crate) fn contexts(&self) -> Vec<Context> {
        distinct(self.lineage().flat_map(Self::tensors).filter_map(|(_, tensor)| tensor.context()))
    }

    fn lineage(&self) -> impl Iterator<Item = &Scope> {
        std::iter::successors(Some(self), |scope| scope.parent())
    }

    /// What [`find`](Self::find) gives for every name, from one pass over the scopes.
    pub(crate) fn visible(&self) -> HashMap<&str, &Variable> {
        let mut visible = HashMap::new();
        for (name, variable) in self.lineage().flatten() {
            visible.entry(name.as_str()).or_insert(variable);
        }
        visible
    }

    /// Replaces each named variable with its tensor, or removes it if that is `None`, in the scope
    /// where [`find`](Self::find) finds it.
    pub(crate) fn update(&mut self, mut changes: HashMap<&str, Option<Tensor>>) {
        let mut next = Some(self);
        while let Some(scope) = next.filter(|_| !changes.is_empty()) {
            scope.variables.retain(|name, variable| match changes.remove(name.as_str()) {
                Some(Some(tensor)) => {
                    *variable = tensor.into();
                    true
                }
                Some(None) => false,
                None => true,
            });
            next = scope.parent_mut();
        }
    }
}

impl<N: Into<String>, V: Into<Variable>> Extend<(N, V)> for Scope {
    fn extend<I: IntoIterator<Item = (N, V)>>(&mut self, variables: I) {
        self.variables
            .extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
    }
}

impl<N: Into<String>, V: Into<Variable>> FromIterator<(N, V)> for Scope {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(variables: I) -> Self {
        let mut scope = Self::new();
        scope.extend(variables);
        scope
    }
}

impl<'a> IntoIterator for &'a Scope {
    type Item = (&'a String, &'a Variable);
    type IntoIter = btree_map::Iter<'a, String, Variable>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
