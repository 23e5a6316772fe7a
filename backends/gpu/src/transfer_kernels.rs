//! The backend's own kernels, for the fills and copies that the drivers cannot queue or patch.

use crate::gather::Gather;
use crate::kernel::Kernel;
use crate::thread_state::Entered;
use crate::{Driver, row_copy_kernel};
use gangway_core::kernel::{KernelSpec, LaunchConfig, Param};
use gangway_core::{Capability, DType, DeviceInfo, Result};

/// Both kernels move aligned words, with single bytes before and after.
const SPLIT: &str = "
#define GW_SPLIT(to, len)                       \\
  gw_u64 head = (0 - (gw_u64)to) & 7;           \\
  if (head > len) head = len;                   \\
  gw_u64 words = (len - head) / 8, tail = head + words * 8";

const FILL: &str = "
GW_SPLIT(to, len);
GW_FOR_EACH(i, head) to[i] = (gw_u8)(word >> i * 8);
GW_FOR_EACH(i, words) ((gw_u64*)(to + head))[i] = word;
GW_FOR_EACH(i, len - tail) to[tail + i] = (gw_u8)(word >> i * 8);";

const COPY: &str = "
GW_SPLIT(to, len);
if (((gw_u64)to ^ (gw_u64)from) & 7) head = tail = len, words = 0;
GW_FOR_EACH(i, head) to[i] = from[i];
GW_FOR_EACH(i, words) ((gw_u64*)(to + head))[i] = ((const gw_u64*)(from + head))[i];
GW_FOR_EACH(i, len - tail) to[tail + i] = from[tail + i];";

/// The kernels that a backend loads for itself.
///
/// - `gw_fill(to, word, len)` repeats a pattern that `to` is aligned to, and that `word` holds as
///   often as it fits. The drivers have no 8-byte pattern, and every fill in a graph is this kernel
///   because a kernel node takes any new address or value.
/// - `gw_copy(to, from, len)` copies from host memory to host memory, which the drivers would do on
///   the calling thread after waiting for the stream.
pub fn transfer_kernels() -> [KernelSpec; 2] {
    let kernel = |name, source, body| {
        let params = [Param::write("to", DType::U8), source, Param::scalar("len", DType::U64)];
        KernelSpec::new(name, params).helpers(SPLIT).portable(body)
    };
    [
        kernel("gw_fill", Param::scalar("word", DType::U64), FILL),
        kernel("gw_copy", Param::read("from", DType::U8), COPY),
    ]
}

/// The grid for `len` bytes: four words a thread, and more once it would pass HIP's limit.
pub(crate) fn launch_config(len: usize) -> LaunchConfig {
    const THREADS: u32 = 256;
    LaunchConfig::linear(len.div_ceil(THREADS as usize * 32).min(1 << 20) as u32, THREADS)
}

/// The backend's own kernels, loaded for as long as the process lives.
pub(crate) struct TransferKernels {
    pub(crate) fill: Kernel,
    pub(crate) copy: Kernel,
    pub(crate) copy_rows: Kernel,
    pub(crate) gather: Option<Gather>,
}

impl TransferKernels {
    pub(crate) fn load<D: Driver>(driver: &Entered<'_, D>, info: &DeviceInfo) -> Result<Self> {
        let [fill, copy] = transfer_kernels().map(D::with_prebuilt_image);
        let copy_rows = D::with_prebuilt_image(row_copy_kernel());
        let gather = info.supports(Capability::BatchedCopies).then(Gather::spec::<D>);
        // SAFETY: `Driver` vouches for its own images.
        let load = |spec: KernelSpec| unsafe { Kernel::load(driver, &spec) };
        match (load(fill), load(copy), load(copy_rows), gather.map(load).transpose()) {
            (Ok(fill), Ok(copy), Ok(copy_rows), Ok(gather)) => {
                Ok(Self { fill, copy, copy_rows, gather: gather.map(Gather) })
            }
            (fill, copy, copy_rows, gather) => {
                let mut failure = None;
                for outcome in [fill, copy, copy_rows].into_iter().chain(gather.transpose()) {
                    match outcome {
                        // SAFETY: the kernel has had no use yet.
                        Ok(kernel) => _ = unsafe { kernel.unload(driver) },
                        Err(error) => failure = Some(error),
                    }
                }
                Err(failure.expect("one of them failed"))
            }
        }
    }
}
