//! The cases, one module for each area.

mod allocator;
mod basics;
mod capture;
mod contexts;
mod copies;
mod device;
mod failed_calls;
mod feeding;
mod foreign_work;
mod graph_capture;
mod graph_memory;
mod graph_nesting;
mod graph_replacement;
mod graph_resizing;
mod graphed;
mod graphed_results;
mod graphed_threads;
mod graphs;
mod growable;
mod host_pinned;
mod images;
mod imported_graphs;
mod interop;
mod kernel_arguments;
mod kernel_pointers;
mod launch_attributes;
mod lifetimes;
mod memory;
mod modules;
pub(crate) mod order;
mod ordering;
mod parameter_sync;
mod peers;
mod pinned_fill;
mod random;
mod registration;
mod sample_launches;
mod scattered_copies;
mod scheduling;
mod shareable_memory;
mod shared_buffers;
mod sharing;
mod sleep;
mod support;
mod tensors;
mod virtual_memory;

use crate::case::{Case, Outcome, Stop};
use crate::fixture::Fixture;

/// Every area: each trait's own contract first, then behaviour through the runtime. The second sort
/// run in this order, and [`order`] sorts the first.
pub(crate) const AREAS: &[(&str, &[Case])] = &[
    ("basics", basics::CASES),
    ("device", device::CASES),
    ("allocator", allocator::CASES),
    ("host_pinned", host_pinned::CASES),
    ("graph_capture", graph_capture::CASES),
    ("launch_attributes", launch_attributes::CASES),
    ("images", images::CASES),
    ("virtual_memory", virtual_memory::CASES),
    ("scattered_copies", scattered_copies::CASES),
    ("shared_buffers", shared_buffers::CASES),
    ("scheduling", scheduling::CASES),
    ("peers", peers::CASES),
    ("shareable_memory", shareable_memory::CASES),
    ("tensors", tensors::CASES),
    ("pinned_fill", pinned_fill::CASES),
    ("kernel_pointers", kernel_pointers::CASES),
    ("ordering", ordering::CASES),
    ("copies", copies::CASES),
    ("contexts", contexts::CASES),
    ("memory", memory::CASES),
    ("registration", registration::CASES),
    ("feeding", feeding::CASES),
    ("lifetimes", lifetimes::CASES),
    ("graphs", graphs::CASES),
    ("capture", capture::CASES),
    ("graph_replacement", graph_replacement::CASES),
    ("graph_resizing", graph_resizing::CASES),
    ("graph_nesting", graph_nesting::CASES),
    ("kernel_arguments", kernel_arguments::CASES),
    ("modules", modules::CASES),
    ("graph_memory", graph_memory::CASES),
    ("foreign_work", foreign_work::CASES),
    ("imported_graphs", imported_graphs::CASES),
    ("interop", interop::CASES),
    ("graphed", graphed::CASES),
    ("graphed_results", graphed_results::CASES),
    ("graphed_threads", graphed_threads::CASES),
    ("parameter_sync", parameter_sync::CASES),
    ("growable", growable::CASES),
    ("sleep", sleep::CASES),
    ("sharing", sharing::CASES),
    ("failed_calls", failed_calls::CASES),
    ("random", random::CASES),
];
