//! Queued copies between the devices of two contexts that are peers.
//!
//! The target's device makes the copy. A stream of the source's context then waits for it, and that
//! wait counts as the read of the source. So the source's pool, sleep and later work all keep to the
//! copy as they would to any work of their own.

use super::copy::devices_of;
use crate::context::{Context, Effect};
use crate::order::{Claim, Extent, Footprint, Link, SyncPoint, Use, Wanted};
use crate::stream::Stream;
use crate::tensor::Tensor;
use crate::work::{Pair, Rows};
use gangway_core::{Access, ByteSize, Origin, PeerAccess, Region, Result};

impl Context {
    /// Which way a copy goes from `source`'s device memory to this context's, if it is queued. `None`
    /// says that the two are not peers, so such a copy blocks and passes through the host.
    ///
    /// This turns the driver's peer access on, as the first such copy would.
    ///
    /// ```
    /// let (first, second) = (gangway::open("sim:0")?, gangway::open("sim:1")?);
    /// assert_eq!(second.peer_access(&first)?, Some(gangway::PeerAccess::Direct));
    /// # Ok::<(), gangway::Error>(())
    /// ```
    pub fn peer_access(&self, source: &Self) -> Result<Option<PeerAccess>> {
        self.driver().check().and_then(|()| source.driver().check())?;
        if self == source {
            return Ok(Some(PeerAccess::Direct));
        }
        self.tracker().link(source.tracker())?.map(Link::enable).transpose()
    }
}

/// A copy that can be queued, as its ends and the caller's stream are all of peers.
pub(super) struct PeerCopy<'a> {
    caller: &'a Stream,
    ends: Pair<&'a Tensor>,
    contexts: Pair<&'a Context>,
    to_source: Link<'a>,
    from_source: Link<'a>,
    /// The links from the target to the caller and back, unless the caller is the target's.
    around_caller: Option<(Link<'a>, Link<'a>)>,
}

/// The links from `one` to `other` and back, if they are peers.
fn links<'a>(one: &'a Context, other: &'a Context) -> Result<Option<(Link<'a>, Link<'a>)>> {
    Ok(one.tracker().link(other.tracker())?.zip(other.tracker().link(one.tracker())?))
}

impl<'a> PeerCopy<'a> {
    /// The ends are not of one context.
    pub(super) fn of(caller: &'a Stream, ends: Pair<&'a Tensor>) -> Result<Option<Self>> {
        let Some(contexts) = devices_of(ends) else { return Ok(None) };
        let Some((to_source, from_source)) = links(contexts.to, contexts.from)? else {
            return Ok(None);
        };
        let is_targets = caller.context() == contexts.to;
        let around_caller = if is_targets { None } else { links(contexts.to, caller.context())? };
        let copy = Self { caller, ends, contexts, to_source, from_source, around_caller };
        Ok((is_targets || around_caller.is_some()).then_some(copy))
    }

    /// Queues a copy of `rows`, which were checked, or else of all of the ends, which are equally long
    /// and not empty.
    pub(super) fn queue(&self, call: &str, rows: Option<&Rows>, origin: Origin) -> Result<()> {
        let Self { ends, contexts, to_source, .. } = *self;
        ends.from.storage().usage.lock().check_contents(Access::Read)?;
        contexts.to.check(call, Effect::RunsEagerly)?;
        contexts.from.check(call, Effect::RunsEagerly)?;
        ends.to.storage().check_writable(Access::Write)?;
        // A tensor from a capture may get its memory only now, which can wait for other work.
        ends.to.region().and_then(|_| ends.from.region())?;
        to_source.enable()?;
        let (copier, keeper) =
            (self.caller.or_one_of(contexts.to)?, self.caller.or_one_of(contexts.from)?);

        let footprints = [Access::Write, Access::Read].map(|access| {
            rows.map(|rows| Footprint::of(rows.bytes(access, ends.end(access).offset), access))
        });
        let written = used(ends.to, Access::Write, footprints[0].as_ref());
        let read = used(ends.from, Access::Read, footprints[1].as_ref());
        let [target, source] = Claim::both([
            Wanted { tracker: contexts.to.tracker(), used: written, stream: Some(copier.0.index) },
            Wanted { tracker: contexts.from.tracker(), used: read, stream: Some(keeper.0.index) },
        ])?;
        let runs = self.runs(rows)?;
        self.order_before(&copier, &target, &source)?;

        let (tracker, uses) = (contexts.to.tracker(), [written]);
        let submission = tracker.admit(copier.0.index, &uses, Some(&target.lease), 0)?;
        let (point, stream) = (submission.point, submission.stream.handle());
        to_source.note_read(point);
        let queued = runs.iter().try_for_each(|&Pair { to, from }| {
            // SAFETY: the submission has the stream, which follows all work that conflicts at either
            // end. The leases keep both regions in place until each context knows of the copy.
            contexts.to.driver().call(|backend| unsafe {
                backend.device().copy_from_peer(stream, to, to_source.device, from, origin)
            })
        });
        if queued.is_ok() {
            submission.finish(true)
        } else {
            drop(submission)
        }
        // A call that failed may still have queued something.
        let ordered = self.order_after(point, &keeper, read, &source);
        queued.and(ordered.or_else(|error| self.wait_instead(point, error)))?;

        let mut counts = contexts.to.counts();
        let size = ByteSize::new(runs.iter().map(|run| run.to.len).sum());
        counts.copied.peer_to_device = counts.copied.peer_to_device + size;
        Ok(())
    }

    /// The regions to copy, with neighbouring rows joined. They hold while both ends are leased.
    fn runs(&self, rows: Option<&Rows>) -> Result<Vec<Pair<Region>>> {
        let region = |access| {
            let tensor: &Tensor = self.ends.end(access);
            match rows {
                Some(rows) => rows.check_committed(access, tensor.storage(), tensor.offset),
                None => tensor.check_committed(),
            }?;
            tensor.region()
        };
        let whole = Pair { to: region(Access::Write)?, from: region(Access::Read)? };
        let Some(rows) = rows else { return Ok(vec![whole]) };
        let mut runs = Vec::<Pair<Region>>::new();
        for at in (0..rows.count()).map(|row| rows.offsets(row)) {
            let (to, from) = (whole.to.part(at.to, rows.len), whole.from.part(at.from, rows.len));
            match runs.last_mut() {
                Some(last) if (last.to.end(), last.from.end()) == (to.offset, from.offset) => {
                    last.to.len += rows.len;
                    last.from.len += rows.len;
                }
                _ => runs.push(Pair { to, from }),
            }
        }
        Ok(runs)
    }

    /// Makes `copier` wait for the conflicts at both ends, and for the caller's earlier work.
    fn order_before(&self, copier: &Stream, target: &Claim<'_>, source: &Claim<'_>) -> Result<()> {
        let (tracker, stream) = (self.contexts.to.tracker(), copier.0.index);
        let mut elsewhere = target.conflicts.iter().filter(|point| point.stream != stream);
        elsewhere.try_for_each(|point| tracker.order_after(stream, point))?;
        source.conflicts.iter().try_for_each(|point| self.to_source.order_after(stream, point))?;
        let Some((to_caller, _)) = self.around_caller else { return Ok(()) };
        // A new point also covers the work of a library that has the source on loan.
        to_caller
            .order_after(stream, self.caller.context().tracker().unseen_work(self.caller.0.index))
    }

    /// Makes `keeper` and the caller wait for the target's work at `copy`, and notes the read.
    fn order_after(
        &self,
        copy: SyncPoint,
        keeper: &Stream,
        read: Use<'_>,
        source: &Claim<'_>,
    ) -> Result<()> {
        self.from_source.order_after(keeper.0.index, copy)?;
        let (tracker, uses) = (self.contexts.from.tracker(), [read]);
        tracker.admit(keeper.0.index, &uses, Some(&source.lease), 0)?.finish(false);
        match self.around_caller.filter(|_| self.caller.context() != self.contexts.from) {
            Some((_, from_caller)) => from_caller.order_after(self.caller.0.index, copy),
            None => Ok(()),
        }
    }

    /// The source's context could not be made to wait for the `copy`, so the host does.
    #[cold]
    fn wait_instead(&self, copy: SyncPoint, error: gangway_core::Error) -> Result<()> {
        if self.contexts.to.tracker().drain(&copy.into()) {
            return self.contexts.to.driver().check().and(self.contexts.from.driver().check());
        }
        // The copy may read the source at any time, so that is never written, moved or freed again.
        self.ends.from.storage().usage.lock().stuck = true;
        std::mem::forget(self.ends.from.clone());
        Err(error)
    }
}

fn used<'a>(tensor: &'a Tensor, access: Access, rows: Option<&'a Footprint>) -> Use<'a> {
    let whole = tensor.used(access);
    Use { extent: rows.map_or(whole.extent, Extent::Scattered), ..whole }
}
