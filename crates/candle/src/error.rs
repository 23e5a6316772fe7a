//! Gangway's errors as candle's.

use gangway::ErrorKind;
use std::io;

/// candle's `Io` and `io::Error` both show their contents and pass on its source, so this level is
/// what makes Gangway's error the source.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Caused(#[source] gangway::Error);

/// candle's variants for other libraries' errors have no source, and neither has an error to which
/// candle's backtrace was added.
pub(crate) fn to_candle(error: gangway::Error) -> candle_core::Error {
    let kind = match error.kind() {
        ErrorKind::NotFound => io::ErrorKind::NotFound,
        ErrorKind::BadCheckpoint => io::ErrorKind::InvalidData,
        ErrorKind::OutOfMemory => io::ErrorKind::OutOfMemory,
        ErrorKind::Unsupported => io::ErrorKind::Unsupported,
        _ => error.detail::<io::Error>().map_or(io::ErrorKind::Other, io::Error::kind),
    };
    io::Error::new(kind, Caused(error)).into()
}
