//! Runs one MLP of a Llama checkpoint on several ranks, and compares it with one device.
//!
//! Each rank has some of the hidden units: those rows of `gate_proj` and `up_proj`, and those
//! columns of `down_proj`. The sum of the ranks' results is the MLP's.

mod launch;
mod mlp;

use clap::Parser;
use gangway::params::Reduction;
use gangway::{Checkpoint, Communicator, DType, Execution, Loader, Stream};
use gangway_nccl::NcclGroup;
use launch::Launch;
use mlp::Mlp;
use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

const TOKENS: usize = 4;
/// The ranks add the same terms in another order, and round differently.
const TOLERANCE: f32 = 1e-4;

/// Runs one MLP of a Llama checkpoint on several ranks, and compares it with one device.
#[derive(Parser)]
struct Options {
    /// A Llama's file or folder.
    checkpoint: PathBuf,
    /// Whose MLP to run.
    #[arg(long, default_value_t = 0)]
    layer: usize,
    /// How many seconds a rank waits for the others.
    #[arg(long, default_value_t = 60)]
    timeout: u64,
    /// Has the runtime replay the graph node by node, in place of the driver.
    #[arg(long)]
    emulate: bool,
    #[command(flatten)]
    launch: Launch,
}

fn run(options: &Options) -> Result<(), Box<dyn Error>> {
    let timeout = Duration::from_secs(options.timeout);
    // SAFETY: the process has no other thread yet.
    let (rank, ctx) = unsafe { options.launch.start() }?;
    let id = options.launch.share_id(rank, timeout)?;
    let group = NcclGroup::join(&ctx, id.get(), rank, timeout)?;
    let ranks = Communicator::new(&ctx, group)?.timeout(timeout);

    // One rank can fail here alone, so they agree on the outcome before they share the load.
    let prefix = format!("model.layers.{}.mlp.", options.layer);
    let whole = Checkpoint::open(&options.checkpoint)
        .and_then(|all| all.select([format!("{prefix}*_proj.weight")]))
        .and_then(|own| own.rename(|name| name[prefix.len()..].into())?.convert_floats(DType::F32));
    let whole = ranks.agree(whole)?;
    let shards = whole.clone().map(|name, it| it.shard(name.starts_with("down").into(), rank));
    let shards = ranks.agree(shards)?;
    let weights = Loader::new().load_together(&shards, &ranks)?;
    let (mine, alone) = (Mlp::new(&ctx, &weights)?, Mlp::new(&ctx, &whole.load(&ctx)?)?);
    println!("{rank} has {} of {} on {}", shards.size(), whole.size(), ctx.info());

    // Every rank has the same seed, and so the same tokens.
    let (stream, mut random) = (ctx.stream()?, fastrand::Rng::with_seed(0));
    let mut tokens = |stream: &Stream| {
        let values = Vec::from_iter((0..TOKENS * mine.width()).map(|_| random.f32() - 0.5));
        stream.upload([TOKENS, mine.width()], &values)
    };
    let mut x = tokens(&stream)?;
    let execution = if options.emulate { Execution::Emulated } else { Execution::Native };
    let (mut graph, y) = stream.graph().replaceable().execution(execution).capture(|s| {
        let y = mine.forward(s, &x)?;
        ranks.all_reduce(s, &y, &y, Reduction::Sum)?;
        Ok(y)
    })?;

    for step in 0..3 {
        let next = tokens(&stream)?;
        graph.replace(&[(&x, &next)])?;
        graph.replay()?;
        // Unlike reading `y`, this ends if a rank has died.
        ranks.wait(&stream)?;
        let error = relative_error(&y.to_vec()?, &alone.forward(&stream, &next)?.to_vec()?);
        println!(
            "{rank}, step {step}: the {execution:?} graph is within {error:.1e} of one device"
        );
        if error.is_nan() || error > TOLERANCE {
            return Err(format!("{rank} differs from one device by over {TOLERANCE:e}").into());
        }
        x = next;
    }
    Ok(())
}

/// The length of the difference, over the length of what is right.
fn relative_error(got: &[f32], right: &[f32]) -> f32 {
    let apart: f32 = got.iter().zip(right).map(|(a, b)| (a - b).powi(2)).sum();
    (apart / right.iter().map(|it| it * it).sum::<f32>()).sqrt()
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
