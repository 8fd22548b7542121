//! Folds the kernel's records into a bounded list of bursts. Pure.

use std::collections::BTreeMap;

use super::Record;
use super::xid::{self, Message};
use crate::text::{MAX_MESSAGE_BYTES, printable};
use crate::wire::{KernelEvent, KernelEventKind, MAX_KERNEL_EVENTS};

const BURST_GAP_MICROS: u64 = 60_000_000;
const MAX_IDENTITIES: usize = 256;

#[derive(Debug, Default)]
pub struct Events {
    events: Vec<KernelEvent>,
    uuids_by_address: BTreeMap<String, String>,
}

impl Events {
    pub fn add(&mut self, record: &Record) {
        match xid::parse(&record.text) {
            Some(Message::Fault(fault)) => self.add_fault(fault, record),
            Some(Message::Identity { address, uuid }) if self.uuids_by_address.len() < MAX_IDENTITIES => {
                self.uuids_by_address.insert(address.to_string(), uuid);
            }
            _ => {}
        }
    }

    pub fn list(&self) -> Vec<KernelEvent> {
        let uuid = |event: &KernelEvent| {
            let address = event.pci_address.as_ref().filter(|_| event.kind != KernelEventKind::Sxid)?;
            self.uuids_by_address.get(address).cloned()
        };
        self.events.iter().map(|event| KernelEvent { uuid: uuid(event), ..event.clone() }).collect()
    }

    pub fn newest_micros(&self) -> Option<u64> {
        self.events.iter().map(|event| event.last.boot_micros).max()
    }

    fn add_fault(&mut self, fault: KernelEvent, record: &Record) {
        let position = record.position;
        let burst = self.events.iter_mut().rfind(|event| {
            same_fault(event, &fault) && (event.fatal, event.recovery_action) == (fault.fatal, fault.recovery_action)
        });
        match burst.filter(|event| position.boot_micros.abs_diff(event.last.boot_micros) <= BURST_GAP_MICROS) {
            Some(event) => (event.count, event.last) = (event.count + 1, position),
            None => {
                let message = printable(&record.text, MAX_MESSAGE_BYTES);
                self.events.push(KernelEvent { count: 1, first: position, last: position, message, ..fault });
            }
        }
        if self.events.len() > MAX_KERNEL_EVENTS {
            self.drop_commonest();
        }
    }

    /// Within the most frequent Xid, a device's repeats go before another device's only event.
    fn drop_commonest(&mut self) {
        let commonness = |event: &KernelEvent| {
            let alike = || self.events.iter().filter(|other| (other.kind, other.xid) == (event.kind, event.xid));
            (alike().count(), alike().filter(|other| same_fault(other, event) && other.fatal == event.fatal).count())
        };
        // Of equals the last is chosen, so going backwards finds the oldest.
        if let Some((oldest, _)) = self.events.iter().enumerate().rev().max_by_key(|(_, event)| commonness(event)) {
            self.events.remove(oldest);
        }
    }
}

fn same_fault(one: &KernelEvent, other: &KernelEvent) -> bool {
    (one.kind, one.xid, &one.pci_address) == (other.kind, other.xid, &other.pci_address)
}
