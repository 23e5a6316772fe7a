//! Translating branches and calls.

use super::body::{Body, Jump};
use super::names::Binding;
use crate::alu::libm;
use crate::error::within;
use crate::opcode::Opcode;
use crate::program::{Call, Callee, Op, Slot, Span, ZERO};
use crate::syntax::operand::Operand;
use crate::syntax::outline::Symbol;
use crate::types::Type;
use crate::{Error, Result, limits};
use std::sync::Arc;

impl<'a> Body<'a, '_> {
    pub(super) fn control(&mut self, op: &mut Opcode<'a>, operands: &[Operand<'a>]) -> Result<()> {
        op.flag("uni");
        match (op.name, operands) {
            ("bra", &[Operand::Name(label, 0)]) => self.jump(Op::Branch(0), &[], vec![label]),
            ("brx", [index, Operand::Name(table, 0)]) if op.flag("idx") => {
                // Each table serves one branch, which keeps the program no larger than its text.
                let labels = self.branch_tables.remove(table).ok_or_else(|| self.unsupported())?;
                let index = self.input(index, Type::U32)?;
                self.jump(Op::BranchTable(Vec::new()), &[index], labels);
            }
            ("call", _) => self.call(operands)?,
            ("ret", []) => self.ret(),
            ("exit", []) => self.emit(Op::Exit, &[], &[]),
            ("trap" | "brkpt", []) => self.emit(Op::Trap, &[], &[]),
            _ => return Err(self.wrong_operands()),
        }
        Ok(())
    }

    fn jump(&mut self, op: Op, inputs: &[Slot], labels: Vec<&'a str>) {
        let (pc, scope) = (self.builder.program.code.len(), self.names.current);
        self.jumps.push(Jump { pc, scope, labels });
        self.emit(op, &[], inputs);
    }

    pub(super) fn ret(&mut self) {
        for (slot, ty, span) in self.register_results.clone() {
            self.store_argument(slot, ty, &span);
        }
        self.emit(if self.is_kernel { Op::Exit } else { Op::Return }, &[], &[]);
    }

    fn call(&mut self, operands: &[Operand<'a>]) -> Result<()> {
        let (results, rest) = match operands {
            [Operand::List(results), rest @ ..] => (&results[..], rest),
            _ => (&[][..], operands),
        };
        let (name, arguments) = match *rest {
            [Operand::Name(name, 0), Operand::List(ref arguments), ..] => (name, &arguments[..]),
            [Operand::Name(name, 0), ..] => (name, &[][..]),
            _ => return Err(self.wrong_operands()),
        };
        within(arguments.len() + results.len(), limits::VARIABLES, "arguments")?;
        let (callee, inputs) = match self.find(name) {
            Some(Binding::Register(slot, _)) => (Callee::Indirect, vec![slot]),
            Some(Binding::Symbol(Symbol::Function(index))) => {
                let callee = match (self.builder.program.callees.get(&index), name) {
                    (Some(&function), _) => Callee::Function(function),
                    (None, "vprintf") if arguments.len() == 2 => Callee::Printf,
                    (None, "__assertfail") if arguments.len() == 5 => Callee::AssertFail,
                    _ => return self.call_libm(name, arguments, results),
                };
                (callee, Vec::new())
            }
            _ => return Err(self.invalid(format!("`{name}` is not a declared function"))),
        };

        self.names.open()?;
        let mut call = Call { callee, arguments: Vec::new(), results: Vec::new() };
        let mut returned = Vec::new();
        for argument in arguments {
            let (span, register) = self.actual(argument)?;
            if let Some((slot, ty)) = register {
                self.store_argument(slot, ty, &span);
            }
            call.arguments.push(span);
        }
        for result in results {
            if !matches!(result, Operand::Name(..)) {
                return Err(self.wrong_operands());
            }
            let (span, register) = self.actual(result)?;
            returned.extend(register.map(|register| (register, span.clone())));
            call.results.push(span);
        }
        self.emit(Op::Call(Box::new(call)), &[], &inputs);
        returned.into_iter().for_each(|((slot, ty), span)| self.load_argument(slot, ty, &span));
        self.names.close();
        Ok(())
    }

    /// A call of one of C's math functions becomes one operation.
    fn call_libm(
        &mut self,
        name: &str,
        arguments: &[Operand<'a>],
        results: &[Operand<'a>],
    ) -> Result<()> {
        let (alu, result_type) =
            libm::function(name).ok_or_else(|| Error::unsupported(self.source.ptx_line, name))?;
        let ([result], true) = (results, arguments.len() == alu.operands.len()) else {
            return Err(self.wrong_operands());
        };
        let mut inputs = [ZERO; 4];
        for ((input, argument), &ty) in inputs.iter_mut().zip(arguments).zip(&alu.operands) {
            let span = self.declared_argument(argument, ty)?;
            *input = self.names.fresh();
            self.load_argument(*input, ty, &span);
        }
        let (span, value) = (self.declared_argument(result, result_type)?, self.names.fresh());
        self.emit(Op::Alu(Arc::new(alu)), &[value], &inputs);
        self.store_argument(value, result_type, &span);
        Ok(())
    }

    /// The `.param` variable that `operand` names, which must be as large as `ty`.
    fn declared_argument(&mut self, operand: &Operand<'a>, ty: Type) -> Result<Span> {
        match self.actual(operand)? {
            (span, None) if span.len() >= ty.bytes() => Ok(span),
            _ => Err(self.wrong_operands()),
        }
    }

    /// The `.param` variable for an argument or a result, and the register that it stands in for.
    fn actual(&mut self, operand: &Operand<'a>) -> Result<(Span, Option<(Slot, Type)>)> {
        let register = match *operand {
            Operand::Name(name, 0) => match self.find(name) {
                Some(Binding::Argument(span)) => return Ok((span, None)),
                Some(Binding::Register(slot, ty)) => (slot, ty),
                _ => return Err(self.wrong_operands()),
            },
            Operand::Literal(literal) => {
                (self.builder.constant(literal.bits(Type::U64))?, Type::U64)
            }
            _ => return Err(self.wrong_operands()),
        };
        Ok((self.names.reserve_argument(register.1.bytes(), 8), Some(register)))
    }
}
