//! The jobs whose backend calls are failed in turn: each call, beside its effect on the model.

use super::scene::{A, B, C, D, E, LEN, Model, PAGEABLE, PINNED_IN, PINNED_OUT, Scene};
use super::trial::{Failure, Trial};
use crate::case::Outcome;
use crate::cases::parameter_sync::checkpoint_of_ints;
use crate::cases::support::{copy_of, foreign_copy};
use gangway_core::{Access, Capability, DType, Result};
use gangway_runtime::{Contents, Execution, Place, Stream, Tensor};

pub(super) fn unchanged(_: &mut Model) {}

/// Adds what `make` returns to the scene.
pub(super) fn keep(
    make: impl Fn(&Scene) -> Result<Tensor>,
) -> impl FnMut(&mut Scene) -> Result<()> {
    move |it| make(it).map(|tensor| it.tensors.push(tensor))
}

pub(super) fn copies_and_fills(trial: &mut Trial) -> Outcome {
    for (to, from) in [(E, A), (PINNED_OUT, B), (A, PINNED_IN), (B, PAGEABLE)] {
        let copy = |it: &mut Scene| it.stream.copy(&it.tensors[to], &it.tensors[from]);
        trial.call(&format!("a copy from {from} to {to}"), copy, |m| m.copy(to, from))?;
    }
    // A backend without fills gets several copies in place of one.
    let has_fills = trial.scene.ctx.supports(Capability::Fill);
    let failure = if has_fills { Failure::Nothing } else { Failure::Part };
    for to in [E, PINNED_IN] {
        let fill = |it: &mut Scene| it.side.fill(&it.tensors[to], -3);
        trial.call_that_leaves(failure, "fill", fill, |m| m.fill(to, -3))?;
    }
    for to in [E, PINNED_IN] {
        let upload = |it: &mut Scene| it.stream.upload_into(&it.tensors[to], &[-4; LEN]);
        trial.call("upload_into", upload, |m| m.fill(to, -4))?;
    }
    let moved = |it: &mut Scene| {
        let mut arguments = [PINNED_IN, PINNED_OUT].map(|index| it.tensors[index].clone());
        let outcome = it.side.move_pinned(&mut arguments);
        let is_unmoved = arguments[0].shares_storage(&it.tensors[PINNED_IN]);
        assert_eq!(is_unmoved, outcome.is_err(), "whether the arguments are still pinned");
        outcome.map(|_| it.tensors.extend(arguments))
    };
    trial.call("move_pinned", moved, |m| {
        [PINNED_IN, PINNED_OUT].into_iter().for_each(|it| m.push_copy(it))
    })?;
    let downloaded =
        |it: &Scene| Tensor::from_vec([LEN], it.side.download::<i32>(&it.tensors[A])?.wait()?);
    trial.call("download", keep(downloaded), |m| m.push_copy(A))?;
    let read = |it: &Scene| Tensor::from_vec([LEN], it.tensors[E].to_vec::<i32>()?);
    trial.call("to_vec", keep(read), |m| m.push_copy(E))?;
    trial.call("trim", |it| it.ctx.trim().map(drop), unchanged)
}

pub(super) fn launches(trial: &mut Trial) -> Outcome {
    trial.call("an add", |it| it.stream.add_assign(&it.tensors[E], 1), |m| m.add(E, 1))?;
    for _ in 0..2 {
        let add = |it: &mut Scene| it.side.add_assign(&it.tensors[PINNED_IN].mapped()?, 10);
        trial.call("an add in pinned memory", add, |m| m.add(PINNED_IN, 10))?;
    }
    let sum = keep(|it| it.side.add(&it.tensors[E], 0));
    trial.call("an add with a new result", sum, |m| m.push_copy(E))
}

pub(super) fn loans_and_guards(trial: &mut Trial) -> Outcome {
    for (lent, access) in [(A, Access::Read), (E, Access::ReadWrite), (PINNED_IN, Access::Write)] {
        trial.call("lend", |it| it.stream.lend(&it.tensors[lent], access).map(drop), unchanged)?;
    }
    let write = |it: &mut Scene| it.tensors[PINNED_IN].write::<i32>().map(|mut it| it.fill(-5));
    trial.call("write", write, |m| m.fill(PINNED_IN, -5))?;
    trial.replay()?;
    trial.call("read", |it| it.tensors[PINNED_OUT].read::<i32>().map(drop), unchanged)?;
    let overlapping = |it: &mut Scene| {
        let host = &it.tensors[PINNED_OUT];
        let middle = host.rows(1..2)?;
        let _first = middle.read::<i32>()?;
        host.read::<i32>().map(drop)
    };
    trial.call("reads that overlap", overlapping, unchanged)?;
    trial.call("wait_event", |it| it.side.wait_event(&it.stream.record_event()?), unchanged)?;
    trial.call("synchronize", |it| it.ctx.synchronize(), unchanged)
}

pub(super) fn replacements_and_replays(trial: &mut Trial) -> Outcome {
    trial.replay()?;
    for (old, new) in [(A, E), (E, A)] {
        let replace =
            |it: &mut Scene| it.graph.replace_strict(&[(&it.tensors[old], &it.tensors[new])]);
        trial.call("replace", |it| replace(it).map(drop), |m| m.input = new)?;
        trial.replay()?;
    }
    trial.call("set", |it| it.graph.set(&it.scalar, -6), |m| m.scalar = -6)?;
    let failure = Failure::of_replay(trial.scene.graph.execution()?);
    trial.call_that_leaves(failure, "replay_on", |it| it.graph.replay_on(&it.side), Model::replay)
}

/// The input has so many readers that the runtime copies it, from its second replacement on.
pub(super) fn copied_inputs(trial: &mut Trial) -> Outcome {
    let readers = trial.scene.ctx.info().limits.min_readers_to_copy.clamp(1, 64);
    let read =
        |s: &Stream, to: &Tensor, from: &Tensor| (0..readers).try_for_each(|_| s.copy(to, from));
    let capture = |it: &mut Scene| it.capture(None, LEN, read).map(|graph| it.graph = graph);
    trial.call("a capture", capture, unchanged)?;
    replacements_and_replays(trial)
}

pub(super) fn foreign_work(trial: &mut Trial) -> Outcome {
    let backend = trial.scene.backend.clone();
    let read = |s: &Stream, to: &Tensor, from: &Tensor| foreign_copy(&backend, s, to, from);
    let eager = |it: &mut Scene| read(&it.stream, &it.tensors[PINNED_OUT], &it.tensors[D]);
    trial.call("foreign work", eager, |m| m.copy(PINNED_OUT, D))?;
    let capture = |it: &mut Scene| it.capture(None, LEN, read).map(|graph| it.graph = graph);
    trial.call("a capture", capture, unchanged)?;
    replacements_and_replays(trial)
}

pub(super) fn captures(trial: &mut Trial) -> Outcome {
    let mut larger = None;
    let capture =
        |it: &mut Scene| it.capture(None, 1 << 20, Stream::copy).map(|graph| larger = Some(graph));
    trial.call("a larger capture in the pool", capture, unchanged)?;
    trial.replay()?;
    let emulated = |it: &mut Scene| {
        it.capture(Some(Execution::Emulated), LEN, Stream::copy).map(|graph| it.graph = graph)
    };
    trial.call("a capture to be emulated", emulated, unchanged)?;
    trial.replay()
}

pub(super) fn graphed_calls(trial: &mut Trial) -> Outcome {
    let (latest, failure) =
        (trial.scene.tensors[E].clone(), Failure::of_replay(trial.scene.graph.execution()?));
    // It returns the argument of the call before, so a run too many shows.
    let mut delayed = trial.scene.stream.graphed(|s: &Stream, x: &Tensor| {
        let previous = s.context().empty_like(Place::Pinned, &latest)?;
        s.copy(&previous, &copy_of(s, &latest)?)?;
        s.copy(&latest, x).map(|()| previous)
    });
    for argument in [A, PINNED_IN, C] {
        let call = |it: &mut Scene| {
            delayed.call(&mut it.tensors[argument].clone()).map(|result| it.tensors.push(result))
        };
        trial.call_that_leaves(failure, "a graphed call", call, |m| {
            m.push_copy(E);
            m.copy(E, argument);
        })?;
    }
    Ok(())
}

pub(super) fn staged_transfers(trial: &mut Trial) -> Outcome {
    let checkpoint = checkpoint_of_ints(&[("a", &[-7; LEN]), ("e", &[-8; LEN])])?;
    let refresh =
        |it: &mut Scene| checkpoint.refresh([("a", &it.tensors[A]), ("e", &it.tensors[E])]);
    trial.call_that_leaves(Failure::Mixture, "refresh", refresh, |m| {
        m.fill(A, -7);
        m.fill(E, -8);
    })?;
    let download = |it: &mut Scene| it.stream.copy(&it.tensors[PAGEABLE], &it.tensors[D]);
    trial.call("a copy to pageable memory", download, |m| m.copy(PAGEABLE, D))?;

    // Just over the size up to which an upload is one copy.
    const LARGE: usize = (1 << 19) + 1;
    let (large, values) = (trial.model.values.len(), vec![-9; LARGE]);
    let zeros = keep(|it| it.side.zeros([LARGE], DType::I32));
    trial.call("zeros", zeros, |m| m.values.push(vec![0; LARGE]))?;
    let upload = |it: &mut Scene| it.stream.upload_into(&it.tensors[large], &values);
    trial.call_that_leaves(Failure::Mixture, "a large upload", upload, |m| {
        m.values[large].clone_from(&values);
    })
}

pub(super) fn growing_and_sleeping(trial: &mut Trial) -> Outcome {
    let (group, mut made) = (trial.scene.ctx.memory_group("all")?, Vec::new());
    trial.call(
        "growable",
        |it| it.ctx.growable([1 << 20], DType::I32).map(|it| made.push(it)),
        unchanged,
    )?;
    let (cache, rows) = (&made[0], [0..LEN, (1 << 20) - LEN..1 << 20]);
    let unless_failed = |outcome: Result<()>, before: &[_]| {
        outcome.inspect_err(|_| assert_eq!(cache.committed(), before, "the committed rows"))
    };
    for (count, more) in rows.iter().enumerate() {
        trial.call(
            "commit",
            |_| unless_failed(cache.commit(more.clone()), &rows[..count]),
            unchanged,
        )?;
    }
    let filled = keep(|it| {
        let first = cache.tensor().rows(..LEN)?;
        it.side.copy(&first, &it.tensors[E]).map(|()| first)
    });
    trial.call("a copy", filled, |m| m.push_copy(E))?;
    trial.call("decommit", |_| unless_failed(cache.decommit(LEN..), &rows), unchanged)?;
    let add = |it: &mut Scene| {
        let added = group.add(it.tensors[A..=E].iter().chain([cache.tensor()]));
        assert_eq!(group.size()?.get(), if added.is_ok() { 6 * 4 * LEN } else { 0 });
        added
    };
    trial.call("add", add, unchanged)?;
    // The scene cannot be read while it sleeps, so a failed wake is tried again at once.
    let cycle = |it: &mut Scene| {
        group.sleep(Contents::Keep).inspect_err(|_| assert!(!group.is_asleep()))?;
        group.wake().or_else(|_| {
            assert!(group.is_asleep() && it.tensors[A].is_asleep(), "a failed wake woke it");
            group.wake()
        })
    };
    trial.call("a sleep and a wake", cycle, unchanged)?;
    trial.replay()
}
