//! `gangway._native`: Gangway's public API in the few shapes that the Python package needs.
//!
//! Nothing here knows a framework. The package in `python/` does, and is the only caller. So the
//! functions that take addresses have their contracts in `_native.pyi`, for that package to keep.
#![cfg(feature = "extension")]

mod device;
mod dlpack;
mod error;
mod graph;
mod job;
mod plan;
mod ranks;
mod save;
mod tensor;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::device::{Device, devices};
    #[pymodule_export]
    use crate::dlpack::import_dlpack;
    #[pymodule_export]
    use crate::graph::ImportedGraph;
    #[pymodule_export]
    use crate::job::{Job, Settings};
    #[pymodule_export]
    use crate::plan::Plan;
    #[pymodule_export]
    use crate::ranks::Communicator;
    #[pymodule_export]
    use crate::save::save;
    #[pymodule_export]
    use crate::tensor::{Tensor, adopt_host, copy, host_zeros};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
