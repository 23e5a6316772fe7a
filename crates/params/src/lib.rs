//! Checkpoint loading and parameter sync.
//!
//! | To | Use |
//! |---|---|
//! | load a file, an index or a model's folder | [`Checkpoint`] |
//! | read a format of your own | [`Format`] |
//! | set the staging budget, watch or cancel a load, load on several devices, refresh weights | [`Loader`] |
//! | shard, fuse, transpose, convert or rename as it loads | [`StoredTensor`], [`Checkpoint::map`] |
//! | load into your own tensors, or a tensor at a time | [`Loader::load_into`], [`TensorIter`] |
//! | share one load among ranks, or run collectives | [`Loader::load_together`], [`Communicator`] |
//! | give other processes a load with no copy | [`Loader::shareable`], [`Parameters::export_shared`] |
//! | write safetensors | [`Saver`] |
//! | read from an object store | [`Source`] |
//! | move a map of tensors to a device | [`sync_parameters`] |
//! | move the parameters that a [`Program`] needs from its [`Scope`] | [`ParameterSync`] |
//!
//! # Design choices
//!
//! - **Refuse first.** Every header is checked when a checkpoint is opened, and all device memory
//!   is allocated before the first byte of data is read.
//! - **One engine.** Files, host tensors and a user's sources all go through the runtime's
//!   staging ring, so host memory stays within its budget.
//! - **All or nothing.** New tensors take the place of old ones only when all have arrived.
//! - **Files are read, not mapped.** A mapped file that shrinks kills the process.
//! - **A pickle is data.** Nothing in it is run.
//! - **A program compiles what it calls.** A function that is the only user of much generic code,
//!   such as a map's removal, is `#[inline]`, which leaves that code to the programs that call it.
//! - **A file's text is not trusted.** Messages escape its control characters.

mod allocations;
mod background;
mod catalog;
mod checkpoint;
mod deadlock;
mod encoding;
mod error;
mod extents;
mod file;
mod format;
mod iterate;
mod limit;
mod loader;
mod names;
mod opening;
mod overwrite;
mod parameters;
mod patterns;
mod plan;
mod printable;
mod ranks;
mod save;
mod sharing;
mod source;
mod stored;
mod sync;
mod together;
mod transfer;

pub use allocations::{Allocation, Placement};
/// The attribute that an implementation of [`Source`] or [`Format`] needs.
pub use async_trait::async_trait;
pub use checkpoint::Checkpoint;
pub use encoding::Encoding;
pub use error::{CheckpointError, Defect, OtherFormat, TooLarge};
#[cfg(feature = "paddle")]
pub use format::paddle::PaddleModel;
pub use format::{
    CheckpointFile, Entry, Format, FormatName, Formats, Header, MetadataArray, MetadataValue,
};
pub use iterate::TensorIter;
pub use limit::Limit;
pub use loader::{DiskReads, Loader};
pub use names::NameReport;
pub use parameters::Parameters;
#[doc(hidden)]
pub use printable::Printable;
pub use ranks::{
    Collective, CollectiveKind, Communicator, LocalGroup, RankError, RankGroup, Reduction,
    poll_until,
};
pub use save::{Durability, Saver};
pub use source::Source;
pub use stored::{Rank, StoredTensor};
pub use sync::{
    Block, DynamicShapes, Operation, ParameterSync, Program, ReportEntry, Scope, Selection,
    SkipReason, SyncReport, SyncTarget, Variable, sync_parameters,
};
