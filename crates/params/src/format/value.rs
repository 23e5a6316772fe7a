//! Metadata with its types.

use serde::Serialize;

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

impl MetadataValue {
    /// The text, if it is text.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// The number, if it is an integer of any width and is not negative.
    pub fn as_u64(&self) -> Option<u64> {
        self.as_integer()?.try_into().ok()
    }

    /// The number, if it is an integer of any width that fits.
    pub fn as_i64(&self) -> Option<i64> {
        self.as_integer()?.try_into().ok()
    }

    /// The number, if it is a float of either width.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::F32(value) => Some(value.into()),
            Self::F64(value) => Some(value),
            _ => None,
        }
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
