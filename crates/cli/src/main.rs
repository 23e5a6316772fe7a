//! The `gangway` command.

mod bench;
mod conform;
mod devices;
mod inspect;
mod load;
mod output;
mod support_table;
mod temp_folder;

use clap::{Args, Parser, Subcommand};
use gangway::DeviceName;
use std::process::ExitCode;

/// Moves data between host and accelerator, and replays work on it.
#[derive(Debug, Parser)]
#[command(name = "gangway", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// List every backend, with its devices or the reason that it has none
    Devices(devices::Devices),
    /// Run the conformance suite on a device
    Conform(conform::Conform),
    /// Turn the JSON reports of `conform` into a Markdown table
    SupportTable(support_table::SupportTable),
    /// List a checkpoint's tensors and metadata, with no device
    Inspect(inspect::Inspect),
    /// Load a checkpoint onto a device
    Load(load::Load),
    /// Measure loading, copies, allocation, launches and graphs on a device
    Bench(bench::Bench),
}

/// The option of every command that opens a device.
#[derive(Debug, Args)]
struct DeviceOption {
    /// `sim`, `cuda:1`, `hip`, `opencl:0`, `plugin:PATH`, or `auto` for the best one here
    #[arg(long = "device", value_name = "DEVICE", default_value = "auto")]
    name: DeviceName,
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Devices(command) => command.run().map(|()| ExitCode::SUCCESS),
        Command::Conform(command) => command.run(),
        Command::SupportTable(command) => command.run().map(|()| ExitCode::SUCCESS),
        Command::Inspect(command) => command.run().map(|()| ExitCode::SUCCESS),
        Command::Load(command) => command.run().map(|()| ExitCode::SUCCESS),
        Command::Bench(command) => command.run(),
    };
    result.unwrap_or_else(output::fail)
}
