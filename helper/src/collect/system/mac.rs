//! A Mac's CPUs, memory and uptime, from `sysctl` and one Mach call.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::{CpuMeter, CpuTicks, Facts, parse_load_average};
use crate::host::Host;
use crate::host::command::Runner;
use crate::text::{self, value_of};
use crate::wire;

pub const SYSCTL: &str = "/usr/sbin/sysctl";
/// Free pages, and those that hold only cached files or data that the system may throw away.
const AVAILABLE_PAGES: [&str; 3] = ["vm.page_free_count", "vm.page_pageable_external_count", "vm.page_purgeable_count"];
const NAMES: [&str; 5] = ["hw.logicalcpu", "vm.pagesize", "vm.loadavg", "kern.boottime", "kern.bootsessionuuid"];

#[derive(Debug)]
pub struct Reader {
    sysctl: PathBuf,
    meter: CpuMeter,
    memory_total_bytes: Option<u64>,
}

impl Reader {
    pub fn new(host: &Host) -> Self {
        Self { sysctl: host.path(SYSCTL), meter: CpuMeter(cpu_ticks()), memory_total_bytes: None }
    }

    pub fn read(&mut self, runner: &Runner) -> Facts {
        // A name that this macOS lacks fails the command, and the others are still printed.
        let ask = |arguments: &[&str]| runner.run(&self.sysctl, arguments).unwrap_or_default().stdout;
        if self.memory_total_bytes.is_none() {
            self.memory_total_bytes = ask(&["-n", "hw.memsize"]).trim().parse().ok();
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut facts = parse(&ask(&[&NAMES[..], &AVAILABLE_PAGES].concat()), now);
        facts.readings.memory_total_bytes = self.memory_total_bytes;
        facts.readings.cpu_percent = self.meter.percent(cpu_ticks());
        facts
    }
}

/// Reads `name: value` lines. The kernel moves its boot time whenever the clock is set, so uptime stays right.
pub fn parse(output: &str, since_epoch: Duration) -> Facts {
    let value = |name: &str| value_of(output, &format!("{name}:"));
    let number = |name: &str| value(name)?.parse::<u64>().ok();
    let pages = AVAILABLE_PAGES.iter().try_fold(0u64, |sum, name| sum.checked_add(number(name)?));
    let booted = value("kern.boottime").and_then(|time| time.strip_prefix("{ sec = ")?.split(',').next()?.parse().ok());
    let readings = wire::Host {
        cpu_count: number("hw.logicalcpu").and_then(|count| count.try_into().ok()),
        load_average: value("vm.loadavg").and_then(parse_load_average),
        memory_available_bytes: pages.and_then(|pages| pages.checked_mul(number("vm.pagesize")?)),
        uptime_seconds: booted.and_then(|booted| since_epoch.as_secs().checked_sub(booted)).map(|up| up as f64),
        ..wire::Host::default()
    };
    Facts { readings, boot_id: value("kern.bootsessionuuid").and_then(text::name) }
}

#[cfg(target_os = "macos")]
fn cpu_ticks() -> Option<CpuTicks> {
    unsafe extern "C" {
        safe fn mach_host_self() -> u32;
        fn host_statistics(host: u32, flavor: i32, info: *mut u32, count: *mut u32) -> i32;
    }
    const HOST_CPU_LOAD_INFO: i32 = 3;
    // Each call for the port adds a reference to it.
    static PORT: std::sync::LazyLock<u32> = std::sync::LazyLock::new(|| mach_host_self());
    let (mut ticks, mut count) = ([0u32; 4], 4);
    // SAFETY: `ticks` has room for the `count` integers that the call may write.
    let result = unsafe { host_statistics(*PORT, HOST_CPU_LOAD_INFO, ticks.as_mut_ptr(), &mut count) };
    let [user, system, idle, nice] = ticks.map(u64::from);
    (result == 0).then_some(CpuTicks { busy: user + system + nice, idle })
}

#[cfg(not(target_os = "macos"))]
fn cpu_ticks() -> Option<CpuTicks> {
    None
}
