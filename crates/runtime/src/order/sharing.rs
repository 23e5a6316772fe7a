//! Ordering around other libraries' work, which the runtime does not see being queued.
//!
//! Such work needs no ticket of its own: a point taken afterwards on the same stream covers it.

use super::timeline::Timeline;
use super::{Order, StreamIndex};
use crate::driver::Adoption;
use crate::memory::Storage;
use gangway_core::{Access, RawHandle, Result, StreamHandle};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::Ordering;

/// Another library's stream on a timeline. It is dropped only when that timeline is idle.
pub(crate) struct AdoptedStream {
    pub(crate) index: StreamIndex,
    vacant: Arc<Mutex<Vec<StreamIndex>>>,
    adoption: Adoption<StreamHandle>,
}

impl Drop for AdoptedStream {
    fn drop(&mut self) {
        if !self.adoption.is_forked() {
            self.vacant.lock().push(self.index);
        }
    }
}

impl Order {
    pub(crate) fn adopt_stream(&self, adoption: Adoption<StreamHandle>) -> AdoptedStream {
        let add = || self.timelines.push_with(|i| Timeline::new(StreamIndex(i as u32), None));
        let index = self.vacant.lock().pop().unwrap_or_else(|| StreamIndex(add() as u32));
        self.timeline(index).serve(adoption.get());
        AdoptedStream { index, vacant: self.vacant.clone(), adoption }
    }

    /// The driver's object for `stream`, on which anyone may queue work from now on.
    pub(crate) fn share(&self, stream: StreamIndex) -> Result<RawHandle> {
        let timeline = self.timeline(stream);
        let _queue = timeline.lock();
        // SAFETY: the stream is live, and this thread has it.
        let raw = self.driver.call(|b| unsafe { b.device().raw_stream(timeline.handle()) })?;
        timeline.is_shared.store(true, Ordering::Release);
        Ok(raw)
    }

    /// Makes the [end](Self::end) of `stream` cover what others may have queued on it.
    pub(crate) fn include_unseen(&self, stream: StreamIndex) {
        let (timeline, _gate) = (self.timeline(stream), self.gate());
        if timeline.is_shared.load(Ordering::Acquire) {
            timeline.advance();
        }
    }

    /// Like [`include_unseen`](Self::include_unseen), for every stream.
    pub(crate) fn include_all_unseen(&self) {
        self.timelines.iter().for_each(|(i, _)| self.include_unseen(StreamIndex(i as u32)));
    }

    /// From now on, only the runtime's own work on `stream` is waited for.
    pub(crate) fn stop_sharing(&self, stream: StreamIndex) {
        let _gate = self.gate();
        self.timeline(stream).is_shared.store(false, Ordering::Release);
    }

    /// Notes that what is on `stream` now may be writing `storage`.
    pub(crate) fn note_unseen_write(&self, stream: StreamIndex, storage: &Storage) {
        let _gate = self.gate();
        storage.usage().add_unordered(Access::Write, self.timeline(stream).advance());
    }

    /// Keeps conflicting work off every other stream, until [`end_loan`](Self::end_loan).
    pub(crate) fn begin_loan(
        &self,
        stream: StreamIndex,
        storage: &Storage,
        access: Access,
    ) -> Result<()> {
        {
            let (_gate, mut usage) = (self.gate(), storage.usage());
            usage.check_loans(access, Some(stream))?;
            usage.loans.push((stream, access));
        }
        let ordered = self.submit(stream, std::iter::once((storage, access)), |_| Ok(()));
        ordered.inspect_err(|_| forget_loan(stream, storage, access))
    }

    /// It calls no backend and takes no queue, so it can be done anywhere.
    pub(crate) fn end_loan(&self, stream: StreamIndex, storage: &Storage, access: Access) {
        let _gate = self.gate();
        let point = self.timeline(stream).advance();
        storage.usage().add_unordered(access, point);
        forget_loan(stream, storage, access);
    }
}

fn forget_loan(stream: StreamIndex, storage: &Storage, access: Access) {
    storage.usage().loans.extract_if(.., |loan| *loan == (stream, access)).next();
}
