//! The geometry of a launch.

use crate::{ByteSize, Capabilities, Capability};

/// How many blocks a launch has, and how many threads each block has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct LaunchConfig {
    /// Blocks along x, y and z. A grid with no blocks runs nothing.
    pub grid: [u32; 3],
    /// Threads of one block along x, y and z.
    pub block: [u32; 3],
    /// Dynamic shared memory for each block.
    pub shared: ByteSize,
    /// Blocks of one cluster along x, y and z, which divide the grid's. `None` leaves clusters to
    /// the kernel's own attributes.
    ///
    /// Goes with [`Capability::ClusterLaunch`](crate::Capability::ClusterLaunch).
    pub cluster: Option<[u32; 3]>,
    /// Whether all the blocks run at once, so that they can wait for each other.
    ///
    /// Goes with [`Capability::CooperativeLaunch`](crate::Capability::CooperativeLaunch).
    pub is_cooperative: bool,
}

impl LaunchConfig {
    /// A grid of blocks, with no dynamic shared memory.
    pub const fn new(grid: [u32; 3], block: [u32; 3]) -> Self {
        Self { grid, block, shared: ByteSize::ZERO, cluster: None, is_cooperative: false }
    }

    /// `blocks` blocks of `threads` threads, along x.
    pub const fn linear(blocks: u32, threads: u32) -> Self {
        Self::new([blocks, 1, 1], [threads, 1, 1])
    }

    /// At least one thread for each of `count` elements, in blocks of 256. From 2³⁹ elements on
    /// there are fewer threads than elements, which a `GW_FOR_EACH` loop makes up for.
    #[inline]
    pub fn for_elements(count: usize) -> Self {
        Self::linear(count.div_ceil(256).min(i32::MAX as usize) as u32, 256)
    }

    /// This configuration, with dynamic shared memory.
    #[must_use]
    pub const fn with_shared(self, shared: ByteSize) -> Self {
        Self { shared, ..self }
    }

    /// This configuration, with its blocks grouped in clusters of so many.
    #[must_use]
    pub const fn with_cluster(self, cluster: [u32; 3]) -> Self {
        Self { cluster: Some(cluster), ..self }
    }

    /// This configuration as a cooperative launch, which a kernel needs to synchronize its grid.
    #[must_use]
    pub const fn cooperative(self) -> Self {
        Self { is_cooperative: true, ..self }
    }

    /// What a device needs in order to make such a launch.
    #[inline]
    pub const fn needs(&self) -> Capabilities {
        let mut needs = Capabilities::NONE;
        if self.cluster.is_some() {
            needs = needs.with(Capability::ClusterLaunch);
        }
        if self.is_cooperative {
            needs = needs.with(Capability::CooperativeLaunch);
        }
        needs
    }

    /// Whether the grid has no blocks.
    #[inline]
    pub const fn is_empty(&self) -> bool {
        matches!(self.grid, [0, _, _] | [_, 0, _] | [_, _, 0])
    }
}
