//! Runs the code in the README and the manual as tests. The examples are programs of their own.

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/memory.md")]
#[doc = include_str!("../docs/graphs.md")]
#[doc = include_str!("../docs/importing-graphs.md")]
#[doc = include_str!("../docs/streams.md")]
#[doc = include_str!("../docs/devices.md")]
#[cfg_attr(target_os = "linux", doc = include_str!("../docs/sharing.md"))]
#[doc = include_str!("../docs/kernels.md")]
#[doc = include_str!("../docs/modules.md")]
#[doc = include_str!("../docs/interop.md")]
#[doc = include_str!("../docs/loading.md")]
#[doc = include_str!("../docs/ranks.md")]
#[doc = include_str!("../docs/saving.md")]
struct Manual;
