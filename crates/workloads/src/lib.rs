//! The timed and checked workloads behind `gangway bench`.
//!
//! Gangway's comparison with its peers runs the same ones. This crate serves those two programs
//! alone, and its interface is not stable.

#![doc(hidden)]

mod chains;
mod checkpoint;
mod measure;
mod memory;
mod page_cache;
mod row;
mod setup;
mod transfers;

pub use chains::{Body, Chains, Feed, Model, STEP_NAME, STEP_PTX, Step};
pub use checkpoint::RandomCheckpoint;
pub use measure::{
    Schedule, Timing, Workload, expect_same, figure, figure_and_spread, measure, timed,
};
pub use memory::{BLOCK, SMALL_TENSORS};
pub use page_cache::cache as cache_file;
pub use row::Row;
pub use setup::{Setup, random_words};
pub use transfers::Direction;
