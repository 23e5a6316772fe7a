//! A mock CUDA driver, which runs a program's GPU work on the CPU and checks it.
//!
//! This crate builds the library and the `gangway-cuda-mock` command, which runs a program on it.
//! The library keeps the driver's handles and rules. The queues, the memory and every check of them
//! are the simulator's, and kernels run in the PTX interpreter. `docs/cuda-mock.md` is its manual.
//!
//! The Rust items here are only what the command shares with the library.

#![cfg(target_os = "linux")]
#![allow(non_snake_case, reason = "the exported functions have CUDA's names")]
#![allow(clippy::too_many_arguments, reason = "they have CUDA's parameters too")]

mod call;
mod capture;
mod context;
mod device;
mod driver;
mod event;
mod ffi;
mod function;
mod graph;
mod handle;
mod label;
mod launch;
mod library;
mod memory;
mod module;
mod peer;
mod process;
mod settings;
mod status;
mod stream;
mod thread;
mod unsupported;
mod versions;
mod work;

pub use process::FINDINGS_VARIABLE;
pub use settings::{Injection, Settings, Version};
pub use versions::functions_after;
