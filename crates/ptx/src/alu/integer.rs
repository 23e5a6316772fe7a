//! Integer arithmetic.

use super::{Alu, Derivation, Form, Second};
use crate::opcode::Opcode;
use crate::types::{Kind, Type};
use std::sync::Arc;

pub(super) fn decode(op: &mut Opcode<'_>, ty: Type) -> Option<Form> {
    if !matches!(ty.kind, Kind::Signed | Kind::Unsigned) || ty.bits < 16 {
        return None;
    }
    let sets_carry = op.flag("cc");
    if sets_carry || matches!(op.name, "addc" | "subc" | "madc") {
        return with_carry(op, ty, sets_carry);
    }
    let (one, two, three) = (&[ty], &[ty; 2], &[ty; 3]);
    let int = move |value| ty.integer(value);
    let name = op.name;
    let alu = match name {
        "add" if op.flag("sat") => Alu::costly(two, move |[a, b, ..]| ty.saturate(int(a) + int(b))),
        "sub" if op.flag("sat") => Alu::costly(two, move |[a, b, ..]| ty.saturate(int(a) - int(b))),
        "add" => Alu::cheap(two, |[a, b, ..]| a.wrapping_add(b)).deriving(Derivation::Sum),
        "sub" => Alu::cheap(two, |[a, b, ..]| a.wrapping_sub(b)).deriving(Derivation::Difference),
        "mul" | "mad" => multiply(op, ty)?,
        "mul24" | "mad24" => {
            let narrow = Type { bits: 24, ..ty };
            let shift = if op.one_of(&["lo", "hi"])? == "hi" { 16 } else { 0 };
            let (adds, saturates) = (op.name == "mad24", op.flag("sat"));
            Alu::costly(if adds { three } else { two }, move |[a, b, c, _]| {
                let product = (narrow.integer(a) * narrow.integer(b)) >> shift;
                let sum = int(product as u64) + if adds { int(c) } else { 0 };
                if saturates { ty.saturate(sum) } else { sum as u64 }
            })
        }
        "div" | "rem" => divide(ty, op.name == "rem"),
        "neg" => Alu::cheap(one, |[a, ..]| a.wrapping_neg()),
        "abs" => Alu::cheap(one, move |[a, ..]| (ty.extend(a) as i64).unsigned_abs()),
        "min" | "max" => {
            let (is_min, floor) = (op.name == "min", if op.flag("relu") { 0 } else { i128::MIN });
            Alu::costly(two, move |[a, b, ..]| {
                int(if (int(a) < int(b)) == is_min { a } else { b }).max(floor) as u64
            })
        }
        "sad" => {
            Alu::costly(three, move |[a, b, c, _]| c.wrapping_add(int(a).abs_diff(int(b)) as u64))
        }
        "dp4a" => {
            let (left, right) = (Type { bits: 8, ..ty }, Type { bits: 8, ..op.ty()? });
            Alu::cheap(three, move |[a, b, c, _]| {
                let product = |i: u32| left.extend(a >> i).wrapping_mul(right.extend(b >> i));
                [0, 8, 16, 24].map(product).into_iter().fold(c, u64::wrapping_add)
            })
        }
        "dp2a" => {
            let (left, right) = (Type { bits: 16, ..ty }, Type { bits: 8, ..op.ty()? });
            let shift = if op.one_of(&["lo", "hi"])? == "hi" { 16 } else { 0 };
            Alu::costly(three, move |[a, b, c, _]| {
                let product = |i| left.integer(a >> (16 * i)) * right.integer(b >> (shift + 8 * i));
                c.wrapping_add((product(0) + product(1)) as u64)
            })
        }
        _ => return None,
    };
    Some(alu.into())
}

/// The upper half of a product.
fn high(ty: Type, a: u64, b: u64) -> u64 {
    (ty.integer(a).wrapping_mul(ty.integer(b)) >> ty.bits) as u64
}

fn multiply(op: &mut Opcode<'_>, ty: Type) -> Option<Alu> {
    let (two, three) = (&[ty; 2], &[ty; 3]);
    let wide = move |a, b| ty.extend(a).wrapping_mul(ty.extend(b));
    Some(match (op.name, op.one_of(&["lo", "hi", "wide"])?) {
        (_, "wide") if ty.bits == 64 => return None,
        ("mul", "lo") => Alu::cheap(two, |[a, b, ..]| a.wrapping_mul(b)),
        ("mul", "hi") => Alu::costly(two, move |[a, b, ..]| high(ty, a, b)),
        ("mul", _) => Alu::cheap(two, move |[a, b, ..]| wide(a, b)),
        (_, "lo") => Alu::cheap(three, |[a, b, c, _]| a.wrapping_mul(b).wrapping_add(c))
            .deriving(Derivation::Addend),
        (_, "hi") if op.flag("sat") => Alu::costly(three, move |[a, b, c, _]| {
            ty.saturate(ty.integer(high(ty, a, b)) + ty.integer(c))
        }),
        (_, "hi") => Alu::costly(three, move |[a, b, c, _]| high(ty, a, b).wrapping_add(c)),
        _ => Alu::cheap(&[ty, ty, Type { bits: 2 * ty.bits, ..ty }], move |[a, b, c, _]| {
            wide(a, b).wrapping_add(c)
        })
        .deriving(Derivation::Addend),
    })
}

/// The ISA leaves division by zero unspecified. GPUs give all ones.
fn divide(ty: Type, remainder: bool) -> Alu {
    Alu::costly(&[ty; 2], move |[a, b, ..]| match (ty.extend(a), ty.extend(b)) {
        (_, 0) => u64::MAX,
        (a, b) if ty.is_signed() && remainder => (a as i64).wrapping_rem(b as i64) as u64,
        (a, b) if ty.is_signed() => (a as i64).wrapping_div(b as i64) as u64,
        (a, b) if remainder => a % b,
        (a, b) => a / b,
    })
}

/// The instructions of extended precision, which read or write the carry flag.
fn with_carry(op: &mut Opcode<'_>, ty: Type, sets_carry: bool) -> Option<Form> {
    let (name, reads_carry) = op.name.strip_suffix('c').map_or((op.name, false), |n| (n, true));
    let (count, is_high) = match name {
        "add" | "sub" => (2, false),
        "mad" => (3, op.one_of(&["lo", "hi"])? == "hi"),
        _ => return None,
    };
    let subtracts = name == "sub";
    let total = move |operands: [u64; 4]| {
        let [a, b, c, _] = operands;
        let (x, y) = match count {
            2 => (a, b),
            _ => (if is_high { high(ty, a, b) } else { a.wrapping_mul(b) }, c),
        };
        let carry = if reads_carry { operands[count] & 1 } else { 0 };
        let (x, y) = (i128::from(x & ty.mask()), i128::from(y & ty.mask()) + i128::from(carry));
        if subtracts { x - y } else { x + y }
    };
    let mut operands = vec![ty; count];
    operands.extend(reads_carry.then_some(Type::PRED));
    let carry = Alu::costly(&operands, move |values| u64::from(total(values) >> ty.bits != 0));
    Some(Form {
        alu: Arc::new(Alu::costly(&operands, move |values| total(values) as u64)),
        second: sets_carry.then(|| Second::Carry(Arc::new(carry))),
        reads_carry,
    })
}
