//! A device's description, and the agreement of its capabilities with the plugin's entries.

use crate::abi::*;
use crate::error::Refusal;
use crate::library::Plugin;
use gangway_core::kernel::Dialect;
use gangway_core::{
    ByteSize, Capabilities, Capability, DeviceClass, DeviceInfo, DeviceUuid, Error, Limits,
    Ordinal, Result,
};
use std::ffi::c_char;

const CAPABILITIES: &[(u64, Capability)] = &[
    (GW_CAP_FILL, Capability::Fill),
    (GW_CAP_KERNELS, Capability::Kernels),
    (GW_CAP_DEVICE_ADDRESSES, Capability::DeviceAddresses),
    (GW_CAP_COHERENT_HOST_MEMORY, Capability::CoherentHostMemory),
    (GW_CAP_WRITE_COMBINED, Capability::WriteCombined),
    (GW_CAP_HOST_REGISTRATION, Capability::HostRegistration),
    (GW_CAP_READ_ONLY_REGISTRATION, Capability::ReadOnlyRegistration),
    (GW_CAP_PIN_BY_REGISTRATION, Capability::PinByRegistration),
    (GW_CAP_NATIVE_GRAPHS, Capability::NativeGraphs),
    (GW_CAP_FOREIGN_CAPTURE, Capability::ForeignCapture),
    (GW_CAP_RAW_HANDLES, Capability::RawHandles),
    (GW_CAP_RAW_GRAPHS, Capability::RawGraphs),
    (GW_CAP_HOST_PARAMETERS, Capability::HostParameters),
    (GW_CAP_BLOCK_OBSERVER, Capability::BlockObserver),
    (GW_CAP_BATCHED_COPIES, Capability::BatchedCopies),
    (GW_CAP_ADOPTED_STREAMS, Capability::AdoptedStreams),
    (GW_CAP_ADOPTED_MEMORY, Capability::AdoptedMemory),
    (GW_CAP_GRAPH_EVENTS, Capability::GraphEvents),
    (GW_CAP_MODULES, Capability::Modules),
    (GW_CAP_STRUCT_ARGUMENTS, Capability::StructArguments),
    (GW_CAP_INDIRECT_BUFFERS, Capability::IndirectBuffers),
    (GW_CAP_CLUSTER_LAUNCH, Capability::ClusterLaunch),
    (GW_CAP_COOPERATIVE_LAUNCH, Capability::CooperativeLaunch),
    (GW_CAP_RESIZABLE_LAUNCHES, Capability::ResizableLaunches),
    (GW_CAP_VIRTUAL_MEMORY, Capability::VirtualMemory),
    (GW_CAP_UNTOUCHED_RANGES, Capability::UntouchedRanges),
    (GW_CAP_BLOCK_COPIES, Capability::BlockCopies),
    (GW_CAP_PITCHED_COPIES, Capability::PitchedCopies),
    (GW_CAP_STREAM_PRIORITIES, Capability::StreamPriorities),
    (GW_CAP_TIMED_EVENTS, Capability::TimedEvents),
    (GW_CAP_OVERLAPPING_HOST_READS, Capability::OverlappingHostReads),
    (GW_CAP_PEER_COPIES, Capability::PeerCopies),
    (GW_CAP_SHAREABLE_MEMORY, Capability::ShareableMemory),
    (GW_CAP_IMPORTED_GRAPHS, Capability::ImportedGraphs),
];

/// The capabilities that are older than `gw_plugin.confirmed`, and count without it.
const OLDER_THAN_CONFIRMED: u64 = GW_CAP_MODULES - 1;

/// What a plugin says of one device.
pub(crate) struct Description {
    pub(crate) info: DeviceInfo,
    pub(crate) dialect: Option<Dialect>,
    /// The plugin's tables, without the entries of capabilities that this device does not claim.
    pub(crate) plugin: Plugin,
}

impl Plugin {
    /// Describes a device whose ordinal is below the count.
    pub(crate) fn describe(&self, ordinal: Ordinal) -> Result<Description> {
        // The header states these, so they stay as they are if the defaults of `Limits` change.
        let mut raw = gw_device_info {
            struct_size: size_of::<gw_device_info>(),
            device_class: GW_CLASS_ACCELERATOR,
            dialect: GW_DIALECT_NONE,
            max_allocation: u64::MAX,
            alignment: 256,
            max_block_threads: 1024,
            max_block: [1024, 1024, 64],
            max_grid: [i32::MAX as u32, 65_535, 65_535],
            ..Default::default()
        };
        // SAFETY: the ordinal is in range, and the struct is as long as it says.
        unsafe { call!(self.root, describe_device(ordinal.0, &mut raw)) }?;
        if self.graph_capture.patch_event.is_none() {
            raw.capabilities &= !GW_CAP_GRAPH_EVENTS;
        }
        raw.capabilities &= OLDER_THAN_CONFIRMED | self.root.confirmed;
        let refuse = |refusal| Error::from(refusal).context(format_args!("device {ordinal}"));
        let info = device_info(ordinal, &raw).map_err(refuse)?;
        let plugin = self.restricted_to(info.capabilities).map_err(refuse)?;
        let dialect = match raw.dialect {
            GW_DIALECT_CUDA => Some(Dialect::Cuda),
            GW_DIALECT_HIP => Some(Dialect::Hip),
            GW_DIALECT_OPENCL => Some(Dialect::OpenCl),
            _ => None,
        };
        Ok(Description { info, dialect, plugin })
    }

    /// Checks that each claimed capability has its entries, and clears those of the others.
    fn restricted_to(mut self, claimed: Capabilities) -> Result<Self, Refusal> {
        for capability in claimed.iter() {
            if let Some(needed) = capability.prerequisite().filter(|&it| !claimed.contains(it)) {
                return Err(Refusal::ClaimWithoutCapability(capability, needed));
            }
        }
        macro_rules! needs {
            ($($capability:ident: $($table:ident.$entry:ident),*;)*) => {$($(
                if !claimed.contains(Capability::$capability) {
                    self.$table.$entry = None;
                } else if self.$table.$entry.is_none() {
                    let entry = concat!("gw_", stringify!($table), "_table.", stringify!($entry));
                    return Err(Refusal::ClaimWithoutEntry(Capability::$capability, entry));
                }
            )*)*};
        }
        needs! {
            Kernels: device.load_kernel;
            DeviceAddresses: allocator.device_address, host_pinned.kernel_address;
            HostRegistration: host_pinned.register_host, host_pinned.unregister_host;
            NativeGraphs: graph_capture.instantiate;
            ForeignCapture: graph_capture.begin_foreign, graph_capture.end_foreign,
                graph_capture.release_foreign;
            RawHandles: device.raw_stream, allocator.raw_memory;
            RawGraphs: graph_capture.raw_graph, graph_capture.raw_executable;
            BlockObserver: allocator.observe_block;
            AdoptedStreams: device.adopt_stream, device.disown_stream;
            AdoptedMemory: allocator.adopt_memory, allocator.disown_memory;
            GraphEvents: graph_capture.patch_event;
            Modules: device.load_module, device.unload_module, device.load_module_kernel;
            VirtualMemory: allocator.reserve, allocator.commit, allocator.decommit,
                allocator.unreserve;
            StreamPriorities: device.create_stream_with_priority;
            TimedEvents: device.create_timed_event, device.elapsed;
            PeerCopies: device.enable_peer_access, device.wait_peer_event, device.copy_from_peer;
            ShareableMemory: allocator.allocate_shareable, allocator.export_memory,
                allocator.import_memory, allocator.release_shared;
            ImportedGraphs: graph_capture.read_graph, graph_capture.copy_graph;
        }
        // Other launches use this entry too, so it stays whatever is claimed.
        if claimed.contains(Capability::CooperativeLaunch) && self.device.check_config.is_none() {
            let entry = "gw_device_table.check_config";
            return Err(Refusal::ClaimWithoutEntry(Capability::CooperativeLaunch, entry));
        }
        if !claimed.contains(Capability::DeviceAddresses) {
            self.device.module_variable = None;
        }
        Ok(self)
    }
}

fn device_info(ordinal: Ordinal, raw: &gw_device_info) -> Result<DeviceInfo, Refusal> {
    if raw.alignment < 8 || !raw.alignment.is_power_of_two() {
        return Err(Refusal::BadAlignment(raw.alignment));
    }
    if raw.total_memory == 0 {
        return Err(Refusal::NoMemory);
    }
    let class = match raw.device_class {
        GW_CLASS_GPU => DeviceClass::Gpu,
        GW_CLASS_CPU => DeviceClass::Cpu,
        GW_CLASS_SIMULATOR => DeviceClass::Simulator,
        _ => DeviceClass::Accelerator,
    };
    let total_memory = byte_size(raw.total_memory);
    let mut info = DeviceInfo::new("plugin", text(&raw.name), class, total_memory);
    info.ordinal = ordinal;
    info.uuid = DeviceUuid::new(raw.uuid);
    let address = Some(text(&raw.pci_address)).filter(|address| !address.is_empty());
    let parse = |address: String| address.parse().map_err(|_| Refusal::BadPciAddress(address));
    info.pci_address = address.map(parse).transpose()?;
    let claimed = CAPABILITIES.iter().filter(|(bit, _)| raw.capabilities & bit != 0);
    info.capabilities = claimed.map(|&(_, capability)| capability).collect();
    info.limits.max_allocation = byte_size(raw.max_allocation);
    info.limits.alignment = byte_size(raw.alignment);
    info.limits.max_block_threads = raw.max_block_threads;
    info.limits.max_block = raw.max_block;
    info.limits.max_grid = raw.max_grid;
    info.limits.max_dynamic_shared = byte_size(raw.max_dynamic_shared);
    info.limits.max_patches_per_graph = Some(raw.max_patches_per_graph).filter(|&most| most != 0);
    override_defaults(&mut info.limits, raw);
    let Limits { page_size, alignment, .. } = info.limits;
    let is_page = page_size.get().is_power_of_two() && page_size >= alignment;
    let has_pages =
        info.supports(Capability::VirtualMemory) || info.supports(Capability::ShareableMemory);
    if has_pages && !is_page {
        return Err(Refusal::BadPageSize(page_size.get()));
    }
    Ok(info)
}

/// A field's text, which ends at its first NUL or with the field.
fn text(field: &[c_char]) -> String {
    let letters = field.iter().take_while(|&&letter| letter != 0);
    let bytes: Vec<u8> = letters.map(|letter| letter.to_ne_bytes()[0]).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Of the figures that arrive as zero, takes those that the plugin has set.
fn override_defaults(limits: &mut Limits, raw: &gw_device_info) {
    fn set<T: Default + PartialEq>(limit: &mut T, given: T) {
        if given != T::default() {
            *limit = given;
        }
    }
    set(&mut limits.max_graph_width, raw.max_graph_width.min(16));
    set(&mut limits.min_readers_to_copy, raw.min_readers_to_copy);
    set(&mut limits.copied_bytes_per_reader, byte_size(raw.copied_bytes_per_reader));
    set(&mut limits.min_batched_copies, raw.min_batched_copies);
    set(&mut limits.max_batched_copy, byte_size(raw.max_batched_copy));
    set(&mut limits.max_cluster_blocks, raw.max_cluster_blocks);
    set(&mut limits.max_param_bytes, byte_size(raw.max_param_bytes));
    set(&mut limits.page_size, byte_size(raw.page_size));
}

pub(crate) fn byte_size(bytes: u64) -> ByteSize {
    bytes.try_into().map_or(ByteSize::MAX, ByteSize::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_capability_has_the_bit_of_its_name() {
        for &capability in Capability::ALL {
            let name = format!("GW_CAP_{}", capability.name().to_uppercase());
            let (bit, _) = CAPABILITIES.iter().find(|row| row.1 == capability).expect(&name);
            assert!(CONSTANTS.contains(&(&name, *bit)), "{name} is not {bit:#x}");
        }
    }
}
