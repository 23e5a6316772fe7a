//! The jobs that fill tables, resize launches and load modules.

use super::jobs::{keep, replacements_and_replays, unchanged};
use super::scene::{A, B, E, LEN, Scene};
use super::trial::Trial;
use crate::case::{Outcome, Stop};
use crate::cases::modules::sources::{basics, launch_put, look_up, looked_up, put, with_variables};
use crate::cases::sample_launches::{CountBlocks, TableSub};
use gangway_core::{DType, Result};
use gangway_runtime::{Context, ScalarSlot, Stream, Tensor};

/// Makes a call that changes no tensor, and returns what it made.
fn make<T>(trial: &mut Trial, name: &str, call: impl Fn(&Context) -> Result<T>) -> Result<T, Stop> {
    let mut made = None;
    trial.call(name, |it| call(&it.ctx).map(|new| made = Some(new)), unchanged)?;
    Ok(made.expect("a call that fails is retried"))
}

pub(super) fn tables(trial: &mut Trial) -> Outcome {
    let sub = make(trial, "load_kernel", TableSub::load)?;
    let eager =
        |it: &mut Scene| sub.launch(&it.stream, &it.tensors[E], &it.tensors[E], &it.tensors[B]);
    trial.call("a launch with a table", eager, |m| {
        (0..LEN).for_each(|i| m.values[E][i] -= m.values[B][i]);
    })?;
    let read = |s: &Stream, to: &Tensor, from: &Tensor| {
        sub.launch(s, to, from, &s.zeros([LEN], DType::I32)?)
    };
    let capture = |it: &mut Scene| it.capture(None, LEN, read).map(|graph| it.graph = graph);
    trial.call("a capture", capture, unchanged)?;
    replacements_and_replays(trial)
}

pub(super) fn resizing(trial: &mut Trial) -> Outcome {
    let (count, blocks) = (make(trial, "load_kernel", CountBlocks::load)?, ScalarSlot::new(1));
    let read = |s: &Stream, to: &Tensor, from: &Tensor| {
        s.copy(to, from)?;
        count.launch(s, to, &blocks)
    };
    let capture = |it: &mut Scene| it.capture(None, LEN, read).map(|graph| it.graph = graph);
    trial.call("a capture", capture, |m| m.counted = 1)?;
    for size in [3, 0, 2] {
        trial.call("set", |it| it.graph.set(&blocks, size), |m| m.counted = size)?;
        trial.replay()?;
    }
    Ok(())
}

pub(super) fn modules(trial: &mut Trial) -> Outcome {
    let module = make(trial, "load_module", |ctx| ctx.load_module(&basics()))?;
    let kernel = make(trial, "Module::kernel", |_| module.kernel(&put()))?;
    let launch = |it: &mut Scene| launch_put(&it.stream, &kernel, &it.tensors[E], -2);
    trial.call("a launch", launch, |m| m.values[E][0] = -2)
}

pub(super) fn module_variables(trial: &mut Trial) -> Outcome {
    let module = make(trial, "load_module", |ctx| ctx.load_module(&with_variables()))?;
    let (kernel, table) =
        (make(trial, "Module::kernel", |_| module.kernel(&look_up()))?, module.variable("table")?);
    trial.call("a copy to a variable", |it| it.side.copy(&table, &it.tensors[A]), unchanged)?;
    // The kernel counts its launches, so one too many shows.
    trial.call("a launch", keep(|it| looked_up(&it.stream, &kernel)), |m| {
        m.push_copy(A);
        m.add(m.values.len() - 1, 10);
    })
}
