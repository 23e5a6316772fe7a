//! How modules, structs, tables and the newer sorts of launch cross, read back from the probe.

use crate::abi::*;
use crate::crossing::{CONFIG, FROM, STREAM, TO, echo, eleven};
use crate::{Bench, open};
use gangway_core::kernel::{
    ArgExtras, Dialect, ImageFormat, KernelSpec, ModuleSpec, Param, StructLayout,
};
use gangway_core::*;

/// Claims the six capabilities that must be confirmed, and the addresses that one of them needs.
const CLAIM: &str = "info.capabilities |= 0xfc0000 | GW_CAP_DEVICE_ADDRESSES; \
    allocator_table.device_address = host_table.kernel_address = address_of; \
    info.dialect = GW_DIALECT_CUDA";

fn confirmed(bench: &Bench) -> Backend {
    open(bench.probe(&format!("{CLAIM}; plugin.confirmed = 0xfc0000"))).unwrap()
}

fn params() -> [Param; 3] {
    let layout = StructLayout::opaque(ByteSize::new(16), ByteSize::new(8))
        .field(ByteSize::new(8), Param::table("rows", DType::U8, Access::Read))
        .field(ByteSize::new(2), Param::scalar("n", DType::U16));
    let hidden = Param::also_uses("hidden", DType::U8, Access::Write);
    [Param::scalar("flag", DType::U8), hidden, Param::structure("p", layout)]
}

pub(crate) fn structs_and_lists_arrive_whole(bench: &Bench) {
    let (backend, origin) = (confirmed(bench), Origin::caller());
    let buffer = |region| Arg::Buffer { region, access: Access::Read };
    let (flag, n) = (Arg::Scalar(Scalar::new(1_u8)), Arg::Scalar(Scalar::new(0x0302_u16)));
    let args = [flag, Arg::EmptyBuffer, buffer(TO), buffer(FROM), n, buffer(TO)];
    let mut extras = ArgExtras::default();
    (extras.list_lens, extras.struct_bytes) = (vec![1, 2], vec![9; 16]);
    let launch = Launch::new(eleven(&backend, params()), CONFIG, &args).with_extras(Some(&extras));
    // SAFETY: the probe takes any handle, touches no memory and queues nothing.
    unsafe {
        assert_eq!(
            echo(backend.device().load_kernel(&KernelSpec::new("k", params()))),
            "k of 24 (flag 2 0 1 kind 1 0+1) (hidden 2 2 1 kind 5 0+0) \
             (p 2 0 8 kind 3 8+16 (rows 2 1 1 kind 4 16+8) (n 4 0 2 kind 1 10+2))"
        );
        let said = echo(backend.device().submit(STREAM, &Command::Launch(launch), origin));
        assert_eq!(
            said.split_once(" packed ").unwrap().1,
            "010000000000000009090203090909090000000000000000 (1 0 1/1 @0) (3 0 role 2) \
             (2 1 7[16+8] @16) (2 1 9[3+8] role 1) (1 0 302/2 @10) (2 1 7[16+8] role 3)"
        );
    }
}

pub(crate) fn configurations_arrive_whole(bench: &Bench) {
    let (backend, origin) = (confirmed(bench), Origin::caller());
    let (kernel, config) = (eleven(&backend, []), CONFIG.with_cluster([1, 2, 1]).cooperative());
    let node =
        Node::new(Work::Command(Command::Launch(Launch::new(kernel, config, &[]))), &[], origin);
    let launch = "kind 3 kernel 11 1,2,3 4,5,6 64 cluster 1,2,1 cooperative";
    // SAFETY: the probe takes any handle, touches no memory and queues nothing.
    unsafe {
        assert_eq!(echo(backend.device().check_config(kernel, config)), launch);
        let built = backend.graphs().unwrap().instantiate(&Recording::new(&[node.resizable()]));
        assert_eq!(echo(built), format!("{launch} flags 1 line {};", origin.location().line()));
    }
}

pub(crate) fn a_module_arrives_whole(bench: &Bench) {
    let backend = confirmed(bench);
    let spec =
        (ModuleSpec::new("m").source(Dialect::Cuda, "cuda").source(Dialect::OpenCl, "opencl"))
            .define("A", 1)
            .define("B", "two")
            .header("h.h", "text")
            .include_folder("folder")
            .flag(Dialect::Cuda, "-ours")
            .flag(Dialect::Hip, "-theirs")
            .architecture(Dialect::Hip, "gfx942")
            .architecture(Dialect::Cuda, "sm_90a")
            .instantiate("k<1>")
            .variable(Param::read("v", DType::U16));
    let (device, module) = (backend.device(), ModuleHandle::from_word);
    // SAFETY: the probe takes any handle, and only prints an image.
    unsafe {
        assert_eq!(echo(device.load_module(&ModuleSpec::new("bare"))), "bare");
        assert_eq!(
            echo(device.load_module(&spec.image(ImageFormat::Vendor, *b"npu"))),
            "m source cuda image npu -DA=1 -DB=two h.h:text -Ifolder -ours for sm_90a k<1> \
             (v 4 1 2 kind 2 0+0)"
        );
        let kernel = KernelSpec::new("k<1>", []).portable("unused();");
        assert_eq!(echo(device.load_module_kernel(module(1), &kernel)), "k<1> of 0");
        let lacking = [
            device.module_kernel_names(module(1)).err(),
            device.module_variable(module(1), "v").err(),
        ];
        assert_eq!(lacking.map(|error| error.unwrap().kind()), [ErrorKind::Unsupported; 2]);
        let kinds = [GW_ERROR_NOT_FOUND, GW_ERROR_LIMIT_EXCEEDED, GW_ERROR_INVALID_ARGUMENT]
            .map(|status| device.unload_module(module(status as usize)).unwrap_err().kind());
        assert_eq!(
            kinds,
            [ErrorKind::NotFound, ErrorKind::LimitExceeded, ErrorKind::InvalidArgument]
        );
    }
}

/// The probe is a plugin of release 0.1.0 that passes a newer one's capabilities on.
pub(crate) fn claims_count_only_if_confirmed(bench: &Bench) {
    let old = "plugin.confirmed = 0xfc0000; plugin.struct_size = offsetof(gw_plugin, confirmed)";
    let backend = open(bench.probe(&format!("{CLAIM}; {old}"))).unwrap();
    let (device, kernel, origin) = (backend.device(), eleven(&backend, []), Origin::caller());
    let launch = |config| Command::Launch(Launch::new(kernel, config, &[]));
    let resizable = [Node::new(Work::Command(launch(CONFIG)), &[], origin).resizable()];
    let [_, hidden, structure] = params();
    // SAFETY: the probe takes any handle, touches no memory and queues nothing.
    let refused = unsafe {
        [
            device.load_module(&ModuleSpec::new("m")).err(),
            device.load_kernel(&KernelSpec::new("k", [structure])).err(),
            device.load_kernel(&KernelSpec::new("k", [hidden])).err(),
            device.submit(STREAM, &launch(CONFIG.with_cluster([1; 3])), origin).err(),
            device.submit(STREAM, &launch(CONFIG.cooperative()), origin).err(),
            backend.graphs().unwrap().instantiate(&Recording::new(&resizable)).err(),
        ]
    };
    assert_eq!(refused.map(|error| error.unwrap().kind()), [ErrorKind::Unsupported; 6]);
}
