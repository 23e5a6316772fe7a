//! Ranks with random plans, budgets and targets, over tensors of random layouts.

use super::{expect_loaded, members, on_each};
use crate::Folder;
use fastrand::Rng;
use gangway_core::DType::{self, BF16, F4, F6E2M3, F8E4M3, F32, F64, I64, U8};
use gangway_core::{ByteSize, Result};
use gangway_params::{
    Checkpoint, CheckpointFile, Encoding, Entry, Format, FormatName, Formats, Header, Loader,
    Parameters, StoredTensor, async_trait,
};
use gangway_runtime::{Context, Tensor};
use std::num::NonZeroUsize;

const FILE_LEN: usize = 64 << 10;
const TYPES: [DType; 8] = [U8, I64, F64, F32, BF16, F8E4M3, F4, F6E2M3];

/// Its tensors overlap and lie at any offset. A file's size is their seed.
struct Jumble;

#[async_trait]
impl Format for Jumble {
    fn name(&self) -> FormatName {
        FormatName::new("jumble")
    }

    fn recognizes(&self, _: &[u8]) -> bool {
        true
    }

    async fn read(&self, file: &CheckpointFile<'_>) -> Result<Header> {
        let mut rng = Rng::with_seed(file.size());
        let entry = |index: usize| {
            let (name, dtype) = (format!("{}.{index}", file.size()), rng.choice(TYPES).unwrap());
            let (count, offset) = (rng.usize(..4), rng.u64(..FILE_LEN as u64 / 2));
            let mut dims =
                Vec::from_iter((0..count).map(|_| rng.usize(..=[0, 3000, 60, 15][count])));
            let strides = Vec::from_iter(dims.iter().map(|len| rng.usize(..=1000 / len.max(&1))));
            if dtype.bits() < 8 || index == 0 {
                dims.truncate(1);
                dims = [dims.iter().map(|len| len % 100).collect(), vec![24]].concat();
            }
            let blocks = Encoding::new("Q", NonZeroUsize::new(8).unwrap(), ByteSize::new(3));
            match index {
                0 => Entry::quantized(name, blocks, dims, offset),
                _ if dtype.bits() < 8 || rng.bool() => Entry::new(name, dtype, dims, offset),
                _ => Entry::new(name, dtype, dims, offset).strides(strides),
            }
        };
        Ok(Header::new(Vec::from_iter((0..5).map(entry))))
    }
}

/// An edit that does not suit the tensor is refused.
fn edit(tensor: &StoredTensor, rng: &mut Rng) -> Result<StoredTensor> {
    let dims = tensor.shape().dims();
    let [dim, other] = [(); 2].map(|()| rng.usize(..dims.len().max(1)));
    let len = dims.get(dim).copied().unwrap_or(0);
    let start = rng.usize(..=len / 2);
    let cut = tensor.narrow(dim, start..rng.usize(start..=len));
    match rng.u8(..6) {
        0 => cut,
        1 => tensor.transpose(dim, other),
        2 => tensor.to_dtype(rng.choice(TYPES).unwrap()),
        3 => StoredTensor::concat(dim, [&cut?, tensor]),
        4 => tensor.reshape(Vec::from_iter(dims.iter().rev().copied())),
        _ => StoredTensor::stack(rng.usize(..=dims.len()), [tensor, tensor]),
    }
}

fn target(stored: &StoredTensor, contexts: [&Context; 2], rng: &mut Rng) -> Result<Tensor> {
    let (shape, dtype) = (stored.shape(), stored.dtype());
    match rng.u8(..6) {
        0 => Tensor::zeros(shape, dtype),
        1 => contexts[rng.usize(..2)].pinned(shape, dtype),
        2 => contexts[1].empty(shape, dtype),
        _ => contexts[0].empty(shape, dtype),
    }
}

#[test]
fn ranks_get_what_they_would_load_alone() {
    for seed in 0..16 {
        let (folder, mut rng) = (Folder::new(), Rng::with_seed(seed));
        let paths = [0, 1].map(|file| {
            let mut bytes = vec![0; FILE_LEN + 2 * seed as usize + file];
            rng.fill(&mut bytes);
            folder.write(&file.to_string(), bytes)
        });
        let members = members(rng.usize(1..=3));
        on_each(&members, |member| {
            let mut rng = Rng::with_seed(seed << 8 | member.index() as u64);
            let whole = Formats::new().with(Jumble).open_files(&paths).unwrap();
            let mut plan = Checkpoint::from_iter::<[(&str, _); 0]>([]);
            for index in 0..rng.usize(..12) {
                let mut tensor = whole.iter().nth(rng.usize(..whole.len())).unwrap().1.clone();
                for _ in 0..rng.u8(..5) {
                    tensor = edit(&tensor, &mut rng).unwrap_or(tensor);
                }
                plan.insert(index.to_string(), tensor);
            }
            let mut loader = Loader::new().budget(ByteSize::kib(20 << rng.u8(..5)));
            let loaded = if rng.bool() {
                loader.load_together(&plan, &member.ranks)
            } else {
                let contexts = [&member.ctx, &gangway::open("sim").unwrap()];
                let make = |(name, it): (&String, _)| {
                    (name.clone(), target(it, contexts, &mut rng).unwrap())
                };
                let own = Parameters::from_iter(plan.iter().map(make));
                loader.load_into_together(&plan, &own, &member.ranks).map(|_| own)
            };
            expect_loaded(&plan, &loaded.unwrap_or_else(|error| panic!("seed {seed}: {error:?}")));
        });
    }
}
