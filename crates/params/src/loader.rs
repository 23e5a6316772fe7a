//! The options of a load.

use crate::background::{self, Relay};
use crate::overwrite::{self, Purpose};
use crate::plan::{self, Parameter};
use crate::transfer::{Transfer, with_trim};
use crate::{Checkpoint, NameReport, Parameters};
use gangway_core::{ByteSize, DType, Error, ErrorKind, Result};
use gangway_runtime::internal::Staging;
use gangway_runtime::{Context, Progress, Tensor};
use std::fmt;
use std::num::NonZeroUsize;
use std::ops::ControlFlow;

pub(crate) type OnProgress<'a> = dyn FnMut(Progress) -> ControlFlow<()> + Send + 'a;

/// How a load reads files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DiskReads {
    /// Through the page cache, so that a second load is quick.
    #[default]
    Cached,
    /// Past the page cache, so that a cold load pushes nothing else out of it. Anywhere but on
    /// Linux, and on a file system that has no direct reads, the load fails with
    /// [`Unsupported`](gangway_core::ErrorKind::Unsupported). A [`Source`](crate::Source) is read as ever.
    Direct,
}

/// Loads checkpoints with a chosen staging budget and progress callback.
///
/// ```
/// # use gangway::{ByteSize, Checkpoint, Loader};
/// # use std::ops::ControlFlow;
/// # let (ctx, folder) = (gangway::open("sim")?, tempfile::tempdir()?);
/// # let header = r#"{"fc.bias":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}}"#.as_bytes();
/// # let file = [&(header.len() as u64).to_le_bytes(), header, &[1, 2, 3, 4]].concat();
/// # std::fs::write(folder.path().join("model.safetensors"), file)?;
/// let weights = Loader::new()
///     .budget(ByteSize::mib(16))
///     .progress(|so_far| {
///         eprintln!("{} of {}", so_far.done, so_far.total);
///         ControlFlow::Continue(())
///     })
///     .load(&Checkpoint::open(&folder)?, &ctx)?;
/// assert_eq!(weights.len(), 1);
/// # Ok::<(), gangway::Error>(())
/// ```
pub struct Loader<'a> {
    pub(crate) staging: Staging,
    pub(crate) progress: Option<Box<OnProgress<'a>>>,
    pub(crate) relay: Option<Relay>,
    pub(crate) disk_reads: DiskReads,
    pub(crate) is_shareable: bool,
}

impl Default for Loader<'_> {
    fn default() -> Self {
        Self {
            staging: Staging::DEFAULT,
            progress: None,
            relay: None,
            disk_reads: DiskReads::Cached,
            is_shareable: false,
        }
    }
}

impl<'a> Loader<'a> {
    /// A loader with a staging budget of 128 MiB and no callback.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most host memory that data passes through, whatever the size of the checkpoint.
    #[must_use]
    pub fn budget(self, budget: ByteSize) -> Self {
        Self { staging: Staging { budget, ..self.staging }, ..self }
    }

    /// The most reads under way at once. The default is one for each core, up to 16, and always 16
    /// for a [`Source`](crate::Source).
    #[must_use]
    pub fn threads(self, threads: NonZeroUsize) -> Self {
        Self { staging: Staging { threads: Some(threads), ..self.staging }, ..self }
    }

    /// Whether files are read through the page cache, as they are by default.
    #[must_use]
    pub fn disk_reads(self, disk_reads: DiskReads) -> Self {
        Self { disk_reads, ..self }
    }

    /// Puts the device tensors that a load makes in one [shareable](Context::empty_shareable_many)
    /// allocation, so that they can be [exported](Parameters::export_shared) together. A
    /// parameter that is on the device already stays where it is, and does not become shareable.
    ///
    /// A load that makes host tensors, or one tensor at a time, is then refused with
    /// [`InvalidArgument`](gangway_core::ErrorKind::InvalidArgument).
    #[must_use]
    pub fn shareable(self) -> Self {
        Self { is_shareable: true, ..self }
    }

    /// Fails if the loader is shareable, as `what` cannot be.
    pub(crate) fn check_not_shareable(&self, what: &str) -> Result<()> {
        match self.is_shareable {
            true => {
                Err(Error::new(ErrorKind::InvalidArgument, format!("{what} cannot be shareable")))
            }
            false => Ok(()),
        }
    }

    /// Calls `progress` after each read, from one loading thread at a time. If it breaks, the call
    /// fails with [`Cancelled`](gangway_core::ErrorKind::Cancelled). It is refused the tensors
    /// that are being written.
    #[must_use]
    pub fn progress(self, progress: impl FnMut(Progress) -> ControlFlow<()> + Send + 'a) -> Self {
        Self { progress: Some(Box::new(progress)), ..self }
    }

    /// Loads every tensor onto the device of `ctx`, and returns once they are there. After an
    /// error it holds no memory.
    pub fn load(&mut self, checkpoint: &Checkpoint, ctx: &Context) -> Result<Parameters> {
        Ok(self.load_on_each(checkpoint, &[ctx])?.swap_remove(0))
    }

    /// Loads a copy onto each of `devices`, reading the checkpoint once.
    pub fn load_on_each(
        &mut self,
        checkpoint: &Checkpoint,
        devices: &[&Context],
    ) -> Result<Vec<Parameters>> {
        let stored: Vec<_> =
            checkpoint.iter().map(|(_, tensor)| Parameter::Stored(tensor)).collect();
        let placed = with_trim(devices.iter().copied(), || plan::place(self, &stored, devices))?;
        let copies = placed.into_iter().map(|copy| copy.tensors.into_iter().flatten());
        Ok(copies.map(|tensors| Parameters::of(checkpoint, tensors.collect())).collect())
    }

    /// Loads every tensor into pinned host memory of `ctx`.
    pub fn load_pinned(&mut self, checkpoint: &Checkpoint, ctx: &Context) -> Result<Parameters> {
        with_trim([ctx], || self.load_on_host(checkpoint, |len| ctx.pinned([len], DType::U8)))
    }

    /// Loads every tensor into pageable host memory. It needs no device.
    pub fn load_pageable(&mut self, checkpoint: &Checkpoint) -> Result<Parameters> {
        self.load_on_host(checkpoint, |len| Tensor::zeros([len], DType::U8))
    }

    fn load_on_host(
        &mut self,
        checkpoint: &Checkpoint,
        allocate: impl Fn(usize) -> Result<Tensor>,
    ) -> Result<Parameters> {
        self.check_not_shareable("a load into host memory")?;
        let tensors = plan::place_on_host(self, checkpoint.iter().map(|(_, it)| it), allocate)?;
        Ok(Parameters::of(checkpoint, tensors))
    }

    /// Loads into tensors that the caller has made, in any places and on any devices: whole ones,
    /// views, adopted memory, or a growable tensor's committed rows. It allocates no device memory.
    ///
    /// It writes the tensors whose names the checkpoint has, and reports the other names of both
    /// sides. A tensor that is tied to one that was written is not missing. To refuse a mismatch
    /// before anything is written, [`compare`](Checkpoint::compare) the names first.
    ///
    /// Types and shapes must agree, and every tensor is checked before a byte is read. Ordering, and
    /// a failure after the checks, are as for [`refresh`](Self::refresh).
    pub fn load_into<'w>(
        &mut self,
        checkpoint: &Checkpoint,
        targets: impl IntoIterator<Item = (impl AsRef<str>, &'w Tensor)>,
    ) -> Result<NameReport> {
        self.overwrite(checkpoint, targets, Purpose::Load)
    }

    /// Writes a checkpoint over the device tensors of a running model. They keep their addresses,
    /// so graphs that use them stay valid. Work that is already queued sees the old values, and
    /// work submitted meanwhile waits for the new ones.
    ///
    /// `weights` is a `&Parameters`, any map of tensors, or several chained: a name that comes once
    /// for each device is read once. Before a byte is written, both sides must have the same names,
    /// shapes and types. Only a weight that is tied to one in the checkpoint may be absent from it.
    ///
    /// A failure after those checks (a read, the device, a cancellation) leaves every tensor usable,
    /// with any mixture of old and new bytes. Refresh again before the next run.
    pub fn refresh<'w>(
        &mut self,
        checkpoint: &Checkpoint,
        weights: impl IntoIterator<Item = (impl AsRef<str>, &'w Tensor)>,
    ) -> Result<()> {
        self.overwrite(checkpoint, weights, Purpose::Refresh).map(drop)
    }

    fn overwrite<'w>(
        &mut self,
        checkpoint: &Checkpoint,
        weights: impl IntoIterator<Item = (impl AsRef<str>, &'w Tensor)>,
        purpose: Purpose,
    ) -> Result<NameReport> {
        let weights: Vec<_> = weights.into_iter().collect();
        let weights: Vec<_> =
            weights.iter().map(|(name, tensor)| (name.as_ref(), *tensor)).collect();
        let (fillings, report) = overwrite::plan(checkpoint, &weights, purpose)?;
        let mut transfer = Transfer::default();
        for (stored, targets) in fillings {
            transfer.add_stored(&stored, targets)?;
        }
        let contexts = weights.iter().filter_map(|(_, tensor)| tensor.context());
        with_trim(contexts, || transfer.run(self)).map(|()| report)
    }
}

impl Loader<'static> {
    /// Runs `work` with this loader on a thread of its own: a load, a refresh, or a
    /// [`ParameterSync`](crate::ParameterSync). Any executor can await it.
    ///
    /// The futures of a [`Source`](crate::Source) are then polled by the awaiting task, so they may
    /// need its executor. Dropping the future cancels the transfer, which frees what it holds.
    ///
    /// A refresh from a source cannot end while that task is blocked. So a call that would block it
    /// to wait for the weights fails with [`InUse`](gangway_core::ErrorKind::InUse).
    pub async fn in_background<T: Send + 'static>(
        self,
        work: impl FnOnce(Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        background::run(move |relay| work(Self { relay: Some(relay), ..self })).await
    }
}

impl fmt::Debug for Loader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Staging { budget, threads, .. }, mut fields) =
            (&self.staging, f.debug_struct("Loader"));
        fields.field("budget", budget).field("threads", threads).finish_non_exhaustive()
    }
}
