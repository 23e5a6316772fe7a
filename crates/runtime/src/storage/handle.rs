//! A tensor's reference to its storage.

use super::SharedStorage;
use crate::sync::prefetch;

/// A [`SharedStorage`] that is quicker to drop when the storage has left the processor's caches.
#[derive(Clone)]
pub(crate) struct Handle(SharedStorage);

impl Handle {
    pub(crate) fn into_shared(self) -> SharedStorage {
        self.0.clone()
    }
}

impl From<SharedStorage> for Handle {
    #[inline]
    fn from(storage: SharedStorage) -> Self {
        Self(storage)
    }
}

impl std::ops::Deref for Handle {
    type Target = SharedStorage;

    #[inline]
    fn deref(&self) -> &SharedStorage {
        &self.0
    }
}

impl Drop for Handle {
    /// The destructor's cache misses then overlap with that of the reference count.
    #[inline]
    fn drop(&mut self) {
        prefetch(&*self.0);
    }
}
