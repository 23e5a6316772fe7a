//! Times a load beside candle's `from_mmaped_safetensors`, each in a fresh process.
//!
//! `load_time write PARENT` writes the checkpoint of `gangway bench`, and prints its folder.
//! `load_time cuda FOLDER` and `load_time cpu FOLDER` load a folder of safetensors files as `BF16`.
//!
//! The clock starts once candle's device exists. It stops when every tensor has been fetched and the
//! device synchronized. The first round fills the caches and compares the two sides' bytes.

use candle_core::safetensors::MmapedSafetensors;
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use gangway::{ByteSize, Checkpoint};
use gangway_workloads::Setup;
use safetensors::View;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs, thread};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const ROUNDS: usize = 5;
const SIDES: [&str; 2] = ["gangway", "candle"];

fn main() -> Result<()> {
    let args: Vec<_> = env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["write", parent] => {
            let setup = Setup::new(gangway::open("cuda")?, ByteSize::gib(1), parent.into())?;
            println!("{}", setup.checkpoint()?.folder().display());
            Ok(())
        }
        [device @ ("cpu" | "cuda"), folder] => compare(device, folder),
        ["side", side, device, folder, job] => run_side(side, device, folder, job == "check"),
        _ => Err("usage: load_time write PARENT | load_time (cpu | cuda) FOLDER".into()),
    }
}

fn compare(device: &str, folder: &str) -> Result<()> {
    let run = |side, job| -> Result<(f64, String)> {
        let mut command = Command::new(env::current_exe()?);
        let output =
            command.args(["side", side, device, folder, job]).stderr(Stdio::inherit()).output()?;
        let text = String::from_utf8(output.stdout)?;
        let report = text.split_once('\n').filter(|_| output.status.success());
        let (seconds, digests) = report.ok_or(format!("{side} failed: {}", output.status))?;
        Ok((seconds.parse()?, digests.to_owned()))
    };
    let checkpoint = Checkpoint::open(folder)?.convert_floats(gangway::DType::BF16)?;
    let (ours, theirs) = (run(SIDES[0], "check")?, run(SIDES[1], "check")?);
    if ours.1 != theirs.1 || ours.1.lines().count() != checkpoint.len() {
        return Err("the two sides loaded different bytes".into());
    }
    println!("{} tensors, {}, the same on both sides", checkpoint.len(), checkpoint.size());
    println!("first round: gangway {:.3} s, candle {:.3} s", ours.0, theirs.0);

    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (side, times) in SIDES.iter().zip(&mut times) {
            times.push(run(side, "time")?.0);
        }
    }
    for (side, times) in SIDES.iter().zip(&mut times) {
        times.sort_by(f64::total_cmp);
        let rate = checkpoint.size().get() as f64 / times[ROUNDS / 2] / 1e9;
        println!("{side}: median {:.3} s, {rate:.1} GB/s, of {times:.3?}", times[ROUNDS / 2]);
    }
    println!("speed: {:.2}x", times[1][ROUNDS / 2] / times[0][ROUNDS / 2]);
    Ok(())
}

/// Prints the seconds that one load takes, and then each tensor's digest if it is to `check`.
fn run_side(side: &str, device: &str, folder: &str, check: bool) -> Result<()> {
    let mut files = fs::read_dir(folder)?.map(|it| Ok(it?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|it| it.extension().is_some_and(|it| it == "safetensors"));
    // SAFETY: nothing changes the files during the benchmark.
    let listing = unsafe { MmapedSafetensors::multi(&files) }?;
    let mut names: Vec<_> = listing.tensors().into_iter().map(|(name, _)| name).collect();
    names.sort();
    drop(listing);
    let device = if device == "cuda" { Device::new_cuda(0)? } else { Device::Cpu };
    device.synchronize()?;

    let start = Instant::now();
    let builder = match side {
        "gangway" => gangway_candle::load(folder, DType::BF16, &device)?,
        // SAFETY: as above.
        _ => unsafe { VarBuilder::from_mmaped_safetensors(&files, DType::BF16, &device) }?,
    };
    let tensors = names.iter().map(|name| Ok(builder.get_unchecked(name)?));
    let tensors = tensors.collect::<Result<Vec<_>>>()?;
    device.synchronize()?;
    println!("{}", start.elapsed().as_secs_f64());

    if check {
        for batch in tensors.chunks(thread::available_parallelism()?.get()) {
            thread::scope(|scope| {
                let threads: Vec<_> = batch.iter().map(|it| scope.spawn(|| digest(it))).collect();
                threads.into_iter().for_each(|it| println!("{:x}", it.join().expect("a download")));
            });
        }
    }
    Ok(())
}

fn digest(tensor: &Tensor) -> u64 {
    let mut hasher = DefaultHasher::new();
    (tensor.dims(), View::data(tensor)).hash(&mut hasher);
    hasher.finish()
}
