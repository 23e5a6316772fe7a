//! Picks the preprocessor's directives out of C or C++ text.

use std::borrow::Cow;

/// Each directive without its `#`, on one line and with no comments.
pub(super) fn directives(text: &[u8]) -> Vec<String> {
    let text = splice(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text));
    let (mut found, mut line, mut rest) = (Vec::new(), Vec::new(), &*text);
    while !rest.is_empty() {
        let (len, is_kept) = match rest {
            [b'\n' | b'\r', ..] => {
                found.extend(directive(&line));
                line.clear();
                rest = &rest[1..];
                continue;
            }
            [b'/', b'/', ..] => (line_len(rest), false),
            [b'/', b'*', inside @ ..] => (2 + len_through(inside, b"*/"), false),
            [b'"', ..] if ends_with_raw_prefix(&line) => (raw_string_len(rest), true),
            [b'\'', ..] if ends_with_number(&line) => (1, true),
            [b'"' | b'\'', ..] => (literal_len(rest), true),
            // Two slashes in a header's name do not start a comment.
            [b'<', ..] if line.trim_ascii_end().ends_with(b"include") => {
                (len_through(&rest[..line_len(rest)], b">"), true)
            }
            _ => {
                let is_special =
                    |byte: &u8| matches!(byte, b'\n' | b'\r' | b'/' | b'"' | b'\'' | b'<');
                (1 + rest[1..].iter().position(is_special).unwrap_or(rest.len() - 1), true)
            }
        };
        line.extend_from_slice(if is_kept { &rest[..len] } else { b" " });
        rest = &rest[len..];
    }
    found.extend(directive(&line));
    found
}

fn directive(line: &[u8]) -> Option<String> {
    let line = line.trim_ascii();
    let rest = [&b"#"[..], b"%:", b"??="].iter().find_map(|hash| line.strip_prefix(*hash))?;
    Some(String::from_utf8_lossy(rest.trim_ascii()).into_owned())
}

/// Joins each line that ends with a backslash to the next.
fn splice(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'\\') {
        return text.into();
    }
    let mut joined = Vec::with_capacity(text.len());
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        joined.extend_from_slice(line.trim_ascii_end().strip_suffix(b"\\").unwrap_or(line));
    }
    joined.into()
}

fn line_len(text: &[u8]) -> usize {
    text.iter().position(|byte| matches!(byte, b'\n' | b'\r')).unwrap_or(text.len())
}

/// The length of `text` up to the end of the first `end`, or all of it.
fn len_through(text: &[u8], end: &[u8]) -> usize {
    text.windows(end.len()).position(|window| window == end).map_or(text.len(), |at| at + end.len())
}

/// The length of the string or character at the start of `text`. An open one ends with its line.
pub(super) fn literal_len(text: &[u8]) -> usize {
    let mut is_escaped = false;
    for (at, &byte) in text.iter().enumerate().skip(1) {
        match byte {
            b'\n' | b'\r' => return at,
            _ if byte == text[0] && !is_escaped => return at + 1,
            _ => is_escaped = byte == b'\\' && !is_escaped,
        }
    }
    text.len()
}

fn raw_string_len(text: &[u8]) -> usize {
    match text.iter().take(18).position(|&byte| byte == b'(') {
        Some(open) => len_through(text, &[b")", &text[1..open], b"\""].concat()),
        None => literal_len(text),
    }
}

fn last_word(line: &[u8]) -> &[u8] {
    line.rsplit(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_').next().unwrap_or_default()
}

fn ends_with_raw_prefix(line: &[u8]) -> bool {
    matches!(last_word(line), b"R" | b"LR" | b"uR" | b"UR" | b"u8R")
}

/// An apostrophe after a number separates its digits.
fn ends_with_number(line: &[u8]) -> bool {
    last_word(line).first().is_some_and(u8::is_ascii_digit)
}
