//! The dashboard in Chromium, against the real controller, helper and sshd, on stand-in hardware.

mod access;
mod admin;
mod browser;
mod large;
mod live;
mod readings;
mod reserving;

use browser::Browser;
use gpuyard_testkit::{Controller, Machine, NvidiaCard, Sshd};
use tempfile::TempDir;

/// Runs a test at both widths, as two tests.
macro_rules! at_both_widths {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            fn wide() {
                super::$test(crate::browser::WIDE);
            }

            #[test]
            fn narrow() {
                super::$test(crate::browser::NARROW);
            }
        }
    )*};
}
pub(crate) use at_both_widths;

struct Yard {
    controller: Controller,
    sshd: Sshd,
    helper_dir: TempDir,
    machines: Vec<Machine>,
}

impl Yard {
    fn new() -> Self {
        Self::with_settings("")
    }

    fn with_settings(toml: &str) -> Self {
        let (sshd, helper_dir) = (Sshd::new(), TempDir::new().unwrap());
        let controller = Controller::new(env!("CARGO_BIN_EXE_gpuyard")).ssh(&sshd).settings(toml);
        // Slower than other tests sample, so that a busy machine does not turn a GPU stale under a click.
        let controller = controller.arg("--interval").arg("2s");
        let controller = controller.arg("--helper-dir").arg(helper_dir.path()).started();
        Self { controller, sshd, helper_dir, machines: Vec::new() }
    }

    /// A machine that can be reached as `name`, and is not yet a node.
    fn machine(&mut self, name: &str) -> Machine {
        let machine = Machine::new(name);
        self.sshd.add(name, machine.env());
        self.machines.push(machine.clone());
        machine
    }

    /// A node with idle 48 GiB cards.
    fn cuda_node<const GPUS: usize>(&mut self, name: &str) -> (Machine, [NvidiaCard; GPUS]) {
        let machine = self.machine(name);
        let cards = std::array::from_fn(|_| machine.add_nvidia("NVIDIA L40S", 48 << 10));
        self.controller.add_node(name);
        (machine, cards)
    }

    fn admin_at(&self, path: &str, width: u32) -> Browser {
        let browser = Browser::new(self.controller.url(), width);
        browser.sign_in(&self.controller.admin(), path);
        browser
    }
}

/// The selector of a GPU's row.
fn row(uuid: &str) -> String {
    format!("tr[id$='{uuid}']")
}
