//! An in-process group's collectives, and ranks that share a load.

use super::model::{Watched, checkpoint_of, expect_loaded, layers, refusal};
use super::random_plans::{Planned, random_plan, random_targets, random_tensors};
use crate::case::Outcome;
use crate::cases::random::{COUNT, SEED, setting};
use crate::cases::support::{holds, ints};
use crate::fixture::Fixture;
use fastrand::Rng;
use gangway_core::{Access, ByteSize, DType, ErrorKind, Result};
use gangway_params::{Checkpoint, Communicator, Loader, LocalGroup, Parameters, Rank, Reduction};
use gangway_runtime::{Context, MemoryKind};
use std::thread;

fn group_on(contexts: &[&Context]) -> Result<Vec<Communicator>> {
    let members = LocalGroup::of(contexts.len())?.into_iter().zip(contexts);
    members.map(|(group, ctx)| Communicator::new(ctx, group)).collect()
}

/// Runs `work` for each rank on a thread of its own.
fn on_each<T: Send>(ranks: &[Communicator], work: impl Fn(&Communicator) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(ranks.iter().map(|rank| scope.spawn(|| work(rank))));
        threads.into_iter().map(|thread| thread.join().expect("no rank panics")).collect()
    })
}

/// Like [`on_each`]. A rank that fails aborts the group, so that no other waits for it.
fn all_succeed<T: Send>(
    ranks: &[Communicator],
    work: impl Fn(&Communicator) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    on_each(ranks, |rank| work(rank).inspect_err(|_| rank.abort())).into_iter().collect()
}

pub(super) fn collectives_follow_queued_work(fx: &Fixture) -> Outcome {
    let ((first, _), (second, _)) = (fx.open()?, fx.open()?);
    let results = all_succeed(&group_on(&[&first, &second, &first])?, |rank| {
        let (ctx, index) = (rank.context(), rank.rank().index());
        let (s, other, own) = (ctx.stream()?, ctx.stream()?, index as i32 + 1);
        let fresh = || ints(&other, &[own, 10 * own, 100 * own]);
        let (gathered, part) = (ctx.empty([3], DType::I32)?, ctx.empty([1], DType::I32)?);
        let (x, sum, sent, gathered_in_place) = (fresh()?, fresh()?, fresh()?, fresh()?);
        rank.all_gather(&s, &gathered, &x.rows(..1)?)?;
        rank.all_gather(&s, &gathered_in_place, &gathered_in_place.rows(index..=index)?)?;
        rank.all_reduce(&s, &sum, &sum, Reduction::Sum)?;
        rank.broadcast(&s, &sent, Rank::new(1, 3)?)?;
        rank.reduce_scatter(&s, &part, &x, Reduction::Max)?;
        Ok([gathered, gathered_in_place, sum, sent, part])
    })?;
    for (tensors, part) in results.iter().zip([3, 30, 300]) {
        let expected: [&[i32]; 5] =
            [&[1, 2, 3], &[1, 20, 300], &[6, 60, 600], &[2, 20, 200], &[part]];
        tensors.iter().zip(expected).try_for_each(|(tensor, values)| holds(tensor, values))?;
    }
    Ok(())
}

pub(super) fn ranks_load_their_own_plans(fx: &Fixture) -> Outcome {
    let ((first, _), (second, _)) = (fx.open()?, fx.open()?);
    let ranks = group_on(&[&first, &second, &first])?;
    let (count, first_seed) = (setting(COUNT, 2)?, setting(SEED, 0)?);
    for seed in (0..count).map(|index| first_seed.wrapping_add(index)) {
        let mut random = Rng::with_seed(seed.into());
        let stored = random_tensors(&mut random)?;
        // Every rank has to use both checkpoints.
        let is_filled = |it: &&Planned| it.stored.size() > ByteSize::ZERO;
        let common =
            || stored.chunks(3).filter_map(|of_one| of_one.iter().find(is_filled).cloned());
        let plan =
            |_| Ok(random_plan(&mut random, stored.clone())?.into_iter().chain(common()).collect());
        let plans = (0..ranks.len()).map(plan).collect::<Result<Vec<Vec<_>>>>()?;

        let loaded = all_succeed(&ranks, |rank| {
            let (index, ctx) = (rank.rank().index(), rank.context());
            let mut random = Rng::with_seed(u64::from(seed) * 3 + index as u64);
            let named = plans[index].iter().enumerate();
            let checkpoint: Checkpoint =
                named.map(|(at, it)| (at.to_string(), it.stored.clone())).collect();
            let mut loader = Loader::new().budget(ByteSize::kib(random.usize(20..100)));
            if (seed as usize + index).is_multiple_of(2) {
                return loader.load_together(&checkpoint, rank);
            }
            let targets = random_targets(&mut random, &checkpoint, ctx)?;
            loader.load_into_together(&checkpoint, &targets, rank)?.require_match()?;
            Ok(targets)
        });
        let loaded = loaded.map_err(|error| error.context(format_args!("with {SEED}={seed}")))?;
        for (rank, (plan, loaded)) in plans.iter().zip(&loaded).enumerate() {
            for (at, Planned { expected, story, .. }) in plan.iter().enumerate() {
                let what = format!("with {SEED}={seed}, {story} on rank {rank}");
                expected.expect(&what, loaded.get(&at.to_string())?)?;
            }
        }
    }
    Ok(())
}

pub(super) fn failed_rank_is_named_by_all(fx: &Fixture) -> Outcome {
    let (devices, weights) = ([Watched::open(fx)?, Watched::open(fx)?], layers(3, 5000));
    let (ranks, checkpoint) =
        (group_on(&[&devices[0].ctx, &devices[1].ctx])?, checkpoint_of(&weights)?);
    let load = |rank: &Communicator| Loader::new().load_together(&checkpoint, rank);

    let short = &devices[1].ctx;
    let room = short.stats().device.reserved - short.stats().device.live;
    short.set_cap(MemoryKind::Device, short.stats().device.reserved)?;
    let ballast = short.empty([room.get()], DType::U8)?;
    let held = || devices.each_ref().map(|it| (it.held(), it.ctx.stats().device.live));
    let before = held();
    for outcome in on_each(&ranks, load) {
        refusal(outcome, ErrorKind::OutOfMemory, "rank 1 of 2: the parameters need")?;
    }
    assert_eq!(held(), before, "the backends' memory, and the live device memory");

    drop(ballast);
    short.set_cap(MemoryKind::Device, None)?;
    let loaded = all_succeed(&ranks, load)?;
    devices
        .iter()
        .zip(&loaded)
        .try_for_each(|(it, loaded)| expect_loaded(&it.ctx, loaded, &weights))
}

pub(super) fn ranks_export_their_loads(fx: &Fixture) -> Outcome {
    let ((first, _), (second, _), (user, _)) = (fx.open()?, fx.open()?, fx.open()?);
    let weights = layers(3, 1000);
    let checkpoint = checkpoint_of(&weights)?;
    let load =
        |rank: &_| Loader::new().shareable().load_together(&checkpoint, rank)?.export_shared();
    for handle in all_succeed(&group_on(&[&first, &second])?, load)? {
        // SAFETY: nothing writes the weights any more.
        let imported = unsafe { Parameters::import_shared(&user, &handle, Access::Read) }?;
        expect_loaded(&user, &imported, &weights)?;
    }
    Ok(())
}
