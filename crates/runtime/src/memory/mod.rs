//! Device, pinned and registered memory.

mod addresses;
mod allocate;
mod blocks;
mod claim;
mod host;
mod lease;
mod pages;
mod pool;
mod recent;
mod register;
mod segment;
mod stats;
mod storage;

pub use host::{HostLoan, HostMemory};
pub use register::{Registration, Rejected};
pub use stats::{CopyStats, GraphStats, LiveBlock, MemoryKind, MemoryStats, OutOfMemory, Stats};

pub(crate) use addresses::{AddressBook, Occupancy};
pub(crate) use blocks::Reuse;
pub(crate) use lease::{HostLease, Lease};
pub(crate) use pool::{Flavour, Pool};
pub(crate) use stats::{CopyTotals, Counters};
pub(crate) use storage::{Storage, StorageId};
