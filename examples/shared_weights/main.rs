//! Keeps a model on the device while its worker is killed and started again. Each worker imports
//! the weights with no copy, and prints how long that took and how much device memory it cost.

mod channel;
#[cfg(test)]
mod tests;

use channel::Process;
use clap::Parser;
use gangway::{
    Access, ByteSize, Checkpoint, Context, DeviceName, Error, ErrorKind, Loader, Parameters,
    Result, Saver, Tensor,
};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Instant;

/// Loads a model once, and restarts a worker against it.
#[derive(Parser)]
struct Options {
    /// sim, cuda or plugin:PATH
    #[arg(long, default_value = "sim")]
    device: String,
    /// A checkpoint's file or folder. The default is a small one of random weights
    #[arg(long)]
    checkpoint: Option<PathBuf>,
    /// How many workers run, one after another
    #[arg(long, default_value_t = 3)]
    workers: u32,
    #[arg(long, hide = true, requires = "checkpoint")]
    is_worker: bool,
}

fn run(options: &Options) -> Result<()> {
    let ctx = options.device.parse::<DeviceName>()?.open()?;
    match &options.checkpoint {
        Some(checkpoint) if options.is_worker => work(&ctx, checkpoint),
        Some(checkpoint) => hold(&ctx, checkpoint, options),
        None => {
            let folder = tempfile::tempdir()?;
            write_small_model(folder.path())?;
            hold(&ctx, folder.path(), options)
        }
    }
}

/// The process that owns the weights.
fn hold(ctx: &Context, path: &Path, options: &Options) -> Result<()> {
    let (checkpoint, start) = (Checkpoint::open(path)?, Instant::now());
    let handle = Loader::new().shareable().load(&checkpoint, ctx)?.export_shared()?;
    let (count, size, took) = (checkpoint.len(), checkpoint.size(), start.elapsed());
    println!("holder: loaded {count} tensors ({size}) onto {} in {took:.1?}", ctx.info().name);

    // The tensors have been dropped, and the handle alone keeps the memory.
    for _ in 0..options.workers {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--is-worker", "--device", &options.device, "--checkpoint"]).arg(path);
        let worker = Process::start(command)?;
        channel::send(&worker.socket, &handle)?;
        channel::wait(&worker.socket)?;
        drop(worker);
        println!("holder: killed the worker");
    }
    Ok(())
}

/// A process that uses the weights. It opens the checkpoint only to check them.
fn work(ctx: &Context, path: &Path) -> Result<()> {
    let holder = channel::to_parent()?;
    let (free_before, start) = (ctx.memory_info()?.free, Instant::now());
    let handle = channel::receive(&holder)?;
    // SAFETY: the export waited for the load, and no process writes the weights after that.
    let weights = unsafe { Parameters::import_shared(ctx, &handle, Access::Read) }?;
    let (took, memory) = (start.elapsed(), ctx.memory_info()?);
    println!("worker: imported {} tensors in {took:.1?}", weights.len());
    if let Some((before, after)) = free_before.zip(memory.free) {
        let cost = ByteSize::new(before.get().saturating_sub(after.get()));
        println!(
            "worker: that took {cost} of device memory, and {} is in use",
            memory.total - after
        );
    }

    compare(&weights, &Checkpoint::open(path)?)?;
    println!("worker: every byte equals the checkpoint's");
    channel::signal(&holder)?;
    // A real worker would serve requests here.
    channel::wait(&holder)
}

fn compare(weights: &Parameters, checkpoint: &Checkpoint) -> Result<()> {
    for (name, stored) in checkpoint.iter() {
        let alone = Checkpoint::from_iter([(name, stored.clone())]);
        let (expected, seen) = (Loader::new().load_pageable(&alone)?, weights.get(name)?);
        if *expected.get(name)?.read_bytes()? != seen.to_bytes()? {
            return Err(Error::new(ErrorKind::WrongState, format!("{name} differs")));
        }
    }
    Ok(())
}

fn write_small_model(folder: &Path) -> Result<()> {
    let layer = |index| {
        let values = Vec::from_iter(std::iter::repeat_with(fastrand::f32).take(64 * 64));
        Ok((format!("layers.{index}.weight"), Tensor::from_vec([64, 64], values)?))
    };
    let weights = (0..8).map(layer).collect::<Result<Parameters>>()?;
    Saver::new().save_folder(&weights, folder).map(drop)
}

fn exit_code(outcome: Result<()>) -> ExitCode {
    outcome
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

#[cfg(not(test))]
fn main() -> ExitCode {
    exit_code(run(&Options::parse()))
}

#[cfg(test)]
fn main() -> ExitCode {
    tests::main()
}
