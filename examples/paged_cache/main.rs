//! Serves growing sequences from a paged cache, which grows, swaps blocks beside the decoding, and
//! sleeps. `engine/cache.rs` has the cache, and `engine/mod.rs` the step.

mod engine;
#[cfg(test)]
mod tests;

use clap::Parser;
use engine::{Tally, Workload};
use gangway::{DeviceName, Result};
use std::process::ExitCode;

/// Serves sequences from a paged cache, and checks every value against plain Rust.
#[derive(Parser)]
struct Options {
    /// auto, sim, cuda, hip, opencl or plugin:PATH
    #[arg(long, default_value = "auto")]
    device: DeviceName,
    #[command(flatten)]
    workload: Workload,
}

fn run(options: &Options) -> Result<()> {
    let ctx = options.device.open()?;
    println!("serving on {} ({})", ctx.info(), ctx.info().name);
    let Tally { steps, tokens, blocks_out, blocks_in, held_awake, held_asleep } =
        engine::serve(&ctx, options.workload)?;
    println!("the device held {held_awake} awake, and {held_asleep} asleep");
    println!("{blocks_out} blocks were swapped out, and {blocks_in} in");
    println!("{tokens} tokens in {steps} steps agree with plain Rust");
    Ok(())
}

#[cfg(not(test))]
fn main() -> ExitCode {
    run(&Options::parse()).map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

#[cfg(test)]
fn main() -> ExitCode {
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), tests::all()).exit_code()
}
