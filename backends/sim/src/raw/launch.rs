//! Running a kernel that may reach any memory of its GPU.

use super::space::{Space, buffer};
use super::{Job, Label};
use crate::error::Checked;
use crate::kernel::report::describe;
use crate::machine::Machine;
use crate::task::Buffer;
use crate::{Finding, FindingKind};
use gangway_compiler::kernel_name;
use gangway_core::kernel::LaunchConfig;
use gangway_core::{Access, Ordinal};
use gangway_ptx::{self as ptx, Footprint, Owner, Stretch, Strictness};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// A kernel with its arguments.
#[derive(Clone, Debug)]
pub struct Launch {
    /// What runs.
    pub kernel: ptx::Kernel,
    /// The GPU whose memory it can reach, besides pinned memory.
    pub gpu: Ordinal,
    /// Its grid.
    pub config: LaunchConfig,
    /// The parameters, each at its offset.
    pub parameters: Vec<u8>,
    /// The address of each of its module's variables, which are allocations of their own.
    pub variables: Arc<[u64]>,
    /// Takes what it prints.
    pub print: fn(&str),
}

impl Launch {
    /// Adds the kernel's name to that of the call which launches it.
    pub(super) fn label(&self, call: &Label) -> Label {
        let (kernel, call) = (self.kernel.clone(), call.clone());
        Label(Arc::new(fmt::from_fn(move |f| {
            write!(f, "kernel `{}` from {call}", kernel_name(kernel.entry().name()))
        })))
    }

    pub(super) fn run(&self, machine: &Machine, space: &mut Space, job: &Job) -> Checked {
        let LaunchConfig { grid, block, shared, is_cooperative, .. } = self.config;
        let mut launch = ptx::Launch::new(grid, block, &self.parameters);
        (launch.dynamic_shared, launch.cooperative) = (shared.get(), is_cooperative);
        (launch.variables, launch.budget) = (&self.variables, machine.settings.budget.0);
        if machine.settings.is_pedantic {
            launch.strictness = Strictness::Pedantic;
        }
        let mut stats = machine.kernel_stats.lock();
        launch.seed = machine.seed.0.wrapping_add(stats.real_launches << 32);
        stats.real_launches += 1;

        let lender = Lender { space, gpu: self.gpu, loans: RefCell::default() };
        let outcome = self.kernel.run(&launch, &mut ptx::Memory::lent_by(&lender));
        // A kernel that races with other work can read anything, so the race is the better report.
        for (start, Loan { footprint, .. }) in lender.loans.into_inner() {
            job.admit(space, start, Access::Read, footprint.read)?;
            job.admit(space, start, Access::Write, footprint.written)?;
            job.admit(space, start, Access::ReadWrite, footprint.atomic)?;
        }
        match outcome {
            Ok(outcome) => (self.print)(&outcome.output),
            Err(ptx::Error::Finding(found)) => {
                (self.print)(&found.output);
                return Err(job.blame(report(&found, machine, space)));
            }
            Err(error) => return Err(job.blame(Finding::new(FindingKind::KernelFailed, error))),
        }
        Ok(())
    }
}

fn report(found: &ptx::Finding, machine: &Machine, space: &Space) -> Finding {
    let finding = describe(found, machine.settings.budget);
    let Some(place) = &found.place else { return finding };
    match (place.owner, space.holding(place.address.wrapping_add_signed(-place.offset))) {
        (Owner::Unmapped, _) => {
            finding.at_stray_address(place.address).explained(|it| Some(space.explain(it)))
        }
        (Owner::Lent, Some((_, allocation))) => {
            finding.line(format_args!("`{}` is {}", place.name, allocation.name()))
        }
        _ => finding,
    }
}

#[derive(Debug)]
struct Lender<'a> {
    space: &'a Space,
    gpu: Ordinal,
    loans: RefCell<BTreeMap<u64, Loan>>,
}

#[derive(Debug)]
struct Loan {
    buffer: Buffer,
    unwritten: Vec<Range<usize>>,
    footprint: Footprint,
}

impl ptx::Lender for Lender<'_> {
    fn lend(&self, address: u64) -> Option<Stretch<'_>> {
        let (start, allocation) = self.space.holding(address)?;
        let (memory, mut loans) = (&allocation.memory, self.loans.borrow_mut());
        if allocation.gpu.is_some_and(|gpu| gpu != self.gpu) || loans.contains_key(&start) {
            return None;
        }
        let buffer = buffer(memory, start, 0..memory.len);
        let (first, unwritten) = (buffer.start().as_ptr::<u8>(), buffer.unwritten());
        // SAFETY: the space keeps the memory alive, no other work runs, and it is lent only once.
        // The host may go on using the rest of pinned memory, as it may beside a GPU: the interpreter
        // touches no byte that the kernel does not.
        let stretch = unsafe {
            allocation.veil.swap(memory, &buffer.bytes);
            match memory.is_read_only() {
                true => Stretch::read_only(start, std::slice::from_raw_parts(first, memory.len)),
                false => Stretch::new(start, std::slice::from_raw_parts_mut(first, memory.len)),
            }
        };
        let stretch = stretch.with_unwritten(ptx::Unwritten::from_iter(unwritten.iter().cloned()));
        loans.insert(start, Loan { buffer, unwritten, footprint: Footprint::default() });
        Some(stretch)
    }

    fn take_back(&self, start: u64, footprint: Footprint) {
        let mut loans = self.loans.borrow_mut();
        let Some((loan, (_, allocation))) = loans.get_mut(&start).zip(self.space.holding(start))
        else {
            return;
        };
        // SAFETY: the veil is this memory's, and the kernel has ended.
        unsafe { allocation.veil.swap(&allocation.memory, &loan.buffer.bytes) }
        if !allocation.memory.is_host() {
            loan.buffer.change_unwritten(&loan.unwritten, footprint.unwritten.ranges());
        }
        loan.footprint = footprint;
    }
}
