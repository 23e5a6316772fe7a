//! The modules that several cases load, and safe ways to launch their kernels.

use gangway_core::kernel::{Dialect, KernelSpec, LaunchConfig, ModuleSpec, Param};
use gangway_core::{DType, Result};
use gangway_runtime::{Kernel, Stream, Tensor, args};

pub(crate) const ONE_THREAD: LaunchConfig = LaunchConfig::linear(1, 1);

/// It has [`put`], [`twice`] and [`to_float`], and a function that is no kernel.
pub(crate) fn basics() -> ModuleSpec {
    let cuda = r#"
        __device__ int doubled(int x) { return 2 * x; }
        extern "C" __global__ void gw_test_put(int* out, int k) { out[0] = k; }
        extern "C" __global__ void gw_test_twice(int* out, const int* x) { out[0] = doubled(x[0]); }
        extern "C" __global__ void gw_test_to_float(int n, float* o) { o[0] = n; }"#;
    let opencl = "
        int doubled(int x) { return 2 * x; }
        __kernel void gw_test_put(__global int* out, ulong at, int k) { out[at / 4] = k; }
        __kernel void gw_test_twice(__global int* out, ulong at, __global const int* x, ulong x_at) {
            out[at / 4] = doubled(x[x_at / 4]);
        }
        __kernel void gw_test_to_float(int n, __global float* o, ulong at) { o[at / 4] = n; }";
    ModuleSpec::new("gw_test_basics").source(Dialect::Cuda, cuda).source(Dialect::OpenCl, opencl)
}

pub(crate) fn put() -> KernelSpec {
    let params = [Param::write("out", DType::I32), Param::scalar("k", DType::I32)];
    KernelSpec::new("gw_test_put", params).host(|call| {
        call.buffer::<i32>("out")?.set(0, call.scalar("k")?);
        Ok(())
    })
}

/// Sets the first element of `out`, which has one.
#[track_caller]
pub(crate) fn launch_put(s: &Stream, kernel: &Kernel, out: &Tensor, k: i32) -> Result<()> {
    // SAFETY: the kernel writes one element.
    unsafe { s.launch(kernel, ONE_THREAD, args![out, k]) }
}

pub(super) fn twice() -> KernelSpec {
    let params = [Param::write("out", DType::I32), Param::read("x", DType::I32)];
    KernelSpec::new("gw_test_twice", params).host(|call| {
        call.buffer::<i32>("out")?.set(0, 2 * call.buffer::<i32>("x")?.get(0));
        Ok(())
    })
}

pub(super) fn to_float() -> KernelSpec {
    let params = [Param::scalar("n", DType::I32), Param::write("o", DType::F32)];
    KernelSpec::new("gw_test_to_float", params).host(|call| {
        call.buffer::<f32>("o")?.set(0, call.scalar::<i32>("n")? as f32);
        Ok(())
    })
}

/// It has [`look_up`] and two variables. OpenCL C 1.2 has no variable that the host can reach.
pub(crate) fn with_variables() -> ModuleSpec {
    let source = r#"
        __constant__ int table[4] = {1, 2, 3, 4};
        __device__ int count = 10;
        extern "C" __global__ void gw_test_look_up(int* out) {
            for (int i = 0; i < 4; i++) out[i] = table[i] + count;
            count++;
        }"#;
    ModuleSpec::new("gw_test_variables")
        .source(Dialect::Cuda, source)
        .variable(Param::read("table", DType::I32))
        .variable(Param::read_write("count", DType::I32))
}

pub(crate) fn look_up() -> KernelSpec {
    KernelSpec::new("gw_test_look_up", [Param::write("out", DType::I32)])
}

/// Gives `table + count`, and then adds one to `count`.
#[track_caller]
pub(crate) fn looked_up(s: &Stream, kernel: &Kernel) -> Result<Tensor> {
    let out = s.empty([4], DType::I32)?;
    // SAFETY: the kernel writes four elements, and uses the variables as they are declared.
    unsafe { s.launch(kernel, ONE_THREAD, args![&out]) }.map(|()| out)
}
