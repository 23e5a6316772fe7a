//! Floating-point arithmetic.

use super::Alu;
use super::soft::{Format, Rounding};
use crate::opcode::Opcode;
use crate::types::Type;

/// What an instruction's modifiers do to its operands and its result.
#[derive(Clone, Copy)]
pub(super) struct Mode {
    pub(super) format: Format,
    pub(super) flushes: bool,
    pub(super) saturates: bool,
    pub(super) relu: bool,
}

impl Mode {
    pub(super) fn take(op: &mut Opcode<'_>, format: Format) -> Self {
        Self { format, flushes: op.flag("ftz"), saturates: op.flag("sat"), relu: op.flag("relu") }
    }

    fn is_plain(self) -> bool {
        !(self.flushes || self.saturates || self.relu)
    }

    #[inline]
    pub(super) fn flush(self, bits: u64) -> u64 {
        if self.flushes { self.format.flush(bits) } else { bits }
    }

    #[inline]
    pub(super) fn read(self, bits: u64) -> f64 {
        self.format.decode(self.flush(bits))
    }

    pub(super) fn finish(self, bits: u64) -> u64 {
        let (format, bits) = (self.format, self.flush(bits));
        let (is_nan, negative) = (format.is_nan(bits), bits & format.sign() != 0);
        if (self.saturates && (is_nan || negative)) || (self.relu && negative && !is_nan) {
            0
        } else if self.saturates {
            bits.min(format.encode(1.0, Rounding::Nearest))
        } else {
            bits
        }
    }
}

#[inline]
pub(super) fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

#[inline]
pub(super) fn single_bits(value: f32) -> u64 {
    u64::from(if value.is_nan() { 0x7fff_ffff } else { value.to_bits() })
}

pub(super) fn decode(op: &mut Opcode<'_>, ty: Type) -> Option<Alu> {
    let format = ty.format()?;
    let (mode, sign) = (Mode::take(op, format), format.sign());
    let name = op.name;
    let alu = match name {
        "neg" | "abs" => {
            let (keep, flip) = if op.name == "neg" { (u64::MAX, sign) } else { (!sign, 0) };
            Alu::costly(&[ty], move |[a, ..]| match format.is_nan(a) {
                true => format.encode(format.decode(a), Rounding::Nearest),
                false => mode.flush(a) & keep ^ flip,
            })
        }
        "copysign" => Alu::cheap(&[ty; 2], move |[a, b, ..]| a & sign | b & !sign),
        "min" | "max" => extremum(op, ty, mode),
        _ if op.flag("approx") => approximate(op.name, ty, mode)?,
        _ => {
            let is_full = op.name == "div" && op.flag("full");
            let rounding = if is_full { None } else { op.take_with(Rounding::named) };
            let rounding = rounding.unwrap_or(Rounding::Nearest);
            let is_native = ty == Type::F32 && mode.is_plain() && rounding == Rounding::Nearest;
            if is_native { native(op.name)? } else { rounded(op.name, ty, mode, rounding)? }
        }
    };
    Some(alu.paired(ty))
}

/// The common forms of `f32`, which the host's own instructions compute.
fn native(name: &str) -> Option<Alu> {
    let (one, two, three) = (&[Type::F32], &[Type::F32; 2], &[Type::F32; 3]);
    Some(match name {
        "add" => Alu::cheap(two, |[a, b, ..]| single_bits(single(a) + single(b))),
        "sub" => Alu::cheap(two, |[a, b, ..]| single_bits(single(a) - single(b))),
        "mul" => Alu::cheap(two, |[a, b, ..]| single_bits(single(a) * single(b))),
        "div" => Alu::cheap(two, |[a, b, ..]| single_bits(single(a) / single(b))),
        "rcp" => Alu::cheap(one, |[a, ..]| single_bits(single(a).recip())),
        "sqrt" => Alu::cheap(one, |[a, ..]| single_bits(single(a).sqrt())),
        "fma" | "mad" => {
            Alu::costly(three, |[a, b, c, _]| single_bits(single(a).mul_add(single(b), single(c))))
        }
        _ => return None,
    })
}

fn rounded(name: &str, ty: Type, mode: Mode, rounding: Rounding) -> Option<Alu> {
    type Exact = fn(Format, [f64; 3], Rounding) -> u64;
    let (count, exact): (usize, Exact) = match name {
        "add" => (2, |format, [a, b, _], r| format.add(a, b, r)),
        "sub" => (2, |format, [a, b, _], r| format.add(a, if b.is_nan() { b } else { -b }, r)),
        "mul" => (2, |format, [a, b, _], r| format.mul(a, b, r)),
        "fma" | "mad" => (3, |format, [a, b, c], r| format.fma(a, b, c, r)),
        "div" => (2, |format, [a, b, _], r| format.div(a, b, r)),
        "rcp" => (1, |format, [a, ..], r| format.div(1.0, a, r)),
        "sqrt" => (1, |format, [a, ..], r| format.sqrt(a, r)),
        _ => return None,
    };
    let scales = matches!(name, "mul" | "fma" | "mad" | "div");
    Some(Alu::costly(&[ty; 3][..count], move |[a, b, c, _]| {
        let (format, [a, b, c]) = (mode.format, [a, b, c].map(|x| mode.read(x)));
        let bits = exact(format, [a, b, c], rounding);
        // A GPU flushes a result that only the coarser steps of subnormal numbers round up to normal.
        let is_tiny = mode.flushes
            && scales
            && format.magnitude(bits) == format.least_normal()
            && format.magnitude(exact(format, [2.0 * a, b, 2.0 * c], rounding))
                < 2 * format.least_normal();
        mode.finish(if is_tiny { bits & format.sign() } else { bits })
    }))
}

/// The `.approx` forms, computed more exactly than a GPU does, and so within the ISA's bounds.
fn approximate(name: &str, ty: Type, mode: Mode) -> Option<Alu> {
    let function: fn(f64, f64) -> f64 = match name {
        // The ISA defines this as `a * (1 / b)`, where the reciprocal of a huge `b` is zero.
        "div" => |a, b| if b.abs() > 2_f64.powi(126) { a * 0_f64.copysign(b) } else { a / b },
        "rcp" => |a, _| a.recip(),
        "sqrt" => |a, _| a.sqrt(),
        "rsqrt" => |a, _| a.sqrt().recip(),
        "sin" => |a, _| a.sin(),
        "cos" => |a, _| a.cos(),
        "tanh" => |a, _| a.tanh(),
        "lg2" => |a, _| a.log2(),
        "ex2" => |a, _| a.exp2(),
        _ => return None,
    };
    // With `.ftz`, the forms for `f64` read and write only the upper word.
    let is_coarse = mode.format == Format::F64 && mode.flushes;
    let keep = if is_coarse { u64::MAX << 32 } else { u64::MAX };
    Some(Alu::costly(&[ty; 2][..1 + usize::from(name == "div")], move |[a, b, ..]| {
        let value = function(mode.read(a & keep), mode.read(b));
        let bits = match mode.format {
            Format::F32 => single_bits(value as f32),
            _ if is_coarse && value.is_nan() => u64::MAX >> 1,
            format => format.encode(value, Rounding::Nearest),
        };
        mode.finish(bits) & keep
    }))
}

fn extremum(op: &mut Opcode<'_>, ty: Type, mode: Mode) -> Alu {
    let (is_min, keeps_nan) = (op.name == "min", op.flag("NaN"));
    let xor_sign = op.flag("xorsign") && op.flag("abs");
    let (format, sign) = (mode.format, mode.format.sign());
    // Orders numbers as integers, with -0 below +0.
    let key = move |x: u64| format.magnitude(x) as i64 ^ -i64::from(x & sign != 0);
    Alu::costly(&[ty; 2], move |[a, b, ..]| {
        let (keep, flip) = if xor_sign { (!sign, (a ^ b) & sign) } else { (u64::MAX, 0) };
        let (a, b) = (mode.flush(a) & keep, mode.flush(b) & keep);
        match (format.is_nan(a), format.is_nan(b)) {
            (false, false) => flip | if (key(a) < key(b)) == is_min { a } else { b },
            (true, false) if !keeps_nan => flip | b,
            (false, true) if !keeps_nan => flip | a,
            _ if format == Format::F64 => b | 1 << 51,
            _ => format.nan(),
        }
    })
}
