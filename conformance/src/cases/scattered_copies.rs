//! The contract of block copies and pitched copies.

use super::{Case, Fixture, Outcome};
use crate::rig::{Plan, Rig, Sort, expect_bytes, noise};
use gangway_core::Capability::{BlockCopies, CoherentHostMemory, NativeGraphs, PitchedCopies};
use gangway_core::{
    BlockCopy, BlockMove, Command, PitchedCopy, PitchedRegion, Region, Result, Work,
};

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("blocks_between_any_memory", "A block copy moves the listed blocks and no others, between any sorts of memory, with its table in any.", blocks_between_any_memory).needs(&[BlockCopies]),
    Case::new("blocks_of_any_size", "Blocks can have any size and alignment, one can be read twice, and there can be none or thousands.", blocks_of_any_size).needs(&[BlockCopies]),
    Case::new("blocks_within_one_region", "A block copy can read and write different blocks of one region.", blocks_within_one_region).needs(&[BlockCopies]),
    Case::new("table_is_read_in_order", "A block copy's table can be written by earlier work on its stream.", table_is_read_in_order).needs(&[BlockCopies]),
    Case::new("other_blocks_are_free", "The host can write the blocks that a queued block copy does not list.", other_blocks_are_free).needs(&[BlockCopies, CoherentHostMemory]),
    Case::new("patch_blocks", "A patch gives a block copy other moves, more, fewer or none, and a queued launch keeps its own.", patch_blocks).needs(&[BlockCopies, NativeGraphs]),
    Case::new("rows_between_any_memory", "A pitched copy moves its rows and nothing between them, between any sorts of memory.", rows_between_any_memory).needs(&[PitchedCopies]),
    Case::new("rows_of_any_size", "Rows can have any length, alignment and pitch, and there can be one or thousands.", rows_of_any_size).needs(&[PitchedCopies]),
    Case::new("rows_interleave", "A pitched copy can move some columns of a matrix to others of the same matrix.", rows_interleave).needs(&[PitchedCopies]),
    Case::new("patch_rows", "A patch gives a pitched copy other ends and pitches, and a queued launch keeps its own.", patch_rows).needs(&[PitchedCopies, NativeGraphs]),
];

/// An allocation, with what it should hold.
struct Tracked {
    region: Region,
    bytes: Vec<u8>,
}

impl Tracked {
    fn new(rig: &Rig, sort: Sort, seed: usize, len: usize) -> Result<Self> {
        let bytes = noise(seed, len);
        Ok(Self { region: rig.holding(sort, &bytes)?, bytes })
    }

    /// All but the first `skipped` bytes.
    fn after(&self, skipped: usize) -> Region {
        self.region.part(skipped, self.region.len - skipped)
    }

    fn rows(&self, offset: usize, len: usize, pitch: usize) -> PitchedRegion {
        PitchedRegion { first_row: self.region.part(offset, len), pitch }
    }

    /// Notes that `pairs` are copied into it from an allocation that holds `source`.
    fn receive(&mut self, source: &[u8], pairs: impl Iterator<Item = (Region, Region)>) {
        for (to, from) in pairs {
            self.bytes[to.offset..to.end()].copy_from_slice(&source[from.offset..from.end()]);
        }
    }

    #[track_caller]
    fn expect(&self, rig: &Rig, what: impl std::fmt::Display) -> Outcome {
        expect_bytes(what, &rig.read(self.region)?, &self.bytes)
    }
}

fn moves(pairs: &[(u32, u32)]) -> Vec<BlockMove> {
    pairs.iter().map(|&(to, from)| BlockMove { to, from }).collect()
}

/// `count` moves among `blocks` blocks, to different ones and from any.
fn random_moves(count: usize, blocks: u32) -> Vec<BlockMove> {
    let (mut random, mut targets) = (fastrand::Rng::with_seed(1), Vec::from_iter(0..blocks));
    random.shuffle(&mut targets);
    targets[..count].iter().map(|&to| BlockMove { to, from: random.u32(..blocks) }).collect()
}

/// A table with room for `room` moves. Those after `moves` are valid, and not to be made.
fn table(rig: &Rig, sort: Sort, moves: &[BlockMove], room: usize) -> Result<Region> {
    let mut all = moves.to_vec();
    all.resize(room, BlockMove { to: 0, from: 1 });
    rig.holding(sort, bytemuck::cast_slice(&all))
}

fn run(rig: &Rig, command: Command<'_>) -> Result<()> {
    let stream = rig.stream()?;
    rig.submit(stream, command)?;
    rig.finish(stream)
}

/// `sorts` are those of the target, the source and the table, and `offsets` those of the first two.
fn check_blocks(
    rig: &Rig,
    sorts: [Sort; 3],
    offsets: [usize; 2],
    (len, blocks): (usize, usize),
    moves: &[BlockMove],
) -> Outcome {
    let mut to = Tracked::new(rig, sorts[0], 0, offsets[0] + len * blocks)?;
    let from = Tracked::new(rig, sorts[1], 1, offsets[1] + len * blocks)?;
    let table = table(rig, sorts[2], moves, moves.len() + 1)?;
    let copy = BlockCopy::new(to.after(offsets[0]), from.after(offsets[1]), len, moves, table);
    run(rig, Command::CopyBlocks(copy))?;
    to.receive(&from.bytes, copy.pairs());
    let count = moves.len();
    to.expect(rig, format_args!("{count} blocks of {len} bytes at {offsets:?}, in {sorts:?}"))?;
    from.expect(rig, "the source")
}

fn blocks_between_any_memory(fx: &Fixture) -> Outcome {
    let (rig, moves) = (Rig::open(fx)?, moves(&[(5, 0), (1, 4), (2, 5)]));
    for ((from, to), &table) in rig.pairs_of_sorts().zip(rig.sorts().iter().cycle()) {
        check_blocks(&rig, [to, from, table], [0, 0], (256, 6), &moves)?;
    }
    rig.close()
}

fn blocks_of_any_size(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let shapes = [
        ([0, 0], 1, 5),
        ([0, 0], 6, 5),
        ([4, 8], 100, 5),
        ([1, 0], 64, 5),
        ([0, 3], 64, 5),
        ([16, 32], 4096 + 2048 + 48, 3),
        ([0, 0], 1031, 3),
        ([0, 0], 64, 0),
        ([0, 0], 16, 2500),
        ([16, 0], 2 * 4096 - 48, 9),
    ];
    let ways =
        [[Sort::Device, Sort::Pinned, Sort::Pinned], [Sort::Pinned, Sort::Device, Sort::Device]];
    for ((offsets, len, count), sorts) in shapes.into_iter().zip(ways.into_iter().cycle()) {
        let blocks = count + 3;
        check_blocks(&rig, sorts, offsets, (len, blocks), &random_moves(count, blocks as u32))?;
    }
    rig.close()
}

fn blocks_within_one_region(fx: &Fixture) -> Outcome {
    let (rig, moves) = (Rig::open(fx)?, moves(&[(2, 1), (3, 1), (5, 4)]));
    for &sort in rig.sorts() {
        let (mut all, table) =
            (Tracked::new(&rig, sort, 0, 6 * 48)?, table(&rig, sort, &moves, 3)?);
        let copy = BlockCopy::new(all.region, all.region, 48, &moves, table);
        run(&rig, Command::CopyBlocks(copy))?;
        all.receive(&all.bytes.clone(), copy.pairs());
        all.expect(&rig, format_args!("{sort:?} memory"))?;
    }
    rig.close()
}

fn table_is_read_in_order(fx: &Fixture) -> Outcome {
    let (rig, moves) = (Rig::open(fx)?, moves(&[(3, 0), (1, 2)]));
    let mut to = Tracked::new(&rig, Sort::Device, 0, 256)?;
    let from = Tracked::new(&rig, Sort::Device, 1, 256)?;
    let (stale, fresh) =
        (table(&rig, Sort::Device, &[], 2)?, table(&rig, Sort::Pinned, &moves, 2)?);
    let (stream, copy) = (rig.stream()?, BlockCopy::new(to.region, from.region, 64, &moves, stale));
    rig.delay(stream)?;
    rig.copy(stream, stale, fresh)?;
    rig.submit(stream, Command::CopyBlocks(copy))?;
    rig.finish(stream)?;
    to.receive(&from.bytes, copy.pairs());
    to.expect(&rig, "the target")?;
    rig.close()
}

fn other_blocks_are_free(fx: &Fixture) -> Outcome {
    let (rig, moves) = (Rig::open(fx)?, moves(&[(0, 2), (2, 0)]));
    let mut to = Tracked::new(&rig, Sort::Pinned, 0, 3 * 64)?;
    let from = Tracked::new(&rig, Sort::Device, 1, 3 * 64)?;
    let table = table(&rig, Sort::Pinned, &moves, 2)?;
    let (stream, copy) = (rig.stream()?, BlockCopy::new(to.region, from.region, 64, &moves, table));
    rig.delay(stream)?;
    rig.submit(stream, Command::CopyBlocks(copy))?;
    rig.write(to.region.part(64, 64), &[7; 64])?;
    rig.finish(stream)?;
    to.bytes[64..128].fill(7);
    to.receive(&from.bytes, copy.pairs());
    to.expect(&rig, "the target")?;
    rig.close()
}

/// Launches a graph of one node with each of `commands` in turn, while the first still waits.
fn launch_each(rig: &Rig, commands: &[Command<'_>]) -> Result<()> {
    let (stream, mut plan) = (rig.stream()?, Plan::default());
    let node = plan.add(commands[0], &[]);
    let mut graph = rig.instantiate(&plan)?;
    rig.delay(stream)?;
    rig.launch(graph, stream)?;
    for &command in &commands[1..] {
        rig.patch(&mut graph, &mut plan, node, Work::Command(command))?;
        rig.launch(graph, stream)?;
    }
    rig.finish(stream)
}

fn patch_blocks(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let lists = [&[][..], &[(1, 3), (2, 0)], &[(7, 7), (3, 1), (6, 2), (5, 2)], &[], &[(4, 6)]];
    let lists = lists.map(moves);
    for (to, from) in [(Sort::Pinned, Sort::Device), (Sort::Device, Sort::Pinned)] {
        let (mut to, from) =
            (Tracked::new(&rig, to, 0, 8 * 80)?, Tracked::new(&rig, from, 1, 8 * 80)?);
        let mut commands = Vec::new();
        for list in &lists {
            let table = table(&rig, Sort::Device, list, 4)?;
            let copy = BlockCopy::new(to.region, from.region, 80, list, table);
            to.receive(&from.bytes, copy.pairs());
            commands.push(Command::CopyBlocks(copy));
        }
        launch_each(&rig, &commands)?;
        to.expect(&rig, "the target of five launches")?;
    }
    rig.close()
}

/// `sorts` and `layouts` are the target's and then the source's. A layout is an offset and a pitch.
fn check_rows(
    rig: &Rig,
    sorts: [Sort; 2],
    layouts: [(usize, usize); 2],
    (len, rows): (usize, usize),
) -> Outcome {
    // The last row ends its allocation, so there is no room for a whole last pitch.
    let end = |side: usize| -> Result<_> {
        let (offset, pitch) = layouts[side];
        let tracked = Tracked::new(rig, sorts[side], side, offset + pitch * (rows - 1) + len)?;
        Ok((tracked.rows(offset, len, pitch), tracked))
    };
    let ((to_rows, mut to), (from_rows, from)) = (end(0)?, end(1)?);
    let copy = PitchedCopy::new(to_rows, from_rows, rows);
    run(rig, Command::CopyPitched(copy))?;
    to.receive(&from.bytes, copy.pairs());
    to.expect(rig, format_args!("{rows} rows of {len} bytes at {layouts:?}, in {sorts:?}"))?;
    from.expect(rig, "the source")
}

fn rows_between_any_memory(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    for (from, to) in rig.pairs_of_sorts() {
        check_rows(&rig, [to, from], [(32, 160), (16, 256)], (96, 5))?;
    }
    rig.close()
}

fn rows_of_any_size(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let shapes = [
        ([(0, 1), (2, 7)], 1, 9),
        ([(2, 10), (0, 6)], 6, 9),
        ([(0, 33), (0, 48)], 32, 4),
        ([(3, 1100), (1, 1031)], 1031, 3),
        ([(0, 8192), (16, 6400)], 4096 + 2048 + 48, 2),
        ([(0, 4096), (16, 4112)], 4096, 2),
        ([(0, 128), (0, 128)], 128, 3),
        ([(5, 70), (0, 70)], 70, 1),
        ([(0, 4), (8, 12)], 4, 1500),
    ];
    for (layouts, len, rows) in shapes {
        for sorts in [[Sort::Device, Sort::Pinned], [Sort::Pinned, Sort::Device], [Sort::Device; 2]]
        {
            check_rows(&rig, sorts, layouts, (len, rows))?;
        }
    }
    rig.close()
}

fn rows_interleave(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    for &sort in rig.sorts() {
        let mut all = Tracked::new(&rig, sort, 0, 5 * 200)?;
        let copy = PitchedCopy::new(all.rows(80, 80, 200), all.rows(0, 80, 200), 5);
        run(&rig, Command::CopyPitched(copy))?;
        all.receive(&all.bytes.clone(), copy.pairs());
        all.expect(&rig, format_args!("{sort:?} memory"))?;
    }
    rig.close()
}

fn patch_rows(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    for (to, from) in [(Sort::Pinned, Sort::Device), (Sort::Device, Sort::Pinned)] {
        let (mut to, mut commands) = (Tracked::new(&rig, to, 0, 1500)?, Vec::new());
        for (seed, (offset, pitch)) in (1..).zip([(0, 128), (512, 96), (901, 131)]) {
            let from = Tracked::new(&rig, from, seed, 1000)?;
            let copy =
                PitchedCopy::new(to.rows(offset, 64, pitch), from.rows(16, 64, 2 * pitch), 4);
            to.receive(&from.bytes, copy.pairs());
            commands.push(Command::CopyPitched(copy));
        }
        launch_each(&rig, &commands)?;
        to.expect(&rig, "the target of three launches")?;
    }
    rig.close()
}
