//! The run-time compilers that Gangway's backends share.
//!
//! This crate is internal.

pub mod clang;
