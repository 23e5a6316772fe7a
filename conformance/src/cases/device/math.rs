//! The prelude's math functions against the host's.

use crate::cases::{Fixture, Outcome, Stop};
use crate::rig::kernels::{reads, writes};
use crate::rig::{Rig, Sort, words};
use gangway_core::Element;
use gangway_core::kernel::{KernelSpec, LaunchConfig, Param};

/// The most that OpenCL allows any of these functions. CUDA and HIP promise less error.
const MAX_ULPS: f64 = 16.0;

/// Exact in a `float`, and with ties for the functions that round.
const INPUTS: [f32; 8] = [-2.5, -0.875, -0.5, 0.0078125, 0.5, 0.75, 1.25, 1.5];

/// A function's name, its arguments in terms of `x`, and its value.
type Function = (&'static str, &'static str, fn(f64) -> f64);

#[rustfmt::skip]
const FUNCTIONS: &[Function] = &[
    ("sqrt", "x", f64::sqrt), ("rsqrt", "x", |x| x.sqrt().recip()), ("cbrt", "x", f64::cbrt),
    ("exp", "x", f64::exp), ("exp2", "x", f64::exp2), ("exp10", "x", |x| 10_f64.powf(x)),
    ("expm1", "x", f64::exp_m1), ("log", "x", f64::ln), ("log2", "x", f64::log2),
    ("log10", "x", f64::log10), ("log1p", "x", f64::ln_1p), ("sin", "x", f64::sin),
    ("cos", "x", f64::cos), ("tan", "x", f64::tan), ("asin", "x", f64::asin),
    ("acos", "x", f64::acos), ("atan", "x", f64::atan), ("sinh", "x", f64::sinh),
    ("cosh", "x", f64::cosh), ("tanh", "x", f64::tanh), ("asinh", "x", f64::asinh),
    ("acosh", "x", f64::acosh), ("atanh", "x", f64::atanh), ("erf", "x", erf),
    ("erfc", "x / 4", |x| 1.0 - erf(x / 4.0)), ("fabs", "x", f64::abs), ("floor", "x", f64::floor),
    ("ceil", "x", f64::ceil), ("trunc", "x", f64::trunc), ("round", "x", f64::round),
    ("rint", "x", f64::round_ties_even), ("pow", "one + 2, x", |x| 3_f64.powf(x)),
    ("atan2", "x, -one", |x| x.atan2(-1.0)), ("hypot", "x, one", |x| x.hypot(1.0)),
    ("fmod", "x, one", |x| x % 1.0), ("fmin", "x, one", |x| x.min(1.0)),
    ("fmax", "x, one", |x| x.max(1.0)), ("copysign", "one, x", |x| 1_f64.copysign(x)),
    ("fma", "x, x, one", |x| x.mul_add(x, 1.0)),
];

/// By a series whose terms all have one sign, so that none cancels another.
fn erf(x: f64) -> f64 {
    let next =
        |term: &mut f64, n| Some(std::mem::replace(term, *term * 2.0 * x * x / f64::from(n)));
    let terms: Vec<_> = (3..200).step_by(2).scan(x, next).collect();
    terms.iter().rev().sum::<f64>() * (-x * x).exp() * std::f64::consts::FRAC_2_SQRT_PI
}

pub(super) trait Float: Element + From<f32> + Into<f64> {
    const IN_C: &str;
    /// What C adds to a function's name for this type.
    const SUFFIX: &str;
    const EPSILON: f64;

    fn nearest(value: f64) -> Self;
}

impl Float for f32 {
    const IN_C: &str = "float";
    const SUFFIX: &str = "f";
    const EPSILON: f64 = f32::EPSILON as f64;

    fn nearest(value: f64) -> Self {
        value as f32
    }
}

impl Float for f64 {
    const IN_C: &str = "double";
    const SUFFIX: &str = "";
    const EPSILON: f64 = f64::EPSILON;

    fn nearest(value: f64) -> Self {
        value
    }
}

/// Each function's name and arguments, `x`, and the value, in the order that the kernel writes them.
fn results() -> impl Iterator<Item = (&'static Function, f32, f64)> {
    INPUTS.into_iter().flat_map(|x| FUNCTIONS.iter().map(move |it| (it, x, it.2(x.into()))))
}

pub(super) fn prelude_math<T: Float>(fx: &Fixture) -> Outcome {
    let (c_type, suffix, count) = (T::IN_C, T::SUFFIX, FUNCTIONS.len());
    let mut body = format!("{c_type} x = in[GW_GLOBAL_ID(0)], one = 1;\n");
    body += &format!("out += {count} * GW_GLOBAL_ID(0);\n");
    body.extend(
        FUNCTIONS.iter().map(|(name, args, _)| format!("*out++ = {name}{suffix}({args});\n")),
    );
    let params = [Param::write("out", T::DTYPE), Param::read("in", T::DTYPE)];
    let spec = KernelSpec::new("gw_test_math", params).portable(body).host(|call| {
        let out = call.buffer::<T>("out")?;
        results().enumerate().for_each(|(index, (.., value))| out.set(index, T::nearest(value)));
        Ok(())
    });
    let rig = Rig::open(fx)?;
    let kernel = rig.load(&spec)?;
    let inputs = rig.holding(Sort::Device, bytemuck::cast_slice(&INPUTS.map(T::from)))?;
    let out = rig.device(count * inputs.len)?;
    rig.run(kernel, LaunchConfig::linear(INPUTS.len() as u32, 1), &[writes(out), reads(inputs)])?;
    for (((name, args, _), x, expected), seen) in results().zip(words::<T>(&rig.read(out)?)) {
        let seen: f64 = seen.into();
        let is_close = (seen - expected).abs() <= MAX_ULPS * T::EPSILON * expected.abs();
        if !(is_close || (seen.is_nan() && expected.is_nan())) {
            let call = format!("`{name}{suffix}({args})` with x = {x}");
            return Err(Stop::failed(format_args!("{call}: expected {expected}, saw {seen}")));
        }
    }
    rig.close()
}
