//! What is HIP's own, on AMD's runtime over mock GPUs. `.ci/steps/hip` runs it.

mod modules;
mod versions;

use gangway_core::kernel::builtin::Builtin;
use gangway_core::kernel::{CompileOptions, Dialect, ImageFormat, KernelSpec, LaunchConfig};
use gangway_core::{
    Access, AllocationRequest, Arg, ByteSize, Command, ErrorKind, HostAddress, Launch, Node,
    NodeIndex, Ordinal, Origin, Pattern, Recording, Region, Result, Scalar, Work,
};
use gangway_gpu::{
    Compiler, Library, Object, Source, Target, Toolkit, file_identity, install_roots,
};
use gangway_hip_mock as mock;
use gangway_runtime::{Context, Stream};
use gangway_test_support::cases;
use gangway_test_support::gpu::other_libraries::OtherLibrary;
use gangway_test_support::gpu::{
    Bench, Suite, add_one, assert_fails, buffers, foreign, graphs, in_child,
};
use std::ffi::c_int;
use std::process::ExitCode;
use std::ptr::null_mut;
use std::time::Duration;

fn main() -> ExitCode {
    let suite = Suite {
        backend: "hip",
        open: || mock::open(Ordinal(0)),
        cases: cases![
            devices_are_described,
            every_kernel_compiles_for_every_architecture,
            a_code_object_for_another_gpu_gives_way,
            bad_kernels_are_explained,
            modules::a_module_gives_templates_and_variables,
            modules::a_prebuilt_module_is_searched,
            modules::bad_modules_are_explained,
            a_refused_launch_is_no_fault,
            registered_memory_has_another_address,
            a_host_address_faults_a_kernel,
            another_librarys_device_and_error_are_kept,
            a_thread_that_chose_no_device_keeps_the_default,
            a_global_capture_is_undisturbed,
            another_librarys_pinned_memory_is_not_registered,
            graphs::nodes_are_patched_in_place,
            graphs::event_nodes_are_patched_in_place,
            graphs::a_child_is_patched_only_with_its_own_shape,
            a_patch_spares_a_launch_that_has_not_started,
            edges_hold_around_children,
            patches_leak_until_the_graph_is_destroyed,
            replacements_leave_memory_bounded,
            foreign_work_follows_a_replacement,
            a_ruined_capture_is_an_error,
            raw_handles_are_the_runtimes,
        ],
        children: cases![
            launch_on_a_host_address,
            versions::run_a_kernel,
            versions::rocm_7_code_object_for_another_gpu_gives_way,
            versions::rocm_7_failing_every_call_is_a_fault,
            versions::rocm_7_refusing_to_lock_pages_is_unsupported,
        ],
    };
    suite.run(versions::trials(suite.children.iter().map(|&(name, _)| name)))
}

fn rocm(stem: &str) -> Library {
    let names = [7, 6].map(|major| format!("lib{stem}.so.{major}"));
    // SAFETY: the library is AMD's.
    unsafe { Library::find(stem, &names, &install_roots(&["ROCM_PATH"], "/opt/rocm")) }.unwrap()
}

/// Calls the runtime as another library would, and gives the status.
macro_rules! hip {
    ($name:ident($($arg:expr => $type:ty),*)) => {{
        type Function = unsafe extern "C" fn($($type),*) -> u32;
        rocm("amdhip64").function::<Function>(stringify!($name)).unwrap()($($arg),*)
    }};
}

/// [`hip!`] as a closure. An argument after the `;` is always the same.
macro_rules! hip_fn {
    ($name:ident($($arg:ident: $type:ty),* $(; $last:expr)?)) => {
        // SAFETY: this is the function's type, and the table holds it as an `unsafe fn`.
        |$($arg),*| unsafe { hip!($name($($arg => $type),* $(, $last => u32)?)) }
    };
}

const OTHER_LIBRARY: OtherLibrary = OtherLibrary {
    begin_global_capture: hip_fn!(hipStreamBeginCapture(stream: Object; 0)),
    end_capture: hip_fn!(hipStreamEndCapture(stream: Object, graph: *mut Object)),
    exchange_capture_mode: hip_fn!(hipThreadExchangeStreamCaptureMode(mode: *mut u32)),
    copy: hip_fn!(hipMemcpyDtoDAsync(to: Object, from: Object, len: usize, stream: Object)),
    allocate_host: hip_fn!(hipHostMalloc(start: *mut Object, len: usize; 0)),
    register: hip_fn!(hipHostRegister(start: Object, len: usize; 0)),
    unregister: hip_fn!(hipHostUnregister(start: Object)),
};

fn devices_are_described(_: &Bench) -> Result<()> {
    let devices = gangway_hip::devices()?;
    let names: Vec<_> = devices.iter().map(|info| format!("{info} {}", info.name)).collect();
    assert_eq!(names, ["hip:0 Mock gfx90a", "hip:1 Mock gfx942", "hip:2 Mock gfx1100"]);
    let (info, limits) = (&devices[0], &devices[0].limits);
    assert_eq!(info.total_memory, mock::DEVICE_MEMORY);
    assert_eq!(info.uuid.map(|uuid| uuid.bytes()), Some(*b"0000000000000002"));
    assert_eq!(info.pci_address, Some("0002:42:03.0".parse()?));
    assert_eq!((limits.max_block_threads, limits.max_block), (1024, [1024; 3]));
    assert_eq!(limits.max_dynamic_shared, ByteSize::kib(64));
    assert_eq!(limits.max_grid[0], u32::MAX / 256);
    assert_fails(
        gangway_hip::open(Ordinal(3)),
        ErrorKind::NoSuchDevice,
        "only hip:0, hip:1, hip:2",
    );
    Ok(())
}

/// The runtime loads only a code object that is for the device, so loading proves the target.
fn every_kernel_compiles_for_every_architecture(_: &Bench) -> Result<()> {
    let specs: Vec<_> = Builtin::all().map(|builtin| builtin.spec().unwrap()).collect();
    // hiprtc spends most of a second on its own header, so it gets all the kernels in one file.
    let enclose = |spec: &KernelSpec| {
        format!("namespace of_{} {{\n{}\n}}\n", spec.name(), spec.source_for(Dialect::Hip).unwrap())
    };
    let all: String = specs.iter().map(enclose).collect();
    for ordinal in 0..mock::ARCHITECTURES.len() {
        let bench = Bench::new(mock::open(Ordinal(ordinal as u32))?)?;
        // Each load is of the whole code object, so a few of them show that all of it loads.
        for spec in specs.iter().step_by(25) {
            bench.load(&spec.clone().source(Dialect::Hip, &all))?;
        }
        bench.assert_adds_one(&add_one().portable(Bench::ADD_ONE))?;
    }
    Ok(())
}

/// A code object for the GPU `target`.
fn compile(text: &str, target: &str) -> Result<Vec<u8>> {
    let (library, include_folders, system_folders) = (rocm("hiprtc"), Vec::new(), Vec::new());
    let (dialect, identity) = (Dialect::Hip, file_identity(&library.file("hiprtcVersion")));
    let toolkit = Toolkit { dialect, identity, include_folders, system_folders };
    // SAFETY: the library is hiprtc.
    let hiprtc = unsafe { Compiler::new(library, toolkit) };
    let source =
        Source { name: "prebuilt.hip", text, options: &CompileOptions::default(), is_file: true };
    let target = Target { option: format!("--offload-arch={target}"), output: "Code" };
    hiprtc.build(source, &target, |compiled| Ok(compiled.image.into()))
}

/// `add_one`, with only a code object for the GPU `target`.
fn code_object(target: &str) -> Result<KernelSpec> {
    let source = add_one().portable(Bench::ADD_ONE).source_for(Dialect::Hip).unwrap();
    let image = compile(&source, target)?;
    // SAFETY: the image is the compiler's own output.
    Ok(unsafe { add_one().image(ImageFormat::CodeObject, image) })
}

fn a_code_object_for_another_gpu_gives_way(bench: &Bench) -> Result<()> {
    bench.assert_adds_one(&code_object("gfx90a")?)?;
    assert_fails(bench.load(&code_object("gfx1100")?), ErrorKind::KernelBuild, "no kernel image");
    bench.assert_adds_one(&code_object("gfx1100")?.portable(Bench::ADD_ONE))
}

fn bad_kernels_are_explained(bench: &Bench) -> Result<()> {
    let misnamed = add_one().source(Dialect::Hip, "extern \"C\" __global__ void other() {}");
    assert_fails(bench.load(&misnamed), ErrorKind::KernelBuild, "not found");
    assert_fails(bench.load(&add_one().portable("stray = 1;")), ErrorKind::KernelBuild, "stray");
    assert_fails(bench.load(&add_one()), ErrorKind::Unsupported, "`CodeObject` image");
    Ok(())
}

fn a_refused_launch_is_no_fault(bench: &Bench) -> Result<()> {
    let source = "extern \"C\" __global__ __launch_bounds__(64) void add_one(char*, char*) {}";
    let (kernel, x) = (bench.load(&add_one().source(Dialect::Hip, source))?, bench.device(&[0])?);
    let args = buffers(x, x);
    let too_wide = Command::Launch(Launch::new(kernel, LaunchConfig::linear(1, 128), &args));
    // SAFETY: the kernel is loaded.
    let checked =
        unsafe { bench.backend.device().check_config(kernel, LaunchConfig::linear(1, 128)) };
    assert_fails(checked, ErrorKind::LimitExceeded, "64 threads");
    assert_fails(bench.submit(too_wide), ErrorKind::Driver, "hipModuleLaunchKernel");
    assert_fails(bench.instantiate(Work::Command(too_wide)), ErrorKind::Driver, "AddKernelNode");
    bench.assert_adds_one(&add_one().portable(Bench::ADD_ONE))
}

/// Three registered bytes that hold 1, 2 and 3, and their host address.
fn registered(bench: &Bench) -> Result<(Region, HostAddress)> {
    let address = HostAddress::new(Vec::leak(vec![0_u8, 1, 2, 3])[1..].as_mut_ptr());
    // SAFETY: the memory is writable, and lasts for good.
    let memory =
        unsafe { bench.backend.host().register(address, ByteSize::new(3), Access::ReadWrite) };
    Ok((Region::new(memory?, 3), address))
}

fn registered_memory_has_another_address(bench: &Bench) -> Result<()> {
    let (region, host) = registered(bench)?;
    // SAFETY: the memory is registered.
    let device = unsafe { bench.backend.host().kernel_address(region.memory) }?;
    assert_ne!(device.get(), host.get() as u64);
    let kernel = bench.load(&add_one().portable(Bench::ADD_ONE))?;
    bench.submit(Command::Launch(Launch::new(kernel, Bench::BLOCK, &buffers(region, region))))?;
    bench.finish()?;
    // SAFETY: the kernel has finished.
    assert_eq!(unsafe { host.as_ptr::<[u8; 3]>().read() }, [2, 3, 4]);
    // SAFETY: nothing uses the registration.
    unsafe { bench.backend.host().unregister(region.memory) }?;
    assert!(!mock::is_mapped(device));
    Ok(())
}

fn a_host_address_faults_a_kernel(_: &Bench) -> Result<()> {
    let output = in_child("launch_on_a_host_address", &[]);
    let report = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success(), "{output:?}");
    assert!(report.contains("for `x`, which is not an address on the GPU"), "{report}");
    Ok(())
}

/// A scalar takes the place of a pointer, as a backend that mixed the two addresses up would pack.
fn launch_on_a_host_address(bench: &Bench) -> Result<()> {
    let (region, host) = registered(bench)?;
    let mut args = buffers(region, region);
    args[1] = Arg::Scalar(Scalar::new(host.get() as u64));
    let kernel = bench.load(&add_one().portable(Bench::ADD_ONE))?;
    bench.submit(Command::Launch(Launch::new(kernel, Bench::BLOCK, &args)))?;
    bench.finish()
}

fn another_librarys_device_and_error_are_kept(bench: &Bench) -> Result<()> {
    let mut current = 0;
    let too_much = AllocationRequest::new(ByteSize::gib(1 << 20), Origin::caller());
    // SAFETY: these are the functions' types, and the first mock GPUs exist.
    unsafe {
        assert_eq!(hip!(hipSetDevice(1 => c_int)), 0);
        bench.assert_adds_one(&add_one().portable(Bench::ADD_ONE))?;
        assert_fails(
            bench.backend.allocator().allocate(&too_much),
            ErrorKind::OutOfMemory,
            "hipMalloc",
        );
        assert_eq!(hip!(hipGetLastError()), 0);
        assert_eq!(hip!(hipGetDevice(&raw mut current => *mut c_int)), 0);
        assert_eq!(hip!(hipSetDevice(0 => c_int)), 0);
    }
    assert_eq!(current, 1);
    Ok(())
}

fn a_thread_that_chose_no_device_keeps_the_default(_: &Bench) -> Result<()> {
    let on_a_new_thread = || {
        let (bench, mut current) = (Bench::new(mock::open(Ordinal(1))?)?, -1);
        bench.assert_adds_one(&add_one().portable(Bench::ADD_ONE))?;
        // SAFETY: this is the function's type, and it writes one integer.
        assert_eq!(unsafe { hip!(hipGetDevice(&raw mut current => *mut c_int)) }, 0);
        assert_eq!(current, 0);
        Ok(())
    };
    std::thread::spawn(on_a_new_thread).join().unwrap()
}

fn a_global_capture_is_undisturbed(bench: &Bench) -> Result<()> {
    OTHER_LIBRARY.check_global_capture(bench)
}

fn another_librarys_pinned_memory_is_not_registered(bench: &Bench) -> Result<()> {
    OTHER_LIBRARY.check_pinned_memory_is_refused(bench)
}

fn a_patch_spares_a_launch_that_has_not_started(bench: &Bench) -> Result<()> {
    let kernel = bench.load(&add_one().portable(Bench::ADD_ONE))?;
    let cells = [bench.device(&[10; 3])?, bench.device(&[20; 3])?];
    let args = cells.map(|cell| buffers(cell, cell));
    let work = |args| Work::Command(Command::Launch(Launch::new(kernel, Bench::BLOCK, args)));
    let graph = bench.instantiate(work(&args[0]))?;
    bench.finish()?;
    let held = mock::hold_kernels();
    bench.replay(graph)?;
    bench.patch(graph, work(&args[1]))?;
    bench.replay(graph)?;
    drop(held);
    assert_eq!([bench.read(cells[0])?, bench.read(cells[1])?], [[11; 3], [21; 3]]);
    Ok(())
}

/// A slow node feeds a copy, with a third node making the graph branch. Given such edges as they
/// are, HIP lets the copy overtake in some of the graphs that have a child.
fn edges_hold_around_children(bench: &Bench) -> Result<()> {
    let slow = bench.load(&add_one().portable("").host(|call| {
        std::thread::sleep(Duration::from_millis(50));
        call.buffer::<u8>("out")?.set(0, 7);
        Ok(())
    }))?;
    fn work<'a>(bench: &Bench, command: Command<'a>, as_child: bool) -> Result<Work<'a>> {
        match as_child {
            true => bench.capture(|capturing| capturing.submit(command)).map(Work::Foreign),
            false => Ok(Work::Command(command)),
        }
    }
    let mut overtaken = Vec::new();
    for children in [[false, false], [true, false], [false, true], [true, true]] {
        for joins in [false, true] {
            let [made, seen, other] = [(); 3].map(|()| bench.device(&[0]).unwrap());
            let args = buffers(made, made);
            let make = Command::Launch(Launch::new(slow, Bench::BLOCK, &args));
            let make = work(bench, make, children[0])?;
            let copy = work(bench, Command::Copy { to: seen, from: made }, children[1])?;
            let fill = Work::Command(Command::Fill { to: other, pattern: Pattern::U8(1) });
            let (first, both) = ([NodeIndex(0)], [NodeIndex(0), NodeIndex(1)]);
            let nodes: [(_, &[_]); 3] = match joins {
                true => [(fill, &[]), (make, &[]), (copy, &both)],
                false => [(make, &[]), (fill, &first), (copy, &first)],
            };
            let nodes = nodes.map(|(work, after)| Node::new(work, after, Origin::caller()));
            let graphs = bench.backend.graphs().unwrap();
            // SAFETY: the copy follows the node that it conflicts with, and the memory stays alive.
            bench.replay(unsafe { graphs.instantiate(&Recording::new(&nodes)) }?)?;
            if bench.read(seen)? != [7] {
                overtaken.push((children, joins));
            }
        }
    }
    assert_eq!(overtaken, []);
    Ok(())
}

/// This is why the device states a limit on patches.
fn patches_leak_until_the_graph_is_destroyed(bench: &Bench) -> Result<()> {
    let limit = bench.backend.info().limits.max_patches_per_graph.unwrap();
    let fill = Command::Fill { to: bench.device(&[0; 3])?, pattern: Pattern::U8(1) };
    bench.finish()?;
    let before = mock::allocated_bytes();
    let graph = bench.instantiate(Work::Command(fill))?;
    (0..limit).try_for_each(|_| bench.patch(graph, Work::Command(fill)))?;
    let leaked = mock::allocated_bytes() - before;
    assert!((ByteSize::mib(1)..ByteSize::mib(8)).contains(&leaked), "{leaked}");
    // SAFETY: the graph was never launched.
    unsafe { bench.backend.graphs().unwrap().destroy_graph(graph) }?;
    assert_eq!(mock::allocated_bytes(), before);
    Ok(())
}

fn replacements_leave_memory_bounded(bench: &Bench) -> Result<()> {
    const REPLACEMENTS: usize = 100_000;
    // It is odd, so the replays take the two inputs in turn.
    const REPLAY_EVERY: usize = 25;
    let context = Context::new(bench.backend.clone())?;
    let stream = context.stream()?;
    let input = |value: i32| stream.to_device(&context.pinned_from([1], &[value])?);
    let (inputs, total) = ([input(1)?, input(2)?], input(0)?);
    let add = |stream: &Stream| stream.add_assign(&total, &inputs[0]);
    let (mut graph, ()) = stream.graph().replaceable().capture(add)?;
    graph.replay()?;
    stream.synchronize()?;

    let (on_device, resident) = (mock::allocated_bytes(), resident_memory());
    for round in 0..REPLACEMENTS {
        graph.replace(&[(&inputs[round % 2], &inputs[1 - round % 2])])?;
        if round % REPLAY_EVERY == 0 {
            graph.replay()?;
            stream.synchronize()?;
            // With no bound it would come to 37 MiB.
            let growth = mock::allocated_bytes() - on_device;
            assert!(growth < ByteSize::mib(16), "{growth} more after {round} replacements");
        }
    }
    let growth = resident_memory() - resident;
    assert!(growth < ByteSize::mib(24), "the process grew by {growth}");
    assert_eq!(total.to_vec::<i32>()?, [1 + (REPLACEMENTS / REPLAY_EVERY) as i32 / 2 * 3]);
    assert!(context.stats().graphs.instantiations < 10);
    Ok(())
}

fn resident_memory() -> ByteSize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    ByteSize::kib(line.trim_end_matches("kB").trim().parse().unwrap())
}

fn foreign_work_follows_a_replacement(bench: &Bench) -> Result<()> {
    foreign::copy_with_the_driver(bench, OTHER_LIBRARY.copy)
}

fn a_ruined_capture_is_an_error(bench: &Bench) -> Result<()> {
    // SAFETY: this is the function's type, and the stream is alive.
    graphs::ruin_a_capture(bench, |on| _ = unsafe { hip!(hipStreamSynchronize(on => Object)) })
}

fn raw_handles_are_the_runtimes(bench: &Bench) -> Result<()> {
    let count_nodes = |graph| {
        let mut count = 0;
        // SAFETY: this is the function's type, the graph is alive, and it writes one count.
        unsafe {
            hip!(hipGraphGetNodes(graph => Object, null_mut() => Object, &mut count => &mut usize))
        };
        count
    };
    graphs::use_raw_handles(bench, count_nodes, |executable, stream| {
        // SAFETY: this is the function's type, and both are alive.
        assert_eq!(unsafe { hip!(hipGraphLaunch(executable => Object, stream => Object)) }, 0);
    })
}
