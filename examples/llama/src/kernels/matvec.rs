//! A matrix times a vector, which is nearly all of a step's memory traffic.

use super::{BLOCK, Kernels, Weight, blocks, packed, rows_and_columns, size, sizes};
use gangway::{DType, Kernel, KernelSpec, Param, Result, Stream, Tensor, args};

/// So many neighbouring threads share a row, and so read one stretch of memory together.
const LANES: usize = 32;

/// What becomes of a row's product. Adding it saves a kernel for each residual connection.
#[derive(Clone, Copy)]
pub(super) enum Store {
    Assign,
    Add,
}

const BODY: &str = r"
    // A thread asks for DEPTH packs before it needs the first, which hides the memory's latency.
    enum { DEPTH = 4 };
    GW_SHARED float sums[BLOCK];
    gw_u32 me = GW_THREAD_ID(0), lane = me % LANES, packs = columns / PACK;
    gw_u64 row = GW_GLOBAL_ID(0) / LANES;

    float sum = 0;
    if (row < rows) {
      GW_GLOBAL const WeightPack* w_packs = (GW_GLOBAL const WeightPack*)matrix + row * packs;
      GW_GLOBAL const FloatPack* x_packs = (GW_GLOBAL const FloatPack*)x;
      for (gw_u32 first = lane; first < packs; first += DEPTH * LANES) {
        WeightPack w[DEPTH];
        #pragma unroll
        for (int i = 0; i < DEPTH; i++)
          if (first + i * LANES < packs) w[i] = w_packs[first + i * LANES];
        #pragma unroll
        for (int i = 0; i < DEPTH; i++)
          if (first + i * LANES < packs) sum += dot_packs(w[i], x_packs[first + i * LANES]);
      }
    }
    // A block holds several rows, so `gw_block_sum` would add too much.
    sums[me] = sum;
    GW_BARRIER();
    if (lane == 0 && row < rows) {
      for (int i = 1; i < LANES; i++) sum += sums[me + i];
      out[row] STORE sum;
    }";

pub(super) fn spec<W: Weight>(store: Store) -> KernelSpec {
    let (name, out, operator) = match store {
        Store::Assign => ("matvec", Param::write("out", DType::F32), "="),
        Store::Add => ("add_matvec", Param::read_write("out", DType::F32), "+="),
    };
    let (matrix, x) = (packed("matrix", W::DTYPE), packed("x", DType::F32));
    super::spec::<W>(name, [out, matrix, x, size("rows"), size("columns")])
        .helpers(&format!("#define LANES {LANES}\n#define STORE {operator}"))
        .portable(BODY)
        .host(move |call| {
            let (out, x) = (call.buffer::<f32>("out")?, call.buffer::<f32>("x")?);
            let matrix = call.buffer::<W>("matrix")?;
            let [rows, columns] = sizes(call, ["rows", "columns"])?;
            let x: Vec<_> = (0..columns).map(|i| x.get(i)).collect();
            for row in 0..rows {
                let weights = (row * columns..).map(|i| matrix.get(i).into());
                let sum: f32 = x.iter().zip(weights).map(|(x, weight): (_, f32)| x * weight).sum();
                match store {
                    Store::Assign => out.set(row, sum),
                    Store::Add => out.set(row, out.get(row) + sum),
                }
            }
            Ok(())
        })
}

impl Kernels {
    pub(crate) fn matvec(&self, s: &Stream, matrix: &Tensor, x: &Tensor) -> Result<Tensor> {
        let out = s.empty([rows_and_columns(matrix)?.0], DType::F32)?;
        launch(s, &self.matvec, &out, matrix, x)?;
        Ok(out)
    }

    /// Adds the product to `out`.
    pub(crate) fn add_matvec(
        &self,
        s: &Stream,
        out: &Tensor,
        matrix: &Tensor,
        x: &Tensor,
    ) -> Result<()> {
        launch(s, &self.add_matvec, out, matrix, x)
    }
}

fn launch(s: &Stream, kernel: &Kernel, out: &Tensor, matrix: &Tensor, x: &Tensor) -> Result<()> {
    let (rows, columns) = rows_and_columns(matrix)?;
    let (out, x) = (out.reshape([rows])?, x.reshape([columns])?);
    let config = blocks(rows.div_ceil(BLOCK / LANES));
    // SAFETY: the body keeps below `rows` and `columns`, which are the tensors' extents.
    unsafe { s.launch(kernel, config, args![&out, matrix, &x, rows, columns]) }
}
