//! Native graphs.

use crate::abi::*;
use crate::command::{Lowered, lower_untouched, pointers, require};
use crate::device::PluginDevice;
use crate::imported::collect;
use gangway_core::{
    Capability, ForeignHandle, GraphCapture, GraphHandle, ImportedNode, Node, NodeIndex, Origin,
    RawHandle, Recording, Region, Result, StreamHandle, Work,
};
use std::ptr::null_mut;

fn link_node((node, lowered): (&Node<'_>, &mut Lowered)) -> gw_node {
    gw_node {
        struct_size: size_of::<gw_node>(),
        command: lowered.link(),
        // A `NodeIndex` is a transparent `u32`.
        after: node.after.as_ptr().cast(),
        after_count: node.after.len(),
        origin: node.origin.into(),
        flags: if node.is_resizable { GW_NODE_RESIZABLE } else { 0 },
    }
}

// SAFETY: `gw_graph_capture_table` asks the same promises of the plugin.
unsafe impl GraphCapture for PluginDevice {
    unsafe fn instantiate(&self, recording: &Recording<'_>) -> Result<GraphHandle> {
        if recording.nodes.iter().any(|node| node.is_resizable) {
            require(&self.info, Capability::ResizableLaunches)?;
        }
        // SAFETY: the caller vouches for the kernels.
        let lower = |node: &Node<'_>| unsafe { Lowered::new(&node.work, &self.info) };
        let lowered = recording.nodes.iter().map(lower);
        let mut lowered = lowered.collect::<Result<Vec<_>>>()?;
        let nodes: Vec<_> = recording.nodes.iter().zip(&mut lowered).map(link_node).collect();
        let nodes: Vec<_> = pointers(&nodes).collect();
        let recording = gw_recording {
            struct_size: size_of::<gw_recording>(),
            nodes: nodes.as_ptr(),
            node_count: nodes.len(),
        };
        let mut graph = null_mut();
        // SAFETY: the caller vouches for the nodes, and every array outlives the call.
        unsafe { call!(self.plugin.graph_capture, instantiate(self.raw, &recording, &mut graph)) }?;
        Ok(GraphHandle::from_ptr(graph))
    }

    unsafe fn launch_graph(
        &self,
        graph: GraphHandle,
        stream: StreamHandle,
        origin: Origin,
    ) -> Result<()> {
        let (graph, stream) = (graph.as_ptr(), stream.as_ptr());
        // SAFETY: both are the plugin's, and the caller vouches for the nodes' memory.
        unsafe {
            call!(self.plugin.graph_capture, launch_graph(self.raw, graph, stream, &origin.into()))
        }
    }

    unsafe fn patch(&self, graph: GraphHandle, node: NodeIndex, work: &Work<'_>) -> Result<()> {
        if let Work::RecordEvent(event) = work {
            let (graph, event) = (graph.as_ptr(), event.as_ptr());
            // SAFETY: the caller vouches for the node and both of its events.
            return unsafe {
                call!(self.plugin.graph_capture, patch_event(self.raw, graph, node.0, event))
            };
        }
        // SAFETY: the caller vouches for the kernel.
        let mut lowered = unsafe { Lowered::new(work, &self.info) }?;
        let (graph, command) = (graph.as_ptr(), lowered.link());
        // SAFETY: the caller vouches for the change, and the command's arrays outlive the call.
        unsafe { call!(self.plugin.graph_capture, patch(self.raw, graph, node.0, command)) }
    }

    unsafe fn destroy_graph(&self, graph: GraphHandle) -> Result<()> {
        // SAFETY: the graph is the plugin's, and its launches have finished.
        unsafe { call!(self.plugin.graph_capture, destroy_graph(self.raw, graph.as_ptr())) }
    }

    unsafe fn begin_foreign(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the stream is the plugin's, and serves only this capture.
        unsafe { call!(self.plugin.graph_capture, begin_foreign(self.raw, stream.as_ptr())) }
    }

    unsafe fn end_foreign(&self, stream: StreamHandle) -> Result<ForeignHandle> {
        let (stream, mut foreign) = (stream.as_ptr(), null_mut());
        // SAFETY: this thread began a capture of the stream.
        unsafe { call!(self.plugin.graph_capture, end_foreign(self.raw, stream, &mut foreign)) }?;
        Ok(ForeignHandle::from_ptr(foreign))
    }

    unsafe fn release_foreign(&self, foreign: ForeignHandle) -> Result<()> {
        // SAFETY: the handle came from `end_foreign`.
        unsafe { call!(self.plugin.graph_capture, release_foreign(self.raw, foreign.as_ptr())) }
    }

    unsafe fn raw_graph(&self, graph: GraphHandle) -> Result<RawHandle> {
        let (graph, mut raw) = (graph.as_ptr(), null_mut());
        // SAFETY: the graph is the plugin's.
        unsafe { call!(self.plugin.graph_capture, raw_graph(self.raw, graph, &mut raw)) }?;
        Ok(RawHandle::new(raw))
    }

    unsafe fn raw_executable(&self, graph: GraphHandle) -> Result<RawHandle> {
        let (graph, mut raw) = (graph.as_ptr(), null_mut());
        // SAFETY: the graph is the plugin's.
        unsafe { call!(self.plugin.graph_capture, raw_executable(self.raw, graph, &mut raw)) }?;
        Ok(RawHandle::new(raw))
    }

    unsafe fn launch_graph_with_untouched(
        &self,
        graph: GraphHandle,
        stream: StreamHandle,
        untouched: &[Region],
        origin: Origin,
    ) -> Result<()> {
        let untouched = lower_untouched(untouched, &self.info)?;
        if self.plugin.graph_capture.launch_graph_with_untouched.is_none() {
            // SAFETY: a device that claims the capability and has no such entry needs no list.
            return unsafe { self.launch_graph(graph, stream, origin) };
        }
        let (graph, stream, origin) = (graph.as_ptr(), stream.as_ptr(), &origin.into());
        let (list, count) = (untouched.as_ptr(), untouched.len());
        // SAFETY: the contract is the same, and the list outlives the call.
        unsafe {
            call!(
                self.plugin.graph_capture,
                launch_graph_with_untouched(self.raw, graph, stream, list, count, origin)
            )
        }
    }

    unsafe fn read_graph(&self, raw: RawHandle) -> Result<Vec<ImportedNode>> {
        // SAFETY: the caller vouches for the graph, and the list outlives the call.
        collect(|nodes| unsafe {
            call!(self.plugin.graph_capture, read_graph(self.raw, raw.as_ptr(), nodes))
        })
    }

    unsafe fn copy_graph(&self, raw: RawHandle) -> Result<ForeignHandle> {
        let (raw, mut foreign) = (raw.as_ptr(), null_mut());
        // SAFETY: the caller vouches for the graph.
        unsafe { call!(self.plugin.graph_capture, copy_graph(self.raw, raw, &mut foreign)) }?;
        Ok(ForeignHandle::from_ptr(foreign))
    }
}
