//! AMD's error counters, summed over the card's RAS blocks, and its list of bad pages.

use super::attributes::Attributes;
use crate::host::fs::Folder;
use crate::text::value_of;
use crate::wire::Ecc;

pub const BAD_PAGES: &str = "gpu_vram_bad_pages";
const MAX_BLOCKS: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Counts {
    pub uncorrected: Option<u64>,
    pub corrected: Option<u64>,
    /// Older kernels, and most blocks, have no such count.
    pub deferred: Option<u64>,
}

/// The block that a counter file is for: `umc_err_count`, or from the MI300 on, `aca_umc`.
pub fn block_of(file: &str) -> Option<&str> {
    file.strip_suffix("_err_count").or_else(|| file.strip_prefix("aca_"))
}

/// None for a text with no count in it, such as `Query currently inaccessible`.
pub fn parse_counts(text: &str) -> Option<Counts> {
    let count = |key| value_of(text, key)?.parse().ok();
    let counts = Counts { uncorrected: count("ue:"), corrected: count("ce:"), deferred: count("de:") };
    counts.uncorrected.or(counts.corrected).or(counts.deferred).map(|_| counts)
}

/// Counts one `0x… : 0x… : R` line into `ecc`.
pub fn add_bad_page(ecc: &mut Ecc, line: &str) {
    match line.rsplit_once(':').map(|(_, state)| state.trim()) {
        Some("R") => ecc.retired_pages = add(ecc.retired_pages, Some(1)),
        Some("P") => ecc.retirement_pending = Some(true),
        Some("F") => ecc.remap_failed = Some(true),
        _ => ecc.incomplete |= !line.trim_matches([' ', '\0']).is_empty(),
    }
}

/// None for a card with no RAS files, which is usual outside data centres.
pub(super) fn read(device: &Folder, attributes: &mut Attributes) -> Option<Ecc> {
    let folder = attributes.or_note("ras", device.folder("ras"))?;
    let files = attributes.or_note("ras", folder.list(".", |file| block_of(file).is_some()))?;
    let mut ecc = Ecc::default();
    let mut pages =
        Ecc { retired_pages: Some(0), retirement_pending: Some(false), remap_failed: Some(false), ..Ecc::default() };
    if attributes.or_note(BAD_PAGES, folder.scan_lines(BAD_PAGES, |line| add_bad_page(&mut pages, line))).is_some() {
        ecc = pages;
    }

    let mut counted = Vec::new();
    let mut unreadable = Vec::new();
    for (file, block) in files.iter().take(MAX_BLOCKS).filter_map(|file| Some((file, block_of(file)?))) {
        // A block that has a file in each naming is counted once.
        if counted.contains(&block) {
            continue;
        }
        let Some(counts) = attributes.value(&folder, file, parse_counts) else {
            unreadable.push(block);
            continue;
        };
        counted.push(block);
        ecc.incomplete |= counts.uncorrected.is_none() || counts.corrected.is_none();
        ecc.uncorrected = add(ecc.uncorrected, counts.uncorrected);
        ecc.corrected = add(ecc.corrected, counts.corrected);
        ecc.deferred = add(ecc.deferred, counts.deferred);
    }
    ecc.incomplete |= unreadable.iter().any(|block| !counted.contains(block));
    Some(ecc).filter(|ecc| *ecc != Ecc::default())
}

fn add(sum: Option<u64>, count: Option<u64>) -> Option<u64> {
    count.map(|count| count.saturating_add(sum.unwrap_or(0))).or(sum)
}
