//! HIP's names for the shared table.

use crate::sys;
use gangway_gpu::{Calls, Flags};
use std::ptr::null_mut;

pub(crate) const CALLS: Calls = gangway_gpu::calls! { sys =>
    create_stream: hipStreamCreateWithFlags(stream; sys::hipStreamNonBlocking),
    destroy_stream: hipStreamDestroy(stream),
    create_event: hipEventCreateWithFlags(event, flags),
    destroy_event: hipEventDestroy(event),
    record_event: hipEventRecord(event, stream),
    wait_event: hipStreamWaitEvent(stream, event; 0),
    query_event: hipEventQuery(event),
    synchronize_event: hipEventSynchronize(event),
    allocate: hipMalloc(start, len),
    free: hipFree(start),
    memory_info: hipMemGetInfo(free, total),
    allocate_host: hipHostMalloc(start, len, flags),
    free_host: hipHostFree(start),
    register: hipHostRegister(start, len, flags),
    unregister: hipHostUnregister(start),
    kernel_address: hipHostGetDevicePointer(mapped, start; 0),
    find_function: hipModuleGetFunction(function, module, name),
    find_variable: hipModuleGetGlobal(start, len, module, name),
    unload_module: hipModuleUnload(module),
    launch: hipModuleLaunchKernel(f, x, y, z, w, h, d, shared, stream, arguments; null_mut()),
    create_graph: hipGraphCreate(graph; 0),
    destroy_graph: hipGraphDestroy(graph),
    add_empty_node: hipGraphAddEmptyNode(node, graph, after, count),
    instantiate: hipGraphInstantiateWithFlags(executable, graph; 0),
    destroy_executable: hipGraphExecDestroy(executable),
    enable_node: hipGraphNodeSetEnabled(executable, node, is_enabled),
    launch_graph: hipGraphLaunch(executable, stream),
    begin_capture: hipStreamBeginCapture(stream; sys::hipStreamCaptureModeRelaxed),
    end_capture: hipStreamEndCapture(stream, graph),
    exchange_capture_mode: hipThreadExchangeStreamCaptureMode(mode),
};

pub(crate) const FLAGS: Flags = Flags {
    event: sys::hipEventDisableTiming,
    sleeping_event: sys::hipEventBlockingSync,
    // Without the last flag, portable memory is not coherent.
    pinned: sys::hipHostMallocPortable | sys::hipHostMallocMapped | sys::hipHostMallocCoherent,
    registered: sys::hipHostRegisterPortable | sys::hipHostRegisterMapped,
    relaxed_capture: sys::hipStreamCaptureModeRelaxed,
    // HIP accepts CUDA's flags for these two and ignores them, so neither capability is claimed.
    write_combined: 0,
    read_only: 0,
};
