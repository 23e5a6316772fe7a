//! Reaching the tensors inside arguments of any shape.

use super::Tensor;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt;
use std::hash::{Hash, Hasher};

/// A value that holds tensors at any depth, beside other things.
///
/// It is implemented for tensors, numbers, strings, tuples, arrays, `Vec`, `Option`, `Box` and
/// maps. For a struct, use [`nested!`](crate::nested).
pub trait Nested {
    /// Shows `visitor` every tensor and every other part, in the same order each time.
    fn visit(&mut self, visitor: &mut Visitor<'_>);
}

/// Implements [`Nested`] for a struct by naming its fields. Leaving one out does not compile.
///
/// ```
/// # use gangway_runtime::{Tensor, nested};
/// struct Batch {
///     images: Tensor,
///     labels: Option<Tensor>,
///     epoch: u32,
/// }
/// nested!(Batch { images, labels, epoch });
/// ```
#[macro_export]
macro_rules! nested {
    ($name:ty { $($field:ident),* $(,)? }) => {
        impl $crate::Nested for $name {
            fn visit(&mut self, visitor: &mut $crate::Visitor<'_>) {
                let Self { $($field),* } = self;
                $($crate::Nested::visit($field, visitor);)*
            }
        }
    };
}

/// What [`Nested::visit`] reports to.
pub struct Visitor<'a> {
    on_tensor: &'a mut dyn FnMut(&mut Tensor),
    signature: Option<&'a mut Signature>,
}

impl<'a> Visitor<'a> {
    /// One that ignores all but tensors.
    pub(crate) fn of_tensors(on_tensor: &'a mut dyn FnMut(&mut Tensor)) -> Self {
        Self { on_tensor, signature: None }
    }

    /// Reports a tensor, which may be exchanged for another.
    #[inline]
    pub fn tensor(&mut self, tensor: &mut Tensor) {
        if self.signature.is_some() {
            self.describe(tensor);
        }
        (self.on_tensor)(tensor);
    }

    fn describe(&mut self, tensor: &Tensor) {
        self.constant(&(tensor.dtype(), tensor.shape(), tensor.place(), tensor.needs_gradient()));
    }

    /// Reports anything else: a number, a length, an enum's variant. A
    /// [graphed function](crate::Graphed) captures anew for each value of it.
    pub fn constant(&mut self, value: &(impl Hash + ?Sized)) {
        if let Some(signature) = &mut self.signature {
            value.hash(*signature);
        }
    }
}

impl fmt::Debug for Visitor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Visitor").finish_non_exhaustive()
    }
}

/// All of a value but its tensors' contents. It keeps every byte hashed, so it cannot collide.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Signature(Vec<u8>);

impl Signature {
    pub(crate) fn of(value: &mut (impl Nested + ?Sized)) -> Self {
        let mut signature = Self::default();
        value.visit(&mut Visitor { on_tensor: &mut |_| {}, signature: Some(&mut signature) });
        signature
    }
}

impl Hasher for Signature {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, &self.0)
    }
}

pub(crate) fn for_each_tensor(
    value: &mut (impl Nested + ?Sized),
    mut visit: impl FnMut(&mut Tensor),
) {
    value.visit(&mut Visitor::of_tensors(&mut visit));
}

pub(crate) fn tensors_of(value: &mut (impl Nested + ?Sized)) -> Vec<Tensor> {
    let mut tensors = Vec::new();
    for_each_tensor(value, |tensor| tensors.push(tensor.clone()));
    tensors
}

macro_rules! nest {
    ($([$($generics:tt)*] $type:ty: |$value:ident, $visitor:ident| $body:expr;)*) => {$(
        impl<$($generics)*> Nested for $type {
            fn visit(&mut self, $visitor: &mut Visitor<'_>) {
                let $value = self;
                $body
            }
        }
    )*};
}

macro_rules! constants {
    ($($type:ty),*) => { nest!($([] $type: |value, visitor| visitor.constant(value);)*); };
}

macro_rules! floats {
    ($($type:ty),*) => { nest!($([] $type: |value, visitor| visitor.constant(&value.to_bits());)*); };
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: Nested, $($rest: Nested),*> Nested for ($first, $($rest,)*) {
            #[expect(non_snake_case, reason = "each element is named after its type")]
            fn visit(&mut self, visitor: &mut Visitor<'_>) {
                let ($first, $($rest,)*) = self;
                $first.visit(visitor);
                $($rest.visit(visitor);)*
            }
        }
        tuples!($($rest)*);
    };
}

constants!((), bool, char, u8, i8, u16, i16, u32, i32, u64, i64, usize, isize, String, &str);
constants!(gangway_core::DType, super::Shape);
floats!(gangway_core::f16, gangway_core::bf16, f32, f64);
tuples!(A B C D E F G H I J K L);

nest! {
    [] Tensor: |tensor, visitor| visitor.tensor(tensor);
    [T: Nested + ?Sized] &mut T: |value, visitor| (**value).visit(visitor);
    [T: Nested + ?Sized] Box<T>: |value, visitor| (**value).visit(visitor);
    [T: Nested] Option<T>: |value, visitor| visit_each(value.iter_mut(), visitor);
    [T: Nested] [T]: |values, visitor| visit_each(values.iter_mut(), visitor);
    [T: Nested, const N: usize] [T; N]: |values, visitor| visit_each(values.iter_mut(), visitor);
    [T: Nested] Vec<T>: |values, visitor| visit_each(values.iter_mut(), visitor);
    [T: Nested] VecDeque<T>: |values, visitor| visit_each(values.iter_mut(), visitor);
    [K: Hash + Ord, T: Nested] BTreeMap<K, T>: |map, visitor| visit_entries(map, visitor);
    [K: Hash + Ord, T: Nested, S] HashMap<K, T, S>: |map, visitor| visit_entries(map, visitor);
}

fn visit_each<'a, T: Nested + 'a>(
    values: impl ExactSizeIterator<Item = &'a mut T>,
    visitor: &mut Visitor<'_>,
) {
    visitor.constant(&values.len());
    values.for_each(|value| value.visit(visitor));
}

/// Goes in the keys' order, so that equal maps look alike whatever their hashers.
fn visit_entries<'a, K: Hash + Ord + 'a, T: Nested + 'a>(
    map: impl IntoIterator<Item = (&'a K, &'a mut T)>,
    visitor: &mut Visitor<'_>,
) {
    let mut entries: Vec<_> = map.into_iter().collect();
    entries.sort_unstable_by_key(|entry| entry.0);
    visitor.constant(&entries.len());
    for (key, value) in entries {
        visitor.constant(key);
        value.visit(visitor);
    }
}
