//! Rotary positions, the key-value cache, and grouped-query attention over it.

use super::{Kernels, blocks, packed, size, sizes, spec};
use crate::Config;
use gangway::DType::F32;
use gangway::{KernelSpec, LaunchConfig, Param, Result, Stream, Tensor, Value, args};

/// One layer's memory of a sequence.
#[derive(Debug)]
pub(crate) struct Cache {
    /// `[capacity, kv_heads, head_dim]`, as `values` is.
    keys: Tensor,
    values: Tensor,
    /// `[capacity, head_dim / 2, 2]`: the cosine and sine of each angle. All layers share it.
    turns: Tensor,
    /// `[capacity, heads, kv_heads, head_dim]`, which a [`Config`] has checked.
    sizes: [usize; 4],
}

const SIZES: [&str; 5] = ["position", "capacity", "heads", "kv_heads", "head_dim"];

impl Cache {
    pub(crate) fn for_each_layer(
        s: &Stream,
        config: &Config,
        capacity: usize,
    ) -> Result<Vec<Self>> {
        let &Config { layers, heads, kv_heads, head_dim, ref rope_frequencies, .. } = config;
        let rows = || s.empty([capacity, kv_heads, head_dim], F32);
        // The device tensors are allocated first, so that a length that is too large is refused for
        // want of device memory.
        let rows = (0..layers).map(|_| Ok((rows()?, rows()?))).collect::<Result<Vec<_>>>()?;

        let angles =
            (0..capacity).flat_map(|at| rope_frequencies.iter().map(move |f| at as f32 * f));
        let turns: Vec<_> = angles.flat_map(|angle| [angle.cos(), angle.sin()]).collect();
        let turns = s.upload([capacity, head_dim / 2, 2], &turns)?;
        let sizes = [capacity, heads, kv_heads, head_dim];
        let cache = |(keys, values)| Self { keys, values, turns: turns.clone(), sizes };
        Ok(rows.into_iter().map(cache).collect())
    }
}

const ROTATE_AND_STORE: &str = r"
    gw_u32 pairs = head_dim / 2;
    gw_u64 row = (gw_u64)position * kv_heads * head_dim;
    if (position < capacity) GW_FOR_EACH(i, (gw_u64)heads * pairs) {
      gw_u64 head = i / pairs, pair = i % pairs, a = head * head_dim + pair, b = a + pairs;
      gw_u64 turn = (gw_u64)position * head_dim + 2 * pair;
      float c = turns[turn], s = turns[turn + 1], qa = query[a], qb = query[b];
      query[a] = qa * c - qb * s;
      query[b] = qb * c + qa * s;
      if (head < kv_heads) {
        float ka = key[a], kb = key[b], va = value[a], vb = value[b];
        keys[row + a] = ka * c - kb * s;
        keys[row + b] = kb * c + ka * s;
        values[row + a] = va;
        values[row + b] = vb;
      }
    }";

pub(super) fn rotate_and_store() -> KernelSpec {
    let written = ["query", "keys", "values"].map(|name| Param::read_write(name, F32));
    let read = ["key", "value", "turns"].map(|name| Param::read(name, F32));
    KernelSpec::new("rotate_and_store", written.into_iter().chain(read).chain(SIZES.map(size)))
        .portable(ROTATE_AND_STORE)
        .host(|call| {
            let buffer = |name| call.buffer::<f32>(name);
            let (query, keys, values) = (buffer("query")?, buffer("keys")?, buffer("values")?);
            let (key, value, turns) = (buffer("key")?, buffer("value")?, buffer("turns")?);
            let [position, _, heads, kv_heads, head_dim] = sizes(call, SIZES)?;
            let (pairs, row) = (head_dim / 2, position * kv_heads * head_dim);
            for (head, pair) in (0..heads * pairs).map(|i| (i / pairs, i % pairs)) {
                let (a, turn) = (head * head_dim + pair, position * head_dim + 2 * pair);
                let (b, c, s) = (a + pairs, turns.get(turn), turns.get(turn + 1));
                let rotate = |xa: f32, xb: f32| [(a, xa * c - xb * s), (b, xb * c + xa * s)];
                for (i, x) in rotate(query.get(a), query.get(b)) {
                    query.set(i, x);
                }
                if head < kv_heads {
                    for (i, x) in rotate(key.get(a), key.get(b)) {
                        keys.set(row + i, x);
                        values.set(row + i, value.get(i));
                    }
                }
            }
            Ok(())
        })
}

/// One block for each head. `scores` is scratch, with a row for each.
const ATTEND: &str = r"
    GW_SHARED float shared[BLOCK];
    gw_u32 me = GW_THREAD_ID(0), head = GW_BLOCK_ID(0);
    gw_u64 length = position < capacity ? position + 1 : 0, stride = (gw_u64)kv_heads * head_dim;
    gw_u64 own = (gw_u64)head * head_dim, kv = (gw_u64)(head / (heads / kv_heads)) * head_dim;
    GW_GLOBAL float* score = scores + (gw_u64)head * capacity;

    float most = -GW_INFINITY, total = 0;
    for (gw_u64 t = me; t < length; t += BLOCK) {
      GW_GLOBAL const FloatPack* q = (GW_GLOBAL const FloatPack*)(query + own);
      GW_GLOBAL const WeightPack* k = (GW_GLOBAL const WeightPack*)(keys + t * stride + kv);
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
        sum += score[t] * values[t * stride + kv + me % head_dim];
    }
    shared[me] = sum;
    GW_BARRIER();
    if (team == 0) {
      for (gw_u32 other = 1; other < teams; other++) sum += shared[other * head_dim + me];
      out[own + me] = sum / total;
    }";

pub(super) fn attend() -> KernelSpec {
    let written = ["out", "scores"].map(|name| Param::write(name, F32));
    let read = ["query", "keys", "values"].map(|name| packed(name, F32));
    spec::<f32>("attend", written.into_iter().chain(read).chain(SIZES.map(size)))
        .portable(ATTEND)
        .host(|call| {
            let buffer = |name| call.buffer::<f32>(name);
            let (out, scratch, query) = (buffer("out")?, buffer("scores")?, buffer("query")?);
            let (keys, values) = (buffer("keys")?, buffer("values")?);
            let [position, capacity, heads, kv_heads, head_dim] = sizes(call, SIZES)?;
            for head in 0..heads {
                let own = head * head_dim;
                let row = |t| (t * kv_heads + head / (heads / kv_heads)) * head_dim;
                let score = |t| {
                    let products = (0..head_dim).map(|i| query.get(own + i) * keys.get(row(t) + i));
                    products.sum::<f32>() / (head_dim as f32).sqrt()
                };
                let mut scores: Vec<_> = (0..=position).map(score).collect();
                let most = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
                scores.iter_mut().for_each(|score| *score = (*score - most).exp());
                // Comparing the two bodies compares scratch too, so both leave the same in it.
                scores.iter().enumerate().for_each(|(t, &it)| scratch.set(head * capacity + t, it));
                let total: f32 = scores.iter().sum();
                for i in 0..head_dim {
                    let terms = (0..=position).map(|t| scores[t] * values.get(row(t) + i));
                    out.set(own + i, terms.sum::<f32>() / total);
                }
            }
            Ok(())
        })
}

impl Kernels {
    /// Rotates `query` in place, and stores the rotated `key` and the `value` at `position`.
    pub(crate) fn rotate_and_store(
        &self,
        s: &Stream,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        cache: &Cache,
        position: Value,
    ) -> Result<()> {
        let &Cache { ref keys, ref values, ref turns, sizes: [capacity, heads, kv_heads, dim] } =
            cache;
        let query = query.reshape([heads, dim])?;
        let (key, value) = (key.reshape([kv_heads, dim])?, value.reshape([kv_heads, dim])?);
        let args = args![
            &query, keys, values, &key, &value, turns, position, capacity, heads, kv_heads, dim
        ];
        // SAFETY: the tensors have these sizes, and the body does nothing beyond `capacity`.
        unsafe {
            s.launch(&self.rotate_and_store, LaunchConfig::for_elements(query.len() / 2), args)
        }
    }

    /// Attends to the positions up to `position`, inclusive.
    pub(crate) fn attend(
        &self,
        s: &Stream,
        query: &Tensor,
        cache: &Cache,
        position: Value,
    ) -> Result<Tensor> {
        let &Cache { ref keys, ref values, sizes: [capacity, heads, kv_heads, dim], .. } = cache;
        let query = query.reshape([heads, dim])?;
        let (out, scores) = (s.empty([heads, dim], F32)?, s.empty([heads, capacity], F32)?);
        let args =
            args![&out, &scores, &query, keys, values, position, capacity, heads, kv_heads, dim];
        // SAFETY: the tensors have these sizes, and the body reads no row beyond `capacity`. A
        // `Config` has `kv_heads` divide `heads`, and a head be whole packs and at most a block.
        unsafe { s.launch(&self.attend, blocks(heads), args) }?;
        Ok(out)
    }
}
