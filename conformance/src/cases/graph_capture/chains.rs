//! Kernel nodes that depend on each other. A backend may start one while the one before it is
//! ending, and these cases show where that is done to a node that does not wait.

use crate::cases::{Fixture, Outcome};
use crate::rig::kernels::{launch, reads, scalar, writes};
use crate::rig::{Plan, ROUNDS, Rig, Sort, expect_values};
use gangway_core::kernel::{Dialect, KernelSpec, LaunchConfig, Param};
use gangway_core::{
    Arg, Command, DType, DeviceClass, EventWait, GraphHandle, KernelHandle, Region, Result, Work,
};

const BODY: &str = "unsigned value = a[0] * 3u + b[0];
    for (unsigned i = 0; i < rounds; i++) value = (value ^ value >> 7) * 5u + 1u;
    out[0] = value;";

fn mixed(a: u32, b: u32, rounds: u32) -> u32 {
    let start = a.wrapping_mul(3).wrapping_add(b);
    (0..rounds).fold(start, |value, _| (value ^ value >> 7).wrapping_mul(5).wrapping_add(1))
}

/// Reads its inputs first, and writes its result after `rounds` steps of arithmetic.
fn mix() -> KernelSpec {
    let inputs = ["a", "b"].map(|name| Param::read(name, DType::U32));
    let params =
        [&[Param::write("out", DType::U32)], &inputs[..], &[Param::scalar("rounds", DType::U32)]];
    KernelSpec::new("gw_test_mix", params.concat()).portable(BODY).host(|call| {
        let (a, b) = (call.buffer::<u32>("a")?.get(0), call.buffer::<u32>("b")?.get(0));
        call.buffer::<u32>("out")?.set(0, mixed(a, b, call.scalar("rounds")?));
        Ok(())
    })
}

/// [`mix`] as a portable body, as source that knows nothing of the kernels before it, and as source
/// that waits for them.
fn every_sort_of_mix(rig: &Rig) -> Result<[KernelHandle; 3]> {
    let with_source = |start: &str| {
        let head =
            "gw_test_mix(unsigned* out, const unsigned* a, const unsigned* b, unsigned rounds)";
        mix().source(
            Dialect::Cuda,
            format!("extern \"C\" __global__ void {head} {{\n{start}{BODY}\n}}"),
        )
    };
    let wait = "#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
        asm volatile(\"griddepcontrol.launch_dependents;\");
        asm volatile(\"griddepcontrol.wait;\" ::: \"memory\");\n#endif\n";
    let waiting = with_source(wait).waits_for_dependencies();
    Ok([rig.load(&mix())?, rig.load(&with_source(""))?, rig.load(&waiting)?])
}

pub(super) const ONE_THREAD: LaunchConfig = LaunchConfig::linear(1, 1);

/// One launch of [`mix`]: the cell that it writes, the two that it reads, and whether it is slow.
pub(super) type Link = (usize, [usize; 2], bool);

/// Words of device memory that kernels mix. Cell 0 is the input.
pub(super) struct Cells {
    pub(super) kernel: KernelHandle,
    memory: Region,
    slow_rounds: u32,
}

impl Cells {
    const COUNT: usize = 6;

    pub(super) fn new(rig: &Rig) -> Result<Self> {
        let slow_rounds = if rig.backend.info().class == DeviceClass::Gpu { 1 << 14 } else { 8 };
        Ok(Self { kernel: rig.load(&mix())?, memory: rig.device(4 * Self::COUNT)?, slow_rounds })
    }

    fn cell(&self, index: usize) -> Region {
        self.memory.part(4 * index, 4)
    }

    fn rounds(&self, is_slow: bool) -> u32 {
        if is_slow { self.slow_rounds } else { 0 }
    }

    pub(super) fn args(&self, (out, [a, b], is_slow): Link) -> [Arg; 4] {
        [
            writes(self.cell(out)),
            reads(self.cell(a)),
            reads(self.cell(b)),
            scalar(self.rounds(is_slow)),
        ]
    }

    /// Gives every cell a value of this round's, and returns what `links` make of those in turn.
    fn prepare(&self, rig: &Rig, round: usize, links: &[Link]) -> Result<[u32; Self::COUNT]> {
        let mut cells = std::array::from_fn(|index| (100 * round + index) as u32);
        rig.write(self.memory, bytemuck::cast_slice(&cells[..]))?;
        for &(out, [a, b], is_slow) in links {
            cells[out] = mixed(cells[a], cells[b], self.rounds(is_slow));
        }
        Ok(cells)
    }

    /// Fails unless `graph` does what `links` do in turn.
    #[track_caller]
    pub(super) fn expect(
        &self,
        rig: &Rig,
        what: &str,
        graph: GraphHandle,
        links: &[Link],
    ) -> Outcome {
        let stream = rig.stream()?;
        for round in 0..ROUNDS / 2 {
            let expected = self.prepare(rig, round, links)?;
            rig.launch(graph, stream)?;
            rig.finish(stream)?;
            expect_values(what, &rig.read(self.memory)?, &expected)?;
        }
        Ok(())
    }
}

pub(super) fn kernel_follows_a_slow_kernel(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (cells, sorts) = (Cells::new(&rig)?, every_sort_of_mix(&rig)?);
    // The third reads the first's result through a node that has no use for it. The last writes
    // what the slow one before it reads.
    let links = [
        (1, [0, 0], true),
        (2, [0, 0], false),
        (3, [1, 2], false),
        (4, [3, 0], true),
        (5, [4, 4], false),
        (0, [5, 1], false),
    ];
    let args = links.map(|link| cells.args(link));
    for (even, odd) in (0..3).flat_map(|even| (0..3).map(move |odd| (even, odd))) {
        let (mut plan, mut last) = (Plan::default(), None);
        for (args, sort) in args.iter().zip([even, odd, even, odd, even, odd]) {
            last = Some(plan.add(launch(sorts[sort], ONE_THREAD, args), last.as_slice()));
        }
        let what = format!("a chain of kernels of sorts {even} and {odd} in turn");
        cells.expect(&rig, &what, rig.instantiate(&plan)?, &links)?;
    }
    rig.close()
}

pub(super) fn kernel_follows_many_kernels(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (cells, sorts) = (Cells::new(&rig)?, every_sort_of_mix(&rig)?);
    // Each branch takes a turn at being slow, with the last node's edges in either order.
    for (kernel, turn) in sorts.into_iter().flat_map(|it| (0..4).map(move |turn| (it, turn))) {
        let slow = 1 + turn % 2;
        let links =
            [(3, [0, 0], true), (1, [3, 0], slow == 1), (2, [0, 3], slow == 2), (4, [1, 2], false)];
        let [root, left, right, join] = &links.map(|link| cells.args(link));
        let mut plan = Plan::default();
        let root = plan.add(launch(kernel, ONE_THREAD, root), &[]);
        let mut branches =
            [left, right].map(|args| plan.add(launch(kernel, ONE_THREAD, args), &[root]));
        branches.rotate_left(turn / 2);
        plan.add(launch(kernel, ONE_THREAD, join), &branches);
        let what = format!("a diamond of kernels whose branch {slow} is slow");
        cells.expect(&rig, &what, rig.instantiate(&plan)?, &links)?;
    }
    rig.close()
}

pub(super) fn copy_follows_a_kernel(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (cells, staging) = (Cells::new(&rig)?, rig.holding(Sort::Pinned, &[0; 4])?);
    let (first, last) = ((1, [0, 0], true), (3, [2, 1], false));
    let (first_args, last_args) = (cells.args(first), cells.args(last));
    let mut plan = Plan::default();
    let slow = plan.add(launch(cells.kernel, ONE_THREAD, &first_args), &[]);
    let out = plan.add(Command::Copy { to: staging, from: cells.cell(1) }, &[slow]);
    let stall = plan.add(rig.ballast()?, &[out]);
    let back = plan.add(Command::Copy { to: cells.cell(2), from: staging }, &[stall]);
    plan.add(launch(cells.kernel, ONE_THREAD, &last_args), &[slow, back]);
    // The copies leave in cell 2 what the first kernel made.
    let links = [first, (2, [0, 0], true), last];
    cells.expect(&rig, "kernels with copies between them", rig.instantiate(&plan)?, &links)?;
    rig.close()
}

pub(super) fn event_node_follows_a_kernel(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (cells, stream, event) = (Cells::new(&rig)?, rig.stream()?, rig.event(EventWait::Fast)?);
    let links = [(1, [0, 0], true), (2, [1, 0], true)];
    let [first, mut second] = links.map(|link| cells.args(link));
    let result = rig.holding(Sort::Pinned, &[0; 4])?;
    second[0] = writes(result);
    let mut plan = Plan::default();
    let first = plan.add(launch(cells.kernel, ONE_THREAD, &first), &[]);
    let second = plan.add(launch(cells.kernel, ONE_THREAD, &second), &[first]);
    plan.add_work(Work::RecordEvent(event), &[second]);
    let graph = rig.instantiate(&plan)?;
    for round in 0..ROUNDS {
        let expected = cells.prepare(&rig, round, &links)?;
        rig.launch(graph, stream)?;
        rig.synchronize(event)?;
        expect_values("once the event is complete", &rig.read(result)?, &expected[2..3])?;
        rig.finish(stream)?;
    }
    rig.close()
}
