//! The bounds on a checkpoint.

use crate::Defect;
use std::fmt;

/// A bound on a checkpoint. Each is far above what real models need, and passing one is an
/// [`ErrorKind::LimitExceeded`](gangway_core::ErrorKind::LimitExceeded).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Limit {
    /// The bytes in one file's header. It is the format's own limit.
    HeaderBytes,
    /// The bytes in an index file.
    IndexBytes,
    /// The tensors in a checkpoint, all its shards together.
    Tensors,
    /// The dimensions of one tensor.
    Dimensions,
}

impl Limit {
    /// The most that is allowed.
    pub const fn most(self) -> u64 {
        match self {
            Self::HeaderBytes => 100_000_000,
            Self::IndexBytes => 256_000_000,
            Self::Tensors => 1_000_000,
            Self::Dimensions => 64,
        }
    }

    pub(crate) fn check(self, count: u64) -> Result<(), Defect> {
        if count > self.most() { Err(Defect::OverLimit(self)) } else { Ok(()) }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counted = match self {
            Self::HeaderBytes => "bytes in a header",
            Self::IndexBytes => "bytes in an index",
            Self::Tensors => "tensors",
            Self::Dimensions => "dimensions in a tensor",
        };
        write!(f, "{} {counted}", self.most())
    }
}
