//! A kernel node's parameters, in either of the forms that a launch takes them in.

use super::Editable;
use crate::device::Cuda;
use crate::library::Api;
use crate::sys::{self, AttributeValue, CUgraphNode, KernelNodeParams, optional};
use gangway_core::{Error, ImportedNode, Result};
use gangway_gpu::{Check, Driver, NodeEditor, Object, Status};
use std::ffi::{CStr, c_void};
use std::ptr::{null_mut, without_provenance_mut};

/// The keys of a launch's `extra` list.
const END: usize = 0;
const BUFFER: usize = 1;
const BUFFER_SIZE: usize = 2;

struct Editor {
    node: KernelNodeParams,
    /// Where each argument lies among the parameters. `None` if they are passed as one buffer.
    offsets: Option<Vec<usize>>,
    api: &'static Api,
}

/// # Safety
///
/// The node is a live kernel node.
pub(super) unsafe fn read(cuda: &Cuda, handle: CUgraphNode) -> Result<Editable> {
    // SAFETY: the struct is made of integers and pointers, and the call fills it. What it then
    // points to is the driver's, and lasts until the node is changed.
    unsafe {
        let mut node: KernelNodeParams = std::mem::zeroed();
        optional!(cuda, cuda.api, cuGraphKernelNodeGetParams_v2(handle, &raw mut node))?;
        let name = format!("kernel `{}`", name(cuda, &node)?);
        let (params, offsets) = match node.arguments.is_null() && !node.extra.is_null() {
            true => buffer(node.extra).map(|params| (params, None)),
            false => arguments(cuda, &node).map(|(params, offsets)| (params, Some(offsets))),
        }
        .map_err(|error| error.context(&name))?;
        let KernelNodeParams { function, kernel, grid, block, shared, .. } = node;
        let function = if function.is_null() { kernel } else { function.cast() };
        let attribute = |id| {
            let mut value = AttributeValue::default();
            optional!(cuda, cuda.api, cuGraphKernelNodeGetAttribute(handle, id, &raw mut value))
                .map(|()| value.0)
        };
        let mut settings =
            format!("function {function:p}, grid {grid:?}, block {block:?}, {shared} shared bytes");
        if cuda.has_clusters {
            let blocks = attribute(sys::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)?;
            settings += &format!(", cluster {:?}", &blocks[..3]);
        }
        if attribute(sys::CU_LAUNCH_ATTRIBUTE_COOPERATIVE)?[0] != 0 {
            settings += ", cooperative";
        }
        Ok((
            ImportedNode::new(name, settings, params),
            Box::new(Editor { node, offsets, api: cuda.api }),
        ))
    }
}

/// # Safety
///
/// The driver filled `node`.
unsafe fn name(cuda: &Cuda, node: &KernelNodeParams) -> Result<String> {
    let mut name = c"".as_ptr();
    // SAFETY: the node names a live `CUfunction` or else a `CUkernel`, which owns its name.
    unsafe {
        match node.function.is_null() {
            true => optional!(cuda, cuda.api, cuKernelGetName(&raw mut name, node.kernel)),
            false => optional!(cuda, cuda.api, cuFuncGetName(&raw mut name, node.function)),
        }?;
        Ok(CStr::from_ptr(name).to_string_lossy().into_owned())
    }
}

/// The arguments' bytes, laid out as the kernel has them, and the offset of each.
///
/// # Safety
///
/// The driver filled `node`, which has a pointer to each argument.
unsafe fn arguments(cuda: &Cuda, node: &KernelNodeParams) -> Result<(Vec<u8>, Vec<usize>)> {
    let api = &cuda.api.optional;
    let (mut params, mut offsets) = (Vec::new(), Vec::new());
    loop {
        let (index, mut offset, mut size) = (offsets.len(), 0, 0);
        let (at, len) = (&raw mut offset, &raw mut size);
        // SAFETY: the node's function or kernel is alive, and the call writes two sizes.
        let status = unsafe {
            match node.function.is_null() {
                true => api.cuKernelGetParamInfo.map(|get| get(node.kernel, index, at, len)),
                false => api.cuFuncGetParamInfo.map(|get| get(node.function, index, at, len)),
            }
        };
        match status.map(Status) {
            // Nothing else tells how many there are.
            Some(Status::INVALID_VALUE) => return Ok((params, offsets)),
            Some(status) if status != Status::NOT_SUPPORTED && !node.arguments.is_null() => {
                cuda.check("cuFuncGetParamInfo", status)?;
            }
            _ => return Err(Error::unsupported("reading its parameters")),
        }
        params.resize(params.len().max(offset + size), 0);
        // SAFETY: there is a pointer for each of the kernel's parameters, to so many bytes.
        let value =
            unsafe { std::slice::from_raw_parts(node.arguments.add(index).read().cast(), size) };
        params[offset..][..size].copy_from_slice(value);
        offsets.push(offset);
    }
}

/// # Safety
///
/// `extra` is a launch's list of keys and values.
unsafe fn buffer(mut extra: *mut *mut c_void) -> Result<Vec<u8>> {
    let (mut start, mut len) = (null_mut::<u8>(), 0);
    // SAFETY: a value follows each key but the last, and the size is that of the buffer.
    unsafe {
        loop {
            match extra.read().addr() {
                END if start.is_null() => return Ok(Vec::new()),
                END => return Ok(std::slice::from_raw_parts(start, len).to_vec()),
                BUFFER => start = extra.add(1).read().cast::<u8>(),
                BUFFER_SIZE => len = extra.add(1).read().cast::<usize>().read(),
                key => return Err(Error::unsupported(format_args!("the launch option {key}"))),
            }
            extra = extra.add(2);
        }
    }
}

impl NodeEditor for Editor {
    /// Launch attributes are not among a node's parameters, so they stay as they are.
    unsafe fn set(
        &self,
        handle: Object,
        executable: Option<Object>,
        params: &[u8],
        check: &Check<'_>,
    ) -> Result<()> {
        let (start, mut len) = (params.as_ptr().cast_mut().cast::<c_void>(), params.len());
        let key = without_provenance_mut;
        let mut extra = [key(BUFFER), start, key(BUFFER_SIZE), (&raw mut len).cast(), key(END)];
        let offsets = self.offsets.iter().flatten();
        let mut pointers = Vec::from_iter(offsets.map(|&offset| start.wrapping_byte_add(offset)));
        let node = match self.offsets {
            Some(_) => KernelNodeParams {
                arguments: pointers.as_mut_ptr(),
                extra: null_mut(),
                ..self.node
            },
            None => {
                KernelNodeParams { arguments: null_mut(), extra: extra.as_mut_ptr(), ..self.node }
            }
        };
        let handle = handle.cast();
        // SAFETY: the caller vouches for the node and the parameters, which the driver only copies.
        unsafe {
            match executable.map(Object::cast) {
                None => optional!(check, self.api, cuGraphKernelNodeSetParams_v2(handle, &node)),
                Some(it) => {
                    optional!(check, self.api, cuGraphExecKernelNodeSetParams_v2(it, handle, &node))
                }
            }
        }
    }
}
