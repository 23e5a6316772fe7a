//! Futures under tokio.

use crate::{pause, simulated};
use futures_util::{FutureExt, TryStreamExt};
use gangway_core::fault::FaultInjector;
use gangway_core::layer::{Call, Layer};
use gangway_core::{Backend, DType, EventHandle, Result};
use gangway_runtime::Context;

#[test]
fn a_held_stream_blocks_neither_the_executor_nor_a_core() -> Result<()> {
    let sim = simulated()?.0;
    let (backend, calls) = FaultInjector::wrap(sim.backend());
    let ctx = Context::new(backend)?;
    let (held, free) = (ctx.stream()?, ctx.stream()?);
    let hold = sim.hold(held.handle())?;
    let slow = held.download::<i32>(&held.upload([1], &[1])?)?;
    // One thread runs every task, so a future that blocked would stop them all.
    tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
        let slow = tokio::spawn(slow.into_future());
        tokio::task::yield_now().await;
        assert_eq!(free.download::<i32>(&free.upload([1], &[2])?)?.await?, [2]);
        let queries = calls.calls(Call::QueryEvent);
        pause();
        tokio::task::yield_now().await;
        assert_eq!((slow.is_finished(), calls.calls(Call::QueryEvent)), (false, queries));
        drop(hold);
        assert_eq!(slow.await.unwrap()?, [1]);
        Ok(())
    })
}

#[test]
fn tasks_that_are_aborted_in_flight_leave_nothing() -> Result<()> {
    let (sim, ctx, stream) = simulated()?;
    let hold = sim.hold(stream.handle())?;
    let x = stream.zeros([256], DType::I32)?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build()?;
    let task = runtime.spawn(stream.download::<i32>(&x)?.into_future());
    assert!(stream.record_event()?.into_future().now_or_never().is_none());
    pause();
    task.abort();
    assert!(runtime.block_on(task).is_err_and(|error| error.is_cancelled()));
    let canary = ctx.pinned_from([256], &[7; 256])?;
    drop(hold);
    stream.synchronize()?;
    assert_eq!(canary.to_vec::<i32>()?, [7; 256]);
    drop((ctx, stream, x, canary));
    sim.finish()
}

#[test]
fn a_prefetcher_is_a_stream_that_moves_between_threads() -> Result<()> {
    let (_, ctx, stream) = simulated()?;
    let batches = ctx.prefetch().start(0..20, |ctx, n| ctx.pinned_from([1], &[n]))?;
    let read = batches.into_async().and_then(move |batch| {
        let download = stream.download::<i32>(&batch);
        async { Ok(download?.await?[0]) }
    });
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build()?;
    let values = runtime.block_on(runtime.spawn(read.try_collect::<Vec<_>>())).unwrap()?;
    assert_eq!(values, Vec::from_iter(0..20));
    Ok(())
}

/// Keeps every thread but one in the backend for a while after its wait is over.
struct Linger(std::thread::ThreadId);

// SAFETY: every call reaches the inner backend unchanged.
unsafe impl Layer for Linger {
    unsafe fn synchronize_event(&self, inner: &Backend, event: EventHandle) -> Result<()> {
        // SAFETY: the two methods have one contract.
        let outcome = unsafe { inner.device().synchronize_event(event) };
        if std::thread::current().id() != self.0 {
            pause();
        }
        outcome
    }
}

#[test]
fn no_helper_thread_is_left_in_the_backend_of_a_closed_context() -> Result<()> {
    let sim = simulated()?.0;
    let stream =
        Context::new(sim.backend().layered(Linger(std::thread::current().id())))?.stream()?;
    let hold = sim.hold(stream.handle())?;
    assert!(stream.record_event()?.into_future().now_or_never().is_none());
    pause();
    drop((hold, stream));
    sim.finish()
}
