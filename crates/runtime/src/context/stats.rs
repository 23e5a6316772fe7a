//! What a context reports about its memory, its copies and its graphs.

use crate::pool::MemoryStats;
use gangway_core::ByteSize;

/// A context's counts since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Device memory.
    pub device: MemoryStats,
    /// Pinned memory. Registered memory is not counted.
    pub pinned: MemoryStats,
    /// Bytes that were queued for copying.
    pub copied: CopyStats,
    /// Work on graphs.
    pub graphs: GraphStats,
}

/// Bytes copied by the device, by direction. Graph replays count too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CopyStats {
    /// Uploads.
    pub host_to_device: ByteSize,
    /// Downloads.
    pub device_to_host: ByteSize,
    /// Copies within device memory.
    pub device_to_device: ByteSize,
    /// Copies within pinned and registered memory.
    pub host_to_host: ByteSize,
    /// Queued copies from the device memory of [peers](crate::Context::peer_access).
    pub peer_to_device: ByteSize,
}

/// Counts of work on graphs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GraphStats {
    /// Captures that ended in a graph.
    pub captures: u64,
    /// Native graphs built.
    pub instantiations: u64,
    /// Nodes of native graphs changed in place.
    pub patches: u64,
    /// Replays queued.
    pub replays: u64,
}

impl CopyStats {
    /// One copy, by whether each end is host memory.
    pub(crate) fn of(from_host: bool, to_host: bool, size: ByteSize) -> Self {
        let mut stats = Self::default();
        *match (from_host, to_host) {
            (true, false) => &mut stats.host_to_device,
            (false, true) => &mut stats.device_to_host,
            (false, false) => &mut stats.device_to_device,
            (true, true) => &mut stats.host_to_host,
        } = size;
        stats
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            host_to_device: self.host_to_device + other.host_to_device,
            device_to_host: self.device_to_host + other.device_to_host,
            device_to_device: self.device_to_device + other.device_to_device,
            host_to_host: self.host_to_host + other.host_to_host,
            peer_to_device: self.peer_to_device + other.peer_to_device,
        }
    }
}

impl Stats {
    /// Adds one thread's counts of copies and of graph work.
    pub(super) fn add_thread(&mut self, Self { copied, graphs, .. }: &Self) {
        self.copied = self.copied.plus(*copied);
        self.graphs.captures += graphs.captures;
        self.graphs.instantiations += graphs.instantiations;
        self.graphs.patches += graphs.patches;
        self.graphs.replays += graphs.replays;
    }
}
