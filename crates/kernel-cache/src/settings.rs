//! Where the cache is, and how large it may grow.

use etcetera::BaseStrategy;
use std::path::PathBuf;

const DEFAULT_MAX_BYTES: u64 = 1 << 30;

/// Where a cache keeps its files, and how many bytes of them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The folder, or `None` to keep nothing on disk. The cache makes a subfolder of its own there.
    pub folder: Option<PathBuf>,
    /// The most bytes that the entries on disk may take.
    pub max_bytes: u64,
}

impl Settings {
    /// Keeps nothing on disk.
    pub fn memory_only() -> Self {
        Self { folder: None, max_bytes: DEFAULT_MAX_BYTES }
    }

    /// Keeps entries in `folder`, up to the default size.
    pub fn in_folder(folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), max_bytes: DEFAULT_MAX_BYTES }
    }

    /// Reads `GANGWAY_CACHE_DIR`, `GANGWAY_CACHE_MAX_BYTES` and `GANGWAY_CACHE_DISABLE`.
    pub fn from_environment() -> Self {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        if variable("GANGWAY_CACHE_DISABLE").is_some_and(|value| value != "0") {
            return Self::memory_only();
        }
        let max_bytes = variable("GANGWAY_CACHE_MAX_BYTES").and_then(|value| {
            let bytes = value.to_string_lossy().trim().parse().ok();
            if bytes.is_none() {
                tracing::warn!(?value, "ignoring GANGWAY_CACHE_MAX_BYTES: it is no whole number");
            }
            bytes
        });
        let folder = variable("GANGWAY_CACHE_DIR").map(PathBuf::from).or_else(platform_folder);
        Self { folder, max_bytes: max_bytes.unwrap_or(DEFAULT_MAX_BYTES) }
    }
}

fn platform_folder() -> Option<PathBuf> {
    let platform = etcetera::base_strategy::choose_native_strategy().inspect_err(
        |error| tracing::warn!(%error, "set GANGWAY_CACHE_DIR to keep kernels on disk"),
    );
    Some(platform.ok()?.cache_dir().join("gangway"))
}
