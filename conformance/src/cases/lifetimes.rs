//! Dropping handles, and what happens after a fault or a fork.

use super::sharing::shareable;
use super::support::{copy_of, delay, filled, holds_only, refused, with_stream};
use super::{Case, Fixture, Outcome, Stop};
use gangway_core::ErrorKind::*;
use gangway_core::fault::{Calls, Fault, FaultInjector};
use gangway_core::{Backend, Capability, DType, Result};
use gangway_runtime::{Contents, Context, GrowableTensor, MemoryGroup, Stream, Tensor};
use std::cell::RefCell;

pub(crate) const CASES: &[Case] = &[
    Case::new("drop_order", "Handles can be dropped in any order, on any thread.", drop_order),
    Case::new("exit", "A process can exit with handles in a thread-local.", exit).own_process(),
    Case::new(
        "device_fault",
        "After a fault every call returns it, and no drop panics.",
        device_fault,
    ),
    Case::new(
        "failed_calls",
        "Whichever driver call fails, nothing leaks and the context goes on.",
        failed_calls,
    ),
    Case::new("fork", "A forked child gets an error and makes no driver call.", fork).own_process(),
];

type Handles = Vec<Box<dyn Send + Sync>>;

/// One of each sort of handle, with work in flight.
fn busy_handles(backend: Backend) -> Result<Handles> {
    let (ctx, s) = with_stream(Context::new(backend)?)?;
    let pinned = ctx.pinned_from([100], &[1; 100])?;
    let (mut graph, x) = s.graph().capture(|s| copy_of(s, &s.to_device(&pinned)?))?;
    graph.replay()?;
    let event = s.record_event()?;
    Ok(vec![Box::new(ctx), Box::new(s), Box::new((x, pinned)), Box::new(graph), Box::new(event)])
}

fn drop_order(fx: &Fixture) -> Outcome {
    // Every choice of the first three handles to drop is tried, and both orders occur for the last
    // two.
    for order in (0..60).map(|n| [n % 5, n / 5 % 4, n / 20, n % 2, 0]) {
        let (backend, faults) = FaultInjector::wrap(fx.backend()?);
        let mut handles = busy_handles(backend)?;
        for index in order {
            let handle = handles.remove(index);
            std::thread::spawn(move || drop(handle))
                .join()
                .map_err(|_| Stop::failed("a drop panicked"))?;
        }
        assert!(faults.live().is_empty(), "order {order:?} left {:?}", faults.live());
    }
    Ok(())
}

fn exit(fx: &Fixture) -> Outcome {
    thread_local!(static KEPT: RefCell<Handles> = RefCell::default());
    let (backend, faults) = FaultInjector::wrap(fx.backend()?);
    let handles = busy_handles(backend)?;
    std::thread::spawn(|| KEPT.set(handles)).join().map_err(|_| Stop::failed("a drop panicked"))?;
    assert!(faults.live().is_empty(), "a thread's exit left {:?}", faults.live());
    KEPT.set(busy_handles(fx.backend()?)?);
    Ok(())
}

/// A growable tensor, and a group that sleeps with one tensor.
struct Serving {
    cache: GrowableTensor,
    group: MemoryGroup,
    weight: Tensor,
}

impl Serving {
    fn new(s: &Stream) -> Result<Self> {
        let (cache, weight) = (s.context().growable([10], DType::I32)?, filled(s, 10, 4)?);
        let group = s.context().memory_group("weights")?;
        cache.commit(..5).and(group.add([&weight])).and(group.sleep(Contents::Keep))?;
        Ok(Self { cache, group, weight })
    }

    fn calls(&self) -> [Result<()>; 6] {
        let Self { cache, group, weight } = self;
        [
            cache.commit(..),
            cache.decommit(..),
            group.wake(),
            group.sleep(Contents::Discard),
            group.add([cache.tensor()]),
            weight.to_vec::<i32>().map(drop),
        ]
    }
}

fn device_fault(fx: &Fixture) -> Outcome {
    let (backend, faults) = FaultInjector::wrap(fx.backend()?);
    let (ctx, s) = with_stream(Context::new(backend)?)?;
    let serving = Serving::new(&s)?;
    let (x, pinned) = (filled(&s, 10, 1)?, ctx.pinned([10], DType::I32)?);
    let (mut graph, ()) = s.graph().capture(|s| s.copy(&pinned, &x))?;
    graph.replay()?;
    let event = s.record_event()?;
    faults.lose_device();
    let fault = refused(s.synchronize(), DeviceFault)?.to_string();
    let later = [
        s.fill(&x, 2),
        ctx.empty([1], DType::U8).map(drop),
        ctx.stream().map(drop),
        ctx.trim().map(drop),
        x.to_vec::<i32>().map(drop),
        pinned.write::<i32>().map(drop),
        event.query().map(drop),
        graph.replay(),
    ];
    for call in later.into_iter().chain(serving.calls()) {
        assert_eq!(refused(call, DeviceFault)?.to_string(), fault);
    }
    drop((ctx, s, x, pinned, graph, event, serving));
    assert!(faults.live().is_empty(), "the fault left {:?}", faults.live());
    Ok(())
}

fn failed_calls(fx: &Fixture) -> Outcome {
    let job = |ctx: &Context| {
        let (s, side) = (ctx.stream()?, ctx.stream()?);
        let (x, next) = (s.upload([2], &[1, 2])?, side.upload([2], &[3, 4])?);
        let (mut graph, y) = s.graph().replaceable().capture(|s| copy_of(s, &copy_of(s, &x)?))?;
        graph.replace(&[(&x, &next)])?;
        graph.replay()?;
        y.to_vec::<i32>()
    };
    for n in 0.. {
        let (backend, faults) = FaultInjector::wrap(fx.backend()?);
        let ctx = Context::new(backend)?;
        faults.fail_nth(Calls::ExceptReleases, n, Fault::Driver);
        match job(&ctx) {
            Ok(values) => assert_eq!(values, [3, 4], "with call {n} failing"),
            Err(error) => assert_eq!(error.kind(), Driver, "with call {n} failing: {error}"),
        }
        faults.disarm();
        assert_eq!(job(&ctx)?, [3, 4], "after call {n} failed");
        drop(ctx);
        assert!(faults.live().is_empty(), "call {n} failing left {:?}", faults.live());
        if faults.injected() == 0 {
            break;
        }
    }
    Ok(())
}

fn fork(fx: &Fixture) -> Outcome {
    let (backend, calls) = FaultInjector::wrap(fx.backend()?);
    let (ctx, s) = with_stream(Context::new(backend)?)?;
    let serving = Serving::new(&s)?;
    delay(&s)?;
    let (x, pinned) = (filled(&s, 10, 1)?, ctx.pinned_from([10], &[2; 10])?);
    let (mut graph, ()) = s.graph().capture(|s| s.copy(&x, &pinned))?;
    let shares = ctx.supports(Capability::ShareableMemory);
    let shared = shares.then(|| shareable(&s, &[5])).transpose()?;
    // SAFETY: the child uses the runtime, which takes none of its locks there, and `_exit`s.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let before = calls.calls(Calls::Any);
        let tried =
            [s.fill(&x, 3), graph.replay(), ctx.synchronize(), pinned.read::<i32>().map(drop)];
        let all_refused = tried
            .into_iter()
            .chain(serving.calls())
            .chain(shared.iter().map(|it| it.export_shared().map(drop)))
            .all(|call| call.is_err_and(|e| e.kind() == Forked));
        drop((ctx, s, x, pinned, graph, serving, shared));
        let status = i32::from(!all_refused) | i32::from(calls.calls(Calls::Any) != before) << 1;
        // SAFETY: `_exit` runs nothing of the parent's.
        unsafe { libc::_exit(status) }
    }
    let mut status = -1;
    // SAFETY: `status` is valid for writing.
    assert_eq!(unsafe { libc::waitpid(child, &raw mut status, 0) }, child);
    assert_eq!(status, 0, "0x100: a call was not refused; 0x200: the driver was called");
    graph.replay().and(serving.group.wake())?;
    shared.iter().try_for_each(|it| holds_only(it, 5))?;
    holds_only(&x, 2).and(holds_only(&serving.weight, 4))
}
