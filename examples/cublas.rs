//! Multiplies matrices with cuBLAS inside a graph, and replaces an operand.
//!
//! Run it with `cargo run --release --example cublas --features cudarc`.

use cudarc::cublas::result as blas;
use cudarc::cublas::sys::{self, cublasComputeType_t, cublasGemmAlgo_t, cudaDataType};
use gangway::{Access, DType, ForeignResult, Stream, Tensor};
use std::error::Error;
use std::sync::{Arc, Mutex, PoisonError};

const N: usize = 512;

struct Handle(sys::cublasHandle_t);

// SAFETY: a cuBLAS handle may be used from any thread, one at a time.
unsafe impl Send for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this is its only owner.
        _ = unsafe { blas::destroy_handle(self.0) };
    }
}

struct Cublas {
    /// Made at the first call, when the device's context is current.
    handle: Arc<Mutex<Option<Handle>>>,
    /// cuBLAS would otherwise allocate its own, which a capture does not allow.
    workspace: Tensor,
}

impl Cublas {
    /// The product of two `N` by `N` matrices of `F32` or `BF16`. One function serves eager and
    /// captured runs.
    fn multiply(&self, stream: &Stream, a: &Tensor, b: &Tensor) -> gangway::Result<Tensor> {
        assert!(a.len() == N * N && b.len() == N * N && a.dtype() == b.dtype());
        let kind = match a.dtype() {
            DType::F32 => cudaDataType::CUDA_R_32F,
            DType::BF16 => cudaDataType::CUDA_R_16BF,
            other => return Err(gangway::Error::unsupported(format_args!("products of {other}"))),
        };
        let c = stream.empty([N, N], a.dtype())?;
        let handle = self.handle.clone();
        let gemm = move |call: &gangway::ForeignCall<'_>| -> ForeignResult {
            let raw_stream = call.raw_stream()?;
            let mut handle = handle.lock().unwrap_or_else(PoisonError::into_inner);
            let handle = match &mut *handle {
                Some(handle) => handle.0,
                none => none.insert(Handle(blas::create_handle()?)).0,
            };
            let [c, a, b, workspace] =
                [0, 1, 2, 3].map(|index| call.buffer(index)?.kernel_address());
            let workspace_len = call.buffer(3)?.size().get();
            let (n, plain) = (N as i32, sys::cublasOperation_t::CUBLAS_OP_N);
            // SAFETY: the handle is live and locked, and each pointer is to as much as is read or
            // written. cuBLAS is column-major, so the operands change places.
            unsafe {
                blas::set_stream(handle, raw_stream.as_ptr().cast())?;
                sys::cublasSetWorkspace_v2(handle, workspace?.as_ptr(), workspace_len).result()?;
                blas::gemm_ex(
                    handle,
                    plain,
                    plain,
                    n,
                    n,
                    n,
                    std::ptr::from_ref(&1.0_f32).cast(),
                    b?.as_ptr(),
                    kind,
                    n,
                    a?.as_ptr(),
                    kind,
                    n,
                    std::ptr::from_ref(&0.0_f32).cast(),
                    c?.as_ptr(),
                    kind,
                    n,
                    cublasComputeType_t::CUBLAS_COMPUTE_32F,
                    cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
                )?;
            }
            Ok(())
        };
        let (read, write) = (Access::Read, Access::Write);
        let uses = [(&c, write), (a, read), (b, read), (&self.workspace, write)];
        // SAFETY: the closure queues one product on the given stream, over the declared tensors.
        unsafe { stream.foreign_fully_committed("cublasGemmEx", &uses, gemm) }?;
        Ok(c)
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let ctx = gangway::open("cuda")?;
    // SAFETY: this only tries to load NVIDIA's library. cudarc would panic without it.
    if !unsafe { sys::is_culib_present() } {
        return Err("cuBLAS is not installed".into());
    }
    let stream = ctx.stream()?;
    let cublas = Cublas { handle: Arc::default(), workspace: ctx.empty([32 << 20], DType::U8)? };

    for dtype in [DType::F32, DType::BF16] {
        let matrix = |element: &dyn Fn(usize) -> f32| {
            stream.cast(&stream.upload([N, N], &Vec::from_iter((0..N * N).map(element)))?, dtype)
        };
        let random = || matrix(&|_| fastrand::f32() - 0.5);
        let (a, next, b) = (random()?, random()?, random()?);
        let identity = matrix(&|i| f32::from(i / N == i % N))?;
        if cublas.multiply(&stream, &a, &identity)?.to_bytes()? != a.to_bytes()? {
            return Err(format!("{dtype}: a matrix times the identity is another matrix").into());
        }

        let step = |s: &Stream, a: &Tensor| s.add(&cublas.multiply(s, a, &s.mul(&b, 2)?)?, 1);
        let (mut graph, result) = stream.graph().replaceable().capture(|s| step(s, &a))?;
        for (name, operand) in [("as captured", &a), ("replaced", &next)] {
            graph.replace_strict(&[(&a, operand)])?;
            graph.replay()?;
            if result.to_bytes()? != step(&stream, operand)?.to_bytes()? {
                return Err(format!("{dtype}, {name}: the graph differs from the eager run").into());
            }
            let how = graph.execution()?;
            println!("{dtype}, {name}: the {how:?} graph equals the eager run, bit for bit");
        }
    }
    Ok(())
}
