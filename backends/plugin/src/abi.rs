//! `include/gangway_plugin.h` in Rust, name for name. The header has the documentation.
//!
//! The layout test compiles this file too, and checks every item against the header.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_void};

macro_rules! handles {
    ($($name:ident),*) => {$(
        #[repr(C)]
        pub(crate) struct $name([u8; 0]);
    )*};
}

macro_rules! constants {
    ($($type:ty: $($name:ident = $value:literal),*;)*) => {
        $($(pub(crate) const $name: $type = $value;)*)*

        #[cfg(test)]
        #[allow(dead_code)]
        pub(crate) const CONSTANTS: &[(&str, u64)] = &[$($((stringify!($name), $name as u64),)*)*];
    };
}

macro_rules! structs {
    ($(struct $name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub(crate) struct $name {
                $(pub(crate) $field: $type,)*
            }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: every field is made of integers and pointers that can be null.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        /// Calls `$visit!(name { field: type, .. })` for each struct.
        #[cfg(test)]
        #[allow(unused_macros)]
        macro_rules! for_each_struct {
            ($visit:ident) => { $($visit!($name { $($field: $type),* });)* };
        }
    };
}

handles!(gw_device, gw_stream, gw_event, gw_memory, gw_kernel, gw_module, gw_graph, gw_foreign);

constants! {
    u32: GW_ABI_VERSION = 1;
    i32: GW_OK = 0, GW_ERROR_DRIVER = 1, GW_ERROR_UNAVAILABLE = 2, GW_ERROR_UNSUPPORTED = 3,
        GW_ERROR_OUT_OF_MEMORY = 4, GW_ERROR_KERNEL_BUILD = 5, GW_ERROR_DEVICE_FAULT = 6,
        GW_ERROR_NOT_FOUND = 7, GW_ERROR_LIMIT_EXCEEDED = 8, GW_ERROR_INVALID_ARGUMENT = 9;
    u32: GW_CLASS_ACCELERATOR = 0, GW_CLASS_GPU = 1, GW_CLASS_CPU = 2, GW_CLASS_SIMULATOR = 3;
    u64: GW_CAP_FILL = 0x1, GW_CAP_KERNELS = 0x2, GW_CAP_DEVICE_ADDRESSES = 0x4,
        GW_CAP_COHERENT_HOST_MEMORY = 0x8, GW_CAP_WRITE_COMBINED = 0x10,
        GW_CAP_HOST_REGISTRATION = 0x20, GW_CAP_READ_ONLY_REGISTRATION = 0x40,
        GW_CAP_PIN_BY_REGISTRATION = 0x80, GW_CAP_NATIVE_GRAPHS = 0x100,
        GW_CAP_FOREIGN_CAPTURE = 0x200, GW_CAP_RAW_HANDLES = 0x400, GW_CAP_RAW_GRAPHS = 0x800,
        GW_CAP_HOST_PARAMETERS = 0x1000, GW_CAP_BLOCK_OBSERVER = 0x2000,
        GW_CAP_BATCHED_COPIES = 0x4000, GW_CAP_ADOPTED_STREAMS = 0x8000,
        GW_CAP_ADOPTED_MEMORY = 0x10000, GW_CAP_GRAPH_EVENTS = 0x20000, GW_CAP_MODULES = 0x40000,
        GW_CAP_STRUCT_ARGUMENTS = 0x80000, GW_CAP_INDIRECT_BUFFERS = 0x100000,
        GW_CAP_CLUSTER_LAUNCH = 0x200000, GW_CAP_COOPERATIVE_LAUNCH = 0x400000,
        GW_CAP_RESIZABLE_LAUNCHES = 0x800000,
        GW_CAP_VIRTUAL_MEMORY = 0x1000000, GW_CAP_UNTOUCHED_RANGES = 0x2000000,
        GW_CAP_BLOCK_COPIES = 0x4000000, GW_CAP_PITCHED_COPIES = 0x8000000,
        GW_CAP_STREAM_PRIORITIES = 0x10000000, GW_CAP_TIMED_EVENTS = 0x20000000,
        GW_CAP_OVERLAPPING_HOST_READS = 0x40000000, GW_CAP_PEER_COPIES = 0x80000000,
        GW_CAP_SHAREABLE_MEMORY = 0x100000000,
        GW_CAP_IMPORTED_GRAPHS = 0x200000000;
    u32: GW_DIALECT_NONE = 0, GW_DIALECT_CUDA = 1, GW_DIALECT_HIP = 2, GW_DIALECT_OPENCL = 3;
    u32: GW_ACCESS_NONE = 0, GW_ACCESS_READ = 1, GW_ACCESS_WRITE = 2, GW_ACCESS_READ_WRITE = 3;
    u32: GW_DTYPE_BOOL = 1, GW_DTYPE_U8 = 2, GW_DTYPE_I8 = 3, GW_DTYPE_U16 = 4, GW_DTYPE_I16 = 5,
        GW_DTYPE_U32 = 6, GW_DTYPE_I32 = 7, GW_DTYPE_U64 = 8, GW_DTYPE_I64 = 9, GW_DTYPE_F16 = 10,
        GW_DTYPE_BF16 = 11, GW_DTYPE_F32 = 12, GW_DTYPE_F64 = 13, GW_DTYPE_C64 = 14,
        GW_DTYPE_F4 = 15, GW_DTYPE_F6_E2M3 = 16, GW_DTYPE_F6_E3M2 = 17, GW_DTYPE_F8_E4M3 = 18,
        GW_DTYPE_F8_E5M2 = 19, GW_DTYPE_F8_E4M3FNUZ = 20, GW_DTYPE_F8_E5M2FNUZ = 21,
        GW_DTYPE_F8_E8M0 = 22;
    u32: GW_PARAM_SCALAR = 1, GW_PARAM_BUFFER = 2, GW_PARAM_STRUCT = 3, GW_PARAM_TABLE = 4,
        GW_PARAM_ALSO_USED = 5;
    u32: GW_ROLE_PASSED = 0, GW_ROLE_TABLE_ENTRY = 1, GW_ROLE_ALSO_USED = 2, GW_ROLE_VARIABLE = 3;
    u64: GW_NODE_RESIZABLE = 0x1;
    u32: GW_ARG_SCALAR = 1, GW_ARG_BUFFER = 2, GW_ARG_EMPTY_BUFFER = 3;
    u32: GW_COMMAND_COPY = 1, GW_COMMAND_FILL = 2, GW_COMMAND_LAUNCH = 3, GW_COMMAND_FOREIGN = 4,
        GW_COMMAND_COPY_MANY = 5, GW_COMMAND_RECORD_EVENT = 6, GW_COMMAND_COPY_BLOCKS = 7,
        GW_COMMAND_COPY_PITCHED = 8, GW_COMMAND_IMPORTED = 9;
    u32: GW_PRIORITY_NORMAL = 0, GW_PRIORITY_LOW = 1, GW_PRIORITY_HIGH = 2;
    u32: GW_PEER_STAGED = 0, GW_PEER_DIRECT = 1;
    u32: GW_WAIT_FAST = 0, GW_WAIT_SLEEP = 1;
    u32: GW_EVENT_PENDING = 0, GW_EVENT_COMPLETE = 1;
    u32: GW_CACHING_CACHED = 0, GW_CACHING_WRITE_COMBINED = 1;
    u32: GW_BLOCK_ISSUED = 1, GW_BLOCK_RELEASED = 2;
    u32: GW_ZERO_COPY_UNKNOWN = 0, GW_ZERO_COPY_YES = 1, GW_ZERO_COPY_NO = 2;
}

/// A function pointer that can be null. With no return type, it takes a last `gw_error *` and
/// returns a `gw_status`.
macro_rules! entry {
    (fn($($arg:ty),*) -> $output:ty) => { Option<unsafe extern "C" fn($($arg),*) -> $output> };
    (fn($($arg:ty),*)) => { entry!(fn($($arg,)* *mut gw_error) -> i32) };
}

pub(crate) type EntryPoint = unsafe extern "C" fn(u32) -> *const gw_plugin;

structs! {
    struct gw_error {
        struct_size: usize,
        report: entry!(fn(*mut gw_error, i64, *const c_char) -> ()),
    }

    struct gw_device_info {
        struct_size: usize,
        name: [c_char; 256],
        device_class: u32,
        dialect: u32,
        capabilities: u64,
        total_memory: u64,
        max_allocation: u64,
        alignment: u64,
        max_block_threads: u32,
        max_block: [u32; 3],
        max_grid: [u32; 3],
        max_dynamic_shared: u64,
        max_patches_per_graph: u64,
        max_graph_width: u32,
        min_readers_to_copy: u32,
        copied_bytes_per_reader: u64,
        min_batched_copies: u32,
        max_batched_copy: u64,
        max_cluster_blocks: u32,
        max_param_bytes: u64,
        page_size: u64,
        uuid: [u8; 16],
        pci_address: [c_char; 32],
    }

    struct gw_origin {
        file: *const c_char,
        line: u32,
        column: u32,
    }

    struct gw_region {
        memory: *mut gw_memory,
        offset: usize,
        size: usize,
    }

    struct gw_param {
        struct_size: usize,
        name: *const c_char,
        dtype: u32,
        access: u32,
        alignment: usize,
        kind: u32,
        offset: usize,
        size: usize,
        fields: *const *const gw_param,
        field_count: usize,
    }

    struct gw_kernel_spec {
        struct_size: usize,
        name: *const c_char,
        params: *const *const gw_param,
        param_count: usize,
        source: *const c_char,
        image: *const c_void,
        image_size: usize,
        packed_size: usize,
    }

    struct gw_named_text {
        name: *const c_char,
        text: *const c_char,
    }

    struct gw_module_spec {
        struct_size: usize,
        name: *const c_char,
        source: *const c_char,
        image: *const c_void,
        image_size: usize,
        defines: *const gw_named_text,
        define_count: usize,
        headers: *const gw_named_text,
        header_count: usize,
        include_folders: *const *const c_char,
        include_folder_count: usize,
        flags: *const *const c_char,
        flag_count: usize,
        architecture: *const c_char,
        instances: *const *const c_char,
        instance_count: usize,
        variables: *const *const gw_param,
        variable_count: usize,
    }

    struct gw_arg {
        struct_size: usize,
        kind: u32,
        access: u32,
        region: gw_region,
        scalar: u64,
        scalar_size: usize,
        role: u32,
        offset: usize,
    }

    struct gw_block_move {
        to: u32,
        from: u32,
    }

    struct gw_copy {
        to: gw_region,
        from: gw_region,
    }

    struct gw_node_edit {
        node: usize,
        params: *const c_void,
        params_size: usize,
    }

    struct gw_command {
        struct_size: usize,
        kind: u32,
        pattern_size: u32,
        pattern: u64,
        to: gw_region,
        from: gw_region,
        kernel: *mut gw_kernel,
        grid: [u32; 3],
        block: [u32; 3],
        shared_size: usize,
        args: *const *const gw_arg,
        arg_count: usize,
        foreign: *mut gw_foreign,
        copies: *const gw_copy,
        copy_count: usize,
        event: *mut gw_event,
        cluster: [u32; 3],
        cooperative: u32,
        packed: *const c_void,
        packed_size: usize,
        untouched: *const gw_region,
        untouched_count: usize,
        block_size: usize,
        moves: *const gw_block_move,
        move_count: usize,
        table: gw_region,
        rows: usize,
        to_pitch: usize,
        from_pitch: usize,
        edits: *const gw_node_edit,
        edit_count: usize,
    }

    struct gw_device_table {
        struct_size: usize,
        create_stream: entry!(fn(*mut gw_device, *mut *mut gw_stream)),
        destroy_stream: entry!(fn(*mut gw_device, *mut gw_stream)),
        submit: entry!(fn(*mut gw_device, *mut gw_stream, *const gw_command, *const gw_origin)),
        create_event: entry!(fn(*mut gw_device, u32, *mut *mut gw_event)),
        destroy_event: entry!(fn(*mut gw_device, *mut gw_event)),
        record_event: entry!(fn(*mut gw_device, *mut gw_stream, *mut gw_event)),
        wait_event: entry!(fn(*mut gw_device, *mut gw_stream, *mut gw_event)),
        query_event: entry!(fn(*mut gw_device, *mut gw_event, *mut u32)),
        synchronize_event: entry!(fn(*mut gw_device, *mut gw_event)),
        load_kernel: entry!(fn(*mut gw_device, *const gw_kernel_spec, *mut *mut gw_kernel)),
        unload_kernel: entry!(fn(*mut gw_device, *mut gw_kernel)),
        raw_stream: entry!(fn(*mut gw_device, *mut gw_stream, *mut *mut c_void)),
        adopt_stream: entry!(fn(*mut gw_device, *mut c_void, *mut *mut gw_stream)),
        disown_stream: entry!(fn(*mut gw_device, *mut gw_stream)),
        check_config: entry!(fn(*mut gw_device, *const gw_command)),
        load_module: entry!(fn(*mut gw_device, *const gw_module_spec, *mut *mut gw_module)),
        unload_module: entry!(fn(*mut gw_device, *mut gw_module)),
        load_module_kernel: entry!(
            fn(*mut gw_device, *mut gw_module, *const gw_kernel_spec, *mut *mut gw_kernel)
        ),
        module_kernel_name: entry!(fn(*mut gw_device, *mut gw_module, usize, *mut *const c_char)),
        module_variable: entry!(fn(*mut gw_device, *mut gw_module, *const c_char, *mut gw_region)),
        create_stream_with_priority: entry!(fn(*mut gw_device, u32, *mut *mut gw_stream)),
        create_timed_event: entry!(fn(*mut gw_device, u32, *mut *mut gw_event)),
        elapsed: entry!(fn(*mut gw_device, *mut gw_event, *mut gw_event, *mut u64)),
        enable_peer_access: entry!(fn(*mut gw_device, *mut gw_device, *mut u32)),
        wait_peer_event: entry!(fn(*mut gw_device, *mut gw_stream, *mut gw_device, *mut gw_event)),
        copy_from_peer: entry!(
            fn(*mut gw_device, *mut gw_stream, *const gw_region, *mut gw_device, *const gw_region, *const gw_origin)
        ),
    }

    struct gw_allocation_request {
        struct_size: usize,
        caching: u32,
        size: usize,
        origin: gw_origin,
    }

    struct gw_allocator_table {
        struct_size: usize,
        allocate: entry!(fn(*mut gw_device, *const gw_allocation_request, *mut *mut gw_memory)),
        free_memory: entry!(fn(*mut gw_device, *mut gw_memory)),
        available_memory: entry!(fn(*mut gw_device, *mut u64)),
        device_address: entry!(fn(*mut gw_device, *mut gw_memory, *mut u64)),
        raw_memory: entry!(fn(*mut gw_device, *mut gw_memory, *mut *mut c_void)),
        observe_block: entry!(fn(*mut gw_device, *const gw_region, u32, *const gw_origin) -> ()),
        adopt_memory: entry!(fn(*mut gw_device, u64, usize, *mut *mut gw_memory)),
        disown_memory: entry!(fn(*mut gw_device, *mut gw_memory)),
        reserve: entry!(
            fn(*mut gw_device, *const gw_allocation_request, usize, *mut *mut gw_memory)
        ),
        commit: entry!(fn(*mut gw_device, *const gw_region, *const gw_origin)),
        decommit: entry!(fn(*mut gw_device, *const gw_region)),
        unreserve: entry!(fn(*mut gw_device, *mut gw_memory)),
        allocate_shareable: entry!(
            fn(*mut gw_device, *const gw_allocation_request, *mut *mut gw_memory)
        ),
        export_memory: entry!(fn(*mut gw_device, *mut gw_memory, *mut i32)),
        import_memory: entry!(
            fn(*mut gw_device, i32, *const gw_allocation_request, u32, *mut *mut gw_memory)
        ),
        release_shared: entry!(fn(*mut gw_device, *mut gw_memory)),
    }

    struct gw_host_pinned_table {
        struct_size: usize,
        allocate_host: entry!(
            fn(*mut gw_device, *const gw_allocation_request, *mut *mut gw_memory, *mut *mut c_void)
        ),
        free_host: entry!(fn(*mut gw_device, *mut gw_memory)),
        register_host: entry!(fn(*mut gw_device, *mut c_void, usize, u32, *mut *mut gw_memory)),
        unregister_host: entry!(fn(*mut gw_device, *mut gw_memory)),
        begin_host_access: entry!(fn(*mut gw_device, *const gw_region, u32, *const gw_origin)),
        end_host_access: entry!(fn(*mut gw_device, *const gw_region, u32)),
        kernel_address: entry!(fn(*mut gw_device, *mut gw_memory, *mut u64)),
        zero_copy: entry!(fn(*mut gw_device, *mut gw_memory) -> u32),
    }

    struct gw_node {
        struct_size: usize,
        command: *const gw_command,
        after: *const u32,
        after_count: usize,
        origin: gw_origin,
        flags: u64,
    }

    struct gw_recording {
        struct_size: usize,
        nodes: *const *const gw_node,
        node_count: usize,
    }

    struct gw_imported_node {
        struct_size: usize,
        name: *const c_char,
        settings: *const c_char,
        after: *const u32,
        after_count: usize,
        params: *const c_void,
        params_size: usize,
    }

    struct gw_node_list {
        struct_size: usize,
        add: Option<unsafe extern "C" fn(*mut gw_node_list, *const gw_imported_node)>,
    }

    struct gw_graph_capture_table {
        struct_size: usize,
        instantiate: entry!(fn(*mut gw_device, *const gw_recording, *mut *mut gw_graph)),
        launch_graph: entry!(fn(*mut gw_device, *mut gw_graph, *mut gw_stream, *const gw_origin)),
        destroy_graph: entry!(fn(*mut gw_device, *mut gw_graph)),
        patch: entry!(fn(*mut gw_device, *mut gw_graph, u32, *const gw_command)),
        begin_foreign: entry!(fn(*mut gw_device, *mut gw_stream)),
        end_foreign: entry!(fn(*mut gw_device, *mut gw_stream, *mut *mut gw_foreign)),
        release_foreign: entry!(fn(*mut gw_device, *mut gw_foreign)),
        raw_graph: entry!(fn(*mut gw_device, *mut gw_graph, *mut *mut c_void)),
        raw_executable: entry!(fn(*mut gw_device, *mut gw_graph, *mut *mut c_void)),
        patch_event: entry!(fn(*mut gw_device, *mut gw_graph, u32, *mut gw_event)),
        launch_graph_with_untouched: entry!(
            fn(*mut gw_device, *mut gw_graph, *mut gw_stream, *const gw_region, usize, *const gw_origin)
        ),
        read_graph: entry!(fn(*mut gw_device, *mut c_void, *mut gw_node_list)),
        copy_graph: entry!(fn(*mut gw_device, *mut c_void, *mut *mut gw_foreign)),
    }

    struct gw_plugin {
        struct_size: usize,
        abi_version: u32,
        count_devices: entry!(fn(*mut u32)),
        describe_device: entry!(fn(u32, *mut gw_device_info)),
        open_device: entry!(fn(u32, *mut *mut gw_device)),
        close_device: entry!(fn(*mut gw_device) -> ()),
        device: *const gw_device_table,
        allocator: *const gw_allocator_table,
        host_pinned: *const gw_host_pinned_table,
        graph_capture: *const gw_graph_capture_table,
        confirmed: u64,
        shutdown: entry!(fn() -> ()),
    }
}
