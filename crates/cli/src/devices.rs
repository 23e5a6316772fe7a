//! `gangway devices`.

use crate::output::{print, print_json};
use gangway::params::Printable;
use gangway::{BackendStatus, ByteSize, Capability, DeviceInfo, DeviceName, Result};
use serde::Serialize;
use std::fmt;

#[derive(Debug, clap::Args)]
pub(crate) struct Devices {
    /// Print JSON alone on standard output
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Inventory {
    backends: Vec<Backend>,
    auto: String,
}

#[derive(Serialize)]
struct Backend {
    name: &'static str,
    devices: Vec<Device>,
    /// Why it has no devices.
    reason: Option<String>,
}

#[derive(Serialize)]
struct Device {
    device: String,
    name: String,
    class: String,
    memory_bytes: usize,
    capabilities: Vec<&'static str>,
    uuid: Option<String>,
    pci_address: Option<String>,
}

impl Devices {
    pub(crate) fn run(self) -> Result<()> {
        let backends = gangway::backends().into_iter().map(Backend::from).collect();
        let inventory = Inventory { backends, auto: DeviceName::default().resolve().to_string() };
        if self.json { print_json(&inventory) } else { print(inventory) }
    }
}

impl From<BackendStatus> for Backend {
    fn from(status: BackendStatus) -> Self {
        let (devices, reason) = match status.devices {
            Ok(devices) if devices.is_empty() => (devices, Some("its driver lists none".into())),
            Ok(devices) => (devices, None),
            Err(error) => (Vec::new(), Some(error.to_string())),
        };
        let devices = devices.into_iter().map(Device::from).collect();
        Self { name: status.kind.name(), devices, reason }
    }
}

impl From<DeviceInfo> for Device {
    fn from(info: DeviceInfo) -> Self {
        Self {
            device: info.to_string(),
            class: info.class.name().into(),
            memory_bytes: info.total_memory.get(),
            capabilities: info.capabilities.iter().map(Capability::name).collect(),
            uuid: info.uuid.map(|uuid| uuid.to_string()),
            pci_address: info.pci_address.map(|address| address.to_string()),
            name: info.name,
        }
    }
}

impl fmt::Display for Inventory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Backend { name, devices, reason } in &self.backends {
            if let Some(reason) = reason {
                writeln!(f, "{name:<9} no devices: {}", Printable(reason))?;
            }
            for Device { device, name, class, memory_bytes, uuid, pci_address, .. } in devices {
                let memory = ByteSize::new(*memory_bytes);
                writeln!(f, "{device:<9} {} ({class}, {memory})", Printable(name))?;
                for (label, value) in [("UUID", uuid), ("PCI", pci_address)] {
                    value.iter().try_for_each(|value| writeln!(f, "{:<9} {label} {value}", ""))?;
                }
            }
        }
        write!(f, "\n`auto` is {}", self.auto)
    }
}
