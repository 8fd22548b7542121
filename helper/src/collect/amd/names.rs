//! An AMD card's name: its own, else from the system's lists of ids.

use crate::host::Host;
use crate::host::fs::{Folder, scan_lines};
use crate::text::{self, value_of};

pub const AMDGPU_IDS: &str = "/usr/share/libdrm/amdgpu.ids";
pub const PCI_IDS: [&str; 2] = ["/usr/share/misc/pci.ids", "/usr/share/hwdata/pci.ids"];

pub fn name_of(host: &Host, device: &Folder) -> String {
    let own = device.attribute("product_name").ok().and_then(|name| text::name(&name));
    own.or_else(|| listed_name(host, device)).unwrap_or_else(|| "AMD GPU".into())
}

fn listed_name(host: &Host, device: &Folder) -> Option<String> {
    let from_uevent = || hex(value_of(&device.attribute("uevent").ok()?, "PCI_ID=")?.split_once(':')?.1);
    let id = device.attribute("device").ok().and_then(|id| hex(&id)).or_else(from_uevent)?;
    let revision = device.attribute("revision").ok().and_then(|revision| hex(&revision));
    let from_pci_ids = |path| {
        let mut list = PciIds::default();
        first_match(host, path, |line| list.name_on(line, id))
    };
    revision
        .and_then(|revision| first_match(host, AMDGPU_IDS, |line| amdgpu_ids_name(line, id, revision)))
        .or_else(|| PCI_IDS.into_iter().find_map(from_pci_ids))
}

fn first_match(host: &Host, path: &str, mut name_on: impl FnMut(&str) -> Option<String>) -> Option<String> {
    let mut found = None;
    scan_lines(&host.path(path), |line| found = found.take().or_else(|| name_on(line))).ok();
    found
}

/// Reads `73BF,<tab>C0,<tab>AMD Radeon RX 6900 XT`. One chip is sold under several names, so both numbers must match.
pub fn amdgpu_ids_name(line: &str, id: u32, revision: u32) -> Option<String> {
    let mut cells = line.splitn(3, ',');
    (hex(cells.next()?)? == id && hex(cells.next()?)? == revision).then(|| text::name(cells.next()?))?
}

/// Follows `pci.ids`, where devices are indented once under their vendor.
#[derive(Debug, Default)]
pub struct PciIds {
    under_amd: bool,
}

impl PciIds {
    pub fn name_on(&mut self, line: &str, id: u32) -> Option<String> {
        let Some(device) = line.strip_prefix('\t') else {
            if !line.is_empty() && !line.starts_with('#') {
                self.under_amd = line.starts_with("1002 ");
            }
            return None;
        };
        let (number, name) = device.split_once(' ').filter(|_| self.under_amd && !device.starts_with('\t'))?;
        (hex(number)? == id).then(|| text::name(name))?
    }
}

fn hex(text: &str) -> Option<u32> {
    u32::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()
}
