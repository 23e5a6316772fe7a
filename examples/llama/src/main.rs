//! Continues a prompt with a Llama model, on any device.

use anyhow::{Context as _, Error, Result, ensure};
use clap::{ArgGroup, Parser};
use gangway::{Checkpoint, DeviceName};
use gangway_llama::{Decoder, Mode, Model, Token};
use std::io::Write;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;
use tokenizers::Tokenizer;

/// Greedy decoding for a Llama model.
#[derive(Parser)]
#[command(name = "llama", group = ArgGroup::new("input").required(true))]
struct Arguments {
    /// A folder with config.json and the weights, or a GGUF file. --prompt needs tokenizer.json too.
    model: PathBuf,
    /// The text to continue, until the model ends it or --tokens are made.
    #[arg(long, value_name = "TEXT", group = "input")]
    prompt: Option<String>,
    /// The tokens to continue. The last line of the output is then exactly --tokens new ids.
    #[arg(long, value_name = "1,2,3", value_delimiter = ',', group = "input")]
    ids: Vec<u32>,
    /// How many tokens to make.
    #[arg(long, value_name = "N", default_value = "32")]
    tokens: NonZeroU32,
    /// auto, sim, cuda, hip, opencl, any but the first with `:N`, or plugin:PATH.
    #[arg(long, value_name = "D", default_value = "auto")]
    device: DeviceName,
    /// Launch every kernel of every step, and capture no graph.
    #[arg(long)]
    eager: bool,
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(arguments: Arguments) -> Result<()> {
    let Arguments { model, prompt, ids, tokens, device, eager } = arguments;
    let wanted = tokens.get() as usize;
    let mode = if eager { Mode::Eager } else { Mode::Graphed };
    let (tokenizer, prompt) = match prompt {
        Some(text) => {
            let path = Checkpoint::open(&model)?.folder().unwrap_or(&model).join("tokenizer.json");
            let tokenizer = Tokenizer::from_file(&path).map_err(Error::from_boxed);
            let tokenizer =
                tokenizer.with_context(|| format!("--prompt needs {}", path.display()))?;
            let ids = tokenizer.encode(text, true).map_err(Error::from_boxed)?.get_ids().to_vec();
            (Some(tokenizer), ids)
        }
        None => (None, ids),
    };
    ensure!(!prompt.is_empty(), "the prompt has no tokens");

    let ctx = device.open()?;
    let start = Instant::now();
    let model = Model::load(&model, &ctx)?;
    // The last token that is made is never fed.
    let mut decoder = Decoder::new(&model, prompt.len() + wanted - 1, mode)?;
    let load_time = start.elapsed();

    // How a token is spelled can depend on those before it, so the prompt is printed too.
    let mut out = std::io::stdout().lock();
    let mut text = tokenizer.as_ref().map(|tokenizer| tokenizer.decode_stream(true));
    let mut show = |Token(id)| -> Result<Token> {
        if let Some(text) = &mut text {
            write!(out, "{}", text.step(id).map_err(Error::from_boxed)?.unwrap_or_default())?;
            out.flush()?;
        }
        Ok(Token(id))
    };

    let prompt = prompt.into_iter().map(Token).map(&mut show).collect::<Result<Vec<_>>>()?;
    let (mut made, mut start) = (Vec::new(), Instant::now());
    for token in decoder.generate(&prompt, wanted)? {
        let token = show(token?)?;
        if made.is_empty() {
            start = Instant::now();
        }
        made.push(token);
        if tokenizer.is_some() && model.config().ends_text(token) {
            break;
        }
    }
    let (steps, seconds) = (made.len() - 1, start.elapsed().as_secs_f64());

    if tokenizer.is_some() {
        writeln!(out, "\n")?;
    }
    writeln!(out, "loaded in {:.2} s on {}", load_time.as_secs_f64(), ctx.info())?;
    let kernels = gangway::kernel_cache_stats();
    let (compiled, cached) = (kernels.compiles, kernels.disk_hits);
    writeln!(out, "compiled {compiled} kernels, and found {cached} in the cache")?;
    if steps > 0 {
        writeln!(out, "{:.1} tokens a second over {steps} steps", steps as f64 / seconds)?;
    }
    if tokenizer.is_none() {
        let ids: Vec<_> = made.iter().map(|Token(id)| id.to_string()).collect();
        writeln!(out, "{}", ids.join(","))?;
    }
    Ok(())
}
