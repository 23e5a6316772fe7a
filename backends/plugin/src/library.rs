//! Loading a plugin, and checking its tables.

use crate::abi::*;
use crate::error::Refusal;
use gangway_core::Result;
use libloading::Library;
use std::error::Error as _;
use std::mem::{ManuallyDrop, offset_of};
use std::path::Path;

/// A copy of a plugin's tables at this version's sizes. No required entry is null, and each entry
/// keeps the header's promises.
#[derive(Clone, Copy)]
pub(crate) struct Plugin {
    pub(crate) root: gw_plugin,
    pub(crate) device: gw_device_table,
    pub(crate) allocator: gw_allocator_table,
    pub(crate) host_pinned: gw_host_pinned_table,
    /// All null if the plugin has no such table.
    pub(crate) graph_capture: gw_graph_capture_table,
}

/// Copies a table, given the entries that it must have and the first one that it may lack.
macro_rules! table {
    ($pointer:expr, $table:ident { $($required:ident),*; $first_optional:ident }) => {{
        let needed = offset_of!($table, $first_optional);
        let table: $table = copy_table($pointer, stringify!($table), needed)?;
        $(if table.$required.is_none() {
            let entry = concat!(stringify!($table), ".", stringify!($required));
            return Err(Refusal::NullEntry(entry));
        })*
        table
    }};
}

impl Plugin {
    /// # Safety
    ///
    /// As for [`open`](crate::open).
    pub(crate) unsafe fn load(path: &Path) -> Result<Self> {
        // With an absolute path, the loader cannot pick another file from its search path.
        let path = std::path::absolute(path).map_err(Refusal::NoFile)?;
        std::fs::metadata(&path).map_err(Refusal::NoFile)?;
        // SAFETY: the caller vouches for the initialisers.
        let library = unsafe { open_library(&path) }
            .map_err(|error| Refusal::NoLibrary(error.source().unwrap_or(&error).to_string()))?;
        // Even a library that is refused stays loaded, as its initialisers may have started
        // threads.
        let library = ManuallyDrop::new(library);
        // SAFETY: the caller vouches that a symbol of this name is the header's function.
        unsafe {
            let entry_point = library.get::<EntryPoint>(c"gangway_plugin");
            let entry_point = entry_point.map_err(|_| Refusal::NoEntryPoint)?;
            Ok(Self::from_root(entry_point(GW_ABI_VERSION))?)
        }
    }

    /// # Safety
    ///
    /// `root` came from a plugin's entry point.
    unsafe fn from_root(root: *const gw_plugin) -> Result<Self, Refusal> {
        if root.is_null() {
            return Err(Refusal::NoTable);
        }
        // SAFETY: every version's table starts with its size and version, and the rest is read only
        // if the version is ours. Each table pointer is tested for null first.
        unsafe {
            let version = (*root).abi_version;
            if version != GW_ABI_VERSION {
                return Err(Refusal::WrongVersion(version));
            }
            let root = table!(root, gw_plugin {
                count_devices, describe_device, open_device, close_device; graph_capture
            });
            let device = table!(required(root.device, "gw_plugin.device")?, gw_device_table {
                create_stream, destroy_stream, submit, create_event, destroy_event, record_event,
                wait_event, query_event, synchronize_event; load_kernel
            });
            let allocator = required(root.allocator, "gw_plugin.allocator")?;
            let allocator = table!(allocator, gw_allocator_table {
                allocate, free_memory; available_memory
            });
            let host_pinned = required(root.host_pinned, "gw_plugin.host_pinned")?;
            let host_pinned = table!(host_pinned, gw_host_pinned_table {
                allocate_host, free_host; register_host
            });
            if host_pinned.begin_host_access.is_some() != host_pinned.end_host_access.is_some() {
                return Err(Refusal::UnpairedHostAccess);
            }
            let graph_capture = if root.graph_capture.is_null() {
                gw_graph_capture_table::default()
            } else {
                table!(root.graph_capture, gw_graph_capture_table {
                    instantiate, launch_graph, destroy_graph; patch
                })
            };
            Ok(Self { root, device, allocator, host_pinned, graph_capture })
        }
    }
}

fn required<T>(table: *const T, entry: &'static str) -> Result<*const T, Refusal> {
    if table.is_null() { Err(Refusal::NullEntry(entry)) } else { Ok(table) }
}

/// Copies as much of a table as both sides know, and leaves the rest null.
///
/// # Safety
///
/// `source` points to a table of some version of `T`, which is as long as its first word says.
unsafe fn copy_table<T: Default>(
    source: *const T,
    table: &'static str,
    needed: usize,
) -> Result<T, Refusal> {
    // SAFETY: a table starts with its size.
    let size = unsafe { source.cast::<usize>().read() };
    if size < needed {
        return Err(Refusal::ShortTable { table, size, needed });
    }
    if !size.is_multiple_of(align_of::<T>()) {
        return Err(Refusal::RaggedTable { table, size });
    }
    let mut copy = T::default();
    // SAFETY: both tables have this many bytes, which are whole fields.
    unsafe { (&raw mut copy).cast::<u8>().copy_from(source.cast(), size.min(size_of::<T>())) };
    Ok(copy)
}

/// # Safety
///
/// The library's initialisers are sound to run.
unsafe fn open_library(path: &Path) -> Result<Library, libloading::Error> {
    #[cfg(unix)]
    {
        use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
        // With lazy binding, a symbol that the vendor's driver lacks would end the process when it
        // is called.
        // SAFETY: the caller vouches for the initialisers.
        unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map(Into::into)
    }
    #[cfg(not(unix))]
    // SAFETY: the caller vouches for the initialisers.
    unsafe {
        Library::new(path)
    }
}
