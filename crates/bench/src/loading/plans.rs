//! Gangway's side of the rows that iterate, convert and shard.

use gangway::{
    Checkpoint, DType, Loader, Parameters, Rank, Result, StoredTensor, Tensor, bf16, f16,
};
use gangway_workloads::{RandomCheckpoint, Setup, Workload, expect_same};
use std::time::Instant;

/// As in `peers.py`.
const RANK: (usize, usize) = (3, 8);

/// Times a load from `open` until the data is on the device, starting with empty pools.
pub(super) fn load<'a>(
    setup: &'a Setup,
    open: impl Fn() -> Result<Checkpoint> + 'a,
    check: impl Fn(&Parameters) -> Result<()> + 'a,
) -> Workload<'a> {
    Workload::once(
        Parameters::default(),
        move |loaded| {
            *loaded = Parameters::default();
            setup.trim()?;
            let start = Instant::now();
            *loaded = open()?.load(&setup.ctx)?;
            setup.ctx.synchronize()?;
            Ok(start.elapsed())
        },
        move |loaded| check(loaded),
    )
}

/// Each tensor is dropped as it comes. One more pass, which keeps them, is checked.
pub(super) fn iterate<'a>(setup: &'a Setup, model: &'a RandomCheckpoint) -> Workload<'a> {
    let tensors = move || {
        Loader::new().iterate(&Checkpoint::open(model.folder())?, &setup.ctx, setup.transfer)
    };
    Workload::once(
        (),
        move |()| {
            setup.trim()?;
            let start = Instant::now();
            tensors()?.try_for_each(|item| item.map(drop))?;
            setup.ctx.synchronize()?;
            Ok(start.elapsed())
        },
        move |()| model.check(&tensors()?.collect::<Result<_>>()?),
    )
}

/// Compares one tensor of each kind, spread over the layers, with its stored values.
fn check_some(
    model: &RandomCheckpoint,
    loaded: &Parameters,
    check: impl Fn(&str, &Tensor, &Tensor) -> Result<()>,
) -> Result<()> {
    let stored = Checkpoint::open(model.folder())?;
    expect_same(&[loaded.len()], &[stored.len()])?;
    stored.iter().step_by(17).try_for_each(|(name, stored)| {
        check(name, &stored.to_host()?, loaded.get(name)?).map_err(|error| error.context(name))
    })
}

pub(super) fn convert<'a>(setup: &'a Setup, model: &'a RandomCheckpoint) -> Workload<'a> {
    let code = |value: f16| (!value.is_nan()).then_some(value.to_bits());
    let check = move |_: &str, stored: &Tensor, loaded: &Tensor| {
        let expected = stored.to_vec::<bf16>()?.into_iter().map(|it| f16::from_f32(it.to_f32()));
        let found = loaded.to_vec::<f16>()?.into_iter();
        expect_same(&Vec::from_iter(found.map(code)), &Vec::from_iter(expected.map(code)))
    };
    let open = || Checkpoint::open(model.folder())?.convert_floats(DType::F16);
    load(setup, open, move |loaded| check_some(model, loaded, check))
}

/// The dimension along which Llama's tensor parallelism cuts a weight.
fn cut_dimension(name: &str) -> Option<usize> {
    let is_by_columns = name.contains("o_proj") || name.contains("down_proj");
    name.contains("_proj").then_some(usize::from(is_by_columns))
}

pub(super) fn rank<'a>(setup: &'a Setup, model: &'a RandomCheckpoint) -> Workload<'a> {
    let (index, count) = RANK;
    let share = move |name: &str, tensor: StoredTensor| match cut_dimension(name) {
        Some(dim) => tensor.shard(dim, Rank::new(index, count)?),
        None => Ok(tensor),
    };
    let check = move |name: &str, stored: &Tensor, loaded: &Tensor| {
        let mut expected = stored.to_bytes()?;
        if let Some(dim) = cut_dimension(name) {
            let run = 2 * stored.shape().dims()[dim..].iter().product::<usize>() / count;
            expected = Vec::from_iter(expected.chunks(run).skip(index).step_by(count)).concat();
        }
        expect_same(&loaded.to_bytes()?, &expected)
    };
    let open = move || Checkpoint::open(model.folder())?.map(share);
    load(setup, open, move |loaded| check_some(model, loaded, check))
}
