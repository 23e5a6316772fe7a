//! A rank's checked collectives, and waiting for them with a timeout.

use super::agreement::{Mailbox, Session};
use super::{Collective, CollectiveKind, RankGroup, Reduction, poll_until};
use crate::Rank;
use gangway_core::{Error, ErrorKind, EventStatus, Result};
use gangway_runtime::{Context, Stream, Tensor};
use std::fmt;
use std::sync::{Mutex, MutexGuard, OnceLock, TryLockError};
use std::time::Duration;

/// Ranks can be minutes apart when a job starts.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// One rank of a [`RankGroup`], on one device.
///
/// Every rank makes the same calls in the same order, with tensors of the same types and lengths.
/// A call that meets another on the same communicator fails with [`InUse`](ErrorKind::InUse), as
/// their order could differ between ranks.
///
/// ```
/// use gangway::Communicator;
/// use gangway::params::{LocalGroup, Reduction};
///
/// let sum = |group| {
///     let ranks = Communicator::new(&gangway::open("sim")?, group)?;
///     let stream = ranks.context().stream()?;
///     let x = stream.upload([1], &[ranks.rank().index() as i32])?;
///     ranks.all_reduce(&stream, &x, &x, Reduction::Sum)?;
///     ranks.wait(&stream)?;
///     x.to_vec::<i32>()
/// };
/// let threads = LocalGroup::of(3)?.into_iter().map(|it| std::thread::spawn(move || sum(it)));
/// for thread in Vec::from_iter(threads) {
///     assert_eq!(thread.join().unwrap()?, [3]);
/// }
/// # Ok::<(), gangway::Error>(())
/// ```
pub struct Communicator {
    group: Box<dyn RankGroup>,
    rank: Rank,
    ctx: Context,
    timeout: Duration,
    /// A call has its turn for as long as it holds this.
    mailbox: Mutex<Mailbox>,
    aborted: OnceLock<Error>,
}

impl Communicator {
    /// Puts `group` on the device of `ctx`, and does not wait for the other ranks.
    ///
    /// It keeps 8 KiB for each rank and 8 KiB more, of both device and pinned memory, so that it can
    /// still tell the other ranks when memory has run out.
    pub fn new(ctx: &Context, group: impl RankGroup) -> Result<Self> {
        let rank = group.rank();
        Ok(Self {
            mailbox: Mutex::new(Mailbox::new(ctx, rank)?),
            group: Box::new(group),
            rank,
            ctx: ctx.clone(),
            timeout: DEFAULT_TIMEOUT,
            aborted: OnceLock::new(),
        })
    }

    /// How long it waits for the other ranks at any one step. The default is five minutes.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// This rank, and how many there are.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The context that its streams and tensors belong to.
    pub fn context(&self) -> &Context {
        &self.ctx
    }

    /// Fills `to` with every rank's `from`, in the order of the ranks. `from` can be this rank's
    /// part of `to`.
    pub fn all_gather(&self, stream: &Stream, to: &Tensor, from: &Tensor) -> Result<()> {
        self.run(stream, CollectiveKind::AllGather, to, from)
    }

    /// Fills `to` with the reduction of every rank's `from`. The two can be the same.
    pub fn all_reduce(
        &self,
        stream: &Stream,
        to: &Tensor,
        from: &Tensor,
        reduction: Reduction,
    ) -> Result<()> {
        self.run(stream, CollectiveKind::AllReduce(reduction), to, from)
    }

    /// Gives every rank's `tensor` the contents that it has on `root`.
    pub fn broadcast(&self, stream: &Stream, tensor: &Tensor, root: Rank) -> Result<()> {
        self.run(stream, CollectiveKind::Broadcast(root), tensor, tensor)
    }

    /// Fills `to` with this rank's part of the reduction of every rank's `from`. `to` can be that
    /// part of `from`.
    pub fn reduce_scatter(
        &self,
        stream: &Stream,
        to: &Tensor,
        from: &Tensor,
        reduction: Reduction,
    ) -> Result<()> {
        self.run(stream, CollectiveKind::ReduceScatter(reduction), to, from)
    }

    /// Waits for all the work on `stream`. Unlike [`Stream::synchronize`], it ends if a rank has
    /// died: after the timeout it aborts the group, and fails with [`TimedOut`](ErrorKind::TimedOut).
    pub fn wait(&self, stream: &Stream) -> Result<()> {
        self.check_stream(stream)?;
        let done = stream.record_event()?;
        let attempt = || {
            // An abort ends a collective too, so the group is checked after the event is.
            let status = done.query()?;
            self.check().map(|()| (status == EventStatus::Complete).then_some(()))
        };
        poll_until(self.timeout, || attempt().transpose()).unwrap_or_else(|| {
            let (rank, timeout) = (self.rank, self.timeout);
            let message = format!("{rank} waited {timeout:?} for the others; one may have died");
            Err(self.fail(Error::new(ErrorKind::TimedOut, message)))
        })
    }

    /// Returns `outcome` if that of every rank is `Ok`. Otherwise every rank gets an error with a
    /// [`RankError`](crate::RankError): its own, or that of the first rank that failed.
    ///
    /// Pass it what one rank can fail at alone, such as opening a checkpoint, so that the others
    /// do not wait for that rank in the next collective.
    pub fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        Session::begin(self)?.agree(outcome)
    }

    /// Ends this rank's collectives, from any thread. Every call then fails, and the outputs of the
    /// collectives that had not finished are unspecified.
    pub fn abort(&self) {
        self.fail(Error::new(ErrorKind::Aborted, format!("{} aborted the group", self.rank)));
    }

    fn run(&self, stream: &Stream, kind: CollectiveKind, to: &Tensor, from: &Tensor) -> Result<()> {
        let _turn = self.take_turn()?;
        self.enqueue(stream, kind, to, from)
    }

    pub(super) fn take_turn(&self) -> Result<MutexGuard<'_, Mailbox>> {
        match self.mailbox.try_lock() {
            Ok(mailbox) => Ok(mailbox),
            Err(TryLockError::Poisoned(poisoned)) => Ok(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => {
                let message = "another call is using the communicator; make one call at a time";
                Err(Error::new(ErrorKind::InUse, message))
            }
        }
    }

    /// The caller has the turn.
    pub(super) fn enqueue(
        &self,
        stream: &Stream,
        kind: CollectiveKind,
        to: &Tensor,
        from: &Tensor,
    ) -> Result<()> {
        let collective = Collective::new(kind, to, from, self.timeout);
        self.check_stream(stream)?;
        collective.check(&self.ctx, self.rank)?;
        self.check()?;
        if to.is_empty() {
            return Ok(());
        }
        match Error::catch_panic("the group", || self.group.enqueue(stream, &collective)) {
            // The other ranks may yet come, and would take the next collective for this one.
            Err(error) if error.kind() == ErrorKind::TimedOut => Err(self.fail(error)),
            outcome => outcome,
        }
    }

    fn check_stream(&self, stream: &Stream) -> Result<()> {
        if *stream.context() != self.ctx {
            let message = format!("{stream:?} is not of the communicator's context");
            return Err(Error::new(ErrorKind::WrongPlace, message));
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        match self.aborted.get() {
            Some(cause) => Err(cause.clone()),
            None => self.group.check().map_err(|error| self.fail(error)),
        }
    }

    /// Aborts the group unless that has been done, and returns the first cause.
    pub(super) fn fail(&self, cause: Error) -> Error {
        if self.aborted.set(cause.clone()).is_ok() {
            self.group.abort(&cause);
        }
        self.aborted.get().cloned().unwrap_or(cause)
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Communicator({} on {})", self.rank, self.ctx.info())
    }
}
