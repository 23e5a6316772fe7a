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
use crate::holes::Holes;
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
    holes: &'a Holes,
    /// If there are holes: for each argument, what they leave of its buffer.
    pieces: Vec<Vec<Buffer>>,
}

/// A buffer argument, with the parameter or the variable that it is for.
#[derive(Clone, Copy)]
struct Operand<'a> {
    /// Its place among the arguments.
    position: usize,
    /// How many bytes into the argument it starts, if it is a piece that holes have left.
    piece_at: Option<usize>,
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
    pub(crate) fn signature(&self) -> &gangway_core::kernel::Signature {
        self.spec.signature()
    }

    fn variables(&self) -> impl Iterator<Item = &Param> {
        self.module.iter().flat_map(|module| module.declared()).map(|variable| &variable.param)
    }

    /// # Safety
    ///
    /// `task` is `launch`, which is of this kernel, and its buffers are the caller's to use.
    pub(crate) unsafe fn run(&self, launch: Launch<'_>, task: &Task) -> Checked {
        let mut all = task.buffers.iter();
        let buffer = |arg| matches!(arg, &Arg::Buffer { .. }).then(|| all.next()).flatten();
        let (buffers, holes): (SmallVec<_>, _) =
            (launch.args.iter().map(buffer).collect(), &task.holes);
        let around = |buffer: &Option<&Buffer>| buffer.map_or(Vec::new(), |it| holes.around(it));
        let pieces =
            if holes.is_empty() { Vec::new() } else { buffers.iter().map(around).collect() };
        let call = Call { kernel: self, launch, buffers, holes, pieces };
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

    /// What the kernel may touch: every argument that is not a scalar, or its pieces if it has holes.
    fn operands(&self) -> impl Iterator<Item = Operand<'_>> {
        self.whole_operands().flat_map(|whole| {
            let cut =
                whole.buffer.zip(self.pieces.get(whole.position)).filter(|(buffer, pieces)| {
                    pieces.first().is_none_or(|first| first.bytes != buffer.bytes)
                });
            let pieces = cut.into_iter().flat_map(move |(buffer, pieces)| {
                pieces.iter().map(move |piece| Operand {
                    piece_at: Some(piece.bytes.start - buffer.bytes.start),
                    passed_at: None,
                    buffer: Some(piece),
                    ..whole
                })
            });
            cut.is_none().then_some(whole).into_iter().chain(pieces)
        })
    }

    /// The finding for touching `len` bytes at a device address, if they are in a hole.
    fn explain_hole(&self, address: u64, len: u64) -> Option<Finding> {
        self.whole_operands().find_map(|operand| {
            let buffer = operand.buffer?;
            let into = address.checked_sub(buffer.address().get())? as usize;
            let start = (into < buffer.bytes.len()).then(|| buffer.bytes.start + into)?;
            let finding = self.holes.explain(buffer, &(start..start + len as usize))?;
            let element = into / operand.param.dtype().alignment().get();
            Some(finding.line(format_args!("that is `{}[{element}]`", operand.name())))
        })
    }

    fn whole_operands(&self) -> impl Iterator<Item = Operand<'a>> {
        let groups = self.kernel.spec.signature().split(self.extras());
        let groups = groups.filter(|group| group.param.kind().access().is_some());
        let of_params = groups.flat_map(move |group| {
            let (first, is_passed) = (group.operands().start, group.param.passed_size().get() > 0);
            group.args.clone().map(move |position| Operand {
                position,
                piece_at: None,
                param: group.param,
                entry: position.checked_sub(first).filter(|_| group.param.kind().is_list()),
                passed_at: (is_passed && position == group.args.start).then(|| group.offset.get()),
                buffer: self.buffers[position],
                is_array: position < first,
            })
        });
        let trailing = self.buffers.len() - self.kernel.variables().count()..;
        of_params.chain(self.kernel.variables().zip(trailing).map(|(param, position)| Operand {
            position,
            piece_at: None,
            param,
            entry: None,
            passed_at: None,
            buffer: self.buffers[position],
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
        let name = self.entry.map_or(name.into(), |entry| format!("{name}[{entry}]").into());
        match self.piece_at.map(|bytes| bytes / self.param.dtype().alignment().get()) {
            None | Some(0) => name,
            Some(elements) => format!("({name} + {elements})").into(),
        }
    }
}
