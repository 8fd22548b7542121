//! Catching the signals that would end this program, and dying of one afterwards.

use std::io;
use std::task::Poll;

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

/// While this lives, and after it, these signals no longer end the program by themselves.
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// A signal that is being ignored, as under `nohup`, stays so, and a job inherits that.
    pub fn catch(signals: &[Signal]) -> io::Result<Self> {
        let listen = |signal: &Signal| Ok((*signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        signals.iter().filter(|signal| !is_ignored(**signal)).map(listen).collect::<io::Result<_>>().map(Self)
    }

    pub fn that_end_a_program() -> io::Result<Self> {
        Self::catch(&[Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT])
    }

    pub async fn next(&mut self) -> Signal {
        std::future::poll_fn(|context| {
            let caught =
                self.0.iter_mut().find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal));
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal.as_raw(), std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Returns the shell's number for that death if the signal does not kill, as when this is a container's first process.
pub fn die_of(signal: Signal) -> u8 {
    // A dump of this program would only overwrite the job's own.
    let no_dump = rustix::process::Rlimit { current: Some(0), maximum: Some(0) };
    rustix::process::setrlimit(rustix::process::Resource::Core, no_dump).ok();
    // SAFETY: the default action runs no code of this program.
    unsafe {
        libc::signal(signal.as_raw(), libc::SIG_DFL);
        libc::raise(signal.as_raw());
    }
    u8::try_from(128 + signal.as_raw()).unwrap_or(u8::MAX)
}
