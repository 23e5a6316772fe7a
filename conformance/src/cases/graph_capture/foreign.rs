//! Work that the driver itself captures.

use super::LEN;
use crate::cases::{Fixture, Outcome};
use crate::rig::{Plan, Resource, Rig, Sort, expect_bytes, noise, on_threads};
use gangway_core::{Command, ForeignHandle, Region, Work};

/// Runs a graph that copies new bytes to `input`, runs `foreign` and copies `output` out.
fn expect_passed_through(
    rig: &Rig,
    foreign: ForeignHandle,
    input: Region,
    output: Region,
) -> Outcome {
    let (stream, source, back) = (rig.stream()?, rig.pinned(LEN)?, rig.pinned(LEN)?);
    let mut plan = Plan::default();
    let slow = plan.add(rig.ballast()?, &[]);
    let before = plan.add(Command::Copy { to: input, from: source }, &[slow]);
    let node = plan.add_work(Work::Foreign(foreign), &[before]);
    plan.add(Command::Copy { to: back, from: output }, &[node]);
    let graph = rig.instantiate(&plan)?;
    rig.release(Resource::Foreign(foreign))?;
    (1..4).try_for_each(|round| {
        let bytes = noise(round, LEN);
        rig.write(source, &bytes)?;
        rig.launch(graph, stream)?;
        rig.finish(stream)?;
        expect_bytes("passed through the foreign node", &rig.read(back)?, &bytes)
    })
}

pub(super) fn foreign_work_is_kept_not_run(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let holding = |value| rig.holding(Sort::Device, &[value; LEN]);
    let (capturing, input, middle, output) =
        (rig.capture_stream()?, holding(1)?, holding(2)?, holding(3)?);
    let foreign = rig.capture_foreign(capturing, || {
        rig.copy(capturing, middle, input)?;
        Ok(rig.copy(capturing, output, middle)?)
    })?;
    expect_bytes("after the capture", &rig.read(output)?, &[3; LEN])?;
    rig.release(Resource::CaptureStream(capturing))?;
    expect_passed_through(&rig, foreign, input, output)?;
    rig.close()
}

pub(super) fn foreign_work_may_be_empty(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let cell = rig.holding(Sort::Device, &[0; LEN])?;
    let foreign = rig.capture_foreign(rig.capture_stream()?, || Ok(()))?;
    expect_passed_through(&rig, foreign, cell, cell)?;
    rig.close()
}

pub(super) fn foreign_capture_ignores_other_threads(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (capturing, input, output) = (rig.capture_stream()?, rig.device(LEN)?, rig.device(LEN)?);
    let foreign = rig.capture_foreign(capturing, || {
        rig.copy(capturing, output, input)?;
        on_threads(1, |_| {
            rig.expect_working("on another thread, during a capture")?;
            rig.query(rig.recorded_event(rig.stream()?)?)?;
            Ok(rig.free(rig.device(LEN)?)?)
        })
    })?;
    expect_passed_through(&rig, foreign, input, output)?;
    rig.close()
}

pub(super) fn patch_foreign(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, capturing, to) = (rig.stream()?, rig.capture_stream()?, rig.device(LEN)?);
    let copying = |seed| {
        let from = rig.holding(Sort::Device, &noise(seed, LEN))?;
        rig.capture_foreign(capturing, || Ok(rig.copy(capturing, to, from)?))
    };
    let mut plan = Plan::default();
    let node = plan.add_work(Work::Foreign(copying(0)?), &[]);
    let mut graph = rig.instantiate(&plan)?;
    for round in 1..3 {
        let foreign = copying(round)?;
        rig.patch(&mut graph, &mut plan, node, Work::Foreign(foreign))?;
        rig.release(Resource::Foreign(foreign))?;
        rig.launch(graph, stream)?;
        rig.finish(stream)?;
        expect_bytes(format_args!("after patch {round}"), &rig.read(to)?, &noise(round, LEN))?;
    }
    rig.close()
}
