//! The jobs that swap blocks, and the calls on the streams that do.

use super::jobs::unchanged;
use super::scene::{A, B, E, LEN, Model, PAGEABLE, PINNED_IN, PINNED_OUT, Scene};
use super::trial::{Failure, Trial};
use crate::case::Outcome;
use gangway_core::{Capability, StreamPriority};
use gangway_runtime::{BlockSlot, Stream, Tensor, Untouched};

/// Each pair is the element that is written and the one that is read.
fn moves(to: usize, from: usize, pairs: [(usize, usize); 2]) -> impl Fn(&mut Model) {
    move |m| pairs.iter().for_each(|pair| m.values[to][pair.0] = m.values[from][pair.1])
}

pub(super) fn row_copies(trial: &mut Trial) -> Outcome {
    let ctx = trial.scene.ctx.clone();
    let without =
        |capability| if ctx.supports(capability) { Failure::Nothing } else { Failure::Part };
    for (to, from) in [(PINNED_OUT, A), (E, PAGEABLE)] {
        let copy = |it: &mut Scene| {
            it.stream.copy_blocks(&it.tensors[to], &[0, 2], &it.tensors[from], &[3, 1])
        };
        let effect = moves(to, from, [(0, 3), (2, 1)]);
        trial.call_that_leaves(without(Capability::BlockCopies), "copy_blocks", copy, effect)?;
    }
    let copy = |it: &mut Scene| {
        let [to, from] = [B, PINNED_IN].map(|index| it.tensors[index].reshape([2, 2]));
        it.side.copy_columns(&to?, 1.., &from?, ..1)
    };
    let effect = moves(B, PINNED_IN, [(1, 0), (3, 2)]);
    trial.call_that_leaves(without(Capability::PitchedCopies), "copy_columns", copy, effect)?;
    let copy = |it: &mut Scene| {
        let t = &it.tensors;
        it.stream.copy_many(&[(&t[E], &t[A]), (&t[PINNED_OUT], &t[PINNED_IN])])
    };
    trial.call_that_leaves(Failure::Part, "copy_many", copy, |m| {
        m.copy(E, A);
        m.copy(PINNED_OUT, PINNED_IN);
    })
}

pub(super) fn block_slots(trial: &mut Trial) -> Outcome {
    let rotated = |by| Vec::from_iter((0..LEN).map(|row| (row + by) % LEN));
    let slot = BlockSlot::new(&rotated(0), &rotated(0))?;
    let read = |s: &Stream, to: &Tensor, from: &Tensor| s.copy_blocks_by(to, from, &slot);
    let capture = |it: &mut Scene| it.capture(None, LEN, read).map(|graph| it.graph = graph);
    trial.call("a capture", capture, unchanged)?;
    let set = |it: &mut Scene| it.graph.set_blocks(&slot, &rotated(0), &rotated(1));
    trial.call("set_blocks", set, |m| m.rotation = 1)?;
    // SAFETY: the graph has no kernel.
    let replay = |it: &mut Scene| unsafe {
        it.graph.replay_with_untouched(&Untouched::new().tensor(&it.tensors[A]))
    };
    let failure = Failure::of_replay(trial.scene.graph.execution()?);
    trial.call_that_leaves(failure, "replay_with_untouched", replay, Model::replay)
}

pub(super) fn stream_calls(trial: &mut Trial) -> Outcome {
    let open = |it: &mut Scene| {
        it.ctx.stream_with_priority(StreamPriority::High).map(|new| it.stream = new)
    };
    trial.call("stream_with_priority", open, unchanged)?;
    trial.call("query", |it| it.side.query().map(drop), unchanged)?;
    if trial.scene.ctx.supports(Capability::TimedEvents) {
        let time = |it: &mut Scene| {
            let start = it.side.record_timed_event()?;
            it.stream.record_timed_event()?.elapsed_since(&start).map(drop)
        };
        trial.call("timing", time, unchanged)?;
    }
    Ok(())
}
