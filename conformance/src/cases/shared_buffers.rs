//! The contract for memory that is in two uses at once: the bytes that a launch leaves untouched,
//! and host reads that overlap.

use super::{Case, Fixture, Outcome};
use crate::rig::kernels::{scalar, step, step_args, stepped};
use crate::rig::{Plan, Rig, Sort, expect_bytes, noise};
use gangway_core::Capability::{
    CoherentHostMemory, NativeGraphs, OverlappingHostReads, UntouchedRanges,
};
use gangway_core::{Access, Command, Origin};

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("streams_use_untouched_bytes", "Another stream can write what a queued launch leaves untouched.", |fx| beside_a_launch(fx, Sort::Device, false)).needs(&[UntouchedRanges]),
    Case::new("host_uses_untouched_bytes", "The host can write pinned memory that a queued launch leaves untouched.", |fx| beside_a_launch(fx, Sort::Pinned, false)).needs(&[UntouchedRanges, CoherentHostMemory]),
    Case::new("graph_spares_bytes", "Another stream can write what a graph's launch spares, and the graph's own copy can read other such bytes.", |fx| beside_a_launch(fx, Sort::Device, true)).needs(&[UntouchedRanges, NativeGraphs]),
    Case::new("host_reads_overlap", "Host accesses that only read can overlap or be equal, and each lasts until its own end.", host_reads_overlap).needs(&[OverlappingHostReads]),
];

const BLOCK: usize = 256;

/// A kernel is given three blocks, and steps the first. The second is written meanwhile.
fn beside_a_launch(fx: &Fixture, sort: Sort, in_graph: bool) -> Outcome {
    let rig = Rig::open(fx)?;
    let (kernel, stream) = (rig.load(&step())?, rig.stream()?);
    let (mut expected, x) = (noise(0, 3 * BLOCK), noise(1, BLOCK));
    let cache = rig.holding(sort, &expected)?;
    let [written, last] = [1, 2].map(|number| cache.part(number * BLOCK, BLOCK));
    let mut args = step_args(cache, rig.holding(Sort::Device, &x)?, 3);
    args[3] = scalar(BLOCK as u64 / 4);
    let Command::Launch(launch) = rig.looping(kernel, &args) else {
        unreachable!("it is a launch")
    };
    // They come in any order, can overlap, and can be of other memory.
    let untouched = [last, rig.device(8)?, written, written.part(8, BLOCK)];

    rig.delay(stream)?;
    let out = rig.pinned(BLOCK)?;
    if in_graph {
        let mut plan = Plan::default();
        let stepping = plan.add(Command::Launch(launch), &[]);
        plan.add(Command::Copy { to: out, from: last }, &[stepping]);
        let graph = rig.instantiate(&plan)?;
        // SAFETY: the kernel touches only the first block.
        unsafe {
            rig.graphs()?.launch_graph_with_untouched(graph, stream, &untouched, Origin::caller())
        }?;
    } else {
        rig.submit(stream, Command::Launch(launch.with_untouched(&untouched)))?;
        rig.copy(stream, out, last)?;
    }
    rig.write(written, &[9; BLOCK])?;
    rig.finish(stream)?;

    let first = stepped(&expected[..BLOCK], &x, 3);
    expected.splice(..2 * BLOCK, first.into_iter().chain([9; BLOCK]));
    expect_bytes("the buffer", &rig.read(cache)?, &expected)?;
    expect_bytes("the copy of its last block", &rig.read(out)?, &expected[2 * BLOCK..])?;
    rig.close()
}

fn host_reads_overlap(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    for &sort in rig.sorts().iter().filter(|&&sort| sort != Sort::Device) {
        let (bytes, later) = (noise(0, 3 * BLOCK), noise(1, 3 * BLOCK));
        let whole = rig.holding(sort, &bytes)?;
        let [front, back] = [0, BLOCK].map(|offset| whole.part(offset, 2 * BLOCK));
        [front, back, back]
            .into_iter()
            .try_for_each(|part| rig.begin_access(part, Access::Read))?;
        [front, back].into_iter().try_for_each(|part| rig.end_access(part, Access::Read))?;
        let start = rig.host_address(back).expect("it is host memory");
        // SAFETY: one access to these bytes is still open.
        let seen = unsafe { std::slice::from_raw_parts(start.as_ptr::<u8>(), back.len) }.to_vec();
        rig.end_access(back, Access::Read)?;
        expect_bytes(format_args!("{sort:?} memory in the last access"), &seen, &bytes[BLOCK..])?;
        rig.copy_now(whole, rig.holding(Sort::Device, &later)?)?;
        expect_bytes("a download after every access has ended", &rig.read(whole)?, &later)?;
    }
    rig.close()
}
