//! Work that faults.
//!
//! The faulting kernel has no source. A trap ends the whole process on some drivers, and a checking
//! tool reports it, so a device takes part only if it runs Rust bodies or supplies the kernel.

use crate::cases::{Fixture, Outcome, Stop};
use crate::rig::kernels::{launch, writes};
use crate::rig::{Resource, Rig, Sort, expect_bytes, noise};
use gangway_core::kernel::{KernelSpec, LaunchConfig, Param};
use gangway_core::{Access, DType, Error, ErrorKind, Result};
use std::thread;
use std::time::Duration;

const ONE_THREAD: LaunchConfig = LaunchConfig::linear(1, 1);

fn faulting() -> KernelSpec {
    KernelSpec::new("gw_test_fault", [Param::write("out", DType::U32)])
        .host(|_| Err(Error::new(ErrorKind::InvalidArgument, "this kernel always faults")))
}

#[track_caller]
fn expect_fault(how: &str, result: Result<()>) -> Outcome {
    let seen = match result {
        Err(error) if error.kind() == ErrorKind::DeviceFault => return Ok(()),
        Err(error) => format!("an error of the kind {:?}", error.kind()),
        Ok(()) => "the event complete".into(),
    };
    Err(Stop::failed(format_args!(
        "{how} behind a kernel that faults: expected a device fault, saw {seen}"
    )))
}

/// Dropping the rig releases everything. That may fail, but the process must go on to exit cleanly.
fn fault_is_reported(fx: &Fixture, polls: bool) -> Outcome {
    let rig = Rig::open(fx)?;
    let (kernel, stream, out) = (rig.load(&faulting())?, rig.stream()?, rig.device(4)?);
    let found = rig.submit(stream, launch(kernel, ONE_THREAD, &[writes(out)])).and_then(|()| {
        let event = rig.recorded_event(stream)?;
        if polls { rig.poll(event) } else { rig.synchronize(event) }
    });
    expect_fault(if polls { "polling an event" } else { "synchronizing an event" }, found)
}

pub(super) fn query_reports_a_fault(fx: &Fixture) -> Outcome {
    fault_is_reported(fx, true)
}

pub(super) fn synchronize_reports_a_fault(fx: &Fixture) -> Outcome {
    fault_is_reported(fx, false)
}

/// The target is registered memory, since only that is still there to look at after its release.
pub(super) fn fault_stops_all_work(fx: &Fixture) -> Outcome {
    const LEN: usize = 4096;
    let rig = Rig::open(fx)?;
    let (kernel, out) = (rig.load(&faulting())?, rig.device(4)?);
    let (stream, other) = (rig.stream()?, rig.stream()?);
    let pages = rig.pages(&[0; LEN], Access::ReadWrite)?;
    let target = rig.register(pages, LEN, Access::ReadWrite)?;
    let source = rig.holding(Sort::Device, &noise(1, LEN / 2))?;
    let download = |on, half| {
        (0..4).try_for_each(|_| rig.delay(on))?;
        rig.copy(on, target.part(half * source.len, source.len), source)?;
        rig.recorded_event(on).map(drop)
    };
    rig.delay(stream)?;
    download(other, 0)?;
    let found = rig.submit(stream, launch(kernel, ONE_THREAD, &[writes(out)])).and_then(|()| {
        let event = rig.recorded_event(stream)?;
        download(stream, 1)?;
        rig.synchronize(event)
    });
    expect_fault("synchronizing an event", found)?;

    // A release can fail after a fault, and spends its handle even so.
    _ = rig.free(target);
    let reused = noise(2, LEN);
    // SAFETY: the pages are the rig's, and are no longer registered.
    unsafe { pages.as_ptr::<u8>().copy_from_nonoverlapping(reused.as_ptr(), LEN) };
    thread::sleep(Duration::from_millis(20));
    for stream in [stream, other] {
        _ = rig.release(Resource::Stream(stream));
    }
    // SAFETY: as above.
    let seen = unsafe { pages.as_ptr::<[u8; LEN]>().read_volatile() };
    expect_bytes("the target of queued copies, reused after a fault", &seen, &reused)
}
