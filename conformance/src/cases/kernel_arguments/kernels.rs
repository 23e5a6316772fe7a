//! The kernels of these cases, and safe ways to launch them.

use gangway_core::kernel::{HostCall, KernelSpec, LaunchConfig, Param, StructLayout};
use gangway_core::{Access, DType, Result};
use gangway_runtime::{Kernel, Operand, Stream, Tensor, args};

pub(super) const ONE_THREAD: LaunchConfig = LaunchConfig::linear(1, 1);

/// `p.out[i] = p.x[i] * p.k + bias`. The fields need padding between them.
pub(crate) fn scale() -> KernelSpec {
    let layout = StructLayout::new([
        Param::scalar("k", DType::I16),
        Param::write("out", DType::I32),
        Param::read("x", DType::I32),
        Param::scalar("n", DType::U32),
    ]);
    let params = [Param::scalar("bias", DType::I8), Param::structure("p", layout)];
    let spec = KernelSpec::new("gw_test_struct_scale", params);
    spec.portable("GW_FOR_EACH(i, p.n) p.out[i] = p.x[i] * p.k + bias;").host(|call| {
        let (out, x) = (call.buffer::<i32>("p.out")?, call.buffer::<i32>("p.x")?);
        let (k, bias) = (call.scalar::<i16>("p.k")?, call.scalar::<i8>("bias")?);
        for i in 0..call.scalar::<u32>("p.n")? as usize {
            out.set(i, x.get(i) * i32::from(k) + i32::from(bias));
        }
        Ok(())
    })
}

/// Launches [`scale`] with a bias of 1. The tensors are equally long.
#[track_caller]
pub(crate) fn launch_scale<'a>(
    s: &Stream,
    kernel: &Kernel,
    (out, x): (&'a Tensor, &'a Tensor),
    k: impl Into<Operand<'a>>,
) -> Result<()> {
    // SAFETY: the kernel touches `n` elements of each tensor.
    unsafe { s.launch(kernel, ONE_THREAD, args![1, args![k.into(), out, x, out.len()]]) }
}

fn table_params() -> [Param; 3] {
    let parts = Param::table("parts", DType::I32, Access::Read);
    [Param::write("out", DType::I32), parts, Param::scalar("n", DType::U32)]
}

fn gather_on_host(call: &HostCall<'_>, owner: &str) -> Result<()> {
    let out = call.buffer::<i32>(&format!("{owner}out"))?;
    for (i, part) in call.buffers::<i32>(&format!("{owner}parts"))?.iter().enumerate() {
        out.set(i, if part.is_empty() { -1 } else { part.get(0) });
    }
    Ok(())
}

/// `out[i]` is the first element of `parts[i]`, or -1 if that is empty.
pub(crate) fn gather() -> KernelSpec {
    KernelSpec::new("gw_test_gather", table_params())
        .portable("GW_FOR_EACH(i, n) out[i] = parts[i] ? parts[i][0] : -1;")
        .host(|call| gather_on_host(call, ""))
}

/// [`gather`], with its parameters in a struct.
pub(super) fn gather_in_struct() -> KernelSpec {
    let params = [Param::structure("p", StructLayout::new(table_params()))];
    KernelSpec::new("gw_test_struct_gather", params)
        .portable("GW_FOR_EACH(i, p.n) p.out[i] = p.parts[i] ? p.parts[i][0] : -1;")
        .host(|call| gather_on_host(call, "p."))
}

/// Launches either sort of [`gather`], and returns its result.
#[track_caller]
pub(crate) fn gathered(s: &Stream, kernel: &Kernel, parts: &[Tensor]) -> Result<Tensor> {
    let out = s.empty([parts.len()], DType::I32)?;
    let (flat, config) = (args![&out, parts, parts.len()], LaunchConfig::linear(2, 1));
    let nested = args![flat];
    let operands: &[_] = if kernel.spec().params().len() == 1 { nested } else { flat };
    // SAFETY: the kernel writes an element for each part, and reads at most one of each.
    unsafe { s.launch(kernel, config, operands) }.map(|()| out)
}

/// `out[0] = *address`, where `address` is that of the first tensor in `hidden`.
pub(crate) fn peek() -> KernelSpec {
    let params = [
        Param::write("out", DType::I32),
        Param::also_uses("hidden", DType::I32, Access::Read),
        Param::scalar("address", DType::U64),
    ];
    let spec = KernelSpec::new("gw_test_peek", params);
    spec.portable("out[0] = *(GW_GLOBAL const gw_i32*)address;").host(|call| {
        call.buffer::<i32>("out")?.set(0, call.buffers::<i32>("hidden")?[0].get(0));
        Ok(())
    })
}

#[track_caller]
pub(crate) fn launch_peek(s: &Stream, kernel: &Kernel, out: &Tensor, x: &Tensor) -> Result<()> {
    // SAFETY: the address is `x`'s, which a graph cannot replace, and neither tensor is empty.
    unsafe { s.launch(kernel, ONE_THREAD, args![out, x, x.kernel_address()?.get()]) }
}
