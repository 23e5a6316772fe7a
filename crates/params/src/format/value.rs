//! Metadata with its types.

use gangway_core::{Error, ErrorKind, Result};
use serde::Serialize;
use std::fmt::Display;

macro_rules! metadata_types {
    ($($variant:ident($rust:ty): $doc:literal;)*) => {
        /// One value of a checkpoint's metadata. It serializes as the plain value, with no tag.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        #[non_exhaustive]
        pub enum MetadataValue {
            $(#[doc = $doc] $variant($rust),)*
        }

        /// Values of one type, such as a vocabulary.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        #[non_exhaustive]
        pub enum MetadataArray {
            $(#[doc = $doc] $variant(Vec<$rust>),)*
        }

        impl MetadataValue {
            /// The name of its variant.
            pub fn type_name(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => stringify!($variant),)*
                }
            }
        }

        impl MetadataArray {
            /// The name of its variant, which is the type of its elements.
            pub fn type_name(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => stringify!($variant),)*
                }
            }

            /// How many elements it has.
            pub fn len(&self) -> usize {
                match self {
                    $(Self::$variant(values) => values.len(),)*
                }
            }

            /// A copy of the element at `index`.
            pub fn get(&self, index: usize) -> Option<MetadataValue> {
                match self {
                    $(Self::$variant(values) => values.get(index).cloned().map(Into::into),)*
                }
            }
        }

        $(
            impl From<$rust> for MetadataValue {
                fn from(value: $rust) -> Self {
                    Self::$variant(value)
                }
            }

            impl From<Vec<$rust>> for MetadataArray {
                fn from(values: Vec<$rust>) -> Self {
                    Self::$variant(values)
                }
            }

            /// From an array of exactly this type.
            impl<'a> TryFrom<&'a MetadataValue> for &'a [$rust] {
                type Error = Error;

                #[inline]
                fn try_from(value: &'a MetadataValue) -> Result<Self> {
                    match value {
                        MetadataValue::Array(MetadataArray::$variant(values)) => Ok(values),
                        _ => Err(value.is_not(concat!("[", stringify!($variant), "]"))),
                    }
                }
            }
        )*
    };
}

metadata_types! {
    Bool(bool): "[`bool`].";
    U8(u8): "[`u8`].";
    I8(i8): "[`i8`].";
    U16(u16): "[`u16`].";
    I16(i16): "[`i16`].";
    U32(u32): "[`u32`].";
    I32(i32): "[`i32`].";
    U64(u64): "[`u64`].";
    I64(i64): "[`i64`].";
    F32(f32): "[`f32`].";
    F64(f64): "[`f64`].";
    String(String): "Text.";
    Bytes(Vec<u8>): "A string that is not UTF-8. One such string makes its whole array `Bytes`.";
    Array(MetadataArray): "An array.";
}

macro_rules! integers {
    ($($rust:ty),*) => {$(
        /// From an integer of any width that fits.
        impl TryFrom<&MetadataValue> for $rust {
            type Error = Error;

            #[inline]
            fn try_from(value: &MetadataValue) -> Result<Self> {
                let number = value.as_integer().ok_or_else(|| value.is_not("an integer"))?;
                number.try_into().map_err(|_| does_not_fit(&number, stringify!($rust)))
            }
        }
    )*};
}

integers!(u8, i8, u16, i16, u32, i32, u64, i64, usize);

/// From a float of either width.
impl TryFrom<&MetadataValue> for f64 {
    type Error = Error;

    fn try_from(value: &MetadataValue) -> Result<Self> {
        match *value {
            MetadataValue::F32(number) => Ok(number.into()),
            MetadataValue::F64(number) => Ok(number),
            _ => Err(value.is_not("a float")),
        }
    }
}

/// From a float of either width, rounded to nearest. A finite value must stay finite.
impl TryFrom<&MetadataValue> for f32 {
    type Error = Error;

    fn try_from(value: &MetadataValue) -> Result<Self> {
        let wide = f64::try_from(value)?;
        match wide as f32 {
            narrow if narrow.is_finite() == wide.is_finite() => Ok(narrow),
            _ => Err(does_not_fit(&format_args!("{wide:e}"), "f32")),
        }
    }
}

impl TryFrom<&MetadataValue> for bool {
    type Error = Error;

    fn try_from(value: &MetadataValue) -> Result<Self> {
        if let MetadataValue::Bool(truth) = *value { Ok(truth) } else { Err(value.is_not("Bool")) }
    }
}

impl<'a> TryFrom<&'a MetadataValue> for &'a str {
    type Error = Error;

    fn try_from(value: &'a MetadataValue) -> Result<Self> {
        value.as_str().ok_or_else(|| value.is_not("String"))
    }
}

fn does_not_fit(number: &dyn Display, wanted: &str) -> Error {
    Error::new(ErrorKind::OutOfRange, format!("it is {number}, which does not fit in {wanted}"))
}

impl MetadataValue {
    pub(crate) fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    fn is_not(&self, wanted: &str) -> Error {
        let message = match self {
            Self::Array(array) => format!("it is [{}], and not {wanted}", array.type_name()),
            _ => format!("it is {}, and not {wanted}", self.type_name()),
        };
        Error::new(ErrorKind::WrongType, message)
    }

    fn as_integer(&self) -> Option<i128> {
        Some(match *self {
            Self::U8(value) => value.into(),
            Self::I8(value) => value.into(),
            Self::U16(value) => value.into(),
            Self::I16(value) => value.into(),
            Self::U32(value) => value.into(),
            Self::I32(value) => value.into(),
            Self::U64(value) => value.into(),
            Self::I64(value) => value.into(),
            _ => return None,
        })
    }
}

impl MetadataArray {
    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
