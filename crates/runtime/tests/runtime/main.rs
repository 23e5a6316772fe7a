//! What the conformance suite cannot ask of every backend: held streams, mocks and long runs.

mod asynchronous;
mod backlog;
mod bounded_resources;
mod byte_order;
mod dlpack;
mod driver_calls;
mod early_release;
mod floors;
mod graph_changes;
mod graph_limits;
mod held_streams;
mod peer_stress;
mod peers;
mod relay;
mod residency;
mod shared_slots;
#[cfg(target_os = "linux")]
mod sharing;
mod short_paths;
mod spans;
mod staging;
mod stress;
mod swaps;
mod warnings;

use gangway_core::{Origin, Result};
use gangway_runtime::internal::{Staging, Upload};
use gangway_runtime::{Context, Stream};
use gangway_sim::{Options, Simulator};

fn simulated() -> Result<(Simulator, Context, Stream)> {
    let sim = Simulator::new(Options::new())?;
    let ctx = Context::new(sim.backend())?;
    let stream = ctx.stream()?;
    Ok((sim, ctx, stream))
}

/// Runs `uploads`, whose bytes `read` gives by their offset.
fn upload(
    staging: Staging,
    uploads: &[Upload],
    read: impl Fn(u64, &mut [u8]) + Sync,
) -> Result<()> {
    staging.start(uploads, Origin::caller())?.run(|uploader| {
        while let Some(mut slot) = uploader.next_slot()? {
            read(slot.wants.1, slot.bytes());
            slot.send()?;
        }
        Ok(())
    })
}

/// Long enough for a thread that is wrongly free to run to have done so.
fn pause() {
    std::thread::sleep(std::time::Duration::from_millis(100));
}

const _: () = {
    use gangway_runtime::*;
    const fn send_and_sync<T: Send + Sync>() {}
    send_and_sync::<(Context, Stream, Event, EventFuture, Tensor, Kernel, Graph)>();
    send_and_sync::<(Registration<Vec<u8>>, Download<u8>, ReadGuard<'_, u8>, WriteGuard<'_, u8>)>();
    send_and_sync::<(BlockSlot, Untouched, GrowableTensor, MemoryGroup, SharedHandle)>();
    send_and_sync::<(Loan, Dlpack, Prefetcher<Tensor>, Graphed<'_, Tensor, Tensor>)>();
};
