//! PTX's fundamental types and state spaces.

use crate::alu::soft::Format;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Predicate,
    Bits,
    Unsigned,
    Signed,
    Float(Format),
    /// Two 16-bit floats in 32 bits.
    Pair(Format),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Type {
    pub(crate) kind: Kind,
    pub(crate) bits: u32,
}

impl Type {
    pub(crate) const PRED: Self = Self { kind: Kind::Predicate, bits: 1 };
    pub(crate) const U32: Self = Self { kind: Kind::Unsigned, bits: 32 };
    pub(crate) const U64: Self = Self { kind: Kind::Unsigned, bits: 64 };
    pub(crate) const F32: Self = Self { kind: Kind::Float(Format::F32), bits: 32 };
    pub(crate) const TF32: Self = Self { kind: Kind::Float(Format::TF32), bits: 32 };

    /// The type of this name, which has no leading dot.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let (kind, bits) = match name {
            "pred" => (Kind::Predicate, 1),
            "f16" => (Kind::Float(Format::F16), 16),
            "bf16" => (Kind::Float(Format::BF16), 16),
            "f32" => (Kind::Float(Format::F32), 32),
            "f64" => (Kind::Float(Format::F64), 64),
            "f16x2" => (Kind::Pair(Format::F16), 32),
            "bf16x2" => (Kind::Pair(Format::BF16), 32),
            "b8" | "b16" | "b32" | "b64" => (Kind::Bits, name[1..].parse().ok()?),
            "u8" | "u16" | "u32" | "u64" => (Kind::Unsigned, name[1..].parse().ok()?),
            "s8" | "s16" | "s32" | "s64" => (Kind::Signed, name[1..].parse().ok()?),
            _ => return None,
        };
        Some(Self { kind, bits })
    }

    pub(crate) fn bytes(self) -> usize {
        self.bits.div_ceil(8) as usize
    }

    pub(crate) fn is_signed(self) -> bool {
        self.kind == Kind::Signed
    }

    /// The format of a float, or of each half of a pair.
    pub(crate) fn format(self) -> Option<Format> {
        match self.kind {
            Kind::Float(format) | Kind::Pair(format) => Some(format),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    /// This type's bits of `value`, extended by their sign if the type is signed, else by zeros.
    /// A register may hold anything above its type's bits, so every reader goes through this.
    #[inline]
    pub(crate) fn extend(self, value: u64) -> u64 {
        let sign = u64::from(self.is_signed()) << (self.bits - 1);
        ((value & self.mask()) ^ sign).wrapping_sub(sign)
    }

    /// The number that `value` stands for as an integer of this type.
    #[inline]
    pub(crate) fn integer(self, value: u64) -> i128 {
        let value = self.extend(value);
        if self.is_signed() { (value as i64).into() } else { value.into() }
    }

    /// The integer of this type that is nearest to `value`.
    pub(crate) fn saturate(self, value: i128) -> u64 {
        let most = i128::from(self.mask() >> u32::from(self.is_signed()));
        value.clamp(if self.is_signed() { -most - 1 } else { 0 }, most) as u64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Generic,
    Global,
    Const,
    Shared,
    Local,
    Param,
}

impl Space {
    /// The space of this name, which has no leading dot.
    pub(crate) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "global" => Self::Global,
            "const" => Self::Const,
            "shared" | "shared::cta" => Self::Shared,
            "local" => Self::Local,
            "param" | "param::entry" | "param::func" => Self::Param,
            _ => return None,
        })
    }
}
