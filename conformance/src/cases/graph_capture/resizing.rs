//! Launches whose grid and dynamic shared size are patched.

use super::chains::{Cells, ONE_THREAD};
use crate::case::Stop;
use crate::cases::{Fixture, Outcome};
use crate::rig::kernels::{count_blocks, launch, scalar, updates, writes};
use crate::rig::{Plan, Rig, Sort, expect_values};
use gangway_core::kernel::{Dialect, KernelSpec, LaunchConfig, Param};
use gangway_core::{ByteSize, DType, ErrorKind, Work};

pub(super) fn patch_grid(fx: &Fixture) -> Outcome {
    const MOST: usize = 8;
    let rig = Rig::open(fx)?;
    let (kernel, stream, limit) =
        (rig.load(&count_blocks())?, rig.stream()?, rig.limits().max_grid);
    let grids =
        [[3, 1, 1], [0, 1, 1], [2, 2, 2], [2, 0, 1], [1, 1, 0], [1, 1, 1], [5, 1, 1], [0; 3]];
    let grids = grids.map(|grid| [0, 1, 2].map(|axis| limit[axis].min(grid[axis])));
    // The second graph is empty when it is instantiated.
    for grids in [&grids[..], &grids[1..]] {
        let counts = rig.holding(Sort::Device, &[0; 4 * MOST])?;
        let args = [updates(counts), scalar(MOST as u32)];
        let over = |grid| launch(kernel, LaunchConfig::new(grid, [1; 3]), &args);
        let (mut plan, mut expected) = (Plan::default(), [0; MOST]);
        let node = plan.add_resizable(over(grids[0]), &[]);
        let mut graph = rig.instantiate(&plan)?;
        rig.delay(stream)?;
        for (round, &grid) in grids.iter().enumerate() {
            if round > 0 {
                rig.patch(&mut graph, &mut plan, node, Work::Command(over(grid)))?;
            }
            rig.launch(graph, stream)?;
            expected[..grid.iter().product::<u32>() as usize].iter_mut().for_each(|it| *it += 1);
        }
        rig.finish(stream)?;
        expect_values(
            format_args!("the runs of each block, after {grids:?}"),
            &rig.read(counts)?,
            &expected,
        )?;
    }
    rig.close()
}

/// Passes `len` through the last of so many bytes of shared memory, or gives 0 if it has too few.
fn last_shared_word() -> KernelSpec {
    let source = r#"
        extern "C" __global__ void gw_test_last_shared_word(unsigned* out, unsigned len) {
            extern __shared__ unsigned words[];
            unsigned size = len;
        #ifdef __CUDA_ARCH__
            asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(size));
        #endif
            out[0] = 0;
            if (size < len) return;
            volatile unsigned* last = words + len / 4 - 1;
            *last = len;
            out[0] = *last;
        }"#;
    let params = [Param::write("out", DType::U32), Param::scalar("len", DType::U32)];
    KernelSpec::new("gw_test_last_shared_word", params).source(Dialect::Cuda, source).host(|call| {
        let len = call.scalar::<u32>("len")?;
        let fits = len as usize <= call.config().shared.get();
        call.buffer::<u32>("out")?.set(0, if fits { len } else { 0 });
        Ok(())
    })
}

pub(super) fn patch_shared_size(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let most = rig.limits().max_dynamic_shared.get().min(1 << 20) / 4 * 4;
    if most < 256 {
        return Err(Stop::Limit(format!("it needs 256 bytes of shared memory: there are {most}")));
    }
    let (kernel, stream) = (rig.load(&last_shared_word())?, rig.stream()?);
    let config = |len: u32| ONE_THREAD.with_shared(ByteSize::new(len as usize));
    let mut lens = vec![4, 256, most as u32, 8];
    match rig.check_config(kernel, config(most as u32)) {
        Err(error) if error.kind() == ErrorKind::LimitExceeded => _ = lens.remove(2),
        checked => checked?,
    }
    let seen = rig.holding(Sort::Device, &vec![0; 4 * lens.len()])?;
    let args = lens.iter().enumerate().map(|(i, &len)| [writes(seen.part(4 * i, 4)), scalar(len)]);
    let (args, mut plan) = (Vec::from_iter(args), Plan::default());
    let node = plan.add_resizable(launch(kernel, config(lens[0]), &args[0]), &[]);
    let mut graph = rig.instantiate(&plan)?;
    for (&len, args) in lens.iter().zip(&args) {
        rig.patch(&mut graph, &mut plan, node, Work::Command(launch(kernel, config(len), args)))?;
        rig.launch(graph, stream)?;
    }
    rig.finish(stream)?;
    expect_values("the shared bytes that each launch could use", &rig.read(seen)?, &lens)?;
    rig.close()
}

/// Two resizable nodes are all that joins a slow kernel to the one that reads its result.
pub(super) fn empty_node_keeps_order(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let cells = Cells::new(&rig)?;
    let links = [(1, [0, 0], true), (2, [1, 0], false), (3, [1, 2], true), (4, [1, 3], false)];
    let args = links.map(|link| cells.args(link));
    let node =
        |link: usize, blocks| launch(cells.kernel, LaunchConfig::linear(blocks, 1), &args[link]);
    for sizes in [[[0, 0], [1, 0], [0, 1]], [[1, 1], [0, 1], [0, 0]]] {
        let mut plan = Plan::default();
        let slow = plan.add(node(0, 1), &[]);
        let first = plan.add_resizable(node(1, sizes[0][0]), &[slow]);
        let second = plan.add_resizable(node(2, sizes[0][1]), &[first]);
        plan.add(node(3, 1), &[second]);
        let mut graph = rig.instantiate(&plan)?;
        for (round, blocks) in sizes.into_iter().enumerate() {
            if round > 0 {
                rig.patch(&mut graph, &mut plan, first, Work::Command(node(1, blocks[0])))?;
                rig.patch(&mut graph, &mut plan, second, Work::Command(node(2, blocks[1])))?;
            }
            let sized = links.into_iter().zip([1, blocks[0], blocks[1], 1]);
            let running: Vec<_> = sized.filter(|it| it.1 > 0).map(|it| it.0).collect();
            cells.expect(&rig, &format!("with grids of {blocks:?} in between"), graph, &running)?;
        }
    }
    rig.close()
}
