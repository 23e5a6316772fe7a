//! The bounds on a checkpoint. Each is far above what real models need, and passing one is an
//! [`ErrorKind::LimitExceeded`](gangway_core::ErrorKind::LimitExceeded).

/// The most bytes in one file's header. It is the format's own limit.
pub const HEADER_BYTES: u64 = 100_000_000;

/// The most bytes in an index file.
pub const INDEX_BYTES: u64 = 256_000_000;

/// The most tensors in a checkpoint, all its shards together.
pub const TENSORS: u64 = 1_000_000;

/// The most dimensions of one tensor.
pub const DIMENSIONS: u64 = 64;
