//! The file that lists the cases which are known to fail.

use crate::case;
use crate::supervisor::is_known_id;
use gangway_core::{ByteSize, Error, ErrorKind, Result};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

const MAX_SIZE: ByteSize = ByteSize::mib(1);

#[derive(Debug, PartialEq, thiserror::Error)]
enum Problem {
    #[error("it is larger than {MAX_SIZE}")]
    TooLarge,
    #[error("it is not UTF-8: {0}")]
    NotUtf8(std::str::Utf8Error),
    #[error("the first line that is not a comment must be `version 1`")]
    NoVersion,
    #[error("it has version {0:?}, and this Gangway reads version 1")]
    WrongVersion(String),
    #[error("there is no case {0:?}{hint}", hint = nearest(.0))]
    UnknownCase(String),
    #[error("`{0}` has no reason: write one after it")]
    NoReason(String),
    #[error("`{0}` is on line {1} already")]
    Repeated(String, usize),
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::with_detail(ErrorKind::InvalidArgument, problem)
    }
}

/// Each id in the file, with its reason.
pub(crate) fn read(path: &Path) -> Result<BTreeMap<String, String>> {
    let mut bytes = Vec::new();
    let read = File::open(path)
        .and_then(|file| file.take(MAX_SIZE.get() as u64 + 1).read_to_end(&mut bytes));
    (read.map_err(Error::from).and_then(|_| parse(&bytes)))
        .map_err(|error| error.context(format_args!("expected failures in {}", path.display())))
}

fn parse(bytes: &[u8]) -> Result<BTreeMap<String, String>> {
    if bytes.len() > MAX_SIZE.get() {
        return Err(Problem::TooLarge.into());
    }
    let text = str::from_utf8(bytes).map_err(Problem::NotUtf8)?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut lines = (1..).zip(text.split(['\n', '\r'])).filter_map(|(number, line)| {
        let line = line.trim();
        let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let word = word.strip_suffix(':').filter(|it| !it.ends_with(':')).unwrap_or(word);
        (!line.is_empty() && !line.starts_with('#')).then_some((number, word, rest.trim_start()))
    });
    let at = |number: usize, problem| Error::from(problem).context(format_args!("line {number}"));
    match lines.next() {
        Some((_, "version", "1")) => {}
        Some((number, "version", other)) => {
            return Err(at(number, Problem::WrongVersion(shortened(other))));
        }
        Some((number, ..)) => return Err(at(number, Problem::NoVersion)),
        None => return Err(Problem::NoVersion.into()),
    }
    let mut found = BTreeMap::new();
    for (number, id, reason) in lines {
        if !is_known_id(id) {
            return Err(at(number, Problem::UnknownCase(shortened(id))));
        }
        if !reason.contains(char::is_alphanumeric) {
            return Err(at(number, Problem::NoReason(id.into())));
        }
        if let Some((earlier, _)) = found.insert(id, (number, reason)) {
            return Err(at(number, Problem::Repeated(id.into(), earlier)));
        }
    }
    Ok(found.into_iter().map(|(id, (_, reason))| (id.into(), reason.into())).collect())
}

fn shortened(text: &str) -> String {
    text.chars().take(100).collect()
}

fn nearest(id: &str) -> String {
    let nearest = case::all().map(|(known, _)| (strsim::levenshtein(id, &known), known)).min();
    let near = nearest.filter(|&(distance, _)| distance <= 3);
    near.map(|(_, known)| format!(": did you mean `{known}`?")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    const CLEAN: &str = "# Our NPU\nversion 1\n\n\
                         device::builtins_f32 it flushes subnormals: see #12\n\
                         worker::exits_cleanly the driver leaks\n";

    #[rstest]
    #[case::clean(CLEAN.into())]
    #[case::bom(format!("\u{feff}{CLEAN}"))]
    #[case::crlf(CLEAN.replace('\n', "\r\n"))]
    #[case::cr(CLEAN.replace('\n', "\r"))]
    #[case::no_last_newline(CLEAN.trim_end().into())]
    #[case::padded(CLEAN.replace('\n', " \t\n  "))]
    #[case::aligned(CLEAN.replace("f32 ", "f32 \t  "))]
    #[case::colons(CLEAN.replace("f32 ", "f32: ").replace("version", "version:"))]
    fn a_file_loads_however_it_is_saved(#[case] text: String) {
        let expected = [
            ("device::builtins_f32".into(), "it flushes subnormals: see #12".into()),
            ("worker::exits_cleanly".into(), "the driver leaks".into()),
        ];
        assert_eq!(parse(text.as_bytes()).unwrap(), expected.into());
    }

    #[rstest]
    #[case(b"", "must be `version 1`")]
    #[case(b"\ndevice::builtins_f32 why", "line 2: the first line that is not a comment must be")]
    #[case(b"version 2", "line 1: it has version \"2\", and this Gangway reads version 1")]
    #[case(b"version 1\r\ndevice:: all", "line 2: there is no case \"device::\"")]
    #[case(b"version 1\ndevice::builtin_f32 why", "did you mean `device::builtins_f32`?")]
    #[case(b"version 1\ndevice::builtins_f32", "line 2: `device::builtins_f32` has no reason")]
    #[case(b"version 1\ndevice::builtins_f32 # ", "has no reason")]
    #[case(
        b"version 1\ndevice::builtins_f32 a\n\ndevice::builtins_f32 b",
        "line 4: `device::builtins_f32` is on line 2 already"
    )]
    #[case(b"\xff\xfev\0e\0", "it is not UTF-8")]
    fn a_faulty_file_names_its_fault(#[case] bytes: &[u8], #[case] fault: &str) {
        let error = parse(bytes).unwrap_err();
        assert!(error.to_string().contains(fault), "{error}");
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    }

    #[test]
    fn an_endless_file_is_refused() {
        let error = read("/dev/zero".as_ref()).unwrap_err().to_string();
        assert!(error.ends_with("/dev/zero: it is larger than 1.0 MiB"), "{error}");
    }
}
