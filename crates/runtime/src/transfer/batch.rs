//! Uploads whose targets come into being while the ring runs, as a stream of tensors needs.

use super::chunks::Chunks;
use super::upload::sorted_targets;
use super::{Slot, Staging, Upload, Uploader, Uploading};
use crate::context::{Context, Effect};
use crate::refuse;
use crate::sync::{Mutex, rank};
use gangway_core::{Access, ByteSize, Origin, Result};

/// Some uploads for a ring that is running. They take no lease: each slot is ordered by its bytes,
/// as any copy is.
#[expect(missing_debug_implementations, reason = "it is internal")]
pub struct Batch {
    uploads: Vec<Upload>,
    chunks: Mutex<rank::Leaf, Chunks>,
    context: Context,
}

impl Staging {
    /// A ring with no uploads of its own, for [batches](Batch) of about `total` bytes in all.
    pub fn start_for_batches(
        &self,
        context: &Context,
        total: ByteSize,
        origin: Origin,
    ) -> Result<Uploading<'static>> {
        context.check("upload", Effect::RunsEagerly)?;
        let span = tracing::debug_span!("upload", bytes = total.get());
        let ring = span.in_scope(|| self.ring(&[context], total.get().max(1), origin))?;
        Ok(Uploading::new(&[], Vec::new(), ring, origin, span))
    }
}

impl Uploader<'_, '_> {
    /// Checks `uploads`, whose targets are on the ring's one context.
    pub fn batch(&self, uploads: Vec<Upload>) -> Result<Batch> {
        let context = self.worker[0].stream.context().clone();
        if self.worker.len() > 1 || sorted_targets(&uploads)?.iter().any(|it| *it.0 != context) {
            refuse!(WrongPlace, "a batch goes to the one context of its ring");
        }
        let chunks = Chunks::new(uploads.iter().map(Upload::run), self.uploading.ring.slot_len);
        Ok(Batch { chunks: Mutex::new(chunks), uploads, context })
    }
}

impl<'u> Uploader<'_, 'u> {
    /// Like [`next_slot`](Self::next_slot), for a batch that this ring made.
    pub fn next_slot_of<'s>(&'s mut self, batch: &'s Batch) -> Result<Option<Slot<'s, 'u>>> {
        let chunk = batch.chunks.lock().next();
        self.slot_for(chunk, &batch.uploads, &[])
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
