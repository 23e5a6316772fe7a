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
    /// As a struct, by value.
    ///
    /// Goes with [`Capability::StructArguments`](crate::Capability::StructArguments).
    Struct,
    /// As a pointer to an array of pointers to elements. The access is to the elements.
    ///
    /// Goes with [`Capability::IndirectBuffers`](crate::Capability::IndirectBuffers).
    Table(Access),
    /// Not at all: the kernel finds these buffers by addresses that it has from elsewhere.
    ///
    /// Goes with [`Capability::IndirectBuffers`](crate::Capability::IndirectBuffers).
    AlsoUsed(Access),
}

impl ParamKind {
    /// What the kernel does to the buffers that a parameter of this kind names.
    pub const fn access(self) -> Option<Access> {
        match self {
            Self::Buffer(access) | Self::Table(access) | Self::AlsoUsed(access) => Some(access),
            Self::Scalar | Self::Struct => None,
        }
    }

    /// Whether a launch gives it any number of buffers.
    pub const fn is_list(self) -> bool {
        matches!(self, Self::Table(_) | Self::AlsoUsed(_))
    }
}

/// A named, typed parameter of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Param {
    name: String,
    kind: ParamKind,
    dtype: DType,
    alignment: ByteSize,
    layout: Option<Box<StructLayout>>,
}

impl Param {
    fn new(name: impl Into<String>, kind: ParamKind, dtype: DType) -> Self {
        Self { name: name.into(), kind, dtype, alignment: dtype.alignment(), layout: None }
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

    /// A struct that is passed by value. A launch gives it a list with one operand for each field,
    /// which the struct's own bytes can precede. Bytes that are not given are zero.
    pub fn structure(name: impl Into<String>, layout: StructLayout) -> Self {
        let (alignment, layout) = (layout.alignment, Some(Box::new(layout)));
        Self { alignment, layout, ..Self::new(name, ParamKind::Struct, DType::U8) }
    }

    /// A pointer to an array of pointers, such as a `const float* const*`. A launch gives it any
    /// number of tensors, and the runtime builds the array. The kernel does not write the array.
    pub fn table(name: impl Into<String>, dtype: DType, access: Access) -> Self {
        Self::new(name, ParamKind::Table(access), dtype)
    }

    /// Any number of tensors that the kernel is not passed, and finds by addresses that the runtime
    /// cannot change, as in a TMA descriptor. They are ordered and kept alive like its buffers, and
    /// a graph refuses to replace them.
    pub fn also_uses(name: impl Into<String>, dtype: DType, access: Access) -> Self {
        Self::new(name, ParamKind::AlsoUsed(access), dtype)
    }

    /// Requires more alignment of a buffer than its elements do, as vector loads need. Launches
    /// and replacements that break it are refused. For a struct it is the struct's own alignment.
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

    /// The type of the value, or of the buffers' elements. A struct's is `U8`.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// What a buffer's start is aligned to.
    pub fn alignment(&self) -> ByteSize {
        self.alignment
    }

    /// A struct's fields, in the order that they were declared. Other parameters have none.
    pub fn fields(&self) -> &[Field] {
        self.layout.as_ref().map_or(&[], |layout| &layout.fields)
    }

    /// The bytes that the kernel is passed for it, as C's `sizeof` counts them.
    pub fn passed_size(&self) -> ByteSize {
        match (&self.layout, self.kind) {
            (Some(layout), _) => round_up(layout.size, self.alignment),
            (_, ParamKind::AlsoUsed(_)) => ByteSize::ZERO,
            _ => self.passed_alignment(),
        }
    }

    /// What those bytes are aligned to.
    pub(super) fn passed_alignment(&self) -> ByteSize {
        match self.kind {
            ParamKind::Scalar => self.dtype.alignment(),
            ParamKind::Struct => self.alignment,
            ParamKind::Buffer(_) | ParamKind::Table(_) => ByteSize::new(8),
            ParamKind::AlsoUsed(_) => ByteSize::new(1),
        }
    }

    /// This field, named as a member of the struct `owner`.
    pub(super) fn member_of(&self, owner: &Self) -> Self {
        Self { name: format!("{}.{}", owner.name, self.name), ..self.clone() }
    }
}

/// A size that overflows stays at the largest, which is over every limit.
pub(super) fn round_up(size: ByteSize, alignment: ByteSize) -> ByteSize {
    size.get().checked_next_multiple_of(alignment.get()).map_or(ByteSize::MAX, ByteSize::new)
}

/// The size of a struct, and the fields of it that the runtime fills in: scalars, buffers and
/// tables. A field of a nested struct or an array is declared by itself, at its offset.
///
/// ```
/// use gangway_core::kernel::{Param, StructLayout};
/// use gangway_core::{ByteSize, DType};
///
/// // struct Args { int n; const float* x; };
/// let (n, x) = (Param::scalar("n", DType::I32), Param::read("x", DType::F32));
/// let whole = StructLayout::new([n.clone(), x.clone()]);
/// let by_hand = StructLayout::opaque(ByteSize::new(16), ByteSize::new(8))
///     .field(ByteSize::ZERO, n)
///     .field(ByteSize::new(8), x);
/// assert_eq!(whole, by_hand);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StructLayout {
    size: ByteSize,
    alignment: ByteSize,
    fields: Vec<Field>,
}

/// A field of a [`StructLayout`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Field {
    /// How far into the struct it starts.
    pub offset: ByteSize,
    /// Its name and type.
    pub param: Param,
}

impl StructLayout {
    /// A struct of just these fields, laid out as C does.
    pub fn new(fields: impl IntoIterator<Item = Param>) -> Self {
        let mut layout = Self::opaque(ByteSize::ZERO, ByteSize::new(1));
        for param in fields {
            let offset = round_up(layout.size, param.passed_alignment());
            layout.size = ByteSize::new(offset.get().saturating_add(param.passed_size().get()));
            layout.alignment = layout.alignment.max(param.passed_alignment());
            layout.fields.push(Field { offset, param });
        }
        Self { size: round_up(layout.size, layout.alignment), ..layout }
    }

    /// A struct with no field declared yet.
    pub const fn opaque(size: ByteSize, alignment: ByteSize) -> Self {
        Self { size, alignment, fields: Vec::new() }
    }

    /// A struct with the size and alignment of the `#[repr(C)]` type `T`, and no field declared yet.
    pub const fn of<T>() -> Self {
        Self::opaque(ByteSize::new(size_of::<T>()), ByteSize::new(align_of::<T>()))
    }

    /// Declares a field. [`offset_of!`](std::mem::offset_of) gives the offset in a Rust type.
    #[must_use]
    pub fn field(mut self, offset: ByteSize, param: Param) -> Self {
        self.fields.push(Field { offset, param });
        self
    }
}
