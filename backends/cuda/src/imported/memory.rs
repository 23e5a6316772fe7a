//! Copy and memset nodes. Their parameters are just the addresses that they start at.

use super::Editable;
use crate::device::Cuda;
use crate::library::Api;
use crate::sys::{
    self, CUDA_MEMSET_NODE_PARAMS, CUcontext, CUgraphNode, CopyEnd, CopyNodeParams, optional,
};
use gangway_core::{ImportedNode, Result};
use gangway_gpu::{Check, Driver, NodeEditor, Object, checked};

/// Values of `CUmemorytype`.
const HOST: u32 = 1;
const ARRAY: u32 = 3;

fn words(params: &[u8]) -> impl Iterator<Item = u64> {
    params.as_chunks().0.iter().copied().map(u64::from_ne_bytes)
}

impl CopyEnd {
    /// Moves the end's origin into its address, which is then that of the first byte copied.
    fn take_start(&mut self) -> u64 {
        let base = match self.memory_type {
            ARRAY => return 0,
            HOST => self.host,
            _ => self.device,
        };
        let [x, y, z] = std::mem::take(&mut self.origin);
        let row = z.wrapping_mul(self.height).wrapping_add(y);
        base.wrapping_add(row.wrapping_mul(self.pitch).wrapping_add(x) as u64)
    }

    fn set_start(&mut self, start: u64) {
        match self.memory_type {
            ARRAY => {}
            HOST => self.host = start,
            _ => self.device = start,
        }
    }
}

struct CopyEditor {
    node: CopyNodeParams,
    context: CUcontext,
    api: &'static Api,
}

/// # Safety
///
/// The node is a live copy node.
pub(super) unsafe fn read_copy(cuda: &Cuda, handle: CUgraphNode) -> Result<Editable> {
    let mut node = CopyNodeParams::default();
    // SAFETY: the caller vouches for the node, and the struct has the driver's layout.
    unsafe {
        optional!(cuda, cuda.api, cuGraphMemcpyNodeGetParams(handle, (&raw mut node).cast()))
    }?;
    let params = [node.to.take_start(), node.from.take_start()].map(u64::to_ne_bytes).concat();
    let CopyNodeParams { to, from, size: [len, rows, layers] } = node;
    let mut settings = format!("{len} bytes");
    if rows > 1 || layers > 1 {
        let [to, from] = [to, from].map(|end| [end.pitch, end.height]);
        settings += &format!(" in {layers} times {rows} rows, pitched {to:?} from {from:?}");
    }
    let editor = CopyEditor { node, context: cuda.context(), api: cuda.api };
    Ok((ImportedNode::new("copy", settings, params), Box::new(editor)))
}

impl NodeEditor for CopyEditor {
    unsafe fn set(
        &self,
        handle: Object,
        executable: Option<Object>,
        params: &[u8],
        check: &Check<'_>,
    ) -> Result<()> {
        let mut node = self.node;
        let ends = [&mut node.to, &mut node.from].into_iter();
        ends.zip(words(params)).for_each(|(end, start)| end.set_start(start));
        let (handle, node) = (handle.cast(), (&raw const node).cast());
        // SAFETY: the caller vouches for the node and the addresses.
        unsafe {
            match executable.map(Object::cast) {
                None => optional!(check, self.api, cuGraphMemcpyNodeSetParams(handle, node)),
                Some(it) => checked!(
                    check,
                    sys::cuGraphExecMemcpyNodeSetParams(it, handle, node, self.context)
                ),
            }
        }
    }
}

struct FillEditor {
    node: CUDA_MEMSET_NODE_PARAMS,
    context: CUcontext,
    api: &'static Api,
}

/// # Safety
///
/// The node is a live memset node.
pub(super) unsafe fn read_fill(cuda: &Cuda, handle: CUgraphNode) -> Result<Editable> {
    // SAFETY: the struct is made of integers, and the caller vouches for the node.
    let node = unsafe {
        let mut node = std::mem::zeroed();
        optional!(cuda, cuda.api, cuGraphMemsetNodeGetParams(handle, &raw mut node)).map(|()| node)
    }?;
    let CUDA_MEMSET_NODE_PARAMS { dst, pitch, value, elementSize: size, width, height } = node;
    let mut settings = format!("{width} times {size} bytes of {value:#x}");
    if height > 1 {
        settings += &format!(" in {height} rows, pitched {pitch}");
    }
    let editor = FillEditor { node, context: cuda.context(), api: cuda.api };
    Ok((ImportedNode::new("fill", settings, dst.to_ne_bytes().into()), Box::new(editor)))
}

impl NodeEditor for FillEditor {
    unsafe fn set(
        &self,
        handle: Object,
        executable: Option<Object>,
        params: &[u8],
        check: &Check<'_>,
    ) -> Result<()> {
        let dst = words(params).next().unwrap_or(self.node.dst);
        let (handle, node) = (handle.cast(), &CUDA_MEMSET_NODE_PARAMS { dst, ..self.node });
        // SAFETY: the caller vouches for the node and the address.
        unsafe {
            match executable.map(Object::cast) {
                None => optional!(check, self.api, cuGraphMemsetNodeSetParams(handle, node)),
                Some(it) => optional!(
                    check,
                    self.api,
                    cuGraphExecMemsetNodeSetParams(it, handle, node, self.context)
                ),
            }
        }
    }
}
