//! Making sure that no program started by the helper outlives it.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

/// The running process groups, where a signal handler may read them. Zero is a free place.
static GROUPS: [AtomicI32; 16] = [const { AtomicI32::new(0) }; 16];

/// A child that leads a process group of its own.
#[derive(Debug)]
pub struct Group {
    pub leader: Child,
    pub id: Pid,
}

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        // SIGKILL runs no handler, so the kernel is asked to pass it on.
        #[cfg(target_os = "linux")]
        // SAFETY: the closure makes one system call and allocates nothing.
        unsafe {
            command.pre_exec(|| {
                rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).ok();
                Ok(())
            });
        }
        let leader = command.process_group(0).spawn()?;
        let id = Pid::from_child(&leader);
        replace(0, id.as_raw_nonzero().get());
        Ok(Self { leader, id })
    }

    /// Must come before the leader is waited for, while the group's number cannot be anyone else's.
    pub fn kill(&self) {
        kill_process_group(self.id, Signal::KILL).ok();
        replace(self.id.as_raw_nonzero().get(), 0);
    }

    pub fn has_members(&self) -> bool {
        test_kill_process_group(self.id).is_ok()
    }
}

fn replace(old: i32, new: i32) -> bool {
    GROUPS.iter().any(|place| place.compare_exchange(old, new, SeqCst, SeqCst).is_ok())
}

pub fn kill_all() {
    for group in GROUPS.iter().filter_map(|place| Pid::from_raw(place.load(SeqCst))) {
        kill_process_group(group, Signal::KILL).ok();
    }
}

/// Safe in a signal handler, and while another thread is blocked on stdout.
pub fn kill_all_and_exit(code: i32) -> ! {
    kill_all();
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}

pub fn kill_all_on_signal() {
    extern "C" fn handle(signal: libc::c_int) {
        kill_all_and_exit(128 + signal);
    }
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the handler only reads atomics and calls `kill` and `_exit`.
        unsafe { libc::signal(signal, handle as *const () as libc::sighandler_t) };
    }
}
