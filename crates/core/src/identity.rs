//! Names for a device that do not depend on the order in which a driver lists it.

use crate::{Error, ErrorKind, Result};
use std::fmt;
use std::str::FromStr;

/// A driver's name for one device, which is the same in every process.
///
/// ```
/// # use gangway_core::DeviceUuid;
/// let uuid = DeviceUuid::new(*b"0123456789abcdef").unwrap();
/// assert_eq!(uuid.to_string(), "30313233-3435-3637-3839-616263646566");
/// assert_eq!(DeviceUuid::new([0; 16]), None);
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceUuid([u8; 16]);

impl DeviceUuid {
    /// `None` if every byte is zero, which is what drivers give for a device that has no UUID.
    pub fn new(bytes: [u8; 16]) -> Option<Self> {
        (bytes != [0; 16]).then_some(Self(bytes))
    }

    /// The bytes, in the driver's order.
    pub const fn bytes(self) -> [u8; 16] {
        self.0
    }
}

/// Writes lowercase hexadecimal digits in groups of 8, 4, 4, 4 and 12.
impl fmt::Display for DeviceUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(index, byte)| {
            let dash = if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" };
            write!(f, "{dash}{byte:02x}")
        })
    }
}

impl fmt::Debug for DeviceUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceUuid({self})")
    }
}

/// Where a device is on the PCI bus. Its text is its name in Linux's `/sys/bus/pci/devices`.
///
/// ```
/// # use gangway_core::PciAddress;
/// let address: PciAddress = "00000000:3B:00.0".parse()?;
/// assert_eq!((address.bus(), address.to_string()), (0x3b, "0000:3b:00.0".into()));
/// # Ok::<(), gangway_core::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    domain: u32,
    bus: u8,
    device: u8,
    function: u8,
}

impl PciAddress {
    /// `None` unless the bus is below 256, the device below 32 and the function below 8.
    pub fn new(domain: u32, bus: u32, device: u32, function: u32) -> Option<Self> {
        let below = |value: u32, limit| (value < limit).then_some(value as u8);
        let (bus, device, function) = (below(bus, 256)?, below(device, 32)?, below(function, 8)?);
        Some(Self { domain, bus, device, function })
    }

    /// The domain, which is also called the segment.
    pub const fn domain(self) -> u32 {
        self.domain
    }

    /// The bus within the domain.
    pub const fn bus(self) -> u8 {
        self.bus
    }

    /// The device on the bus.
    pub const fn device(self) -> u8 {
        self.device
    }

    /// The function of the device.
    pub const fn function(self) -> u8 {
        self.function
    }
}

impl FromStr for PciAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // `from_str_radix` alone would take a sign.
        let hex = |part: &str| u32::from_str_radix(part, 16).ok().filter(|_| !part.contains('+'));
        let parse = || {
            let (domain, rest) = text.split_once(':')?;
            let (bus, rest) = rest.split_once(':')?;
            let (device, function) = rest.split_once('.')?;
            Self::new(hex(domain)?, hex(bus)?, hex(device)?, hex(function)?)
        };
        parse().ok_or_else(|| {
            let message = format!("{text:?} is not a PCI address such as \"0000:3b:00.0\"");
            Error::new(ErrorKind::InvalidArgument, message)
        })
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, device, function } = self;
        write!(f, "{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

impl fmt::Debug for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PciAddress({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_pci_address_in_range_is_parsed() {
        assert_eq!("10000:ff:1f.7".parse().ok(), PciAddress::new(0x10000, 255, 31, 7));
        for text in ["", "3b:00.0", "0:100:0.0", "0:0:20.0", "0:0:0.8", "0:+1:0.0", "0:0:0.0.0"] {
            let error = text.parse::<PciAddress>().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{text}");
        }
    }
}
