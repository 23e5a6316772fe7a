//! One parameter of a kernel's signature.

use crate::{Access, ByteSize, DType};

/// How a parameter is passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ParamKind {
    /// By value.
    Scalar,
    /// As a pointer to elements.
    Buffer(Access),
}

/// A named, typed parameter of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Param {
    name: String,
    kind: ParamKind,
    dtype: DType,
    alignment: ByteSize,
}

impl Param {
    fn new(name: impl Into<String>, kind: ParamKind, dtype: DType) -> Self {
        Self { name: name.into(), kind, dtype, alignment: dtype.alignment() }
    }

    /// A value.
    pub fn scalar(name: impl Into<String>, dtype: DType) -> Self {
        Self::new(name, ParamKind::Scalar, dtype)
    }

    /// A buffer that the kernel only reads.
    pub fn read(name: impl Into<String>, dtype: DType) -> Self {
        Self::new(name, ParamKind::Buffer(Access::Read), dtype)
    }

    /// A buffer that the kernel writes, without reading what it held before.
    pub fn write(name: impl Into<String>, dtype: DType) -> Self {
        Self::new(name, ParamKind::Buffer(Access::Write), dtype)
    }

    /// A buffer that the kernel reads and writes.
    pub fn read_write(name: impl Into<String>, dtype: DType) -> Self {
        Self::new(name, ParamKind::Buffer(Access::ReadWrite), dtype)
    }

    /// Requires more alignment of a buffer than its elements do, as vector loads need. Launches
    /// and replacements that break it are refused.
    #[must_use]
    pub fn aligned(self, alignment: ByteSize) -> Self {
        Self { alignment: alignment.max(self.alignment), ..self }
    }

    /// The name that bodies and errors use.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How it is passed.
    pub fn kind(&self) -> ParamKind {
        self.kind
    }

    /// The type of the value, or of the buffer's elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// What a buffer's start is aligned to.
    pub fn alignment(&self) -> ByteSize {
        self.alignment
    }
}
