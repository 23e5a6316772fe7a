//! Python's pickles, read as data.
//!
//! A pickle is a program that names callables and calls them. Here a call is only recorded, as an
//! [`Object::Call`], and a format's [`Dialect`] says which names may appear and what they describe.

mod machine;
mod walk;

use super::cursor::Cursor;
use crate::error::Refusal;
use crate::{CheckpointFile, Defect, Entry, Header, MetadataValue};
use gangway_core::Result;
use std::ops::Range;

/// The callables of one format.
pub(super) trait Dialect: Sized + Sync {
    type Global: Copy + Send + Sync;

    /// What `name`, as in `torch.Size`, stands for. A name that is not on the list is refused.
    fn global(name: &str) -> Result<Self::Global, Defect>;

    /// What `value`, a call or a persistent ID that was found under the key `name`, describes.
    fn interpret(&self, pickle: &Pickle<Self>, name: &str, value: Value) -> Result<Leaf, Refusal>;
}

/// What a [`Dialect`] makes of a value.
pub(super) enum Leaf {
    Tensor(Entry),
    Metadata(MetadataValue),
    /// It only wraps this value.
    Wrapper(Value),
    /// It is neither a tensor nor metadata.
    Other,
}

/// Reads the pickle in `part` of `file`, and names each tensor by the keys that lead to it.
pub(super) async fn read(
    file: &CheckpointFile<'_>,
    part: Range<u64>,
    dialect: &impl Dialect,
) -> Result<Header> {
    let (pickle, root) = machine::run(Cursor::new(file, part)).await?;
    walk::flatten(&pickle, root, dialect).map_err(|refusal| file.error(refusal))
}

#[derive(Clone, Copy)]
pub(super) enum Value {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// An index into the [`Pickle`].
    Object(usize),
}

pub(super) enum Object<G> {
    Text(Box<str>),
    /// They stay in the file. Short ones are kept too: they are Python 2's strings, and scalars.
    Bytes {
        range: Range<u64>,
        short: Option<Box<[u8]>>,
    },
    /// An integer of more than 64 bits, and its value if 128 are enough.
    LargeInt(Option<i128>),
    /// A list, a tuple or a set.
    Sequence(Vec<Value>),
    /// Its keys and values by turns.
    Dict(Vec<Value>),
    /// The class `OrderedDict` or `Counter`.
    DictClass,
    Global(G),
    Call {
        callable: G,
        arguments: Value,
        state: Value,
    },
    /// A reference to something outside the pickle.
    Persistent(Value),
}

/// The objects of a pickle. They refer to each other by index, so dropping them does not recurse.
pub(super) struct Pickle<D: Dialect>(Vec<Object<D::Global>>);

impl<D: Dialect> Pickle<D> {
    pub(super) fn object(&self, value: Value) -> Option<&Object<D::Global>> {
        if let Value::Object(index) = value { self.0.get(index) } else { None }
    }

    pub(super) fn text(&self, value: Value) -> Option<&str> {
        match self.object(value)? {
            Object::Text(text) => Some(text),
            Object::Bytes { short, .. } => str::from_utf8(short.as_deref()?).ok(),
            _ => None,
        }
    }

    pub(super) fn sequence(&self, value: Value) -> Option<&[Value]> {
        if let Object::Sequence(items) = self.object(value)? { Some(items) } else { None }
    }

    /// A shape or strides. Past the limit on dimensions, only enough is kept to be refused.
    pub(super) fn dims(&self, value: Value) -> Option<Vec<usize>> {
        let most = crate::Limit::Dimensions.most() as usize;
        self.sequence(value)?.iter().take(most + 1).map(|item| item.as_usize()).collect()
    }
}

impl Value {
    pub(super) fn as_usize(self) -> Option<usize> {
        if let Self::Int(number) = self { number.try_into().ok() } else { None }
    }
}
