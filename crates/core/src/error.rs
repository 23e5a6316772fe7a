//! The one error type of every Gangway crate.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

/// A result with Gangway's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. The same fault has the same kind on every backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The backend's driver or library is missing, too old, or was left out of the build.
    DriverUnavailable,
    /// The device name is malformed, or no such device exists.
    NoSuchDevice,
    /// The backend lacks the capability that the call needs.
    Unsupported,
    /// Device or pinned memory ran out.
    OutOfMemory,
    /// A driver call failed. The device still works.
    Driver,
    /// The device faulted or was lost. Every later call on its context returns the same error.
    DeviceFault,
    /// The handle was made before this process was forked.
    Forked,
    /// A kernel did not compile or load.
    KernelBuild,
    /// A shape or element count does not fit the operation.
    WrongShape,
    /// An element type does not fit the operation.
    WrongType,
    /// A tensor is in a place, or on a device, that the operation cannot use.
    WrongPlace,
    /// An index or range lies outside its tensor.
    OutOfRange,
    /// A size does not fit in the address space.
    SizeOverflow,
    /// A value cannot be held by the element type.
    Unrepresentable,
    /// Memory is not aligned as its use requires.
    Misaligned,
    /// Two ranges overlap where they must not.
    Overlap,
    /// The memory cannot be written.
    ReadOnly,
    /// A live guard, registration or other handle is in the way.
    InUse,
    /// The tensor is read before the recorded work that writes it has run.
    NotYetWritten,
    /// The call is refused while a graph is being captured.
    Capturing,
    /// The object is not in a state that allows the call.
    WrongState,
    /// An argument is invalid in a way that no other kind names.
    InvalidArgument,
    /// A named or given thing is not there.
    NotFound,
    /// A documented limit was passed.
    LimitExceeded,
    /// A file is not a usable checkpoint.
    BadCheckpoint,
    /// Reading or writing a file failed.
    Io,
    /// The caller cancelled the operation.
    Cancelled,
    /// The caller's own code failed or panicked.
    Callback,
    /// The tensor, or its group, is asleep.
    Asleep,
    /// The call would touch rows of a growable tensor that are not committed.
    Uncommitted,
    /// The other ranks did not take part in a collective in time.
    TimedOut,
    /// Another rank failed in a way that no other kind names, or the group was aborted.
    Aborted,
}

/// A failure: a [kind](ErrorKind) to match on, a message that names the thing at fault, and
/// sometimes a typed [detail](Self::detail).
///
/// ```
/// use gangway_core::{DriverError, Error, ErrorKind};
///
/// let failure = DriverError::new("cuMemAlloc", 2, "out of memory");
/// let error = Error::with_detail(ErrorKind::OutOfMemory, failure).context("loading `fc.weight`");
/// assert_eq!(error.kind(), ErrorKind::OutOfMemory);
/// assert_eq!(error.detail::<DriverError>().map(|driver| driver.code), Some(2));
/// assert_eq!(error.to_string(), "loading `fc.weight`: cuMemAlloc failed: out of memory (code 2)");
/// ```
#[derive(Clone, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(Arc<Parts>);

struct Parts {
    kind: ErrorKind,
    message: String,
    detail: Option<Arc<dyn StdError + Send + Sync>>,
}

impl Error {
    /// An error that has only a message.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Parts { kind, message: message.into(), detail: None }))
    }

    /// An error whose message is that of `detail`, which [`detail`](Self::detail) gives back.
    #[cold]
    pub fn with_detail(kind: ErrorKind, detail: impl StdError + Send + Sync + 'static) -> Self {
        Self(Arc::new(Parts { kind, message: detail.to_string(), detail: Some(Arc::new(detail)) }))
    }

    /// Says that the backend cannot do `what`.
    #[cold]
    pub fn unsupported(what: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unsupported, format!("this backend does not support {what}"))
    }

    /// Runs the caller's `code`, turning a panic into an [`ErrorKind::Callback`] that names `what`.
    #[doc(hidden)]
    pub fn catch_panic<T>(what: impl fmt::Display, code: impl FnOnce() -> Result<T>) -> Result<T> {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(code)).unwrap_or_else(|payload| {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
            let message = format!("{what} panicked: {}", text.unwrap_or("no message"));
            Err(Self::new(ErrorKind::Callback, message))
        })
    }

    /// Puts what was being done in front of the message. The kind and the detail stay.
    #[cold]
    #[must_use]
    pub fn context(self, doing: impl fmt::Display) -> Self {
        let message = format!("{doing}: {}", self.0.message);
        Self(Arc::new(Parts { kind: self.0.kind, message, detail: self.0.detail.clone() }))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The typed detail or the first of its sources that is a `T`: a [`DriverError`], say.
    pub fn detail<T: StdError + 'static>(&self) -> Option<&T> {
        let first: &(dyn StdError + 'static) = self.0.detail.as_deref()?;
        std::iter::successors(Some(first), |&error| error.source()).find_map(|error| {
            error.downcast_ref().or_else(|| error.downcast_ref::<Self>()?.detail())
        })
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::with_detail(ErrorKind::Io, error)
    }
}

/// A driver's own account of a failed call.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{call} failed: {text} (code {code})")]
#[non_exhaustive]
pub struct DriverError {
    /// The driver function that failed.
    pub call: String,
    /// The status that it returned.
    pub code: i64,
    /// The driver's text for that status.
    pub text: String,
}

impl DriverError {
    /// Records that `call` returned `code`.
    pub fn new(call: impl Into<String>, code: i64, text: impl Into<String>) -> Self {
        Self { call: call.into(), code, text: text.into() }
    }
}
