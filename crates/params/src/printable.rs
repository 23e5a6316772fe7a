//! Showing text that came from a file.

use std::fmt::{self, Display, Write};
use std::path::Path;

/// Displays text with its control characters escaped, so that a name from a file can neither
/// drive a terminal nor reorder or break a line. Every message of this crate goes through it.
///
/// ```
/// # use gangway_params::Printable;
/// assert_eq!(Printable("重み\u{1b}[2J\n").to_string(), r"重み\u{1b}[2J\n");
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Printable<T>(pub T);

impl<T: Display> Display for Printable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut escaped = String::new();
        for character in self.0.to_string().chars() {
            if character.is_control() || moves_text(character) {
                write!(escaped, "{}", character.escape_default())?;
            } else {
                escaped.push(character);
            }
        }
        f.pad(&escaped)
    }
}

/// Unicode's direction marks, overrides and isolates, and its line and paragraph separators.
fn moves_text(character: char) -> bool {
    matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

const MOST_CHARACTERS: usize = 300;

/// The start of `text`. A file can hold a string of many megabytes.
pub(crate) fn clipped(text: &str) -> String {
    match text.char_indices().nth(MOST_CHARACTERS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// A name as messages show it.
pub(crate) fn quoted(name: &str) -> String {
    format!("`{}`", Printable(clipped(name)))
}

/// Like [`quoted`], for a name that need not be UTF-8.
pub(crate) fn quoted_bytes(name: &[u8]) -> String {
    // A character takes up to four bytes, and one more than fits makes `clipped` add its dots.
    quoted(&escaped(&name[..name.len().min(4 * (MOST_CHARACTERS + 1))]))
}

/// The last component of `path`, as messages show it.
pub(crate) fn quoted_name(path: &Path) -> String {
    quoted_bytes(path.file_name().unwrap_or(path.as_os_str()).as_encoded_bytes())
}

/// `bytes` as text, with each byte that is not UTF-8 written as `\xE9`.
pub(crate) fn escaped(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02X}")));
    }
    text
}

/// The first few of `names`, and a count of the rest.
pub(crate) fn listed(names: &[impl AsRef<str>]) -> String {
    const MOST_NAMES: usize = 12;
    let shown: Vec<_> = names.iter().take(MOST_NAMES).map(|name| quoted(name.as_ref())).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}
