//! Checking a launch against its kernel's signature and the device's limits.

use super::{Body, Call, Kernel};
use crate::error::{Checked, require};
use crate::machine::State;
use gangway_core::kernel::{ArgExtras, LaunchConfig, Param, ParamKind, Signature};
use gangway_core::{Arg, DType, DeviceAddress, Error, ErrorKind, Launch, Limits, Result};
use gangway_ptx::limits::LIVE_THREADS;
use std::sync::Arc;

impl Kernel {
    /// Refuses a configuration that the device allows and this kernel cannot have.
    pub(crate) fn check_config(&self, config: LaunchConfig) -> Result<()> {
        let count =
            |sizes: [u32; 3]| sizes.iter().fold(1, |all: usize, &it| all.saturating_mul(it as _));
        let most = LIVE_THREADS / count(config.block).next_multiple_of(32);
        if config.is_cooperative && count(config.grid) > most {
            let message = format!(
                "a cooperative grid of {:?} is over the {most} blocks that run at once",
                config.grid
            );
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        match &self.body {
            Body::Real(real) | Body::Both(real, _) => real.check_config(config),
            _ => Ok(()),
        }
    }

    /// Refuses a launch that keeps the caller's contract, and that a GPU's driver refuses too.
    pub(crate) fn check_refusals(&self, launch: &Launch<'_>) -> Result<()> {
        self.check_config(launch.config)
            .and_then(|()| match &self.body {
                Body::Real(real) | Body::Both(real, _) if !real.resized.is_empty() => real
                    .parameters(self.spec.signature(), launch, |_| DeviceAddress::NULL)
                    .map(drop),
                _ => Ok(()),
            })
            .map_err(|error| error.context(format_args!("launching `{}`", self.name)))
    }
}

impl State {
    pub(crate) fn check_launch(&self, launch: &Launch<'_>) -> Checked<Arc<Kernel>> {
        let kernel = &self.kernels.get(launch.kernel.word())?.kernel;
        let (name, signature, config) = (&kernel.name, kernel.spec.signature(), launch.config);
        require!(fits(config, &self.limits), "kernel `{name}` is launched with {config:?}");
        let extras = launch.extras;
        require!(describes(extras, signature), "kernel `{name}` is launched with {extras:?}");
        let given = launch.args.len();
        let wanted = signature.split(extras).last().map_or(0, |last| last.args.end);
        let all = wanted + kernel.variables().count();
        require!(given == all, "kernel `{name}` is given {given} arguments for {all}");
        let declared = kernel.module.iter().flat_map(|module| module.declared());
        for (variable, &arg) in declared.zip(&launch.args[wanted..]) {
            let is_it = matches!(arg, Arg::Buffer { region, .. } if region == variable.region);
            require!(is_it, "kernel `{name}` is given {arg:?} for `{}`", variable.param.name());
            self.check_arg(name, &variable.param, arg)?;
        }
        for group in signature.split(extras) {
            let operands = &launch.args[group.operands()];
            operands.iter().try_for_each(|&arg| self.check_arg(name, group.param, arg))?;
            if let ParamKind::Table(_) = group.param.kind() {
                let fits = match launch.args[group.args.start] {
                    Arg::Buffer { region, .. } => {
                        region.len == 8 * operands.len() && self.is_aligned(region, 8)?
                    }
                    array => array == Arg::EmptyBuffer && operands.is_empty(),
                };
                let table = group.param.name();
                require!(
                    fits,
                    "the array of `{table}` of kernel `{name}` does not fit its entries"
                );
            }
        }
        Ok(kernel.clone())
    }

    fn check_arg(&self, kernel: &str, param: &Param, arg: Arg) -> Checked {
        let name = param.name();
        let suits = match (param.kind().access(), arg) {
            (None, Arg::Scalar(scalar)) => {
                if matches!(scalar.dtype(), DType::U64 | DType::I64) {
                    self.check_not_host_address(scalar.bits()).map_err(|finding| {
                        finding.line(format_args!("passed as `{name}` to kernel `{kernel}`"))
                    })?;
                }
                scalar.dtype() == param.dtype()
            }
            (Some(declared), Arg::Buffer { region, access }) => {
                self.is_aligned(region, param.alignment().get())?
                    && (access.writes() || !declared.writes())
            }
            (Some(_), Arg::EmptyBuffer) => true,
            _ => false,
        };
        require!(
            suits,
            "`{name}` of kernel `{kernel}` is given {arg:?}, of the wrong type, access or alignment"
        );
        Ok(())
    }
}

/// Whether `extras` has what a launch with this signature needs, and nothing else.
fn describes(extras: Option<&ArgExtras>, signature: &Signature) -> bool {
    let Some(ArgExtras { list_lens, struct_bytes, .. }) = extras else {
        return signature.is_plain();
    };
    let lists = signature.split(extras).filter(|group| group.param.kind().is_list());
    let structs = signature.passed().filter(|(param, _)| param.kind() == ParamKind::Struct);
    lists.count() == list_lens.len()
        && signature.split(extras).all(|group| group.operands().start <= group.args.end)
        && structs.map(|(_, place)| place.len()).sum::<usize>() == struct_bytes.len()
}

/// An empty grid fits. Only a resizable node may have one, which is checked elsewhere.
fn fits(config: LaunchConfig, limits: &Limits) -> bool {
    let within =
        |sizes: [u32; 3], most: [u32; 3]| (0..3).all(|d| (1..=most[d]).contains(&sizes[d]));
    let divides = |cluster: [u32; 3]| {
        within(cluster, [limits.max_cluster_blocks; 3])
            && cluster.iter().product::<u32>() <= limits.max_cluster_blocks
            && (0..3).all(|d| config.grid[d].is_multiple_of(cluster[d]))
    };
    within(config.grid.map(|blocks| blocks.max(1)), limits.max_grid)
        && config.cluster.is_none_or(divides)
        && within(config.block, limits.max_block)
        && config.block.iter().product::<u32>() <= limits.max_block_threads
        && config.shared <= limits.max_dynamic_shared
}

impl Call<'_> {
    /// A Rust body takes a table's entries from the launch, and a real one takes them from its
    /// array, so the two must agree.
    ///
    /// # Safety
    ///
    /// The buffers are the caller's to use.
    pub(super) unsafe fn check_tables(&self) -> Checked {
        let groups = self.kernel.spec.signature().split(self.extras());
        for table in groups.filter(|group| matches!(group.param.kind(), ParamKind::Table(_))) {
            let (Some(array), name) = (self.buffers[table.args.start], table.param.name()) else {
                continue;
            };
            require!(array.unwritten().is_empty(), "the array of table `{name}` was never filled");
            // SAFETY: the caller vouches for the array.
            let (held, _) = unsafe { array.contents() }.as_chunks();
            for (index, (&held, position)) in held.iter().zip(table.operands()).enumerate() {
                let (held, entry) = (u64::from_le_bytes(held), self.address(position));
                require!(
                    held == entry.get(),
                    "`{name}[{index}]` is {held:#x}, and its buffer is at {entry}"
                );
            }
        }
        Ok(())
    }
}
