//! Embeds the helpers: this platform's, built here, or every one in `GPUYARD_EMBED_DIR`.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=../migrations");
    println!("cargo::rerun-if-env-changed=GPUYARD_EMBED_DIR");
    let out_dir = PathBuf::from(variable("OUT_DIR"));
    let helpers = match env::var_os("GPUYARD_EMBED_DIR") {
        Some(folder) => prebuilt(Path::new(&folder)),
        None => vec![build(&out_dir)],
    };
    let rows: String =
        helpers.iter().map(|(platform, file)| format!("({platform:?}, include_bytes!({file:?})),\n")).collect();
    fs::write(out_dir.join("helpers.rs"), format!("&[\n{rows}]")).expect("OUT_DIR is writable");
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

fn prebuilt(folder: &Path) -> Vec<(String, PathBuf)> {
    assert!(folder.is_absolute(), "GPUYARD_EMBED_DIR must be an absolute path");
    println!("cargo::rerun-if-changed={}", folder.display());
    let mut helpers: Vec<_> = fs::read_dir(folder)
        .unwrap_or_else(|error| panic!("cannot read GPUYARD_EMBED_DIR {}: {error}", folder.display()))
        .flatten()
        .filter_map(|file| Some((file.file_name().to_str()?.strip_prefix("gpuyard-helper-")?.to_owned(), file.path())))
        .collect();
    helpers.sort();
    helpers
}

fn build(out_dir: &Path) -> (String, PathBuf) {
    for input in ["../helper/src", "../helper/Cargo.toml", "../Cargo.toml", "../Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let (target, os) = (variable("TARGET"), variable("CARGO_CFG_TARGET_OS"));
    // Sharing the outer build's folder would deadlock on its lock.
    let target_dir = out_dir.join("helper");
    let status = Command::new(variable("CARGO"))
        .args(["build", "--locked", "--profile", "helper", "--manifest-path", "../helper/Cargo.toml"])
        .args(["--target", &target])
        .env("CARGO_TARGET_DIR", &target_dir)
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        // Cargo hands this variable down and it outranks RUSTFLAGS. It may hold flags that suit this CPU alone.
        .env("CARGO_ENCODED_RUSTFLAGS", if os == "linux" { "-Ctarget-feature=+crt-static" } else { "" })
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CLIPPY_ARGS")
        .status()
        .expect("cargo can be run");
    assert!(status.success(), "the helper did not build");
    let platform = format!("{os}-{}", variable("CARGO_CFG_TARGET_ARCH"));
    (platform, target_dir.join(target).join("helper/gpuyard-helper"))
}
