//! What a driver makes for each submission, stream and event must be given back.

use crate::cases::{Fixture, Outcome};
use crate::rig::kernels::{step, step_args};
use crate::rig::{Resource, Rig, Sort};
use gangway_core::{ByteSize, Capability, Command, EventWait, Pattern};

pub(super) fn submissions_leak_nothing(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (first, second) = (rig.stream()?, rig.stream()?);
    let (sent, done) = (rig.event(EventWait::Fast)?, rig.event(EventWait::Fast)?);
    let (host, device) = (rig.holding(Sort::Pinned, &[0; 64])?, rig.device(64)?);
    let batch = [0, 32].map(|offset| (device.part(offset, 16), host.part(offset, 16)));
    let mut commands = vec![Command::Copy { to: device, from: host }];
    if fx.info().supports(Capability::Fill) {
        commands.push(Command::Fill { to: device.part(3, 9), pattern: Pattern::U8(1) });
    }
    if fx.info().supports(Capability::BatchedCopies) {
        commands.push(Command::CopyMany(&batch));
    }
    // A program may only ever poll or only ever block, so each way must reclaim what has finished.
    for (way, wait) in [("blocking", Rig::synchronize as fn(&_, _) -> _), ("polling", Rig::poll)] {
        rig.expect_no_leak(&format!("submitting, recording and {way}"), 128, || {
            commands.iter().try_for_each(|&command| rig.submit(first, command))?;
            rig.record(first, sent)?;
            rig.wait(second, sent)?;
            rig.copy(second, host, device)?;
            rig.record(second, done)?;
            wait(&rig, done)
        })?;
    }
    rig.require_a_view_of_device_memory()?;
    rig.close()
}

pub(super) fn launches_leak_nothing(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (kernel, stream) = (rig.load(&step())?, rig.stream()?);
    let (total, x) = (rig.holding(Sort::Device, &[0; 4])?, rig.holding(Sort::Device, &[0; 4])?);
    rig.expect_no_leak("launching a kernel", 128, || {
        rig.submit(stream, rig.looping(kernel, &step_args(total, x, 1)))?;
        rig.finish(stream)
    })?;
    rig.require_a_view_of_device_memory()?;
    rig.close()
}

pub(super) fn streams_and_events_leak_nothing(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (to, from) = (rig.device(64)?, rig.holding(Sort::Device, &[0; 64])?);
    // A program makes few streams, and AMD's runtime keeps about 700 bytes of each for good.
    rig.expect_no_leak_beyond(
        ByteSize::kib(2),
        "making, using and destroying a stream",
        32,
        || rig.copy_now(to, from),
    )?;
    let stream = rig.stream()?;
    rig.expect_no_leak("making and destroying events, recorded and not", 128, || {
        rig.release(Resource::Event(rig.event(EventWait::Sleep)?))?;
        // AMD's runtime grows with each recording on a stream that has had no work since the last.
        rig.copy(stream, to, from)?;
        rig.finish(stream)
    })?;
    rig.require_a_view_of_device_memory()?;
    rig.close()
}
