//! Which commands a staged upload is made of.

use gangway_core::layer::Layer;
use gangway_core::{Backend, Command, DType, Origin, Result, StreamHandle};
use gangway_runtime::Context;
use gangway_sim::{Options, Simulator};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

struct CountBatches(Arc<AtomicUsize>);

// SAFETY: every call reaches the inner backend unchanged.
unsafe impl Layer for CountBatches {
    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        self.0.fetch_add(usize::from(matches!(command, Command::CopyMany(_))), SeqCst);
        // SAFETY: the two methods have one contract.
        unsafe { inner.device().submit(stream, command, origin) }
    }
}

#[test]
fn an_upload_takes_compute_units_only_while_nothing_else_runs() -> Result<()> {
    let (sim, batches) = (Simulator::new(Options::new())?, Arc::default());
    let ctx = Context::new(sim.backend().layered(CountBatches(Arc::clone(&batches))))?;
    let (stream, busy, bytes) = (ctx.stream()?, ctx.stream()?, vec![7_u8; 3 << 20]);
    let (target, other) = (ctx.empty([bytes.len()], DType::U8)?, ctx.empty([1], DType::U8)?);

    stream.upload_into(&target, &bytes)?;
    assert_eq!(batches.swap(0, SeqCst), 3);

    let _hold = sim.hold(busy.handle())?;
    busy.zero(&other)?;
    stream.upload_into(&target, &bytes)?;
    assert_eq!(batches.load(SeqCst), 0);
    Ok(())
}
