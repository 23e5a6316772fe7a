//! Translating loads, stores, atomics, asynchronous copies and fences.

use super::body::Body;
use super::names::{Binding, SINK};
use crate::Result;
use crate::alu::atomic::Update;
use crate::opcode::Opcode;
use crate::program::{Access, Op, Scope, Slot, Span, Strong, ZERO};
use crate::syntax::operand::{Literal, Operand};
use crate::types::{Space, Type};

fn take_scope(op: &mut Opcode<'_>) -> Option<Scope> {
    op.take_with(|word| match word {
        "cta" | "cluster" => Some(Scope::Block),
        "gpu" | "gl" | "sys" => Some(Scope::Device),
        _ => None,
    })
}

/// Takes the modifiers that only advise caches. Returns whether a policy is the last operand.
fn take_hints(op: &mut Opcode<'_>) -> bool {
    let has_policy = op.flag("L2::cache_hint");
    let is_hint = |word: &str| {
        matches!(word, "ca" | "cg" | "cs" | "lu" | "cv" | "wb" | "wt" | "nc" | "weak" | "noftz")
            || word.starts_with("L1::")
            || word.starts_with("L2::")
    };
    while op.take_with(|word| is_hint(word).then_some(())).is_some() {}
    has_policy
}

fn take_strength(op: &mut Opcode<'_>) -> Option<Strong> {
    let semantics = op.one_of(&["relaxed", "acquire", "release", "acq_rel", "volatile"]);
    (semantics.is_some() || matches!(op.name, "atom" | "red")).then(|| Strong {
        scope: take_scope(op).unwrap_or(Scope::Device),
        acquires: matches!(semantics, Some("acquire" | "acq_rel")),
        releases: matches!(semantics, Some("release" | "acq_rel")),
        is_legacy: matches!(semantics, None | Some("volatile")),
        observes: matches!(op.name, "ld" | "atom"),
    })
}

impl<'a> Body<'a, '_> {
    pub(super) fn memory(&mut self, op: &mut Opcode<'a>, operands: &[Operand<'a>]) -> Result<()> {
        if matches!(op.name, "fence" | "membar") {
            op.one_of(&["sc", "acq_rel", "acquire", "release"]);
            let scope = take_scope(op).ok_or_else(|| self.unsupported())?;
            self.builder.program.has_irregular_order = true;
            self.emit(Op::Fence(scope), &[], &[]);
            return Ok(());
        }
        let operands = &operands[..operands.len().saturating_sub(take_hints(op).into())];
        if op.name == "cp" {
            return self.copy_async(op, operands);
        }
        let count = op.take_with(|word| word.strip_prefix('v')?.parse::<u8>().ok()).unwrap_or(1);
        let ty = op.ty().ok_or_else(|| self.unsupported())?;
        let (count, size) = (usize::from(count), usize::from(count) * ty.bytes());
        let (space, strong) = (op.space().unwrap_or(Space::Generic), take_strength(op));
        let is_atomic = matches!(op.name, "atom" | "red");
        let update = if is_atomic { Update::take(op, ty).filter(|_| count == 1) } else { None };
        if !matches!(count, 1 | 2 | 4 | 8) || size > 32 || update.is_some() != is_atomic {
            return Err(self.unsupported());
        }
        self.builder.program.has_irregular_order |= strong.is_some_and(|strong| strong.releases);

        let (outputs, address, values) = match (op.name, operands) {
            ("st" | "red", [address, values @ ..]) => (Vec::new(), address, values),
            ("ld" | "ldu" | "atom", [output, address, values @ ..]) => {
                (self.outputs(output, count)?, address, values)
            }
            _ => return Err(self.wrong_operands()),
        };
        let is_load = matches!(op.name, "ld" | "ldu");
        if values.len()
            != usize::from(!is_load) + usize::from(update == Some(Update::CompareAndSwap))
        {
            return Err(self.wrong_operands());
        }
        if is_load && let Some(start) = self.known_parameter(address, size) {
            for (index, output) in outputs.into_iter().enumerate() {
                self.emit(Op::Parameter(start + index * ty.bytes(), ty), &[output], &[]);
            }
            return Ok(());
        }
        let (base, offset) = self.address(address)?;
        let (access, mut inputs) = (Access { space, offset, ty, size, strong }, vec![base]);
        for value in values {
            inputs.extend(self.inputs(value, count, ty)?);
        }
        match update {
            Some(update) => {
                inputs.resize(3, ZERO);
                let output = outputs.first().copied().unwrap_or(SINK);
                self.emit(Op::Atomic(access, update), &[output], &inputs);
            }
            None if is_load => self.emit(Op::Load(access), &outputs, &inputs),
            None => self.emit(Op::Store(access), &[], &inputs),
        }
        Ok(())
    }

    /// The offset among the kernel's parameters that `address` names, if it needs no check.
    fn known_parameter(&mut self, address: &Operand<'a>, size: usize) -> Option<usize> {
        let &Operand::Address(Some(name), offset) = address else { return None };
        let Binding::Parameter(start) = self.find(name)? else { return None };
        let start = start.checked_add(offset.try_into().ok()?)?;
        let fits = start.checked_add(size)? <= self.builder.program.entry().parameter_bytes();
        (fits && start % size == 0).then_some(start)
    }

    fn copy_async(&mut self, op: &mut Opcode<'a>, operands: &[Operand<'a>]) -> Result<()> {
        if !op.flag("async") {
            return Err(self.unsupported());
        }
        match (op.one_of(&["commit_group", "wait_group", "wait_all"]), operands) {
            (Some("commit_group"), []) => self.emit(Op::CommitCopies, &[], &[]),
            (Some("wait_group"), &[Operand::Literal(Literal::Integer(pending))]) => {
                self.emit(Op::WaitCopies(pending), &[], &[]);
            }
            (Some("wait_all"), []) => {
                self.emit(Op::CommitCopies, &[], &[]);
                self.emit(Op::WaitCopies(0), &[], &[]);
            }
            (
                None,
                [to, from, Operand::Literal(Literal::Integer(size @ (4 | 8 | 16))), rest @ ..],
            ) if op.space() == Some(Space::Shared) && op.space() == Some(Space::Global) => {
                let ((target, to), (source, from)) = (self.address(to)?, self.address(from)?);
                let whole = self.builder.constant(*size)?;
                let read = match rest {
                    [] => whole,
                    [ignore] if self.is_predicate(ignore) => {
                        let ignore = self.input(ignore, Type::PRED)?;
                        self.compute("selp.b32", &[ZERO, whole, ignore])?
                    }
                    [read] => self.input(read, Type::U32)?,
                    _ => return Err(self.wrong_operands()),
                };
                let size = *size as usize;
                self.emit(Op::CopyAsync { to, from, size }, &[], &[target, source, read]);
            }
            _ => return Err(self.unsupported()),
        }
        Ok(())
    }

    fn is_predicate(&mut self, operand: &Operand<'a>) -> bool {
        match *operand {
            Operand::Name(name, _) => {
                matches!(self.find(name), Some(Binding::Register(_, Type::PRED)))
            }
            _ => matches!(operand, Operand::Not(_)),
        }
    }

    fn argument_access(&mut self, ty: Type, span: &Span) -> (Access, Slot) {
        let access = Access { space: Space::Local, offset: 0, ty, size: ty.bytes(), strong: None };
        (access, self.temporary(Op::LocalAddress(0, span.start as u64), &[]))
    }

    /// Calls pass everything in `.param` variables, so these two carry registers in and out.
    pub(super) fn load_argument(&mut self, slot: Slot, ty: Type, span: &Span) {
        let (access, base) = self.argument_access(ty, span);
        self.emit(Op::Load(access), &[slot], &[base]);
    }

    pub(super) fn store_argument(&mut self, slot: Slot, ty: Type, span: &Span) {
        let (access, base) = self.argument_access(ty, span);
        self.emit(Op::Store(access), &[], &[base, slot]);
    }
}
