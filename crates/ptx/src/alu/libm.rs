//! C's math functions, for PTX from a compiler that has no device library.
//!
//! Such PTX calls an external function such as `__gw_expf`. The results are those of the `libm`
//! crate, so they are the same on every host, and within a GPU's own bounds of error.

use super::Alu;
use crate::alu::soft::Format;
use crate::types::{Kind, Type};

const PREFIX: &str = "__gw_";

/// A type that such a function takes or returns.
trait Number: Sized {
    const TYPE: Type;

    fn decode(bits: u64) -> Self;

    fn encode(self) -> u64;
}

macro_rules! numbers {
    ($($rust:ty: $ty:expr, $decode:expr, $encode:expr;)*) => {$(
        impl Number for $rust {
            const TYPE: Type = $ty;

            fn decode(bits: u64) -> Self {
                $decode(bits as _)
            }

            fn encode(self) -> u64 {
                $encode(self).into()
            }
        }
    )*};
}

numbers! {
    f32: Type::F32, f32::from_bits, f32::to_bits;
    f64: Type { kind: Kind::Float(Format::F64), bits: 64 }, f64::from_bits, f64::to_bits;
    i32: Type::U32, u32::cast_signed, i32::cast_unsigned;
}

fn unary<A: Number + 'static, R: Number + 'static>(f: fn(A) -> R) -> (Alu, Type) {
    (Alu::costly(&[A::TYPE], move |[a, ..]| f(A::decode(a)).encode()), R::TYPE)
}

fn binary<A: Number + 'static, B: Number + 'static, R: Number + 'static>(
    f: fn(A, B) -> R,
) -> (Alu, Type) {
    let eval = move |[a, b, ..]: [u64; 4]| f(A::decode(a), B::decode(b)).encode();
    (Alu::costly(&[A::TYPE, B::TYPE], eval), R::TYPE)
}

/// The operation that an external function of this name stands for, and the type of its result.
pub(crate) fn function(name: &str) -> Option<(Alu, Type)> {
    macro_rules! table {
        ($($shape:ident: $($function:ident)*;)*) => {
            match name.strip_prefix(PREFIX)? {
                $($(stringify!($function) => Some($shape(libm::$function)),)*)*
                _ => None,
            }
        };
    }
    // `jn` and `yn` are left out, since they take as long as their first argument is large.
    table! {
        unary: acos acosf acosh acoshf asin asinf asinh asinhf atan atanf atanh atanhf cbrt cbrtf
            cos cosf cosh coshf erf erff erfc erfcf exp expf exp10 exp10f exp2 exp2f expm1 expm1f
            ilogb ilogbf j0 j0f j1 j1f lgamma lgammaf log logf log10 log10f log1p log1pf log2 log2f
            round roundf sin sinf sinh sinhf tan tanf tanh tanhf tgamma tgammaf y0 y0f y1 y1f;
        binary: atan2 atan2f fdim fdimf fmod fmodf hypot hypotf ldexp ldexpf nextafter nextafterf
            pow powf remainder remainderf scalbn scalbnf;
    }
}
