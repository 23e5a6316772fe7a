//! Running the PTX of the kernel that ships, in the checked interpreter.

use super::report::{describe, print};
use super::spans::{span_of, spans};
use super::{Call, Operand};
use crate::error::Checked;
use crate::module::Program;
use crate::task::{Buffer, without};
use crate::{Finding, FindingKind, InstructionBudget, KernelStats, Seed};
use gangway_core::kernel::{LaunchConfig, ResizedInteger, Signature};
use gangway_core::{DeviceAddress, Error, ErrorKind, Launch, Region, Result};
use gangway_ptx::{self as ptx, Owner, Permission, Stretch, View};
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::Arc;

#[derive(Debug)]
pub(super) struct RealBody {
    pub(super) kernel: ptx::Kernel,
    pub(super) program: Arc<Program>,
    pub(super) resized: Vec<ResizedInteger>,
    pub(super) budget: InstructionBudget,
    pub(super) strictness: ptx::Strictness,
    pub(super) seed: Seed,
    /// Its device's counts.
    pub(super) stats: Arc<Mutex<KernelStats>>,
}

/// A span of memory that the interpreter is given.
pub(super) struct Lent {
    pub(super) span: Buffer,
    /// The parts that the kernel may write, counted from the span's start, in order and apart.
    writable: Vec<Range<usize>>,
    /// The bytes that the kernel ran on, if those are not the span's own.
    pub(super) copy: Option<Vec<u8>>,
    /// What was unwritten when the kernel began.
    before: Vec<Range<usize>>,
    /// What was unwritten when the kernel ended.
    pub(super) unwritten: Vec<Range<usize>>,
}

/// Whether a run changes the device's memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Writes {
    InPlace,
    ToCopies,
}

impl RealBody {
    /// Refuses what the compiled kernel's own attributes forbid.
    pub(super) fn check_config(&self, config: LaunchConfig) -> Result<()> {
        let (entry, block) = (self.kernel.entry(), config.block);
        let problem = match (entry.max_threads(), entry.required_block()) {
            (Some(most), _) if block.iter().product::<u32>() > most => {
                format!("a block of {block:?} is over the {most} threads of its launch bounds")
            }
            (_, Some(required)) if required != block => {
                format!("it was compiled for a block of {required:?}, not {block:?}")
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::LimitExceeded, problem))
    }

    /// # Safety
    ///
    /// The call's buffers are the caller's to use.
    pub(super) unsafe fn run(&self, call: &Call<'_>) -> Checked {
        // SAFETY: the contracts are the same, and each part that is written back may be written.
        unsafe { self.run_with(call, Writes::InPlace)?.iter().for_each(|lent| lent.give_back()) }
        Ok(())
    }

    /// # Safety
    ///
    /// The call's buffers are the caller's to use.
    pub(super) unsafe fn run_with(&self, call: &Call<'_>, writes: Writes) -> Checked<Vec<Lent>> {
        let operands: Vec<_> = call.operands().collect();
        let names: Vec<_> = operands.iter().map(Operand::name).collect();
        // SAFETY: the contracts are the same.
        let mut lent = unsafe { lend(&operands, writes) };
        let parameters = (self
            .parameters(call.kernel.spec.signature(), &call.launch, |it| call.locate(it)))
        .map_err(|error| Finding::new(FindingKind::KernelFailed, error))?;
        let mut variables = self.program.undeclared_variables();

        let mut memory = ptx::Memory::new();
        // SAFETY: the caller vouches for the buffers, and the spans do not overlap.
        let stretches: Vec<_> =
            lent.iter_mut().map(|lent| memory.add_stretch(unsafe { lent.stretch() })).collect();
        for (address, bytes) in variables.iter_mut().flat_map(|all| all.iter_mut()) {
            memory.add_stretch(Stretch::new(*address, bytes));
        }
        for (operand, name) in operands.iter().zip(&names) {
            memory.add_view(self.view(call, operand, name));
        }
        let LaunchConfig { grid, block, shared, is_cooperative, .. } = call.config();
        let mut launch = ptx::Launch::new(grid, block, &parameters);
        (launch.dynamic_shared, launch.cooperative) = (shared.get(), is_cooperative);
        (launch.variables, launch.budget) = (self.program.addresses(), self.budget.0);
        launch.strictness = self.strictness;
        // Each launch draws another order of warps.
        launch.seed = self.seed.0.wrapping_add(self.stats.lock().real_launches << 32);

        let outcome = self.kernel.run(&launch, &mut memory);
        let unwritten = |id| memory.unwritten(id).ranges().to_vec();
        let unwritten: Vec<_> = stretches.into_iter().map(unwritten).collect();
        lent.iter_mut().zip(unwritten).for_each(|(lent, ranges)| lent.unwritten = ranges);
        match outcome {
            Ok(outcome) => {
                print(&outcome.output);
                let mut stats = self.stats.lock();
                stats.real_launches += 1;
                stats.instructions += outcome.instructions;
            }
            Err(ptx::Error::Finding(finding)) => {
                print(&finding.output);
                let place = finding.place.as_ref();
                let stray = place.filter(|_| finding.kind == ptx::FindingKind::OutOfBounds);
                return Err(match stray.and_then(|it| call.explain_hole(it.address, it.size)) {
                    Some(in_hole) => in_hole.line(&finding.site),
                    None => self.report(&finding, &operands),
                });
            }
            Err(error) => return Err(Finding::new(FindingKind::KernelFailed, error)),
        }
        Ok(lent)
    }

    /// A launch's arguments, each where the compiled kernel has it.
    pub(super) fn parameters(
        &self,
        signature: &Signature,
        launch: &Launch<'_>,
        address_of: impl FnMut(Region) -> DeviceAddress,
    ) -> Result<Vec<u8>> {
        let (packed, places) =
            (signature.pack(launch, address_of), signature.passed().map(|it| it.1));
        let entry = self.kernel.entry();
        let mut bytes = vec![0; entry.parameter_bytes()];
        for (index, (compiled, place)) in entry.parameters().iter().zip(places).enumerate() {
            let (to, from) = (&mut bytes[compiled.offset..][..compiled.size], &packed[place]);
            match self.resized.iter().find(|integer| integer.index() == index) {
                None => to.copy_from_slice(from),
                Some(integer) => {
                    let bits = from.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                    to.copy_from_slice(&integer.convert(bits)?.to_le_bytes()[..compiled.size]);
                }
            }
        }
        Ok(bytes)
    }

    fn view<'a>(&self, call: &Call<'_>, operand: &Operand<'_>, name: &'a str) -> View<'a> {
        let start = operand.buffer.map_or(0, |buffer| buffer.address().get());
        let len = operand.buffer.map_or(0, |buffer| buffer.bytes.len() as u64);
        let permission =
            if operand.is_writable() { Permission::Writable } else { Permission::ReadOnly };
        let element = if operand.is_array { 8 } else { operand.param.dtype().alignment().get() };
        let view = View::new(name, start..start + len, permission).with_element_size(element);
        let Some(offset) = operand.passed_at else { return view };
        let places = call.kernel.spec.signature().passed().map(|(_, place)| place);
        let mut pairs = places.zip(self.kernel.entry().parameters());
        match pairs.find(|(place, _)| place.contains(&offset)) {
            Some((place, compiled)) => view.passed_at(compiled.offset + offset - place.start),
            None => view,
        }
    }

    fn report(&self, found: &ptx::Finding, operands: &[Operand<'_>]) -> Finding {
        let finding = describe(found, self.budget);
        match found.place.as_ref().map(|place| (place, place.owner)) {
            Some((place, Owner::Unmapped)) => finding.at_stray_address(place.address),
            Some((place, Owner::View(view))) => match operands[view.index()].buffer {
                Some(Buffer { memory, block, .. }) => {
                    finding.line(format_args!("`{}` is in {}", place.name, memory.name(block)))
                }
                None => finding,
            },
            _ => finding,
        }
    }
}

/// # Safety
///
/// The operands' buffers are the caller's to use.
unsafe fn lend(operands: &[Operand<'_>], writes: Writes) -> Vec<Lent> {
    let all = spans(operands.iter().filter_map(|operand| operand.buffer));
    let mut writable = vec![Vec::new(); all.len()];
    for part in spans(operands.iter().filter(|it| it.is_writable()).filter_map(|it| it.buffer)) {
        let index = span_of(&all, &part);
        let start = part.bytes.start - all[index].bytes.start;
        writable[index].push(start..start + part.bytes.len());
    }
    let lent = |(span, writable): (Buffer, Vec<Range<usize>>)| {
        // Other work may be reading the part that this kernel only reads, so that is never lent
        // for writing.
        let is_whole = writable.first().is_some_and(|part| part.len() == span.bytes.len());
        let is_copied = !writable.is_empty() && (writes == Writes::ToCopies || !is_whole);
        let before = span.unwritten();
        let copy = is_copied.then(|| {
            // SAFETY: the caller vouches for the span.
            let bytes = unsafe { span.contents() };
            // Pages of zeros cost nothing until they are written.
            let mut copy = vec![0; bytes.len()];
            span.around(&before).for_each(|part| copy[part.clone()].copy_from_slice(&bytes[part]));
            copy
        });
        Lent { span, writable, copy, before, unwritten: Vec::new() }
    };
    all.into_iter().zip(writable).map(lent).collect()
}

impl Lent {
    /// # Safety
    ///
    /// The span is the caller's to use while the result lasts, and to write where it is writable.
    unsafe fn stretch(&mut self) -> Stretch<'_> {
        let (address, span) = (self.span.address().get(), &self.span);
        // SAFETY: the caller's contract. A span with no copy is either all writable or not at all.
        let stretch = unsafe {
            match &mut self.copy {
                Some(copy) => Stretch::new(address, copy),
                None if self.writable.is_empty() => Stretch::read_only(address, span.contents()),
                None => {
                    let bytes =
                        std::slice::from_raw_parts_mut(span.start().as_ptr(), span.bytes.len());
                    Stretch::new(address, bytes)
                }
            }
        };
        stretch.with_unwritten(ptx::Unwritten::from_iter(self.before.iter().cloned()))
    }

    /// Makes what the kernel wrote the span's contents.
    ///
    /// # Safety
    ///
    /// The span's writable parts are the caller's to write.
    unsafe fn give_back(&self) {
        let Self { span, writable, copy, before, unwritten } = self;
        if let Some(copy) = copy {
            for part in without(writable, unwritten) {
                let to = span.start().offset(part.start).as_ptr::<u8>();
                // SAFETY: the part lies within both, and the caller vouches for the span's.
                unsafe { to.copy_from_nonoverlapping(copy[part.clone()].as_ptr(), part.len()) }
            }
        }
        if !writable.is_empty() {
            // A kernel can copy unwritten bytes, such as a struct's padding, over written ones.
            span.change_unwritten(before, unwritten);
        }
    }
}
