//! The few operations that staging and testing need.

use super::{Operand, Stream};
use crate::refuse;
use crate::storage::Place;
use crate::tensor::Tensor;
use gangway_core::kernel::LaunchConfig;
use gangway_core::kernel::builtin::{BinaryOp, Builtin, TYPES};
use gangway_core::{DType, Origin, Result};

/// A larger grid would be no faster, as each thread loops over its share.
const MAX_BLOCKS: u32 = 1 << 16;

macro_rules! operations {
    ($($op:ident: $symbol:literal, $fresh:ident, $assign:ident;)*) => {$(
        #[doc = concat!("`a ", $symbol, " b` as a new device tensor.")]
        ///
        /// `b` is a number, or a tensor of the same shape and type. The types and the rounding are
        /// those of the [built-in kernels](gangway_core::kernel::builtin).
        #[track_caller]
        pub fn $fresh<'a>(&self, a: &Tensor, b: impl Into<Operand<'a>>) -> Result<Tensor> {
            let out = self.empty(a.shape(), a.dtype())?;
            self.binary(BinaryOp::$op, &out, a, b.into())?;
            Ok(out)
        }

        #[doc = concat!("`a ", $symbol, "= b`, as [`", stringify!($fresh), "`](Self::", stringify!($fresh), ") in place.")]
        #[track_caller]
        pub fn $assign<'a>(&self, a: &Tensor, b: impl Into<Operand<'a>>) -> Result<()> {
            self.binary(BinaryOp::$op, a, a, b.into())
        }
    )*};
}

impl Stream {
    operations! {
        Add: "+", add, add_assign;
        Sub: "-", sub, sub_assign;
        Mul: "*", mul, mul_assign;
    }

    /// `tensor` converted to `dtype`, as a new device tensor.
    ///
    /// A float becomes an integer by truncation, saturating. An integer becomes another by keeping
    /// its low bits, as with Rust's `as`.
    #[track_caller]
    pub fn cast(&self, tensor: &Tensor, dtype: DType) -> Result<Tensor> {
        self.check_operand("cast", tensor)?;
        check_type("cast", dtype)?;
        let out = self.empty(tensor.shape(), dtype)?;
        if dtype == tensor.dtype() {
            self.copy_direct(&out, tensor, Origin::caller())?;
        } else {
            let args = [(&out).into(), tensor.into(), out.len().into()];
            self.elementwise(Builtin::Cast(tensor.dtype(), dtype), out.len(), &args)?;
        }
        Ok(out)
    }

    #[track_caller]
    fn binary(&self, op: BinaryOp, out: &Tensor, a: &Tensor, b: Operand<'_>) -> Result<()> {
        let (name, dtype) = (op.name(), a.dtype());
        self.check_operand(name, a)?;
        let builtin = match b {
            Operand::Value(value) => {
                value.number.encode(dtype).map_err(|error| error.context(name))?;
                Builtin::BinaryScalar(op, dtype)
            }
            Operand::List(_) | Operand::Tensors(_) | Operand::Bytes(_) => {
                refuse!(WrongType, "an operation takes a tensor or a number, not {}", b.sort())
            }
            Operand::Tensor(b) => {
                self.check_operand(name, b)?;
                a.check_like(b, name)?;
                if out.overlaps(b) && out.bytes() != b.bytes() {
                    refuse!(
                        Overlap,
                        "{name}: the operand partly overlaps the tensor being written"
                    );
                }
                Builtin::Binary(op, dtype)
            }
        };
        self.elementwise(builtin, a.len(), &[out.into(), a.into(), b, a.len().into()])
    }

    fn check_operand(&self, name: &str, tensor: &Tensor) -> Result<()> {
        tensor.check_reachable(self.context()).map_err(|error| error.context(name))?;
        if tensor.place() == Place::Pinned {
            refuse!(
                WrongPlace,
                "{name}: the tensor is pinned: use `to_device`, or ask for `mapped`"
            );
        }
        check_type(name, tensor.dtype())
    }

    /// `args` are those of `builtin`, whose tensors have `count` elements and do not partly overlap.
    #[track_caller]
    fn elementwise(&self, builtin: Builtin, count: usize, args: &[Operand<'_>]) -> Result<()> {
        if count == 0 {
            return self.context().driver().check();
        }
        let limits = &self.context().info().limits;
        let threads = limits.max_block_threads.min(limits.max_block[0]).clamp(1, 256);
        let most = MAX_BLOCKS.min(limits.max_grid[0]);
        let blocks = count.div_ceil(threads as usize).min(most as usize) as u32;
        let kernel = self.context().builtin(builtin)?;
        // SAFETY: a built-in kernel touches `count` elements of each tensor, whatever the values.
        unsafe { self.launch(kernel, LaunchConfig::linear(blocks, threads), args) }
    }
}

fn check_type(name: &str, dtype: DType) -> Result<()> {
    if !TYPES.contains(&dtype) {
        refuse!(WrongType, "{name} takes {TYPES:?}, not {dtype}");
    }
    Ok(())
}
