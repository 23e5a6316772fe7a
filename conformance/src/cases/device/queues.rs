//! What a stream holds between a submission and its end: many commands, of every kind, from any
//! thread.

use crate::cases::{Fixture, Outcome};
use crate::rig::kernels::{step, step_args, stepped};
use crate::rig::{ROUNDS, Rig, Sort, expect_bytes, noise, on_threads};
use gangway_core::{Capability, Command, Pattern};

/// More than the rings and pools of 1,024 that drivers commonly keep.
const MANY: usize = 1100;

pub(super) fn many_copies_in_flight(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, bytes) = (rig.stream()?, noise(1, MANY * 4));
    let (source, target) = (rig.holding(Sort::Device, &bytes)?, rig.device(bytes.len())?);
    rig.write(target, &vec![0; bytes.len()])?;
    rig.delay(stream)?;
    for offset in (0..bytes.len()).step_by(4) {
        rig.copy(stream, target.part(offset, 4), source.part(offset, 4))?;
    }
    rig.finish(stream)?;
    expect_bytes(format_args!("{MANY} copies of 4 bytes"), &rig.read(target)?, &bytes)?;
    rig.close()
}

pub(super) fn many_launches_in_flight(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (kernel, stream, input) = (rig.load(&step())?, rig.stream()?, noise(1, MANY * 4));
    let mut expected = vec![0; 4];
    let (total, x) = (rig.holding(Sort::Device, &expected)?, rig.holding(Sort::Device, &input)?);
    for (index, word) in input.chunks(4).enumerate() {
        let args = step_args(total, x.part(index * 4, 4), index as u32);
        rig.submit(stream, rig.looping(kernel, &args))?;
        expected = stepped(&expected, word, index as u32);
    }
    rig.finish(stream)?;
    expect_bytes(format_args!("the total of {MANY} launches"), &rig.read(total)?, &expected)?;
    rig.close()
}

pub(super) fn many_events_in_flight(fx: &Fixture) -> Outcome {
    const EVENTS: usize = 130;
    let rig = Rig::open(fx)?;
    let (stream, bytes) = (rig.stream()?, noise(1, EVENTS * 4));
    let source = rig.holding(Sort::Device, &bytes)?;
    let targets = (0..EVENTS).map(|_| rig.holding(Sort::Pinned, &[0; 4]));
    let (targets, mut events) = (targets.collect::<Result<Vec<_>, _>>()?, Vec::new());
    rig.delay(stream)?;
    for (index, &target) in targets.iter().enumerate() {
        rig.copy(stream, target, source.part(index * 4, 4))?;
        events.push(rig.recorded_event(stream)?);
    }
    for (index, (event, target)) in events.into_iter().zip(targets).enumerate() {
        if index % 2 == 0 { rig.synchronize(event) } else { rig.poll(event) }?;
        let what = format!("copied before event {index} of {EVENTS}");
        expect_bytes(what, &rig.read(target)?, &bytes[index * 4..][..4])?;
    }
    rig.close()
}

/// Each kind of command writes what a launch then reads, and reads or overwrites what it wrote.
pub(super) fn launches_keep_their_place(fx: &Fixture) -> Outcome {
    const LEN: usize = 160;
    let rig = Rig::open(fx)?;
    let (kernel, stream) = (rig.load(&step())?, rig.stream()?);
    for &sort in rig.sorts() {
        let (mut total_now, mut input, mut expected) = (noise(1, LEN), noise(2, LEN), Vec::new());
        let (total, x) = (rig.holding(sort, &total_now)?, rig.holding(sort, &input)?);
        let log = rig.holding(Sort::Device, &[0; ROUNDS * LEN])?;
        rig.delay(stream)?;
        for round in 0..ROUNDS {
            rig.submit(stream, rig.looping(kernel, &step_args(total, x, 1)))?;
            total_now = stepped(&total_now, &input, 1);
            if round % 2 == 0 && fx.info().supports(Capability::Fill) {
                rig.fill(stream, x, Pattern::U8(round as u8))?;
                input.fill(round as u8);
            } else {
                rig.copy(stream, x, total)?;
                input.clone_from(&total_now);
            }
            rig.submit(stream, rig.looping(kernel, &step_args(total, x, 2)))?;
            total_now = stepped(&total_now, &input, 2);
            rig.copy(stream, log.part(round * LEN, LEN), total)?;
            expected.extend(&total_now);
        }
        rig.finish(stream)?;
        let what = format!("{sort:?} memory between launches, fills and copies");
        expect_bytes(what, &rig.read(log)?, &expected)?;
    }
    rig.close()
}

pub(super) fn copy_many_keeps_its_place(fx: &Fixture) -> Outcome {
    const LEN: usize = 64;
    let rig = Rig::open(fx)?;
    let (stream, bytes) = (rig.stream()?, noise(1, ROUNDS * LEN));
    let source = rig.holding(Sort::Pinned, &bytes)?;
    let target = rig.holding(Sort::Pinned, &[0; ROUNDS * LEN])?;
    let zeroed = || rig.holding(Sort::Device, &[0; LEN]);
    let cells = [zeroed()?, zeroed()?, zeroed()?];
    rig.delay(stream)?;
    for offset in (0..bytes.len()).step_by(LEN) {
        rig.copy(stream, cells[0], source.part(offset, LEN))?;
        for hop in cells.windows(2) {
            let pairs = [0, 16, 32, 48].map(|at| (hop[1].part(at, 16), hop[0].part(at, 16)));
            rig.submit(stream, Command::CopyMany(&pairs))?;
        }
        rig.copy(stream, target.part(offset, LEN), cells[2])?;
    }
    rig.finish(stream)?;
    expect_bytes("parts passed through copies and batches", &rig.read(target)?, &bytes)?;
    rig.close()
}

/// Each call comes from a thread of its own, which has ended before the next call.
pub(super) fn stream_moves_between_threads(fx: &Fixture) -> Outcome {
    let (rig, bytes) = (Rig::open(fx)?, noise(1, 256));
    let (source, device) =
        (rig.holding(Sort::Pinned, &bytes)?, rig.holding(Sort::Device, &[0; 256])?);
    let (back, made) = (rig.holding(Sort::Pinned, &[0; 256])?, std::sync::OnceLock::new());
    on_threads(1, |_| Ok(rig.stream().map(|stream| _ = made.set(stream))?))?;
    let stream = *made.wait();
    rig.delay(stream)?;
    on_threads(1, |_| Ok(rig.copy(stream, device, source)?))?;
    on_threads(1, |_| Ok(rig.copy(stream, back, device)?))?;
    on_threads(1, |_| Ok(rig.finish(stream)?))?;
    expect_bytes("copied by two threads and waited for by a third", &rig.read(back)?, &bytes)?;
    rig.close()
}
