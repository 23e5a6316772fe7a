//! The parts of arithmetic that OpenCL leaves optional, and what a kernel gets without them.

use gangway_core::kernel::builtin::Builtin;
use gangway_core::kernel::{KernelSpec, Param};
use gangway_core::{DType, Error, ErrorKind, Result};

/// What a device's kernels can compute.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arithmetic {
    /// Whether `float` operations keep subnormal numbers. Any device may flush them to zero.
    pub(crate) subnormals: bool,
    /// Whether `float` has infinities and NaNs and rounds to nearest. Embedded devices need not.
    pub(crate) ieee_floats: bool,
    /// Whether there is `long`. Embedded devices need not have it.
    pub(crate) int64: bool,
    /// Whether there is `double`.
    pub(crate) doubles: bool,
}

impl Arithmetic {
    /// Refuses a kernel that the device would get wrong. `builtin` is which built-in it is, if any.
    pub(crate) fn check(self, spec: &KernelSpec, builtin: Option<Builtin>) -> Result<()> {
        let needs_int64 = |param: &Param| {
            param.kind().access().is_some() || matches!(param.dtype(), DType::I64 | DType::U64)
        };
        let is_float =
            |param: &Param| matches!(param.dtype(), DType::F32 | DType::F16 | DType::BF16);
        let problem = if !self.int64 && spec.params().iter().any(needs_int64) {
            "64-bit integers (`cles_khr_int64`), in which a buffer's offset is passed too"
        } else if !self.ieee_floats && builtin.is_some() && spec.params().iter().any(is_float) {
            "floats that round to nearest and have infinities and NaNs"
        } else {
            return Ok(());
        };
        let message = format!("kernel `{}` needs {problem}, and this device has none", spec.name());
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// Names the cause when a kernel with an `F64` parameter fails to build for want of `double`.
    /// It is not refused beforehand, because its source may only move the bits.
    pub(crate) fn explain(self, spec: &KernelSpec, error: Error) -> Error {
        let has_double = spec.params().iter().any(|param| param.dtype() == DType::F64);
        if self.doubles || !has_double || error.kind() != ErrorKind::KernelBuild {
            return error;
        }
        Error::with_detail(ErrorKind::Unsupported, error)
            .context("this device has no 64-bit floats (`cl_khr_fp64`)")
    }

    /// A version of `builtin` that computes with integers, if the device's own float operations
    /// would flush its subnormals. Casts only move bits, and `f16` has no value or product that is
    /// subnormal as a `float`.
    pub(crate) fn soft_float_version(self, builtin: Builtin) -> Option<KernelSpec> {
        let (op, dtype, b) = match builtin {
            _ if self.subnormals => return None,
            Builtin::Binary(op, dtype) => (op.name(), dtype, "b[i]"),
            Builtin::BinaryScalar(op, dtype) => (op.name(), dtype, "b"),
            _ => return None,
        };
        let dtype = match dtype {
            DType::F32 => "f32",
            DType::BF16 => "bf16",
            _ => return None,
        };
        let bits = |value| format!("gw_f32_bits(gw_widen_{dtype}({value}))");
        let result = format!("gw_f32_from_bits(gw_soft_{op}({}, {}))", bits("a[i]"), bits(b));
        let body = format!("GW_FOR_EACH(i, n) out[i] = gw_narrow_{dtype}({result});");
        Some(builtin.spec()?.helpers(include_str!("soft_float.h")).portable(body))
    }
}
