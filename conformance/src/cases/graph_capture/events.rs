//! Events that a graph records before it ends.

use super::LEN;
use crate::case::Stop;
use crate::cases::{Fixture, Outcome};
use crate::rig::{Lag, Plan, ROUNDS, Resource, Rig, Sort, expect_bytes, noise};
use gangway_core::{Command, EventHandle, EventStatus, EventWait, NodeIndex, Region, Result, Work};

/// Adds a chain of `count` slow nodes behind `after`, and returns its end.
fn slow_chain(
    rig: &Rig,
    plan: &mut Plan<'_>,
    count: usize,
    after: &[NodeIndex],
) -> Result<NodeIndex> {
    let ballast = rig.ballast()?;
    let first = plan.add(ballast, after);
    Ok((1..count).fold(first, |last, _| plan.add(ballast, &[last])))
}

/// A branch of a graph that is slow to copy a message from `source` to `target`.
struct Delivery {
    source: Region,
    target: Region,
    node: NodeIndex,
}

impl Delivery {
    fn add(rig: &Rig, plan: &mut Plan<'_>, sort: Sort, delay: usize) -> Result<Self> {
        let (source, target) = (rig.pinned(LEN)?, rig.holding(sort, &[0; LEN])?);
        let slow = slow_chain(rig, plan, delay, &[])?;
        let node = plan.add(Command::Copy { to: target, from: source }, &[slow]);
        Ok(Self { source, target, node })
    }

    fn prepare(&self, rig: &Rig, seed: usize) -> Result<Vec<u8>> {
        let message = noise(seed, LEN);
        rig.write(self.source, &message).map(|()| message)
    }
}

/// Waits for `event`: by blocking in even rounds, and by polling in odd ones.
fn await_event(rig: &Rig, event: EventHandle, round: usize) -> Result<()> {
    if round.is_multiple_of(2) { rig.synchronize(event) } else { rig.poll(event) }
}

/// The first event follows the slowest branch. The second names a quicker one, so it waits for the
/// slowest only through the first. Each event takes turns at being the one that is waited for.
pub(super) fn event_node_follows_its_nodes(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, mut plan) = (rig.stream()?, Plan::default());
    let quick = Delivery::add(&rig, &mut plan, Sort::Pinned, 4)?;
    let slow = Delivery::add(&rig, &mut plan, Sort::Pinned, 8)?;
    slow_chain(&rig, &mut plan, 4, &[quick.node, slow.node])?;
    let events = [rig.event(EventWait::Fast)?, rig.event(EventWait::Sleep)?];
    let first = plan.add_work(Work::RecordEvent(events[0]), &[slow.node]);
    plan.add_work(Work::RecordEvent(events[1]), &[quick.node, first]);
    let graph = rig.instantiate(&plan)?;
    for round in 0..ROUNDS {
        let messages = [slow.prepare(&rig, 2 * round)?, quick.prepare(&rig, 2 * round + 1)?];
        let which = round / 2 % 2;
        rig.launch(graph, stream)?;
        await_event(&rig, events[which], round)?;
        for (delivery, message) in [&slow, &quick].into_iter().zip(&messages).take(which + 1) {
            let what = format!("once event {which} of launch {round} is complete");
            expect_bytes(what, &rig.read(delivery.target)?, message)?;
            rig.write(delivery.source, &[0; LEN])?;
        }
        rig.finish(stream)?;
        for event in events {
            assert_eq!(rig.query(event)?, EventStatus::Complete, "an event, after its launch");
        }
    }
    rig.close()
}

pub(super) fn event_node_follows_the_stream(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, event, mut plan) = (rig.stream()?, rig.event(EventWait::Fast)?, Plan::default());
    let (source, target) = (rig.pinned(LEN)?, rig.holding(Sort::Pinned, &[0; LEN])?);
    slow_chain(&rig, &mut plan, 1, &[])?;
    plan.add_work(Work::RecordEvent(event), &[]);
    let graph = rig.instantiate(&plan)?;
    for round in 0..ROUNDS {
        let message = noise(round, LEN);
        rig.write(source, &message)?;
        rig.delay(stream)?;
        rig.copy(stream, target, source)?;
        rig.launch(graph, stream)?;
        await_event(&rig, event, round)?;
        expect_bytes("copied before the launch", &rig.read(target)?, &message)?;
    }
    rig.close()
}

pub(super) fn event_node_follows_foreign_work(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, event, mut plan) = (rig.stream()?, rig.event(EventWait::Fast)?, Plan::default());
    let (source, middle) = (rig.pinned(LEN)?, rig.device(LEN)?);
    let target = rig.holding(Sort::Pinned, &[0; LEN])?;
    let (capturing, ballast) = (rig.capture_stream()?, rig.ballast()?);
    let foreign = rig.capture_foreign(capturing, || {
        (0..8).try_for_each(|_| rig.submit(capturing, ballast))?;
        rig.copy(capturing, middle, source)?;
        Ok(rig.copy(capturing, target, middle)?)
    })?;
    let node = plan.add_work(Work::Foreign(foreign), &[]);
    slow_chain(&rig, &mut plan, 4, &[node])?;
    plan.add_work(Work::RecordEvent(event), &[node]);
    let graph = rig.instantiate(&plan)?;
    for round in 0..ROUNDS {
        let message = noise(round, LEN);
        rig.write(source, &message)?;
        rig.launch(graph, stream)?;
        await_event(&rig, event, round)?;
        expect_bytes("copied by the foreign work", &rig.read(target)?, &message)?;
    }
    rig.close()
}

pub(super) fn event_node_orders_streams(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, consumer, received) = (rig.stream()?, rig.stream()?, rig.pinned(LEN)?);
    let (event, mut plan) = (rig.event(EventWait::Fast)?, Plan::default());
    let lag = Lag::of(&rig, stream, Some(consumer))?;
    let delivery = Delivery::add(&rig, &mut plan, Sort::Device, 8)?;
    slow_chain(&rig, &mut plan, 4, &[delivery.node])?;
    plan.add_work(Work::RecordEvent(event), &[delivery.node]);
    let graph = rig.instantiate(&plan)?;
    for round in 0..ROUNDS {
        let message = delivery.prepare(&rig, round)?;
        lag.queue(&rig, stream)?;
        rig.launch(graph, stream)?;
        rig.wait(consumer, event)?;
        rig.copy(consumer, received, delivery.target)?;
        rig.finish(consumer)?;
        expect_bytes("read by the waiting stream", &rig.read(received)?, &message)?;
    }
    lag.require_seen()?;
    rig.close()
}

pub(super) fn eight_event_nodes(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, ballast, mut plan) = (rig.stream()?, rig.ballast()?, Plan::default());
    let (message, mut steps, mut last) = (noise(1, LEN), Vec::new(), None);
    let from = rig.holding(Sort::Device, &message)?;
    for _ in 0..8 {
        let to = rig.holding(Sort::Pinned, &[0; LEN])?;
        let slow = plan.add(ballast, last.as_slice());
        let copy = *last.insert(plan.add(Command::Copy { to, from }, &[slow]));
        steps.push((copy, to, spent_event(&rig)?));
    }
    let mut previous = None;
    for &(copy, _, event) in &steps {
        let after = Vec::from_iter([copy].into_iter().chain(previous));
        previous = Some(plan.add_work(Work::RecordEvent(event), &after));
    }
    let graph = rig.instantiate(&plan)?;
    rig.delay(stream)?;
    rig.launch(graph, stream)?;
    for (index, (_, to, event)) in steps.into_iter().enumerate() {
        await_event(&rig, event, index)?;
        expect_bytes(format_args!("copied before event node {index}"), &rig.read(to)?, &message)?;
    }
    rig.close()
}

/// Seeing it once is enough, so a host that is slow to wake gets many tries and longer graphs.
pub(super) fn event_node_spares_other_nodes(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, event) = (rig.stream()?, rig.event(EventWait::Fast)?);
    let mut ever_pending = false;
    for others in [16, 64, 256] {
        let mut plan = Plan::default();
        let first = slow_chain(&rig, &mut plan, 1, &[])?;
        slow_chain(&rig, &mut plan, others, &[first])?;
        plan.add_work(Work::RecordEvent(event), &[first]);
        let graph = rig.instantiate(&plan)?;
        for _ in 0..ROUNDS {
            // Keeps the device from running the nodes as fast as the launch queues them.
            rig.delay(stream)?;
            rig.launch(graph, stream)?;
            let end = rig.recorded_event(stream)?;
            ever_pending |= rig.query(end)? == EventStatus::Pending;
            rig.synchronize(event)?;
            if rig.query(end)? == EventStatus::Pending {
                return rig.close();
            }
        }
    }
    Err(match ever_pending {
        true => Stop::failed("whenever the event was complete, so was the whole launch"),
        false => Stop::Limit("the device finishes a launch before it answers a query".into()),
    })
}

/// An event that has been recorded and is complete, so that a launch which misses it shows.
fn spent_event(rig: &Rig) -> Result<EventHandle> {
    let event = rig.recorded_event(rig.stream()?)?;
    rig.synchronize(event).map(|()| event)
}

pub(super) fn patch_event(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, mut event, mut plan) = (rig.stream()?, spent_event(&rig)?, Plan::default());
    let delivery = Delivery::add(&rig, &mut plan, Sort::Pinned, 8)?;
    let node = plan.add_work(Work::RecordEvent(event), &[delivery.node]);
    let mut graph = rig.instantiate(&plan)?;
    for round in 0..ROUNDS {
        let old = std::mem::replace(&mut event, spent_event(&rig)?);
        let message = delivery.prepare(&rig, round)?;
        rig.patch(&mut graph, &mut plan, node, Work::RecordEvent(event))?;
        // The first old event is kept, so that an ignored patch shows as wrong data.
        if round > 0 {
            rig.release(Resource::Event(old))?;
        }
        rig.launch(graph, stream)?;
        await_event(&rig, event, round)?;
        expect_bytes(format_args!("after patch {round}"), &rig.read(delivery.target)?, &message)?;
    }
    rig.release(Resource::Event(event))?;
    rig.finish(stream)?;
    rig.release(Resource::Graph(graph))?;

    // A graph that was never launched, and never patched.
    let event = rig.event(EventWait::Fast)?;
    let mut plan = Plan::default();
    plan.add_work(Work::RecordEvent(event), &[]);
    let graph = rig.instantiate(&plan)?;
    rig.release(Resource::Event(event))?;
    rig.release(Resource::Graph(graph))?;
    rig.close()
}

/// Each launch has an event and a target of its own, and all are queued before any is waited for.
pub(super) fn patch_event_spares_queued_launches(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, mut plan) = (rig.stream()?, Plan::default());
    let delivery = Delivery::add(&rig, &mut plan, Sort::Device, 8)?;
    let node = plan.add_work(Work::RecordEvent(spent_event(&rig)?), &[delivery.node]);
    let (mut graph, message) = (rig.instantiate(&plan)?, delivery.prepare(&rig, 0)?);
    let fresh = |_| Ok((spent_event(&rig)?, rig.holding(Sort::Pinned, &[0; LEN])?));
    let launches = (0..ROUNDS).map(fresh).collect::<Result<Vec<_>>>()?;
    for &(event, target) in &launches {
        rig.patch(&mut graph, &mut plan, node, Work::RecordEvent(event))?;
        rig.delay(stream)?;
        rig.copy(stream, target, delivery.source)?;
        rig.launch(graph, stream)?;
    }
    for (round, &(event, target)) in launches.iter().enumerate() {
        await_event(&rig, event, round)?;
        expect_bytes(format_args!("copied before launch {round}"), &rig.read(target)?, &message)?;
        rig.release(Resource::Event(event))?;
    }
    rig.close()
}
