//! Cluster and cooperative launches, through the traits.

use super::{Case, Fixture, Outcome, Stop};
use crate::rig::kernels::{launch, scalar, updates, writes};
use crate::rig::{Plan, Rig, Sort, expect_values};
use gangway_core::Capability::{ClusterLaunch, CooperativeLaunch, NativeGraphs};
use gangway_core::kernel::{Dialect, KernelSpec, LaunchConfig, Param};
use gangway_core::{Command, DType, ErrorKind, KernelHandle, Region, Work};

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("clusters", "The blocks of a cluster can read each other's shared memory.", |fx| clusters(fx, submit)).needs(&[ClusterLaunch]),
    Case::new("cluster_nodes", "A node keeps its clusters, and so does a patched one.", |fx| clusters(fx, replay)).needs(&[ClusterLaunch, NativeGraphs]),
    Case::new("cooperative", "The blocks of a cooperative launch can wait for each other, in any grid that `check_config` allows.", |fx| cooperative(fx, submit)).needs(&[CooperativeLaunch]),
    Case::new("cooperative_nodes", "A node stays cooperative, and so does a patched one.", |fx| cooperative(fx, replay)).needs(&[CooperativeLaunch, NativeGraphs]),
    Case::new("cooperative_grid_too_large", "`check_config` refuses a cooperative grid whose blocks cannot all run at once, with `LimitExceeded`.", cooperative_grid_too_large).needs(&[CooperativeLaunch]),
];

/// Runs two launches that differ only in their arguments, and waits.
type Run = fn(&Rig, [Command<'_>; 2]) -> Outcome;

fn submit(rig: &Rig, launches: [Command<'_>; 2]) -> Outcome {
    let stream = rig.stream()?;
    launches.into_iter().try_for_each(|launch| rig.submit(stream, launch))?;
    Ok(rig.finish(stream)?)
}

fn replay(rig: &Rig, [first, second]: [Command<'_>; 2]) -> Outcome {
    let (stream, mut plan) = (rig.stream()?, Plan::default());
    let node = plan.add(first, &[]);
    let mut graph = rig.instantiate(&plan)?;
    rig.launch(graph, stream)?;
    rig.patch(&mut graph, &mut plan, node, Work::Command(second))?;
    rig.launch(graph, stream)?;
    Ok(rig.finish(stream)?)
}

/// What each of the two launches adds to its results.
const KS: [u32; 2] = [1 << 20, 2 << 20];

/// Fails unless each launch has written `k + source(b)` for each of its blocks `b`.
#[track_caller]
fn expect_each(
    rig: &Rig,
    config: LaunchConfig,
    outs: [Region; 2],
    source: impl Fn(u32) -> u32,
) -> Outcome {
    for (out, k) in outs.into_iter().zip(KS) {
        let expected: Vec<_> = (0..out.len as u32 / 4).map(|block| k + source(block)).collect();
        expect_values(format_args!("with {config:?}"), &rig.read(out)?, &expected)?;
    }
    Ok(())
}

/// The block after `block` in its cluster, going round. Both are counted along x and then y.
fn next_in(config: LaunchConfig, block: u32) -> u32 {
    let ([width, ..], [across, down, _]) = (config.grid, config.cluster.unwrap_or([1; 3]));
    let (x, y) = (block % width, block / width);
    let next = (y % down * across + x % across + 1) % (across * down);
    (y - y % down + next / across) * width + x - x % across + next % across
}

/// Each block puts `k` plus its number in shared memory, and gives what the next block put.
fn next_in_cluster() -> KernelSpec {
    let source = r#"
        extern "C" __global__ void gw_test_next_in_cluster(unsigned* out, unsigned k) {
            __shared__ unsigned own;
            unsigned block = blockIdx.y * gridDim.x + blockIdx.x, rank, size;
            unsigned* next;
            own = k + block;
            asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
            asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size));
            asm("mapa.u64 %0, %1, %2;" : "=l"(next) : "l"(&own), "r"((rank + 1) % size));
            asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
            out[block] = *(volatile unsigned*)next;
            // A block's shared memory ends with it, so it waits until that has been read.
            asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
        }"#;
    let params = [Param::write("out", DType::U32), Param::scalar("k", DType::U32)];
    KernelSpec::new("gw_test_next_in_cluster", params).source(Dialect::Cuda, source).host(|call| {
        let (out, k, config) =
            (call.buffer::<u32>("out")?, call.scalar::<u32>("k")?, call.config());
        for block in 0..config.grid[0] * config.grid[1] {
            out.set(block as usize, k + next_in(config, block));
        }
        Ok(())
    })
}

fn clusters(fx: &Fixture, run: Run) -> Outcome {
    let rig = Rig::open(fx)?;
    let (kernel, most) = (rig.load(&next_in_cluster())?, rig.limits().max_cluster_blocks);
    // More than 8 blocks can be within the limit and still need the kernel's consent.
    let shapes = [[1, 1], [2, 1], [1, 2], [2, 2], [most.min(8), 1]];
    for [across, down] in shapes.into_iter().filter(|[across, down]| across * down <= most) {
        let config =
            LaunchConfig::new([3 * across, 2 * down, 1], [1; 3]).with_cluster([across, down, 1]);
        rig.check_config(kernel, config)?;
        let zeros = || rig.holding(Sort::Device, &vec![0; (4 * 6 * across * down) as usize]);
        let outs = [zeros()?, zeros()?];
        let args = [0, 1].map(|i| [writes(outs[i]), scalar(KS[i])]);
        run(&rig, args.each_ref().map(|args| launch(kernel, config, args)))?;
        expect_each(&rig, config, outs, |block| next_in(config, block))?;
    }
    rig.close()
}

/// Each block puts `k` plus its number in a cell, waits for the grid, and gives the next cell.
fn next_in_grid() -> KernelSpec {
    let source = r#"
        #if defined(__HIPCC__) || defined(__HIPCC_RTC__)
        #include <hip/hip_cooperative_groups.h>
        #else
        #include <cooperative_groups.h>
        #endif
        extern "C" __global__ void gw_test_next_in_grid(unsigned* out, unsigned* cells, unsigned k) {
            cooperative_groups::grid_group grid = cooperative_groups::this_grid();
            // In a launch that is not cooperative, the wait would fault the device.
            if (!grid.is_valid()) return;
            if (threadIdx.x == 0) cells[blockIdx.x] = k + blockIdx.x;
            grid.sync();
            if (threadIdx.x == 0) out[blockIdx.x] = cells[(blockIdx.x + 1) % gridDim.x];
        }"#;
    let params = [
        Param::write("out", DType::U32),
        Param::read_write("cells", DType::U32),
        Param::scalar("k", DType::U32),
    ];
    KernelSpec::new("gw_test_next_in_grid", params).source(Dialect::Cuda, source).host(|call| {
        let (out, cells) = (call.buffer::<u32>("out")?, call.buffer::<u32>("cells")?);
        let (k, blocks) = (call.scalar::<u32>("k")?, call.config().grid[0] as usize);
        (0..blocks).for_each(|block| cells.set(block, k + block as u32));
        (0..blocks).for_each(|block| out.set(block, cells.get((block + 1) % blocks)));
        Ok(())
    })
}

fn together(rig: &Rig, blocks: u32) -> LaunchConfig {
    LaunchConfig::linear(blocks, rig.threads(32)).cooperative()
}

/// The most blocks that `check_config` allows, up to a number that is quick to run.
fn largest_grid(rig: &Rig, kernel: KernelHandle) -> Result<u32, Stop> {
    rig.check_config(kernel, together(rig, 1))?;
    let (mut allowed, mut refused) = (1, rig.limits().max_grid[0].min(1 << 14) + 1);
    while refused - allowed > 1 {
        let blocks = allowed.midpoint(refused);
        match rig.check_config(kernel, together(rig, blocks)) {
            Err(error) if error.kind() == ErrorKind::LimitExceeded => refused = blocks,
            checked => allowed = checked.map(|()| blocks)?,
        }
    }
    Ok(allowed)
}

fn cooperative(fx: &Fixture, run: Run) -> Outcome {
    let rig = Rig::open(fx)?;
    let kernel = rig.load(&next_in_grid())?;
    let largest = largest_grid(&rig, kernel)?;
    for blocks in [largest.min(2), largest] {
        let zeros = || rig.holding(Sort::Device, &vec![0; 4 * blocks as usize]);
        let (outs, cells, config) = ([zeros()?, zeros()?], zeros()?, together(&rig, blocks));
        let args = [0, 1].map(|i| [writes(outs[i]), updates(cells), scalar(KS[i])]);
        run(&rig, args.each_ref().map(|args| launch(kernel, config, args)))?;
        expect_each(&rig, config, outs, |block| (block + 1) % blocks)?;
    }
    rig.close()
}

fn cooperative_grid_too_large(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (kernel, mut config) = (rig.load(&next_in_grid())?, together(&rig, 1));
    config.grid = rig.limits().max_grid;
    if config.grid.iter().map(|&blocks| f64::from(blocks)).product::<f64>() < 1e9 {
        return Err(Stop::Limit(format!("the largest grid, {:?}, may fit at once", config.grid)));
    }
    let seen = rig.check_config(kernel, config).map_err(|error| error.kind());
    assert_eq!(seen, Err(ErrorKind::LimitExceeded), "for a cooperative grid of {:?}", config.grid);
    config.is_cooperative = false;
    rig.check_config(kernel, config)?;
    rig.expect_working("after a refusal")?;
    rig.close()
}
