//! The typed details of this crate's errors. [`Error::detail`] gives them back.

use crate::printable::{clipped, listed, quoted, quoted_bytes};
use crate::{Limit, Printable};
use gangway_core::{ByteSize, Error, ErrorKind};
use std::path::{Path, PathBuf};
use std::{fmt, io};

/// A file or folder that is not a usable checkpoint. Its message gives the path, the defect, the
/// field at fault and what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct CheckpointError {
    /// The file or folder at fault, or the name of a [`Source`](crate::Source).
    pub path: PathBuf,
    /// What is wrong with it.
    pub defect: Defect,
    note: Option<String>,
}

impl fmt::Display for CheckpointError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", Printable(self.path.display()), self.defect)?;
        if let Some(note) = &self.note {
            write!(f, " ({note})")?;
        }
        self.defect.remedy().map_or(Ok(()), |remedy| write!(f, "; {remedy}"))
    }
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
    /// The folder holds no file that is named as a checkpoint is.
    #[error("this folder holds no .safetensors file, no index, and no weights of another format")]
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
    /// The file is a Git LFS pointer, whose contents have not been fetched.
    #[error("this is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`")]
    LfsPointer,
    /// The file is in a format that none of the readers in use takes.
    #[error("this is {0}, and no reader that is turned on takes it")]
    OtherFormat(OtherFormat),
    /// The header is not what the format asks for.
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
    /// The index names a path that is absolute or holds `..`.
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
    /// The file was not kept open, for want of descriptors, and its path no longer leads to it.
    #[error("the file was removed or replaced after the checkpoint was opened")]
    Replaced,
    /// Two files have the same shard number, and no index decides between them.
    #[error("{} has the same shard number", quoted(.other))]
    RepeatedShard {
        /// The name of the other file.
        other: String,
    },
    /// The host has too little memory to read a header or an index.
    #[error("reading it takes {needed} bytes of host memory, which could not be allocated")]
    NoMemory {
        /// The size of the allocation that failed.
        needed: u64,
    },
    /// A pickle names something that is not on its format's list. Nothing in it has been run.
    #[error("its pickle names {}, which is not a known constructor of tensors", quoted(.name))]
    ForbiddenCallable {
        /// The module and the name, as in `os.system`.
        name: String,
    },
    /// The file may be sound, but uses something that its reader does not take.
    #[error("{}, which Gangway cannot load; {}", Printable(.what), Printable(.remedy))]
    Unsupported {
        /// What that is, as in "it is a TorchScript archive".
        what: String,
        /// What to do about it.
        remedy: String,
    },
    /// The parts of a split file do not make one whole checkpoint.
    #[error("this split checkpoint is not whole: {}", Printable(.0))]
    WrongSplit(String),
    /// A Paddle model's parameters have no program beside them.
    #[error("the names of these Paddle parameters are in the model's program, which is missing")]
    MissingProgram,
    /// The file is not a Paddle model's program.
    #[error("not a usable Paddle program: {}", Printable(clipped(.0)))]
    BadProgram(String),
    /// A Paddle model's parameters are not those that its program declares.
    #[error("this file is truncated, or belongs to another program: {}", Printable(.0))]
    WrongProgram(String),
    /// Each attempt to open a checkpoint met a save, and could have mixed old shards with new ones.
    #[error("it was saved again while it was being opened, several times over")]
    KeptChanging,
}

impl Defect {
    /// The error for this defect in the file or folder at `path`.
    pub(crate) fn at(self, path: &Path) -> Error {
        Refusal::from(self).at(path)
    }

    /// Adds what the defect has no field for, such as the key at fault. `note` must be printable.
    pub(crate) fn noting(self, note: impl Into<String>) -> Refusal {
        Refusal { defect: self, note: Some(note.into()) }
    }

    /// What to do about it, unless its own message says so.
    fn remedy(&self) -> Option<&'static str> {
        Some(match self {
            Self::Ambiguous { .. } | Self::LfsPointer | Self::Unsupported { .. } => return None,
            Self::ForbiddenCallable { .. } => {
                "if you trust the file, load it in Python and save a state dict of dense tensors"
            }
            Self::WrongSplit(_) => "give every part, all from the same revision",
            Self::MissingProgram => "put the program beside them, under the same name",
            Self::BadProgram(_) | Self::WrongProgram(_) => {
                "download or export the model again, and keep its two files together"
            }
            Self::NotFound => "check the path; a model on a hub has to be downloaded first",
            Self::NotAFile => "save the checkpoint to a regular file and name that",
            Self::NoWeights => "name the folder that holds the weights, or download them",
            Self::Truncated { .. }
            | Self::TrailingBytes { .. }
            | Self::BadHeader(_)
            | Self::BadTensor { .. } => "download it again, or save it again",
            Self::OtherFormat(format) => format.remedy(),
            Self::BadIndex(_) => "correct it or download it again, or name the model's folder",
            Self::OutsideFolder { .. } => {
                "put the shard or a link to it beside the index, and give its relative path"
            }
            Self::MissingShard => "download it, or remove the files that an older save left",
            Self::MissingTensor { .. } => "take the index and its shards from the same revision",
            Self::RepeatedTensor { .. } | Self::RepeatedShard { .. } => {
                "remove the file that does not belong, or add the model's index"
            }
            Self::OverLimit(limit) => limit.remedy(),
            Self::Changed { .. } | Self::KeptChanging => {
                "open the checkpoint again once nothing is writing it"
            }
            Self::Replaced => "open it again, or raise `ulimit -n` so that every shard stays open",
            Self::NoMemory { .. } => "free some memory, or raise `ulimit -v`",
        })
    }
}

/// A [`CheckpointError`] that lacks only its path.
#[derive(Debug)]
pub(crate) struct Refusal {
    defect: Defect,
    note: Option<String>,
}

impl From<Defect> for Refusal {
    fn from(defect: Defect) -> Self {
        Self { defect, note: None }
    }
}

impl Refusal {
    /// The error for the file or folder at `path`.
    pub(crate) fn at(self, path: &Path) -> Error {
        let Self { defect, note } = self;
        let kind = match defect {
            Defect::NotFound => ErrorKind::NotFound,
            Defect::OverLimit(_) => ErrorKind::LimitExceeded,
            Defect::NoMemory { .. } => ErrorKind::OutOfMemory,
            _ => ErrorKind::BadCheckpoint,
        };
        let is_absent = matches!(defect, Defect::NotFound | Defect::MissingShard);
        let note = is_absent.then(|| broken_link(path)).flatten().or(note);
        Error::with_detail(kind, CheckpointError { path: path.to_owned(), defect, note })
    }
}

/// A listing shows a broken link, so "missing" alone would puzzle.
fn broken_link(path: &Path) -> Option<String> {
    let target = quoted_bytes(path.read_link().ok()?.as_os_str().as_encoded_bytes());
    Some(format!("it is a link to {target}, which is not there"))
}

/// What a file is when no reader takes it.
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
    /// The `.pdiparams` of a Paddle inference model.
    Paddle,
}

impl OtherFormat {
    fn remedy(self) -> &'static str {
        match self {
            Self::Pickle => "turn on the `pytorch` or `paddle` feature of `gangway`, or convert it",
            Self::Gguf => "turn on the `gguf` feature of `gangway`, or convert it",
            Self::Paddle => "turn on the `paddle` feature of `gangway`, or convert it",
            Self::WebPage | Self::Json => {
                "check the download's address and your access to the model, and download it again"
            }
            Self::Unknown => "check that it is a checkpoint, and download it again",
        }
    }
}

impl fmt::Display for OtherFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pickle => "a pickle or zip checkpoint, such as PyTorch saves",
            Self::Gguf => "a GGUF file",
            Self::Paddle => "the parameters of a Paddle model",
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
     bytes) available of {total}; free some, or load a part with `select` or `rows`",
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
pub(crate) fn io_error(path: &Path, error: io::Error) -> Error {
    let remedy = match error.kind() {
        io::ErrorKind::NotFound => return Defect::NotFound.at(path),
        io::ErrorKind::PermissionDenied => "check the permissions of the file and of its folders",
        #[cfg(unix)]
        _ if error.raw_os_error() == Some(libc::EMFILE) => "close some files, or raise `ulimit -n`",
        _ => "check the path, and the disk or mount that it is on",
    };
    Error::with_detail(ErrorKind::Io, FileError { path: path.to_owned(), source: error, remedy })
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {source}; {remedy}", Printable(path.display()))]
struct FileError {
    path: PathBuf,
    source: io::Error,
    remedy: &'static str,
}
