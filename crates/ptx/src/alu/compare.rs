//! Comparison and selection.

use super::float::{Mode, single};
use super::soft::{Format, Rounding};
use super::{Alu, Derivation, Flow, Form, Second};
use crate::opcode::Opcode;
use crate::types::{Kind, Type};
use std::sync::Arc;

// A comparison is the set of these outcomes for which it is true.
const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

fn outcomes(name: &str) -> Option<u8> {
    Some(match name {
        "eq" => EQUAL,
        "ne" => LESS | GREATER,
        "lt" | "lo" => LESS,
        "le" | "ls" => LESS | EQUAL,
        "gt" | "hi" => GREATER,
        "ge" | "hs" => GREATER | EQUAL,
        "num" => LESS | EQUAL | GREATER,
        "nan" => UNORDERED,
        "equ" | "neu" | "ltu" | "leu" | "gtu" | "geu" => outcomes(&name[..2])? | UNORDERED,
        _ => return None,
    })
}

#[inline]
fn holds<T: PartialOrd>(outcomes: u8, a: T, b: T) -> bool {
    let (less, equal, greater) = (a < b, a == b, a > b);
    let any = |outcome: u8, is: bool| (outcomes & outcome != 0) & is;
    let unordered = !(less | equal | greater);
    any(LESS, less) | any(EQUAL, equal) | any(GREATER, greater) | any(UNORDERED, unordered)
}

pub(super) fn decode(op: &mut Opcode<'_>) -> Option<Form> {
    let ty = op.ty()?;
    let alu = match op.name {
        "selp" => Alu::cheap(&[ty, ty, Type::PRED], |[a, b, c, _]| if c & 1 != 0 { a } else { b })
            .copying(2)
            .deriving(Derivation::Choice),
        "slct" => {
            let (by, mode) = (op.ty()?, Mode::take(op, Format::F32));
            Alu::costly(&[ty, ty, by], move |[a, b, c, _]| {
                let first = if by == Type::F32 { mode.read(c) >= 0.0 } else { c as i32 >= 0 };
                if first { a } else { b }
            })
            .copying(2)
        }
        "testp" => classify(op, ty)?,
        "set" => {
            let test = Test::take(op, None)?;
            let truth = ty.format().map_or(u64::MAX, |one| one.encode(1.0, Rounding::Nearest));
            Alu::costly(&test.operands(), move |[a, b, c, _]| {
                if test.combine(test.compare(a, b), c) { truth } else { 0 }
            })
            .paired(test.ty)
        }
        _ => return Test::take(op, Some(ty)).map(Test::set_predicates),
    };
    Some(alu.into())
}

/// The comparison of `set` or `setp`, and what it is then combined with.
#[derive(Clone, Copy)]
struct Test {
    ty: Type,
    outcomes: u8,
    mode: Option<Mode>,
    /// The truth table of `.and`, `.or` or `.xor`.
    table: Option<u8>,
}

impl Test {
    fn take(op: &mut Opcode<'_>, ty: Option<Type>) -> Option<Self> {
        let ty = ty.or_else(|| op.ty())?;
        let table = op.take_with(|name| match name {
            "and" => Some(0b1000),
            "or" => Some(0b1110),
            "xor" => Some(0b0110),
            _ => None,
        });
        let mode = ty.format().map(|format| Mode::take(op, format));
        Some(Self { ty, outcomes: op.take_with(outcomes)?, mode, table })
    }

    fn operands(self) -> Vec<Type> {
        [self.ty; 2].into_iter().chain(self.table.map(|_| Type::PRED)).collect()
    }

    fn compare(self, a: u64, b: u64) -> bool {
        match self.mode {
            Some(mode) => holds(self.outcomes, mode.read(a), mode.read(b)),
            None => holds(self.outcomes, self.ty.integer(a), self.ty.integer(b)),
        }
    }

    fn combine(self, result: bool, c: u64) -> bool {
        self.table.map_or(result, |table| table >> (2 * u64::from(result) + (c & 1)) & 1 != 0)
    }

    fn set_predicates(self) -> Form {
        let (Self { ty, outcomes, .. }, operands) = (self, &self.operands());
        let is_pair = matches!(ty.kind, Kind::Pair(_));
        let mut first = match (self.mode, self.table) {
            (None, None) if ty.bits <= 32 => {
                // Flipping the sign bit makes the signed order the unsigned one.
                let (mask, flip) = (ty.mask() as u32, u32::from(ty.is_signed()) << (ty.bits - 1));
                let key = move |x: u64| x as u32 & mask ^ flip;
                Alu::cheap(operands, move |[a, b, ..]| holds(outcomes, key(a), key(b)).into())
            }
            (Some(Mode { format: Format::F32, flushes: false, .. }), None) => {
                Alu::cheap(operands, move |[a, b, ..]| holds(outcomes, single(a), single(b)).into())
            }
            _ => Alu::costly(operands, move |[a, b, c, _]| {
                self.combine(self.compare(a, b), c).into()
            }),
        };
        if is_pair {
            first.flow = Flow::Halves;
        }
        let second = Alu::costly(operands, move |[a, b, c, _]| {
            let result = if is_pair { self.compare(a >> 16, b >> 16) } else { !self.compare(a, b) };
            self.combine(result, c).into()
        });
        Form { second: Some(Second::Predicate(Arc::new(second))), ..first.into() }
    }
}

fn classify(op: &mut Opcode<'_>, ty: Type) -> Option<Alu> {
    let format = ty.format()?;
    let (infinity, normal) = (format.infinity(), format.least_normal());
    let (magnitudes, zero) = op.take_with(|class| match class {
        "finite" => Some((0..infinity, true)),
        "infinite" => Some((infinity..infinity + 1, false)),
        "number" => Some((0..infinity + 1, true)),
        "notanumber" => Some((infinity + 1..u64::MAX, false)),
        // The ISA counts zero as normal.
        "normal" => Some((normal..infinity, true)),
        "subnormal" => Some((1..normal, false)),
        _ => None,
    })?;
    Some(Alu::costly(&[ty], move |[a, ..]| match format.magnitude(a) {
        0 => zero.into(),
        magnitude => magnitudes.contains(&magnitude).into(),
    }))
}
