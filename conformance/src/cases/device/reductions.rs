//! The prelude's reductions over a block.

use crate::cases::{Fixture, Outcome};
use crate::rig::kernels::{reads, writes};
use crate::rig::{Rig, Sort, expect_values, noise, words};
use gangway_core::kernel::{KernelSpec, LaunchConfig, Param};
use gangway_core::{DType, Element};

/// An expression of a thread's own value `i`, and its result for a block with these values.
type Reduction<T> = (&'static str, fn(&[i32]) -> T);

fn total(values: &[i32], term: fn(i32) -> i64) -> i64 {
    values.iter().copied().map(term).sum()
}

fn most(values: &[i32], term: fn(i32) -> i64) -> i64 {
    values.iter().copied().map(term).fold(i64::MIN, i64::max)
}

/// Floats hold small whole numbers, so that their sums are exact in any order. A maximum is of
/// negative values and a minimum of positive ones, so that a stray zero shows.
const NARROW: &[Reduction<i64>] = &[
    ("gw_block_sum((float)(i >> 20))", |all| total(all, |i| (i >> 20).into())),
    ("gw_block_max((float)((i >> 20) - 5000))", |all| most(all, |i| i64::from(i >> 20) - 5000)),
    // Every thread but the first gives a NaN, which is passed over.
    ("gw_block_min(me ? gw_f32_from_bits(0x7fc00000u) : 7.0f)", |_| 7),
    ("gw_block_sum(i)", |all| (total(all, i64::from) as i32).into()),
    ("gw_block_min((gw_u32)i)", |all| -most(all, |i| -i64::from(i.cast_unsigned()))),
    ("total_in_a_helper(i, gw_scratch)", |all| total(all, i64::from)),
];

const DOUBLES: &[Reduction<f64>] = &[
    ("gw_block_sum((double)i)", |all| total(all, i64::from) as f64),
    ("gw_block_max((double)i - 3e9)", |all| most(all, i64::from) as f64 - 3e9),
];

pub(super) fn prelude_reductions(fx: &Fixture) -> Outcome {
    // One thread, a short warp, whole and broken warps in three dimensions, and a large block.
    check(fx, NARROW, &[[1, 1, 1], [13, 1, 1], [5, 7, 3], [1024, 1, 1]])
}

pub(super) fn prelude_reductions_f64(fx: &Fixture) -> Outcome {
    check(fx, DOUBLES, &[[70, 1, 1]])
}

/// What each thread of each block of `threads` writes.
fn results<T: Element>(reductions: &[Reduction<T>], values: &[i32], threads: usize) -> Vec<T> {
    let of_block = |block| reductions.iter().map(|(_, reduce)| reduce(block)).collect::<Vec<_>>();
    values.chunks(threads).flat_map(|block| of_block(block).repeat(threads)).collect()
}

fn check<T: Element + PartialEq + std::fmt::Debug>(
    fx: &Fixture,
    reductions: &'static [Reduction<T>],
    shapes: &[[u32; 3]],
) -> Outcome {
    let mut body = format!(
        "gw_u32 me = (GW_THREAD_ID(2) * GW_BLOCK_SIZE(1) + GW_THREAD_ID(1)) * GW_BLOCK_SIZE(0);
         me += GW_THREAD_ID(0);
         gw_u32 id = GW_BLOCK_ID(0) * GW_BLOCK_SIZE(0) * GW_BLOCK_SIZE(1) * GW_BLOCK_SIZE(2) + me;
         gw_i32 i = x[id];
         out += id * {};\n",
        reductions.len()
    );
    body.extend(
        reductions.iter().enumerate().map(|(at, (text, _))| format!("out[{at}] = {text};\n")),
    );
    let params = [Param::write("out", T::DTYPE), Param::read("x", DType::I32)];
    let spec = KernelSpec::new("gw_test_reductions", params)
        .helpers(
            "GW_FUNCTION gw_i64 total_in_a_helper(gw_i64 x, GW_LOCAL gw_u64* gw_scratch) {
               return gw_block_sum(x);
             }",
        )
        .portable(body)
        .host(move |call| {
            let (out, x) = (call.buffer::<T>("out")?, call.buffer::<i32>("x")?);
            let threads = call.config().block.iter().product::<u32>() as usize;
            let count = call.config().grid[0] as usize * threads;
            let values: Vec<_> = (0..count).map(|index| x.get(index)).collect();
            let results = results(reductions, &values, threads);
            results.into_iter().enumerate().for_each(|(index, value)| out.set(index, value));
            Ok(())
        });
    let rig = Rig::open(fx)?;
    let (kernel, limits) = (rig.load(&spec)?, rig.limits());
    for shape in shapes {
        let mut threads_left = limits.max_block_threads;
        let block = [0, 1, 2].map(|d| {
            let threads = shape[d].min(limits.max_block[d]).min(threads_left);
            threads_left /= threads;
            threads
        });
        let (blocks, threads) = (limits.max_grid[0].min(2), block.iter().product::<u32>() as usize);
        let input = noise(threads, blocks as usize * threads * 4);
        let expected = results(reductions, &words(&input), threads);
        let (out, x) = (rig.device(size_of_val(&*expected))?, rig.holding(Sort::Device, &input)?);
        rig.run(kernel, LaunchConfig::new([blocks, 1, 1], block), &[writes(out), reads(x)])?;
        let what = format!("{} results for each thread of a block {block:?}", reductions.len());
        expect_values(what, &rig.read(out)?, &expected)?;
    }
    rig.close()
}
