//! The `gpuyard` program.

use std::process::ExitCode;

fn main() -> ExitCode {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds wherever Rust and a C compiler do"
    )]
    rustls::crypto::ring::default_provider().install_default().expect("no provider is installed before main");
    gpuyard::cli::main()
}
