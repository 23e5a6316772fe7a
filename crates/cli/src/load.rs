//! `gangway load`.

use crate::DeviceOption;
use crate::output::{print, print_json};
use gangway::params::{DiskReads, Printable};
use gangway::{ByteSize, Checkpoint, Context, DType, Loader, Parameters, Result, Tensor};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use sha2::{Digest, Sha256};
use std::fmt;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Instant;

#[derive(Debug, clap::Args)]
pub(crate) struct Load {
    /// A checkpoint's file in any format, an index of shards, or a model's folder. Several load as one
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    device: DeviceOption,
    /// Convert the F64, F32, F16 and BF16 tensors to this type as they load, such as bf16 or f8_e4m3
    #[arg(long, value_name = "TYPE")]
    dtype: Option<DType>,
    /// Load only the tensors whose whole name matches, with * and ? as wildcards. It can be repeated
    #[arg(long, value_name = "PATTERN")]
    select: Vec<String>,
    /// Read past the page cache, so that a cold load does not fill it
    #[arg(long)]
    direct: bool,
    /// Read each tensor back from the device and give its SHA-256
    #[arg(long)]
    checksums: bool,
    /// Print JSON alone on standard output
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Loaded<'a> {
    device: String,
    bytes: usize,
    seconds: f64,
    tensors: Vec<LoadedTensor<'a>>,
}

#[derive(Serialize)]
struct LoadedTensor<'a> {
    name: &'a str,
    dtype: &'static str,
    shape: &'a [usize],
    sha256: Option<String>,
    #[serde(flatten)]
    quantized: Option<Quantized<'a>>,
}

#[derive(Serialize)]
struct Quantized<'a> {
    encoding: &'a str,
    logical_shape: Vec<usize>,
}

impl Load {
    pub(crate) fn run(self) -> Result<()> {
        let device = self.device.name.resolve();
        let ctx = device.open()?;
        let start = Instant::now();
        let (weights, bytes) = self.load(&ctx)?;
        let seconds = start.elapsed().as_secs_f64();

        let tensors = self.describe(&weights)?;
        let loaded = Loaded { device: device.to_string(), bytes, seconds, tensors };
        if self.json { print_json(&loaded) } else { print(loaded) }
    }

    /// Gives the bytes that were moved too, in which tied tensors count once.
    fn load(&self, ctx: &Context) -> Result<(Parameters, usize)> {
        let mut checkpoint = Checkpoint::open_files(&self.paths)?;
        if !self.select.is_empty() {
            checkpoint = checkpoint.select(&self.select)?;
        }
        if let Some(dtype) = self.dtype {
            checkpoint = checkpoint.convert_floats(dtype)?;
        }
        let reads = if self.direct { DiskReads::Direct } else { DiskReads::Cached };
        let bytes = checkpoint.size().get();
        let bar = progress_bar("loading", bytes);
        let mut loader = Loader::new().disk_reads(reads).progress(|so_far| {
            bar.set_position(so_far.done.get() as u64);
            ControlFlow::Continue(())
        });
        Ok((loader.load(&checkpoint, ctx)?, bytes))
    }

    fn describe<'a>(&self, weights: &'a Parameters) -> Result<Vec<LoadedTensor<'a>>> {
        let bytes = weights.iter().map(|(_, tensor)| tensor.size().get()).sum();
        let bar = self.checksums.then(|| progress_bar("reading back", bytes));
        let mut buffer = Vec::new();
        let describe = |(name, tensor): (&'a String, &'a Tensor)| {
            let sha256 = bar.as_ref().map(|bar| sha256(tensor, &mut buffer, bar)).transpose()?;
            let (dtype, shape) = (tensor.dtype().name(), tensor.shape().dims());
            let logical_shape = weights.logical_shape(name)?;
            let quantized = weights.encoding(name).map(|encoding| Quantized {
                encoding: encoding.name(),
                logical_shape: logical_shape.dims().to_vec(),
            });
            Ok(LoadedTensor { name, dtype, shape, sha256, quantized })
        };
        weights.iter().map(describe).collect()
    }
}

/// Reads in pieces, so that host memory does not grow with the tensor.
fn sha256(tensor: &Tensor, buffer: &mut Vec<u8>, bar: &ProgressBar) -> Result<String> {
    const PIECE: usize = ByteSize::mib(32).get();
    let (mut hasher, size) = (Sha256::new(), tensor.size().get());
    for start in (0..size).step_by(PIECE) {
        let len = PIECE.min(size - start);
        if buffer.len() < len {
            *buffer = vec![0; len];
        }
        let piece = &mut buffer[..len];
        tensor.view_bytes(ByteSize::new(start), [len], DType::U8)?.copy_to_slice(piece)?;
        hasher.update(piece);
        bar.inc(len as u64);
    }
    Ok(format!("{:x}", hasher.finalize()))
}

/// It draws on standard error if that is a terminal, and is cleared when dropped.
fn progress_bar(doing: &'static str, bytes: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}");
    ProgressBar::new(bytes as u64)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear)
        .with_message(doing)
}

impl fmt::Display for Loaded<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, bytes, seconds, tensors } = self;
        for LoadedTensor { name, dtype, shape, sha256, quantized } in tensors {
            let (dtype, shape) = match quantized {
                Some(it) => (Printable(it.encoding), &it.logical_shape[..]),
                None => (Printable(*dtype), *shape),
            };
            if let Some(sha256) = sha256 {
                write!(f, "{sha256}  ")?;
            }
            writeln!(f, "{dtype:<5} {:<18} {}", format!("{shape:?}"), Printable(name))?;
        }
        let (count, size, rate) =
            (tensors.len(), ByteSize::new(*bytes), *bytes as f64 / seconds / 1e9);
        let noun = if count == 1 { "tensor" } else { "tensors" };
        write!(f, "loaded {count} {noun}, {size}, onto {device} in {seconds:.3} s ({rate:.2} GB/s)")
    }
}
