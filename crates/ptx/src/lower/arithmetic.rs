//! Translating the instructions of [`crate::alu`].

use super::body::Body;
use super::names::{CARRY, SINK};
use crate::Result;
use crate::alu::{self, Form, Second, bits};
use crate::program::{Op, Slot, ZERO};
use crate::syntax::operand::Operand;
use crate::types::{Kind, Type};
use std::sync::Arc;

impl<'a> Body<'a, '_> {
    fn form(&mut self, opcode: &'a str) -> Result<Form> {
        let form = self.builder.forms.entry(opcode).or_insert_with(|| alu::decode(opcode)).clone();
        form.ok_or_else(|| self.unsupported())
    }

    /// Emits `opcode` as a step of another instruction, and returns its result.
    pub(super) fn compute(&mut self, opcode: &'a str, inputs: &[Slot]) -> Result<Slot> {
        let alu = self.form(opcode)?.alu;
        Ok(self.temporary(Op::Alu(alu), &padded(inputs)))
    }

    pub(super) fn arithmetic(&mut self, operands: &[Operand<'a>]) -> Result<()> {
        let Form { alu, second, reads_carry } = self.form(self.opcode)?;
        let [output, sources @ ..] = operands else { return Err(self.wrong_operands()) };
        if let [source] = sources
            && self.opcode.starts_with("mov.b")
            && output.elements().len().max(source.elements().len()) > 1
        {
            return self.move_vector(output, source, alu.operands[0]);
        }
        if sources.len() + usize::from(reads_carry) != alu.operands.len() {
            return Err(self.wrong_operands());
        }
        let mut inputs = [ZERO; 4];
        for (index, &ty) in alu.operands.iter().enumerate() {
            inputs[index] =
                sources.get(index).map_or(Ok(CARRY), |source| self.input(source, ty))?;
        }
        let (output, second) = match (self.output_pair(output)?, second) {
            ([output, SINK], Some(Second::Carry(carry))) => (output, Some((CARRY, carry))),
            ([output, SINK], _) => (output, None),
            ([output, other], Some(Second::Predicate(alu))) => (output, Some((other, alu))),
            _ => return Err(self.wrong_operands()),
        };
        let Some((other, other_alu)) = second else {
            self.emit(Op::Alu(alu), &[output], &inputs);
            return Ok(());
        };
        // Either result may replace an operand or the guard, so those are read first.
        let flag = self.temporary(Op::Alu(other_alu), &inputs);
        if let Some((guard, holds)) = self.guard {
            self.guard = Some((self.compute("mov.pred", &[guard])?, holds));
        }
        self.emit(Op::Alu(alu), &[output], &inputs);
        let copy = self.form("mov.pred")?.alu;
        self.emit(Op::Alu(copy), &[other], &padded(&[flag]));
        Ok(())
    }

    /// `mov.b64 d, {a, b}` and `mov.b64 {a, b}, d`.
    fn move_vector(&mut self, output: &Operand<'a>, source: &Operand<'a>, ty: Type) -> Result<()> {
        let count = output.elements().len().max(source.elements().len());
        if !matches!(count, 2 | 4) || ty.bytes() < count {
            return Err(self.wrong_operands());
        }
        let part = Type { kind: Kind::Bits, bits: ty.bits / count as u32 };
        if source.elements().len() == count {
            let (inputs, output) = (self.inputs(source, count, part)?, self.output(output)?);
            self.emit(Op::Alu(Arc::new(bits::pack(part, count))), &[output], &padded(&inputs));
            return Ok(());
        }
        let (whole, shift) = (self.input(source, ty)?, self.form("shr.b64")?.alu);
        for (index, output) in (0..).zip(self.outputs(output, count)?) {
            let by = self.builder.constant(index * u64::from(part.bits))?;
            self.emit(Op::Alu(shift.clone()), &[output], &padded(&[whole, by]));
        }
        Ok(())
    }
}

fn padded(inputs: &[Slot]) -> [Slot; 4] {
    std::array::from_fn(|index| inputs.get(index).copied().unwrap_or(ZERO))
}
