//! A stand-in for attention, as a kernel and in plain Rust.
//!
//! Each token has an entry of `width` words. A new entry is a hash of all the earlier ones of its
//! sequence, so a value that a swap or a sleep has damaged changes every later one.

use gangway::DType::{U32, U64};
use gangway::kernel::{KernelSpec, Param};

/// The tokens in one block of the cache.
pub(super) const BLOCK_TOKENS: usize = 4;

/// A row of the plan starts with the sequence's prompt and length, and then lists its blocks.
pub(super) const PLAN_HEADER: usize = 2;

/// The prompt of a slot that has no sequence.
pub(super) const IDLE: u32 = 0;

fn hash(weight: u32, prompt: u32, earlier: impl Iterator<Item = u32>) -> u32 {
    let sum = earlier.fold(prompt, |sum, word| sum.wrapping_mul(31).wrapping_add(word));
    let product = sum.wrapping_mul(weight);
    product ^ (product >> 15)
}

/// The entry that follows `entries`, which lie end to end.
pub(super) fn next_entry(weights: &[u32], prompt: u32, entries: &[u32]) -> Vec<u32> {
    let column = |at| entries.iter().copied().skip(at).step_by(weights.len());
    weights.iter().enumerate().map(|(at, &weight)| hash(weight, prompt, column(at))).collect()
}

/// Appends an entry to each sequence of the plan, and writes it to `out` too. It is given the whole
/// cache, and touches only the blocks that the plan lists.
pub(super) fn decode() -> KernelSpec {
    let buffers = [
        Param::write("out", U32),
        Param::read_write("cache", U32),
        Param::read("plan", U32),
        Param::read("weights", U32),
    ];
    let sizes = ["slots", "width", "plan_width"].map(|name| Param::scalar(name, U64));
    KernelSpec::new("decode", buffers.into_iter().chain(sizes))
        .portable(format!(
            "GW_FOR_EACH(i, slots * width) {{
               gw_u64 row = i / width * plan_width;
               gw_u32 sum = plan[row], length = plan[row + 1];
               out[i] = 0;
               if (sum == {IDLE}) continue;
               for (gw_u32 token = 0; token <= length; token++) {{
                 gw_u64 block = plan[row + {PLAN_HEADER} + token / {BLOCK_TOKENS}];
                 gw_u64 at = (block * {BLOCK_TOKENS} + token % {BLOCK_TOKENS}) * width + i % width;
                 if (token < length) {{
                   sum = sum * 31 + cache[at];
                 }} else {{
                   sum *= weights[i % width];
                   out[i] = cache[at] = sum ^ (sum >> 15);
                 }}
               }}
             }}"
        ))
        .host(|call| {
            let buffers = ["out", "cache", "plan", "weights"].map(|name| call.buffer::<u32>(name));
            let [out, cache, plan, weights] = buffers;
            let (out, cache, plan, weights) = (out?, cache?, plan?, weights?);
            let size = |name| call.scalar::<u64>(name).map(|size| size as usize);
            let (slots, width, plan_width) = (size("slots")?, size("width")?, size("plan_width")?);
            for i in 0..slots * width {
                let row = i / width * plan_width;
                let (prompt, length) = (plan.get(row), plan.get(row + 1) as usize);
                out.set(i, 0);
                if prompt == IDLE {
                    continue;
                }
                let at = |token| {
                    let block = plan.get(row + PLAN_HEADER + token / BLOCK_TOKENS) as usize;
                    (block * BLOCK_TOKENS + token % BLOCK_TOKENS) * width + i % width
                };
                let earlier = (0..length).map(|token| cache.get(at(token)));
                let word = hash(weights.get(i % width), prompt, earlier);
                cache.set(at(length), word);
                out.set(i, word);
            }
            Ok(())
        })
}
