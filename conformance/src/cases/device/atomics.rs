//! The prelude's atomics, with every thread of several blocks contending for each cell.

use crate::cases::{Fixture, Outcome};
use crate::rig::kernels::{reads, writes};
use crate::rig::{Rig, Sort, expect_values, noise, words};
use gangway_core::kernel::{KernelSpec, LaunchConfig, Param};
use gangway_core::{Access, Arg, DType};

/// A cell's first bits, what each thread does to it, and the same on the host. The thread's own
/// value is `u`, `i` and `f` in the three types, and `U`, `I` and `F` point at the cell.
type Cell = (u32, &'static str, fn(u32, u32) -> u32);

/// A small whole number, so that sums are exact in any order.
fn float_of(value: u32) -> f32 {
    (value.cast_signed() >> 24) as f32
}

fn on_floats(cell: u32, value: u32, combine: fn(f32, f32) -> f32) -> u32 {
    combine(f32::from_bits(cell), float_of(value)).to_bits()
}

const NAN: u32 = 0x7fc0_0000;

/// No result depends on the order of the threads.
const CELLS: &[Cell] = &[
    (7, "gw_atomic_add(U, u)", u32::wrapping_add),
    (7, "gw_atomic_add(I, -3)", |cell, _| cell.wrapping_sub(3)),
    (u32::MAX, "gw_atomic_min(U, u)", u32::min),
    (0, "gw_atomic_max(U, u)", u32::max),
    (0, "gw_atomic_min(I, i)", |a, b| a.cast_signed().min(b.cast_signed()).cast_unsigned()),
    (1 << 31, "gw_atomic_max(I, i)", |a, b| a.cast_signed().max(b.cast_signed()).cast_unsigned()),
    (!1, "gw_atomic_and(U, u | 0xffff00ffu)", |cell, value| cell & (value | 0xffff_00ff)),
    (1, "gw_atomic_or(I, i & 0xff00)", |cell, value| cell | (value & 0xff00)),
    (5, "gw_atomic_xor(U, u)", |cell, value| cell ^ value),
    (0x3f00_0000, "gw_atomic_add(F, f)", |cell, value| on_floats(cell, value, |a, b| a + b)),
    (NAN, "gw_atomic_max(F, f - 200)", |cell, value| {
        on_floats(cell, value, |a, b| a.max(b - 200.0))
    }),
    (NAN, "gw_atomic_min(F, f)", |cell, value| on_floats(cell, value, f32::min)),
    (
        3,
        "for (gw_u32 guess = 0, seen; (seen = gw_atomic_cas(U, guess, guess * 3)) != guess;) guess = seen",
        |cell, _| cell.wrapping_mul(3),
    ),
    // Whatever a thread takes out it adds back, so a wrong returned value shows in the total.
    (9, "gw_atomic_add(U, gw_atomic_exchange(U, 0) + u)", u32::wrapping_add),
    (0, "gw_atomic_add(F, gw_atomic_exchange(F, 0) + f)", |cell, value| {
        on_floats(cell, value, |a, b| a + b)
    }),
    // Each thread draws a ticket from the low half, and adds it to the high half.
    (0, "gw_atomic_add(U, gw_atomic_add(U, 1) << 16)", |cell, _| {
        (cell + 1).wrapping_add(cell << 16)
    }),
    // One thread alone finds the first value.
    (0, "if (gw_atomic_max(F, 1) == 0) gw_atomic_add(F, 2)", |_, _| 3_f32.to_bits()),
];

/// The cells once a thread has come for each of `values`.
fn cells_after(values: &[u32]) -> impl Iterator<Item = u32> {
    CELLS.iter().map(|&(first, _, apply)| values.iter().copied().fold(first, apply))
}

fn statements(cells: &str, space: &str) -> String {
    let statement = |(index, (_, text, _)): (usize, &Cell)| {
        format!(
            "{{ {space} gw_u32* U = {cells} + {index}; {space} gw_i32* I = ({space} gw_i32*)U;
                {space} float* F = ({space} float*)U; {text}; }}\n"
        )
    };
    CELLS.iter().enumerate().map(statement).collect()
}

pub(super) fn prelude_atomics(fx: &Fixture) -> Outcome {
    let count = CELLS.len();
    let firsts: String = (CELLS.iter().enumerate())
        .map(|(index, (first, ..))| format!("tile[{index}] = {first}u; "))
        .collect();
    let body = format!(
        "GW_SHARED gw_u32 tile[{count}];
         gw_u32 u = x[GW_GLOBAL_ID(0)];
         gw_i32 i = (gw_i32)u;
         float f = (float)(i >> 24);
         if (GW_THREAD_ID(0) == 0) {{ {firsts} }}
         GW_BARRIER();
         {}{}
         GW_BARRIER();
         if (GW_THREAD_ID(0) == 0)
           for (int k = 0; k < {count}; k++) tiles[GW_BLOCK_ID(0) * {count} + k] = tile[k];",
        statements("cells", "GW_GLOBAL"),
        statements("tile", "GW_LOCAL"),
    );
    let buffers = [Param::read_write("cells", DType::U32), Param::write("tiles", DType::U32)];
    let params = buffers.into_iter().chain([Param::read("x", DType::U32)]);
    let spec = KernelSpec::new("gw_test_atomics", params).portable(body).host(|call| {
        let buffer = |name| call.buffer::<u32>(name);
        let (cells, tiles, x) = (buffer("cells")?, buffer("tiles")?, buffer("x")?);
        let (blocks, threads) = (call.config().grid[0] as usize, call.config().block[0] as usize);
        let values: Vec<_> = (0..blocks * threads).map(|index| x.get(index)).collect();
        cells_after(&values).enumerate().for_each(|(index, cell)| cells.set(index, cell));
        let each_block = values.chunks(threads).flat_map(cells_after);
        each_block.enumerate().for_each(|(index, cell)| tiles.set(index, cell));
        Ok(())
    });
    let rig = Rig::open(fx)?;
    let (kernel, blocks, threads) =
        (rig.load(&spec)?, rig.limits().max_grid[0].min(4), rig.threads(96));
    let input = noise(1, (blocks * threads * 4) as usize);
    let firsts: Vec<_> = cells_after(&[]).collect();
    let cells = rig.holding(Sort::Device, bytemuck::cast_slice(&firsts))?;
    let (tiles, x) = (rig.device(cells.len * blocks as usize)?, rig.holding(Sort::Device, &input)?);
    let args = [Arg::Buffer { region: cells, access: Access::ReadWrite }, writes(tiles), reads(x)];
    rig.run(kernel, LaunchConfig::linear(blocks, threads), &args)?;

    let values: Vec<u32> = words(&input);
    let expected: Vec<_> = cells_after(&values).collect();
    expect_values("the cells in a buffer", &rig.read(cells)?, &expected)?;
    let expected: Vec<_> = values.chunks(threads as usize).flat_map(cells_after).collect();
    expect_values(format_args!("each block's {count} shared cells"), &rig.read(tiles)?, &expected)?;
    rig.close()
}
