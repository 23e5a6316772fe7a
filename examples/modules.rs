//! Launches a templated CUDA kernel that takes a struct and a table of pointers, in a graph, and
//! replaces a tensor inside each. It then changes a `__constant__` variable.
//!
//! Run it with `cargo run --release --example modules`, or add `-- hip` on an AMD GPU.

use gangway::kernel::Dialect;
use gangway::{
    Access, DType, KernelSpec, LaunchConfig, ModuleSpec, Param, StructLayout, Tensor, args,
};
use std::error::Error;

/// An ordinary CUDA file. `ModuleSpec::from_file` reads one from disk.
const SOURCE: &str = "
#include <cstdint>
#include <scale.h>

__constant__ float offset;

template <class T> struct Params {
    T* out;
    const T* bias;
    T scale;
    uint32_t n;
};

template <class T, int Parts>
__global__ void scaled_sum(Params<T> p, const T* const* parts) {
    uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= p.n) return;
    T sum = 0;
    for (int part = 0; part < Parts; part++) sum += parts[part][i];
    p.out[i] = scaled(sum, p.scale) + p.bias[i] + offset;
}";

/// A header that is not a file. `ModuleSpec::include_folder` finds those that are.
const HEADER: &str = "template <class T> __device__ T scaled(T x, T by) { return x * by; }";

const NAME: &str = "scaled_sum<float, 3>";
const LEN: usize = 1000;

fn main() -> Result<(), Box<dyn Error>> {
    let ctx = gangway::open(&std::env::args().nth(1).unwrap_or("cuda".into()))?;
    let file = ModuleSpec::new("scaled_sum.cu").source(Dialect::Cuda, SOURCE);
    let file = file.header("scale.h", HEADER).variable(Param::read("offset", DType::F32));
    let module = ctx.load_module(&file.instantiate(NAME))?;
    println!("the module has {:?}", module.kernel_names()?);
    let params = StructLayout::new([
        Param::write("out", DType::F32),
        Param::read("bias", DType::F32),
        Param::scalar("scale", DType::F32),
        Param::scalar("n", DType::U32),
    ]);
    let table = Param::table("parts", DType::F32, Access::Read);
    let kernel = module.kernel(&KernelSpec::new(NAME, [Param::structure("p", params), table]))?;

    let stream = ctx.stream()?;
    let multiples = |of: usize| (0..LEN).map(|i| (i * of) as f32).collect::<Vec<_>>();
    let upload = |of| stream.upload([LEN], &multiples(of));
    let (bias, parts) = (upload(100)?, [upload(1)?, upload(2)?, upload(3)?]);
    let (mut graph, out) = stream.graph().replaceable().capture(|s| {
        let (out, config) = (s.empty([LEN], DType::F32)?, LaunchConfig::for_elements(LEN));
        // SAFETY: the table has three parts, and the kernel touches `LEN` elements of each tensor.
        unsafe { s.launch(&kernel, config, args![args![&out, &bias, 2.0_f32, LEN], &parts[..]]) }?;
        Ok(out)
    })?;

    let mut run = |what: &str, pairs: &[(&Tensor, &Tensor)], of| -> Result<(), Box<dyn Error>> {
        graph.replace_strict(pairs)?;
        graph.replay()?;
        if out.to_vec::<f32>()? != multiples(of) {
            return Err(format!("{what}: out[i] is not {of} * i").into());
        }
        println!("{what}: out[i] = {of} * i");
        Ok(())
    };
    run("as captured", &[], (1 + 2 + 3) * 2 + 100)?;
    run("with another bias in the struct", &[(&bias, &upload(500)?)], (1 + 2 + 3) * 2 + 500)?;
    run("with another part in the table", &[(&parts[1], &upload(20)?)], (1 + 20 + 3) * 2 + 500)?;

    // A variable is a tensor, so the replay waits for this fill.
    stream.fill(&module.variable("offset")?, 7.0)?;
    graph.replay()?;
    if out.to_vec::<f32>()?[0] != 7.0 {
        return Err("the kernel did not see its variable change".into());
    }
    println!("with another offset in constant memory: out[0] = 7");
    println!("the graph was instantiated {} time", ctx.stats().graphs.instantiations);
    Ok(())
}
