//! Groups of ranks, and the collectives that they run on streams.
//!
//! A [`RankGroup`] is the transport, and a [`Communicator`] is all that is written once above it: the
//! checks, waiting with a timeout, and agreeing on whether a step went well.

mod agreement;
mod collective;
mod communicator;
mod failure;
mod local;
mod poll;
mod reduce;

pub(crate) use agreement::Session;
pub use collective::{Collective, CollectiveKind, Reduction};
pub use communicator::Communicator;
pub use failure::RankError;
pub(crate) use failure::blame;
pub use local::LocalGroup;
pub use poll::poll_until;

use crate::Rank;
use gangway_core::{Error, Result};
use gangway_runtime::Stream;

/// One rank's end of a transport for collectives, such as an NCCL communicator. Programs use it
/// through a [`Communicator`], which checks every argument first.
///
/// All ranks enqueue the same collectives in the same order. A library that takes a raw stream is
/// called inside [`Stream::foreign_fully_committed`], which gives it the runtime's ordering and
/// lifetimes, both eagerly and in a graph. Dropping a group must not hang if another rank has died.
pub trait RankGroup: Send + Sync + 'static {
    /// This rank, and how many there are. It never changes.
    fn rank(&self) -> Rank;

    /// Puts `collective` on `stream`, or records it if the stream is being captured. No two calls
    /// are under way at once.
    ///
    /// It can return before the other ranks have come, and the stream then waits for them. If it
    /// waits for them on the host, it gives up after the collective's
    /// [`timeout`](Collective::timeout) with [`TimedOut`](gangway_core::ErrorKind::TimedOut).
    ///
    /// It should take no memory from the context's pools: a rank that has run out says so through
    /// a collective.
    fn enqueue(&self, stream: &Stream, collective: &Collective<'_>) -> Result<()>;

    /// Fails if the group has broken since, as when a peer's connection closes. It does not block.
    /// The kind is [`Aborted`](gangway_core::ErrorKind::Aborted) if the fault may be another rank's.
    fn check(&self) -> Result<()>;

    /// Ends this rank's collectives without waiting for any other rank, so that the streams which
    /// they block run on. Their outputs are then unspecified.
    ///
    /// It is called at most once, on any thread, and perhaps during an `enqueue`, which it ends too.
    /// A transport that can pass `cause` on to the other ranks spares them their timeout.
    fn abort(&self, cause: &Error);
}
