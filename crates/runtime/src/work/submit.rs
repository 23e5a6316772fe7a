//! The way to the device, for work of every kind.

use super::narrowing::Narrowing;
use super::{Arguments, Lowered, Op, Outdated, Pair, Queue};
use crate::context::{Context, Effect, Epoch};
use crate::order::{DeferReleases, Lease, Use};
use crate::storage::Storage;
use crate::tensor::Tensor;
use gangway_core::{
    Access, Capability, Command, Error, ErrorKind, Origin, Region, Result, StreamHandle,
};
use smallvec::SmallVec;

impl Queue {
    /// Records `op` if the stream is being captured, and otherwise orders it and queues it.
    ///
    /// Tensors that `lease` covers are not ordered, so several streams can work on one at once.
    ///
    /// # Safety
    ///
    /// `op` is as its variant states. A kernel or foreign work touches just its buffers, as they
    /// declare, and keeps any promise. Work that is submitted under one lease writes no byte that other such work touches.
    #[inline]
    pub(crate) unsafe fn submit<'a>(
        &self,
        op: &Op<'a, &'a Tensor>,
        lease: Option<&Lease<'_>>,
        origin: Origin,
    ) -> Result<()> {
        if self.is_captured() {
            let buffers = op.buffers();
            if let Some(recorder) = self.recorder() {
                self.context.driver().check()?;
                buffers.into_iter().try_for_each(|(tensor, access)| {
                    self.check(op, tensor, access).and_then(|()| tensor.storage().check_awake())
                })?;
                return recorder.record(op, origin);
            }
            self.check_not_from_a_body(op.name(), &buffers)?;
        }
        // SAFETY: the contracts are the same.
        unsafe { self.run(op, lease, origin) }
    }

    #[inline]
    fn check(&self, op: &Op<'_, &Tensor>, tensor: &Tensor, access: Access) -> Result<()> {
        // A launch has checked its tensors, so that the error could name the parameter.
        let is_launch = matches!(op, Op::Launch { .. });
        let usable = if is_launch { Ok(()) } else { tensor.check_usable(&self.context, access) };
        usable.map_err(|error| error.context(format_args!("`{}`", op.name())))
    }

    /// Orders `op` and queues it, even if a capture of the stream has begun since it was submitted.
    ///
    /// # Safety
    ///
    /// That of [`submit`](Self::submit).
    #[inline]
    pub(super) unsafe fn run<'a>(
        &self,
        op: &Op<'a, &'a Tensor>,
        lease: Option<&Lease<'_>>,
        origin: Origin,
    ) -> Result<()> {
        let context = &self.context;
        context.check(op.name(), Effect::RunsEagerly)?;
        let epoch = if let Op::Replay(it) = op { it.tape.epoch } else { Some(context.epoch()) };
        if op.arg_extras().is_some() || matches!(op, Op::CopyRows(_)) {
            self.fill_tables(op, origin)?;
        }

        let narrowing = if op.may_narrow() { Some(Narrowing::of(op, context)?) } else { None };
        let (mut uses, mut ends_on_host) = (SmallVec::<[_; 8]>::new(), false);
        let mut declare = |storage: &'a Storage, used: Use<'a>| {
            uses.push(used);
            ends_on_host |= storage.is_host() && used.lead == 0;
        };
        // A region can need an allocation, so this comes before the stream is taken.
        let mut room = Arguments::new();
        let lowered = op.map(&mut room, |tensor, access, _| {
            declare(tensor.storage(), tensor.used(access));
            self.check(op, tensor, access)?;
            if tensor.storage().residence().is_some() {
                return resident_region(op, tensor, access);
            }
            tensor.region()
        })?;
        let (mut calls_user, mut milestones) = (matches!(op, Op::Foreign { .. }), 0);
        if let Op::Replay(replay) = op {
            replay.uses(declare);
            milestones = replay.tape.milestones.len() as u32;
            calls_user = replay.calls_user();
        }
        let mut untouched = &[][..];
        if let Some(narrowing) = &narrowing {
            narrowing.apply(&mut uses);
            untouched = &narrowing.untouched;
            if !untouched.is_empty() {
                // A swap of the spared bytes follows the work before this, and must not wait for this.
                context.tracker().expect_wait_for_end(self.index);
            }
        }
        let _deferred = calls_user.then(DeferReleases::new);
        let mut submission = context.tracker().admit(self.index, &uses, lease, milestones)?;
        if epoch != Some(context.epoch()) && !still_has_memory(op, epoch) {
            drop(submission);
            // SAFETY: the contracts are the same.
            return unsafe { self.run_again(op, lease, origin) };
        }
        if let Op::Launch { kernel, .. } = op {
            kernel.note_use(&submission);
        }
        // SAFETY: the submission has the stream, and has ordered all the memory that `op` names.
        unsafe {
            match op {
                Op::Replay(replay) => replay.queue(context, &mut submission, untouched, origin),
                _ => queue(context, submission.stream.handle(), &lowered, untouched, origin),
            }
        }?;
        submission.finish(ends_on_host);

        if let Some(copied) = op.copied() {
            let mut counts = context.counts();
            counts.copied = counts.copied.plus(copied);
            counts.graphs.replays += u64::from(matches!(op, Op::Replay(_)));
        }
        Ok(())
    }

    /// Starts afresh with work whose memory moved or went while it was being admitted.
    ///
    /// # Safety
    ///
    /// That of [`submit`](Self::submit).
    #[cold]
    #[inline(never)]
    unsafe fn run_again<'a>(
        &self,
        op: &Op<'a, &'a Tensor>,
        lease: Option<&Lease<'_>>,
        origin: Origin,
    ) -> Result<()> {
        match op {
            Op::Replay(_) => Err(Error::with_detail(ErrorKind::WrongState, Outdated)),
            // SAFETY: the contracts are the same.
            _ => unsafe { self.run(op, lease, origin) },
        }
    }
}

/// Whether work that has been admitted can use the memory that it found in `epoch`. If it started
/// again at every change in the context, a thread that keeps decommitting could hold it off for ever.
#[cold]
#[inline(never)]
fn still_has_memory(op: &Op<'_, &Tensor>, epoch: Option<Epoch>) -> bool {
    epoch.is_some_and(|epoch| match op {
        Op::Replay(replay) => replay.tape.still_has_memory(epoch),
        _ => op.buffers().into_iter().all(|(tensor, access)| {
            tensor.storage().has_stayed_since(epoch) && resident_region(op, tensor, access).is_ok()
        }),
    })
}

/// The region of a growable or grouped tensor, if it has the memory that `op` needs.
#[inline(never)]
fn resident_region(op: &Op<'_, &Tensor>, tensor: &Tensor, access: Access) -> Result<Region> {
    let committed = match op {
        _ if !tensor.storage().is_growable() => Ok(()),
        Op::CopyRows(copy) => copy.rows.check_committed(access, tensor.storage(), tensor.offset),
        _ if op.touches_all() || tensor.byte_len < tensor.storage().len => tensor.check_committed(),
        _ => Ok(()),
    };
    let region = committed.and_then(|()| tensor.region());
    region.map_err(|error| error.context(format_args!("`{}`", op.name())))
}

/// Hands any `op` but a replay to the backend, in the commands that the backend has and is quickest at.
///
/// # Safety
///
/// That of [`Queue::submit`]. This thread has `stream`, and all of `op`'s memory is alive and ordered,
/// except what a launch leaves `untouched`.
#[inline]
pub(super) unsafe fn queue(
    context: &Context,
    stream: StreamHandle,
    op: &Lowered<'_>,
    untouched: &[Region],
    origin: Origin,
) -> Result<()> {
    let driver = context.driver();
    // SAFETY: the caller's contract. Each command below stays within the memory of `op`, except
    // that a fill's copies read the byte table, which no work writes.
    let run = |command: Command<'_>| unsafe {
        driver.call(|backend| backend.device().submit(stream, &command, origin))
    };
    match op {
        Op::Foreign { work, args } => work.call(context, stream, args),
        Op::CopyMany { pairs, is_alone } => copy_many(context, pairs, *is_alone, &run),
        Op::CopyRows(copy) if copy.rows.count() == 0 => Ok(()),
        Op::CopyRows(copy) if !context.supports(copy.rows.capability()) => {
            copy_many(context, &copy.pairs(), false, &run)
        }
        _ if op.has_empty_grid() => Ok(()),
        _ => match (op.command(op.arguments(), op.lists())?, context.byte_table()) {
            (Command::Fill { to, pattern }, Some(table)) => {
                table.fill(to, pattern.as_bytes()).try_for_each(run)
            }
            (Command::Launch(launch), _) if !untouched.is_empty() => {
                run(Command::Launch(launch.with_untouched(untouched)))
            }
            (command, _) => run(command),
        },
    }
}

/// Has `run` make the copies of an [`Op::CopyMany`]: one batch, and the others one by one.
fn copy_many(
    context: &Context,
    pairs: &[Pair<Region>],
    is_alone: bool,
    run: &dyn Fn(Command<'_>) -> Result<()>,
) -> Result<()> {
    let limits = &context.info().limits;
    let is_many = pairs.len() >= limits.min_batched_copies as usize;
    let largest_batched = match context.supports(Capability::BatchedCopies) {
        true if is_alone => usize::MAX,
        true if is_many => limits.max_batched_copy.get(),
        _ => 0,
    };
    let mut batch = Vec::with_capacity(pairs.len());
    for &Pair { to, from } in pairs {
        match to.len <= largest_batched {
            true => batch.push((to, from)),
            false => run(Command::Copy { to, from })?,
        }
    }
    if batch.is_empty() { Ok(()) } else { run(Command::CopyMany(&batch)) }
}
