//! The machine as the helper sees it: files under a root, and programs on a search path.

pub mod children;
pub mod command;
pub mod fs;

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Without persistence mode each call starts every GPU, at up to three seconds apiece.
const NVIDIA_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone)]
pub struct Host {
    root: PathBuf,
    search_path: OsString,
    pub nvidia_deadline: Duration,
}

impl Host {
    pub fn new(root: impl Into<PathBuf>, search_path: impl Into<OsString>) -> Self {
        Self { root: root.into(), search_path: search_path.into(), nvidia_deadline: NVIDIA_DEADLINE }
    }

    pub fn from_env() -> Self {
        let root = std::env::var_os("GPUYARD_ROOT").filter(|root| !root.is_empty()).unwrap_or_else(|| "/".into());
        let mut host = Self::new(root, std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into()));
        if let Some(millis) = std::env::var("GPUYARD_NVIDIA_TIMEOUT_MS").ok().and_then(|text| text.parse().ok()) {
            host.nvidia_deadline = Duration::from_millis(millis).clamp(Duration::from_millis(1), NVIDIA_DEADLINE);
        }
        host
    }

    /// The root, unless it is `/`.
    pub fn other_root(&self) -> Option<&Path> {
        Some(self.root.as_path()).filter(|root| *root != Path::new("/"))
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    /// A small file's text, if it can be read.
    pub fn read(&self, path: &str) -> Option<String> {
        fs::read_file(&self.path(path)).ok()
    }

    pub fn exists(&self, path: &str) -> bool {
        self.path(path).exists()
    }

    pub fn find_program(&self, name: &str) -> Option<PathBuf> {
        // An empty entry means the working folder, which may be anyone's.
        let folders = std::env::split_paths(&self.search_path).filter(|folder| !folder.as_os_str().is_empty());
        folders.map(|folder| folder.join(name)).find(|program| is_program(program))
    }
}

pub fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}
