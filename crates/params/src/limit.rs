//! The bounds on a checkpoint.

use crate::Defect;
use std::fmt;

/// A bound on a checkpoint. Each is far above what real models need, and passing one is an
/// [`ErrorKind::LimitExceeded`](gangway_core::ErrorKind::LimitExceeded).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Limit {
    /// The bytes of one file that describe its tensors and metadata: a header, a pickle, or a zip
    /// archive's directory. For safetensors it is the format's own limit.
    HeaderBytes,
    /// The bytes in an index file.
    IndexBytes,
    /// The tensors in a checkpoint, all its shards together.
    Tensors,
    /// The dimensions of one tensor.
    Dimensions,
    /// The bytes of a name, or of any other string outside the metadata, as its file spells it.
    NameBytes,
    /// The entries of the metadata, all the shards together.
    MetadataEntries,
    /// The objects and lists that lie one inside another in a header, an index or a program.
    Nesting,
    /// The values in one file: a pickle's opcodes, a program's fields, or the elements of GGUF's
    /// metadata.
    Values,
    /// The bytes in a Paddle model's program.
    ProgramBytes,
}

impl Limit {
    /// The most that is allowed.
    pub const fn most(self) -> u64 {
        match self {
            Self::HeaderBytes => 100_000_000,
            Self::IndexBytes | Self::ProgramBytes => 256_000_000,
            Self::Values => 10_000_000,
            Self::Tensors | Self::NameBytes | Self::MetadataEntries => 1_000_000,
            Self::Dimensions => 64,
            Self::Nesting => 128,
        }
    }

    pub(crate) fn check(self, count: u64) -> Result<(), Defect> {
        if count > self.most() { Err(Defect::OverLimit(self)) } else { Ok(()) }
    }

    /// What to do about a checkpoint that passes it.
    pub(crate) fn remedy(self) -> &'static str {
        match self {
            Self::HeaderBytes | Self::Values => {
                "download the file again, or save it as several shards"
            }
            Self::IndexBytes | Self::Tensors => "split it into several checkpoints",
            Self::ProgramBytes => "export the model again, with its weights as parameters",
            Self::Dimensions => "save the tensor with fewer dimensions",
            Self::NameBytes => "download the file again, or save it with shorter names",
            Self::MetadataEntries => "save it with less metadata",
            Self::Nesting => "download the file again, or save it without that field",
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counted = match self {
            Self::HeaderBytes => "bytes in a header",
            Self::IndexBytes => "bytes in an index",
            Self::Tensors => "tensors",
            Self::Dimensions => "dimensions in a tensor",
            Self::NameBytes => "bytes in a name",
            Self::MetadataEntries => "metadata entries",
            Self::Nesting => "levels of nesting",
            Self::Values => "values in a file",
            Self::ProgramBytes => "bytes in a program",
        };
        write!(f, "{} {counted}", self.most())
    }
}
