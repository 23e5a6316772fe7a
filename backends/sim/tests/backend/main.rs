//! The simulator, driven through the four traits.
//!
//! These tests break the caller's contract on purpose. That is sound here alone: the simulator
//! checks every handle and range, and runs no work once it has found a fault.

mod contract;
mod graph_events;
mod graphs;
mod holes;
mod memory;
mod ordering;
mod peers;
mod rig;
#[cfg(target_os = "linux")]
mod shareable;
