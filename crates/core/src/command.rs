//! The work that a stream runs.

use crate::kernel::{ArgExtras, LaunchConfig};
use crate::{
    Access, BlockCopy, Capabilities, Capability, KernelHandle, PitchedCopy, Region, Scalar,
};
use std::fmt;
use std::panic::Location;

/// One piece of work. Its regions may be device, pinned or registered memory, in any mix.
///
/// A backend answers a variant that it does not know with [`Error::unsupported`](crate::Error::unsupported).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Command<'a> {
    /// Copies bytes. The regions are equally long and do not overlap, but they can be in one
    /// allocation and have any alignment.
    Copy {
        /// What is written.
        to: Region,
        /// What is read.
        from: Region,
    },
    /// Repeats a pattern. The region's address and length are multiples of the pattern's width.
    Fill {
        /// What is written.
        to: Region,
        /// What it is filled with.
        pattern: Pattern,
    },
    /// Runs a kernel.
    Launch(Launch<'a>),
    /// Makes several copies, in any order. Each pair is what is written and what is read, as in
    /// [`Copy`](Self::Copy), and nothing that one writes is touched by another. No graph holds one.
    ///
    /// It may run on the compute units, so the runtime sends large copies this way only while the
    /// context has no other work.
    ///
    /// Goes with [`Capability::BatchedCopies`](crate::Capability::BatchedCopies).
    CopyMany(&'a [(Region, Region)]),
    /// Copies scattered blocks. It can be of any size, run beside other work, and be in a graph.
    ///
    /// Goes with [`Capability::BlockCopies`].
    CopyBlocks(BlockCopy<'a>),
    /// Copies rows that lie apart. It can be of any size, run beside other work, and be in a graph.
    ///
    /// Goes with [`Capability::PitchedCopies`].
    CopyPitched(PitchedCopy),
}

impl Command<'_> {
    /// What a device needs in order to run it, besides any kernel that it names.
    pub fn needs(&self) -> Capabilities {
        let only = |capability| Capabilities::NONE.with(capability);
        match self {
            Self::Copy { .. } => Capabilities::NONE,
            Self::Fill { .. } => only(Capability::Fill),
            Self::Launch(launch) if launch.untouched.is_empty() => launch.config.needs(),
            Self::Launch(launch) => launch.config.needs().with(Capability::UntouchedRanges),
            Self::CopyMany(_) => only(Capability::BatchedCopies),
            Self::CopyBlocks(_) => only(Capability::BlockCopies),
            Self::CopyPitched(_) => only(Capability::PitchedCopies),
        }
    }

    /// Calls `visit` with each region that the command touches. Each block or row of a copy is a
    /// region of its own. A launch's buffers are whole, whatever it leaves
    /// [untouched](Launch::untouched).
    pub fn for_each_region(&self, mut visit: impl FnMut(Region, Access)) {
        let mut visit_pair = |(to, from)| {
            visit(to, Access::Write);
            visit(from, Access::Read);
        };
        match *self {
            Self::Copy { to, from } => visit_pair((to, from)),
            Self::CopyMany(pairs) => pairs.iter().copied().for_each(visit_pair),
            Self::CopyPitched(copy) => copy.pairs().for_each(visit_pair),
            Self::CopyBlocks(copy) => {
                copy.pairs().for_each(visit_pair);
                if !copy.moves.is_empty() {
                    visit(copy.table.part(0, copy.table_bytes().len()), Access::Read);
                }
            }
            Self::Fill { to, .. } => visit(to, Access::Write),
            Self::Launch(launch) => {
                for arg in launch.args {
                    if let Arg::Buffer { region, access } = *arg {
                        visit(region, access);
                    }
                }
            }
        }
    }
}

/// The value that a fill repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pattern {
    /// One byte.
    U8(u8),
    /// Two bytes.
    U16(u16),
    /// Four bytes.
    U32(u32),
    /// Eight bytes.
    U64(u64),
}

impl Pattern {
    /// The pattern's bytes.
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::U8(value) => bytemuck::bytes_of(value),
            Self::U16(value) => bytemuck::bytes_of(value),
            Self::U32(value) => bytemuck::bytes_of(value),
            Self::U64(value) => bytemuck::bytes_of(value),
        }
    }
}

/// A kernel and what it is run with.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Launch<'a> {
    /// The kernel.
    pub kernel: KernelHandle,
    /// A grid that is not empty and keeps to the device's [`Limits`](crate::Limits). Only that of
    /// a [resizable](crate::Node::is_resizable) node can be empty.
    pub config: LaunchConfig,
    /// One argument for each of the kernel's parameters, of its type and alignment. A struct, a
    /// list of buffers and a module's variables add [more](crate::kernel::Signature).
    pub args: &'a [Arg],
    /// Present unless the kernel's signature is [plain](crate::kernel::Signature::is_plain).
    pub extras: Option<&'a ArgExtras>,
    /// Bytes that the kernel neither reads nor writes, through any argument. Other work and the
    /// host can use them meanwhile. The regions come in any order, can overlap, and need not lie in
    /// a buffer of the launch.
    ///
    /// Goes with [`Capability::UntouchedRanges`].
    pub untouched: &'a [Region],
}

impl<'a> Launch<'a> {
    /// Gathers the parts of a launch.
    pub const fn new(kernel: KernelHandle, config: LaunchConfig, args: &'a [Arg]) -> Self {
        Self { kernel, config, args, extras: None, untouched: &[] }
    }

    /// This launch, with what its structs and lists of buffers need.
    #[must_use]
    pub const fn with_extras(self, extras: Option<&'a ArgExtras>) -> Self {
        Self { extras, ..self }
    }

    /// This launch, with the promise that it leaves these bytes [untouched](Self::untouched).
    #[must_use]
    pub const fn with_untouched(self, untouched: &'a [Region]) -> Self {
        Self { untouched, ..self }
    }
}

/// One argument of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arg {
    /// A value.
    Scalar(Scalar),
    /// A pointer to the start of a region. Two buffers of one launch can overlap.
    Buffer {
        /// The bytes that the kernel may touch.
        region: Region,
        /// What it does to them.
        access: Access,
    },
    /// A buffer with no elements: a null pointer.
    EmptyBuffer,
}

/// The line of the user's program that asked for something. Only reports use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Origin(&'static Location<'static>);

impl Origin {
    /// The calling line, looking through `#[track_caller]` functions.
    #[track_caller]
    #[inline]
    pub const fn caller() -> Self {
        Self(Location::caller())
    }

    /// The file, line and column.
    pub const fn location(self) -> &'static Location<'static> {
        self.0
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0.file(), self.0.line())
    }
}
