//! Faults that show when memory is in two uses at once.

use crate::Broken;
use crate::bases::Base;
use crate::graphs::of;
use crate::scattered::WritesBack;
use gangway_core::layer::Layer;
use gangway_core::{
    Access, Arg, Backend, Capability, Command, Error, ErrorKind, GraphHandle, Origin, Region,
    Result, StreamHandle,
};
use parking_lot::Mutex;

pub(crate) fn all() -> Vec<Broken> {
    let staged = || {
        WritesBack(|command| match command {
            Command::Launch(launch) => match launch.args[0] {
                Arg::Buffer { region, .. } => Some(region),
                _ => None,
            },
            _ => None,
        })
    };
    vec![
        Broken::new(
            "launch_writes_back_device_buffers",
            "shared_buffers::streams_use_untouched_bytes",
            Base::Late,
            staged,
        ),
        Broken::new(
            "launch_writes_back_host_buffers",
            "shared_buffers::host_uses_untouched_bytes",
            Base::Late,
            staged,
        ),
        Broken::new(
            "graph_writes_back_spared_bytes",
            "shared_buffers::graph_spares_bytes",
            Base::Late,
            || WritesBackSpared,
        ),
        Broken::new(
            "one_end_closes_equal_accesses",
            "shared_buffers::host_reads_overlap",
            Base::Discrete,
            Uncounted::default,
        ),
    ]
}

struct WritesBackSpared;

unsafe impl Layer for WritesBackSpared {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn launch_graph_with_untouched(
        &self,
        inner: &Backend,
        graph: GraphHandle,
        stream: StreamHandle,
        untouched: &[Region],
        origin: Origin,
    ) -> Result<()> {
        untouched.iter().try_for_each(|&it| WritesBack::stage(inner, stream, it, origin))?;
        of(inner).launch_graph(graph, stream, origin)
    }
}

/// Keeps its open accesses in a set, so the first end of two equal ones ends both.
#[derive(Default)]
struct Uncounted(Mutex<Vec<Region>>);

unsafe impl Layer for Uncounted {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn begin_host_access(
        &self,
        inner: &Backend,
        region: Region,
        access: Access,
        origin: Origin,
    ) -> Result<()> {
        self.0.lock().push(region);
        inner.host().begin_host_access(region, access, origin)
    }

    unsafe fn end_host_access(
        &self,
        inner: &Backend,
        region: Region,
        access: Access,
    ) -> Result<()> {
        inner.host().end_host_access(region, access)?;
        match self.0.lock().extract_if(.., |open| *open == region).count() {
            0 => Err(Error::new(ErrorKind::Driver, "not mapped")),
            _ => Ok(()),
        }
    }
}
