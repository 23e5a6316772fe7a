//! Showing text that came from a file.

use std::fmt::{self, Display, Write};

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

/// The start of `text`. A file can hold a name of many megabytes.
pub(crate) fn clipped(text: &str) -> String {
    const MOST_CHARACTERS: usize = 300;
    match text.char_indices().nth(MOST_CHARACTERS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// A name as messages show it.
pub(crate) fn quoted(name: &str) -> String {
    format!("`{}`", Printable(clipped(name)))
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
