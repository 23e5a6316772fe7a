//! Graph nodes, as CUDA lays them out.

use crate::device::Cuda;
use crate::launch::attributes;
use crate::sys::{
    self, CUDA_KERNEL_NODE_PARAMS_v1, CUDA_MEMCPY3D, CUgraph, CUgraphExec, CUgraphNode,
    CUmemorytype,
};
use gangway_core::{Error, Result};
use gangway_gpu::{Driver, KernelCall, Object, Operation, Status, Transfer, checked};
use std::ptr::{null, null_mut};

/// # Safety
///
/// That of [`Driver::add_node`].
pub(crate) unsafe fn add_node(
    cuda: &Cuda,
    graph: CUgraph,
    after: &[Object],
    operation: &Operation<'_>,
) -> Result<Object> {
    let mut added = null_mut();
    let (node, count) = (&raw mut added, after.len());
    let after = if after.is_empty() { null() } else { after.as_ptr().cast() };
    // SAFETY: the caller vouches for the objects and addresses, and the driver copies the rest.
    unsafe {
        match operation {
            Operation::Kernel(call) => {
                checked!(
                    cuda,
                    sys::cuGraphAddKernelNode(node, graph, after, count, &kernel(call))
                )?;
                // An update of the node's parameters leaves these as they are.
                attributes(call).try_for_each(|it| {
                    checked!(cuda, sys::cuGraphKernelNodeSetAttribute(*node, it.id, &it.value))
                })
            }
            Operation::Copy(transfer) => {
                let (copy, context) = (&copy(transfer), cuda.context());
                checked!(cuda, sys::cuGraphAddMemcpyNode(node, graph, after, count, copy, context))
            }
            Operation::Child(child) => {
                checked!(
                    cuda,
                    sys::cuGraphAddChildGraphNode(node, graph, after, count, child.cast())
                )
            }
            Operation::RecordEvent(event) => {
                let event = event.cast();
                checked!(cuda, sys::cuGraphAddEventRecordNode(node, graph, after, count, event))
            }
        }
    }?;
    Ok(added.cast())
}

/// # Safety
///
/// That of [`Driver::add_programmatic_edge`].
pub(crate) unsafe fn add_programmatic_edge(
    cuda: &Cuda,
    graph: CUgraph,
    from: CUgraphNode,
    to: CUgraphNode,
) -> Result<()> {
    let add = cuda.api.optional.cuGraphAddDependencies_v2;
    let add = add.ok_or_else(|| Error::unsupported("programmatic edges on this driver"))?;
    // SAFETY: the caller vouches for the nodes, and each list has one item.
    let status = unsafe { add(graph, &from, &to, &sys::PROGRAMMATIC_EDGE, 1) };
    cuda.check("cuGraphAddDependencies_v2", Status(status))
}

/// # Safety
///
/// That of [`Driver::update_node`].
pub(crate) unsafe fn update_node(
    cuda: &Cuda,
    executable: CUgraphExec,
    node: CUgraphNode,
    operation: &Operation<'_>,
) -> Result<()> {
    // SAFETY: the caller vouches for the objects and addresses, and the driver copies the rest.
    unsafe {
        match operation {
            Operation::Kernel(call) => {
                checked!(cuda, sys::cuGraphExecKernelNodeSetParams(executable, node, &kernel(call)))
            }
            Operation::Copy(transfer) => {
                let (copy, context) = (&copy(transfer), cuda.context());
                checked!(cuda, sys::cuGraphExecMemcpyNodeSetParams(executable, node, copy, context))
            }
            Operation::Child(child) => {
                checked!(
                    cuda,
                    sys::cuGraphExecChildGraphNodeSetParams(executable, node, child.cast())
                )
            }
            Operation::RecordEvent(event) => {
                let event = event.cast();
                checked!(cuda, sys::cuGraphExecEventRecordNodeSetEvent(executable, node, event))
            }
        }
    }
}

fn kernel(call: &KernelCall<'_>) -> CUDA_KERNEL_NODE_PARAMS_v1 {
    CUDA_KERNEL_NODE_PARAMS_v1 {
        func: call.function.cast(),
        gridDimX: call.grid[0],
        gridDimY: call.grid[1],
        gridDimZ: call.grid[2],
        blockDimX: call.block[0],
        blockDimY: call.block[1],
        blockDimZ: call.block[2],
        sharedMemBytes: call.shared,
        kernelParams: call.arguments.as_ptr().cast_mut(),
        extra: null_mut(),
    }
}

/// A copy node is always three-dimensional. This one has a single row.
fn copy(transfer: &Transfer) -> CUDA_MEMCPY3D {
    CUDA_MEMCPY3D {
        srcMemoryType: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
        srcDevice: transfer.from as u64,
        dstMemoryType: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
        dstDevice: transfer.to as u64,
        WidthInBytes: transfer.len,
        Height: 1,
        Depth: 1,
        srcXInBytes: 0,
        srcY: 0,
        srcZ: 0,
        srcLOD: 0,
        srcHost: null(),
        srcArray: null_mut(),
        srcPitch: 0,
        srcHeight: 0,
        dstXInBytes: 0,
        dstY: 0,
        dstZ: 0,
        dstLOD: 0,
        dstHost: null_mut(),
        dstArray: null_mut(),
        dstPitch: 0,
        dstHeight: 0,
        reserved0: null_mut(),
        reserved1: null_mut(),
    }
}
