//! A sharded checkpoint of random weights, shaped like the layers of a language model.

use crate::{Setup, Workload, expect_same, page_cache};
use gangway::params::Printable;
use gangway::{ByteSize, Checkpoint, DType, Error, Parameters, Result};
use serde_json::{Map, json};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Instant;

const SHARDS: usize = 4;
const LAYERS_IN_SHARD: usize = 4;
/// The bytes of all the matrices, divided by the square of the model's width.
const BYTES_OVER_AREA: u64 = 26 * (SHARDS * LAYERS_IN_SHARD) as u64;
/// This file is written last, so a folder that has it is complete.
const CHECKSUMS: &str = "checksums.json";
const WORDS_AT_ONCE: usize = 1 << 17;

/// Of very many tensors, about so many are checked.
const MOST_CHECKED: usize = 1000;

type Checksums = BTreeMap<String, u64>;
/// Gives the names and shapes in a shard.
type ShardContents<'a> = dyn Fn(usize) -> Vec<(String, Vec<usize>)> + Sync + 'a;

/// A folder of safetensors shards with their index, and `checksums.json`. That gives each tensor's
/// 64-bit words, weighted by 1, 3, 5 and so on, and summed with wrapping.
#[derive(Debug)]
pub struct RandomCheckpoint {
    folder: PathBuf,
    size: ByteSize,
    checksums: Checksums,
}

impl RandomCheckpoint {
    /// Writes a checkpoint of about `bytes` in a subfolder of `parent`, or reuses the one there.
    pub(crate) fn within(parent: &Path, bytes: u64) -> Result<Self> {
        let width = ((bytes / BYTES_OVER_AREA).isqrt() as usize / 32 * 32).max(32);
        Self::at(parent.join(format!("gangway-bench-{width}")), &|shard| layers(shard, width))
    }

    /// Writes about `count` tensors of 4 KiB in a subfolder of `parent`, or reuses those there.
    pub fn of_small_tensors(parent: &Path, count: usize) -> Result<Self> {
        let experts = |shard| {
            let name = |expert| format!("model.layers.{shard}.mlp.experts.{expert}.weight");
            (0..count.div_ceil(SHARDS)).map(|expert| (name(expert), vec![32, 64])).collect()
        };
        Self::at(parent.join(format!("gangway-bench-{count}-small")), &experts)
    }

    fn at(folder: PathBuf, tensors: &ShardContents<'_>) -> Result<Self> {
        if !folder.join(CHECKSUMS).exists() {
            write_folder(&folder, tensors)
                .map_err(|error| error.context(Printable(folder.display())))?;
        }
        Self::open(folder)
    }

    /// The one that was written in `folder`.
    pub fn open(folder: PathBuf) -> Result<Self> {
        let open = || {
            let checksums = serde_json::from_slice(&fs::read(folder.join(CHECKSUMS))?);
            Ok((checksums.map_err(io::Error::from)?, Checkpoint::open(&folder)?.size()))
        };
        let (checksums, size) =
            open().map_err(|error: Error| error.context(Printable(folder.display())))?;
        Ok(Self { folder, size, checksums })
    }

    /// Where it is.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The size of its tensors.
    pub fn size(&self) -> ByteSize {
        self.size
    }

    /// How many tensors it has.
    pub fn count(&self) -> usize {
        self.checksums.len()
    }

    /// Puts it into the page cache.
    pub fn cache(&self) -> Result<()> {
        self.each_shard(page_cache::cache)
    }

    pub(crate) fn evict(&self) -> Result<()> {
        self.each_shard(page_cache::evict)
    }

    fn each_shard(&self, work: fn(&File) -> Result<()>) -> Result<()> {
        in_parallel(|shard| work(&File::open(self.folder.join(shard_name(shard)))?)).map(drop)
    }

    /// Times a load from `open` until the data is on the device, starting with empty pools.
    pub fn workload<'a>(&'a self, setup: &'a Setup) -> Workload<'a> {
        Workload::once(
            None,
            |loaded| {
                *loaded = None;
                setup.trim()?;
                let start = Instant::now();
                *loaded = Some(Checkpoint::open(&self.folder)?.load(&setup.ctx)?);
                setup.ctx.synchronize()?;
                Ok(start.elapsed())
            },
            |loaded| loaded.iter().try_for_each(|weights| self.check(weights)),
        )
    }

    /// Fails unless `weights` hold its bytes.
    pub fn check(&self, weights: &Parameters) -> Result<()> {
        let mut buffer = Vec::<u64>::new();
        expect_same(&[weights.len()], &[self.count()])?;
        self.checksums.iter().step_by(self.count() / MOST_CHECKED + 1).try_for_each(
            |(name, &expected)| {
                let tensor = weights.get(name)?;
                let len = tensor.size().get() / 8;
                buffer.resize(len.max(buffer.len()), 0);
                let words = &mut buffer[..len];
                tensor.view_bytes(ByteSize::ZERO, [len], DType::U64)?.copy_to_slice(words)?;
                expect_same(&[checksum(words, 0)], &[expected])
                    .map_err(|error| error.context(format_args!("the checksum of {name}")))
            },
        )
    }
}

fn checksum(words: &[u64], first: usize) -> u64 {
    let weighted = |(i, word): (u64, &u64)| word.wrapping_mul(2 * i + 1);
    (first as u64..).zip(words).map(weighted).fold(0, u64::wrapping_add)
}

fn shard_name(shard: usize) -> String {
    format!("model-{:05}-of-{SHARDS:05}.safetensors", shard + 1)
}

fn in_parallel<T: Send>(work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    let work = &work;
    thread::scope(|scope| {
        let threads: Vec<_> = (0..SHARDS).map(|shard| scope.spawn(move || work(shard))).collect();
        let joined = threads.into_iter().map(|thread| thread.join());
        joined.map(|ended| ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    })
}

fn write_folder(folder: &Path, tensors: &ShardContents<'_>) -> Result<()> {
    fs::create_dir_all(folder)?;
    let shards = in_parallel(|shard| write_shard(folder, shard, tensors(shard)))?;
    let mut homes = Map::new();
    for (shard, tensors) in shards.iter().enumerate() {
        homes.extend(tensors.keys().map(|name| (name.clone(), shard_name(shard).into())));
    }
    let index = json!({ "weight_map": homes });
    fs::write(folder.join("model.safetensors.index.json"), index.to_string())?;
    let checksums: Checksums = shards.into_iter().flatten().collect();
    Ok(fs::write(folder.join(CHECKSUMS), json!(checksums).to_string())?)
}

fn layers(shard: usize, width: usize) -> Vec<(String, Vec<usize>)> {
    let (narrow, wide) = (width / 4, width / 2 * 7);
    let shapes: [(&str, &[usize]); 9] = [
        ("input_layernorm", &[width]),
        ("mlp.down_proj", &[width, wide]),
        ("mlp.gate_proj", &[wide, width]),
        ("mlp.up_proj", &[wide, width]),
        ("post_attention_layernorm", &[width]),
        ("self_attn.k_proj", &[narrow, width]),
        ("self_attn.o_proj", &[width, width]),
        ("self_attn.q_proj", &[width, width]),
        ("self_attn.v_proj", &[narrow, width]),
    ];
    let in_layer = |layer| {
        shapes.map(|(part, shape)| (format!("model.layers.{layer}.{part}.weight"), shape.to_vec()))
    };
    (shard * LAYERS_IN_SHARD..(shard + 1) * LAYERS_IN_SHARD).flat_map(in_layer).collect()
}

fn write_shard(
    folder: &Path,
    shard: usize,
    shapes: Vec<(String, Vec<usize>)>,
) -> Result<Checksums> {
    let (mut header, mut tensors, mut end) = (Map::new(), Vec::new(), 0);
    for (name, shape) in shapes {
        let bytes = 2 * shape.iter().product::<usize>();
        let entry = json!({"dtype": "BF16", "shape": shape, "data_offsets": [end, end + bytes]});
        header.insert(name.clone(), entry);
        tensors.push((name, bytes / 8));
        end += bytes;
    }
    let mut header = json!(header).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    let mut file = File::create(folder.join(shard_name(shard)))?;
    file.write_all(&(header.len() as u64).to_le_bytes())?;
    file.write_all(&header)?;

    let (mut random, mut buffer) = (fastrand::Rng::with_seed(shard as u64), vec![0; WORDS_AT_ONCE]);
    let write_tensor = |(name, len): (String, usize)| {
        let mut sum = 0_u64;
        for first in (0..len).step_by(WORDS_AT_ONCE) {
            let words = &mut buffer[..WORDS_AT_ONCE.min(len - first)];
            random.fill(bytemuck::cast_slice_mut(words));
            sum = sum.wrapping_add(checksum(words, first));
            file.write_all(bytemuck::cast_slice(words))?;
        }
        Ok((name, sum))
    };
    tensors.into_iter().map(write_tensor).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_byte_fails_the_check() {
        let (parent, ctx) = (tempfile::tempdir().unwrap(), gangway::open("sim").unwrap());
        let made = RandomCheckpoint::within(parent.path(), 0).unwrap();
        let check = || made.check(&Checkpoint::open(made.folder())?.load(&ctx)?);
        check().unwrap();

        let shard = made.folder().join(shard_name(0));
        let mut bytes = fs::read(&shard).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(shard, bytes).unwrap();
        assert!(check().unwrap_err().to_string().contains("layers.3.self_attn.v_proj"));
    }
}
