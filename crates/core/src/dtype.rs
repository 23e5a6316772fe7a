//! Element types.

use crate::{ByteSize, Error, ErrorKind};
use half::{bf16, f16};
use std::fmt;

macro_rules! dtypes {
    ($($variant:ident = $name:literal, $bits:literal, $doc:literal;)*) => {
        /// The type of a tensor's elements. These are the types of the safetensors format.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = $doc] $variant,)*
        }

        impl DType {
            /// Every type.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name as safetensors spells it.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The width of one element.
            pub const fn bits(self) -> usize {
                match self {
                    $(Self::$variant => $bits,)*
                }
            }
        }
    };
}

dtypes! {
    Bool = "BOOL", 8, "A byte that is 0 or 1.";
    U8 = "U8", 8, "[`u8`].";
    I8 = "I8", 8, "[`i8`].";
    U16 = "U16", 16, "[`u16`].";
    I16 = "I16", 16, "[`i16`].";
    U32 = "U32", 32, "[`u32`].";
    I32 = "I32", 32, "[`i32`].";
    U64 = "U64", 64, "[`u64`].";
    I64 = "I64", 64, "[`i64`].";
    F16 = "F16", 16, "IEEE half precision.";
    BF16 = "BF16", 16, "The upper half of an `f32`.";
    F32 = "F32", 32, "[`f32`].";
    F64 = "F64", 64, "[`f64`].";
    C64 = "C64", 64, "A complex number: two `f32`, the real part first.";
    F4 = "F4", 4, "A float with 2 exponent bits and 1 of mantissa, two to a byte.";
    F6E2M3 = "F6_E2M3", 6, "A float with 2 exponent bits and 3 of mantissa, four to 3 bytes.";
    F6E3M2 = "F6_E3M2", 6, "A float with 3 exponent bits and 2 of mantissa, four to 3 bytes.";
    F8E4M3 = "F8_E4M3", 8, "A float with 4 exponent bits and 3 of mantissa, and no infinity.";
    F8E5M2 = "F8_E5M2", 8, "A float with 5 exponent bits and 2 of mantissa.";
    F8E4M3Fnuz = "F8_E4M3FNUZ", 8, "Like `F8E4M3`, with one zero and a bias of 8.";
    F8E5M2Fnuz = "F8_E5M2FNUZ", 8, "Like `F8E5M2`, with one zero, no infinity and a bias of 16.";
    F8E8M0 = "F8_E8M0", 8, "A power of two, used as a block's scale.";
}

impl DType {
    /// The bytes that one element is aligned to: its width, rounded up to a byte.
    #[inline]
    pub const fn alignment(self) -> ByteSize {
        ByteSize::new(self.bits().div_ceil(8))
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl std::str::FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL.iter().find(|dtype| dtype.name().eq_ignore_ascii_case(name));
        found.copied().ok_or_else(|| {
            Error::new(ErrorKind::WrongType, format!("{name:?} is not an element type"))
        })
    }
}

/// A Rust type that a tensor can hold.
///
/// `bool` is not one, because a device can write any byte: view such a tensor as `u8`.
pub trait Element: bytemuck::Pod + PartialEq + fmt::Debug + Send + Sync + sealed::Sealed {
    /// The matching element type.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $rust {}

        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements! {
    u8 => U8, i8 => I8, u16 => U16, i16 => I16, u32 => U32, i32 => I32, u64 => U64, i64 => I64,
    f16 => F16, bf16 => BF16, f32 => F32, f64 => F64
}
