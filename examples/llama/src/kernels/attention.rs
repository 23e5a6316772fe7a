//! Rotary positions, the key-value cache, and grouped-query attention over it.

use super::{Kernels, blocks, packed, size, sizes, spec};
use crate::Config;
use gangway::DType::F32;
use gangway::{Context, GrowableTensor, KernelSpec, LaunchConfig, Param, Result, Stream, Tensor};
use gangway::{Value, args};

/// One layer's memory of a sequence. It takes device memory only as the sequence grows, and it
/// never moves, so one graph serves every length.
#[derive(Debug)]
pub(crate) struct Cache {
    /// `[capacity, 2 * kv_heads, head_dim]`. A position's row is its keys and then its values.
    rows: GrowableTensor,
    /// `[capacity, heads, kv_heads, head_dim]`, which a [`Config`] has checked.
    sizes: [usize; 4],
    rotary_gap: usize,
}

const SIZES: [&str; 5] = ["position", "capacity", "heads", "kv_heads", "head_dim"];

impl Cache {
    pub(crate) fn new(ctx: &Context, config: &Config, capacity: usize) -> Result<Self> {
        let &Config { layout, heads, kv_heads, head_dim, .. } = config;
        Ok(Self {
            rows: ctx.growable([capacity, 2 * kv_heads, head_dim], F32)?,
            sizes: [capacity, heads, kv_heads, head_dim],
            rotary_gap: layout.rotary_gap(head_dim),
        })
    }

    /// Gives memory to the rows up to `position`, inclusive. It does not wait for the device.
    pub(crate) fn grow_to(&self, position: usize) -> Result<()> {
        self.rows.commit(..=position)
    }
}

/// One thread for each pair of dimensions, which are `gap` apart. Values are not turned.
const ROTATE_AND_STORE: &str = r"
    gw_u32 pairs = head_dim / 2;
    GW_GLOBAL float* row = cache + (gw_u64)position * 2 * kv_heads * head_dim;
    GW_FOR_EACH(i, ((gw_u64)heads + 2 * (gw_u64)kv_heads) * pairs) {
      gw_u64 head = i / pairs, pair = i % pairs, a = gap == 1 ? 2 * pair : pair, b = a + gap;
      float angle = head < (gw_u64)heads + kv_heads ? position * frequencies[pair] : 0;
      float c = cosf(angle), s = sinf(angle);
      float xa = qkv[head * head_dim + a], xb = qkv[head * head_dim + b];
      GW_GLOBAL float* out = head < heads ? query + head * head_dim : row + (head - heads) * head_dim;
      out[a] = xa * c - xb * s;
      out[b] = xb * c + xa * s;
    }";

pub(super) fn rotate_and_store() -> KernelSpec {
    let written = [Param::write("query", F32), Param::read_write("cache", F32)];
    let read = [Param::read("qkv", F32), Param::read("frequencies", F32), size("gap")];
    KernelSpec::new("rotate_and_store", written.into_iter().chain(read).chain(SIZES.map(size)))
        .portable(ROTATE_AND_STORE)
        .host(|call| {
            let buffer = |name| call.buffer::<f32>(name);
            let (query, cache) = (buffer("query")?, buffer("cache")?);
            let (qkv, frequencies) = (buffer("qkv")?, buffer("frequencies")?);
            let [position, _, heads, kv_heads, head_dim] = sizes(call, SIZES)?;
            let ([gap], pairs) = (sizes(call, ["gap"])?, head_dim / 2);
            let store = |i: usize, x| match i.checked_sub(heads * head_dim) {
                Some(i) => cache.set(position * 2 * kv_heads * head_dim + i, x),
                None => query.set(i, x),
            };
            for (head, pair) in (0..(heads + 2 * kv_heads) * pairs).map(|i| (i / pairs, i % pairs))
            {
                let a = head * head_dim + if gap == 1 { 2 * pair } else { pair };
                let frequency = if head < heads + kv_heads { frequencies.get(pair) } else { 0.0 };
                let (s, c) = (position as f32 * frequency).sin_cos();
                let (xa, xb) = (qkv.get(a), qkv.get(a + gap));
                store(a, xa * c - xb * s);
                store(a + gap, xb * c + xa * s);
            }
            Ok(())
        })
}

/// One block for each head. `scores` is scratch, with a row for each.
const ATTEND: &str = r"
    GW_SHARED float shared[BLOCK];
    gw_u32 me = GW_THREAD_ID(0), head = GW_BLOCK_ID(0);
    gw_u64 length = (gw_u64)position + 1, stride = (gw_u64)2 * kv_heads * head_dim;
    gw_u64 own = (gw_u64)head * head_dim;
    GW_GLOBAL const float* keys = cache + (gw_u64)(head / (heads / kv_heads)) * head_dim;
    GW_GLOBAL const float* values = keys + stride / 2;
    GW_GLOBAL float* score = scores + (gw_u64)head * capacity;

    float most = -GW_INFINITY, total = 0;
    for (gw_u64 t = me; t < length; t += BLOCK) {
      GW_GLOBAL const FloatPack* q = (GW_GLOBAL const FloatPack*)(query + own);
      GW_GLOBAL const WeightPack* k = (GW_GLOBAL const WeightPack*)(keys + t * stride);
      float product = 0;
      #pragma unroll 4
      for (gw_u32 i = 0; i < head_dim / PACK; i++) product += dot_packs(k[i], q[i]);
      most = fmaxf(most, score[t] = product / sqrtf(head_dim));
    }
    most = gw_block_max(most);
    for (gw_u64 t = me; t < length; t += BLOCK) total += score[t] = expf(score[t] - most);
    // This is a barrier too, so every thread then sees the others' scores.
    total = gw_block_sum(total);

    // Teams of `head_dim` threads take turns at the positions.
    gw_u32 teams = BLOCK / head_dim, team = me / head_dim;
    float sum = 0;
    if (team < teams) {
      #pragma unroll 8
      for (gw_u64 t = team; t < length; t += teams)
        sum += score[t] * values[t * stride + me % head_dim];
    }
    shared[me] = sum;
    GW_BARRIER();
    if (team == 0) {
      for (gw_u32 other = 1; other < teams; other++) sum += shared[other * head_dim + me];
      out[own + me] = sum / total;
    }";

pub(super) fn attend() -> KernelSpec {
    let written = ["out", "scores"].map(|name| Param::write(name, F32));
    let read = ["query", "cache"].map(|name| packed(name, F32));
    spec::<f32>("attend", written.into_iter().chain(read).chain(SIZES.map(size)))
        .portable(ATTEND)
        .host(|call| {
            let buffer = |name| call.buffer::<f32>(name);
            let (out, scratch) = (buffer("out")?, buffer("scores")?);
            let (query, cache) = (buffer("query")?, buffer("cache")?);
            let [position, capacity, heads, kv_heads, head_dim] = sizes(call, SIZES)?;
            for head in 0..heads {
                let own = head * head_dim;
                let key = |t| (t * 2 * kv_heads + head / (heads / kv_heads)) * head_dim;
                let value = |t| key(t) + kv_heads * head_dim;
                let score = |t| {
                    let products =
                        (0..head_dim).map(|i| query.get(own + i) * cache.get(key(t) + i));
                    products.sum::<f32>() / (head_dim as f32).sqrt()
                };
                let mut scores: Vec<_> = (0..=position).map(score).collect();
                let most = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
                scores.iter_mut().for_each(|score| *score = (*score - most).exp());
                // Comparing the two bodies compares scratch too, so both leave the same in it.
                scores.iter().enumerate().for_each(|(t, &it)| scratch.set(head * capacity + t, it));
                let total: f32 = scores.iter().sum();
                for i in 0..head_dim {
                    let terms = (0..=position).map(|t| scores[t] * cache.get(value(t) + i));
                    out.set(own + i, terms.sum::<f32>() / total);
                }
            }
            Ok(())
        })
}

impl Kernels {
    /// Rotates the query and the key in `qkv`, stores the key and the value at `position`, and
    /// attends to the positions up to that one.
    ///
    /// # Safety
    ///
    /// Whenever this work is queued or replayed, `cache` has [grown](Cache::grow_to) to the value
    /// that `position` has then.
    pub(crate) unsafe fn attend(
        &self,
        s: &Stream,
        qkv: &Tensor,
        frequencies: &Tensor,
        cache: &Cache,
        position: Value,
    ) -> Result<Tensor> {
        let &Cache { ref rows, sizes: [capacity, heads, kv_heads, dim], rotary_gap: gap } = cache;
        let qkv = qkv.reshape([heads + 2 * kv_heads, dim])?;
        let (rows, frequencies) = (rows.tensor(), frequencies.reshape([dim / 2])?);

        let (query, pairs) = (s.empty([heads, dim], F32)?, qkv.len() / 2);
        let args =
            args![&query, rows, &qkv, &frequencies, gap, position, capacity, heads, kv_heads, dim];
        // SAFETY: the tensors have these sizes, a `gap` keeps each pair within its head, and the
        // caller has committed the row at `position`.
        unsafe { s.launch(&self.rotate_and_store, LaunchConfig::for_elements(pairs), args) }?;

        let (out, scores) = (s.empty([heads, dim], F32)?, s.empty([heads, capacity], F32)?);
        let args = args![&out, &scores, &query, rows, position, capacity, heads, kv_heads, dim];
        // SAFETY: the tensors have these sizes, and the body reads only the committed rows. A
        // `Config` has `kv_heads` divide `heads`, and a head be whole packs and at most a block.
        unsafe { s.launch(&self.attend, blocks(heads), args) }?;
        Ok(out)
    }
}
