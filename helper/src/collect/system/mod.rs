//! The machine itself: its identity, CPUs, memory and uptime.

pub mod linux;
pub mod mac;

use crate::host::Host;
use crate::text::{self, round_to};
use crate::wire;

/// Fewer ticks than this between two readings give a percentage too coarse to show.
const MIN_TICKS: u64 = 10;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Facts {
    pub readings: wire::Host,
    /// A Mac's, which has no file for it.
    pub boot_id: Option<String>,
}

pub fn boot_id(host: &Host) -> Option<String> {
    text::name(&host.read("/proc/sys/kernel/random/boot_id")?)
}

pub fn hostname(host: &Host) -> Option<String> {
    let from_file = |path| text::name(host.read(path)?.lines().next()?);
    from_file("/proc/sys/kernel/hostname")
        .or_else(|| from_file("/etc/hostname"))
        .or_else(|| text::name(&rustix::system::uname().nodename().to_string_lossy()))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CpuTicks {
    pub busy: u64,
    pub idle: u64,
}

/// CPU use since the last reading.
#[derive(Debug)]
struct CpuMeter(Option<CpuTicks>);

impl CpuMeter {
    fn percent(&mut self, now: Option<CpuTicks>) -> Option<f64> {
        let (before, now) = (std::mem::replace(&mut self.0, now)?, now?);
        let (busy, idle) = (now.busy.checked_sub(before.busy)?, now.idle.checked_sub(before.idle)?);
        let total = busy.saturating_add(idle);
        if total < MIN_TICKS {
            self.0 = Some(before);
            return None;
        }
        Some(round_to(100.0 * busy as f64 / total as f64, 1))
    }
}

/// Reads `/proc/loadavg` and macOS's `{ 1.5 1.2 1.0 }`.
pub fn parse_load_average(text: &str) -> Option<[f64; 3]> {
    let mut loads = text.trim_start_matches('{').split_whitespace().map(non_negative);
    Some([loads.next()??, loads.next()??, loads.next()??])
}

fn non_negative(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number| (0.0..1e12).contains(number))
}
