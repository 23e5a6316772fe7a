//! What a kernel or an operation is given.

use crate::tensor::{ScalarSlot, Tensor, Value};
use gangway_core::{bf16, f16};

/// An argument of a kernel or an operation. Operations take only a tensor or a number.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Operand<'a> {
    /// A tensor.
    Tensor(&'a Tensor),
    /// A number.
    Value(Value),
    /// The fields of a struct, or the tensors of a table or of "also uses". A nested
    /// [`args!`](crate::args) makes one.
    List(&'a [Operand<'a>]),
    /// The tensors of a table or of "also uses".
    Tensors(&'a [Tensor]),
    /// All the bytes of a struct: the struct itself if it declares no field, or else the first
    /// operand of its list.
    Bytes(&'a [u8]),
}

impl Operand<'_> {
    /// What sort of operand it is, for an error.
    pub(super) fn sort(self) -> &'static str {
        match self {
            Self::Tensor(_) => "a tensor",
            Self::Value(_) => "a number",
            Self::List(_) | Self::Tensors(_) => "a list",
            Self::Bytes(_) => "bytes",
        }
    }
}

impl<'a> From<&'a Tensor> for Operand<'a> {
    #[inline]
    fn from(tensor: &'a Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

macro_rules! value_operands {
    ($($value:ty),*) => {$(
        impl From<$value> for Operand<'_> {
            #[inline]
            fn from(value: $value) -> Self {
                Self::Value(value.into())
            }
        }
    )*};
}

value_operands!(bool, u8, i8, u16, i16, u32, i32, u64, i64, usize, f16, bf16, f32, f64);
value_operands!(Value, &ScalarSlot);

macro_rules! slice_operands {
    ($($variant:ident($item:ty)),*) => {$(
        impl<'a> From<&'a [$item]> for Operand<'a> {
            fn from(items: &'a [$item]) -> Self {
                Self::$variant(items)
            }
        }

        impl<'a, const N: usize> From<&'a [$item; N]> for Operand<'a> {
            fn from(items: &'a [$item; N]) -> Self {
                Self::$variant(items)
            }
        }

        impl<'a> From<&'a Vec<$item>> for Operand<'a> {
            fn from(items: &'a Vec<$item>) -> Self {
                Self::$variant(items)
            }
        }
    )*};
}

slice_operands!(List(Operand<'a>), Tensors(Tensor), Bytes(u8));

/// The arguments of a [launch](crate::Stream::launch): any mix of `&Tensor`, numbers and
/// `&ScalarSlot`. A struct or a table is a nested `args!`, and a table can be a slice of tensors.
#[macro_export]
macro_rules! args {
    ($($operand:expr),* $(,)?) => {
        &[$($crate::Operand::from($operand)),*]
    };
}
