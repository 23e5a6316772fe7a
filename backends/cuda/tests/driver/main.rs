//! What is CUDA's own: prebuilt kernels, contexts, faults, and drivers that cannot be used.

mod compiling;
mod dependent_launch;
mod early_release;
mod imported;
mod kernels;
mod launches;
mod other_libraries;
mod stub;
mod support;
mod their_graphs;

use compiling::count_compiles;
use cudarc::driver::sys;
use gangway_core::{
    Access, Arg, ByteSize, Capability, Command, DeviceAddress, DeviceClass, ErrorKind, HostAddress,
    Launch, Ordinal, RawHandle, Result,
};
use gangway_gpu::Library;
use gangway_test_support::gpu::{
    Bench, Case, Suite, assert_fails, buffers, foreign, graphs, in_child,
};
use gangway_test_support::{cases, trial_with_driver};
use libtest_mimic::{Completion, Trial};
use std::process::ExitCode;
use std::ptr::null_mut;

fn main() -> ExitCode {
    let suite = Suite {
        backend: "cuda",
        open: || gangway_cuda::open(Ordinal(0)),
        cases: cases![
            kernels::only_source_needs_nvrtc,
            kernels::ptx_that_is_too_new_gives_way,
            kernels::bad_kernels_are_explained,
            kernels::all_shared_memory_can_be_used,
            kernels::the_transfer_kernels_source_is_right,
            launches::the_largest_struct_is_passed_and_patched,
            launches::integers_of_another_width_keep_their_values,
            launches::variables_are_read_and_written,
            launches::a_kernels_own_limits_are_checked,
            launches::a_node_is_resized_in_place,
            launches::disabling_a_node_spares_queued_launches,
            graphs::nodes_are_patched_in_place,
            graphs::event_nodes_are_patched_in_place,
            graphs::a_child_is_patched_only_with_its_own_shape,
            foreign_work_follows_a_replacement,
            a_ruined_capture_is_an_error,
            raw_handles_are_the_drivers,
            another_librarys_context_is_kept,
            other_libraries::a_global_capture_is_undisturbed,
            other_libraries::their_pinned_memory_is_not_registered,
            other_libraries::a_thread_with_no_context_is_left_with_none,
            pages_that_cannot_be_locked_are_unsupported,
            only_this_devices_things_are_adopted,
            a_wrong_ordinal_is_no_such_device,
            a_forked_child_is_refused,
            a_kernels_fault_is_sticky,
        ],
        children: cases![
            kernels::without_nvrtc,
            fault,
            count_compiles,
            compiling::standard_headers_need_no_options,
            compiling::a_source_can_declare_what_nvcc_would,
            compiling::options_reach_the_compiler,
            compiling::files_load_as_they_are_saved_and_errors_name_them,
            compiling::kernels_are_found_by_their_names,
            compiling::a_wrong_signature_is_refused,
            compiling::kernels_of_one_source_share_a_compile,
            compiling::a_second_process_compiles_only_what_changed,
            stub::cuda_12_0_takes_4_kib_of_parameters,
            stub::pinning_falls_back_when_registration_is_refused,
            stub::an_unknown_status_keeps_its_code,
            stub::a_thread_with_no_context_is_left_with_none,
            stub::cuda_12_always_gets_a_context,
            stub::cuda_13_gets_a_context_for_the_default_stream_alone,
            stub::cuda_13_is_asked_for_the_context_only_if_it_refuses_a_launch,
            stub::an_unsuitable_image_gives_way_with_a_warning,
        ],
    };
    let children = || suite.children.iter().map(|&(name, _)| name);
    let on_stubs = stub::trials(children()).into_iter().chain(compiling::trials(children()));
    let on_real_gpus = (NEED_A_REAL_GPU.iter().map(|case| on_a_real_gpu(case, false)))
        .chain(NEED_A_RECENT_GPU.iter().map(|case| on_a_real_gpu(case, true)));
    suite.run(on_stubs.chain(on_real_gpus).chain(NEED_IMPORTS.iter().map(with_imports)))
}

const NEED_IMPORTS: &[Case] = cases![
    imported::kernels_in_both_forms_are_patched,
    imported::copies_and_memsets_are_patched,
    imported::a_copy_of_rows_follows_its_inputs,
    imported::child_graphs_and_library_kernels_are_patched,
    imported::an_input_is_allocated_again_at_its_address,
    imported::attributes_and_edge_data_survive,
    imported::other_work_is_refused_by_name,
];

fn with_imports(&(name, case): &Case) -> Trial {
    let open = || gangway_cuda::open(Ordinal(0));
    trial_with_driver(name, "cuda", open, move |backend| {
        if !backend.info().supports(Capability::ImportedGraphs) {
            return Ok(Completion::ignored_with("it needs a driver for CUDA 12.4"));
        }
        case(&Bench::new(backend)?).map(|()| Completion::Completed)
    })
}

/// The mock driver runs no cubin, and no kernel while the host goes on.
const NEED_A_REAL_GPU: &[Case] = cases![
    kernels::a_cubin_for_another_gpu_gives_way,
    early_release::pinned_tensors_are_free_before_the_last_kernel,
];

const NEED_A_RECENT_GPU: &[Case] = cases![
    launches::a_prebuilt_cubin_is_searched_and_checked,
    launches::blocks_of_a_cluster_share_memory,
    launches::a_cooperative_grid_synchronizes,
    launches::a_tma_descriptor_reaches_a_tensor_that_is_also_used,
    dependent_launch::only_a_kernel_that_waits_starts_early,
    dependent_launch::order_passes_through_every_sort_of_node,
    dependent_launch::a_kernel_waits_for_all_its_predecessors,
    dependent_launch::an_event_and_the_graphs_end_wait_for_everything,
    dependent_launch::a_constant_that_a_kernel_wrote_is_seen,
];

fn on_a_real_gpu(&(name, case): &Case, must_be_recent: bool) -> Trial {
    let open = || gangway_cuda::open(Ordinal(0));
    trial_with_driver(name, "cuda", open, move |backend| {
        if backend.info().class != DeviceClass::Gpu {
            return Ok(Completion::ignored_with("it needs a real GPU, and the driver is a mock"));
        }
        let mut version = 0;
        // SAFETY: the driver is loaded, and the call writes one integer.
        unsafe { sys::cuDriverGetVersion(&raw mut version) }.result().unwrap();
        if must_be_recent && (kernels::architecture() < 90 || version < 12_040) {
            return Ok(Completion::ignored_with("it needs sm_90 and a driver for CUDA 12.4"));
        }
        case(&Bench::new(backend)?).map(|()| Completion::Completed)
    })
}

fn foreign_work_follows_a_replacement(bench: &Bench) -> Result<()> {
    foreign::copy_with_the_driver(bench, other_libraries::CUDARC.copy)
}

fn a_ruined_capture_is_an_error(bench: &Bench) -> Result<()> {
    // SAFETY: the stream is alive.
    graphs::ruin_a_capture(bench, |stream| _ = unsafe { sys::cuStreamSynchronize(stream.cast()) })
}

fn raw_handles_are_the_drivers(bench: &Bench) -> Result<()> {
    let count_nodes = |graph: gangway_gpu::Object| {
        let mut count = 0;
        // SAFETY: the graph is alive, and the call writes one count.
        unsafe { sys::cuGraphGetNodes(graph.cast(), null_mut(), &raw mut count) }.result().unwrap();
        count
    };
    graphs::use_raw_handles(bench, count_nodes, |executable, stream| {
        // SAFETY: both are alive.
        unsafe { sys::cuGraphLaunch(executable.cast(), stream.cast()) }.result().unwrap();
    })
}

fn another_librarys_context_is_kept(bench: &Bench) -> Result<()> {
    type Create = unsafe extern "C" fn(*mut sys::CUcontext, u32, sys::CUdevice) -> u32;
    let (mut theirs, mut current) = (null_mut(), null_mut());
    // SAFETY: cudarc's name for this function depends on its version feature, and this is its type.
    // The new context is used only here.
    unsafe {
        let driver = Library::find("the driver", &["libcuda.so.1", "nvcuda.dll"], &[])?;
        assert_eq!(driver.function::<Create>("cuCtxCreate_v2")?(&raw mut theirs, 0, 0), 0);
        graphs::patch_each_sort_of_node(bench, &kernels::prebuilt())?;
        bench.assert_adds_one(&kernels::prebuilt())?;
        sys::cuCtxGetCurrent(&raw mut current).result().unwrap();
        assert_eq!(current, theirs);
        let mut stream = null_mut();
        sys::cuStreamCreate(&raw mut stream, 0).result().unwrap();
        let adopted = bench.backend.device().adopt_stream(RawHandle::new(stream));
        assert_fails(adopted, ErrorKind::WrongPlace, "primary context");
        sys::cuCtxDestroy_v2(theirs).result().unwrap();
        sys::cuCtxSetCurrent(null_mut()).result().unwrap();
    }
    bench.assert_adds_one(&kernels::prebuilt())
}

fn only_this_devices_things_are_adopted(bench: &Bench) -> Result<()> {
    let (backend, ordinary) = (&bench.backend, [0_u8; 8]);
    let (device, pinned) = (bench.device(&[0; 8])?, bench.pinned(&[0; 8])?);
    // SAFETY: the memory is alive, and the driver is only asked about the addresses.
    unsafe {
        let adopt = |address, size| backend.allocator().adopt_memory(address, size);
        let (start, eight) = (backend.allocator().device_address(device.memory)?, ByteSize::new(8));
        backend.allocator().disown_memory(adopt(start, eight)?)?;
        assert_fails(adopt(start, ByteSize::gib(1)), ErrorKind::OutOfRange, "of its allocation");
        let on_host = [
            backend.host().kernel_address(pinned.memory)?,
            DeviceAddress::new(ordinary.as_ptr().addr() as u64),
        ];
        for address in on_host {
            assert_fails(adopt(address, eight), ErrorKind::WrongPlace, "not device memory");
        }
        let per_thread = RawHandle::new(std::ptr::without_provenance_mut::<()>(2));
        assert_fails(
            backend.device().adopt_stream(per_thread),
            ErrorKind::InvalidArgument,
            "per-thread",
        );
    }
    Ok(())
}

fn pages_that_cannot_be_locked_are_unsupported(bench: &Bench) -> Result<()> {
    static READ_ONLY: [u8; 3] = [1, 2, 3];
    let (address, size) = (HostAddress::new(READ_ONLY.as_ptr()), ByteSize::new(READ_ONLY.len()));
    // SAFETY: the access is more than the memory allows, but the driver refuses it and no work runs.
    let refused = unsafe { bench.backend.host().register(address, size, Access::ReadWrite) };
    assert_fails(refused, ErrorKind::Unsupported, "cannot page-lock");
    Ok(())
}

fn a_wrong_ordinal_is_no_such_device(_: &Bench) -> Result<()> {
    assert_fails(gangway_cuda::open(Ordinal(u32::MAX)), ErrorKind::NoSuchDevice, "only cuda:0");
    Ok(())
}

fn a_forked_child_is_refused(bench: &Bench) -> Result<()> {
    let mut status = -1;
    // SAFETY: the child only asks for a device, which takes no lock, and exits.
    unsafe {
        match libc::fork() {
            0 => {
                let kind = gangway_cuda::open(Ordinal(0)).map_err(|error| error.kind());
                libc::_exit(i32::from(kind.err() != Some(ErrorKind::Forked)));
            }
            child => libc::waitpid(child, &raw mut status, 0),
        }
    };
    assert_eq!(status, 0);
    bench.assert_adds_one(&kernels::prebuilt())
}

fn a_kernels_fault_is_sticky(_: &Bench) -> Result<()> {
    // The mock driver would otherwise fail the whole run for this fault.
    let output = in_child("fault", &[("GANGWAY_CUDA_MOCK_EXIT_CODE", "0".as_ref())]);
    assert!(output.status.success(), "{output:?}");
    Ok(())
}

fn fault(bench: &Bench) -> Result<()> {
    let (kernel, x) = (bench.load(&kernels::prebuilt())?, bench.device(&[0; 3])?);
    let args = [Arg::EmptyBuffer, buffers(x, x)[1]];
    bench.submit(Command::Launch(Launch::new(kernel, Bench::BLOCK, &args)))?;
    assert_fails(bench.finish(), ErrorKind::DeviceFault, "illegal memory access");
    assert_fails(bench.device(&[0]), ErrorKind::DeviceFault, "illegal memory access");
    // SAFETY: the device has faulted, so nothing uses these.
    unsafe {
        _ = bench.backend.allocator().free(x.memory);
        _ = bench.backend.device().unload_kernel(kernel);
        _ = bench.backend.device().destroy_stream(bench.stream);
    }
    Ok(())
}
