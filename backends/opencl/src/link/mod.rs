//! Stands in for the OpenCL library at link time, and finds the real one at run time.

mod forwarders;
mod library;
mod watch;

pub(crate) use library::load;
pub(crate) use watch::{is_watching, observe, watch};
