//! Which functions the mock has, and which of them an older driver lacks.

use crate::*;

/// The functions that the mock runs, by the version of CUDA that brought them. The rest are in 11.4.
const ADDED: &[(Version, &[&str])] = &[
    (Version(11, 6), &["cuGraphNodeSetEnabled"]),
    (
        Version(11, 8),
        &["cuLaunchKernelEx", "cuOccupancyMaxActiveClusters", "cuOccupancyMaxPotentialClusterSize"],
    ),
    (
        Version(12, 0),
        &[
            "cuGraphAddKernelNode_v2",
            "cuGraphExecKernelNodeSetParams_v2",
            "cuGraphExecUpdate_v2",
            "cuGraphKernelNodeGetParams_v2",
            "cuGraphKernelNodeSetParams_v2",
            "cuKernelGetFunction",
            "cuLibraryGetKernel",
            "cuLibraryLoadData",
            "cuLibraryUnload",
        ],
    ),
    (Version(12, 1), &["cuCtxSetFlags"]),
    (Version(12, 2), &["cuMemPrefetchAsync_v2"]),
    (
        Version(12, 3),
        &["cuFuncGetName", "cuGraphAddDependencies_v2", "cuGraphGetEdges_v2", "cuKernelGetName"],
    ),
    (
        Version(12, 4),
        &[
            "cuFuncGetParamInfo",
            "cuKernelGetParamInfo",
            "cuModuleEnumerateFunctions",
            "cuModuleGetFunctionCount",
        ],
    ),
    (Version(12, 5), &["cuCtxCreate_v4"]),
    (Version(12, 8), &["cuEventElapsedTime_v2"]),
];

/// The functions that the mock runs, and can be made to fail.
pub(crate) fn implemented() -> impl Iterator<Item = &'static str> {
    let lists = [
        capture::FUNCTIONS,
        context::FUNCTIONS,
        device::FUNCTIONS,
        event::FUNCTIONS,
        function::FUNCTIONS,
        graph::executable::FUNCTIONS,
        graph::FUNCTIONS,
        graph::inspect::FUNCTIONS,
        graph::nodes::FUNCTIONS,
        graph::update::FUNCTIONS,
        launch::FUNCTIONS,
        library::FUNCTIONS,
        memory::copy::FUNCTIONS,
        memory::device::FUNCTIONS,
        memory::fill::FUNCTIONS,
        memory::host::FUNCTIONS,
        memory::managed::FUNCTIONS,
        memory::mapping::FUNCTIONS,
        memory::ordered::FUNCTIONS,
        memory::pointer::FUNCTIONS,
        memory::shareable::FUNCTIONS,
        module::FUNCTIONS,
        peer::FUNCTIONS,
        stream::FUNCTIONS,
    ];
    lists.into_iter().flatten().copied()
}

/// The functions that a driver for this version of CUDA does not have yet.
pub fn functions_after(version: Version) -> impl Iterator<Item = &'static str> {
    let later = ADDED.iter().chain(unsupported::ADDED).filter(move |(added, _)| *added > version);
    later.flat_map(|(_, names)| *names).copied()
}
