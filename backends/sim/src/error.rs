//! What the simulator finds, and how it says so.

use gangway_core::{Error, ErrorKind};
use std::fmt;

/// The sort of fault that a [`Finding`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FindingKind {
    /// Two pieces of work, or two threads of a kernel, use the same bytes in no set order, and at least one writes them.
    Race,
    /// The host and some work use the same bytes in no set order, and at least one writes them.
    HostRace,
    /// Memory is used after it was released, or freed while work still uses it.
    UseAfterFree,
    /// Memory is read that was never written. It is only a warning when the host does it.
    NeverWritten,
    /// An access lies outside its buffer.
    OutOfBounds,
    /// Memory is written that was declared or registered as read-only.
    ReadOnly,
    /// A host address is given where a device address belongs.
    HostAddress,
    /// A kernel trapped or failed an `assert`, or its Rust body returned an error or panicked.
    KernelFailed,
    /// A backend method was called against its contract in some other way.
    Contract,
    /// Something was never released.
    Leak,
    /// The host reads write-combined memory, which is very slow. It is a warning.
    WriteCombinedRead,
    /// A kernel accesses memory at an address that is not a multiple of the access's size.
    Misaligned,
    /// A barrier or a warp function is not reached by all of its threads.
    Divergence,
    /// A kernel did not end within its [budget](crate::InstructionBudget).
    NeverEnds,
    /// A kernel's real body and its Rust body [give different results](crate::Bodies::Compare).
    Mismatch,
    /// Work touches a page of a [reservation](gangway_core::Allocator::reserve) that was not
    /// committed when the work was submitted.
    Uncommitted,
    /// A kernel touches bytes that its launch promised to leave
    /// [untouched](gangway_core::Launch::untouched).
    Untouched,
}

impl fmt::Display for FindingKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Race => "data race",
            Self::HostRace => "data race with the host",
            Self::UseAfterFree => "use after free",
            Self::NeverWritten => "read of memory never written",
            Self::OutOfBounds => "access out of bounds",
            Self::ReadOnly => "write to read-only memory",
            Self::HostAddress => "host address used as a device address",
            Self::KernelFailed => "kernel failed",
            Self::Contract => "backend contract broken",
            Self::Leak => "leak",
            Self::WriteCombinedRead => "read of write-combined memory",
            Self::Misaligned => "misaligned access",
            Self::Divergence => "threads do not meet",
            Self::NeverEnds => "kernel never ends",
            Self::Mismatch => "the two bodies disagree",
            Self::Uncommitted => "use of uncommitted memory",
            Self::Untouched => "use of bytes that were to stay untouched",
        })
    }
}

/// One fault or warning. Its text names the buffer, the bytes, the operations and their source
/// lines. It is the [detail](Error::detail) of the error that reports it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind}: {text}")]
pub struct Finding {
    kind: FindingKind,
    text: String,
    /// An address that a kernel used and that is in none of its buffers. Only the device's state
    /// can tell what is there, and a kernel runs without that.
    stray_address: Option<u64>,
}

impl Finding {
    #[cold]
    pub(crate) fn new(kind: FindingKind, subject: impl fmt::Display) -> Self {
        Self { kind, text: subject.to_string(), stray_address: None }
    }

    /// Adds a line to the report.
    #[must_use]
    pub(crate) fn line(mut self, line: impl fmt::Display) -> Self {
        self.text += &format!("\n  {line}");
        self
    }

    #[must_use]
    pub(crate) fn at_stray_address(self, address: u64) -> Self {
        Self { stray_address: Some(address), ..self }
    }

    /// Says what is at its stray address, if it has one, and takes the kind that follows from that.
    #[must_use]
    pub(crate) fn explained(mut self, explain: impl FnOnce(u64) -> Option<Self>) -> Self {
        match self.stray_address.take().and_then(explain) {
            Some(Self { kind, text, .. }) => Self { kind, ..self.line(text) },
            None => self,
        }
    }

    /// The sort of fault.
    pub fn kind(&self) -> FindingKind {
        self.kind
    }
}

impl From<Finding> for Error {
    fn from(finding: Finding) -> Self {
        Self::with_detail(ErrorKind::DeviceFault, finding)
    }
}

/// The outcome of a check.
pub(crate) type Checked<T = ()> = Result<T, Finding>;

/// Returns a `Contract` finding with the formatted message unless the condition holds.
macro_rules! require {
    ($clause:expr, $($breach:tt)+) => {
        if !$clause {
            let breach = format_args!($($breach)+);
            return Err($crate::Finding::new($crate::FindingKind::Contract, breach).into());
        }
    };
}
pub(crate) use require;
