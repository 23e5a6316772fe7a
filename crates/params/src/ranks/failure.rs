//! Errors that name a rank, and how they pass to the other ranks.

use crate::{Printable, Rank};
use gangway_core::{Error, ErrorKind};

/// The kinds that are true of every rank's call. Any other, such as a device's fault, would
/// describe the wrong context, so the other ranks get the first.
const SHARED_KINDS: [ErrorKind; 6] = [
    ErrorKind::Aborted,
    ErrorKind::TimedOut,
    ErrorKind::OutOfMemory,
    ErrorKind::BadCheckpoint,
    ErrorKind::Io,
    ErrorKind::Cancelled,
];

/// A failure of one rank, as any rank reports it. [`Error::detail`] gives it back.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{rank}: {cause}")]
#[non_exhaustive]
pub struct RankError {
    /// The rank that failed.
    pub rank: Rank,
    /// What went wrong there. Its typed detail stays on that rank.
    #[source]
    pub cause: Error,
}

/// Names `rank` in `cause`, and keeps the kind and the detail.
pub(crate) fn blame(rank: Rank, cause: Error) -> Error {
    Error::with_detail(cause.kind(), RankError { rank, cause })
}

/// Names `rank` in `error`, unless that is news of the other ranks.
pub(super) fn blame_if_local(rank: Rank, error: Error) -> Error {
    let is_news = matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Aborted);
    if is_news || error.detail::<RankError>().is_some() { error } else { blame(rank, error) }
}

/// `cause` as the other ranks are told it.
pub(super) fn encode(cause: &Error) -> Vec<u8> {
    let kind = SHARED_KINDS.iter().position(|&it| it == cause.kind()).unwrap_or(0);
    [&[kind as u8], cause.to_string().as_bytes()].concat()
}

/// The error for what `rank` [told](encode) of its failure.
pub(super) fn decode(rank: Rank, told: &[u8]) -> Error {
    let (&kind, text) = told.split_first().unwrap_or((&0, &[]));
    let kind = SHARED_KINDS.get(usize::from(kind)).copied().unwrap_or(ErrorKind::Aborted);
    blame(rank, Error::new(kind, Printable(String::from_utf8_lossy(text)).to_string()))
}
