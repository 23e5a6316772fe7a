//! Keys: hashes of all that affects a compiler's result.

use crate::Includes;
use xxhash_rust::xxh3::xxh3_128;

/// A hash of a sequence of fields. Each field is hashed alone and then chained, so no two ways of
/// cutting the same bytes into fields give the same digest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Digest(pub(crate) u128);

impl Digest {
    pub(crate) fn with(self, field: impl AsRef<[u8]>) -> Self {
        self.chain(b'f', Self::of(field.as_ref()))
    }

    pub(crate) fn with_list(self, items: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.chain(b'l', items.into_iter().fold(Self::default(), Self::with))
    }

    pub(crate) fn with_digest(self, other: Self) -> Self {
        self.chain(b'd', other)
    }

    fn chain(self, tag: u8, next: Self) -> Self {
        Self::of(&[&self.0.to_le_bytes()[..], &[tag], &next.0.to_le_bytes()].concat())
    }

    /// The hash would else be compiled into each caller.
    #[inline(never)]
    fn of(bytes: &[u8]) -> Self {
        Self(xxh3_128(bytes))
    }
}

/// All that affects the result of one compile: the compiler, its version, the target, the options,
/// the source and its headers.
#[derive(Clone, Debug)]
pub struct Key<'a> {
    pub(crate) digest: Digest,
    pub(crate) includes: Vec<Includes<'a>>,
}

impl<'a> Key<'a> {
    /// Starts a key. `producer` names the compiler and the layout of its entries, so a caller that
    /// changes that layout changes this name.
    pub fn new(producer: &str) -> Self {
        Self { digest: Digest::default().with(producer), includes: Vec::new() }
    }

    /// Adds one value. The order of the values matters.
    #[must_use]
    pub fn field(mut self, value: impl AsRef<[u8]>) -> Self {
        self.digest = self.digest.with(value);
        self
    }

    /// Adds a list of values, such as the names of the templates to instantiate.
    #[must_use]
    pub fn list(mut self, values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.digest = self.digest.with_list(values);
        self
    }

    /// Adds all that `includes` was given, and the contents of every file that its source can
    /// reach. The files are looked at whenever the key is used.
    #[must_use]
    pub fn includes(mut self, includes: Includes<'a>) -> Self {
        self.digest = self.digest.with_digest(includes.digest());
        self.includes.push(includes);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn the_same_bytes_in_other_fields_make_another_key() {
        let key = || Key::new("a");
        let keys = [
            key(),
            Key::new("ab").field("c"),
            key().field(""),
            key().field("bc"),
            key().field("b").field("c"),
            key().field("c").field("b"),
            key().list([""; 0]),
            key().list([""]),
            key().list(["bc"]),
            key().list(["b", "c"]),
            key().list(["b"]).field("c"),
            key().list(["b"]).list(["c"]),
        ];
        let digests: HashSet<_> = keys.iter().map(|key| key.digest).collect();
        assert_eq!(digests.len(), keys.len());
    }
}
