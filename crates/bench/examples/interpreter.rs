//! The simulator's checked interpreter against Oclgrind, on the same portable kernels and one core.
//!
//! ```sh
//! OCL_ICD_VENDORS=/usr/lib/oclgrind/liboclgrind-rt-icd.so \
//!     cargo run --release -p gangway-bench --example interpreter
//! ```
//!
//! Each time is the median of five launches, in the process's CPU time, after one that compiles.

use gangway::sim::{Bodies, Options, Simulator};
use gangway::{Context, DType, KernelSpec, LaunchConfig, Param, Result, args};
use std::time::Duration;

const SIDE: u32 = 256;
const LEN: usize = (SIDE * SIDE) as usize;
const ROUNDS: usize = 5;

/// Each reads `a` and `b` as square matrices of side `n`, and writes a part of `out`.
const KERNELS: [(&str, LaunchConfig, &str); 4] = [
    ("add", LaunchConfig::linear(SIDE, SIDE), "GW_FOR_EACH(i, n * n) out[i] = a[i] + b[i];"),
    (
        "matvec",
        LaunchConfig::linear(SIDE, 64),
        "gw_u32 row = GW_BLOCK_ID(0);
         float sum = 0;
         for (gw_u32 i = GW_THREAD_ID(0); i < n; i += GW_BLOCK_SIZE(0)) sum += a[row * n + i] * b[i];
         sum = gw_block_sum(sum);
         if (GW_THREAD_ID(0) == 0) out[row] = sum;",
    ),
    (
        "softmax",
        LaunchConfig::linear(SIDE, 64),
        "gw_u32 start = GW_BLOCK_ID(0) * n, me = GW_THREAD_ID(0), step = GW_BLOCK_SIZE(0);
         float most = -GW_INFINITY, total = 0;
         for (gw_u32 i = me; i < n; i += step) most = fmaxf(most, a[start + i]);
         most = gw_block_max(most);
         for (gw_u32 i = me; i < n; i += step) total += expf(a[start + i] - most);
         total = gw_block_sum(total);
         for (gw_u32 i = me; i < n; i += step) out[start + i] = expf(a[start + i] - most) / total;",
    ),
    (
        "tiled_product",
        LaunchConfig::new([2, 2, 1], [16, 16, 1]),
        "GW_SHARED float left[16][16];
         GW_SHARED float right[16][16];
         gw_u32 x = GW_THREAD_ID(0), y = GW_THREAD_ID(1);
         gw_u32 column = GW_BLOCK_ID(0) * 16 + x, row = GW_BLOCK_ID(1) * 16 + y;
         float sum = 0;
         for (gw_u32 tile = 0; tile < n; tile += 16) {
           left[y][x] = a[row * n + tile + x];
           right[y][x] = b[(tile + y) * n + column];
           GW_BARRIER();
           for (gw_u32 k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
           GW_BARRIER();
         }
         out[row * n + column] = sum;",
    ),
];

fn main() -> Result<()> {
    for check in ["OCLGRIND_DATA_RACES", "OCLGRIND_UNINITIALIZED", "OCLGRIND_NUM_THREADS"] {
        // SAFETY: the process has no other thread yet.
        unsafe { std::env::set_var(check, "1") };
    }
    let sim = Simulator::new(Options::new().bodies(Bodies::Real))?;
    let simulated = Context::new(sim.backend())?;
    let peer = match gangway::open("opencl") {
        Ok(peer) if peer.info().name.contains("Oclgrind") => Ok(peer),
        Ok(other) => Err(format!("the first OpenCL device is {}", other.info().name)),
        Err(error) => Err(error.to_string()),
    };
    let peer = peer.inspect_err(|why| eprintln!("Oclgrind is skipped: {why}")).ok();

    println!("| Kernel | Simulator | Thread-instructions a second | Oclgrind | Ratio |");
    println!("|---|--:|--:|--:|--:|");
    for (name, config, body) in KERNELS {
        let before = sim.kernel_stats().instructions;
        let (time, results) = measure(&simulated, name, config, body)?;
        let instructions = (sim.kernel_stats().instructions - before) / (ROUNDS as u64 + 1);
        let rate = instructions as f64 / time.as_secs_f64() / 1e6;
        print!("| `{name}` | {time:.2?} | {rate:.0} million ");
        let Some(peer) = &peer else {
            println!("| skipped | |");
            continue;
        };
        let (peers_time, expected) = measure(peer, name, config, body)?;
        let agrees = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-4 * b.abs();
        assert!(results.iter().zip(&expected).all(agrees), "the results of `{name}` differ");
        println!("| {peers_time:.2?} | {:.0}x |", peers_time.div_duration_f64(time));
    }
    Ok(())
}

/// The time of one launch, and its results.
fn measure(
    ctx: &Context,
    name: &str,
    config: LaunchConfig,
    body: &str,
) -> Result<(Duration, Vec<f32>)> {
    let inputs = ["a", "b"].map(|name| Param::read(name, DType::F32));
    let params =
        inputs.into_iter().chain([Param::write("out", DType::F32), Param::scalar("n", DType::U32)]);
    let (stream, kernel) =
        (ctx.stream()?, ctx.load_kernel(&KernelSpec::new(name, params).portable(body))?);
    let mut random = fastrand::Rng::with_seed(0);
    let mut matrix = || stream.upload([LEN], &Vec::from_iter((0..LEN).map(|_| random.f32())));
    let (a, b, out) = (matrix()?, matrix()?, stream.zeros([LEN], DType::F32)?);
    let mut times = Vec::new();
    for _ in 0..=ROUNDS {
        let start = cpu_time();
        // SAFETY: each kernel keeps within matrices of that side.
        unsafe { stream.launch(&kernel, config, args![&a, &b, &out, SIDE]) }?;
        stream.synchronize()?;
        times.push(cpu_time() - start);
    }
    times[1..].sort();
    Ok((times[1 + ROUNDS / 2], out.to_vec()?))
}

fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
