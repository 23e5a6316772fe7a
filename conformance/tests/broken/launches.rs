//! Faults in structs, tables, clusters, cooperative and resizable launches, and kernels' edges.

use crate::Broken;
use crate::bases::Base;
use crate::commands::VagueErrors;
use crate::graphs::{EditNodes, LateLaunch, Patch, of};
use crate::late::{kept, kept_work};
use gangway_core::kernel::LaunchConfig;
use gangway_core::layer::Layer;
use gangway_core::{
    Backend, Capability, Command, DeviceInfo, Error, ErrorKind, GraphHandle, KernelHandle, Launch,
    Node, NodeIndex, Origin, Recording, Result, StreamHandle, Work,
};
use parking_lot::Mutex;

pub(crate) fn all() -> Vec<Broken> {
    [arguments(), attributes(), resizing(), edges()].into_iter().flatten().collect()
}

fn launch_of<'a>(work: &Work<'a>) -> Option<Launch<'a>> {
    if let Work::Command(Command::Launch(launch)) = work { Some(*launch) } else { None }
}

fn edit_struct_bytes(launch: &mut Launch<'static>, edit: fn(&mut [u8])) {
    launch.extras = launch.extras.map(|extras| {
        let edited = Box::leak(Box::new(extras.clone()));
        edit(&mut edited.struct_bytes);
        &*edited
    });
}

fn arguments() -> Vec<Broken> {
    let sim = Base::Discrete;
    vec![
        Broken::new("nodes_keep_only_a_structs_fields", "graph_capture::patch_struct", sim, || {
            EditLaunches::in_graphs(|it| edit_struct_bytes(it, |bytes| bytes.fill(0)))
        }),
        Broken::new(
            "structs_are_cut_at_1_kib",
            "kernel_arguments::struct_at_the_limit",
            sim,
            || {
                EditLaunches::everywhere(|it| {
                    edit_struct_bytes(it, |bytes| {
                        bytes.iter_mut().skip(1024).for_each(|byte| *byte = 0)
                    })
                })
            },
        ),
        Broken::new("patch_skips_launches_with_lists", "kernel_arguments::also_uses", sim, || {
            Patch(|node, work| {
                let extras = launch_of(work).and_then(|launch| launch.extras);
                extras.is_none_or(|extras| extras.list_lens.is_empty()).then_some(node)
            })
        }),
    ]
}

fn attributes() -> Vec<Broken> {
    let (sim, too_large) = (Base::Discrete, "launch_attributes::cooperative_grid_too_large");
    vec![
        Broken::new("clusters_have_one_dimension", "launch_attributes::clusters", sim, || {
            EditLaunches::everywhere(|it| {
                it.config.cluster = it.config.cluster.map(|[x, ..]| [x, 1, 1])
            })
        }),
        Broken::new("nodes_lose_their_clusters", "launch_attributes::cluster_nodes", sim, || {
            EditLaunches::in_graphs(|launch| launch.config.cluster = None)
        }),
        Broken::new("any_cooperative_grid_is_allowed", too_large, Base::Cooperative, || AnyConfig),
        Broken::new("too_large_a_grid_is_a_driver_error", too_large, Base::Cooperative, || {
            VagueErrors
        }),
    ]
}

fn resizing() -> Vec<Broken> {
    let (sim, grid) = (Base::Discrete, "graph_capture::patch_grid");
    vec![
        Broken::new("patch_keeps_the_first_grid", grid, sim, || {
            let first = Mutex::new(None);
            EditLaunches::in_graphs(move |it| {
                it.config.grid = *first.lock().get_or_insert(it.config.grid)
            })
        }),
        Broken::new("an_empty_grid_runs_one_block", grid, sim, || {
            EditLaunches::in_graphs(|it| it.config.grid = it.config.grid.map(|size| size.max(1)))
        }),
        Broken::new("patch_resizes_a_queued_launch", grid, sim, LateLaunch::default),
        Broken::new(
            "patch_keeps_the_first_shared_size",
            "graph_capture::patch_shared_size",
            sim,
            || {
                let first = Mutex::new(None);
                EditLaunches::in_graphs(move |it| {
                    it.config.shared = *first.lock().get_or_insert(it.config.shared)
                })
            },
        ),
        Broken::new(
            "empty_nodes_lose_their_edges",
            "graph_capture::empty_node_keeps_order",
            Base::Late,
            || {
                EditNodes(|node| {
                    if launch_of(&node.work).is_some_and(|launch| launch.config.is_empty()) {
                        node.after = &[];
                    }
                })
            },
        ),
    ]
}

fn edges() -> Vec<Broken> {
    fn is_launch(node: &Node<'_>) -> bool {
        launch_of(&node.work).is_some()
    }
    vec![
        Broken::new(
            "kernels_start_early",
            "graph_capture::kernel_follows_a_slow_kernel",
            Base::Late,
            || EditNodes(|node| node.after = if is_launch(node) { &[] } else { node.after }),
        ),
        Broken::new(
            "kernels_wait_for_one_kernel",
            "graph_capture::kernel_follows_many_kernels",
            Base::Late,
            || {
                EditNodes(|node| {
                    if is_launch(node) {
                        node.after = node.after.get(..1).unwrap_or_default();
                    }
                })
            },
        ),
        Broken::new(
            "copies_start_early",
            "graph_capture::copy_follows_a_kernel",
            Base::Late,
            || EditNodes(|node| node.after = if is_launch(node) { node.after } else { &[] }),
        ),
        Broken::new(
            "events_come_early_after_kernels",
            "graph_capture::event_node_follows_a_kernel",
            Base::Late,
            || EditNodes(|node| node.after = if is_launch(node) { node.after } else { &[] }),
        ),
    ]
}

/// Changes each launch on its way to the device.
struct EditLaunches<F> {
    edit: F,
    spares_eager_launches: bool,
}

impl<F: Fn(&mut Launch<'static>)> EditLaunches<F> {
    fn in_graphs(edit: F) -> Self {
        Self { edit, spares_eager_launches: true }
    }

    fn everywhere(edit: F) -> Self {
        Self { edit, spares_eager_launches: false }
    }

    fn edited(&self, work: &Work<'_>) -> Work<'static> {
        let mut work = kept_work(work);
        if let Work::Command(Command::Launch(launch)) = &mut work {
            (self.edit)(launch);
        }
        work
    }
}

unsafe impl<F: Fn(&mut Launch<'static>) + Send + Sync + 'static> Layer for EditLaunches<F> {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        let mut command = kept(command);
        if let (Command::Launch(launch), false) = (&mut command, self.spares_eager_launches) {
            (self.edit)(launch);
        }
        inner.device().submit(stream, &command, origin)
    }

    unsafe fn instantiate(
        &self,
        inner: &Backend,
        recording: &Recording<'_>,
    ) -> Result<GraphHandle> {
        let mut nodes = recording.nodes.to_vec();
        nodes.iter_mut().for_each(|node| node.work = self.edited(&node.work));
        of(inner).instantiate(&Recording::new(&nodes))
    }

    unsafe fn patch(
        &self,
        inner: &Backend,
        graph: GraphHandle,
        node: NodeIndex,
        work: &Work<'_>,
    ) -> Result<()> {
        of(inner).patch(graph, node, &self.edited(work))
    }
}

/// A device that holds 64 blocks at once. It serves for cases that ask and launch nothing.
pub(crate) struct Cooperative;

unsafe impl Layer for Cooperative {
    fn describe(&self, info: &mut DeviceInfo) {
        info.capabilities = info.capabilities.with(Capability::CooperativeLaunch);
    }

    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn check_config(
        &self,
        _: &Backend,
        _: KernelHandle,
        config: LaunchConfig,
    ) -> Result<()> {
        let blocks = config.grid.into_iter().fold(1, u32::saturating_mul);
        if config.is_cooperative && blocks > 64 {
            return Err(Error::new(ErrorKind::LimitExceeded, "over 64 blocks"));
        }
        Ok(())
    }
}

struct AnyConfig;

unsafe impl Layer for AnyConfig {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn check_config(&self, _: &Backend, _: KernelHandle, _: LaunchConfig) -> Result<()> {
        Ok(())
    }
}
