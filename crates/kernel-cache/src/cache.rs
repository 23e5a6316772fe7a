//! Looks in memory, then on disk, and then compiles.

use crate::disk::Disk;
use crate::includes::Snapshot;
use crate::key::Digest;
use crate::memory::Memory;
use crate::{Includes, Key, Settings};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

/// How many sources were compiled, and how many were found compiled already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelCacheStats {
    /// The times that a compiler ran, whether it succeeded or not.
    pub compiles: u64,
    /// The results that were read from disk.
    pub disk_hits: u64,
    /// The results that this process still had in memory.
    pub memory_hits: u64,
}

/// What this process has compiled, and what it has found in the kernel cache, on all backends.
pub fn kernel_cache_stats() -> KernelCacheStats {
    Cache::global().stats()
}

/// Compiled kernels, as opaque bytes. No failure of the cache is an error: it costs a compile.
#[derive(Debug)]
pub struct Cache {
    memory: Memory,
    disk: Option<Disk>,
    compiles: AtomicU64,
    disk_hits: AtomicU64,
    memory_hits: AtomicU64,
}

impl Cache {
    /// The process's cache. It reads [the environment](Settings::from_environment) at first use.
    pub fn global() -> &'static Self {
        static GLOBAL: LazyLock<Cache> = LazyLock::new(|| Cache::new(Settings::from_environment()));
        &GLOBAL
    }

    /// A cache with counts and memory of its own. It touches the disk only when it is used.
    pub fn new(settings: Settings) -> Self {
        let folder = settings.folder.filter(|_| settings.max_bytes > 0);
        let disk = folder.map(|folder| Disk::new(&folder, settings.max_bytes));
        let (memory, compiles, disk_hits, memory_hits) = Default::default();
        Self { memory, disk, compiles, disk_hits, memory_hits }
    }

    /// Whether it was given a folder to keep entries in.
    pub fn has_disk(&self) -> bool {
        self.disk.is_some()
    }

    /// Its counts so far.
    pub fn stats(&self) -> KernelCacheStats {
        KernelCacheStats {
            compiles: self.compiles.load(Relaxed),
            disk_hits: self.disk_hits.load(Relaxed),
            memory_hits: self.memory_hits.load(Relaxed),
        }
    }

    /// The entry for `key`, which `compile` makes if there is none. `name` is for tracing.
    pub fn get_or_compile<E>(
        &self,
        name: &str,
        key: &Key<'_>,
        compile: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<Arc<[u8]>, E> {
        let build = || compile().map(Arc::<[u8]>::from).map(|bytes| (bytes.clone(), Some(bytes)));
        self.load_or_build(name, key, |bytes| Some(bytes.clone()), build)
    }

    /// Gives `load` the entry for `key`, which `compile` makes if there is none. If `load` refuses
    /// an entry from the cache, that entry is evicted and `load` is given a fresh one.
    pub fn load_or_compile<T, E>(
        &self,
        name: &str,
        key: &Key<'_>,
        load: impl Fn(&[u8]) -> Result<T, E>,
        compile: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<T, E> {
        let build = || compile().and_then(|bytes| Ok((load(&bytes)?, Some(bytes.into()))));
        self.load_or_build(name, key, |bytes| load(bytes).ok(), build)
    }

    /// As [`load_or_compile`](Self::load_or_compile), for a driver that compiles and loads in one
    /// call. `build` returns what it loaded, and the entry to keep if the driver gives one.
    ///
    /// Neither closure may use the cache with the same key, since it would wait for itself.
    pub fn load_or_build<T, E>(
        &self,
        name: &str,
        key: &Key<'_>,
        load: impl FnOnce(&Arc<[u8]>) -> Option<T>,
        build: impl FnOnce() -> Result<(T, Option<Arc<[u8]>>), E>,
    ) -> Result<T, E> {
        let _only_thread = self.memory.lock(key.digest);
        let resolved = self.resolve(key);
        if let Some((digest, _)) = resolved
            && let Some((bytes, hits)) = self.read(digest)
        {
            if let Some(loaded) = load(&bytes) {
                hits.fetch_add(1, Relaxed);
                return Ok(loaded);
            }
            tracing::warn!(name, "the driver refused a cached kernel, so it is compiled again");
            self.remove(digest);
        }
        self.compiles.fetch_add(1, Relaxed);
        let (loaded, bytes) = tracing::info_span!("compile", name).in_scope(build)?;
        if let (Some(bytes), Some((digest, snapshots))) = (bytes, resolved) {
            // The compiler may have read either version of a header that has changed meanwhile.
            if snapshots.iter().zip(&key.includes).all(|(files, of)| files.is_unchanged(of)) {
                self.write(digest, bytes);
            }
        }
        Ok(loaded)
    }

    /// Forgets the entry for `key`, in memory and on disk.
    pub fn evict(&self, key: &Key<'_>) {
        if let Some((digest, _)) = self.resolve(key) {
            self.remove(digest);
        }
    }

    /// The digest of `key` with its headers as they are now, unless they cannot be known.
    fn resolve(&self, key: &Key<'_>) -> Option<(Digest, Vec<Snapshot>)> {
        let snapshots: Vec<_> =
            key.includes.iter().map(|includes| self.snapshot(includes)).collect::<Option<_>>()?;
        let digest = snapshots.iter().map(Snapshot::digest).fold(key.digest, Digest::with_digest);
        Some((digest, snapshots))
    }

    /// A scan's result is an entry too, so that a hit reads no header and only checks their times.
    fn snapshot(&self, includes: &Includes<'_>) -> Option<Snapshot> {
        let key = includes.snapshot_key();
        let stored = self.read(key).and_then(|(bytes, _)| Snapshot::decode(&bytes));
        if let Some(snapshot) = stored.filter(|snapshot| snapshot.is_unchanged(includes)) {
            return Some(snapshot);
        }
        let snapshot = Snapshot::take(includes)
            .inspect_err(|reason| tracing::warn!(%reason, "a kernel cannot be cached"))
            .ok()?;
        if let Some(bytes) = snapshot.encode() {
            self.write(key, bytes.into());
        }
        Some(snapshot)
    }

    /// An entry, and the count of the hits in the place where it was found.
    fn read(&self, digest: Digest) -> Option<(Arc<[u8]>, &AtomicU64)> {
        if let Some(bytes) = self.memory.get(digest) {
            return Some((bytes, &self.memory_hits));
        }
        let bytes: Arc<[u8]> = self.disk.as_ref()?.read(digest)?.into();
        self.memory.insert(digest, bytes.clone());
        Some((bytes, &self.disk_hits))
    }

    fn write(&self, digest: Digest, bytes: Arc<[u8]>) {
        if let Some(disk) = &self.disk {
            disk.write(digest, &bytes);
        }
        self.memory.insert(digest, bytes);
    }

    fn remove(&self, digest: Digest) {
        self.memory.remove(digest);
        if let Some(disk) = &self.disk {
            disk.remove(digest);
        }
    }
}
