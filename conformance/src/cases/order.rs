//! The order in which cases run: each after the cases of the parts that it relies on. The first
//! failure is then the likeliest cause of the others.

use crate::case::{Case, area_of};
use gangway_core::Capability;

pub(crate) const OPENING: &str = "opening the device";
const EVENTS: &str = "events";
const COPIES: &str = "copies";
const PINNED_MEMORY: &str = "pinned memory";
const DEVICE_MEMORY: &str = "device memory";
const STREAMS: &str = "streams";

/// Nearly every case allocates, copies and waits for an event, and so fails if any of those is
/// broken. These come first, and each can fail only through its own part or one above it.
const FOUNDATIONS: &[(&str, &str)] = &[
    ("device::info_is_consistent", OPENING),
    ("host_pinned::addresses_are_aligned_and_apart", PINNED_MEMORY),
    ("host_pinned::allocations_are_whole_and_apart", PINNED_MEMORY),
    ("device::event_of_an_idle_stream", EVENTS),
    ("basics::events_are_not_early", EVENTS),
    ("basics::copies_arrive", COPIES),
    ("allocator::allocations_are_whole_and_apart", DEVICE_MEMORY),
    ("device::stream_runs_in_order", STREAMS),
];

/// Words in the names of cases that no other case relies on: a backend that leaks, blocks or fails
/// under load still passes the rest. They run after the traits' other cases, so that one of them is
/// not named as the cause of failures that it cannot explain.
const ENDURANCE: &[&str] = &[
    "beyond_4_gib",
    "does_not_block",
    "fault",
    "follows_allocations",
    "gives_memory_back",
    "in_flight",
    "leak",
    "out_of_memory",
    "spares_later_work",
    "thread",
    "waits_for_no_stream",
];

/// The groups of the other cases, in the order run. Within one, cases keep the order of their list.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Events,
    PinnedMemory,
    /// Copies are tried on registered memory too, so this is before them.
    Registration,
    Copies,
    DeviceMemory,
    Streams,
    Fills,
    Kernels,
    Images,
    LaunchAttributes,
    NativeGraphs,
    /// This and the next five rely on any of the above, and not on each other.
    VirtualMemory,
    ScatteredCopies,
    SharedBuffers,
    Scheduling,
    Peers,
    ShareableMemory,
    Runtime,
}

impl Stage {
    fn of(area: &str, case: &Case) -> Self {
        let needs = |wanted| case.needs.iter().any(|&need| implies(need, wanted));
        let is_about = |words: &[&str]| words.iter().any(|word| case.name.contains(word));
        match area {
            "graph_capture" => Self::NativeGraphs,
            "images" => Self::Images,
            "virtual_memory" => Self::VirtualMemory,
            "scattered_copies" => Self::ScatteredCopies,
            "shared_buffers" => Self::SharedBuffers,
            "scheduling" => Self::Scheduling,
            "peers" => Self::Peers,
            "shareable_memory" => Self::ShareableMemory,
            "launch_attributes" if needs(Capability::NativeGraphs) => Self::NativeGraphs,
            "launch_attributes" => Self::LaunchAttributes,
            _ if !["device", "allocator", "host_pinned"].contains(&area) => Self::Runtime,
            _ if needs(Capability::NativeGraphs) => Self::NativeGraphs,
            _ if needs(Capability::Kernels) => Self::Kernels,
            _ if needs(Capability::Fill) => Self::Fills,
            _ if needs(Capability::HostRegistration) => Self::Registration,
            "host_pinned" => Self::PinnedMemory,
            "allocator" => Self::DeviceMemory,
            // Each of these submits, so the one about submissions must be the first to fail.
            _ if is_about(&["leak"]) => Self::Streams,
            _ if is_about(&["event", "wait", "synchronize", "query"]) => Self::Events,
            _ if is_about(&["copy", "copies"]) => Self::Copies,
            _ => Self::Streams,
        }
    }

    fn part(self) -> Option<&'static str> {
        Some(match self {
            Self::Events => EVENTS,
            Self::PinnedMemory => PINNED_MEMORY,
            Self::Registration => "registered memory",
            Self::Copies => COPIES,
            Self::DeviceMemory => DEVICE_MEMORY,
            Self::Streams => STREAMS,
            Self::Fills => "fills",
            Self::Kernels => "kernels",
            Self::Images => "kernel images",
            Self::LaunchAttributes => "launch attributes",
            Self::NativeGraphs => "native graphs",
            Self::VirtualMemory => "virtual memory",
            Self::ScatteredCopies => "block and pitched copies",
            Self::SharedBuffers => "buffers in two uses at once",
            Self::Scheduling => "stream priorities and timed events",
            Self::Peers => "waits and copies between peers",
            Self::ShareableMemory => "memory that processes share",
            Self::Runtime => return None,
        })
    }
}

fn implies(claimed: Capability, wanted: Capability) -> bool {
    std::iter::successors(Some(claimed), |it| it.prerequisite()).any(|it| it == wanted)
}

/// Cases run in the order of this key.
pub(crate) fn rank(id: &str, case: &Case) -> impl Ord + use<> {
    let foundation = FOUNDATIONS.iter().position(|(other, _)| *other == id);
    let stage = Stage::of(area_of(id), case);
    let is_late = stage == Stage::Runtime || ENDURANCE.iter().any(|word| case.name.contains(word));
    (foundation.unwrap_or(FOUNDATIONS.len()), is_late, stage)
}

/// The part of a backend that a case tests. One that goes through the runtime tests no one part.
pub(crate) fn part(id: &str, case: &Case) -> Option<&'static str> {
    let foundation = FOUNDATIONS.iter().find(|(other, _)| *other == id);
    foundation.map(|&(_, part)| part).or_else(|| Stage::of(area_of(id), case).part())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::case;

    #[test]
    fn the_foundations_run_first() {
        let first = case::all().map(|(id, _)| id).take(FOUNDATIONS.len()).collect::<Vec<_>>();
        assert_eq!(first, FOUNDATIONS.iter().map(|&(id, _)| id).collect::<Vec<_>>());
    }

    #[test]
    fn each_part_runs_before_those_that_rely_on_it() {
        let sample = [
            "device::wait_orders_streams",
            "host_pinned::registration_at_any_alignment",
            "device::copy_between_sorts",
            "device::fill_of_every_width",
            "device::kernel_buffers_at_offsets",
            "allocator::address_is_what_kernels_see",
            "images::kernel_from_an_image",
            "launch_attributes::clusters",
            "graph_capture::copy_nodes",
            "launch_attributes::cluster_nodes",
            "virtual_memory::graph_outlives_its_pages",
            "scattered_copies::patch_blocks",
            "allocator::free_gives_memory_back",
            "tensors::views",
            "random::programs_that_compute",
        ];
        let run = case::all().map(|(id, _)| id).filter(|id| sample.contains(&id.as_str()));
        assert_eq!(run.collect::<Vec<_>>(), sample);
    }
}
