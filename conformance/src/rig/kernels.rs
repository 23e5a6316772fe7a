//! The kernels that several areas share, and ways to launch them.

use super::{Rig, words};
use gangway_core::kernel::{KernelSpec, LaunchConfig, Param};
use gangway_core::{
    Access, Arg, Command, DType, DeviceAddress, Element, KernelHandle, Launch, Region, Result,
    Scalar,
};

pub(crate) fn launch(kernel: KernelHandle, config: LaunchConfig, args: &[Arg]) -> Command<'_> {
    Command::Launch(Launch::new(kernel, config, args))
}

pub(crate) fn updates(region: Region) -> Arg {
    Arg::Buffer { region, access: Access::ReadWrite }
}

pub(crate) fn scalar(value: impl Element) -> Arg {
    Arg::Scalar(Scalar::new(value))
}

pub(crate) fn reads(region: Region) -> Arg {
    Arg::Buffer { region, access: Access::Read }
}

pub(crate) fn writes(region: Region) -> Arg {
    Arg::Buffer { region, access: Access::Write }
}

/// `total[i] = total[i] * 3 + x[i] + k`, which shows how often it ran and in what order.
pub(crate) fn step() -> KernelSpec {
    let params = [
        Param::read_write("total", DType::U32),
        Param::read("x", DType::U32),
        Param::scalar("k", DType::U32),
        Param::scalar("n", DType::U64),
    ];
    step_with(KernelSpec::new("gw_test_step", params))
}

/// Gives the bodies of [`step`] to a signature like its own.
pub(crate) fn step_with(signature: KernelSpec) -> KernelSpec {
    signature.elementwise().portable("GW_FOR_EACH(i, n) total[i] = total[i] * 3u + x[i] + k;").host(
        |call| {
            let (total, x) = (call.buffer::<u32>("total")?, call.buffer::<u32>("x")?);
            let k = call.scalar("k")?;
            for i in 0..call.scalar::<u64>("n")? as usize {
                total.set(i, step_once(total.get(i), x.get(i), k));
            }
            Ok(())
        },
    )
}

pub(crate) fn step_args(total: Region, x: Region, k: u32) -> [Arg; 4] {
    let count = total.len as u64 / 4;
    [Arg::Buffer { region: total, access: Access::ReadWrite }, reads(x), scalar(k), scalar(count)]
}

/// What [`step`] leaves in `total`.
pub(crate) fn stepped(total: &[u8], x: &[u8], k: u32) -> Vec<u8> {
    let pairs = words(total).into_iter().zip(words(x));
    pairs.flat_map(|(total, x)| step_once(total, x, k).to_le_bytes()).collect()
}

fn step_once(total: u32, x: u32, k: u32) -> u32 {
    total.wrapping_mul(3).wrapping_add(x).wrapping_add(k)
}

/// Each of the first `n` blocks, counted along x, y and then z, adds one to its own count.
pub(crate) fn count_blocks() -> KernelSpec {
    let params = [Param::read_write("counts", DType::I32), Param::scalar("n", DType::U32)];
    let body = "gw_u32 b = (GW_BLOCK_ID(2) * GW_GRID_SIZE(1) + GW_BLOCK_ID(1)) * GW_GRID_SIZE(0);\n\
                b += GW_BLOCK_ID(0);\n\
                if (b < n) counts[b] = (gw_i32)((gw_u32)counts[b] + 1u);";
    KernelSpec::new("gw_test_count_blocks", params).portable(body).host(|call| {
        let (counts, blocks) = (call.buffer::<i32>("counts")?, call.config().grid.iter().product());
        for b in 0..call.scalar::<u32>("n")?.min(blocks) as usize {
            counts.set(b, counts.get(b).wrapping_add(1));
        }
        Ok(())
    })
}

fn address_of() -> KernelSpec {
    let params = [Param::write("out", DType::U64), Param::read("x", DType::U8)];
    KernelSpec::new("gw_test_address_of", params).portable("out[0] = (gw_u64)x;").host(|call| {
        call.buffer::<u64>("out")?.set(0, call.kernel_address("x")?.get());
        Ok(())
    })
}

impl Rig {
    /// `wanted` threads, or as many as a block can have along x.
    pub(crate) fn threads(&self, wanted: u32) -> u32 {
        wanted.min(self.limits().max_block_threads).min(self.limits().max_block[0])
    }

    /// A launch with two small blocks, so that a `GW_FOR_EACH` loop goes round more than once.
    pub(crate) fn looping<'a>(&self, kernel: KernelHandle, args: &'a [Arg]) -> Command<'a> {
        let blocks = self.limits().max_grid[0].min(2);
        Command::Launch(Launch::new(kernel, LaunchConfig::linear(blocks, self.threads(16)), args))
    }

    pub(crate) fn check_config(&self, kernel: KernelHandle, config: LaunchConfig) -> Result<()> {
        // SAFETY: the case keeps the caller's contract.
        unsafe { self.backend.device().check_config(kernel, config) }
    }

    /// Runs one launch on a stream of its own, and waits.
    #[track_caller]
    pub(crate) fn run(
        &self,
        kernel: KernelHandle,
        config: LaunchConfig,
        args: &[Arg],
    ) -> Result<()> {
        let stream = self.stream()?;
        self.submit(stream, Command::Launch(Launch::new(kernel, config, args)))?;
        self.finish(stream)
    }

    /// The pointer that a kernel receives for each region.
    pub(crate) fn addresses_seen_by_kernel(
        &self,
        regions: &[Region],
    ) -> Result<Vec<DeviceAddress>> {
        let (kernel, out) = (self.load(&address_of())?, self.device(8)?);
        let address = |&region| {
            self.run(kernel, LaunchConfig::linear(1, 1), &[writes(out), reads(region)])?;
            Ok(DeviceAddress::new(words(&self.read(out)?)[0]))
        };
        regions.iter().map(address).collect()
    }
}
