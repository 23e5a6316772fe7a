//! What the checks find, and how it reads.

use std::fmt;

/// The sort of bug that a [`Finding`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FindingKind {
    /// An access lies outside its view or variable, or outside all memory.
    OutOfBounds,
    /// An address is not a multiple of the size of the access.
    Misaligned,
    /// A read-only view, a `.const` variable or a kernel's parameter is written.
    ReadOnly,
    /// A value is used that came from memory which was never written.
    NeverWritten,
    /// Two threads use the same bytes in no set order, and at least one writes them.
    Race,
    /// A barrier or a warp function is not reached by all of its threads.
    Divergence,
    /// A thread ran `trap`, or did something else that a GPU traps on.
    Trap,
    /// An `assert` failed.
    Assert,
    /// The kernel did not end within its [budget](crate::Launch::budget).
    Budget,
}

impl fmt::Display for FindingKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::OutOfBounds => "access out of bounds",
            Self::Misaligned => "misaligned access",
            Self::ReadOnly => "write to read-only memory",
            Self::NeverWritten => "use of memory never written",
            Self::Race => "data race",
            Self::Divergence => "divergent synchronisation",
            Self::Trap => "trap",
            Self::Assert => "assertion failed",
            Self::Budget => "instruction budget spent",
        })
    }
}

/// A line of the source that the PTX was compiled from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceLine {
    /// The name in the `.file` directive.
    pub file: String,
    /// The line, from 1.
    pub line: u32,
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// Where an instruction came from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The line of the PTX, from 1.
    pub ptx_line: u32,
    /// The source line, if the PTX has line information. For code inlined from another file, it
    /// is the call in the function's own file.
    pub source: Option<SourceLine>,
    /// The line within that other file.
    pub inlined: Option<SourceLine>,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.source, &self.inlined) {
            (Some(source), Some(inlined)) => write!(f, "{source} (inlined from {inlined})"),
            (Some(source), None) => source.fmt(f),
            (None, _) => write!(f, "PTX line {}", self.ptx_line),
        }
    }
}

/// What a thread was doing at a [`Site`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Action {
    /// Reading memory.
    Read,
    /// Writing memory.
    Write,
    /// Reading and writing memory atomically.
    Atomic,
    /// Waiting at a barrier or a warp function.
    Wait,
    /// Running any other instruction.
    Run,
}

/// One thread at one instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Site {
    /// What it did.
    pub action: Action,
    /// The instruction.
    pub location: Location,
    /// Its `blockIdx`.
    pub block: [u32; 3],
    /// Its `threadIdx`.
    pub thread: [u32; 3],
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let action = match self.action {
            Action::Read => "read at",
            Action::Write => "written at",
            Action::Atomic => "updated atomically at",
            Action::Wait => "waiting at",
            Action::Run => "at",
        };
        let ([x, y, z], [i, j, k]) = (self.thread, self.block);
        write!(f, "{action} {} by thread ({x}, {y}, {z}) of block ({i}, {j}, {k})", self.location)
    }
}

/// What holds the bytes of a [`Place`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Owner {
    /// The view that [`Memory::add_view`](crate::Memory::add_view) gave this identifier.
    View(crate::ViewId),
    /// The variable at this index of [`Module::variables`](crate::Module::variables).
    Variable(usize),
    /// A shared variable, or dynamic shared memory.
    Shared,
    /// A local variable. Compilers merge a function's arrays into one, the `__local_depot`.
    Local,
    /// The kernel's parameters.
    Parameters,
    /// The workspace of a cooperative launch.
    Workspace,
    /// A buffer of a [`Lender`](crate::Lender), which [`Place::address`] tells.
    Lent,
    /// Nothing: the host can tell from [`Place::address`] whether the memory was freed.
    Unmapped,
}

/// The bytes that a finding is about.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// What holds them, or what the pointer was derived from.
    pub owner: Owner,
    /// The owner's name.
    pub name: String,
    /// The owner's length in bytes.
    pub len: u64,
    /// The size of the owner's elements in bytes.
    pub element_size: u64,
    /// The first byte, counted from the owner's start. It is negative before the start.
    pub offset: i64,
    /// How many bytes were accessed.
    pub size: u64,
    /// The generic address of the first byte, which for global memory is the device address.
    pub address: u64,
}

impl Place {
    /// The index of the element that holds the first byte.
    pub fn element(&self) -> i64 {
        self.offset.checked_div_euclid(self.element_size as i64).unwrap_or(self.offset)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, len, offset, size, address, element_size, .. } = self;
        let space = match self.owner {
            Owner::Unmapped => return write!(f, "{size} bytes at {address:#x}, in no buffer"),
            Owner::Shared => "shared ",
            Owner::Local => "local ",
            _ => "",
        };
        if *element_size > 1 {
            let count = len / element_size;
            write!(f, "element {} of {space}`{name}`, which has {count}", self.element())
        } else {
            let end = offset.saturating_add_unsigned(*size);
            write!(f, "bytes {offset}..{end} of {space}`{name}`, which has {len}")
        }
    }
}

/// A bug in a kernel. The launch stops at the first one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The sort of bug.
    pub kind: FindingKind,
    /// The kernel's name.
    pub kernel: String,
    /// The thread and instruction at fault. For an unwritten value, it is the read.
    pub site: Site,
    /// The earlier side of a race, the use of an unwritten value, or a thread that a barrier lacks.
    pub other: Option<Site>,
    /// The memory concerned, if any.
    pub place: Option<Place>,
    /// What the other fields do not say. It may be empty.
    pub detail: String,
    /// What the kernel had printed.
    pub output: String,
}

impl Finding {
    pub(crate) fn at(mut self, place: Place) -> Self {
        self.place = Some(place);
        self
    }

    pub(crate) fn and(mut self, other: Site) -> Self {
        self.other = Some(other);
        self
    }

    pub(crate) fn because(mut self, detail: impl Into<String>) -> Self {
        self.detail = detail.into();
        self
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in kernel `{}`", self.kind, self.kernel)?;
        if let Some(place) = &self.place {
            write!(f, ": {place}")?;
        }
        write!(f, "\n  {}", self.site)?;
        if let Some(other) = &self.other {
            let link = if self.kind == FindingKind::NeverWritten { "and used" } else { "and" };
            write!(f, "\n  {link} {other}")?;
        }
        if !self.detail.is_empty() {
            write!(f, "\n  {}", self.detail)?;
        }
        Ok(())
    }
}

impl std::error::Error for Finding {}
