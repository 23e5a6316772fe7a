//! The kernels behind the runtime's arithmetic and casts.
//!
//! A backend that compiles portable bodies or runs Rust ones has them all. Any other backend
//! supplies those that it wants by name, with these parameters:
//!
//! | Name | Parameters |
//! |---|---|
//! | `gw_add_f32` | `T* out, const T* a, const T* b, u64 n` |
//! | `gw_add_scalar_f32` | `T* out, const T* a, T b, u64 n` |
//! | `gw_cast_f32_f16` | `U* out, const T* a, u64 n` |
//!
//! `sub` and `mul` are like `add`, and the types are those of [`TYPES`]. `out` can be the same
//! range as an input.
//!
//! Results are the same to the bit on every backend. Floats are computed in `f32` and rounded to
//! nearest even, and every NaN comes out as the positive quiet one. Integers wrap. A float becomes
//! an integer by truncation, saturating, with NaN as zero; an integer becomes a float through `f32`.
//! An integer becomes another integer as with Rust's `as`: it is extended by its own sign, and then
//! keeps its low bits.

use super::{HostCall, KernelSpec, Param};
use crate::{DType, Element, Result, bf16, f16};

/// The element types that arithmetic and casts cover.
pub const TYPES: &[DType] = {
    use DType::*;
    &[F32, F16, BF16, I32, I64, U8, U16, U32, U64]
};

/// An operation on two numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BinaryOp {
    /// `a + b`
    Add,
    /// `a - b`
    Sub,
    /// `a * b`
    Mul,
}

impl BinaryOp {
    /// The operation's name in kernel names and errors.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Sub => "sub",
            Self::Mul => "mul",
        }
    }

    const fn symbol(self) -> char {
        match self {
            Self::Add => '+',
            Self::Sub => '-',
            Self::Mul => '*',
        }
    }

    fn apply(self, a: Wide, b: Wide) -> Wide {
        match (self, a, b) {
            (Self::Add, Wide::Int(a), Wide::Int(b)) => Wide::Int(a.wrapping_add(b)),
            (Self::Sub, Wide::Int(a), Wide::Int(b)) => Wide::Int(a.wrapping_sub(b)),
            (Self::Mul, Wide::Int(a), Wide::Int(b)) => Wide::Int(a.wrapping_mul(b)),
            (Self::Add, ..) => Wide::Float(a.float() + b.float()),
            (Self::Sub, ..) => Wide::Float(a.float() - b.float()),
            (Self::Mul, ..) => Wide::Float(a.float() * b.float()),
        }
    }
}

/// One built-in kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Builtin {
    /// An operation on two tensors.
    Binary(BinaryOp, DType),
    /// An operation on a tensor and a scalar.
    BinaryScalar(BinaryOp, DType),
    /// A conversion from the first type to a different second one.
    Cast(DType, DType),
}

/// Evaluates `$body` with `$T` as the Rust type of `$dtype`, or returns `None`.
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_number!(@ $dtype, $T, $body, F32 f32, F16 f16, BF16 bf16, I32 i32, I64 i64,
            U8 u8, U16 u16, U32 u32, U64 u64)
    };
    (@ $dtype:expr, $T:ident, $body:expr, $($variant:ident $rust:ty),*) => {
        match $dtype {
            $(DType::$variant => {
                type $T = $rust;
                $body
            })*
            _ => return None,
        }
    };
}

impl Builtin {
    /// How many [slots](Self::slot) there are.
    #[doc(hidden)]
    pub const SLOTS: usize = TYPES.len() * (6 + TYPES.len());

    /// Its own place in a table of built-in kernels, or `None` for a type outside [`TYPES`].
    #[doc(hidden)]
    #[inline]
    pub fn slot(self) -> Option<usize> {
        let position = |dtype| TYPES.iter().position(|&other| other == dtype);
        let (row, dtype) = match self {
            Self::Binary(op, dtype) => (op as usize, dtype),
            Self::BinaryScalar(op, dtype) => (3 + op as usize, dtype),
            Self::Cast(from, to) => (6 + position(to)?, from),
        };
        Some(row * TYPES.len() + position(dtype)?)
    }

    /// Every built-in kernel.
    pub fn all() -> impl Iterator<Item = Self> {
        TYPES.iter().flat_map(|&dtype| {
            let arithmetic = [BinaryOp::Add, BinaryOp::Sub, BinaryOp::Mul]
                .into_iter()
                .flat_map(move |op| [Self::Binary(op, dtype), Self::BinaryScalar(op, dtype)]);
            let others = TYPES.iter().filter(move |&&to| to != dtype);
            arithmetic.chain(others.map(move |&to| Self::Cast(dtype, to)))
        })
    }

    /// The kernel's signature and bodies, or `None` for a type outside [`TYPES`].
    pub fn spec(self) -> Option<KernelSpec> {
        let spec = match self {
            Self::Binary(op, dtype) => with_number!(dtype, T => binary::<T>(op)),
            Self::BinaryScalar(op, dtype) => with_number!(dtype, T => binary_scalar::<T>(op)),
            Self::Cast(from, to) => with_number!(from, T => with_number!(to, U => cast::<T, U>())),
        };
        Some(spec.helpers(include_str!("builtin.h")).elementwise())
    }
}

fn binary<T: Number>(op: BinaryOp) -> KernelSpec {
    let name = format!("gw_{}_{}", op.name(), T::NAME);
    elementwise(name, [T::DTYPE; 2], Some(Param::read("b", T::DTYPE)), &c_binary::<T>(op, "b[i]"))
        .host(move |call| {
            let b = call.buffer::<T>("b")?;
            map::<T, T>(call, |i, a| op.apply(a, b.get(i).widen()))
        })
}

fn binary_scalar<T: Number>(op: BinaryOp) -> KernelSpec {
    let name = format!("gw_{}_scalar_{}", op.name(), T::NAME);
    elementwise(name, [T::DTYPE; 2], Some(Param::scalar("b", T::DTYPE)), &c_binary::<T>(op, "b"))
        .host(move |call| {
            let b = call.scalar::<T>("b")?.widen();
            map::<T, T>(call, |_, a| op.apply(a, b))
        })
}

fn cast<T: Number, U: Number>() -> KernelSpec {
    c_cast([(T::NAME, T::DTYPE), (U::NAME, U::DTYPE)], T::INTEGER && U::INTEGER)
        .host(|call| map::<T, U>(call, |_, a| a))
}

/// Kept out of [`cast`], which is compiled for each pair of types.
#[inline(never)]
fn c_cast([(from, input), (to, output)]: [(&str, DType); 2], are_integers: bool) -> KernelSpec {
    let value = if are_integers {
        format!("(gw_{to})a[i]")
    } else {
        format!("gw_narrow_{to}(gw_widen_{from}(a[i]))")
    };
    elementwise(format!("gw_cast_{from}_{to}"), [input, output], None, &value)
}

fn c_binary<T: Number>(op: BinaryOp, b: &str) -> String {
    let (name, symbol) = (T::NAME, op.symbol());
    if T::INTEGER {
        // Unsigned arithmetic wraps, where signed overflow is undefined.
        format!("(gw_{name})((gw_u64)a[i] {symbol} (gw_u64){b})")
    } else {
        format!("gw_narrow_{name}(gw_widen_{name}(a[i]) {symbol} gw_widen_{name}({b}))")
    }
}

fn elementwise(name: String, [a, out]: [DType; 2], b: Option<Param>, value: &str) -> KernelSpec {
    let buffers = [Param::write("out", out), Param::read("a", a)];
    let params = buffers.into_iter().chain(b).chain([Param::scalar("n", DType::U64)]);
    KernelSpec::new(name, params).portable(format!("GW_FOR_EACH(i, n) out[i] = {value};"))
}

fn map<T: Number, U: Number>(
    call: &HostCall<'_>,
    compute: impl Fn(usize, Wide) -> Wide,
) -> Result<()> {
    let (out, a) = (call.buffer::<U>("out")?, call.buffer::<T>("a")?);
    for i in 0..call.scalar::<u64>("n")? as usize {
        out.set(i, U::narrow(compute(i, a.get(i).widen())));
    }
    Ok(())
}

/// A number in the type that it is computed in.
#[derive(Clone, Copy)]
enum Wide {
    Int(i128),
    Float(f32),
}

impl Wide {
    fn float(self) -> f32 {
        match self {
            Self::Int(value) => value as f32,
            Self::Float(value) if value.is_nan() => f32::from_bits(0x7fc0_0000),
            Self::Float(value) => value,
        }
    }
}

trait Number: Element {
    const NAME: &str;
    const INTEGER: bool;

    fn widen(self) -> Wide;
    fn narrow(wide: Wide) -> Self;
}

macro_rules! numbers {
    (floats: $($float:ident by $narrow:path),*; integers: $($integer:ident),*) => {
        $(impl Number for $float {
            const NAME: &str = stringify!($float);
            const INTEGER: bool = false;

            fn widen(self) -> Wide {
                Wide::Float(self.into())
            }

            fn narrow(wide: Wide) -> Self {
                $narrow(wide.float())
            }
        })*

        $(impl Number for $integer {
            const NAME: &str = stringify!($integer);
            const INTEGER: bool = true;

            fn widen(self) -> Wide {
                Wide::Int(self.into())
            }

            fn narrow(wide: Wide) -> Self {
                match wide {
                    Wide::Int(value) => value as Self,
                    Wide::Float(value) => value as Self,
                }
            }
        })*
    };
}

numbers! {
    floats: f32 by std::convert::identity, f16 by f16::from_f32, bf16 by bf16::from_f32;
    integers: i32, i64, u8, u16, u32, u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn each_kernel_has_a_slot_of_its_own() {
        let slots: BTreeSet<_> = Builtin::all().filter_map(Builtin::slot).collect();
        assert_eq!(slots.len(), Builtin::all().count());
        assert!(slots.last() < Some(&Builtin::SLOTS));
    }
}
