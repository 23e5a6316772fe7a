//! The cache of compiled kernels that Gangway's backends share, in memory and on disk.
//!
//! This crate is internal, and can change in any release, except for the two items that `gangway`
//! re-exports. `docs/kernel-cache.md` describes the cache as users see it.
//!
//! ```
//! use gangway_kernel_cache::{Cache, Includes, Key, Settings};
//!
//! let cache = Cache::new(Settings::memory_only()); // A backend uses `Cache::global()`.
//! let (source, options) = ("#include <tile.h>", ["-Ikernels", "-DTILE=16"]);
//! let includes = Includes::new("gemm.cu", source).options(options);
//! let key = Key::new("nvrtc").field("13.0").includes(includes);
//!
//! let compile = || Ok::<_, ()>(b"image".to_vec());
//! cache.get_or_compile("gemm", &key, compile)?;
//! cache.get_or_compile("gemm", &key, compile)?;
//! assert_eq!((cache.stats().compiles, cache.stats().memory_hits), (1, 1));
//! # Ok::<(), ()>(())
//! ```

mod cache;
mod disk;
mod eviction;
mod includes;
mod key;
mod memory;
mod permissions;
mod settings;

pub use cache::{Cache, KernelCacheStats, kernel_cache_stats};
pub use includes::Includes;
pub use key::Key;
pub use settings::Settings;
