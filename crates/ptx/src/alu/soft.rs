//! IEEE 754 arithmetic in any of PTX's formats and rounding modes.
//!
//! Every format converts to `f64` exactly, so operands are `f64`. A result is computed exactly in
//! integers, or with a sticky bit, and rounded once.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rounding {
    /// To the nearest, and a tie to the even one.
    Nearest,
    /// To the nearest, and a tie away from zero.
    Away,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub(crate) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "rn" => Self::Nearest,
            "rna" => Self::Away,
            "rz" => Self::Zero,
            "rm" => Self::Down,
            "rp" => Self::Up,
            _ => return None,
        })
    }

    pub(crate) fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::Away => value.round(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }
}

/// A binary float with a sign bit and this many bits of exponent and of fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    exponent: u8,
    fraction: u8,
}

/// The number `significand * 2^exponent`, with a sign.
#[derive(Clone, Copy)]
struct Exact {
    negative: bool,
    significand: u128,
    exponent: i32,
}

impl Exact {
    /// `value` is finite.
    fn new(value: f64) -> Self {
        let (biased, fraction) = (value.to_bits() >> 52 & 0x7ff, value.to_bits() & ((1 << 52) - 1));
        Self {
            negative: value.is_sign_negative(),
            significand: (fraction | u64::from(biased != 0) << 52).into(),
            exponent: biased.max(1) as i32 - 1075,
        }
    }

    /// The same nonzero number with a significand of `bits` bits, which is no fewer than it has.
    fn widen(self, bits: u32) -> Self {
        let shift = bits - (128 - self.significand.leading_zeros());
        let (significand, exponent) = (self.significand << shift, self.exponent - shift as i32);
        Self { significand, exponent, ..self }
    }

    /// The sum of two nonzero numbers. What does not fit is kept as a sticky lowest bit.
    fn add(self, other: Self) -> Self {
        let (a, b) = (self.widen(126), other.widen(126));
        let is_larger = (a.exponent, a.significand) >= (b.exponent, b.significand);
        let (large, small) = if is_larger { (a, b) } else { (b, a) };
        let shift = (large.exponent - small.exponent).min(127);
        let kept = small.significand >> shift;
        let kept = kept | u128::from(kept << shift != small.significand);
        let significand = match large.negative == small.negative {
            true => large.significand + kept,
            false => large.significand - kept,
        };
        Self { significand, ..large }
    }
}

impl Format {
    pub(crate) const F16: Self = Self { exponent: 5, fraction: 10 };
    pub(crate) const BF16: Self = Self { exponent: 8, fraction: 7 };
    pub(crate) const TF32: Self = Self { exponent: 8, fraction: 10 };
    pub(crate) const F32: Self = Self { exponent: 8, fraction: 23 };
    pub(crate) const F64: Self = Self { exponent: 11, fraction: 52 };

    pub(crate) fn sign(self) -> u64 {
        1 << (self.exponent + self.fraction)
    }

    pub(crate) fn infinity(self) -> u64 {
        ((1 << self.exponent) - 1) << self.fraction
    }

    pub(crate) fn least_normal(self) -> u64 {
        1 << self.fraction
    }

    /// The quiet NaN that keeps the sign and the leading payload of the `f64` NaN `bits`.
    pub(crate) fn narrow_nan(self, bits: u64) -> u64 {
        let payload = (bits | 1 << 51) >> (52 - self.fraction) & (self.least_normal() - 1);
        ((bits >> 63) * self.sign()) | self.infinity() | payload
    }

    /// The NaN that a GPU makes when it keeps no payload.
    pub(crate) fn nan(self) -> u64 {
        if self == Self::F64 { 0xfff8 << 48 } else { self.sign() - 1 }
    }

    /// The exponent of the smallest normal number.
    pub(crate) fn min_exponent(self) -> i32 {
        2 - (1 << (self.exponent - 1))
    }

    pub(crate) fn magnitude(self, bits: u64) -> u64 {
        bits & (self.sign() - 1)
    }

    pub(crate) fn is_nan(self, bits: u64) -> bool {
        self.magnitude(bits) > self.infinity()
    }

    /// Turns a subnormal number into the zero of its sign.
    pub(crate) fn flush(self, bits: u64) -> u64 {
        if bits & self.infinity() == 0 { bits & self.sign() } else { bits }
    }

    #[inline]
    pub(crate) fn decode(self, bits: u64) -> f64 {
        match self {
            Self::F64 => f64::from_bits(bits),
            Self::F16 if bits & 0x7c00 != 0x7c00 => {
                // Scaling by 2^1008 corrects the exponent's bias, for subnormal numbers too.
                let shifted = (bits & 0x8000) << 48 | (bits & 0x7fff) << 42;
                f64::from_bits(shifted) * f64::from_bits((1023 + 1008) << 52)
            }
            Self::F16 => f64::from_bits((bits & 0x8000) << 48 | 0x7ff << 52 | (bits & 0x3ff) << 42),
            _ => f32::from_bits((bits as u32) << (23 - self.fraction)).into(),
        }
    }

    pub(crate) fn encode(self, value: f64, rounding: Rounding) -> u64 {
        if value.is_nan() {
            if self == Self::F64 { value.to_bits() | 1 << 51 } else { self.nan() }
        } else if value.is_infinite() {
            self.infinity() | if value < 0.0 { self.sign() } else { 0 }
        } else {
            self.round(Exact::new(value), rounding)
        }
    }

    pub(crate) fn encode_integer(self, value: i128, rounding: Rounding) -> u64 {
        let exact = Exact { negative: value < 0, significand: value.unsigned_abs(), exponent: 0 };
        self.round(exact, rounding)
    }

    fn round(self, exact: Exact, rounding: Rounding) -> u64 {
        let sign = if exact.negative { self.sign() } else { 0 };
        if exact.significand == 0 {
            return sign;
        }
        let Exact { significand, exponent, negative } = exact.widen(127);
        let leading = (exponent + 126).max(self.min_exponent());
        let dropped = leading - i32::from(self.fraction) - exponent;
        let (kept, rest) = match dropped {
            ..128 => ((significand >> dropped) as u64, significand << (128 - dropped)),
            _ => (0, 1),
        };
        let outward = rounding == if negative { Rounding::Down } else { Rounding::Up };
        let (increment, may_overflow) = match rounding {
            Rounding::Nearest => (rest > 1 << 127 || (rest == 1 << 127 && kept & 1 != 0), true),
            Rounding::Away => (rest >= 1 << 127, true),
            _ => (outward && rest != 0, outward),
        };
        // The leading bit of `kept` adds one to the exponent, as does a carry out of the fraction.
        let biased = ((leading - self.min_exponent()) as u64).min(1 << self.exponent);
        let bits = (biased << self.fraction) + kept + u64::from(increment);
        sign | bits.min(self.infinity() - u64::from(!may_overflow))
    }

    /// The result of an operation on `operands` that the host computes as `value`, with no rounding.
    fn special(self, value: f64, operands: &[f64]) -> u64 {
        match operands.iter().find(|operand| operand.is_nan()) {
            Some(&nan) => self.encode(nan, Rounding::Nearest),
            None if value.is_nan() => self.nan(),
            None => self.encode(value, Rounding::Nearest),
        }
    }

    pub(crate) fn fma(self, a: f64, b: f64, c: f64, rounding: Rounding) -> u64 {
        if !(a.is_finite() && b.is_finite() && c.is_finite()) {
            return self.special(a.mul_add(b, c), &[a, b, c]);
        }
        let (a, b, c) = (Exact::new(a), Exact::new(b), Exact::new(c));
        let product = Exact {
            negative: a.negative != b.negative,
            significand: a.significand * b.significand,
            exponent: a.exponent + b.exponent,
        };
        let mut sum = match (product.significand, c.significand) {
            (_, 0) => product,
            (0, _) => c,
            _ => product.add(c),
        };
        if sum.significand == 0 && product.negative != c.negative {
            sum.negative = rounding == Rounding::Down;
        }
        self.round(sum, rounding)
    }

    pub(crate) fn add(self, a: f64, b: f64, rounding: Rounding) -> u64 {
        self.fma(a, 1.0, b, rounding)
    }

    pub(crate) fn mul(self, a: f64, b: f64, rounding: Rounding) -> u64 {
        // This zero leaves the sign of a zero product as it is.
        self.fma(a, b, if rounding == Rounding::Down { 0.0 } else { -0.0 }, rounding)
    }

    pub(crate) fn div(self, a: f64, b: f64, rounding: Rounding) -> u64 {
        if !(a.is_finite() && b.is_finite()) || a == 0.0 || b == 0.0 {
            return self.special(a / b, &[a, b]);
        }
        let (a, b) = (Exact::new(a).widen(126), Exact::new(b).widen(53));
        let inexact = u128::from(a.significand % b.significand != 0);
        let quotient = Exact {
            negative: a.negative != b.negative,
            significand: (a.significand / b.significand) | inexact,
            exponent: a.exponent - b.exponent,
        };
        self.round(quotient, rounding)
    }

    pub(crate) fn sqrt(self, a: f64, rounding: Rounding) -> u64 {
        if !a.is_finite() || a <= 0.0 {
            return self.special(a.sqrt(), &[a]);
        }
        let a = Exact::new(a).widen(124);
        let a = a.widen(124 + (a.exponent & 1) as u32);
        let root = a.significand.isqrt();
        let significand = root | u128::from(root * root != a.significand);
        self.round(Exact { negative: false, significand, exponent: a.exponent / 2 }, rounding)
    }
}

#[cfg(test)]
mod tests {
    use super::{Format, Rounding::*};

    #[test]
    fn rounding_to_nearest_agrees_with_the_host() {
        let mut rng = fastrand::Rng::with_seed(1);
        let same = |bits: u64, host: f64| assert!(host.is_nan() || bits == host.to_bits());
        for _ in 0..50_000 {
            let [a, b, c] = [(); 3].map(|()| f64::from_bits(rng.u64(..) >> rng.u32(..2)));
            same(Format::F64.fma(a, b, c, Nearest), a.mul_add(b, c));
            same(Format::F64.fma(a, b, -a * b, Nearest), a.mul_add(b, -a * b));
            same(Format::F64.mul(a, b, Nearest), a * b);
            same(Format::F64.div(a, b, Nearest), a / b);
            same(Format::F64.sqrt(a, Nearest), a.sqrt());
            let single = Format::F32.decode(Format::F32.encode(a, Nearest));
            same(single.to_bits(), (a as f32).into());
        }
    }

    #[test]
    fn every_half_survives_a_round_trip() {
        for format in [Format::F16, Format::BF16] {
            for bits in (0..=0xffff).filter(|&bits| !format.is_nan(bits)) {
                assert_eq!(format.encode(format.decode(bits), Zero), bits);
            }
        }
    }
}
