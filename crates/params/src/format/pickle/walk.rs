//! Turning a pickle's nested dictionaries and lists into names with dots.

use super::{Dialect, Leaf, Object, Pickle, Value};
use crate::error::Refusal;
use crate::format::{check_tensor_count, unsupported};
use crate::printable::quoted;
use crate::{Defect, Header, Limit, MetadataArray, MetadataValue};
use std::collections::HashSet;
use std::fmt::Write;

/// The name of a tensor that was saved by itself.
const UNNAMED: &str = "tensor";

pub(super) fn flatten<D: Dialect>(
    pickle: &Pickle<D>,
    root: Value,
    dialect: &D,
) -> Result<Header, Refusal> {
    let header = Header::default();
    let mut walk = Walk { pickle, dialect, header, name: String::new(), visits: 0, bytes: 0 };
    walk.visit(root, 0)?;

    let mut names = HashSet::new();
    if let Some(entry) = walk.header.entries.iter().find(|entry| !names.insert(&entry.name)) {
        let what = format!("it has two tensors whose keys both spell {}", quoted(&entry.name));
        return Err(unsupported(what, "save one of them under another key").into());
    }
    Ok(walk.header)
}

/// A pickle can refer to one list many times, or from inside itself. So the limits are on what is
/// visited and copied, and not only on the file.
struct Walk<'a, D: Dialect> {
    pickle: &'a Pickle<D>,
    dialect: &'a D,
    header: Header,
    /// The keys that lead to the value in hand.
    name: String,
    visits: u64,
    /// The text that has been copied.
    bytes: u64,
}

impl<D: Dialect> Walk<'_, D> {
    fn visit(&mut self, value: Value, depth: u64) -> Result<(), Refusal> {
        self.check(Limit::Nesting, depth)?;
        self.count(1, 0)?;
        let pickle = self.pickle;
        match (value, pickle.object(value)) {
            (Value::Bool(value), _) => self.add_metadata(value.into()),
            (Value::Int(value), _) => self.add_metadata(value.into()),
            (Value::Float(value), _) => self.add_metadata(value.into()),
            (_, Some(&Object::LargeInt(Some(value)))) => {
                u64::try_from(value).map_or(Ok(()), |value| self.add_metadata(value.into()))
            }
            (_, Some(Object::Text(text))) => {
                self.count(0, text.len())?;
                self.add_metadata(text.to_string().into())
            }
            (_, Some(Object::Dict(items))) => {
                let mut pairs = items.as_chunks().0.iter().enumerate();
                pairs.try_for_each(|(position, &[key, item])| {
                    self.visit_under(|name| spell(pickle, key, position, name), item, depth)
                })
            }
            (_, Some(Object::Sequence(items))) => match self.array(items)? {
                Some(array) => self.add_metadata(array.into()),
                None => items.iter().enumerate().try_for_each(|(position, &item)| {
                    self.visit_under(|name| _ = write!(name, "{position}"), item, depth)
                }),
            },
            (_, Some(Object::Call { .. } | Object::Persistent(_))) => self.interpret(value, depth),
            _ => Ok(()),
        }
    }

    fn visit_under(
        &mut self,
        write_key: impl FnOnce(&mut String),
        value: Value,
        depth: u64,
    ) -> Result<(), Refusal> {
        let parent = self.name.len();
        self.name.extend((parent > 0).then_some('.'));
        write_key(&mut self.name);
        self.check(Limit::NameBytes, self.name.len() as u64)?;
        self.count(0, self.name.len() - parent)?;
        self.visit(value, depth + 1)?;
        self.name.truncate(parent);
        Ok(())
    }

    fn interpret(&mut self, value: Value, depth: u64) -> Result<(), Refusal> {
        self.count(0, self.name.len())?;
        let name = if self.name.is_empty() { UNNAMED } else { &self.name };
        match self.dialect.interpret(self.pickle, name, value)? {
            Leaf::Tensor(entry) => {
                check_tensor_count(self.header.entries.len() + 1)?;
                self.header.entries.push(entry);
                Ok(())
            }
            Leaf::Metadata(value) => self.add_metadata(value),
            Leaf::Wrapper(inner) => self.visit(inner, depth + 1),
            Leaf::Other => Ok(()),
        }
    }

    /// A list of integers, of floats or of strings is one value of the metadata.
    fn array(&mut self, items: &[Value]) -> Result<Option<MetadataArray>, Refusal> {
        fn all<T>(items: &[Value], pick: impl Fn(Value) -> Option<T>) -> Option<Vec<T>> {
            items.iter().copied().map(pick).collect()
        }
        if items.is_empty() {
            return Ok(None);
        }
        self.count(items.len(), 0)?;
        let pickle = self.pickle;
        if let Some(texts) = all(items, |item| pickle.text(item)) {
            self.count(0, texts.iter().map(|text| text.len()).sum())?;
            return Ok(Some(MetadataArray::String(texts.into_iter().map(Into::into).collect())));
        }
        let integers = all(items, |it| if let Value::Int(it) = it { Some(it) } else { None });
        let floats = || all(items, |it| if let Value::Float(it) = it { Some(it) } else { None });
        Ok(integers.map(MetadataArray::I64).or_else(|| floats().map(MetadataArray::F64)))
    }

    fn add_metadata(&mut self, value: MetadataValue) -> Result<(), Refusal> {
        self.count(0, self.name.len())?;
        self.check(Limit::MetadataEntries, self.header.metadata.len() as u64 + 1)?;
        self.header.metadata.insert(self.name.clone(), value);
        Ok(())
    }

    fn count(&mut self, visits: usize, bytes: usize) -> Result<(), Refusal> {
        self.visits += visits as u64;
        self.bytes += bytes as u64;
        self.check(Limit::Values, self.visits)?;
        self.check(Limit::HeaderBytes, self.bytes)
    }

    fn check(&self, limit: Limit, count: u64) -> Result<(), Refusal> {
        limit.check(count).map_err(|it: Defect| it.noting(format!("at {}", quoted(&self.name))))
    }
}

/// A key that is neither text nor an integer is spelled by its position, as in `#2`.
fn spell<D: Dialect>(pickle: &Pickle<D>, key: Value, position: usize, name: &mut String) {
    _ = match (key, pickle.text(key)) {
        (_, Some(text)) => name.write_str(text),
        (Value::Int(number), _) => write!(name, "{number}"),
        _ => write!(name, "#{position}"),
    };
}
