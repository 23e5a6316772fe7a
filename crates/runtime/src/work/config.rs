//! A launch's geometry: its checks, and the slots through which a graph can change it.

use super::Kernel;
use crate::context::Context;
use crate::refuse;
use crate::tensor::{Number, ScalarSlot, SlotId, Value};
use gangway_core::kernel::LaunchConfig;
use gangway_core::{ByteSize, DType, Error, Limits, Result};

/// A [`LaunchConfig`] with parts that are [`ScalarSlot`]s, for
/// [`launch_resizable`](crate::Stream::launch_resizable).
#[derive(Clone, Copy, Debug)]
pub struct ResizableConfig {
    config: LaunchConfig,
    /// The grid's three sizes, and then the dynamic shared size.
    values: [Option<Value>; 4],
}

/// The slots of a [`ResizableConfig`], in the same order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct ConfigSlots([Option<SlotId>; 4]);

const SHARED: usize = 3;

impl ResizableConfig {
    /// `config`, with no slot yet.
    pub const fn new(config: LaunchConfig) -> Self {
        Self { config, values: [None; 4] }
    }

    /// Takes the number of blocks along x from `slot`.
    #[must_use]
    pub fn grid_x(self, slot: &ScalarSlot) -> Self {
        self.with(0, slot)
    }

    /// Takes the number of blocks along y from `slot`.
    #[must_use]
    pub fn grid_y(self, slot: &ScalarSlot) -> Self {
        self.with(1, slot)
    }

    /// Takes the number of blocks along z from `slot`.
    #[must_use]
    pub fn grid_z(self, slot: &ScalarSlot) -> Self {
        self.with(2, slot)
    }

    /// Takes the bytes of dynamic shared memory from `slot`.
    #[must_use]
    pub fn shared(self, slot: &ScalarSlot) -> Self {
        self.with(SHARED, slot)
    }

    fn with(mut self, part: usize, slot: &ScalarSlot) -> Self {
        self.values[part] = Some(slot.into());
        self
    }

    /// The configuration that the slots' initial values give, and the slots.
    pub(crate) fn resolve(mut self) -> Result<(LaunchConfig, ConfigSlots)> {
        for (part, value) in self.values.iter().enumerate() {
            value.iter().try_for_each(|value| set_part(&mut self.config, part, value.number))?;
        }
        Ok((self.config, ConfigSlots(self.values.map(|value| value?.slot))))
    }
}

impl ConfigSlots {
    pub(crate) fn iter(self) -> impl Iterator<Item = SlotId> {
        self.0.into_iter().flatten()
    }

    pub(crate) fn is_empty(self) -> bool {
        self == Self::default()
    }

    /// `config` with `number` wherever it has `slot`.
    pub(crate) fn set(
        self,
        mut config: LaunchConfig,
        slot: SlotId,
        number: Number,
    ) -> Result<LaunchConfig> {
        let mut parts = (0..self.0.len()).filter(|&part| self.0[part] == Some(slot));
        parts.try_for_each(|part| set_part(&mut config, part, number)).map(|()| config)
    }
}

fn set_part(config: &mut LaunchConfig, part: usize, number: Number) -> Result<()> {
    let size = number.encode(DType::U64)?.bits();
    let Ok(size) = u32::try_from(size) else {
        refuse!(LimitExceeded, "{size} is over every limit on a grid and on shared memory");
    };
    match part {
        SHARED => config.shared = ByteSize::new(size as usize),
        axis => config.grid[axis] = size,
    }
    Ok(())
}

impl Kernel {
    /// Fails unless the device allows `config`, which can have an empty grid.
    ///
    /// The kernel's own limits are checked too where the driver would only tell later or vaguely:
    /// for a resizable, a cluster or a cooperative launch.
    #[inline(always)]
    pub(crate) fn check_config(
        &self,
        context: &Context,
        config: &LaunchConfig,
        is_resizable: bool,
    ) -> Result<()> {
        let is_plain = !is_resizable && config.cluster.is_none() && !config.is_cooperative;
        check_limits(config, &context.info().limits)
            .and_then(|()| if is_plain { Ok(()) } else { self.check_own_limits(context, *config) })
            .map_err(|error| self.blame(error))
    }

    #[cold]
    fn blame(&self, error: Error) -> Error {
        error.context(format_args!("kernel `{}`", self.spec().name()))
    }

    #[inline(never)]
    fn check_own_limits(&self, context: &Context, config: LaunchConfig) -> Result<()> {
        context.require_all(config.needs())?;
        if let Some(cluster) = config.cluster {
            let (grid, most) = (config.grid, context.info().limits.max_cluster_blocks);
            if cluster.contains(&0) || (0..3).any(|axis| grid[axis] % cluster[axis] != 0) {
                refuse!(
                    InvalidArgument,
                    "clusters of {cluster:?} do not divide a grid of {grid:?}"
                );
            }
            if product(cluster) > most {
                refuse!(LimitExceeded, "a cluster of {cluster:?} is over {most} blocks");
            }
        }
        if config.is_empty() {
            return Ok(());
        }
        // SAFETY: the kernel is loaded on this context, and `config` is within its limits.
        context.driver().call(|b| unsafe { b.device().check_config(self.code().get(), config) })
    }
}

fn product(sizes: [u32; 3]) -> u32 {
    sizes.iter().fold(1, |all: u32, &size| all.saturating_mul(size))
}

#[inline(always)]
fn check_limits(config: &LaunchConfig, limits: &Limits) -> Result<()> {
    let LaunchConfig { grid, block, shared, .. } = config;
    let within =
        |[x, y, z]: &[u32; 3], most: &[u32; 3]| *x <= most[0] && *y <= most[1] && *z <= most[2];
    let threads = u128::from(block[0]) * u128::from(block[1]) * u128::from(block[2]);
    if threads == 0 {
        refuse!(InvalidArgument, "a block of {:?} has no threads", config.block);
    }
    if threads > limits.max_block_threads.into() || !within(block, &limits.max_block) {
        let (block, most, all) = (*block, limits.max_block, limits.max_block_threads);
        refuse!(LimitExceeded, "a block of {block:?} is over {most:?}, or over {all} threads");
    }
    if !within(grid, &limits.max_grid) {
        refuse!(LimitExceeded, "a grid of {:?} is over {:?}", config.grid, limits.max_grid);
    }
    if *shared > limits.max_dynamic_shared {
        let most = limits.max_dynamic_shared;
        refuse!(LimitExceeded, "{} of shared memory is over {most}", config.shared);
    }
    Ok(())
}
