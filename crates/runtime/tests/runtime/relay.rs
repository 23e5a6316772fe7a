//! Copies between the devices of different backends.

use gangway_core::fault::{Calls, Fault, FaultInjector};
use gangway_core::layer::Layer;
use gangway_core::{Backend, ByteSize, Command, DType, ErrorKind, Origin, Result, StreamHandle};
use gangway_runtime::{Context, Tensor};
use gangway_sim::{Options, Profile, Simulator};
use std::sync::{Arc, Mutex};

const MIB: usize = 1 << 20;

/// Notes its letter at each command. It knows no capability, so it stands for another backend.
struct Noting(char, Arc<Mutex<String>>);

// SAFETY: every call reaches the inner backend unchanged.
unsafe impl Layer for Noting {
    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        self.1.lock().unwrap().push(self.0);
        // SAFETY: the two methods have one contract.
        unsafe { inner.device().submit(stream, command, origin) }
    }
}

fn stranger(options: impl Into<Options>) -> Result<Backend> {
    Ok(Simulator::new(options)?.backend().layered(Noting('-', Arc::default())))
}

/// A tensor whose bytes repeat at no power of two, and those bytes.
fn patterned(ctx: &Context, len: usize) -> Result<(Tensor, Vec<u8>)> {
    let mut bytes = Vec::from_iter(0..251).repeat(len.div_ceil(251));
    bytes.truncate(len);
    let tensor = ctx.stream()?.upload([len], &bytes)?;
    ctx.synchronize().map(|()| (tensor, bytes))
}

#[test]
fn both_devices_work_at_once_in_little_pinned_memory() -> Result<()> {
    let (notes, quota) = (Arc::new(Mutex::new(String::new())), ByteSize::mib(2));
    let open = |letter, profile| {
        let sim = Simulator::new(Options::new().profile(profile).pinned_quota(quota))?;
        Context::new(sim.backend().layered(Noting(letter, notes.clone())))
    };
    let (source, target) = (open('d', Profile::Discrete)?, open('u', Profile::NonCoherent)?);
    let (from, bytes) = patterned(&source, 9 * MIB + 5)?;
    notes.lock().unwrap().clear();
    let to = target.stream()?.to_device(&from)?;
    let order = notes.lock().unwrap().clone();
    assert!(order.starts_with("ddd") && order.contains("udud"), "{order}");
    assert!(to.to_bytes()? == bytes);
    Ok(())
}

#[test]
fn a_failure_on_either_side_is_returned_and_leaks_nothing() -> Result<()> {
    for (side, n) in [0, 1].into_iter().flat_map(|side| (0..24).step_by(3).map(move |n| (side, n)))
    {
        let wrap = || stranger(Options::new()).map(FaultInjector::wrap);
        let ((source, first), (target, second)) = (wrap()?, wrap()?);
        let (source, target) = (Context::new(source)?, Context::new(target)?);
        let (from, bytes) = patterned(&source, 2 * MIB + 1)?;
        let (stream, to) = (target.stream()?, target.empty(from.shape(), DType::U8)?);
        let faults = [first, second];
        faults[side].fail_nth(Calls::ExceptReleases, n, Fault::Driver);
        let outcome = stream.copy(&to, &from);
        faults[side].disarm();
        if let Err(error) = outcome {
            assert_eq!(error.kind(), ErrorKind::Driver);
            stream.copy(&to, &from)?;
        }
        assert!(to.to_bytes()? == bytes, "call {n} of side {side}");
        drop((source, target, from, to, stream));
        assert!(faults.iter().all(|it| it.live().is_empty()), "call {n} of side {side}");
    }
    Ok(())
}

#[test]
fn opposite_copies_of_the_same_tensors_end_and_tear_nothing() -> Result<()> {
    let open = || Context::new(stranger(Options::new())?)?.stream();
    let (streams, len) = ([open()?, open()?], 2 * MIB + 8);
    let [x, y] = [0, 1].map(|side| streams[side].upload([len], &vec![side as u8; len]).unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| (0..8).for_each(|_| streams[0].copy(&x, &y).unwrap()));
        scope.spawn(|| (0..8).for_each(|_| streams[1].copy(&y, &x).unwrap()));
    });
    let seen = x.to_bytes()?;
    assert!(seen == vec![seen[0]; len] && seen == y.to_bytes()?);
    Ok(())
}
