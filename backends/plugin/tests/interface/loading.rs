//! Libraries that are refused, and plugins older or newer than this crate, which are accepted.

use crate::{Bench, open, with_bench};
use gangway_core::ErrorKind::{
    self, DriverUnavailable, InvalidArgument, NoSuchDevice, Unsupported,
};
use gangway_core::{Capability, MemoryHandle, Ordinal};
use libtest_mimic::Trial;
use std::path::Path;

/// A name, a change to the probe, and the error that it earns.
#[rustfmt::skip]
const FAULTS: &[(&str, &str, ErrorKind, &str)] = &[
    ("a_null_table", "result = NULL", DriverUnavailable, "returned null for ABI version 1"),
    ("a_wrong_version", "plugin.abi_version = 2; plugin.struct_size = 12", DriverUnavailable,
        "built for ABI version 2, and this Gangway has version 1"),
    ("no_driver", "start_status = GW_ERROR_UNAVAILABLE", DriverUnavailable,
        "count_devices failed: no /dev/npu0 (code 19)"),
    ("a_short_root", "plugin.struct_size = offsetof(gw_plugin, host_pinned)", InvalidArgument,
        "`gw_plugin` is too short"),
    ("a_short_device_table", "device_table.struct_size = 16", InvalidArgument,
        "`gw_device_table` is too short: its struct_size is 16, and it needs at least"),
    ("a_short_allocator_table", "allocator_table.struct_size = 0", InvalidArgument,
        "`gw_allocator_table` is too short"),
    ("a_short_host_table", "host_table.struct_size = 2 * sizeof(size_t)", InvalidArgument,
        "`gw_host_pinned_table` is too short"),
    ("a_short_graph_table", "graph_table.struct_size = 3 * sizeof(size_t)", InvalidArgument,
        "`gw_graph_capture_table` is too short"),
    ("half_an_entry", "device_table.struct_size -= 2", InvalidArgument, "ends inside an entry"),
    ("half_of_host_access", "host_table.end_host_access = NULL", InvalidArgument,
        "only one of `begin_host_access` and `end_host_access`"),
    ("kernels_without_their_entry", "device_table.load_kernel = NULL", InvalidArgument,
        "claims the capability `kernels`, but `gw_device_table.load_kernel` is null"),
    ("an_entry_beyond_the_size", "host_table.struct_size = 4 * sizeof(size_t)", InvalidArgument,
        "`host_registration`, but `gw_host_pinned_table.unregister_host` is null"),
    ("graphs_without_their_table", "plugin.graph_capture = NULL", InvalidArgument,
        "`native_graphs`, but `gw_graph_capture_table.instantiate` is null"),
    ("graphs_without_fills", "info.capabilities = GW_CAP_NATIVE_GRAPHS", InvalidArgument,
        "device 0: it claims the capability `native_graphs` without `fill`"),
    ("modules_without_an_entry",
        "info.capabilities |= plugin.confirmed = GW_CAP_MODULES; device_table.unload_module = NULL",
        InvalidArgument, "`modules`, but `gw_device_table.unload_module` is null"),
    ("cooperative_launches_without_their_check",
        "info.capabilities |= plugin.confirmed = GW_CAP_COOPERATIVE_LAUNCH; \
         device_table.check_config = NULL",
        InvalidArgument, "`cooperative_launch`, but `gw_device_table.check_config` is null"),
    ("virtual_memory_without_its_entries",
        "info.capabilities |= plugin.confirmed = GW_CAP_VIRTUAL_MEMORY | GW_CAP_DEVICE_ADDRESSES; \
         allocator_table.device_address = host_table.kernel_address = address_of; \
         allocator_table.reserve = NULL",
        InvalidArgument, "`virtual_memory`, but `gw_allocator_table.reserve` is null"),
    ("imported_graphs_without_foreign_capture",
        "info.capabilities = plugin.confirmed = GW_CAP_IMPORTED_GRAPHS",
        InvalidArgument, "`imported_graphs` without `foreign_capture`"),
    ("peer_copies_without_their_entries",
        "info.capabilities |= plugin.confirmed = GW_CAP_PEER_COPIES; device_table.copy_from_peer = NULL",
        InvalidArgument, "`peer_copies`, but `gw_device_table.copy_from_peer` is null"),
    ("shareable_memory_without_its_entries",
        "info.capabilities |= plugin.confirmed = GW_CAP_SHAREABLE_MEMORY",
        InvalidArgument, "`shareable_memory`, but `gw_allocator_table.allocate_shareable` is null"),
    ("an_odd_page_size",
        "info.capabilities |= plugin.confirmed = GW_CAP_VIRTUAL_MEMORY; info.page_size = 3000",
        InvalidArgument, "its page size is 3000"),
    ("an_odd_alignment", "info.alignment = 24", InvalidArgument, "its alignment is 24"),
    ("a_bad_pci_address", "info.pci_address[0] = 'x'", InvalidArgument, "`pci_address` is \"x\""),
    ("no_memory", "info.total_memory = 0", InvalidArgument, "no `total_memory`"),
    ("a_small_alignment", "info.alignment = 4", InvalidArgument, "its alignment is 4"),
];

/// The probe's name for a table, the header's, and the entries that it must have.
#[rustfmt::skip]
const REQUIRED: &[(&str, &str, &str)] = &[
    ("plugin", "gw_plugin",
        "count_devices describe_device open_device close_device device allocator host_pinned"),
    ("device_table", "gw_device_table", "create_stream destroy_stream submit create_event \
        destroy_event record_event wait_event query_event synchronize_event"),
    ("allocator_table", "gw_allocator_table", "allocate free_memory"),
    ("host_table", "gw_host_pinned_table", "allocate_host free_host"),
    ("graph_table", "gw_graph_capture_table", "instantiate launch_graph destroy_graph"),
];

fn assert_refused(path: &Path, kind: ErrorKind, says: &str) {
    // SAFETY: as in `open`.
    let listed = unsafe { gangway_plugin::devices(path) };
    for error in [open(path).unwrap_err(), listed.unwrap_err()] {
        let text = error.to_string();
        assert!(text.starts_with(&format!("plugin {}: ", path.display())), "{error}");
        assert!(text.contains(says), "{error}");
        assert_eq!(error.kind(), kind, "{error}");
    }
}

pub(crate) fn refusals() -> Vec<Trial> {
    let name = |fault: &str| format!("loading::refuses_{fault}");
    let bent = |fault: &str, change: String, kind, says: String| {
        with_bench(&name(fault), move |bench| assert_refused(&bench.probe(&change), kind, &says))
    };
    let file = |fault: &str, path: &'static str, says| {
        Trial::test(name(fault), move || {
            assert_refused(path.as_ref(), DriverUnavailable, says);
            Ok(())
        })
    };
    let mut trials = vec![
        file("a_missing_file", "no/such/plugin.so", "the file cannot be opened"),
        file("an_empty_path", "", "the file cannot be opened"),
        file("a_name_on_the_system_s_path", "libc.so.6", "the file cannot be opened"),
        file("a_text_file", "Cargo.toml", "does not load as a shared library"),
        file("a_folder", "src", "does not load as a shared library"),
        with_bench(&name("a_library_that_is_no_plugin"), |bench| {
            let path = bench.library("tests/interface", &["-DCHANGE=", "-DENTRY_POINT=other"]);
            assert_refused(&path, InvalidArgument, "not a Gangway plugin");
        }),
    ];
    for &(fault, change, kind, says) in FAULTS {
        trials.push(bent(fault, change.into(), kind, says.into()));
    }
    for (table, c_type, entries) in REQUIRED {
        trials.extend(entries.split(' ').map(|entry| {
            let says = format!("the required entry `{c_type}.{entry}` is null");
            bent(
                &format!("a_null_{entry}"),
                format!("{table}.{entry} = NULL"),
                InvalidArgument,
                says,
            )
        }));
    }
    trials
}

pub(crate) fn a_missing_symbol_is_refused_at_load(bench: &Bench) {
    let change =
        "-DCHANGE=void npu_reset(void); if (device_count > 1) npu_reset(); device_count = 1";
    let linker: &[_] = if cfg!(target_os = "macos") { &["-Wl,-U,_npu_reset"] } else { &[] };
    let path = bench.library("tests/interface", &[&[change], linker].concat());
    assert_refused(&path, DriverUnavailable, "npu_reset");
}

pub(crate) fn tables_can_end_after_their_required_entries(bench: &Bench) {
    let backend = open(bench.probe(
        "plugin.struct_size = offsetof(gw_plugin, graph_capture); \
         device_table.struct_size = offsetof(gw_device_table, load_kernel); \
         allocator_table.struct_size = offsetof(gw_allocator_table, available_memory); \
         host_table.struct_size = offsetof(gw_host_pinned_table, register_host); \
         info.capabilities = 0",
    ));
    let backend = backend.unwrap();
    assert!(backend.graphs().is_none());
    assert_eq!(backend.allocator().memory_info().unwrap().free, None);
    let (memory, access) = (MemoryHandle::from_word(1), gangway_core::Access::Read);
    // SAFETY: the probe looks at no handle.
    unsafe {
        // The probe has this entry, which always fails, but beyond the size that it states.
        backend.host().end_host_access(gangway_core::Region::new(memory, 1), access).unwrap();
        assert_eq!(backend.host().unregister(memory).unwrap_err().kind(), Unsupported);
    }
}

pub(crate) fn a_newer_plugin_loads(bench: &Bench) {
    let backend = open(bench.probe(
        "plugin.struct_size = sizeof root; device_table.struct_size = sizeof devices; \
         root.later = devices.later = \"unknown\"; \
         info.capabilities = GW_CAP_FILL | 1ull << 63; info.device_class = info.dialect = 99",
    ));
    let backend = backend.unwrap();
    assert_eq!(backend.info().capabilities.iter().collect::<Vec<_>>(), [Capability::Fill]);
    assert_eq!(backend.info().class, gangway_core::DeviceClass::Accelerator);
    let error = backend.device().create_stream().unwrap_err();
    assert_eq!(error.to_string(), "create_stream failed: create_stream (code 0)");
}

pub(crate) fn each_device_has_its_own_description(bench: &Bench) {
    let path = bench.library("example", &["-DEXAMPLE_FULL"]);
    // SAFETY: the example keeps the header's promises.
    let (devices, second, third) = unsafe {
        use gangway_plugin::{devices, open};
        (devices(&path).unwrap(), open(&path, Ordinal(1)).unwrap(), open(&path, Ordinal(2)))
    };
    let coherent = devices.iter().map(|info| info.supports(Capability::CoherentHostMemory));
    assert_eq!(coherent.collect::<Vec<_>>(), [true, false]);
    assert_eq!(second.info(), &devices[1]);
    assert_eq!((&*devices[1].name, devices[1].ordinal), ("Example device 1", Ordinal(1)));
    let error = third.unwrap_err();
    assert_eq!(error.kind(), NoSuchDevice);
    assert!(error.to_string().ends_with("it has no device 2: its device count is 2"), "{error}");
}
