//! Records from `/dev/kmsg`, or from a plain file of them that grows.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use super::Record;
use crate::text::Lines;
use crate::wire::LogPosition;

/// Far more than the kernel's ring holds. A storm beyond it is read on in the next run.
const MAX_BYTES_PER_RUN: usize = 64 << 20;
/// Character device 1:11. Some containers put `/dev/null` or the console in its place.
const KMSG_DEVICE: u64 = 0x10b;
const TAIL_BYTES: usize = 256;

#[derive(Debug, Default)]
pub struct Kmsg {
    open: Option<Log>,
    newest_seq: Option<u64>,
    pub overwritten: bool,
}

#[derive(Debug)]
struct Log {
    file: File,
    /// The inode, if it is a plain file.
    plain: Option<u64>,
    lines: Lines,
    offset: u64,
    /// The bytes before `offset`.
    tail: Vec<u8>,
    /// Records up to here were read before the log was opened again.
    read_before: Option<u64>,
}

impl Kmsg {
    pub fn read(&mut self, path: &Path, mut on_record: impl FnMut(Record)) -> io::Result<()> {
        let mut log = match self.open.take().filter(|log| log.continues_at(path)) {
            Some(log) => log,
            None => Log::open(path, self.newest_seq)?,
        };
        let mut buffer = [0; Lines::MAX_BYTES];
        let mut total = 0;
        while total < MAX_BYTES_PER_RUN {
            let chunk = match log.file.read(&mut buffer) {
                Ok(0) => break,
                Ok(count) => &buffer[..count],
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                    self.overwritten = true;
                    continue;
                }
                Err(error) => return Err(error),
            };
            log.lines.feed(chunk, |line| {
                if let Some(record) = parse_record(line).filter(|record| record.position.seq > log.read_before) {
                    self.newest_seq = self.newest_seq.max(record.position.seq);
                    on_record(record);
                }
            });
            total += chunk.len();
            log.offset += chunk.len() as u64;
            log.tail = chunk[chunk.len().saturating_sub(TAIL_BYTES)..].to_vec();
        }
        self.open = Some(log);
        Ok(())
    }
}

impl Log {
    fn open(path: &Path, read_before: Option<u64>) -> io::Result<Self> {
        let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
        let metadata = file.metadata()?;
        if metadata.file_type().is_char_device() && metadata.rdev() != KMSG_DEVICE {
            return Err(io::Error::other("another device is in its place"));
        }
        let plain = metadata.is_file().then(|| metadata.ino());
        Ok(Self { file, plain, lines: Lines::default(), offset: 0, tail: Vec::new(), read_before })
    }

    /// False for a plain file that was removed, replaced or written anew.
    fn continues_at(&self, path: &Path) -> bool {
        let mut tail = vec![0; self.tail.len()];
        self.plain.is_none_or(|inode| {
            path.metadata().is_ok_and(|metadata| metadata.ino() == inode)
                && self.file.read_exact_at(&mut tail, self.offset - self.tail.len() as u64).is_ok()
                && tail == self.tail
        })
    }
}

/// Reads `priority,seq,micros,flags;text`, if the kernel itself wrote it: programs cannot use facility 0.
pub fn parse_record(line: &str) -> Option<Record> {
    let (header, text) = line.split_once(';')?;
    let mut numbers = header.split(',').map(|field| field.parse::<u64>().ok());
    let (priority, seq, boot_micros) = (numbers.next()??, numbers.next()??, numbers.next()??);
    let position = LogPosition { seq: Some(seq), boot_micros };
    (priority >> 3 == 0).then(|| Record { position, text: text.replace("\\x0a", "\n") })
}
