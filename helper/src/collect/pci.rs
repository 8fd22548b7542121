//! PCI addresses, which nvidia-smi, sysfs and the kernel log each spell in their own way.

use std::fmt;

use crate::host::Host;

pub const DEVICES: &str = "/sys/bus/pci/devices";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl PciAddress {
    /// Reads `domain:bus:device[.function]` in hexadecimal of any case and width.
    pub fn parse(text: &str) -> Option<Self> {
        let (slot, function) = text.split_once('.').unwrap_or((text, "0"));
        let (domain, rest) = slot.split_once(':')?;
        let (bus, device) = rest.split_once(':')?;
        let small = |digits| u8::from_str_radix(digits, 16).ok();
        let domain = u32::from_str_radix(domain, 16).ok()?;
        Some(Self { domain, bus: small(bus)?, device: small(device)?, function: small(function)? })
    }

    pub fn slot(self) -> Self {
        Self { function: 0, ..self }
    }
}

/// As sysfs spells it.
impl fmt::Display for PciAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.device, self.function)
    }
}

/// NVIDIA's display and 3D controllers on the bus, which leaves out their sound functions and NVSwitches.
pub fn count_nvidia_gpus(host: &Host) -> Option<u32> {
    let bus = host.folder(DEVICES).ok()?;
    let mut count = 0;
    for device in bus.list(".", |_| true).ok()? {
        let attribute = |name| bus.attribute(&format!("{device}/{name}")).ok();
        if attribute("vendor").is_some_and(|id| id == "0x10de") && attribute("class")?.starts_with("0x03") {
            count += 1;
        }
    }
    Some(count)
}
