//! An open device, with its streams and events.

use crate::abi::*;
use crate::command::{Lowered, bare_launch};
use crate::driver::DriverUse;
use crate::info::Description;
use crate::kernel::{self, Kernel};
use crate::library::Plugin;
use crate::module;
use gangway_core::kernel::{Dialect, KernelSpec, LaunchConfig, ModuleSpec};
use gangway_core::{
    Capability, Command, Device, DeviceHandle, DeviceInfo, Error, EventHandle, EventStatus,
    EventWait, KernelHandle, ModuleHandle, Ordinal, Origin, Peer, PeerAccess, PeerFamily,
    RawHandle, Region, Result, StreamHandle, StreamPriority, Work,
};
use std::ptr::null_mut;
use std::time::Duration;

/// One `gw_device`. The header mirrors the four traits: a plugin can rely on the caller's contract,
/// and must keep a backend's promises.
pub(crate) struct PluginDevice {
    pub(crate) raw: *mut gw_device,
    pub(crate) plugin: Plugin,
    pub(crate) info: DeviceInfo,
    pub(crate) dialect: Option<Dialect>,
    /// Dropped after the device is closed.
    _driver: DriverUse,
}

// SAFETY: the header lets any thread make any call, and the tables never change.
unsafe impl Send for PluginDevice {}
// SAFETY: the header's rule for calls at the same time is the traits' rule.
unsafe impl Sync for PluginDevice {}

impl PluginDevice {
    pub(crate) fn open(
        ordinal: Ordinal,
        description: Description,
        driver: DriverUse,
    ) -> Result<Self> {
        let Description { info, dialect, plugin } = description;
        let mut raw = null_mut();
        // SAFETY: the plugin described this ordinal.
        unsafe { call!(plugin.root, open_device(ordinal.0, &mut raw)) }?;
        Ok(Self { raw, plugin, info, dialect, _driver: driver })
    }
}

impl Drop for PluginDevice {
    fn drop(&mut self) {
        if let Some(close) = self.plugin.root.close_device {
            // SAFETY: the device is open, and the caller's contract has released all that it held.
            unsafe { close(self.raw) }
        }
    }
}

fn wait_code(wait: EventWait) -> u32 {
    match wait {
        EventWait::Sleep => GW_WAIT_SLEEP,
        _ => GW_WAIT_FAST,
    }
}

// SAFETY: `gw_device_table` asks the same promises of the plugin, and `open`'s caller vouched.
unsafe impl Device for PluginDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn create_stream(&self) -> Result<StreamHandle> {
        let mut stream = null_mut();
        // SAFETY: the device is open.
        unsafe { call!(self.plugin.device, create_stream(self.raw, &mut stream)) }?;
        Ok(StreamHandle::from_ptr(stream))
    }

    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the stream is the plugin's, and idle.
        unsafe { call!(self.plugin.device, destroy_stream(self.raw, stream.as_ptr())) }
    }

    unsafe fn submit(
        &self,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the kernel.
        let mut lowered = unsafe { Lowered::new(&Work::Command(*command), &self.info) }?;
        let (stream, command) = (stream.as_ptr(), lowered.link());
        // SAFETY: the caller vouches for the command, and its arrays outlive the call.
        unsafe { call!(self.plugin.device, submit(self.raw, stream, command, &origin.into())) }
    }

    fn create_event(&self, wait: EventWait) -> Result<EventHandle> {
        let (wait, mut event) = (wait_code(wait), null_mut());
        // SAFETY: the device is open.
        unsafe { call!(self.plugin.device, create_event(self.raw, wait, &mut event)) }?;
        Ok(EventHandle::from_ptr(event))
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the event is the plugin's, and not pending.
        unsafe { call!(self.plugin.device, destroy_event(self.raw, event.as_ptr())) }
    }

    unsafe fn record_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        let (stream, event) = (stream.as_ptr(), event.as_ptr());
        // SAFETY: both are the plugin's, and the event is not pending.
        unsafe { call!(self.plugin.device, record_event(self.raw, stream, event)) }
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        // SAFETY: both are the plugin's, and the event was recorded.
        unsafe { call!(self.plugin.device, wait_event(self.raw, stream.as_ptr(), event.as_ptr())) }
    }

    unsafe fn query_event(&self, event: EventHandle) -> Result<EventStatus> {
        let mut status = GW_EVENT_PENDING;
        // SAFETY: the event is the plugin's, and was recorded.
        unsafe { call!(self.plugin.device, query_event(self.raw, event.as_ptr(), &mut status)) }?;
        Ok(if status == GW_EVENT_COMPLETE { EventStatus::Complete } else { EventStatus::Pending })
    }

    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the event is the plugin's, and was recorded.
        unsafe { call!(self.plugin.device, synchronize_event(self.raw, event.as_ptr())) }
    }

    unsafe fn load_kernel(&self, spec: &KernelSpec) -> Result<KernelHandle> {
        // SAFETY: the contract is the same.
        unsafe { kernel::load(self, None, spec) }
            .map_err(|error| error.context(format_args!("kernel `{}`", spec.name())))
    }

    unsafe fn unload_kernel(&self, kernel: KernelHandle) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { kernel::unload(self, kernel) }
    }

    unsafe fn check_config(&self, kernel: KernelHandle, config: LaunchConfig) -> Result<()> {
        if self.plugin.device.check_config.is_none() {
            return Ok(());
        }
        // SAFETY: the kernel is loaded on this device.
        unsafe {
            let launch = bare_launch(Kernel::of(kernel), config, &self.info)?;
            call!(self.plugin.device, check_config(self.raw, &launch))
        }
    }

    unsafe fn load_module(&self, spec: &ModuleSpec) -> Result<ModuleHandle> {
        // SAFETY: the contract is the same.
        unsafe { module::load(self, spec) }
            .map_err(|error| error.context(format_args!("module {:?}", spec.name())))
    }

    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()> {
        // SAFETY: the module is the plugin's, and its kernels are released.
        unsafe { call!(self.plugin.device, unload_module(self.raw, module.as_ptr())) }
    }

    unsafe fn module_kernel_names(&self, module: ModuleHandle) -> Result<Vec<String>> {
        // SAFETY: the module is the plugin's.
        unsafe { module::kernel_names(self, module) }
    }

    unsafe fn load_module_kernel(
        &self,
        module: ModuleHandle,
        spec: &KernelSpec,
    ) -> Result<KernelHandle> {
        // SAFETY: the contract is the same.
        unsafe { kernel::load(self, Some(module), spec) }
            .map_err(|error| error.context(format_args!("kernel `{}`", spec.name())))
    }

    unsafe fn module_variable(&self, module: ModuleHandle, name: &str) -> Result<Region> {
        // SAFETY: the module is the plugin's.
        unsafe { module::variable(self, module, name) }
    }

    unsafe fn raw_stream(&self, stream: StreamHandle) -> Result<RawHandle> {
        let mut raw = null_mut();
        // SAFETY: the stream is the plugin's.
        unsafe { call!(self.plugin.device, raw_stream(self.raw, stream.as_ptr(), &mut raw)) }?;
        Ok(RawHandle::new(raw))
    }

    unsafe fn adopt_stream(&self, raw: RawHandle) -> Result<StreamHandle> {
        let mut stream = null_mut();
        // SAFETY: the contract is the same.
        unsafe { call!(self.plugin.device, adopt_stream(self.raw, raw.as_ptr(), &mut stream)) }?;
        Ok(StreamHandle::from_ptr(stream))
    }

    unsafe fn disown_stream(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the plugin adopted the stream.
        unsafe { call!(self.plugin.device, disown_stream(self.raw, stream.as_ptr())) }
    }

    fn create_stream_with_priority(&self, priority: StreamPriority) -> Result<StreamHandle> {
        let priority = match priority {
            StreamPriority::Low => GW_PRIORITY_LOW,
            StreamPriority::High => GW_PRIORITY_HIGH,
            _ => GW_PRIORITY_NORMAL,
        };
        let mut stream = null_mut();
        // SAFETY: the device is open.
        unsafe {
            call!(self.plugin.device, create_stream_with_priority(self.raw, priority, &mut stream))
        }?;
        Ok(StreamHandle::from_ptr(stream))
    }

    fn create_timed_event(&self, wait: EventWait) -> Result<EventHandle> {
        let (wait, mut event) = (wait_code(wait), null_mut());
        // SAFETY: the device is open.
        unsafe { call!(self.plugin.device, create_timed_event(self.raw, wait, &mut event)) }?;
        Ok(EventHandle::from_ptr(event))
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Duration> {
        let (start, end, mut nanoseconds) = (start.as_ptr(), end.as_ptr(), 0);
        // SAFETY: the contract is the same.
        unsafe { call!(self.plugin.device, elapsed(self.raw, start, end, &mut nanoseconds)) }?;
        Ok(Duration::from_nanos(nanoseconds))
    }

    /// A library is never unloaded, so the address of its table names it for good.
    fn peer(&self) -> Result<Peer> {
        if !self.info.supports(Capability::PeerCopies) {
            return Err(Error::unsupported("peer copies"));
        }
        let family = PeerFamily::of(self.plugin.root.device);
        Ok(Peer::new(family, DeviceHandle::from_ptr(self.raw)))
    }

    unsafe fn enable_peer_access(&self, peer: DeviceHandle) -> Result<PeerAccess> {
        let mut access = GW_PEER_STAGED;
        // SAFETY: the peer is an open device of this plugin.
        unsafe {
            call!(self.plugin.device, enable_peer_access(self.raw, peer.as_ptr(), &mut access))
        }?;
        Ok(if access == GW_PEER_DIRECT { PeerAccess::Direct } else { PeerAccess::Staged })
    }

    unsafe fn wait_peer_event(
        &self,
        stream: StreamHandle,
        peer: DeviceHandle,
        event: EventHandle,
    ) -> Result<()> {
        let (stream, peer, event) = (stream.as_ptr(), peer.as_ptr(), event.as_ptr());
        // SAFETY: the contract is the same.
        unsafe { call!(self.plugin.device, wait_peer_event(self.raw, stream, peer, event)) }
    }

    unsafe fn copy_from_peer(
        &self,
        stream: StreamHandle,
        to: Region,
        peer: DeviceHandle,
        from: Region,
        origin: Origin,
    ) -> Result<()> {
        let (stream, peer) = (stream.as_ptr(), peer.as_ptr());
        let (to, from, origin) = (&to.into(), &from.into(), &origin.into());
        // SAFETY: the contract is the same.
        unsafe {
            call!(self.plugin.device, copy_from_peer(self.raw, stream, to, peer, from, origin))
        }
    }
}
