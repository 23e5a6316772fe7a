//! Where OpenCL's rules differ from the traits'.

use crate::on_device;
use crate::rig::{Rig, buffer, request};
use gangway_core::kernel::{Dialect, KernelSpec, LaunchConfig, Param};
use gangway_core::{
    Access, ByteSize, Command, DType, DeviceClass, DriverError, ErrorKind, Ordinal, Pattern,
    Region, Result, ZeroCopy,
};
use libtest_mimic::{Completion, Trial};
use ocl::{core as cl, ffi};
use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        vec![$(on_device(stringify!($test), $test)),*]
    };
}

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        devices_are_listed_best_first,
        fills_work_where_the_address_is_aligned_and_the_offset_is_not,
        kernels_work_where_the_address_is_aligned_and_the_offset_is_not,
        a_last_local_parameter_is_the_dynamic_shared_memory,
        source_without_offset_parameters_is_refused,
        a_build_error_has_the_compilers_words,
        zero_copy_is_what_the_driver_is_known_to_do,
        a_cpu_device_runs_out_of_memory,
        the_driver_destroys_what_is_freed,
        the_program_can_call_opencl_itself_on_raw_handles,
    ]
}

const DONE: Result<Completion> = Ok(Completion::Completed);

fn words(words: impl IntoIterator<Item = u32>) -> Vec<u8> {
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

fn devices_are_listed_best_first() -> Result<Completion> {
    let devices = gangway_opencl::devices()?;
    assert!(devices.is_sorted_by_key(|device| device.class), "{devices:?}");
    for (index, device) in (0..).zip(&devices) {
        assert_eq!(device.to_string(), format!("opencl:{index}"));
    }
    let past_the_end = gangway_opencl::open(Ordinal(devices.len() as u32));
    assert_eq!(past_the_end.unwrap_err().kind(), ErrorKind::NoSuchDevice);
    DONE
}

fn fills_work_where_the_address_is_aligned_and_the_offset_is_not() -> Result<Completion> {
    let rig = Rig::new()?;
    let patterns =
        [Pattern::U16(0x0201), Pattern::U32(0x0403_0201), Pattern::U64(0x0807_0605_0403_0201)];
    for (pattern, lead) in patterns.into_iter().flat_map(|it| (1..8).map(move |lead| (it, lead))) {
        for count in [1, 2, 37] {
            let (mut expected, filled) = (vec![0xee; 320], pattern.as_bytes().repeat(count));
            let host = rig.registered(lead, &expected)?;
            let to = host.region.part(8 - lead, filled.len());
            // SAFETY: The region is in the memory, at an address that is a multiple of 8.
            unsafe { rig.submit(Command::Fill { to, pattern }) }?;
            expected[to.offset..to.end()].copy_from_slice(&filled);
            assert_eq!(rig.read(host)?, expected, "{count} of {pattern:?}, registered at +{lead}");
        }
    }
    DONE
}

fn kernels_work_where_the_address_is_aligned_and_the_offset_is_not() -> Result<Completion> {
    let params = [
        Param::write("out", DType::U32).aligned(ByteSize::new(16)),
        Param::read("same", DType::U32),
        Param::read("other", DType::U32),
    ];
    let body = "GW_FOR_EACH(i, 3) { out[i] = other[i]; out[i] = same[i] * 2; }
                if (GW_GLOBAL_ID(0) == 0) out[3] = (gw_u32)((size_t)out % 16);";
    let spec = KernelSpec::new("through_an_alias", params).portable(body);
    let rig = Rig::new()?;
    for lead in [1, 4, 15] {
        let padded = |values: [u32; 9]| [vec![0xee; 16 - lead], words(values)].concat();
        let host = rig.registered(lead, &padded([9, 9, 9, 9, 9, 1, 2, 3, 9]))?;
        let (out, other) = (host.region.part(16 - lead, 20), host.region.part(36 - lead, 12));
        let args =
            [buffer(out, Access::Write), buffer(out, Access::Read), buffer(other, Access::Read)];
        // SAFETY: The kernel keeps to the regions, whose addresses are aligned.
        unsafe { rig.launch(&spec, LaunchConfig::linear(1, 1), &args) }?;
        assert_eq!(rig.read(host)?, padded([2, 4, 6, 0, 9, 1, 2, 3, 9]), "registered at +{lead}");
    }
    DONE
}

fn a_last_local_parameter_is_the_dynamic_shared_memory() -> Result<Completion> {
    let source = "__kernel void reverse(__global char* out, ulong offset, __local uint* shared) {
        uint i = get_local_id(0);
        shared[i] = i;
        barrier(CLK_LOCAL_MEM_FENCE);
        ((__global uint*)(out + offset))[i] = shared[get_local_size(0) - 1 - i];
    }";
    let spec = KernelSpec::new("reverse", [Param::write("out", DType::U32)]);
    let rig = Rig::new()?;
    let host = rig.pinned(256)?;
    let config = LaunchConfig::linear(1, 64).with_shared(ByteSize::new(256));
    // SAFETY: Each of 64 threads writes one of 64 words.
    unsafe {
        rig.launch(
            &spec.source(Dialect::OpenCl, source),
            config,
            &[buffer(host.region, Access::Write)],
        )
    }?;
    assert_eq!(rig.read(host)?, words((0..64).rev()));
    DONE
}

fn build_error(spec: KernelSpec) -> Result<gangway_core::Error> {
    // SAFETY: The callers' specs are valid.
    let error = unsafe { Rig::new()?.backend.device().load_kernel(&spec) }.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::KernelBuild, "{error}");
    Ok(error)
}

fn source_without_offset_parameters_is_refused() -> Result<Completion> {
    let spec = KernelSpec::new("bare", [Param::write("out", DType::U32)]);
    let source = "__kernel void bare(__global uint* out) { *out = 1; }";
    let error = build_error(spec.source(Dialect::OpenCl, source))?;
    assert!(error.to_string().contains("has 1 parameters and its signature needs 2"), "{error}");
    DONE
}

fn a_build_error_has_the_compilers_words() -> Result<Completion> {
    let error = build_error(KernelSpec::new("broken", []).portable("int x = undeclared_name;"))?;
    assert!(error.to_string().contains("undeclared_name"), "{error}");
    let driver = DriverError::new("clBuildProgram", -11, "CL_BUILD_PROGRAM_FAILURE");
    assert_eq!(error.detail(), Some(&driver));
    DONE
}

fn zero_copy_is_what_the_driver_is_known_to_do() -> Result<Completion> {
    let rig = Rig::new()?;
    let name = &rig.backend.info().name;
    let unaligned = match name.split([' ', '-']).next() {
        Some("pthread" | "cpu") => ZeroCopy::Yes,
        // Its pointers are not the host's, so a launch may have to realign the memory.
        Some("Oclgrind") => ZeroCopy::Unknown,
        Some("NVIDIA") => ZeroCopy::No,
        _ => return Ok(Completion::ignored_with(format_args!("nothing is known of {name}"))),
    };
    let (host, memories) = (rig.backend.host(), [rig.pinned(40)?, rig.registered(3, &[0; 40])?]);
    // SAFETY: Both handles are live host memory.
    let answers = memories.map(|memory| unsafe { host.zero_copy(memory.region.memory) });
    assert_eq!(answers, [ZeroCopy::Yes, unaligned]);
    DONE
}

fn a_cpu_device_runs_out_of_memory() -> Result<Completion> {
    let backend = gangway_opencl::open(Ordinal(0))?;
    let (info, allocator) = (backend.info(), backend.allocator());
    if info.class != DeviceClass::Cpu {
        return Ok(Completion::ignored_with("the device is not a CPU"));
    }
    let largest = request(info.limits.max_allocation.get());
    let fitting = info.total_memory.get() / largest.size.get();
    for _round in 0..2 {
        let held =
            (0..fitting).map(|_| allocator.allocate(&largest)).collect::<Result<Vec<_>>>()?;
        assert_eq!(allocator.allocate(&largest).unwrap_err().kind(), ErrorKind::OutOfMemory);
        // SAFETY: Nothing uses the allocations.
        held.into_iter().try_for_each(|memory| unsafe { allocator.free(memory) })?;
    }
    DONE
}

/// A reference that lingered, in a kernel or a queue, would keep the memory for good.
fn the_driver_destroys_what_is_freed() -> Result<Completion> {
    static DESTROYED: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: ffi::cl_mem, _: *mut c_void) {
        DESTROYED.fetch_add(1, SeqCst);
    }
    let rig = Rig::new()?;
    let (allocator, host) = (rig.backend.allocator(), rig.backend.host());
    let device = Region::new(allocator.allocate(&request(4))?, 4);
    let (pinned, registered) = (rig.pinned(4)?, rig.registered(0, &[0; 4])?);
    let regions = [device, pinned.region, registered.region];
    let spec = KernelSpec::new("touch", ["a", "b", "c"].map(|name| Param::write(name, DType::U32)));
    let args = regions.map(|region| buffer(region, Access::Write));
    // SAFETY: The handles are live until they are freed, and by then their work has finished.
    unsafe {
        for region in regions {
            let raw = allocator.raw_memory(region.memory)?.as_ptr();
            ffi::clSetMemObjectDestructorCallback(raw, Some(count), std::ptr::null_mut());
        }
        rig.launch(&spec.portable("*a = *b = *c = 1;"), LaunchConfig::linear(1, 1), &args)?;
        assert_eq!(rig.read(pinned)?, words([1]));
        allocator.free(device.memory)?;
        host.free_host(pinned.region.memory)?;
        host.unregister(registered.region.memory)?;
    }
    // A driver's own thread may be the last to let go.
    let deadline = Instant::now() + Duration::from_secs(30);
    while DESTROYED.load(SeqCst) < regions.len() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(DESTROYED.load(SeqCst), regions.len());
    DONE
}

/// It makes calls that the backend never does, which link only because all are forwarded.
fn the_program_can_call_opencl_itself_on_raw_handles() -> Result<Completion> {
    let rig = Rig::new()?;
    let host = rig.pinned(4)?;
    // SAFETY: The handles are live, and the bytes outlive the blocking write.
    unsafe {
        let queue = rig.backend.device().raw_stream(rig.stream)?.as_ptr();
        let memory = rig.backend.allocator().raw_memory(host.region.memory)?.as_ptr();
        let (queue, memory) =
            (cl::CommandQueue::from_raw_copied_ptr(queue), cl::Mem::from_raw_copied_ptr(memory));
        cl::enqueue_write_buffer(
            &queue,
            &memory,
            true,
            0,
            &[1_u8, 2, 3, 4],
            None::<()>,
            None::<()>,
        )
        .unwrap();
    }
    assert_eq!(rig.read(host)?, [1, 2, 3, 4]);
    DONE
}
