//! The cases, one module for each area.

mod allocator;
mod device;
mod graph_capture;
mod host_pinned;
mod random;

use crate::case::{Case, Outcome, Stop};
use crate::fixture::Fixture;

/// Every area, in the order run: each trait's own contract first, then behaviour through the runtime.
pub(crate) const AREAS: &[(&str, &[Case])] = &[
    ("device", device::CASES),
    ("allocator", allocator::CASES),
    ("host_pinned", host_pinned::CASES),
    ("graph_capture", graph_capture::CASES),
    ("random", random::CASES),
];
