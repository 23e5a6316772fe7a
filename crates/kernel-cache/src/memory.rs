//! The entries that this process has used lately, and the keys that its threads are working on.

use crate::key::Digest;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

/// The size of each of the two generations.
const GENERATION_BYTES: usize = 32 << 20;
/// About what the table spends on an entry, so that tiny entries are bounded too.
const OVERHEAD: usize = 128;

#[derive(Debug, Default)]
pub(crate) struct Memory {
    state: Mutex<State>,
    released: Condvar,
}

/// When the young generation is full it becomes the old one, so what is in use stays.
#[derive(Debug, Default)]
struct State {
    young: HashMap<Digest, Arc<[u8]>>,
    old: HashMap<Digest, Arc<[u8]>>,
    young_bytes: usize,
    locked: HashSet<Digest>,
}

impl Memory {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn get(&self, key: Digest) -> Option<Arc<[u8]>> {
        let mut state = self.state();
        if let Some(bytes) = state.old.remove(&key) {
            state.insert(key, bytes);
        }
        state.young.get(&key).cloned()
    }

    pub(crate) fn insert(&self, key: Digest, bytes: Arc<[u8]>) {
        self.remove(key);
        self.state().insert(key, bytes);
    }

    pub(crate) fn remove(&self, key: Digest) {
        let mut state = self.state();
        state.old.remove(&key);
        if let Some(bytes) = state.young.remove(&key) {
            state.young_bytes -= bytes.len() + OVERHEAD;
        }
    }

    /// Waits until no other thread works on `key`, so that threads compile it once between them.
    pub(crate) fn lock(&self, key: Digest) -> KeyGuard<'_> {
        drop(self.released.wait_while(self.state(), |state| !state.locked.insert(key)));
        KeyGuard { memory: self, key }
    }
}

impl State {
    fn insert(&mut self, key: Digest, bytes: Arc<[u8]>) {
        if self.young_bytes + bytes.len() > GENERATION_BYTES {
            self.old = std::mem::take(&mut self.young);
            self.young_bytes = 0;
        }
        self.young_bytes += bytes.len() + OVERHEAD;
        self.young.insert(key, bytes);
    }
}

pub(crate) struct KeyGuard<'a> {
    memory: &'a Memory,
    key: Digest,
}

impl Drop for KeyGuard<'_> {
    fn drop(&mut self) {
        self.memory.state().locked.remove(&self.key);
        self.memory.released.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_in_use_stays_and_the_rest_goes() {
        let (memory, bytes) = (Memory::default(), Arc::<[u8]>::from(vec![0; 4 << 20]));
        for key in 0..40 {
            memory.insert(Digest(key), bytes.clone());
            assert!(memory.get(Digest(0)).is_some());
        }
        assert!(memory.get(Digest(1)).is_none());
        assert!((Arc::strong_count(&bytes) - 1) * bytes.len() <= 2 * GENERATION_BYTES);
    }
}
