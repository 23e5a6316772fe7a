//! Turning C++ kernels into what a device loads. It serves Gangway's backends alone, and changes
//! with them.
//!
//! CUDA compiles with [NVRTC](Nvrtc) and HIP with hiprtc, which are one [`Compiler`] under two
//! prefixes. The simulator and the mock CUDA driver get PTX from [clang], or from NVRTC where the user
//! names that. All of them find a kernel by its [C++ name](Names).

#![doc(hidden)]

pub mod clang;
mod compiler;
mod library;
mod names;
mod nvrtc;
mod rtc;
mod toolkit;

pub use compiler::Compiler;
pub use library::{Library, file_identity, folder_of, install_roots};
pub use names::{Names, kernel_name, variable_name, variable_symbols};
pub use nvrtc::Nvrtc;
pub use rtc::{Compiled, Source, Target, Toolkit};
pub use toolkit::cuda_include_folders;
