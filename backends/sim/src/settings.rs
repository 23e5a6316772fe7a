//! How the simulator treats kernels, and the environment variables that say so.

use gangway_core::{Error, ErrorKind, Result};
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

/// Which body runs when a kernel has both a Rust body and a real one, which is a PTX image, CUDA
/// source or a portable body. A kernel with just one sort always runs that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Bodies {
    /// The Rust body, which needs no compiler.
    #[default]
    Rust,
    /// The real body.
    Real,
    /// Both. Results that differ are a [`Mismatch`](crate::FindingKind::Mismatch).
    Compare,
}

impl FromStr for Bodies {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "rust" => Ok(Self::Rust),
            "real" => Ok(Self::Real),
            "compare" => Ok(Self::Compare),
            _ => Err(invalid(format!("{name:?} is not `rust`, `real` or `compare`"))),
        }
    }
}

/// How far apart two bodies' floats may be: `absolute + relative * max(|a|, |b|)`.
///
/// Unless it is [`EXACT`](Self::EXACT), one unit in the last place of the element type is allowed
/// on top. Any two NaNs agree.
#[derive(Clone, Copy, Debug)]
pub struct Tolerance {
    absolute: f64,
    relative: f64,
}

impl Tolerance {
    /// The values must be equal.
    pub const EXACT: Self = Self::new(0.0, 0.0);

    /// A bound that is not above zero counts as zero.
    pub const fn new(absolute: f64, relative: f64) -> Self {
        Self { absolute: absolute.max(0.0), relative: relative.max(0.0) }
    }

    /// `epsilon` is the gap from 1 to the next value of the element type.
    pub(crate) fn accepts(self, a: f64, b: f64, epsilon: f64) -> bool {
        let relative = if self == Self::EXACT { 0.0 } else { self.relative + epsilon };
        let is_near = (a - b).abs() <= self.absolute + relative * a.abs().max(b.abs());
        a == b || (a.is_nan() && b.is_nan()) || (a.is_finite() && b.is_finite() && is_near)
    }
}

/// 10⁻⁵ absolute and 10⁻⁴ relative, which suits sums of `f32` in another order.
impl Default for Tolerance {
    fn default() -> Self {
        Self::new(1e-5, 1e-4)
    }
}

impl PartialEq for Tolerance {
    fn eq(&self, other: &Self) -> bool {
        (self.absolute, self.relative) == (other.absolute, other.relative)
    }
}

/// Neither bound is ever a NaN.
impl Eq for Tolerance {}

/// Reads `absolute,relative`.
impl FromStr for Tolerance {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bound = |text: &str| text.trim().parse().ok().filter(|&bound: &f64| bound >= 0.0);
        let bounds = text.split_once(',').and_then(|(a, b)| Some(Self::new(bound(a)?, bound(b)?)));
        bounds.ok_or_else(|| invalid(format!("{text:?} is not two bounds, such as `1e-5,1e-4`")))
    }
}

/// Writes the setting that chooses it: `GANGWAY_SIM_TOLERANCE=1e-5,1e-4`.
impl fmt::Display for Tolerance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{TOLERANCE}={:e},{:e}", self.absolute, self.relative)
    }
}

/// How many thread-instructions one launch of a real body may run before it is taken to never end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstructionBudget(pub u64);

/// Four billion, which is some seconds' work.
impl Default for InstructionBudget {
    fn default() -> Self {
        Self(gangway_ptx::Launch::DEFAULT_BUDGET)
    }
}

/// Writes the setting that chooses it: `GANGWAY_SIM_BUDGET=4000000000`.
impl fmt::Display for InstructionBudget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{BUDGET}={}", self.0)
    }
}

const BODIES: &str = "GANGWAY_SIM_BODIES";
const TOLERANCE: &str = "GANGWAY_SIM_TOLERANCE";
const BUDGET: &str = "GANGWAY_SIM_BUDGET";
const OPTIMIZE: &str = "GANGWAY_SIM_OPTIMIZE";
const PEDANTIC: &str = "GANGWAY_SIM_PEDANTIC";
const NVRTC: &str = "GANGWAY_SIM_NVRTC";

/// The settings that a program chose. The rest are left to the environment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Chosen {
    pub(crate) bodies: Option<Bodies>,
    pub(crate) tolerance: Option<Tolerance>,
    pub(crate) budget: Option<InstructionBudget>,
    pub(crate) is_unoptimized: bool,
    pub(crate) is_pedantic: bool,
    pub(crate) nvrtc: Option<PathBuf>,
}

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) bodies: Bodies,
    pub(crate) tolerance: Tolerance,
    pub(crate) budget: InstructionBudget,
    pub(crate) is_optimized: bool,
    pub(crate) is_pedantic: bool,
    /// The library to compile with, in place of clang.
    pub(crate) nvrtc: Option<PathBuf>,
}

impl Chosen {
    pub(crate) fn or_environment(&self) -> Result<Settings> {
        let switch = |text: &str| match text {
            "0" | "1" => Ok(text == "1"),
            _ => Err(invalid(format!("{text:?} is not 0 or 1"))),
        };
        let budget = |text: &str| {
            let count =
                text.parse().map_err(|_| invalid(format!("{text:?} is not a whole number")));
            count.map(InstructionBudget)
        };
        let nvrtc = || std::env::var_os(NVRTC).filter(|path| !path.is_empty()).map(PathBuf::from);
        Ok(Settings {
            bodies: setting(self.bodies, BODIES, str::parse)?.unwrap_or_default(),
            tolerance: setting(self.tolerance, TOLERANCE, str::parse)?.unwrap_or_default(),
            budget: setting(self.budget, BUDGET, budget)?.unwrap_or_default(),
            is_optimized: setting(self.is_unoptimized.then_some(false), OPTIMIZE, switch)?
                .unwrap_or(true),
            is_pedantic: setting(self.is_pedantic.then_some(true), PEDANTIC, switch)?
                .unwrap_or(false),
            nvrtc: self.nvrtc.clone().or_else(nvrtc),
        })
    }
}

fn setting<T>(
    chosen: Option<T>,
    name: &str,
    parse: impl Fn(&str) -> Result<T>,
) -> Result<Option<T>> {
    match std::env::var_os(name).filter(|text| chosen.is_none() && !text.is_empty()) {
        Some(text) => parse(&text.to_string_lossy()).map(Some).map_err(|error| error.context(name)),
        None => Ok(chosen),
    }
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    #[rstest]
    #[case(Tolerance::default(), 1000.0, 1000.09, true)]
    #[case(Tolerance::default(), 1000.0, 1000.11, false)]
    #[case(Tolerance::default(), 0.0, -9e-6, true)]
    #[case(Tolerance::default(), f64::INFINITY, 1e300, false)]
    #[case(Tolerance::default(), f64::NAN, 0.0, false)]
    #[case(Tolerance::EXACT, f64::NAN, f64::NAN, true)]
    #[case(Tolerance::EXACT, f64::INFINITY, f64::INFINITY, true)]
    #[case(Tolerance::EXACT, 1.0, 1.0 + 1e-7, false)]
    #[case(Tolerance::new(1e-30, 0.0), 1.0, 1.0 + 1e-7, true)]
    fn floats_agree_within_the_tolerance(
        #[case] tolerance: Tolerance,
        #[case] a: f64,
        #[case] b: f64,
        #[case] agree: bool,
    ) {
        assert_eq!(tolerance.accepts(a, b, f32::EPSILON.into()), agree);
    }

    #[rstest]
    #[case("1e-3, 0", Some(Tolerance::new(1e-3, 0.0)))]
    #[case("1e-3", None)]
    #[case("-1,0", None)]
    #[case("NaN,0", None)]
    fn a_tolerance_is_two_bounds(#[case] text: &str, #[case] expected: Option<Tolerance>) {
        assert_eq!(text.parse().ok(), expected);
    }
}
