//! Random ranges, joins, conversions, budgets and targets, against a plain reference.

use super::model::{Store, Weight, checkpoint_of};
use super::reference::{FLOATS, Reference};
use crate::case::Outcome;
use crate::cases::random::{COUNT, SEED, setting};
use crate::fixture::Fixture;
use fastrand::Rng;
use gangway_core::{ByteSize, DType, Result};
use gangway_params::{Checkpoint, Loader, Parameters, Rank, StoredTensor};
use gangway_runtime::{Context, Place, Tensor};
use std::num::NonZeroUsize;

/// No join makes a tensor of more elements.
const MOST_ELEMENTS: usize = 6000;

/// One tensor as the loader has it, as the reference has it, and in words.
#[derive(Clone)]
pub(super) struct Planned {
    pub(super) stored: StoredTensor,
    pub(super) expected: Reference,
    pub(super) story: String,
}

fn random_weight(random: &mut Rng, name: String) -> Weight {
    let others = [DType::U8, DType::I16, DType::I64];
    let dtype = *random.choice(FLOATS.iter().chain(&others).collect::<Vec<_>>()).expect("some");
    let dims = match random.u8(..8) {
        0 => (0..random.usize(..3)).map(|_| random.usize(..3)).collect(),
        // Rows that are longer than a small slot, with gaps that can be worth skipping.
        1 => vec![random.usize(2..4), random.usize(500..1000)],
        _ => (0..random.usize(1..=4)).map(|_| random.usize(1..8)).collect::<Vec<_>>(),
    };
    Weight::new(name, dtype, dims)
}

impl Planned {
    fn then(&self, stored: StoredTensor, expected: Reference, step: String) -> Self {
        Self { stored, expected, story: format!("{}.{step}", self.story) }
    }

    fn narrow(&self, dim: usize, start: usize, len: usize) -> Result<Self> {
        let range = start..start + len;
        let (stored, step) =
            (self.stored.narrow(dim, range.clone())?, format!("narrow({dim}, {range:?})"));
        Ok(self.then(stored, self.expected.narrow(dim, range), step))
    }

    fn to_dtype(&self, dtype: DType) -> Result<Self> {
        let step = format!("to_dtype({dtype})");
        Ok(self.then(self.stored.to_dtype(dtype)?, self.expected.to_dtype(dtype), step))
    }

    /// A random box of it with these extents, in `dtype`, if it has one.
    fn fitted(&self, random: &mut Rng, dims: &[usize], dtype: DType) -> Result<Option<Self>> {
        let Reference { dims: own, dtype: own_type, .. } = &self.expected;
        let converts =
            *own_type == dtype || [*own_type, dtype].iter().all(|it| FLOATS.contains(it));
        if !converts || own.len() != dims.len() || own.iter().zip(dims).any(|(own, it)| own < it) {
            return Ok(None);
        }
        let cut = |part: Self, dim: usize| {
            part.narrow(dim, random.usize(..=own[dim] - dims[dim]), dims[dim])
        };
        (0..dims.len()).try_fold(self.to_dtype(dtype)?, cut).map(Some)
    }

    /// It, after one random step. A join takes its other parts from `all`.
    fn step(&self, random: &mut Rng, all: &[Self]) -> Result<Self> {
        let (Self { stored, expected, .. }, dims) = (self, &self.expected.dims);
        let [dim, other] = [(); 2].map(|()| random.usize(..dims.len().max(1)));
        Ok(match random.u8(..7) {
            0 if FLOATS.contains(&expected.dtype) => self.to_dtype(FLOATS[random.usize(..8)])?,
            1 | 2 if !dims.is_empty() => {
                let len = random.usize(..=dims[dim]).max(random.usize(..=dims[dim]));
                self.narrow(dim, random.usize(..=dims[dim] - len), len)?
            }
            3 if !dims.is_empty() => {
                let count = (1..=random.usize(1..5)).rfind(|it| dims[dim] % it == 0).expect("one");
                let (rank, share) = (Rank::new(random.usize(..count), count)?, dims[dim] / count);
                let expected =
                    expected.narrow(dim, rank.index() * share..(rank.index() + 1) * share);
                self.then(stored.shard(dim, rank)?, expected, format!("shard({dim}, {rank})"))
            }
            4 if !dims.is_empty() => {
                let step = format!("transpose({dim}, {other})");
                self.then(stored.transpose(dim, other)?, expected.transpose(dim, other), step)
            }
            _ if 3 * dims.iter().product::<usize>() > MOST_ELEMENTS => self.clone(),
            choice => {
                let (is_stack, mut parts) = (choice == 6 || dims.is_empty(), vec![self.clone()]);
                let dim = if is_stack { random.usize(..=dims.len()) } else { dim };
                for _ in 0..random.usize(..3) {
                    let mut wanted = dims.clone();
                    if !is_stack {
                        wanted[dim] = random.usize(..=dims[dim]);
                    }
                    let mut part = None;
                    for candidate in all.iter().skip(random.usize(..all.len())).chain([self]) {
                        if part.is_none() {
                            part = candidate.fitted(random, &wanted, expected.dtype)?;
                        }
                    }
                    parts.extend(part);
                }
                random.shuffle(&mut parts);
                Self::join(is_stack, dim, &parts)?
            }
        })
    }

    fn join(is_stack: bool, dim: usize, parts: &[Self]) -> Result<Self> {
        let stored = parts.iter().map(|part| &part.stored);
        let expected: Vec<_> = parts.iter().map(|part| part.expected.clone()).collect();
        let stories = Vec::from_iter(parts.iter().map(|part| &*part.story)).join(", ");
        let (stored, expected, verb) = match is_stack {
            true => (StoredTensor::stack(dim, stored)?, Reference::stack(dim, &expected), "stack"),
            false => {
                (StoredTensor::concat(dim, stored)?, Reference::concat(dim, &expected), "concat")
            }
        };
        Ok(Self { stored, expected, story: format!("{verb}({dim}, [{stories}])") })
    }
}

/// Three tensors of a file, and three of a source.
pub(super) fn random_tensors(random: &mut Rng) -> Result<Vec<Planned>> {
    let mut all = Vec::new();
    for is_file in [true, false] {
        let weights = (0..3).map(|index| {
            let name = format!("w{index}_{}", random.u16(..));
            random_weight(random, name)
        });
        let weights: Vec<_> = weights.collect();
        let checkpoint = if is_file { checkpoint_of(&weights)? } else { Store::open(&weights)?.0 };
        for weight @ Weight { name, dtype, shape, .. } in &weights {
            let story = format!("{}({dtype}{shape})", if is_file { "file" } else { "source" });
            let (stored, expected) = (checkpoint.get(name)?.clone(), Reference::of(weight));
            all.push(Planned { stored, expected, story });
        }
    }
    Ok(all)
}

/// Some of `all`, and some tensors that are made of them.
pub(super) fn random_plan(random: &mut Rng, mut all: Vec<Planned>) -> Result<Vec<Planned>> {
    for _ in 0..6 {
        let start = all[random.usize(..all.len())].clone();
        let planned = (0..random.usize(..5)).try_fold(start, |it, _| it.step(random, &all))?;
        all.push(planned);
    }
    all.retain(|_| random.u8(..4) > 0);
    Ok(all)
}

/// Views of one buffer in each place, as an engine's flat parameters are.
pub(super) fn random_targets(
    random: &mut Rng,
    checkpoint: &Checkpoint,
    ctx: &Context,
) -> Result<Parameters> {
    let room = |it: &StoredTensor| it.size().get().next_multiple_of(8) + 8;
    let len: usize = checkpoint.iter().map(|(_, it)| room(it)).sum();
    let flat = [Place::Device, Place::Pinned, Place::Pageable]
        .map(|place| ctx.empty_in(place, [len], DType::U8));
    let (flat, mut end) = (flat.into_iter().collect::<Result<Vec<Tensor>>>()?, len);
    let view = |(name, it): (&String, &StoredTensor)| {
        end -= room(it);
        let view = flat[random.usize(..3)].view_bytes(ByteSize::new(end), it.shape(), it.dtype());
        Ok((name.clone(), view?))
    };
    checkpoint.iter().map(view).collect()
}

/// Loads to the target that `choice` stands for, and names it.
fn load(
    choice: u32,
    random: &mut Rng,
    checkpoint: &Checkpoint,
    ctx: &Context,
) -> Result<(&'static str, Parameters)> {
    let budget = ByteSize::new(if random.bool() { random.usize(8192..40_000) } else { 1 << 20 });
    let threads = NonZeroUsize::MIN.saturating_add(random.usize(..3));
    let mut loader = Loader::new().budget(budget).threads(threads);
    Ok(match choice % 5 {
        0 => ("the device", loader.load(checkpoint, ctx)?),
        1 => ("pinned memory", loader.load_pinned(checkpoint, ctx)?),
        2 => ("pageable memory", loader.load_pageable(checkpoint)?),
        3 => {
            let stream = loader.iterate(checkpoint, ctx, ByteSize::new(random.usize(..50_000)))?;
            ("a stream", stream.collect::<Result<_>>()?)
        }
        _ => {
            let targets = random_targets(random, checkpoint, ctx)?;
            loader.load_into(checkpoint, &targets)?.require_match()?;
            ("the caller's tensors", targets)
        }
    })
}

pub(super) fn random_plans_match_a_reference(fx: &Fixture) -> Outcome {
    let ((ctx, _), count, first) = (fx.open()?, setting(COUNT, 30)?, setting(SEED, 0)?);
    for seed in (0..count).map(|index| first.wrapping_add(index)) {
        let mut random = Rng::with_seed(seed.into());
        let blame = |error: gangway_core::Error| error.context(format_args!("with {SEED}={seed}"));
        let stored = random_tensors(&mut random).map_err(blame)?;
        let plan = random_plan(&mut random, stored).map_err(blame)?;
        let named = || plan.iter().enumerate().map(|(index, it)| (index.to_string(), it));
        let checkpoint = named().map(|(name, it)| (name, it.stored.clone())).collect();
        let (target, loaded) = load(seed, &mut random, &checkpoint, &ctx).map_err(blame)?;
        assert_eq!(loaded.len(), plan.len(), "the number of tensors, with {SEED}={seed}");
        for (name, Planned { expected, story, .. }) in named() {
            let what = format!("with {SEED}={seed}, {story} loaded to {target}");
            expected.expect(&what, loaded.get(&name)?)?;
        }
    }
    Ok(())
}
