//! Backend handles that release themselves.

use super::Driver;
use gangway_core::{Backend, Result, StreamHandle, StreamPriority};
use std::sync::Arc;
use sync_wrapper::SyncWrapper;

type Release<H> = fn(&Backend, H) -> Result<()>;

/// A handle that is released when it is dropped.
///
/// `K` is what the device can touch through the handle, such as registered memory. It is dropped
/// after the release, and leaked if the release fails.
pub(crate) struct Owned<H: Copy, K = ()> {
    driver: Arc<Driver>,
    handle: H,
    /// `None` once the release has been tried, as even a failed one spends the handle.
    release: Option<Release<H>>,
    kept: SyncWrapper<Option<K>>,
}

impl<H: Copy, K> Owned<H, K> {
    /// # Safety
    ///
    /// `release` is the call that releases `handle`, which is `driver`'s and has no other owner.
    /// The result is released only when no unfinished work uses it.
    pub(crate) unsafe fn new(
        driver: &Arc<Driver>,
        handle: H,
        kept: K,
        release: Release<H>,
    ) -> Self {
        let kept = SyncWrapper::new(Some(kept));
        Self { driver: driver.clone(), handle, release: Some(release), kept }
    }

    #[inline]
    pub(crate) fn get(&self) -> H {
        self.handle
    }

    pub(crate) fn driver(&self) -> &Driver {
        &self.driver
    }

    /// Releases the handle now. Returns what it kept, if the device has let go of that.
    pub(crate) fn release(&mut self) -> Option<K> {
        let (release, kept) = (self.release.take()?, self.kept.get_mut().take());
        if self.driver.release(|backend| release(backend, self.handle)) {
            return kept;
        }
        std::mem::forget(kept);
        None
    }
}

impl<K: Default> Owned<StreamHandle, K> {
    /// A new stream.
    ///
    /// # Safety
    ///
    /// The result is dropped only when its work has finished.
    pub(crate) unsafe fn stream(driver: &Arc<Driver>) -> Result<Self> {
        // SAFETY: the contracts are the same.
        unsafe { Self::stream_with(driver, StreamPriority::Normal) }
    }

    /// # Safety
    ///
    /// That of [`stream`](Self::stream).
    pub(crate) unsafe fn stream_with(
        driver: &Arc<Driver>,
        priority: StreamPriority,
    ) -> Result<Self> {
        let stream = driver.call(|backend| match priority {
            StreamPriority::Normal => backend.device().create_stream(),
            _ => backend.device().create_stream_with_priority(priority),
        })?;
        // SAFETY: the stream is fresh, and the caller drops it only when it is idle.
        Ok(unsafe {
            Self::new(driver, stream, K::default(), |b, it| b.device().destroy_stream(it))
        })
    }
}

impl<H: Copy, K> Drop for Owned<H, K> {
    fn drop(&mut self) {
        self.release();
    }
}
