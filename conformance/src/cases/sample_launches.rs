//! One launch of each sort that is more than buffers and numbers, for the random programs and the
//! failed calls. Each takes equally long `i32` tensors that are not empty.

use crate::rig::kernels::count_blocks;
use gangway_core::kernel::{KernelSpec, LaunchConfig, Param, StructLayout};
use gangway_core::{Access, DType, Result};
use gangway_runtime::{
    Context, Kernel, ResizableConfig, ScalarSlot, Stream, Tensor, Untouched, Value, args,
};

const CONFIG: LaunchConfig = LaunchConfig::linear(2, 1);

fn out() -> Param {
    Param::write("out", DType::I32)
}

fn len() -> Param {
    Param::scalar("n", DType::U32)
}

/// `out = x + k`, with all of them in a struct. `out` can be `x`.
pub(crate) struct StructAdd(Kernel);

impl StructAdd {
    pub(crate) fn load(ctx: &Context) -> Result<Self> {
        let fields = [Param::scalar("k", DType::I32), out(), Param::read("x", DType::I32), len()];
        let spec = KernelSpec::new(
            "gw_test_struct_add",
            [Param::structure("p", StructLayout::new(fields))],
        );
        let body = "GW_FOR_EACH(i, p.n) p.out[i] = (gw_i32)((gw_u32)p.x[i] + (gw_u32)p.k);";
        let spec = spec.elementwise().portable(body).host(|call| {
            let (out, x) = (call.buffer::<i32>("p.out")?, call.buffer::<i32>("p.x")?);
            let (k, n) = (call.scalar("p.k")?, call.scalar::<u32>("p.n")?);
            (0..n as usize).for_each(|i| out.set(i, x.get(i).wrapping_add(k)));
            Ok(())
        });
        ctx.load_kernel(&spec).map(Self)
    }

    #[track_caller]
    pub(crate) fn launch(&self, s: &Stream, out: &Tensor, x: &Tensor, k: Value) -> Result<()> {
        // SAFETY: the kernel touches `n` elements of each tensor.
        unsafe { s.launch(&self.0, CONFIG, args![args![k, out, x, out.len()]]) }
    }
}

/// `out = a - b`, with `a` and `b` in a table. `out` can be either.
pub(crate) struct TableSub(Kernel);

impl TableSub {
    pub(crate) fn load(ctx: &Context) -> Result<Self> {
        let params = [out(), Param::table("both", DType::I32, Access::Read), len()];
        let body = "GW_FOR_EACH(i, n) out[i] = (gw_i32)((gw_u32)both[0][i] - (gw_u32)both[1][i]);";
        let spec = KernelSpec::new("gw_test_table_sub", params).elementwise().portable(body).host(
            |call| {
                let (out, both) = (call.buffer::<i32>("out")?, call.buffers::<i32>("both")?);
                (0..call.scalar::<u32>("n")? as usize)
                    .for_each(|i| out.set(i, both[0].get(i).wrapping_sub(both[1].get(i))));
                Ok(())
            },
        );
        ctx.load_kernel(&spec).map(Self)
    }

    #[track_caller]
    pub(crate) fn launch(&self, s: &Stream, out: &Tensor, a: &Tensor, b: &Tensor) -> Result<()> {
        // SAFETY: the kernel touches `n` elements of each tensor.
        unsafe { s.launch(&self.0, CONFIG, args![out, args![a, b], out.len()]) }
    }
}

/// `out = x`, where the kernel is given only the address of `x`. The two are apart.
pub(crate) struct HiddenCopy(Kernel);

impl HiddenCopy {
    pub(crate) fn load(ctx: &Context) -> Result<Self> {
        let hidden = Param::also_uses("x", DType::I32, Access::Read);
        let params = [out(), hidden, Param::scalar("address", DType::U64), len()];
        let body = "GW_FOR_EACH(i, n) out[i] = ((GW_GLOBAL const gw_i32*)address)[i];";
        let spec = KernelSpec::new("gw_test_hidden_copy", params).portable(body).host(|call| {
            let (out, x) = (call.buffer::<i32>("out")?, call.buffers::<i32>("x")?);
            (0..call.scalar::<u32>("n")? as usize).for_each(|i| out.set(i, x[0].get(i)));
            Ok(())
        });
        ctx.load_kernel(&spec).map(Self)
    }

    #[track_caller]
    pub(crate) fn launch(&self, s: &Stream, out: &Tensor, x: &Tensor) -> Result<()> {
        // SAFETY: the address is `x`'s, which a graph cannot replace, and each has `n` elements.
        unsafe { s.launch(&self.0, CONFIG, args![out, x, x.kernel_address()?.get(), out.len()]) }
    }
}

/// Adds one to as many of the first elements of `counts` as a slot gives it blocks.
pub(crate) struct CountBlocks(Kernel);

impl CountBlocks {
    pub(crate) fn load(ctx: &Context) -> Result<Self> {
        ctx.load_kernel(&count_blocks()).map(Self)
    }

    #[track_caller]
    pub(crate) fn launch(&self, s: &Stream, counts: &Tensor, blocks: &ScalarSlot) -> Result<()> {
        let config = ResizableConfig::new(CONFIG).grid_x(blocks);
        // SAFETY: in any grid, the kernel touches at most `n` elements.
        unsafe { s.launch_resizable(&self.0, config, args![counts, counts.len()]) }
    }

    /// # Safety
    ///
    /// The first `blocks` elements are not among the `untouched`.
    #[track_caller]
    pub(crate) unsafe fn launch_with_untouched(
        &self,
        s: &Stream,
        counts: &Tensor,
        blocks: u32,
        untouched: &Untouched,
    ) -> Result<()> {
        let config = LaunchConfig::linear(blocks, 1);
        // SAFETY: the kernel touches at most `n` elements, and at most one for each block.
        unsafe { s.launch_with_untouched(&self.0, config, args![counts, counts.len()], untouched) }
    }
}
