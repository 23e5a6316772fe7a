//! Taking an opcode's modifiers one by one.

use crate::types::{Space, Type};
use smallvec::SmallVec;

/// An opcode, with the modifiers that nothing has taken yet. An instruction that is left with any
/// is refused, so that no modifier is ever ignored by accident.
pub(crate) struct Opcode<'a> {
    pub(crate) name: &'a str,
    modifiers: SmallVec<[&'a str; 8]>,
}

impl<'a> Opcode<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        let mut parts = text.split('.');
        Self { name: parts.next().unwrap_or_default(), modifiers: parts.collect() }
    }

    /// Takes the first modifier that `read` understands.
    pub(crate) fn take_with<T>(&mut self, read: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let mut modifiers = self.modifiers.iter().enumerate();
        let (index, value) = modifiers.find_map(|(index, word)| Some((index, read(word)?)))?;
        self.modifiers.remove(index);
        Some(value)
    }

    pub(crate) fn one_of(&mut self, words: &[&str]) -> Option<&'a str> {
        self.take_with(|word| words.contains(&word).then_some(word))
    }

    pub(crate) fn flag(&mut self, word: &str) -> bool {
        self.one_of(&[word]).is_some()
    }

    pub(crate) fn ty(&mut self) -> Option<Type> {
        self.take_with(Type::named)
    }

    pub(crate) fn space(&mut self) -> Option<Space> {
        self.take_with(Space::named)
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.modifiers.is_empty()
    }
}
