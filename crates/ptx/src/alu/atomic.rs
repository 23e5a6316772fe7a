//! The operations of `atom`, `red` and `redux`.

use super::soft::{Format, Rounding};
use crate::opcode::Opcode;
use crate::types::{Kind, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Update {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    Increment,
    Decrement,
    Exchange,
    CompareAndSwap,
}

impl Update {
    pub(crate) fn take(op: &mut Opcode<'_>, ty: Type) -> Option<Self> {
        let update = op.take_with(|name| match name {
            "add" => Some(Self::Add),
            "min" => Some(Self::Min),
            "max" => Some(Self::Max),
            "and" => Some(Self::And),
            "or" => Some(Self::Or),
            "xor" => Some(Self::Xor),
            "inc" => Some(Self::Increment),
            "dec" => Some(Self::Decrement),
            "exch" => Some(Self::Exchange),
            "cas" => Some(Self::CompareAndSwap),
            _ => None,
        })?;
        (ty.bits >= 16 && (ty.format().is_none() || update == Self::Add)).then_some(update)
    }

    /// The value that replaces `old`. Adding `f32`s flushes subnormal ones only `in_global` memory.
    pub(crate) fn apply(self, ty: Type, old: u64, [b, c]: [u64; 2], in_global: bool) -> u64 {
        let (old, b) = (old & ty.mask(), b & ty.mask());
        let add = |format: Format, x, y| {
            format.add(format.decode(x), format.decode(y), Rounding::Nearest)
        };
        let new = match (self, ty.kind) {
            (Self::Add, Kind::Float(format @ Format::F32)) if in_global => {
                format.flush(add(format, format.flush(old), format.flush(b)))
            }
            (Self::Add, Kind::Float(format)) => add(format, old, b),
            (Self::Add, Kind::Pair(half)) => {
                add(half, old >> 16, b >> 16) << 16 | add(half, old, b)
            }
            (Self::Add, _) => old.wrapping_add(b),
            (Self::Min, _) => ty.integer(old).min(ty.integer(b)) as u64,
            (Self::Max, _) => ty.integer(old).max(ty.integer(b)) as u64,
            (Self::And, _) => old & b,
            (Self::Or, _) => old | b,
            (Self::Xor, _) => old ^ b,
            (Self::Increment, _) if old >= b => 0,
            (Self::Increment, _) => old + 1,
            (Self::Decrement, _) if old == 0 || old > b => b,
            (Self::Decrement, _) => old - 1,
            (Self::Exchange, _) => b,
            (Self::CompareAndSwap, _) if old == b => c,
            (Self::CompareAndSwap, _) => old,
        };
        new & ty.mask()
    }
}
