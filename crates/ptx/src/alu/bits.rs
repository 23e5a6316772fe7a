//! Logic, shifts and bit fields.

use super::{Alu, Derivation};
use crate::opcode::Opcode;
use crate::types::Type;

const U32: Type = Type::U32;

pub(crate) fn copy(ty: Type) -> Alu {
    Alu::cheap(&[ty], |[a, ..]| a).copying(1).deriving(Derivation::Same)
}

/// Joins `count` values of type `part`, with the first lowest.
pub(crate) fn pack(part: Type, count: usize) -> Alu {
    Alu::costly(&[part; 4][..count], move |parts| {
        (0..count).fold(0, |all, i| all | (parts[i] & part.mask()) << (i as u32 * part.bits))
    })
    .copying(count)
}

/// The lowest `count` bits, of which there may be any number.
fn ones(count: u64) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}

pub(super) fn decode(op: &mut Opcode<'_>, ty: Type) -> Option<Alu> {
    let (one, two, width) = (&[ty], &[ty; 2], u64::from(ty.bits));
    Some(match op.name {
        "and" => Alu::cheap(two, |[a, b, ..]| a & b).copying(2),
        "or" => Alu::cheap(two, |[a, b, ..]| a | b).copying(2),
        "xor" => Alu::cheap(two, |[a, b, ..]| a ^ b),
        "not" => Alu::cheap(one, |[a, ..]| !a),
        "cnot" => Alu::costly(one, move |[a, ..]| u64::from(a & ty.mask() == 0)),
        "lop3" => Alu::costly(&[U32; 4], |[a, b, c, table]| {
            let pick = |value: u64, set: u64| if set != 0 { value } else { !value };
            let rows = (0..8).filter(|row| table >> row & 1 != 0);
            rows.fold(0, |all, row| all | pick(a, row & 4) & pick(b, row & 2) & pick(c, row & 1))
        }),
        "shl" => Alu::cheap(&[ty, U32], |[a, b, ..]| a.unbounded_shl(b as u32)).shifting(1),
        "shr" if ty.is_signed() => Alu::cheap(&[ty, U32], move |[a, b, ..]| {
            (ty.extend(a) as i64).unbounded_shr(b as u32) as u64
        })
        .shifting(1),
        "shr" => Alu::cheap(&[ty, U32], move |[a, b, ..]| (a & ty.mask()).unbounded_shr(b as u32))
            .shifting(1),
        "shf" => {
            let left = op.one_of(&["l", "r"])? == "l";
            let clamps = op.one_of(&["clamp", "wrap"])? == "clamp";
            Alu::costly(&[U32; 3], move |[a, b, c, _]| {
                let (both, by) = (b << 32 | a & U32.mask(), amount(c, clamps));
                if left { both << by >> 32 } else { both >> by }
            })
            .shifting(2)
        }
        "popc" => Alu::costly(one, move |[a, ..]| (a & ty.mask()).count_ones().into()),
        "clz" => {
            Alu::costly(one, move |[a, ..]| u64::from((a & ty.mask()).leading_zeros()) + width - 64)
        }
        "brev" => Alu::costly(one, move |[a, ..]| a.reverse_bits() >> (64 - width)),
        "bfind" => {
            let as_shift = op.flag("shiftamt");
            Alu::costly(one, move |[a, ..]| {
                let value = if ty.integer(a) < 0 { !ty.extend(a) } else { ty.extend(a) };
                let bit = value.checked_ilog2().map(u64::from);
                bit.map_or(u64::MAX, |bit| if as_shift { width - 1 - bit } else { bit })
            })
        }
        "fns" => Alu::costly(&[U32; 3], |[mask, base, offset, _]| {
            let (base, offset, set) = (base & 31, offset as i32, |bit: &u64| mask >> bit & 1 != 0);
            let skip = offset.unsigned_abs().saturating_sub(1) as usize;
            let found = match offset {
                0 => Some(base).filter(set),
                1.. => (base..32).filter(set).nth(skip),
                _ => (0..=base).rev().filter(set).nth(skip),
            };
            found.unwrap_or(u64::MAX)
        }),
        "bfe" => Alu::costly(&[ty, U32, U32], move |[a, start, len, _]| {
            let (start, len) = (start & 0xff, len & 0xff);
            let field = ones(len.min(width.saturating_sub(start)));
            let fills = ty.is_signed() && len > 0 && a >> (start + len - 1).min(width - 1) & 1 != 0;
            a.unbounded_shr(start as u32) & field | if fills { !field } else { 0 }
        })
        .copying(1),
        "bfi" => Alu::costly(&[ty, ty, U32, U32], |[a, b, start, len]| {
            let start = start as u32 & 0xff;
            let field = ones(len & 0xff).unbounded_shl(start);
            b & !field | a.unbounded_shl(start) & field
        })
        .copying(2),
        "bmsk" => {
            let clamps = op.one_of(&["clamp", "wrap"])? == "clamp";
            Alu::costly(&[U32; 2], move |[a, b, ..]| ones(amount(b, clamps)) << amount(a, clamps))
        }
        "szext" => {
            let clamps = op.one_of(&["clamp", "wrap"])? == "clamp";
            Alu::costly(&[ty, U32], move |[a, b, ..]| match amount(b, clamps) as u32 {
                0 => 0,
                bits => Type { bits, ..ty }.extend(a),
            })
            .copying(1)
        }
        "prmt" => permute(op),
        _ => return None,
    })
}

/// A count of bits in a word, under `.clamp` or `.wrap`.
fn amount(value: u64, clamps: bool) -> u64 {
    if clamps { (value & U32.mask()).min(32) } else { value & 31 }
}

fn permute(op: &mut Opcode<'_>) -> Alu {
    // Each mode is a choice among four selectors of the generic form.
    let selectors = op.take_with(|mode| match mode {
        "f4e" => Some([0x3210, 0x4321, 0x5432, 0x6543]),
        "b4e" => Some([0x5670, 0x6701, 0x7012, 0x0123]),
        "rc8" => Some([0x0000, 0x1111, 0x2222, 0x3333]),
        "ecl" => Some([0x3210, 0x3211, 0x3222, 0x3333]),
        "ecr" => Some([0x0000, 0x1110, 0x2210, 0x3210]),
        "rc16" => Some([0x1010, 0x3232, 0x1010, 0x3232]),
        _ => None,
    });
    Alu::costly(&[U32; 3], move |[a, b, c, _]| {
        let bytes = (b << 32 | a & U32.mask()).to_le_bytes();
        let selector = selectors.map_or(c, |selectors| selectors[c as usize & 3]);
        let byte = |nibble: u64| {
            let byte = bytes[nibble as usize & 7];
            if nibble & 8 != 0 { (byte as i8 >> 7) as u8 } else { byte }
        };
        u32::from_le_bytes([0, 4, 8, 12].map(|shift| byte(selector >> shift))).into()
    })
    .copying(2)
}
