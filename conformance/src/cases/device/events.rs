//! Events, waits and threads.

use crate::cases::{Fixture, Outcome};
use crate::rig::{Lag, ROUNDS, Resource, Rig, Sort, expect_bytes, noise, on_threads};
use gangway_core::{EventStatus, EventWait, Region, Result, StreamHandle};

const LEN: usize = 256;

/// A stream that is slow to deliver a message.
struct Producer<'a> {
    rig: &'a Rig,
    stream: StreamHandle,
    source: Region,
    target: Region,
    lag: Lag,
}

impl<'a> Producer<'a> {
    /// It is slow enough to fall behind the idle stream `consumer`, or else behind the host.
    fn new(rig: &'a Rig, sort: Sort, consumer: Option<StreamHandle>) -> Result<Self> {
        let (source, target) = (rig.pinned(LEN)?, rig.holding(sort, &[0; LEN])?);
        let stream = rig.stream()?;
        Ok(Self { rig, stream, source, target, lag: Lag::of(rig, stream, consumer)? })
    }

    /// Queues the delivery of a message to `target`, and returns the message.
    fn send(&self, seed: usize) -> Result<Vec<u8>> {
        let message = noise(seed, LEN);
        self.rig.write(self.source, &message)?;
        self.lag.queue(self.rig, self.stream)?;
        self.rig.copy(self.stream, self.target, self.source).map(|()| message)
    }
}

/// Streams can share a hardware queue, so it is enough that one of them lags.
fn require_a_lag(producers: &[Producer<'_>]) -> Outcome {
    producers
        .iter()
        .map(|producer| producer.lag.require_seen())
        .reduce(Result::or)
        .unwrap_or(Ok(()))
}

pub(super) fn synchronize_waits(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let producer = Producer::new(&rig, Sort::Pinned, None)?;
    for round in 0..ROUNDS {
        let wait = [EventWait::Fast, EventWait::Sleep][round % 2];
        let (event, message) = (rig.event(wait)?, producer.send(round)?);
        rig.record(producer.stream, event)?;
        rig.synchronize(event)?;
        expect_bytes(format_args!("after a {wait:?} wait"), &rig.read(producer.target)?, &message)?;
        assert_eq!(rig.query(event)?, EventStatus::Complete, "the event, after it was waited for");
    }
    producer.lag.require_seen()?;
    rig.close()
}

pub(super) fn query_completes_with_the_work(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let producer = Producer::new(&rig, Sort::Pinned, None)?;
    for round in 0..ROUNDS {
        let message = producer.send(round)?;
        let event = rig.recorded_event(producer.stream)?;
        rig.poll(event)?;
        expect_bytes("once the event is complete", &rig.read(producer.target)?, &message)?;
        rig.delay(producer.stream)?;
        assert_eq!(rig.query(event)?, EventStatus::Complete, "the event, with new work behind it");
    }
    producer.lag.require_seen()?;
    rig.close()
}

pub(super) fn event_of_an_idle_stream(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    rig.release(Resource::Event(rig.event(EventWait::Sleep)?))?;
    let (stream, other) = (rig.stream()?, rig.stream()?);
    let event = rig.recorded_event(stream)?;
    rig.wait(other, event)?;
    rig.finish(other)?;
    rig.synchronize(event)?;
    assert_eq!(rig.query(event)?, EventStatus::Complete, "the event, after it was waited for");
    rig.close()
}

pub(super) fn event_is_reusable(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let producer = || Producer::new(&rig, Sort::Pinned, None);
    let producers = [producer()?, producer()?];
    let event = rig.event(EventWait::Fast)?;
    for round in 0..ROUNDS {
        let producer = &producers[round / 2 % 2];
        let message = producer.send(round)?;
        rig.record(producer.stream, event)?;
        if round % 3 == 2 { rig.poll(event) } else { rig.synchronize(event) }?;
        let seen = rig.read(producer.target)?;
        expect_bytes(format_args!("after recording {}", round + 1), &seen, &message)?;
    }
    require_a_lag(&producers)?;
    rig.close()
}

/// Has one stream wait for `count` producers, and then gather what they sent.
fn gather(fx: &Fixture, count: usize) -> Outcome {
    let rig = Rig::open(fx)?;
    let (consumer, gathered) = (rig.stream()?, rig.pinned(count * LEN)?);
    let producers = (0..count).map(|_| Producer::new(&rig, Sort::Device, Some(consumer)));
    let producers = producers.collect::<Result<Vec<_>>>()?;
    for round in 0..ROUNDS {
        let mut expected = Vec::new();
        for (index, producer) in producers.iter().enumerate() {
            // Each producer takes a turn at being the last to deliver.
            if index == round % count {
                (0..count).try_for_each(|_| rig.delay(producer.stream))?;
            }
            expected.extend(producer.send(round * count + index)?);
            rig.wait(consumer, rig.recorded_event(producer.stream)?)?;
        }
        for (index, producer) in producers.iter().enumerate() {
            rig.copy(consumer, gathered.part(index * LEN, LEN), producer.target)?;
        }
        rig.finish(consumer)?;
        expect_bytes("read by the waiting stream", &rig.read(gathered)?, &expected)?;
    }
    require_a_lag(&producers)?;
    rig.close()
}

pub(super) fn wait_orders_streams(fx: &Fixture) -> Outcome {
    gather(fx, 1)
}

pub(super) fn waits_add_up(fx: &Fixture) -> Outcome {
    gather(fx, 3)
}

pub(super) fn event_covers_waits(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let relay = rig.stream()?;
    let producer = Producer::new(&rig, Sort::Pinned, Some(relay))?;
    for round in 0..ROUNDS {
        let message = producer.send(round)?;
        rig.wait(relay, rig.recorded_event(producer.stream)?)?;
        rig.finish(relay)?;
        expect_bytes("once the waiting stream is idle", &rig.read(producer.target)?, &message)?;
    }
    producer.lag.require_seen()?;
    rig.close()
}

pub(super) fn wait_outlives_its_event(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (consumer, received) = (rig.stream()?, rig.pinned(LEN)?);
    let producer = Producer::new(&rig, Sort::Device, Some(consumer))?;
    for round in 0..ROUNDS {
        let message = producer.send(round)?;
        let event = rig.recorded_event(producer.stream)?;
        // The consumer has yet to reach its wait when the event changes.
        (0..3).try_for_each(|_| rig.delay(consumer))?;
        rig.wait(consumer, event)?;
        rig.copy(consumer, received, producer.target)?;
        rig.synchronize(event)?;
        if round % 2 == 0 {
            rig.release(Resource::Event(event))?;
        } else {
            // A wait that followed the event here would wait for itself.
            rig.record(consumer, event)?;
        }
        rig.finish(consumer)?;
        expect_bytes("read by the waiting stream", &rig.read(received)?, &message)?;
    }
    producer.lag.require_seen()?;
    rig.close()
}

/// A binary semaphore would let only the first wait through, or hold only the first back.
pub(super) fn streams_share_an_event(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let consumers = [(rig.stream()?, rig.pinned(LEN)?), (rig.stream()?, rig.pinned(LEN)?)];
    let producer = Producer::new(&rig, Sort::Device, Some(consumers[1].0))?;
    for round in 0..ROUNDS / 2 {
        let message = producer.send(round)?;
        let event = rig.recorded_event(producer.stream)?;
        rig.wait(producer.stream, event)?;
        for (consumer, received) in consumers {
            rig.wait(consumer, event)?;
            rig.copy(consumer, received, producer.target)?;
            rig.wait(consumer, event)?;
        }
        for (index, (consumer, received)) in consumers.into_iter().enumerate().rev() {
            rig.finish(consumer)?;
            expect_bytes(
                format_args!("read by waiting stream {index}"),
                &rig.read(received)?,
                &message,
            )?;
        }
        assert_eq!(
            rig.query(event)?,
            EventStatus::Complete,
            "the event, after streams waited for it"
        );
    }
    producer.lag.require_seen()?;
    rig.close()
}

pub(super) fn threads_share_an_event(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let producer = Producer::new(&rig, Sort::Pinned, None)?;
    for round in 0..ROUNDS / 2 {
        let event = rig.event([EventWait::Fast, EventWait::Sleep][round % 2])?;
        producer.send(round)?;
        rig.record(producer.stream, event)?;
        on_threads(3, |worker| {
            if worker == 0 { rig.poll(event) } else { rig.synchronize(event) }?;
            assert_eq!(rig.query(event)?, EventStatus::Complete, "the event, to thread {worker}");
            Ok(())
        })?;
    }
    producer.lag.require_seen()?;
    rig.close()
}

pub(super) fn event_outlives_its_stream(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (consumer, received) = (rig.stream()?, rig.pinned(LEN)?);
    let (source, cell) = (rig.pinned(LEN)?, rig.device(LEN)?);
    for round in 0..ROUNDS {
        let (stream, message) = (rig.stream()?, noise(round, LEN));
        rig.write(source, &message)?;
        rig.copy(stream, cell, source)?;
        // No call names these events before their stream is gone, so none has cached its status.
        let [queried, synchronized, awaited, awaited_before] = [(); 4].map(|()| {
            let event = rig.event([EventWait::Fast, EventWait::Sleep][round % 2])?;
            rig.record(stream, event).map(|()| event)
        });
        let (queried, synchronized, awaited) = (queried?, synchronized?, awaited?);
        rig.delay(consumer)?;
        rig.wait(consumer, awaited_before?)?;
        rig.finish(stream)?;
        rig.release(Resource::Stream(stream))?;
        // A new stream is likely to take the old one's place, and has not come as far.
        let heir = (round >= ROUNDS / 2).then(|| rig.stream()).transpose()?;

        assert_eq!(rig.query(queried)?, EventStatus::Complete, "an event of a destroyed stream");
        rig.synchronize(synchronized)?;
        rig.wait(consumer, awaited)?;
        rig.copy(consumer, received, cell)?;
        rig.record(consumer, queried)?;
        rig.synchronize(queried)?;
        expect_bytes("read after waits for a destroyed stream", &rig.read(received)?, &message)?;
        heir.into_iter().try_for_each(|heir| rig.release(Resource::Stream(heir)))?;
    }
    rig.close()
}

pub(super) fn threads_share_the_device(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let workers = (0..4).map(|_| Ok((rig.stream()?, rig.event(EventWait::Sleep)?)));
    let workers = workers.collect::<Result<Vec<_>>>()?;
    on_threads(workers.len(), |worker| {
        let (stream, event) = workers[worker];
        let (source, device, back) = (rig.pinned(LEN)?, rig.device(LEN)?, rig.pinned(LEN)?);
        (0..4 * ROUNDS).try_for_each(|round| {
            let message = noise(round * workers.len() + worker, LEN);
            rig.write(source, &message)?;
            rig.copy(stream, device, source)?;
            rig.copy(stream, back, device)?;
            rig.record(stream, event)?;
            rig.synchronize(event)?;
            expect_bytes(format_args!("thread {worker}'s round trip"), &rig.read(back)?, &message)
        })
    })?;
    rig.close()
}
