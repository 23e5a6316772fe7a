//! Conversions between types, and between state spaces.

use super::float::{Mode, single_bits};
use super::soft::{Format, Rounding};
use super::{Alu, Derivation};
use crate::address;
use crate::opcode::Opcode;
use crate::types::{Kind, Space, Type};

pub(super) fn decode(op: &mut Opcode<'_>) -> Option<Alu> {
    let (to, from) = (if op.flag("tf32") { Type::TF32 } else { op.ty()? }, op.ty()?);
    let to_integer = |op: &mut Opcode<'_>| op.take_with(|r| Rounding::named(r.strip_suffix('i')?));
    Some(match (to.format(), from.kind) {
        (_, Kind::Pair(_) | Kind::Predicate) => return None,
        (None, Kind::Float(format)) => {
            let (mode, rounding) = (Mode::take(op, format), to_integer(op)?);
            // The ISA gives a NaN the top bit if either type has 64 bits, and else zero.
            let is_wide = to.bits == 64 || from.bits == 64;
            let nan = if is_wide { to.extend(1 << (to.bits - 1)) } else { 0 };
            Alu::costly(&[from], move |[a, ..]| match mode.read(a) {
                value if value.is_nan() => nan,
                value => to.saturate(rounding.to_integer(value) as i128),
            })
        }
        (None, _) if op.flag("sat") => {
            Alu::costly(&[from], move |[a, ..]| to.saturate(from.integer(a)))
        }
        (None, _) => Alu::cheap(&[from], move |[a, ..]| to.extend(from.extend(a))).copying(1),
        (Some(format), Kind::Float(source)) => {
            let whole = to_integer(op);
            between_floats(op, (to, format), (from, source), whole)
        }
        (Some(format), _) => {
            let (mode, rounding) = (Mode::take(op, format), op.take_with(Rounding::named)?);
            if to == Type::F32
                && from.bits <= 32
                && rounding == Rounding::Nearest
                && !mode.saturates
            {
                Alu::cheap(&[from], move |[a, ..]| single_bits(from.extend(a) as i64 as f32))
            } else {
                Alu::costly(&[from], move |[a, ..]| {
                    mode.finish(format.encode_integer(from.integer(a), rounding))
                })
            }
        }
    })
}

fn between_floats(
    op: &mut Opcode<'_>,
    (to, format): (Type, Format),
    (from, source): (Type, Format),
    whole: Option<Rounding>,
) -> Alu {
    let (mode, finite) = (Mode::take(op, format), op.flag("satfinite"));
    let rounding = op.take_with(Rounding::named).unwrap_or(Rounding::Nearest);
    // `.ftz` concerns only an `f32`, and GPUs ignore it in a conversion to `f16`.
    let flushes = mode.flushes && source == Format::F32 && format != Format::F16;
    let input = Mode { format: source, flushes, ..mode };
    let output = Mode { flushes: mode.flushes && format == Format::F32, ..mode };
    let convert = move |a: u64| {
        let value = whole.map_or(input.read(a), |whole| whole.to_integer(input.read(a)));
        let bits = output.finish(format.encode(value, rounding));
        bits - u64::from(finite && format.magnitude(bits) == format.infinity())
    };
    match (to.kind, source) {
        (Kind::Pair(_), _) => {
            let mut alu = Alu::costly(&[from; 2], move |[a, b, ..]| convert(a) << 16 | convert(b));
            alu.flow = super::Flow::Narrow;
            alu
        }
        (Kind::Float(Format::TF32), _) => Alu::costly(&[from], move |[a, ..]| {
            let is_cut = rounding == Rounding::Away && source.is_nan(a);
            (if is_cut { a >> 13 } else { convert(a) }) << 13
        }),
        (Kind::Float(Format::F32), Format::BF16) if !mode.flushes && !mode.saturates => {
            Alu::cheap(&[from], |[a, ..]| a << 16)
        }
        (Kind::Float(Format::F32), Format::F16) if !mode.saturates => {
            Alu::costly(&[from], |[a, ..]| single_bits(Format::F16.decode(a) as f32))
        }
        (_, Format::F64) if !mode.saturates => {
            Alu::costly(&[from], move |[a, ..]| match source.is_nan(a) {
                true => format.narrow_nan(a),
                false => convert(a),
            })
        }
        _ => Alu::costly(&[from], move |[a, ..]| convert(a)),
    }
}

/// Decodes `cvta` and `isspacep`.
pub(super) fn address(op: &mut Opcode<'_>) -> Option<Alu> {
    let space = op.space()?;
    if op.name == "isspacep" {
        let is_parameter = |a| address::window_of(a) == address::PARAMETER_WINDOW;
        // Constant memory lies among the host's addresses, where nothing marks it.
        return (space != Space::Const).then(|| {
            Alu::costly(&[Type::U64], move |[a, ..]| match address::space_of(a) {
                Space::Local if is_parameter(a) => (space == Space::Param).into(),
                found => (found == space).into(),
            })
        });
    }
    let (ty, (mask, base)) = (op.ty().filter(|ty| ty.bits == 64)?, address::to_generic(space));
    let base = if op.flag("to") { 0 } else { base };
    Some(Alu::cheap(&[ty], move |[a, ..]| a & mask | base).copying(1).deriving(Derivation::Same))
}
