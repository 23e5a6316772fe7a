//! CUDA's names for the shared table.

use crate::sys::{self, CUevent_flags, CUstream_flags, CUstreamCaptureMode};
use gangway_gpu::{Calls, Flags};

pub(crate) const NON_BLOCKING: u32 = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
const RELAXED: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

pub(crate) const CALLS: Calls = gangway_gpu::calls! { sys =>
    create_stream: cuStreamCreate(stream; NON_BLOCKING),
    destroy_stream: cuStreamDestroy_v2(stream),
    create_event: cuEventCreate(event, flags),
    destroy_event: cuEventDestroy_v2(event),
    record_event: cuEventRecord(event, stream),
    wait_event: cuStreamWaitEvent(stream, event; 0),
    query_event: cuEventQuery(event),
    synchronize_event: cuEventSynchronize(event),
    allocate: cuMemAlloc_v2(start, len),
    free: cuMemFree_v2(start),
    memory_info: cuMemGetInfo_v2(free, total),
    allocate_host: cuMemHostAlloc(start, len, flags),
    free_host: cuMemFreeHost(start),
    register: cuMemHostRegister_v2(start, len, flags),
    unregister: cuMemHostUnregister(start),
    kernel_address: cuMemHostGetDevicePointer_v2(mapped, start; 0),
    find_function: cuModuleGetFunction(function, module, name),
    find_variable: cuModuleGetGlobal_v2(start, len, module, name),
    unload_module: cuModuleUnload(module),
    launch: cuLaunchKernel(f, x, y, z, w, h, d, shared, stream, arguments; std::ptr::null_mut()),
    create_graph: cuGraphCreate(graph; 0),
    destroy_graph: cuGraphDestroy(graph),
    add_empty_node: cuGraphAddEmptyNode(node, graph, after, count),
    instantiate: cuGraphInstantiateWithFlags(executable, graph; 0),
    destroy_executable: cuGraphExecDestroy(executable),
    enable_node: cuGraphNodeSetEnabled(executable, node, is_enabled),
    launch_graph: cuGraphLaunch(executable, stream),
    begin_capture: cuStreamBeginCapture_v2(stream; RELAXED),
    end_capture: cuStreamEndCapture(stream, graph),
    exchange_capture_mode: cuThreadExchangeStreamCaptureMode(mode),
};

pub(crate) const FLAGS: Flags = Flags {
    event: CUevent_flags::CU_EVENT_DISABLE_TIMING as u32,
    sleeping_event: CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32,
    pinned: sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP,
    write_combined: sys::CU_MEMHOSTALLOC_WRITECOMBINED,
    registered: sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP,
    read_only: sys::CU_MEMHOSTREGISTER_READ_ONLY,
    relaxed_capture: RELAXED as u32,
};
