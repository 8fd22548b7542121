//! Making bounded, printable text out of what tools and the kernel print.

pub const MAX_NAME_BYTES: usize = 128;
pub const MAX_MESSAGE_BYTES: usize = 400;

/// One line with no control characters, cut to at most `max_bytes`.
pub fn printable(text: &str, max_bytes: usize) -> String {
    let mut line = String::new();
    for character in text.trim().chars() {
        if line.len() + character.len_utf8() > max_bytes {
            break;
        } else if character.is_whitespace() {
            line.push(' ');
        } else if !character.is_control() {
            line.push(character);
        }
    }
    line
}

/// Like [`printable`], where blank means unknown.
pub fn name(text: &str) -> Option<String> {
    Some(printable(text, MAX_NAME_BYTES)).filter(|name| !name.trim().is_empty())
}

/// What follows `key` on the first line that starts with it.
pub fn value_of<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim)
}

pub fn round_to(value: f64, decimals: i32) -> f64 {
    let scale = 10f64.powi(decimals);
    (value * scale).round() / scale
}

/// Splits a stream into lines, keeping only the start of an overlong one.
#[derive(Debug, Default)]
pub struct Lines {
    unfinished: Vec<u8>,
}

impl Lines {
    pub const MAX_BYTES: usize = 8192;

    pub fn feed(&mut self, bytes: &[u8], mut on_line: impl FnMut(&str)) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let content = piece.strip_suffix(b"\n");
            let room = Self::MAX_BYTES - self.unfinished.len();
            self.unfinished.extend(content.unwrap_or(piece).iter().take(room));
            if content.is_some() {
                on_line(&String::from_utf8_lossy(&self.unfinished));
                self.unfinished.clear();
            }
        }
    }
}
