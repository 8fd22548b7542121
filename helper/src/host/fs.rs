//! Capped reads that never retry, because some drivers answer "try again" for ever.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, openat, readlinkat};

use crate::text::Lines;

/// The kernel gives no attribute more than a page.
const MAX_ATTRIBUTE_BYTES: usize = 4096;
/// `/proc/stat` has a line for each CPU.
const MAX_FILE_BYTES: usize = 256 << 10;
/// `pci.ids` and a large site's `/etc/passwd` are a few megabytes.
const MAX_SCANNED_BYTES: usize = 32 << 20;
const MAX_FOLDER_ENTRIES: usize = 16_384;

/// An open folder. Reading through it spares the kernel a walk along sysfs's links for each attribute.
#[derive(Debug)]
pub struct Folder(OwnedFd);

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(open(CWD, path, OFlags::DIRECTORY)?))
    }

    pub fn folder(&self, name: &str) -> io::Result<Self> {
        Ok(Self(open(self.0.as_fd(), name.as_ref(), OFlags::DIRECTORY)?))
    }

    /// An attribute's text, trimmed, from a single read.
    pub fn attribute(&self, name: &str) -> io::Result<String> {
        let file = open(self.0.as_fd(), name.as_ref(), OFlags::empty())?;
        let mut buffer = [0; MAX_ATTRIBUTE_BYTES];
        let count = rustix::io::read(&file, &mut buffer)?;
        let content = buffer[..count].split(|&byte| byte == 0).next().unwrap_or_default();
        Ok(String::from_utf8_lossy(content).trim().to_owned())
    }

    /// Passes each line of a file that may be longer than a page.
    pub fn scan_lines(&self, name: &str, on_line: impl FnMut(&str)) -> io::Result<()> {
        scan(&open(self.0.as_fd(), name.as_ref(), OFlags::empty())?, on_line)
    }

    /// The last part of where a link points.
    pub fn link_name(&self, name: &str) -> io::Result<String> {
        let target = readlinkat(&self.0, name, Vec::new())?;
        Ok(target.to_string_lossy().trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_owned())
    }

    pub fn owner(&self) -> io::Result<u32> {
        Ok(rustix::fs::fstat(&self.0)?.st_uid)
    }

    /// The names in the folder `name` that `wanted` accepts, sorted.
    pub fn list(&self, name: &str, wanted: impl Fn(&str) -> bool) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in rustix::fs::Dir::new(self.folder(name)?.0)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy();
            if !name.starts_with('.') && wanted(&name) {
                names.push(name.into_owned());
            }
            if names.len() == MAX_FOLDER_ENTRIES {
                break;
            }
        }
        names.sort();
        Ok(names)
    }
}

pub fn read_file(path: &Path) -> io::Result<String> {
    let mut content = Vec::new();
    read_chunks(&open(CWD, path, OFlags::empty())?, MAX_FILE_BYTES, |chunk| content.extend_from_slice(chunk))?;
    Ok(String::from_utf8_lossy(&content).into_owned())
}

/// Passes each line of a file that is too big to hold.
pub fn scan_lines(path: &Path, on_line: impl FnMut(&str)) -> io::Result<()> {
    scan(&open(CWD, path, OFlags::empty())?, on_line)
}

pub fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// An error in words, without its number.
pub fn describe(error: &io::Error) -> String {
    error.to_string().split(" (os error").next().unwrap_or_default().to_lowercase()
}

fn open(folder: BorrowedFd<'_>, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    Ok(openat(folder, path, flags | OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOCTTY, Mode::empty())?)
}

fn scan(file: &OwnedFd, mut on_line: impl FnMut(&str)) -> io::Result<()> {
    let mut lines = Lines::default();
    read_chunks(file, MAX_SCANNED_BYTES, |chunk| lines.feed(chunk, &mut on_line))?;
    lines.feed(b"\n", on_line);
    Ok(())
}

fn read_chunks(file: &OwnedFd, max_bytes: usize, mut on_chunk: impl FnMut(&[u8])) -> io::Result<()> {
    let mut buffer = [0; 4096];
    let mut total = 0;
    while total < max_bytes {
        match rustix::io::read(file, &mut buffer)? {
            0 => break,
            count => {
                on_chunk(&buffer[..count]);
                total += count;
            }
        }
    }
    Ok(())
}
