//! The pool on virtual memory.

use super::serving::{has_mark, marked, needs_mib, regrown};
use super::{
    Fixture, MIB, Outcome, delay, filled, holds_no_memory, holds_only, refused, with_stream,
};
use gangway_core::fault::{Fault, FaultInjector};
use gangway_core::layer::{Call, Layer};
use gangway_core::{Backend, ByteSize, Capability, DType, ErrorKind, Origin, Region, Result};
use gangway_runtime::{Context, ContextOptions, DevicePool, MemoryKind, Shape, Stream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(super) fn options() -> ContextOptions {
    ContextOptions::new().device_pool(DevicePool::Expandable)
}

fn open(fx: &Fixture, options: ContextOptions) -> Result<(Context, Stream)> {
    with_stream(Context::with_options(fx.backend()?, &options)?)
}

pub(super) fn choice(fx: &Fixture) -> Outcome {
    assert_eq!(open(fx, super::fixed())?.0.device_pool(), DevicePool::Fixed);
    let (backend, faults) = FaultInjector::wrap(fx.backend()?);
    let ctx = Context::with_options(backend, &options());
    if !fx.info().supports(Capability::VirtualMemory) {
        return refused(ctx, ErrorKind::Unsupported).map(drop);
    }
    let ((ctx, s), before) = (with_stream(ctx?)?, faults.calls(Call::Allocate));
    holds_only(&filled(&s, MIB, 4)?, 4)?;
    assert_eq!((ctx.device_pool(), faults.calls(Call::Allocate)), (DevicePool::Expandable, before));
    drop((ctx, s));
    assert!(faults.live().is_empty(), "{:?} is left", faults.live());
    Ok(())
}

pub(super) fn growing_in_turn(fx: &Fixture) -> Outcome {
    needs_mib(fx, 512)?;
    let (ctx, s) = open(fx, options().cap(MemoryKind::Device, ByteSize::mib(256)))?;
    let mut tensors = (0..16).map(|value| marked(&s, 4096, value)).collect::<Result<Vec<_>>>()?;
    for step in 1..=8 {
        for tensor in &mut tensors {
            *tensor = super::serving::regrown(&s, tensor, step * 3 * MIB / 2)?;
        }
    }
    assert_eq!(ctx.stats().device.live, ByteSize::mib(192));
    (0..).zip(&tensors).try_for_each(|(value, tensor)| has_mark(tensor, value))
}

pub(super) fn pages_go_back(fx: &Fixture) -> Outcome {
    let (ctx, s) = open(fx, options())?;
    let page = fx.info().limits.page_size.get();
    needs_mib(fx, 12 * page / MIB)?;
    let layouts = vec![(Shape::from([3 * page / 4]), DType::I32); 4];
    let singly = || layouts.iter().map(|(shape, dtype)| s.empty(shape.clone(), *dtype)).collect();
    for make in [&singly as &dyn Fn() -> Result<Vec<_>>, &|| ctx.empty_many(&layouts)] {
        let tensors = make()?;
        (0..).zip(&tensors).try_for_each(|(value, tensor)| s.fill(tensor, value))?;
        let kept: Vec<_> = (0..).zip(tensors).skip(1).step_by(2).collect();
        ctx.synchronize()?;
        ctx.trim()?;
        assert_eq!(ctx.stats().device.reserved.get(), 6 * page);
        kept.iter().try_for_each(|(value, tensor)| has_mark(tensor, *value))?;
        drop(kept);
        holds_no_memory(&ctx)?;
    }
    Ok(())
}

pub(super) fn pages_in_flight(fx: &Fixture) -> Outcome {
    let (ctx, s) = open(fx, options())?;
    let (source, _keeps_the_range) = (marked(&s, 8 * MIB, 6)?, marked(&s, 2 * MIB, 0)?);
    let copy = s.empty([1], DType::I32)?;
    delay(&s)?;
    s.copy(&copy, &source.rows(source.len() - 1..)?)?;
    drop(source);
    ctx.trim()?;
    holds_only(&copy, 6)
}

pub(super) fn failed_commit(fx: &Fixture) -> Outcome {
    let (backend, faults) = FaultInjector::wrap(fx.backend()?);
    let (ctx, s) = with_stream(Context::with_options(backend, &options())?)?;
    let kept = marked(&s, 4096, 2)?;
    for call in [Call::Reserve, Call::Commit] {
        for (fault, kind) in
            [(Fault::Driver, ErrorKind::Driver), (Fault::OutOfMemory, ErrorKind::OutOfMemory)]
        {
            let before = (ctx.stats().device, faults.live().device_bytes);
            faults.fail_every(call, fault);
            refused(s.empty([5 * MIB], DType::U8), kind)?;
            assert_eq!((ctx.stats().device, faults.live().device_bytes), before);
            faults.disarm();
        }
    }
    has_mark(&marked(&s, 5 * MIB, 3)?, 3).and(has_mark(&kept, 2))
}

/// Adds up the bytes that are committed.
struct Commits(Arc<AtomicUsize>);

// SAFETY: every call reaches the inner backend unchanged.
unsafe impl Layer for Commits {
    fn confirms(&self, capability: Capability) -> bool {
        capability == Capability::VirtualMemory
    }

    unsafe fn commit(&self, inner: &Backend, pages: Region, origin: Origin) -> Result<()> {
        self.0.fetch_add(pages.len, Relaxed);
        // SAFETY: the two methods have one contract.
        unsafe { inner.allocator().commit(pages, origin) }
    }
}

pub(super) fn regrowing_keeps_pages(fx: &Fixture) -> Outcome {
    needs_mib(fx, 512)?;
    let committed = Arc::<AtomicUsize>::default();
    let backend = fx.backend()?.layered(Commits(committed.clone()));
    let (_, s) = with_stream(Context::with_options(backend, &options())?)?;
    let first = marked(&s, 96 * MIB, 7)?;
    let last = (97..=128).try_fold(first, |old, mib| regrown(&s, &old, mib * MIB))?;
    let mib = committed.load(Relaxed) / MIB;
    assert!(mib <= 2 * (127 + 128), "{mib} MiB were committed for a peak of 255");
    has_mark(&last, 7)
}
