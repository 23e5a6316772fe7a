//! The typed details of this crate's errors. [`Error::detail`] gives them back.

use crate::printable::{clipped, listed, quoted};
use crate::{Limit, Printable};
use gangway_core::{ByteSize, Error, ErrorKind};
use std::fmt;
use std::path::{Path, PathBuf};

/// A file or folder that is not a usable checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {defect}", Printable(path.display()))]
#[non_exhaustive]
pub struct CheckpointError {
    /// The file or folder at fault, or the name of a [`Source`](crate::Source).
    pub path: PathBuf,
    /// What is wrong with it.
    pub defect: Defect,
}

/// Why a checkpoint cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Defect {
    /// Nothing is at the path, or a symbolic link there leads nowhere.
    #[error("no such file or folder")]
    NotFound,
    /// The path is a pipe, a socket or a device, or a shard's path is a folder.
    #[error("not a regular file")]
    NotAFile,
    /// The folder holds no safetensors file.
    #[error("this folder holds no .safetensors file and no index of them")]
    NoWeights,
    /// The folder does not say which checkpoint is meant.
    #[error("this folder does not say which checkpoint to load; name one of {}", listed(.candidates))]
    Ambiguous {
        /// The paths to choose from, relative to the folder.
        candidates: Vec<String>,
    },
    /// The file is shorter than it says.
    #[error(
        "the file is truncated, as by an unfinished download: it has {actual} bytes and needs at \
         least {expected}"
    )]
    Truncated {
        /// The bytes that it needs.
        expected: u64,
        /// The bytes that it has.
        actual: u64,
    },
    /// The file is longer than it says.
    #[error("the file is damaged: it has {actual} bytes, and its header accounts for {expected}")]
    TrailingBytes {
        /// The bytes that its header accounts for.
        expected: u64,
        /// The bytes that it has.
        actual: u64,
    },
    /// The file stands in for one that Git LFS has not fetched.
    #[error("this is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`")]
    LfsPointer,
    /// The file is in another format.
    #[error("this is {0}, and only safetensors files can be loaded")]
    OtherFormat(OtherFormat),
    /// The header is not the JSON that the format asks for.
    #[error("the header is damaged: {}", Printable(clipped(.0)))]
    BadHeader(String),
    /// A tensor's entry in the header contradicts itself or another.
    #[error("the header is damaged: tensor {} {problem}", quoted(.name))]
    BadTensor {
        /// The tensor.
        name: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The file is not an index.
    #[error("not a usable index of shards: {}", Printable(clipped(.0)))]
    BadIndex(String),
    /// The index names a path that is absolute or goes up.
    #[error("the index names {}, which is outside its folder", quoted(.shard))]
    OutsideFolder {
        /// The path as the index has it.
        shard: String,
    },
    /// One of the checkpoint's files is not there.
    #[error("this shard of the checkpoint is missing")]
    MissingShard,
    /// The index puts a tensor in a shard that lacks it.
    #[error("the index puts tensor {} in this shard, which does not hold it", quoted(.name))]
    MissingTensor {
        /// The tensor.
        name: String,
    },
    /// Two shards hold one name, and no index decides between them.
    #[error("tensor {} is in another shard too, and no index decides between them", quoted(.name))]
    RepeatedTensor {
        /// The tensor.
        name: String,
    },
    /// One of the [limits](crate::Limit) was passed.
    #[error("it passes the limit of {0}")]
    OverLimit(Limit),
    /// The file shrank or was written after it was opened.
    #[error(
        "the file shrank or was written after it was opened: it had {before} bytes and has {now}"
    )]
    Changed {
        /// Its size when it was opened.
        before: u64,
        /// Its size now.
        now: u64,
    },
}

impl Defect {
    /// The error for this defect in the file or folder at `path`.
    pub(crate) fn at(self, path: &Path) -> Error {
        let kind = match self {
            Self::NotFound => ErrorKind::NotFound,
            Self::OverLimit(_) => ErrorKind::LimitExceeded,
            _ => ErrorKind::BadCheckpoint,
        };
        Error::with_detail(kind, CheckpointError { path: path.to_owned(), defect: self })
    }
}

/// What a file is when it is not safetensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OtherFormat {
    /// What `torch.save` and `paddle.save` write: a pickle, bare or in a zip archive.
    Pickle,
    /// The format of llama.cpp.
    Gguf,
    /// HTML, as when a download saved an error page.
    WebPage,
    /// JSON text.
    Json,
    /// None of these.
    Unknown,
}

impl fmt::Display for OtherFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pickle => "a pickle or zip checkpoint, such as PyTorch saves",
            Self::Gguf => "a GGUF file",
            Self::WebPage => "a web page, as a failed download leaves",
            Self::Json => "JSON text",
            Self::Unknown => "a damaged file or one of an unknown format",
        })
    }
}

/// Parameters that do not fit on their device. The kind is [`ErrorKind::OutOfMemory`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the parameters need {needed} ({} bytes) of device memory, and {device} has {available} ({} \
     bytes) available of {total}",
    needed.get(),
    available.get()
)]
#[non_exhaustive]
pub struct TooLarge {
    pub(crate) device: String,
    /// What the parameters need.
    pub needed: ByteSize,
    /// What the device has left.
    pub available: ByteSize,
    /// All of the device's memory.
    pub total: ByteSize,
}

/// An error of the operating system about `path`.
pub(crate) fn io_error(path: &Path, error: std::io::Error) -> Error {
    match error.kind() {
        std::io::ErrorKind::NotFound => Defect::NotFound.at(path),
        _ => Error::from(error).context(Printable(path.display())),
    }
}
