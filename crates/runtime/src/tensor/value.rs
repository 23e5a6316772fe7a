//! Numbers as the user writes them, and their encoding as elements.

use super::minifloat;
use crate::{refuse, unique_id};
use gangway_core::{DType, Result, Scalar, bf16, f16};
use std::fmt;
use std::num::NonZeroU64;

/// A number for a fill, an operation or a kernel: any Rust number, or a [`ScalarSlot`].
///
/// It is converted to the element type where it is used. A float type rounds to nearest even.
/// A value that the type cannot hold, such as 300 as `u8`, 0.5 as `i32` or 10⁶ as `f16`, is an error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Value {
    pub(crate) number: Number,
    /// The slot that a graph can change it through.
    pub(crate) slot: Option<SlotId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SlotId(NonZeroU64);

impl SlotId {
    pub(crate) fn fresh() -> Self {
        Self(NonZeroU64::MIN.saturating_add(unique_id()))
    }
}

/// A number that a graph can [change](crate::Graph::set) between replays. Pass it wherever a number goes.
///
/// Any other number is a constant of the graph. Eager work, and a fresh capture, use the initial value.
///
/// ```
/// # let ctx = gangway::open("sim")?;
/// # let stream = ctx.stream()?;
/// let (x, step) = (stream.upload([1], &[0])?, gangway::ScalarSlot::new(0));
/// let (mut graph, ()) = stream.graph().replaceable().capture(|s| s.add_assign(&x, &step))?;
/// for value in 1..=3 {
///     graph.set(&step, value)?;
///     graph.replay()?;
/// }
/// assert_eq!(x.to_vec::<i32>()?, [6]);
/// assert!(graph.set(&step, &step).is_err());
/// # Ok::<(), gangway::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct ScalarSlot {
    pub(crate) id: SlotId,
    initial: Number,
}

impl ScalarSlot {
    /// A slot that differs from every other.
    pub fn new(initial: impl Into<Value>) -> Self {
        Self { id: SlotId::fresh(), initial: initial.into().number }
    }
}

impl From<&ScalarSlot> for Value {
    fn from(slot: &ScalarSlot) -> Self {
        Self { number: slot.initial, slot: Some(slot.id) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Number {
    Signed(i64),
    Unsigned(u64),
    Float(f64),
}

impl Number {
    #[inline(always)]
    pub(crate) fn encode(self, dtype: DType) -> Result<Scalar> {
        match self.bits(dtype) {
            Some(bits) => Ok(Scalar::from_bits(dtype, bits)),
            None => refuse!(Unrepresentable, "{dtype} cannot hold {self}"),
        }
    }

    #[inline(always)]
    fn bits(self, dtype: DType) -> Option<u64> {
        let (least, most): (i64, u64) = match dtype {
            DType::Bool => (0, 1),
            DType::U8 | DType::U16 | DType::U32 | DType::U64 => {
                (0, u64::MAX >> (64 - dtype.bits()))
            }
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => {
                (-1 << (dtype.bits() - 1), u64::MAX >> (65 - dtype.bits()))
            }
            _ => return self.float_bits(dtype),
        };
        let value = self.integer()?;
        (i128::from(least) <= value && value <= i128::from(most)).then_some(value as u64)
    }

    fn float_bits(self, dtype: DType) -> Option<u64> {
        match dtype {
            DType::F64 => Some(self.float().to_bits()),
            DType::F32 | DType::C64 => {
                let single = match self {
                    Self::Signed(value) => value as f32,
                    Self::Unsigned(value) => value as f32,
                    Self::Float(value) => value as f32,
                };
                (single.is_finite() == self.float().is_finite()).then_some(single.to_bits().into())
            }
            _ => minifloat::encode(dtype, self.float()),
        }
    }

    #[inline(always)]
    fn integer(self) -> Option<i128> {
        match self {
            Self::Signed(value) => Some(value.into()),
            Self::Unsigned(value) => Some(value.into()),
            Self::Float(value) => (value.fract() == 0.0).then_some(value as i128),
        }
    }

    #[inline]
    fn float(self) -> f64 {
        match self {
            Self::Signed(value) => value as f64,
            Self::Unsigned(value) => value as f64,
            Self::Float(value) => value,
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signed(value) => write!(f, "{value}"),
            Self::Unsigned(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}

macro_rules! values {
    ($($variant:ident($convert:expr): $($rust:ty),*;)*) => {$($(
        impl From<$rust> for Value {
            #[inline]
            fn from(value: $rust) -> Self {
                Self { number: Number::$variant($convert(value)), slot: None }
            }
        }
    )*)*};
}

values! {
    Signed(i64::from): i8, i16, i32, i64;
    Unsigned(u64::from): bool, u8, u16, u32, u64;
    Unsigned(|count| count as u64): usize;
    Float(f64::from): f16, bf16, f32, f64;
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    #[rstest]
    #[case(255.into(), DType::U8, Some(0xff))]
    #[case(300.into(), DType::U8, None)]
    #[case((-1).into(), DType::U64, None)]
    #[case((-128).into(), DType::I8, Some(0x80))]
    #[case(128.into(), DType::I8, None)]
    #[case(u64::MAX.into(), DType::U64, Some(u64::MAX))]
    #[case(i64::MIN.into(), DType::I64, Some(1 << 63))]
    #[case(9.223372036854776e18.into(), DType::I64, None)]
    #[case(2.0.into(), DType::I32, Some(2))]
    #[case(0.5.into(), DType::I32, None)]
    #[case(f32::NAN.into(), DType::I32, None)]
    #[case(f32::INFINITY.into(), DType::I64, None)]
    #[case(2.into(), DType::Bool, None)]
    #[case(1e39.into(), DType::F32, None)]
    #[case(f64::NEG_INFINITY.into(), DType::F32, Some(0xff80_0000))]
    #[case(1.5.into(), DType::C64, Some(0x3fc0_0000))]
    #[case(65_519.into(), DType::F16, Some(0x7bff))]
    #[case(65_520.into(), DType::F16, None)]
    #[case(448.into(), DType::F8E4M3, Some(0x7e))]
    #[case(480.into(), DType::F8E4M3, None)]
    #[case(f32::INFINITY.into(), DType::F8E4M3, None)]
    #[case(57_344.into(), DType::F8E5M2, Some(0x7b))]
    #[case(240.into(), DType::F8E4M3Fnuz, Some(0x7f))]
    #[case((-0.0).into(), DType::F8E5M2Fnuz, Some(0))]
    #[case(0.25.into(), DType::F8E8M0, Some(125))]
    #[case(3.into(), DType::F8E8M0, None)]
    #[case((-6).into(), DType::F4, Some(0xf))]
    #[case(7.5.into(), DType::F6E2M3, Some(0x1f))]
    #[case(28.into(), DType::F6E3M2, Some(0x1f))]
    fn encodes_or_refuses(#[case] value: Value, #[case] dtype: DType, #[case] bits: Option<u64>) {
        assert_eq!(value.number.encode(dtype).ok().map(Scalar::bits), bits);
    }

    #[test]
    fn sixteen_bit_floats_round_as_the_half_crate_does() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..200_000 {
            // Few low bits are set, so that ties come up.
            let value = f32::from_bits(rng.u32(..) & !rng.u32(..0x1_0000) & !rng.u32(..0x1_0000));
            let encode = |dtype| Value::from(value).number.bits(dtype);
            let (half, brain) = (f16::from_f32(value), bf16::from_f32(value));
            if value.is_finite() {
                assert_eq!(encode(DType::F16), half.is_finite().then(|| half.to_bits().into()));
                assert_eq!(encode(DType::BF16), brain.is_finite().then(|| brain.to_bits().into()));
            }
        }
    }
}
