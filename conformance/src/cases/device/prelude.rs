//! The geometry of a launch, and what the portable prelude promises a kernel.

use crate::cases::{Fixture, Outcome, Stop};
use crate::rig::kernels::{count_blocks, reads, scalar, step, step_args, stepped, updates, writes};
use crate::rig::{Rig, Sort, expect_bytes, expect_values, noise, words};
use gangway_core::kernel::{Dialect, HostCall, KernelSpec, LaunchConfig, Param};
use gangway_core::{ByteSize, DType, KernelHandle, Result};

/// For each thread, x fastest, and each dimension: the six values that the prelude gives it.
fn ids(config: LaunchConfig) -> Vec<u32> {
    let size = [0, 1, 2].map(|d| config.grid[d] * config.block[d]);
    let threads = (0..size.iter().product()).flat_map(|thread: u32| {
        let id = [thread % size[0], thread / size[0] % size[1], thread / size[0] / size[1]];
        (0..3).flat_map(move |d| {
            let block = config.block[d];
            [id[d] % block, block, id[d] / block, config.grid[d], id[d], size[d]]
        })
    });
    threads.collect()
}

fn write_ids() -> KernelSpec {
    KernelSpec::new("gw_test_ids", [Param::write("out", DType::U32)])
        .portable(
            "gw_u64 row = GW_GLOBAL_ID(2) * GW_GLOBAL_SIZE(1) + GW_GLOBAL_ID(1);
             GW_GLOBAL gw_u32* mine = out + 18 * (row * GW_GLOBAL_SIZE(0) + GW_GLOBAL_ID(0));
             for (int d = 0; d < 3; d++, mine += 6) {
               mine[0] = GW_THREAD_ID(d); mine[1] = GW_BLOCK_SIZE(d);
               mine[2] = GW_BLOCK_ID(d); mine[3] = GW_GRID_SIZE(d);
               mine[4] = (gw_u32)GW_GLOBAL_ID(d); mine[5] = (gw_u32)GW_GLOBAL_SIZE(d);
             }",
        )
        .host(|call| {
            let out = call.buffer::<u32>("out")?;
            ids(call.config()).into_iter().enumerate().for_each(|(index, id)| out.set(index, id));
            Ok(())
        })
}

pub(super) fn prelude_ids(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (kernel, limits) = (rig.load(&write_ids())?, rig.limits());
    let grid = [0, 1, 2].map(|d| [2, 4, 3][d].min(limits.max_grid[d]));
    let mut threads_left = limits.max_block_threads;
    let block = [0, 1, 2].map(|d| {
        let threads = [5, 3, 2][d].min(limits.max_block[d]).min(threads_left);
        threads_left /= threads;
        threads
    });
    expect_ids(&rig, kernel, LaunchConfig::new(grid, block))?;
    rig.close()
}

fn expect_ids(rig: &Rig, kernel: KernelHandle, config: LaunchConfig) -> Outcome {
    let (LaunchConfig { grid, block, .. }, expected) = (config, ids(config));
    let out = rig.holding(Sort::Device, &vec![0xff; expected.len() * 4])?;
    rig.run(kernel, config, &[writes(out)])?;
    let what = format!("18 ids for each thread of grid {grid:?} and block {block:?}");
    expect_values(what, &rig.read(out)?, &expected)
}

pub(super) fn prelude_shared_and_barrier(fx: &Fixture) -> Outcome {
    let params = [Param::write("out", DType::U32), Param::read("x", DType::U32)];
    let spec = KernelSpec::new("gw_test_reverse_blocks", params)
        .helpers(
            "GW_FUNCTION gw_u32 mirrored(GW_LOCAL gw_u32* tile, gw_u32 i, gw_u32 n) {
               return GW_INFINITY > 3.4e38f ? tile[n - 1 - i] : 0;
             }",
        )
        .portable(
            "GW_SHARED gw_u32 tile[128];
             tile[GW_THREAD_ID(0)] = x[GW_GLOBAL_ID(0)];
             GW_BARRIER();
             out[GW_GLOBAL_ID(0)] = mirrored(tile, GW_THREAD_ID(0), GW_BLOCK_SIZE(0));",
        )
        .host(reverse_blocks);
    let rig = Rig::open(fx)?;
    // More threads than run in lockstep on any device, or the barrier would have no effect.
    let (blocks, threads) = (rig.limits().max_grid[0].min(3), rig.threads(128));
    expect_reversed(&rig, &spec, LaunchConfig::linear(blocks, threads))?;
    rig.close()
}

fn reverse_blocks(call: &HostCall<'_>) -> Result<()> {
    let (out, x) = (call.buffer::<u32>("out")?, call.buffer::<u32>("x")?);
    let (blocks, block) = (call.config().grid[0] as usize, call.config().block[0] as usize);
    for i in 0..blocks * block {
        out.set(i, x.get(i / block * block + block - 1 - i % block));
    }
    Ok(())
}

fn expect_reversed(rig: &Rig, spec: &KernelSpec, config: LaunchConfig) -> Outcome {
    let (blocks, threads) = (config.grid[0] as usize, config.block[0] as usize);
    let (kernel, input) = (rig.load(spec)?, noise(1, blocks * threads * 4));
    let (x, out) = (rig.holding(Sort::Device, &input)?, rig.device(input.len())?);
    rig.run(kernel, config, &[writes(out), reads(x)])?;
    let mut expected: Vec<u32> = words(&input);
    expected.chunks_mut(threads).for_each(<[u32]>::reverse);
    expect_values("each block's values, reversed", &rig.read(out)?, &expected)
}

pub(super) fn prelude_dynamic_shared(fx: &Fixture) -> Outcome {
    let params = [Param::write("out", DType::U32), Param::read("x", DType::U32)];
    let spec = KernelSpec::new("gw_test_reverse_dynamic", params)
        .portable(
            "GW_SHARED gw_u8 fixed[131];
             GW_LOCAL gw_u32* tile = GW_DYNAMIC_SHARED(gw_u32);
             gw_u32 me = GW_THREAD_ID(0), other = GW_BLOCK_SIZE(0) - 1 - me;
             tile[me] = x[GW_GLOBAL_ID(0)];
             fixed[me] = (gw_u8)me;
             GW_BARRIER();
             out[GW_GLOBAL_ID(0)] = tile[fixed[other]] + (gw_u32)((gw_u64)tile % 16);",
        )
        .host(reverse_blocks);
    let rig = Rig::open(fx)?;
    let (blocks, threads) = (rig.limits().max_grid[0].min(3), rig.threads(128));
    let (shared, most) = (ByteSize::new(threads as usize * 4), rig.limits().max_dynamic_shared);
    if most < shared {
        return Err(Stop::Limit(format!("the device has {most} of dynamic shared memory")));
    }
    expect_reversed(&rig, &spec, LaunchConfig::linear(blocks, threads).with_shared(shared))?;
    rig.close()
}

pub(super) fn prelude_yields_its_names(fx: &Fixture) -> Outcome {
    let spec = KernelSpec::new("gw_test_own_names", [Param::write("out", DType::U32)])
        .helpers(
            "#define GW_DYNAMIC_SHARED 1
             #define gw_block_max(a, b) ((a) > (b) ? (a) : (b))
             GW_FUNCTION gw_u32 gw_block_sum(gw_u32 a, gw_u32 b) { return a + b; }
             #ifdef __OPENCL_VERSION__
             GW_FUNCTION float sqrtf(float x) { return sqrt(x); }
             #endif",
        )
        .portable(
            "gw_u32 gw_atomic_or = 20, floor = (gw_u32)floorf(sqrtf(90600.0f));
             out[0] = gw_block_sum(GW_DYNAMIC_SHARED, gw_atomic_or) + gw_block_max(floor, 7u);
             gw_atomic_add(out, 4000);",
        )
        .host(|call| call.buffer::<u32>("out").map(|out| out.set(0, 4321)));
    let rig = Rig::open(fx)?;
    let (kernel, out) = (rig.load(&spec)?, rig.device(4)?);
    rig.run(kernel, LaunchConfig::linear(1, 1), &[writes(out)])?;
    expect_values("the result of the kernel's own definitions", &rig.read(out)?, &[4321_u32])?;
    rig.close()
}

pub(super) fn largest_block(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (kernel, threads) = (rig.load(&step())?, rig.threads(u32::MAX));
    let len = threads.min(4096) as usize * 4;
    let (before, input) = (noise(1, len), noise(2, len));
    let (total, x) = (rig.holding(Sort::Device, &before)?, rig.holding(Sort::Device, &input)?);
    rig.run(kernel, LaunchConfig::linear(1, threads), &step_args(total, x, 1))?;
    let expected = stepped(&before, &input, 1);
    expect_bytes(format_args!("one block of {threads} threads"), &rig.read(total)?, &expected)?;
    rig.close()
}

pub(super) fn largest_block_along_y_and_z(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (kernel, limits) = (rig.load(&write_ids())?, rig.limits());
    for axis in [1, 2] {
        let mut block = [1; 3];
        block[axis] = limits.max_block[axis].min(limits.max_block_threads).min(4096);
        expect_ids(&rig, kernel, LaunchConfig::new([1; 3], block))?;
    }
    rig.close()
}

/// Many drivers stop at 65,535 blocks, where the default limit allows far more.
pub(super) fn long_grid(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let kernel = rig.load(&count_blocks())?;
    for axis in 0..3 {
        let blocks = rig.limits().max_grid[axis].min(rig.fit(4 * 65_537) as u32 / 4);
        let mut grid = [1; 3];
        grid[axis] = blocks;
        let counts = rig.holding(Sort::Device, &vec![0; blocks as usize * 4])?;
        rig.run(kernel, LaunchConfig::new(grid, [1; 3]), &[updates(counts), scalar(blocks)])?;
        let what = format!("how often each block of the grid {grid:?} ran");
        expect_values(what, &rig.read(counts)?, &vec![1_i32; blocks as usize])?;
    }
    rig.close()
}

pub(super) fn dynamic_shared_memory(fx: &Fixture) -> Outcome {
    let shared = fx.info().limits.max_dynamic_shared;
    if shared.get() < 4 {
        return Err(Stop::Limit(format!("the device has {shared} of dynamic shared memory")));
    }
    let params = [Param::write("out", DType::U32), Param::scalar("n", DType::U32)];
    // Source in a dialect has its own way to name dynamic shared memory.
    let source = r#"extern "C" __global__ void gw_test_dynamic_shared(unsigned* out, unsigned n) {
        extern __shared__ unsigned cells[];
        volatile unsigned* last = cells + n - 1;
        *last = n;
        out[0] = *last;
    }"#;
    let opencl = "__kernel void gw_test_dynamic_shared(
            __global char* out, ulong offset, uint n, __local uint* cells) {
        volatile __local uint* last = cells + n - 1;
        *last = n;
        *(__global uint*)(out + offset) = *last;
    }";
    let spec = KernelSpec::new("gw_test_dynamic_shared", params)
        .source(Dialect::Cuda, source)
        .source(Dialect::OpenCl, opencl)
        .host(|call| {
            let cells = (call.config().shared.get() / 4) as u32;
            call.buffer("out")?.set(0, cells.min(call.scalar("n")?));
            Ok(())
        });
    let rig = Rig::open(fx)?;
    let (kernel, out, cells) = (rig.load(&spec)?, rig.device(4)?, (shared.get() / 4) as u32);
    rig.run(kernel, LaunchConfig::linear(1, 1).with_shared(shared), &[writes(out), scalar(cells)])?;
    expect_values(format_args!("the last word of {shared}"), &rig.read(out)?, &[cells])?;
    rig.close()
}
