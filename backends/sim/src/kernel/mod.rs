//! Kernels: which body runs, and the running of it.

mod comparison;
mod contract;
mod loading;
mod real_body;
pub(crate) mod report;
mod rust_body;
mod spans;

use crate::clock::VectorClock;
use crate::error::Checked;
use crate::module::Module;
use crate::task::{Buffer, Task};
use crate::{Finding, Tolerance};
use gangway_core::kernel::{ArgExtras, KernelSpec, LaunchConfig, Param};
use gangway_core::{Arg, DeviceAddress, Launch, Region};
use real_body::RealBody;
use smallvec::SmallVec;
use std::sync::Arc;

/// What a simulator's interpreter has run to the end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelStats {
    /// Launches of [real bodies](crate::Bodies).
    pub real_launches: u64,
    /// Their instructions, counted once for each thread that ran one.
    pub instructions: u64,
}

#[derive(Debug)]
pub(crate) struct Kernel {
    pub(crate) name: Arc<str>,
    spec: KernelSpec,
    body: Body,
    /// The module that the user loaded, if it is of one.
    module: Option<Arc<Module>>,
}

#[derive(Debug)]
enum Body {
    Rust,
    Real(RealBody),
    /// The Rust body's results are kept, and the real body's must agree with them.
    Both(RealBody, Tolerance),
    Opaque,
}

#[derive(Debug)]
pub(crate) struct LoadedKernel {
    pub(crate) kernel: Arc<Kernel>,
    /// The work that has launched it.
    pub(crate) uses: VectorClock,
}

impl From<Kernel> for LoadedKernel {
    fn from(kernel: Kernel) -> Self {
        Self { kernel: Arc::new(kernel), uses: VectorClock::default() }
    }
}

/// One launch, with the memory behind its arguments.
struct Call<'a> {
    kernel: &'a Kernel,
    launch: Launch<'a>,
    /// For each argument, its buffer if it has one.
    buffers: SmallVec<[Option<&'a Buffer>; 8]>,
}

/// A buffer argument, with the parameter or the variable that it is for.
struct Operand<'a> {
    param: &'a Param,
    /// Which of the parameter's buffers it is, if that has a list of them.
    entry: Option<usize>,
    /// Where its pointer lies among the packed parameters, if it is passed.
    passed_at: Option<usize>,
    /// `None` if it is empty.
    buffer: Option<&'a Buffer>,
    /// A table's array is read-only, whatever the kernel does to the buffers in it.
    is_array: bool,
}

impl Kernel {
    fn variables(&self) -> impl Iterator<Item = &Param> {
        self.module.iter().flat_map(|module| module.declared()).map(|variable| &variable.param)
    }

    /// # Safety
    ///
    /// `task` is `launch`, which is of this kernel, and its buffers are the caller's to use.
    pub(crate) unsafe fn run(&self, launch: Launch<'_>, task: &Task) -> Checked {
        let mut all = task.buffers.iter();
        let buffer = |arg| matches!(arg, &Arg::Buffer { .. }).then(|| all.next()).flatten();
        let call = Call { kernel: self, launch, buffers: launch.args.iter().map(buffer).collect() };
        // SAFETY: the caller vouches for the buffers, and `State::admit` has checked their accesses.
        let outcome = unsafe {
            call.check_tables().and_then(|()| match &self.body {
                Body::Rust => rust_body::run(&call),
                Body::Real(real) => real.run(&call),
                Body::Both(real, tolerance) => comparison::run(&call, real, *tolerance),
                Body::Opaque => {
                    call.count_outputs_as_written();
                    Ok(())
                }
            })
        };
        outcome.map_err(|finding: Finding| finding.line(format_args!("in {}", task.operation)))
    }
}

impl<'a> Call<'a> {
    fn config(&self) -> LaunchConfig {
        self.launch.config
    }

    fn extras(&self) -> Option<&'a ArgExtras> {
        self.launch.extras
    }

    fn address(&self, position: usize) -> DeviceAddress {
        self.buffers[position].map_or(DeviceAddress::NULL, Buffer::address)
    }

    /// Where a kernel finds a region that is one of the arguments.
    fn locate(&self, region: Region) -> DeviceAddress {
        let is_it = |arg: &Arg| matches!(*arg, Arg::Buffer { region: own, .. } if own == region);
        self.launch.args.iter().position(is_it).map_or(DeviceAddress::NULL, |it| self.address(it))
    }

    /// Every argument that is not a scalar.
    fn operands(&self) -> impl Iterator<Item = Operand<'a>> {
        let groups = self.kernel.spec.signature().split(self.extras());
        let groups = groups.filter(|group| group.param.kind().access().is_some());
        let of_params = groups.flat_map(move |group| {
            let (first, is_passed) = (group.operands().start, group.param.passed_size().get() > 0);
            group.args.clone().map(move |position| Operand {
                param: group.param,
                entry: position.checked_sub(first).filter(|_| group.param.kind().is_list()),
                passed_at: (is_passed && position == group.args.start).then(|| group.offset.get()),
                buffer: self.buffers[position],
                is_array: position < first,
            })
        });
        let trailing = &self.buffers[self.buffers.len() - self.kernel.variables().count()..];
        of_params.chain(self.kernel.variables().zip(trailing).map(|(param, &buffer)| Operand {
            param,
            entry: None,
            passed_at: None,
            buffer,
            is_array: false,
        }))
    }

    /// What an opaque kernel does. Bytes that had a value keep it, and the rest become zero.
    ///
    /// # Safety
    ///
    /// The buffers are the caller's to use.
    unsafe fn count_outputs_as_written(&self) {
        for buffer in self.operands().filter(Operand::is_writable).filter_map(|it| it.buffer) {
            for gap in buffer.unwritten() {
                // SAFETY: the gap lies within a buffer that the kernel may write.
                unsafe { buffer.start().offset(gap.start).as_ptr::<u8>().write_bytes(0, gap.len()) }
            }
            buffer.add_written(&[]);
        }
    }
}

impl Operand<'_> {
    fn is_writable(&self) -> bool {
        !self.is_array && self.param.kind().access().is_some_and(|access| access.writes())
    }

    /// As the kernel's source writes it.
    fn name(&self) -> std::borrow::Cow<'_, str> {
        let name = self.param.name();
        self.entry.map_or(name.into(), |entry| format!("{name}[{entry}]").into())
    }
}
