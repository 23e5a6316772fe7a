//! Why a module, a kernel or a launch failed.

use crate::Finding;

/// Why a module did not parse, a kernel did not load, or a launch did not finish.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is not valid PTX.
    #[error("PTX line {line}: {message}")]
    Syntax {
        /// The line of the PTX, from 1.
        line: u32,
        /// What is wrong there.
        message: String,
    },
    /// The kernel needs something that the interpreter lacks.
    #[error("PTX line {line}: `{name}` is not supported")]
    Unsupported {
        /// The line of the PTX, from 1.
        line: u32,
        /// The instruction, directive or external function, as it is written.
        name: String,
    },
    /// One of the [limits](crate::limits) was passed.
    #[error("the limit of {limit} {what} is exceeded")]
    Limit {
        /// What was counted.
        what: &'static str,
        /// The most that is allowed.
        limit: usize,
    },
    /// The module has no kernel of this name.
    #[error("the module has no kernel `{0}`")]
    NoSuchKernel(String),
    /// The launch or its memory does not suit the kernel. Nothing was run.
    #[error("invalid launch: {0}")]
    InvalidLaunch(String),
    /// The kernel has a bug, and was stopped there.
    #[error(transparent)]
    Finding(Box<Finding>),
}

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn syntax(line: u32, message: impl Into<String>) -> Self {
        Self::Syntax { line, message: message.into() }
    }

    pub(crate) fn unsupported(line: u32, name: impl Into<String>) -> Self {
        Self::Unsupported { line, name: name.into() }
    }
}

impl From<Finding> for Error {
    fn from(finding: Finding) -> Self {
        Self::Finding(Box::new(finding))
    }
}

/// Refuses a `count` of `what` that is over `limit`.
pub(crate) fn within(count: usize, limit: usize, what: &'static str) -> Result<()> {
    if count > limit { Err(Error::Limit { what, limit }) } else { Ok(()) }
}
