//! Runs a ResNet's classifier head as a graph, over a series of pinned batches.

mod linear;
mod reference;

use clap::Parser;
use gangway::{Checkpoint, DType, DeviceName, DotDetail, LaunchConfig, args};
use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

const ROWS: usize = 8;

/// Runs a ResNet's classifier head as a graph, and checks it against plain Rust.
#[derive(Parser)]
struct Options {
    /// A safetensors file with `fc.weight` and `fc.bias`. Without one, a random head is made.
    checkpoint: Option<PathBuf>,
    /// auto, sim, cuda, hip, opencl or plugin:PATH
    #[arg(long, default_value = "auto")]
    device: DeviceName,
    /// Writes the graph for Graphviz into this folder.
    #[arg(long, value_name = "FOLDER")]
    dot: Option<PathBuf>,
}

fn run(options: &Options) -> Result<(), Box<dyn Error>> {
    let scratch = tempfile::tempdir()?;
    let random = scratch.path().join("random.safetensors");
    if options.checkpoint.is_none() {
        reference::write_random_checkpoint(&random)?;
    }
    let path = options.checkpoint.as_ref().unwrap_or(&random);

    // Open a device, and load the checkpoint onto it.
    let ctx = options.device.open()?;
    let stream = ctx.stream()?;
    let checkpoint = Checkpoint::open(path)?;
    let weights = checkpoint.load(&ctx)?;
    println!("loaded {} onto {} ({})", checkpoint.size(), ctx.info(), ctx.info().name);

    let (weight, bias) = (weights.get("fc.weight")?, weights.get("fc.bias")?);
    let (classes, features) = match (weight.shape().dims(), bias.shape().dims()) {
        (&[classes, features], &[biases]) if biases == classes && !weight.is_empty() => {
            (classes, features)
        }
        _ => return Err(format!("{weight:?} and {bias:?} are not a linear layer").into()),
    };

    // Capture one step: upload, compute, download. Nothing runs yet.
    let linear = ctx.load_kernel(&linear::spec())?;
    let mut batch = ctx.pinned([ROWS, features], DType::F32)?;
    let logits = ctx.pinned([ROWS, classes], DType::F32)?;
    let (mut graph, ()) = stream.graph().replaceable().debug().capture(|s| {
        let (x, y) = (s.to_device(&batch)?, s.empty(logits.shape(), DType::F32)?);
        let grid = LaunchConfig::for_elements(y.len());
        // SAFETY: the sizes are those of the tensors, and the kernel keeps within them.
        unsafe { s.launch(&linear, grid, args![&y, &x, weight, bias, ROWS, classes, features]) }?;
        s.copy(&logits, &y)
    })?;
    if let Some(folder) = &options.dot {
        println!("wrote {}", graph.write_dot(folder, DotDetail::Verbose)?.display());
    }

    // Point the graph at each new batch, and replay it.
    let head = reference::Head::read(path)?;
    for step in 0..4 {
        let values = reference::random_values(ROWS * features);
        let next = ctx.pinned_from(batch.shape(), &values)?;
        graph.replace_strict(&[(&batch, &next)])?;
        batch = next;
        graph.replay()?;

        // The guard waits for the replay, and borrows the pinned bytes where they are.
        head.check(&values, &logits.read()?)?;
        println!("batch {step}: {} logits agree with plain Rust", logits.len());
    }
    Ok(())
}

fn main() -> ExitCode {
    run(&Options::parse()).map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

#[test]
fn a_random_head_agrees_with_plain_rust() -> Result<(), Box<dyn Error>> {
    run(&Options::parse_from(["quickstart", "--device", "sim"]))
}

#[test]
fn a_wrong_logit_is_noticed() -> Result<(), Box<dyn Error>> {
    let file = tempfile::NamedTempFile::new()?;
    reference::write_random_checkpoint(file.path())?;
    assert!(reference::Head::read(file.path())?.check(&[0.0; 32], &[f32::NAN; 10]).is_err());
    Ok(())
}
