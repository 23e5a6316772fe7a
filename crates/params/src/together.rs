//! Ranks sharing one load.
//!
//! 1. Each rank allocates its tensors, and tells the others which files it has and which elements
//!    of them it wants (`request`, `files`).
//! 2. Each allocates its buffers, and all settle on the smallest size that any got (`buffers`).
//! 3. Each works out the same division of the reading, and keeps its own part (`schedule`).
//! 4. In each round a rank reads its share and makes of it what every rank wants. The ranks
//!    all-gather what they made for others, and copy their parts into place (`rounds`).
//!
//! The ranks agree after every step and before every round, so a failure reaches all of them at the
//! same point. All memory is allocated in the first two steps, while no collective is queued.

mod buffers;
mod files;
mod patch;
mod request;
mod rounds;
mod schedule;

use crate::extents::Extents;
use crate::loader::OnProgress;
use crate::overwrite::{self, Filling, Purpose};
use crate::plan::{check_room, storages};
use crate::ranks::Session;
use crate::transfer::{Meter, Reading, Shards, distinct, nothing_done, with_trim};
use crate::{Checkpoint, Communicator, Loader, NameReport, Parameters};
use buffers::{Budget, Buffers};
use files::Files;
use gangway_core::{ByteSize, Origin, Result};
use gangway_runtime::internal::{SourceIndex, Staging, Upload};
use gangway_runtime::{Place, Tensor};
use request::Request;
use rounds::Rounds;
use schedule::Schedule;
use std::num::NonZeroUsize;

impl Loader<'_> {
    /// Loads every tensor of `checkpoint` onto the communicator's device, and shares the reading
    /// with the other ranks. They all call this or [`load_into_together`](Self::load_into_together)
    /// with the same checkpoint, each selected, cut, joined and converted as that rank wants.
    ///
    /// If a rank fails, every rank returns an error with a [`RankError`](crate::RankError) that names
    /// it, and holds no memory. If one dies, the others fail after the communicator's timeout.
    ///
    /// The [budget](Self::budget) bounds the device memory that data passes through, as well as the
    /// host memory. Progress is reported after each round, in this rank's own bytes.
    pub fn load_together(
        &mut self,
        checkpoint: &Checkpoint,
        communicator: &Communicator,
    ) -> Result<Parameters> {
        let (session, ctx) = (Session::begin(communicator)?, communicator.context());
        let is_shareable = self.is_shareable;
        let allocate = || {
            let extents = Extents::of(checkpoint.iter().map(|(_, tensor)| tensor));
            check_room(ctx, extents.sizes().sum())?;
            let storages = storages(ctx, extents.sizes(), is_shareable)?;
            let loaded = Parameters::of(checkpoint, extents.rebuild(&storages)?);
            Ok((extents.contents().zip(storages.into_iter().map(|it| vec![it])).collect(), loaded))
        };
        with_trim([ctx], || self.share_load(&session, allocate()))
    }

    /// Like [`load_together`](Self::load_together), into the caller's tensors, which are matched and
    /// checked as for [`load_into`](Self::load_into).
    ///
    /// Work that is already queued sees the old values. Work that another thread submits during the
    /// call can see any mixture of old and new bytes, and a failure midway leaves such a mixture.
    pub fn load_into_together<'w>(
        &mut self,
        checkpoint: &Checkpoint,
        targets: impl IntoIterator<Item = (impl AsRef<str>, &'w Tensor)>,
        communicator: &Communicator,
    ) -> Result<NameReport> {
        let (session, targets) = (Session::begin(communicator)?, Vec::from_iter(targets));
        let targets = Vec::from_iter(targets.iter().map(|(name, it)| (name.as_ref(), *it)));
        let check = || {
            let (fillings, report) = overwrite::plan(checkpoint, &targets, Purpose::Load)?;
            check_writable(&fillings).map(|()| (fillings, report))
        };
        let contexts = targets.iter().filter_map(|(_, tensor)| tensor.context());
        with_trim(contexts.chain([session.context()]), || self.share_load(&session, check()))
    }

    /// Fills the tensors that were `prepared`, and returns the value that came with them.
    fn share_load<T>(
        &mut self,
        session: &Session<'_>,
        prepared: Result<(Vec<Filling>, T)>,
    ) -> Result<T> {
        let mut callback = self.progress.take();
        let outcome = self.take_steps(session, prepared, callback.as_deref_mut());
        self.progress = callback;
        outcome
    }

    fn take_steps<T>(
        &self,
        session: &Session<'_>,
        prepared: Result<(Vec<Filling>, T)>,
        callback: Option<&mut OnProgress<'_>>,
    ) -> Result<T> {
        let (rank, reading) = (session.rank(), Reading::of(self));
        let asked = prepared.and_then(|(mut fillings, value)| {
            fillings.retain(|(stored, _)| stored.size() > ByteSize::ZERO);
            let mut shards = Shards::default();
            fillings.iter().for_each(|(stored, _)| shards.add(stored));
            shards.check_readable(self.disk_reads)?;
            let budget = Budget::new(self.staging.budget, shards.staging(self, true).0, rank)?;
            let files = Files::describe(&shards, reading, &budget, rank)?;
            let (request, targets) = Request::new(files, budget.slot, fillings, &shards)?;
            let (told, progress) =
                (request.encode(), nothing_done(targets.iter().map(Tensor::size).sum())?);
            Ok(((request, targets, shards, budget, progress, value), told))
        });
        let ((own, targets, shards, budget, progress, value), told) = session.share(asked)?;
        // Every rank has the same requests, and so comes to the same verdict.
        let requests = request::collect(told, rank, own)?;
        files::compare(&Vec::from_iter(requests.iter().map(|it| &it.files)))?;

        let buffers = Buffers::allocate(session.context(), rank, buffers::slot_for(&requests));
        let (buffers, told) = session.share(buffers.map(Buffers::with_message))?;
        let schedule = Schedule::new(requests, rank, buffers::smallest_slot(&told)?);

        let rounds = Rounds {
            threads: budget.threads(schedule.window),
            schedule: &schedule,
            buffers: &buffers,
            shards: Vec::from_iter(shards.iter()),
            targets: &targets,
            reading,
        };
        rounds.run(session, &Meter::new(progress, callback, reading.relay), || {
            shards.check_unchanged()
        })?;
        Ok(value)
    }
}

/// Fails if a target cannot be written now, and waits for the work that uses them.
fn check_writable(fillings: &[Filling]) -> Result<()> {
    let targets = fillings.iter().flat_map(|(_, targets)| targets);
    let (on_device, on_host): (Vec<_>, Vec<_>) =
        targets.partition(|it| it.place() == Place::Device);
    on_host.iter().try_for_each(|target| target.write_bytes().map(drop))?;
    // An upload makes every check as it starts. This one never runs, so it needs the least of rings.
    let contexts = distinct(on_device.iter().filter_map(|target| target.context())).len();
    let staging = Staging {
        budget: ByteSize::kib(8 * contexts),
        threads: Some(NonZeroUsize::MIN),
        ..Staging::DEFAULT
    };
    let uploads = on_device.into_iter().map(|it| Upload::new(SourceIndex(0), 0, [it.clone()]));
    staging.start(&Vec::from_iter(uploads), Origin::caller()).map(drop)
}
