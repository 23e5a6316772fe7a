//! What crosses the interface, read back from the probe. The probe takes any word as a handle,
//! touches no memory and queues nothing, so every call here is safe.

use crate::abi::*;
use crate::{Bench, open};
use gangway_core::kernel::{Dialect, ImageFormat, KernelSpec, LaunchConfig, Param};
use gangway_core::*;
use std::fmt::Debug;

pub(crate) const STREAM: StreamHandle = StreamHandle::from_word(5);
pub(crate) const TO: Region = Region::new(MemoryHandle::from_word(7), 0).part(16, 8);
pub(crate) const FROM: Region = Region::new(MemoryHandle::from_word(9), 0).part(3, 8);

#[track_caller]
pub(crate) fn echo(result: Result<impl Debug>) -> String {
    let error = result.unwrap_err();
    error.detail::<DriverError>().unwrap_or_else(|| panic!("{error}")).text.clone()
}

pub(crate) const CONFIG: LaunchConfig =
    LaunchConfig::new([1, 2, 3], [4, 5, 6]).with_shared(ByteSize::new(64));

/// The one kernel that the probe loads, whose handle it says is 11.
pub(crate) fn eleven(backend: &Backend, params: impl IntoIterator<Item = Param>) -> KernelHandle {
    // SAFETY: the spec has no image.
    unsafe { backend.device().load_kernel(&KernelSpec::new("eleven", params)) }.unwrap()
}

fn launch<'a>(backend: &Backend, args: &'a [Arg]) -> Command<'a> {
    let params = args.iter().enumerate().map(|(index, arg)| match arg {
        Arg::Scalar(value) => Param::scalar(format!("p{index}"), value.dtype()),
        _ => Param::read_write(format!("p{index}"), DType::U8),
    });
    Command::Launch(Launch::new(eleven(backend, params), CONFIG, args))
}

pub(crate) fn a_description_arrives_whole(bench: &Bench) {
    let backend = open(bench.probe(
        "memset(info.name, 'n', sizeof info.name); info.device_class = GW_CLASS_GPU; \
         info.total_memory = 1; info.max_allocation = 2; info.alignment = 8; \
         info.max_block_threads = 3; info.max_block[2] = 4; info.max_grid[1] = 5; \
         info.max_dynamic_shared = 6; info.max_patches_per_graph = 7; info.capabilities = 0; \
         info.max_cluster_blocks = 9; info.max_param_bytes = 10; \
         memset(info.uuid, 11, 16); memcpy(info.pci_address, \"1:2:3.4\", 8)",
    ));
    let mut info = DeviceInfo::new("plugin", "n".repeat(256), DeviceClass::Gpu, ByteSize::new(1));
    (info.limits.max_allocation, info.limits.alignment) = (ByteSize::new(2), ByteSize::new(8));
    (info.limits.max_block_threads, info.limits.max_block) = (3, [1024, 1024, 4]);
    info.limits.max_grid = [i32::MAX as u32, 5, 65_535];
    info.limits.max_dynamic_shared = ByteSize::new(6);
    info.limits.max_patches_per_graph = Some(7);
    (info.limits.max_cluster_blocks, info.limits.max_param_bytes) = (9, ByteSize::new(10));
    (info.uuid, info.pci_address) = (DeviceUuid::new([11; 16]), PciAddress::new(1, 2, 3, 4));
    assert_eq!(backend.unwrap().info(), &info);
}

pub(crate) fn tuning_figures_arrive_whole(bench: &Bench) {
    let backend = open(bench.probe(
        "info.max_graph_width = 17; info.min_readers_to_copy = 2; \
         info.copied_bytes_per_reader = 3; info.min_batched_copies = 5; info.max_batched_copy = 6",
    ));
    let mut limits = Limits::default();
    (limits.max_graph_width, limits.min_readers_to_copy, limits.min_batched_copies) = (16, 2, 5);
    (limits.copied_bytes_per_reader, limits.max_batched_copy) =
        (ByteSize::new(3), ByteSize::new(6));
    assert_eq!(backend.unwrap().info().limits, limits);
}

fn fail(backend: &Backend, status: i32, text: usize) -> Result<()> {
    let (status, text) = (StreamHandle::from_word(status as usize), EventHandle::from_word(text));
    // SAFETY: the probe takes any handle, touches no memory and queues nothing.
    unsafe { backend.device().record_event(status, text) }
}

pub(crate) fn each_status_has_its_kind(bench: &Bench) {
    let backend = open(bench.probe("")).unwrap();
    fail(&backend, GW_OK, 0).unwrap();
    for (status, kind) in [
        (GW_ERROR_DRIVER, ErrorKind::Driver),
        (GW_ERROR_UNAVAILABLE, ErrorKind::DriverUnavailable),
        (GW_ERROR_UNSUPPORTED, ErrorKind::Unsupported),
        (GW_ERROR_OUT_OF_MEMORY, ErrorKind::OutOfMemory),
        (GW_ERROR_KERNEL_BUILD, ErrorKind::KernelBuild),
        (GW_ERROR_DEVICE_FAULT, ErrorKind::DeviceFault),
        (GW_ERROR_NOT_FOUND, ErrorKind::Driver),
        (-1, ErrorKind::Driver),
    ] {
        let error = fail(&backend, status, 0).unwrap_err();
        assert_eq!(error.kind(), kind);
        assert_eq!(error.detail(), Some(&DriverError::new("record_event", i64::MIN, "as told")));
    }
}

pub(crate) fn error_text_can_be_long_missing_or_damaged(bench: &Bench) {
    let backend = open(bench.probe("")).unwrap();
    let fail = |text| fail(&backend, GW_ERROR_OUT_OF_MEMORY, text);
    assert_eq!(echo(fail(1)), "out of memory");
    assert_eq!(echo(fail(2)), "bad \u{fffd} byte");
    assert_eq!(echo(fail(3)), "x".repeat(100_000));
    assert_eq!(fail(4).unwrap_err().to_string(), "record_event failed: out of memory (code 4)");
}

pub(crate) fn commands_arrive_whole(bench: &Bench) {
    let backend = open(bench.probe("")).unwrap();
    let args = [
        Arg::Buffer { region: TO, access: Access::ReadWrite },
        Arg::Scalar(Scalar::new(-2_i16)),
        Arg::EmptyBuffer,
    ];
    let most = [args[1]; KernelSpec::MAX_PARAMS];
    let head = "kind 3 kernel 11 1,2,3 4,5,6 64";
    for (command, expected) in [
        (Command::Copy { to: TO, from: FROM }, "kind 1 7[16+8] 9[3+8]".into()),
        (Command::Fill { to: TO, pattern: Pattern::U16(0xabcd) }, "kind 2 7[16+8] abcd/2".into()),
        (launch(&backend, &args), format!("{head} (2 3 7[16+8]) (1 0 fffe/2) (3 0)")),
        (launch(&backend, &most), format!("{head}{}", " (1 0 fffe/2)".repeat(most.len()))),
        (launch(&backend, &[]), head.into()),
    ] {
        let origin = Origin::caller();
        // SAFETY: the probe takes any handle, touches no memory and queues nothing.
        let said = echo(unsafe { backend.device().submit(STREAM, &command, origin) });
        assert_eq!(said, format!("{} stream 5 {expected}", origin.location()));
    }
    assert_eq!(echo(backend.device().create_event(EventWait::Fast)), "wait 0");
    assert_eq!(echo(backend.device().create_event(EventWait::Sleep)), "wait 1");
}

pub(crate) fn a_recording_arrives_whole(bench: &Bench) {
    let backend = open(bench.probe("")).unwrap();
    let (graphs, origin) = (backend.graphs().unwrap(), Origin::caller());
    let args = [1_u8, 2].map(|value| [Arg::Scalar(Scalar::new(value))]);
    let nodes = [
        Node::new(Work::Command(launch(&backend, &args[0])), &[], origin),
        Node::new(Work::Command(launch(&backend, &args[1])), &[], origin),
        Node::new(
            Work::Foreign(ForeignHandle::from_word(4)),
            &[NodeIndex(1), NodeIndex(0)],
            origin,
        ),
    ];
    let (head, line) = ("kind 3 kernel 11 1,2,3 4,5,6 64", origin.location().line());
    // SAFETY: the probe takes any handle, touches no memory and queues nothing.
    unsafe {
        assert_eq!(
            echo(graphs.instantiate(&Recording::new(&nodes))),
            format!(
                "{head} (1 0 1/1) line {line};{head} (1 0 2/1) line {line};\
                 kind 4 foreign 4 after 1 after 0 line {line};"
            ),
        );
        // The probe's `patch` is null, and `Unsupported` is the kind that makes the runtime
        // instantiate afresh.
        let patched = graphs.patch(GraphHandle::from_word(1), NodeIndex(0), &nodes[1].work);
        assert_eq!(patched.unwrap_err().kind(), ErrorKind::Unsupported);
    }
}

/// What `instantiate` and `patch` make of an event node.
fn send_an_event_node(backend: &Backend, origin: Origin) -> [Result<()>; 2] {
    let (graphs, work) = (backend.graphs().unwrap(), Work::RecordEvent(EventHandle::from_word(12)));
    // SAFETY: the probe takes any handle, touches no memory and queues nothing.
    unsafe {
        [
            graphs.instantiate(&Recording::new(&[Node::new(work, &[], origin)])).map(drop),
            graphs.patch(GraphHandle::from_word(1), NodeIndex(3), &work),
        ]
    }
}

pub(crate) fn event_nodes_arrive_whole(bench: &Bench) {
    let backend = open(bench.probe("info.capabilities |= GW_CAP_GRAPH_EVENTS")).unwrap();
    assert!(backend.info().supports(Capability::GraphEvents));
    let origin = Origin::caller();
    let [built, patched] = send_an_event_node(&backend, origin);
    assert_eq!(echo(built), format!("kind 6 event 12 line {};", origin.location().line()));
    assert_eq!(echo(patched), "graph 1 node 3 event 12");
}

/// The second probe is a plugin of release 0.1.0 that passes a newer one's capabilities on.
pub(crate) fn event_nodes_need_their_claim_and_their_entry(bench: &Bench) {
    let wrapper = "info.capabilities |= GW_CAP_GRAPH_EVENTS; \
        graph_table.struct_size = offsetof(gw_graph_capture_table, patch_event)";
    // A library is never unloaded, so each needs a path of its own.
    for (name, change) in [("unclaimed.so", ""), ("wrapper.so", wrapper)] {
        let path = bench.folder.path().join(name);
        std::fs::rename(bench.probe(change), &path).unwrap();
        let backend = open(path).unwrap();
        assert!(!backend.info().supports(Capability::GraphEvents));
        for sent in send_an_event_node(&backend, Origin::caller()) {
            assert_eq!(sent.unwrap_err().kind(), ErrorKind::Unsupported);
        }
    }
}

pub(crate) fn a_kernel_arrives_whole(bench: &Bench) {
    let backend = open(bench.probe("info.dialect = GW_DIALECT_OPENCL")).unwrap();
    let out = Param::write("out", DType::BF16).aligned(ByteSize::new(16));
    let bare =
        KernelSpec::new("k", [out, Param::scalar("n", DType::U64)]).source(Dialect::Cuda, "cuda");
    // SAFETY: the probe only prints an image.
    let bare = unsafe { bare.image(ImageFormat::Ptx, *b"ptx") };
    // SAFETY: the probe only prints this image too.
    let full = unsafe {
        bare.clone().source(Dialect::OpenCl, "opencl").image(ImageFormat::Vendor, *b"npu")
    };
    // SAFETY: the probe takes any handle, touches no memory and queues nothing.
    let load = |spec| unsafe { backend.device().load_kernel(spec) };
    assert_eq!(echo(load(&bare)), "k of 16 (out 11 2 16 kind 2 0+8) (n 8 0 8 kind 1 8+8)");
    assert_eq!(
        echo(load(&full)),
        "k of 16 (out 11 2 16 kind 2 0+8) (n 8 0 8 kind 1 8+8) source opencl image npu"
    );
    assert!(load(&bare).unwrap_err().to_string().starts_with("kernel `k`: "));
}

fn request(bytes: usize) -> AllocationRequest {
    AllocationRequest::new(ByteSize::new(bytes), Origin::caller())
}

pub(crate) fn memory_calls_arrive_whole(bench: &Bench) {
    let backend = open(bench.probe("")).unwrap();
    let (host, request) = (backend.host(), request(40));
    let said =
        |caching| format!("40 bytes, caching {caching}, line {}", request.origin.location().line());
    assert_eq!(echo(backend.allocator().allocate(&request)), said(0));
    assert_eq!(echo(host.allocate_host(&request, HostCaching::Cached)), said(0));
    assert_eq!(echo(host.allocate_host(&request, HostCaching::WriteCombined)), said(1));
    let address = HostAddress::new(&request);
    // SAFETY: the probe takes any handle, touches no memory and queues nothing.
    unsafe {
        let registered = host.register(address, ByteSize::new(3), Access::ReadWrite);
        assert_eq!(echo(registered), format!("3 bytes at {}, access 3", address.get()));
        let begun = host.begin_host_access(TO, Access::Write, request.origin);
        assert_eq!(echo(begun), "7[16+8] access 2");
        assert_eq!(echo(host.end_host_access(FROM, Access::Read)), "9[3+8] access 1");
        assert_eq!(host.zero_copy(TO.memory), ZeroCopy::Unknown);
    }
}

pub(crate) fn what_is_not_claimed_is_not_asked(bench: &Bench) {
    let backend = open(bench.probe("info.capabilities = 0; info.max_allocation = 64")).unwrap();
    let (device, host) = (backend.device(), backend.host());
    let fill = Command::Fill { to: TO, pattern: Pattern::U8(0) };
    let register = |access| {
        // SAFETY: the probe takes any handle, touches no memory and queues nothing.
        unsafe { host.register(HostAddress::new(&fill), ByteSize::new(1), access) }.err()
    };
    // SAFETY: the probe takes any handle, touches no memory and queues nothing.
    let unsupported = unsafe {
        [
            device.submit(STREAM, &fill, Origin::caller()).err(),
            device.load_kernel(&KernelSpec::new("k", [])).err(),
            host.allocate_host(&request(1), HostCaching::WriteCombined).err(),
            register(Access::Read),
            register(Access::ReadWrite),
        ]
    };
    assert_eq!(unsupported.map(|error| error.unwrap().kind()), [ErrorKind::Unsupported; 5]);
    assert!(backend.graphs().is_none());
    let allocate = |bytes| backend.allocator().allocate(&request(bytes)).unwrap_err().kind();
    let kinds = [ErrorKind::InvalidArgument, ErrorKind::Driver, ErrorKind::OutOfMemory];
    assert_eq!([0, 64, 65].map(allocate), kinds);
}
