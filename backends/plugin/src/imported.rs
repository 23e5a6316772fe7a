//! Collecting the nodes that a plugin reads from another library's graph.

use crate::abi::*;
use gangway_core::{ImportedNode, NodeIndex, Result};
use std::ffi::{CStr, c_char};

/// A `gw_node_list`, with the nodes behind it.
#[repr(C)]
struct Collector {
    list: gw_node_list,
    nodes: Vec<ImportedNode>,
}

/// The nodes that `read` adds to the list that it is given.
pub(crate) fn collect(
    read: impl FnOnce(*mut gw_node_list) -> Result<()>,
) -> Result<Vec<ImportedNode>> {
    let list = gw_node_list { struct_size: size_of::<gw_node_list>(), add: Some(add) };
    let mut collector = Collector { list, nodes: Vec::new() };
    read((&raw mut collector).cast()).map(|()| collector.nodes)
}

/// # Safety
///
/// `list` came from [`collect`], whose call is still running, and `node` is as the header says.
unsafe extern "C" fn add(list: *mut gw_node_list, node: *const gw_imported_node) {
    // SAFETY: `list` is the first field of a `Collector`, and was made from a pointer to all of it.
    // The node's strings and arrays last until this returns.
    unsafe {
        let node = &*node;
        let params = items(node.params.cast(), node.params_size).to_vec();
        let mut added = ImportedNode::new(text(node.name), text(node.settings), params);
        added.after.extend(items(node.after, node.after_count).iter().copied().map(NodeIndex));
        (*list.cast::<Collector>()).nodes.push(added);
    }
}

/// # Safety
///
/// `start` is null or a C string.
unsafe fn text(start: *const c_char) -> String {
    // SAFETY: the contracts are the same.
    if start.is_null() { c"" } else { unsafe { CStr::from_ptr(start) } }.to_string_lossy().into()
}

/// # Safety
///
/// Unless `count` is zero, there are so many items at `start` during `'a`.
unsafe fn items<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the contracts are the same.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}
