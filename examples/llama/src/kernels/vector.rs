//! The kernels that make one pass over a vector.

use super::{Kernels, Weight, blocks, rows_and_columns, size, sizes, spec};
use gangway::DType::{F32, U32};
use gangway::{KernelSpec, LaunchConfig, Param, Result, Stream, Tensor, args};

pub(super) fn embed<W: Weight>() -> KernelSpec {
    let (table, token) = (Param::read("table", W::DTYPE), Param::read("token", U32));
    spec::<W>("embed", [Param::write("out", F32), table, token, size("rows"), size("n")])
        .portable(
            "gw_u64 row = token[0];
            if (row < rows) GW_FOR_EACH(i, n) out[i] = widen(table[row * n + i]);",
        )
        .host(|call| {
            let (out, table) = (call.buffer::<f32>("out")?, call.buffer::<W>("table")?);
            let (row, [n]) = (call.buffer::<u32>("token")?.get(0) as usize, sizes(call, ["n"])?);
            (0..n).for_each(|i| out.set(i, table.get(row * n + i).into()));
            Ok(())
        })
}

pub(super) fn rms_norm() -> KernelSpec {
    let (gain, x) = (Param::read("gain", F32), Param::read("x", F32));
    let params = [Param::write("out", F32), gain, x, Param::scalar("epsilon", F32), size("n")];
    KernelSpec::new("rms_norm", params)
        .portable(
            "float squares = 0;
            GW_FOR_EACH(i, n) squares += x[i] * x[i];
            float scale = rsqrtf(gw_block_sum(squares) / n + epsilon);
            GW_FOR_EACH(i, n) out[i] = gain[i] * (x[i] * scale);",
        )
        .host(|call| {
            let (out, x) = (call.buffer::<f32>("out")?, call.buffer::<f32>("x")?);
            let (gain, [n]) = (call.buffer::<f32>("gain")?, sizes(call, ["n"])?);
            let squares: f32 = (0..n).map(|i| x.get(i) * x.get(i)).sum();
            let scale = (squares / n as f32 + call.scalar::<f32>("epsilon")?).sqrt().recip();
            (0..n).for_each(|i| out.set(i, gain.get(i) * (x.get(i) * scale)));
            Ok(())
        })
}

pub(super) fn swiglu() -> KernelSpec {
    KernelSpec::new("swiglu", [Param::write("out", F32), Param::read("x", F32), size("n")])
        .portable("GW_FOR_EACH(i, n) out[i] = x[i] / (1 + expf(-x[i])) * x[n + i];")
        .host(|call| {
            let (out, x) = (call.buffer::<f32>("out")?, call.buffer::<f32>("x")?);
            let [n] = sizes(call, ["n"])?;
            (0..n).for_each(|i| out.set(i, x.get(i) / (1.0 + (-x.get(i)).exp()) * x.get(n + i)));
            Ok(())
        })
}

pub(super) fn argmax() -> KernelSpec {
    spec::<f32>("argmax", [Param::write("out", U32), Param::read("x", F32), size("n")])
        .portable(
            "float own = -GW_INFINITY;
            gw_u32 index = 0;
            #pragma unroll 16
            for (gw_u64 i = GW_THREAD_ID(0); i < n; i += BLOCK)
              if (x[i] > own) own = x[i], index = i;
            float best = gw_block_max(own);
            index = gw_block_min(own < best ? n : index);
            if (GW_THREAD_ID(0) == 0) out[0] = index;",
        )
        .host(|call| {
            let (x, [n]) = (call.buffer::<f32>("x")?, sizes(call, ["n"])?);
            let better =
                |best: (usize, f32), i| if x.get(i) > best.1 { (i, x.get(i)) } else { best };
            let (index, _) = (0..n).fold((0, f32::NEG_INFINITY), better);
            call.buffer::<u32>("out")?.set(0, index as u32);
            Ok(())
        })
}

impl Kernels {
    /// The row of `table` that `token` names.
    pub(crate) fn embed(&self, s: &Stream, table: &Tensor, token: &Tensor) -> Result<Tensor> {
        let (rows, n) = rows_and_columns(table)?;
        let (out, token) = (s.empty([n], F32)?, token.reshape([1])?);
        let config = LaunchConfig::for_elements(n);
        // SAFETY: the body keeps below `rows` and `n`, which are the tensors' extents.
        unsafe { s.launch(&self.embed, config, args![&out, table, &token, rows, n]) }?;
        Ok(out)
    }

    pub(crate) fn rms_norm(
        &self,
        s: &Stream,
        gain: &Tensor,
        x: &Tensor,
        epsilon: f32,
    ) -> Result<Tensor> {
        let n = x.len();
        let (out, gain) = (s.empty([n], F32)?, gain.reshape([n])?);
        // SAFETY: the body keeps below `n`, which is every tensor's length.
        unsafe { s.launch(&self.rms_norm, blocks(1), args![&out, &gain, x, epsilon, n]) }?;
        Ok(out)
    }

    /// The first half of `x` gates the second.
    pub(crate) fn swiglu(&self, s: &Stream, x: &Tensor) -> Result<Tensor> {
        let n = x.len() / 2;
        let (out, x) = (s.empty([n], F32)?, x.reshape([2, n])?);
        // SAFETY: the body writes `n` elements and reads twice as many, as the tensors have.
        unsafe { s.launch(&self.swiglu, LaunchConfig::for_elements(n), args![&out, &x, n]) }?;
        Ok(out)
    }

    /// Writes the index of the first of the largest elements to `out`.
    pub(crate) fn argmax(&self, s: &Stream, out: &Tensor, x: &Tensor) -> Result<()> {
        let out = out.reshape([1])?;
        // SAFETY: the body reads below the length of `x`, and writes one element.
        unsafe { s.launch(&self.argmax, blocks(1), args![&out, x, x.len()]) }
    }
}
