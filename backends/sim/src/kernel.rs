//! Kernels: checking a launch against its signature, and running the Rust body.

use crate::clock::VectorClock;
use crate::error::{Checked, require};
use crate::machine::State;
use crate::task::{Buffer, Task};
use crate::{Finding, FindingKind};
use gangway_core::kernel::{
    ArgExtras, BadAccess, BadAccessKind, HostArg, KernelSpec, LaunchConfig, Param, ParamKind,
    Signature, UnwrittenBytes,
};
use gangway_core::{Arg, DType, DeviceAddress, Error, HostAddress, Launch, Limits};
use smallvec::SmallVec;
use std::sync::Arc;

#[derive(Debug)]
pub(crate) struct Kernel {
    pub(crate) name: Arc<str>,
    spec: KernelSpec,
}

#[derive(Debug)]
pub(crate) struct LoadedKernel {
    pub(crate) kernel: Arc<Kernel>,
    /// The work that has launched it.
    pub(crate) uses: VectorClock,
}

impl LoadedKernel {
    pub(crate) fn new(spec: &KernelSpec) -> Self {
        let kernel = Arc::new(Kernel { name: spec.name().into(), spec: spec.clone() });
        Self { kernel, uses: VectorClock::default() }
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
        require!(given == wanted, "kernel `{name}` is given {given} arguments for {wanted}");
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
        && !config.is_cooperative
        && within(config.block, limits.max_block)
        && config.block.iter().product::<u32>() <= limits.max_block_threads
        && config.shared <= limits.max_dynamic_shared
}

impl Kernel {
    /// # Safety
    ///
    /// `task` is a launch of this kernel with `args`, and its buffers are the caller's to use.
    pub(crate) unsafe fn run(
        &self,
        config: LaunchConfig,
        args: &[Arg],
        extras: Option<&ArgExtras>,
        task: &Task,
    ) -> Checked {
        let mut buffers = task.buffers.iter();
        let bound: SmallVec<[_; 8]> = (args.iter())
            .map(|arg| matches!(arg, Arg::Buffer { .. }).then(|| buffers.next()).flatten())
            .collect();
        let host_args: SmallVec<[_; 8]> = (args.iter().zip(&bound))
            .map(|pair| match pair {
                (Arg::Scalar(scalar), _) => HostArg::Scalar(*scalar),
                (_, Some(buffer)) => {
                    HostArg::Buffer { address: buffer.start(), len: buffer.bytes.len() }
                }
                (_, None) => HostArg::Buffer { address: HostAddress::new(&()), len: 0 },
            })
            .collect();
        let address = |buffer: &Buffer| buffer.base.offset(buffer.bytes.start);
        let addresses: SmallVec<[_; 8]> =
            bound.iter().map(|buffer| buffer.map_or(DeviceAddress::NULL, address)).collect();
        let in_task = |finding: Finding| finding.line(format_args!("in {}", task.operation));
        for group in self.spec.signature().split(extras) {
            if let (ParamKind::Table(_), Some(array)) =
                (group.param.kind(), bound.get(group.args.start).copied().flatten())
            {
                // SAFETY: the array is one of the task's buffers.
                unsafe { check_table(group.param, array, &addresses[group.operands()]) }
                    .map_err(in_task)?;
            }
        }

        let (spans, sets): (Vec<_>, Vec<_>) = partly_written(&task.buffers).unzip();
        // SAFETY: the caller vouches for the buffers, and `State::admit` has checked their
        // accesses.
        let outcome =
            unsafe { self.spec.run_on_host_tracked(config, &host_args, extras, &addresses, &sets) };
        outcome.map_err(|error| in_task(report(&error, &bound)))?;

        for (span, set) in spans.iter().zip(&sets) {
            span.add_written(&set.ranges());
        }
        Ok(())
    }
}

/// A Rust body takes a table's entries from the launch, and a real kernel takes them from its array,
/// so the two must agree.
///
/// # Safety
///
/// `array` is the caller's to read, and is aligned and as long as `entries`.
unsafe fn check_table(table: &Param, array: &Buffer, entries: &[DeviceAddress]) -> Checked {
    let name = table.name();
    require!(array.unwritten().is_empty(), "the array of table `{name}` was never filled");
    // SAFETY: the caller vouches for the memory, and all of it is written.
    let held = unsafe { std::slice::from_raw_parts(array.start().as_ptr::<u64>(), entries.len()) };
    for (index, (&held, entry)) in held.iter().zip(entries).enumerate() {
        require!(
            held == entry.get(),
            "`{name}[{index}]` is {held:#x}, and its buffer is at {entry}"
        );
    }
    Ok(())
}

/// The spans that hold unwritten bytes. Buffers that overlap make one span, so that what is
/// written through one argument can be read through another. The rest need no tracking.
fn partly_written(buffers: &[Buffer]) -> impl Iterator<Item = (Buffer, UnwrittenBytes)> {
    let mut sorted: SmallVec<[&Buffer; 8]> = buffers.iter().collect();
    sorted.sort_by_key(|buffer| buffer.start());
    let mut spans: Vec<Buffer> = Vec::new();
    for buffer in sorted {
        match spans.last_mut() {
            Some(last) if buffer.start() < last.start().offset(last.bytes.len()) => {
                last.bytes.end = last.bytes.end.max(buffer.bytes.end);
            }
            _ => spans.push(buffer.clone()),
        }
    }
    spans.into_iter().filter_map(|span| {
        let unwritten = Some(span.unwritten()).filter(|parts| !parts.is_empty())?;
        let mut set = UnwrittenBytes::new(span.start(), span.bytes.len());
        unwritten.into_iter().for_each(|part| set.insert(part));
        Some((span, set))
    })
}

fn report(error: &Error, bound: &[Option<&Buffer>]) -> Finding {
    let Some(access) = error.detail::<BadAccess>() else {
        return Finding::new(FindingKind::KernelFailed, error);
    };
    let kind = match access.kind {
        BadAccessKind::OutOfBounds => FindingKind::OutOfBounds,
        BadAccessKind::ReadOnly => FindingKind::ReadOnly,
        BadAccessKind::NeverWritten => FindingKind::NeverWritten,
        _ => FindingKind::KernelFailed,
    };
    match bound[access.param] {
        Some(Buffer { memory, bytes, block, .. }) => {
            let at = |offset| bytes.start.saturating_add(offset);
            let touched = at(access.bytes.start)..at(access.bytes.end);
            Finding::new(kind, memory.name_bytes(&touched, block)).line(error)
        }
        None => Finding::new(kind, "an empty buffer").line(error),
    }
}
