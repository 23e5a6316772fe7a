//! A table that does not keep its values alive.

use rustc_hash::FxHashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

/// Entries whose values have been dropped are cleared out when the table is full.
pub(crate) struct WeakMap<K, V>(FxHashMap<K, Weak<V>>);

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Eq + Hash, V> WeakMap<K, V> {
    pub(crate) fn get(&self, key: &K) -> Option<Arc<V>> {
        self.0.get(key)?.upgrade()
    }

    pub(crate) fn insert(&mut self, key: K, value: &Arc<V>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, value| value.strong_count() > 0);
            // Otherwise a table that stays nearly full would be scanned at every insertion.
            self.0.reserve(self.0.len());
        }
        self.0.insert(key, Arc::downgrade(value));
    }

    pub(crate) fn remove(&mut self, key: &K) -> Option<Arc<V>> {
        self.0.remove(key)?.upgrade()
    }

    pub(crate) fn values(&self) -> Vec<Arc<V>> {
        self.0.values().filter_map(Weak::upgrade).collect()
    }
}
