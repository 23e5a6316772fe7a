//! Kernels: checking a launch against its signature, and running the Rust body.

use crate::clock::VectorClock;
use crate::error::{Checked, require};
use crate::machine::State;
use crate::task::{Buffer, Task};
use crate::{Finding, FindingKind};
use gangway_core::kernel::{
    BadAccess, BadAccessKind, HostArg, KernelSpec, LaunchConfig, Param, ParamKind, UnwrittenBytes,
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
        let (name, params, config) = (&kernel.name, kernel.spec.params(), launch.config);
        require!(fits(config, &self.limits), "kernel `{name}` is launched with {config:?}");
        let (given, wanted) = (launch.args.len(), params.len());
        require!(given == wanted, "kernel `{name}` is given {given} arguments for {wanted}");
        params.iter().zip(launch.args).try_for_each(|(p, arg)| self.check_arg(name, p, *arg))?;
        Ok(kernel.clone())
    }

    fn check_arg(&self, kernel: &str, param: &Param, arg: Arg) -> Checked {
        let name = param.name();
        let suits = match (param.kind(), arg) {
            (ParamKind::Scalar, Arg::Scalar(scalar)) => {
                if matches!(scalar.dtype(), DType::U64 | DType::I64) {
                    self.check_not_host_address(scalar.bits()).map_err(|finding| {
                        finding.line(format_args!("passed as `{name}` to kernel `{kernel}`"))
                    })?;
                }
                scalar.dtype() == param.dtype()
            }
            (ParamKind::Buffer(declared), Arg::Buffer { region, access }) => {
                self.is_aligned(region, param.alignment().get())?
                    && (access.writes() || !declared.writes())
            }
            (ParamKind::Buffer(_), Arg::EmptyBuffer) => true,
            _ => false,
        };
        require!(
            suits,
            "`{name}` of kernel `{kernel}` is given {arg:?}, of the wrong type, access or alignment"
        );
        Ok(())
    }
}

fn fits(config: LaunchConfig, limits: &Limits) -> bool {
    let within =
        |sizes: [u32; 3], most: [u32; 3]| (0..3).all(|d| (1..=most[d]).contains(&sizes[d]));
    within(config.grid, limits.max_grid)
        && within(config.block, limits.max_block)
        && config.block.iter().product::<u32>() <= limits.max_block_threads
        && config.shared <= limits.max_dynamic_shared
}

impl Kernel {
    /// # Safety
    ///
    /// `task` is a launch of this kernel with `args`, and its buffers are the caller's to use.
    pub(crate) unsafe fn run(&self, config: LaunchConfig, args: &[Arg], task: &Task) -> Checked {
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

        let (spans, sets): (Vec<_>, Vec<_>) = partly_written(&task.buffers).unzip();
        // SAFETY: the caller vouches for the buffers, and `State::admit` has checked their
        // accesses.
        let outcome =
            unsafe { self.spec.run_on_host_tracked(config, &host_args, None, &addresses, &sets) };
        outcome
            .map_err(|error| report(&error, &bound).line(format_args!("in {}", task.operation)))?;

        for (span, set) in spans.iter().zip(&sets) {
            span.add_written(&set.ranges());
        }
        Ok(())
    }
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
