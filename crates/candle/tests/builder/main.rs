//! Builders as a model sees them: on the first GPU with the `cuda` feature, and else on the CPU.

mod conventions;
#[cfg(feature = "cuda")]
mod cuda;
mod plans;
mod support;
mod types;
