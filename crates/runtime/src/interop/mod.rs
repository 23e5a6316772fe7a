//! Sharing streams and memory with other libraries and processes, with no copy.

#[cfg(feature = "dlpack")]
mod dlpack;
mod loan;
mod memory;
mod sharing;
mod stream;

#[cfg(feature = "dlpack")]
pub use dlpack::{Dlpack, DlpackAbi};
pub use loan::Loan;
pub use sharing::{NamedTensor, SharedHandle, export_named, import_named};
