//! The quickstart's kernel.

use gangway::DType::{F32, U64};
use gangway::kernel::{KernelSpec, Param};

/// `y = x · weightᵀ + bias`, as one C body for CUDA, HIP and OpenCL and a Rust one for the simulator.
pub(crate) fn spec() -> KernelSpec {
    let buffers = ["x", "weight", "bias"].map(|name| Param::read(name, F32));
    let sizes = ["rows", "classes", "features"].map(|name| Param::scalar(name, U64));
    KernelSpec::new("linear", [Param::write("y", F32)].into_iter().chain(buffers).chain(sizes))
        .portable(
            "GW_FOR_EACH(i, rows * classes) {
               gw_u64 row = i / classes, unit = i % classes;
               float sum = bias[unit];
               for (gw_u64 k = 0; k < features; k++)
                 sum += x[row * features + k] * weight[unit * features + k];
               y[i] = sum;
             }",
        )
        .host(|call| {
            let [y, x, weight, bias] = ["y", "x", "weight", "bias"].map(|b| call.buffer::<f32>(b));
            let (y, x, weight, bias) = (y?, x?, weight?, bias?);
            let size = |name| call.scalar::<u64>(name).map(|size| size as usize);
            let (rows, classes, features) = (size("rows")?, size("classes")?, size("features")?);
            for i in 0..rows * classes {
                let (row, unit) = (i / classes, i % classes);
                let term = |k| x.get(row * features + k) * weight.get(unit * features + k);
                y.set(i, (0..features).fold(bias.get(unit), |sum, k| sum + term(k)));
            }
            Ok(())
        })
}
