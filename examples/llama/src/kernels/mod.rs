//! The kernels. Each has one C body for CUDA, HIP and OpenCL, and a Rust body for the simulator.
//!
//! Beside each is a function that launches it. The function takes every size from the tensors, and
//! reshapes the other operands to what the body will index, which fails if they do not fit. So it is
//! safe, except for attention's: whether the cache has a position is not known until a replay.

mod attention;
mod matvec;
mod vector;

pub(crate) use attention::Cache;

use crate::require;
use gangway::kernel::HostCall;
use gangway::{ByteSize, Context, DType, Element, Error, ErrorKind, Kernel, KernelSpec};
use gangway::{LaunchConfig, Param, Result, Tensor, bf16, f16};

/// The threads of every block.
pub(crate) const BLOCK: usize = 256;

/// So many elements are loaded at once. Rows are a whole number of packs long.
pub(crate) const PACK: usize = 8;

/// The spec of every kernel that a model with weights of `dtype` needs.
pub fn specs(dtype: DType) -> Result<[KernelSpec; 8]> {
    fn of<W: Weight>() -> [KernelSpec; 8] {
        [
            vector::embed::<W>(),
            vector::rms_norm(),
            vector::swiglu(),
            vector::argmax(),
            matvec::spec::<W>(matvec::Store::Assign),
            matvec::spec::<W>(matvec::Store::Add),
            attention::rotate_and_store(),
            attention::attend(),
        ]
    }
    match dtype {
        DType::BF16 => Ok(of::<bf16>()),
        DType::F16 => Ok(of::<f16>()),
        DType::F32 => Ok(of::<f32>()),
        _ => {
            Err(Error::new(ErrorKind::Unsupported, format!("{dtype} weights are not implemented")))
        }
    }
}

#[derive(Debug)]
pub(crate) struct Kernels {
    embed: Kernel,
    rms_norm: Kernel,
    swiglu: Kernel,
    argmax: Kernel,
    matvec: Kernel,
    add_matvec: Kernel,
    rotate_and_store: Kernel,
    attend: Kernel,
}

impl Kernels {
    pub(crate) fn load(ctx: &Context, dtype: DType) -> Result<Self> {
        let [embed, rms_norm, swiglu, argmax, matvec, add_matvec, rotate_and_store, attend] =
            specs(dtype)?.map(|spec| ctx.load_kernel(&spec));
        Ok(Self {
            embed: embed?,
            rms_norm: rms_norm?,
            swiglu: swiglu?,
            argmax: argmax?,
            matvec: matvec?,
            add_matvec: add_matvec?,
            rotate_and_store: rotate_and_store?,
            attend: attend?,
        })
    }
}

/// A type that weights are stored in. All arithmetic is in `f32`.
trait Weight: Element + Into<f32> {
    /// Defines the type `Weight` and the conversion `widen` in C.
    const IN_C: &str;
}

impl Weight for bf16 {
    const IN_C: &str = "typedef gw_bf16 Weight;\n#define widen gw_bf16_to_f32";
}

impl Weight for f16 {
    const IN_C: &str = "typedef gw_f16 Weight;\n#define widen gw_f16_to_f32";
}

impl Weight for f32 {
    const IN_C: &str = "typedef float Weight;\n#define widen";
}

/// A spec whose C body can use `common.h`.
fn spec<W: Weight>(name: &str, params: impl IntoIterator<Item = Param>) -> KernelSpec {
    KernelSpec::new(name, params)
        .helpers(&format!("#define BLOCK {BLOCK}\n#define PACK {PACK}\n{}", W::IN_C))
        .helpers(include_str!("common.h"))
}

/// A buffer that is read in packs. Gangway refuses a tensor that is not aligned for that.
fn packed(name: &str, dtype: DType) -> Param {
    Param::read(name, dtype).aligned(ByteSize::new(16))
}

fn size(name: &str) -> Param {
    Param::scalar(name, DType::U32)
}

/// The values of [`size`] parameters, in a Rust body.
fn sizes<const N: usize>(call: &HostCall, names: [&str; N]) -> Result<[usize; N]> {
    let mut sizes = [0; N];
    for (size, name) in sizes.iter_mut().zip(names) {
        *size = call.scalar::<u32>(name)? as usize;
    }
    Ok(sizes)
}

/// A block count that overflows here also overflows the kernel's [`size`] parameter, which the
/// launch refuses.
fn blocks(count: usize) -> LaunchConfig {
    LaunchConfig::linear(count as u32, BLOCK as u32)
}

fn rows_and_columns(matrix: &Tensor) -> Result<(usize, usize)> {
    let dims = matrix.shape().dims();
    let is_packed = dims.len() == 2 && dims[1].is_multiple_of(PACK);
    require!(is_packed, WrongShape, "{matrix:?} is not a matrix with rows of whole packs");
    Ok((dims[0], dims[1]))
}
