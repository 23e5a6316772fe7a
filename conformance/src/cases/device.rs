//! The contract of `Device`.

mod atomics;
mod blocking;
mod builtins;
mod copies;
mod events;
mod faults;
mod identity;
mod kernels;
mod leaks;
mod math;
mod prelude;
mod queues;
mod reductions;

use self::{atomics::*, blocking::*, builtins::*, copies::*, events::*, faults::*, kernels::*};
use self::{leaks::*, math::*, prelude::*, queues::*, reductions::*};
use super::{Case, Fixture, Outcome};
use crate::rig::{Rig, Sort, expect_bytes, noise};
use gangway_core::Capability::{
    BatchedCopies, Fill, HostRegistration, Kernels, NativeGraphs, RawHandles,
};
use gangway_core::{ByteSize, DType};

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("info_is_consistent", "`info` has names, usable limits and no capability without its prerequisite, and is the same at each open.", info_is_consistent),
    Case::new("copy_round_trip", "Bytes copied to the device and back are unchanged.", copy_round_trip),
    Case::new("copy_between_sorts", "A copy works from any sort of memory to any other, and leaves its source alone.", copy_between_sorts),
    Case::new("copy_at_any_alignment", "A copy takes any offsets and length, and writes nothing around its target.", copy_at_any_alignment),
    Case::new("copy_within_an_allocation", "A copy works between two parts of one allocation.", copy_within_an_allocation),
    Case::new("copy_of_megabytes", "A copy of several megabytes and a few bytes arrives whole.", copy_of_megabytes),
    Case::new("copy_beyond_4_gib", "A copy's length and offsets are not cut to 32 bits.", copy_beyond_4_gib),
    Case::new("copy_many", "A batch makes each of its copies, of any alignment and sort, and writes nothing between them.", copy_many).needs(&[BatchedCopies]),
    Case::new("copy_many_mixes_allocations", "The copies of one batch can each have allocations and sorts of their own.", copy_many_mixes_allocations).needs(&[BatchedCopies]),
    Case::new("copy_many_long", "A batch can hold copies of megabytes, aligned or not.", copy_many_long).needs(&[BatchedCopies]),
    Case::new("fill_of_every_width", "A fill repeats a pattern of 1, 2, 4 or 8 bytes over exactly its region, in any sort of memory.", fill_of_every_width).needs(&[Fill]),
    Case::new("fill_of_megabytes", "A fill of several megabytes reaches its last element.", fill_of_megabytes).needs(&[Fill]),
    Case::new("fill_beyond_4_gib", "A fill's length and offset are not cut to 32 bits.", fill_beyond_4_gib).needs(&[Fill]),
    Case::new("stream_runs_in_order", "Copies on one stream take effect in the order submitted, between any sorts of memory.", stream_runs_in_order),
    Case::new("fill_keeps_its_place", "A fill takes effect after the work before it and before the work after it.", fill_keeps_its_place).needs(&[Fill]),
    Case::new("copy_many_keeps_its_place", "A batch takes effect after the work before it and before the work after it.", copy_many_keeps_its_place).needs(&[BatchedCopies]),
    Case::new("many_copies_in_flight", "A stream takes over a thousand copies with no event among them.", many_copies_in_flight),
    Case::new("synchronize_waits", "`synchronize_event` returns only when the work before the event has finished, for either way of waiting.", synchronize_waits),
    Case::new("query_completes_with_the_work", "`query_event` alone sees an event complete, no earlier than its work and for good.", query_completes_with_the_work),
    Case::new("event_of_an_idle_stream", "An event on a stream with no work completes, and one that was never recorded can be destroyed.", event_of_an_idle_stream),
    Case::new("event_is_reusable", "A complete event can be recorded again, on any stream, and then stands for the new work.", event_is_reusable),
    Case::new("many_events_in_flight", "Over a hundred events can be pending at once, each for the work before it.", many_events_in_flight),
    Case::new("identity_is_stable", "A device has the same UUID and PCI address, or none, each time that it is opened.", identity::is_stable),
    Case::new("wait_orders_streams", "Work after `wait_event` sees what the event's stream wrote.", wait_orders_streams),
    Case::new("waits_add_up", "A stream that is told to wait for several events waits for them all.", waits_add_up),
    Case::new("event_covers_waits", "An event that follows only a wait completes no earlier than what was waited for.", event_covers_waits),
    Case::new("wait_outlives_its_event", "A wait is unaffected when its event is recorded again or destroyed.", wait_outlives_its_event),
    Case::new("streams_share_an_event", "Several streams can wait for one recording of an event, each more than once, and so can its own.", streams_share_an_event),
    Case::new("event_outlives_its_stream", "After its stream is destroyed, an event can be queried, synchronized, waited for and recorded again.", event_outlives_its_stream),
    Case::new("query_does_not_block", "`query_event` returns while the event's work is unfinished.", query_does_not_block),
    Case::new("wait_does_not_block", "`wait_event` returns while the event's work is unfinished.", wait_does_not_block),
    Case::new("synchronize_spares_later_work", "`synchronize_event` waits for no work that came after the event, on any stream.", synchronize_spares_later_work),
    Case::new("stream_moves_between_threads", "A stream's calls can each come from another thread, which then ends.", stream_moves_between_threads),
    Case::new("threads_share_the_device", "Threads use their own streams at once, and streams and events that another thread made.", threads_share_the_device),
    Case::new("threads_share_an_event", "Several threads can synchronize and poll one event at once.", threads_share_an_event),
    Case::new("synchronize_lets_other_threads_go_on", "While one thread is in `synchronize_event`, another can submit, record, wait and query.", synchronize_lets_other_threads_go_on),
    Case::new("submissions_leak_nothing", "Submitting and waiting over and over uses up no memory, files or threads, whether the host blocks or polls.", submissions_leak_nothing),
    Case::new("streams_and_events_leak_nothing", "Making and destroying streams and events over and over uses up no files or threads, and no memory but 2 KiB of heap for a stream.", streams_and_events_leak_nothing),
    Case::new("backends_are_independent", "Closing one backend leaves another of the same device working, with its memory and its queued work.", backends_are_independent),
    Case::new("reopens_after_closing", "The device opens again after its last backend is closed, and the process exits cleanly.", reopens_after_closing).own_process(),
    Case::new("raw_streams_are_distinct", "`raw_stream` gives each stream a handle of its own, the same each time.", raw_streams_are_distinct).needs(&[RawHandles]),
    Case::new("kernel_buffers_at_offsets", "A buffer argument points at the start of its region, in any sort of memory.", kernel_buffers_at_offsets).needs(&[Kernels]),
    Case::new("kernel_buffer_beyond_4_gib", "A buffer argument's offset is not cut to 32 bits.", kernel_buffer_beyond_4_gib).needs(&[Kernels]),
    Case::new("kernel_buffers_may_overlap", "Two buffer arguments can be the same region.", kernel_buffers_may_overlap).needs(&[Kernels]),
    Case::new("kernel_scalars_of_every_width", "Scalars of every width and sign arrive intact, side by side.", kernel_scalars_of_every_width).needs(&[Kernels]),
    Case::new("kernel_with_most_parameters", "A kernel can have `KernelSpec::MAX_PARAMS` parameters.", kernel_with_most_parameters).needs(&[Kernels]),
    Case::new("kernel_with_an_empty_buffer", "An empty buffer arrives as a null pointer.", kernel_with_an_empty_buffer).needs(&[Kernels]),
    Case::new("kernel_keeps_unwritten_bytes", "The bytes that a kernel leaves out of a buffer that it only writes keep their values.", kernel_keeps_unwritten_bytes).needs(&[Kernels]),
    Case::new("launches_keep_their_arguments", "Queued launches run in order among copies, each with the arguments that it was given.", launches_keep_their_arguments).needs(&[Kernels]),
    Case::new("launches_keep_their_place", "A launch takes effect after the copies, fills and launches before it and before those after it, in any sort of memory.", launches_keep_their_place).needs(&[Kernels]),
    Case::new("many_launches_in_flight", "A stream takes over a thousand launches with no event among them, each with its own arguments.", many_launches_in_flight).needs(&[Kernels]),
    Case::new("launches_leak_nothing", "Launching a kernel over and over uses up no memory, files or threads.", launches_leak_nothing).needs(&[Kernels]),
    Case::new("threads_share_a_kernel", "Threads launch one kernel at once, each with its own arguments.", threads_share_a_kernel).needs(&[Kernels]),
    Case::new("threads_load_kernels_at_once", "Threads load, launch and unload kernels at once.", threads_load_kernels_at_once).needs(&[Kernels]),
    Case::new("kernels_of_one_name", "Kernels that share a name keep their own bodies, and unloading one leaves the other.", kernels_of_one_name).needs(&[Kernels]),
    Case::new("unusable_kernels_are_refused", "A kernel with no body is `Unsupported`, and one that does not compile is `KernelBuild`; the device still works.", unusable_kernels_are_refused).needs(&[Kernels]),
    Case::new("synchronize_reports_a_fault", "Behind a kernel that faults, `synchronize_event` or an earlier call gives `DeviceFault`, and releasing everything is harmless.", synchronize_reports_a_fault).needs(&[Kernels]).own_process(),
    Case::new("query_reports_a_fault", "Behind a kernel that faults, `query_event` or an earlier call gives `DeviceFault`.", query_reports_a_fault).needs(&[Kernels]).own_process(),
    Case::new("fault_stops_all_work", "Once a device fault has been returned, no stream's queued work writes host memory.", fault_stops_all_work).needs(&[Kernels, HostRegistration]).own_process(),
    Case::new("prelude_ids", "Thread and block ids and sizes are right in all three dimensions.", prelude_ids).needs(&[Kernels]),
    Case::new("prelude_shared_and_barrier", "The threads of a block share a `GW_SHARED` array across `GW_BARRIER`.", prelude_shared_and_barrier).needs(&[Kernels]),
    Case::new("prelude_dynamic_shared", "`GW_DYNAMIC_SHARED` is the launch's shared memory, aligned to 16 bytes, and apart from `GW_SHARED` arrays.", prelude_dynamic_shared).needs(&[Kernels]),
    Case::new("prelude_math_f32", "The math functions on `float` are within 16 units in the last place of the host's.", prelude_math::<f32>).needs(&[Kernels]),
    Case::new("prelude_math_f64", "The math functions on `double` are within 16 units in the last place of the host's.", prelude_math::<f64>).needs(&[Kernels]),
    Case::new("prelude_atomics", "Each atomic loses no update and returns the value that it found, in a buffer and in shared memory.", prelude_atomics).needs(&[Kernels]),
    Case::new("prelude_reductions", "Every thread gets its block's sum, maximum and minimum, for any shape of block and call after call.", prelude_reductions).needs(&[Kernels]),
    Case::new("prelude_reductions_f64", "The reductions over a block keep a `double`'s precision.", prelude_reductions_f64).needs(&[Kernels]),
    Case::new("prelude_yields_its_names", "A kernel that defines a name of the prelude's library for itself keeps its own definition.", prelude_yields_its_names).needs(&[Kernels]),
    Case::new("largest_block", "A block can be as large as the limits say.", largest_block).needs(&[Kernels]),
    Case::new("largest_block_along_y_and_z", "A block can be as tall and as deep as the limits say.", largest_block_along_y_and_z).needs(&[Kernels]),
    Case::new("long_grid", "Each block runs once in a grid of over 65,536 blocks along any axis, or of as many as the limits say.", long_grid).needs(&[Kernels]),
    Case::new("dynamic_shared_memory", "A launch can have as much dynamic shared memory as the limits say.", dynamic_shared_memory).needs(&[Kernels]),
    Case::new("builtins_f32", "Built-in arithmetic on f32 and casts from it to floats and signed integers match their Rust bodies to the bit.", |fx| builtins(fx, DType::F32)).needs(&[Kernels]),
    Case::new("builtins_f16", "Built-in arithmetic on f16 and casts from it to floats and signed integers match their Rust bodies to the bit.", |fx| builtins(fx, DType::F16)).needs(&[Kernels]),
    Case::new("builtins_bf16", "Built-in arithmetic on bf16 and casts from it to floats and signed integers match their Rust bodies to the bit.", |fx| builtins(fx, DType::BF16)).needs(&[Kernels]),
    Case::new("builtins_i32", "Built-in arithmetic on i32 and casts from it to floats and signed integers match their Rust bodies to the bit.", |fx| builtins(fx, DType::I32)).needs(&[Kernels]),
    Case::new("builtins_i64", "Built-in arithmetic on i64 and casts from it to floats and signed integers match their Rust bodies to the bit.", |fx| builtins(fx, DType::I64)).needs(&[Kernels]),
    Case::new("builtins_u8", "Built-in arithmetic on u8 and casts from and to it match their Rust bodies to the bit. On a CPU, six of the kernels are checked.", |fx| builtins(fx, DType::U8)).needs(&[Kernels]),
    Case::new("builtins_u16", "Built-in arithmetic on u16 and casts from and to it match their Rust bodies to the bit. On a CPU, six of the kernels are checked.", |fx| builtins(fx, DType::U16)).needs(&[Kernels]),
    Case::new("builtins_u32", "Built-in arithmetic on u32 and casts from and to it match their Rust bodies to the bit. On a CPU, six of the kernels are checked.", |fx| builtins(fx, DType::U32)).needs(&[Kernels]),
    Case::new("builtins_u64", "Built-in arithmetic on u64 and casts from and to it match their Rust bodies to the bit. On a CPU, six of the kernels are checked.", |fx| builtins(fx, DType::U64)).needs(&[Kernels]),
];

fn info_is_consistent(fx: &Fixture) -> Outcome {
    let backend = fx.backend()?;
    let (info, limits) = (backend.info(), &backend.info().limits);
    assert_eq!(info, fx.info(), "two opens describe the device differently");
    assert!(!info.backend.is_empty() && !info.name.is_empty(), "expected names, saw {info:?}");
    assert!(
        info.total_memory.min(limits.max_allocation) > ByteSize::ZERO,
        "expected room for an allocation, saw {info:?}"
    );
    let alignment = limits.alignment.get();
    assert!(
        alignment.is_power_of_two() && alignment >= 8,
        "expected an alignment that is a power of two of 8 or more, saw {alignment}"
    );
    if info.supports(Kernels) {
        let mut sizes =
            limits.max_block.iter().chain(&limits.max_grid).chain([&limits.max_block_threads]);
        assert!(sizes.all(|&size| size > 0), "expected room for a launch, saw {limits:?}");
    }
    assert!(
        (1..=16).contains(&limits.max_graph_width),
        "expected a graph width from 1 to 16, saw {limits:?}"
    );
    for claimed in info.capabilities.iter() {
        if let Some(needed) = claimed.prerequisite() {
            assert!(info.supports(needed), "`{claimed}` is claimed without `{needed}`");
        }
    }
    assert!(
        !info.supports(NativeGraphs) || backend.graphs().is_some(),
        "`{NativeGraphs}` is claimed, but the backend was not made by `Backend::with_graphs`"
    );
    Ok(())
}

fn backends_are_independent(fx: &Fixture) -> Outcome {
    let (first, second) = (Rig::open(fx)?, Rig::open(fx)?);
    first.holding(Sort::Device, &noise(1, 512))?;
    let kept = second.holding(Sort::Device, &noise(2, 512))?;
    let (stream, copied) = (second.stream()?, second.holding(Sort::Device, &[0; 512])?);
    second.delay(stream)?;
    second.copy(stream, copied, kept)?;
    first.close()?;
    second.finish(stream)?;
    expect_bytes("the other backend's memory", &second.read(kept)?, &noise(2, 512))?;
    expect_bytes("the other backend's queued copy", &second.read(copied)?, &noise(2, 512))?;
    second.close()
}

fn reopens_after_closing(fx: &Fixture) -> Outcome {
    (0..2).try_for_each(|_| copy_round_trip(fx))
}

fn raw_streams_are_distinct(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (a, b) = (rig.stream()?, rig.stream()?);
    // SAFETY: both streams are alive.
    let raw = |stream| unsafe { rig.backend.device().raw_stream(stream) };
    assert_eq!(raw(a)?, raw(a)?, "one stream has two raw handles");
    assert_ne!(raw(a)?, raw(b)?, "two streams have one raw handle");
    rig.close()
}
