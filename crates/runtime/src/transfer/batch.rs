//! Uploads whose targets come into being while the ring runs, as a `TensorIter` needs.

use super::upload::sorted_targets;
use super::uploader::Unfilled;
use super::{Slot, Staging, Upload, Uploader, Uploading};
use crate::context::{Context, Effect};
use crate::refuse;
use gangway_core::{Access, ByteSize, Origin, Result};

/// Some uploads for a ring that is running. They take no lease: each slot is ordered by its bytes,
/// as any copy is.
#[expect(missing_debug_implementations, reason = "it is internal")]
pub struct Batch {
    uploads: Vec<Upload>,
    unfilled: Unfilled,
    context: Context,
}

impl Staging {
    /// A ring with no uploads of its own, for [batches](Batch) of about `count` uploads and `total`
    /// bytes in all.
    pub fn start_for_batches(
        &self,
        context: &Context,
        count: usize,
        total: ByteSize,
        origin: Origin,
    ) -> Result<Uploading<'static>> {
        context.check("upload", Effect::RunsEagerly)?;
        let span = tracing::debug_span!("upload", bytes = total.get());
        let staging = self.for_runs(count, total.get());
        let ring =
            span.in_scope(|| staging.ring_with_headroom(context, total.get().max(1), origin))?;
        Ok(Uploading::new(&[], Vec::new(), ring, origin, span))
    }
}

impl Uploader<'_, '_> {
    /// Checks `uploads`, whose targets are on the ring's one context.
    pub fn batch(&self, uploads: Vec<Upload>) -> Result<Batch> {
        let context = self.worker.ports[0].stream.context().clone();
        if self.worker.ports.len() > 1
            || sorted_targets(&uploads)?.iter().any(|it| *it.0 != context)
        {
            refuse!(WrongPlace, "a batch goes to the one context of its ring");
        }
        Ok(Batch { unfilled: Unfilled::new(&uploads, self.uploading.ring.cut), uploads, context })
    }
}

impl<'u> Uploader<'_, 'u> {
    /// Like [`next_slot`](Self::next_slot), for a batch that this ring made.
    pub fn next_slot_of<'s>(&'s mut self, batch: &'s Batch) -> Result<Option<Slot<'s, 'u>>> {
        self.slot_for(&batch.unfilled, &batch.uploads, &[])
    }
}

impl Batch {
    /// Waits until the slots that were sent are on the device.
    pub fn wait(&self) -> Result<()> {
        self.context.check("upload", Effect::Blocks)?;
        let targets = self.uploads.iter().flat_map(|upload| &upload.targets);
        let uses = targets.filter(|it| !it.is_empty()).map(|it| it.used(Access::Read));
        self.context.tracker().lease(&uses.collect::<Vec<_>>()).map(drop)
    }
}
