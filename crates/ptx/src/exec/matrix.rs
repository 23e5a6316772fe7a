//! `ldmatrix` and `mma`. Four neighbouring lanes hold one row of each 8-row tile between them.

use super::register::{Register, Taint};
use super::step::Step;
use super::transfer::Request;
use crate::alu::soft::{Format, Rounding};
use crate::lanes::ALL;
use crate::program::{Mma, Slot};
use crate::types::{Kind, Space, Type};
use crate::{Action, Result};

/// An operand of `mma`, with `k` as the inner index for both A and B.
struct Factor {
    /// Floats of every width, and 8-bit integers, are exact in `f64`.
    values: [[f64; 32]; 16],
    /// An undefined element of each row of A, or column of B.
    taints: [Option<Taint>; 16],
}

fn number(ty: Type, bits: u64) -> f64 {
    match ty.format() {
        Some(Format::TF32) => Format::TF32.decode(bits >> 13),
        Some(format) => format.decode(bits),
        None => ty.extend(bits) as i64 as f64,
    }
}

impl Step<'_, '_> {
    pub(super) fn load_matrix(
        &mut self,
        space: Space,
        offset: u64,
        transposes: bool,
    ) -> Result<()> {
        let instruction = self.program.at(self.path.pc);
        let rows = ALL >> (32 - 8 * instruction.outputs.len());
        let from = self.pointers(instruction.inputs[1], space, offset, rows)?;
        // One lane names a row and others receive it, so the warp reads as one.
        self.sync_warp(ALL);
        self.with_data(|step, data| {
            step.fetch(
                &from,
                Request { size: 16, action: Action::Read, strong: None },
                rows,
                data,
            )?;
            step.sync_warp(ALL);
            let half = Type { kind: Kind::Bits, bits: 16 };
            for (tile, &slot) in instruction.outputs.iter().enumerate() {
                let mut result = Register::default();
                for (lane, part) in (0..32).flat_map(|lane| [(lane, 0), (lane, 1)]) {
                    let (row, column) = (lane / 4, lane % 4 * 2 + part);
                    let (row, column) = if transposes { (column, row) } else { (row, column) };
                    let bits = data.words[column / 4][8 * tile + row] >> (column % 4 * 16) & 0xffff;
                    result.values[lane] |= bits << (16 * part);
                    if let Some(taint) = data.element_taint(8 * tile + row, 2 * column, half) {
                        add_taint(
                            &mut result,
                            lane,
                            Taint { bits: taint.bits << (16 * part), ..taint },
                        );
                    }
                }
                step.register(slot).assign(&result, ALL);
            }
            Ok(())
        })
    }

    /// Unpacks A or B, which has `tiles` tiles of 8 rows or columns.
    fn factor(&self, slots: &[Slot], ty: Type, tiles: usize) -> Factor {
        let mut factor = Factor { values: [[0.0; 32]; 16], taints: [None; 16] };
        let packing = Mma::packing(ty);
        for (index, &slot) in slots.iter().enumerate() {
            let register = self.read(slot);
            for lane in 0..32 {
                let outer = lane / 4 + 8 * (index % tiles);
                let inner = (lane % 4 + 4 * (index / tiles)) * packing;
                for part in 0..packing {
                    let bits = register.values[lane] >> (part as u32 * ty.bits);
                    factor.values[outer][inner + part] = number(ty, bits);
                }
                if let Some(taint) = register.taint(lane, u64::MAX >> (64 - ty.bits.max(32))) {
                    factor.taints[outer] = Some(taint);
                }
            }
        }
        factor
    }

    /// The ISA leaves the order and the rounding of the sum open. Here it is made in `f64`.
    pub(super) fn multiply(&mut self, mma: Mma) {
        let instruction = self.program.at(self.path.pc);
        let ([in_a, in_b, _], ty) = (mma.registers(), mma.sum);
        let (a, rest) = instruction.inputs[1..].split_at(in_a);
        let (b, c) = rest.split_at(in_b);
        let (a, b) = (self.factor(a, mma.a, mma.m / 8), self.factor(b, mma.b, 1));
        let packing = Mma::packing(ty);
        let mut results: [Register; 4] = Default::default();
        for element in 0..c.len() * packing {
            let (addend, shift) =
                (self.read(c[element / packing]), (element % packing) as u32 * ty.bits);
            let result = &mut results[element / packing];
            for lane in 0..32 {
                let (row, column) = (lane / 4 + 8 * (element / 2), lane % 4 * 2 + element % 2);
                let terms = a.values[row][..mma.k].iter().zip(&b.values[column]);
                let start = number(ty, addend.values[lane] >> shift);
                let sum = match ty.bits {
                    64 => terms.fold(start, |sum, (a, b)| a.mul_add(*b, sum)),
                    _ => terms.fold(start, |sum, (a, b)| sum + a * b),
                };
                let bits = match ty.format() {
                    Some(format) => format.encode(sum, Rounding::Nearest),
                    None if mma.saturates => ty.saturate(sum as i128),
                    None => sum as i64 as u64,
                };
                result.values[lane] |= (bits & ty.mask()) << shift;
                let own = addend.taint(lane, ty.mask() << shift);
                if let Some(taint) = own.or(a.taints[row]).or(b.taints[column]) {
                    add_taint(result, lane, taint.spread(ty.mask() << shift));
                }
            }
        }
        for (&slot, result) in instruction.outputs.iter().zip(&results) {
            self.register(slot).assign(result, ALL);
        }
        self.machine.work += 32 * (mma.m * mma.k) as u64 / 4;
    }
}

fn add_taint(register: &mut Register, lane: usize, taint: Taint) {
    let bits = taint.bits | register.taint(lane, u64::MAX).map_or(0, |old| old.bits);
    register.set_taint(lane, Some(Taint { bits, ..taint }));
}
