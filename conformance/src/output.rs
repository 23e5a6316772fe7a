//! Watching what a worker prints for patterns that fail a case.

use gangway_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use regex::bytes::Regex;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::thread;

/// A longer line is searched in pieces of this size, so that memory stays bounded.
const PIECE: usize = 1 << 20;
/// How much of one piece is searched again with the next.
const OVERLAP: usize = 4 << 10;
const QUOTED_LINES: usize = 3;
/// How much of a line is quoted before the start of its match, and after it.
const QUOTED_BYTES: (usize, usize) = (100, 400);

pub(crate) fn compile(pattern: &str) -> Result<Regex> {
    let refuse = |error: Error| error.context(format_args!("the pattern {pattern:?}"));
    let regex = Regex::new(pattern)
        .map_err(|error| refuse(Error::with_detail(ErrorKind::InvalidArgument, error)))?;
    // This is usually an unset variable in a script, or a stray `|`.
    if regex.is_match(b"") {
        return Err(refuse(Error::new(ErrorKind::InvalidArgument, "it matches empty text")));
    }
    Ok(regex)
}

/// The reading end of a worker's output. A thread passes it all on to standard error as it comes.
pub(crate) struct Output {
    pipe: PipeReader,
    /// Whoever reads the pipe holds this.
    search: Mutex<Search>,
}

impl Output {
    pub(crate) fn watch(patterns: &[Regex]) -> io::Result<(Arc<Self>, PipeWriter)> {
        let (pipe, writer) = io::pipe()?;
        let search = Search { patterns: patterns.to_vec(), ..Search::default() };
        let output = Arc::new(Self { pipe, search: Mutex::new(search) });
        let shared = output.clone();
        thread::Builder::new().name("worker output".into()).spawn(move || shared.forward())?;
        Ok((output, writer))
    }

    /// Describes the matches since the last call, in all that the worker has written by now.
    pub(crate) fn take_matches(&self) -> Option<String> {
        let mut search = self.search.lock();
        match self.drain(&mut search) {
            Ok(_) => search.take(),
            Err(error) => Some(format!("the worker's output could not be read: {error}")),
        }
    }

    /// Returns once the worker, and any process that it started, has closed the pipe.
    fn forward(&self) {
        let mut asked =
            libc::pollfd { fd: self.pipe.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        loop {
            // SAFETY: the list is the one entry that it is said to be.
            unsafe { libc::poll(&raw mut asked, 1, -1) };
            match self.drain(&mut self.search.lock()) {
                Ok(0) if asked.revents & libc::POLLHUP != 0 => return,
                Ok(_) => {}
                Err(_) => return,
            }
        }
    }

    /// Reads only what the pipe holds now, so a worker that never stops printing cannot keep it.
    fn drain(&self, search: &mut Search) -> io::Result<usize> {
        let mut len: libc::c_int = 0;
        // SAFETY: this request writes one `int`.
        if unsafe { libc::ioctl(self.pipe.as_raw_fd(), libc::FIONREAD, &raw mut len) } < 0 {
            return Err(io::Error::last_os_error());
        }
        let mut bytes = vec![0; len as usize];
        (&self.pipe).read_exact(&mut bytes)?;
        // The search goes on even if nobody reads standard error.
        _ = io::stderr().write_all(&bytes);
        search.feed(&bytes);
        Ok(bytes.len())
    }
}

#[derive(Default)]
struct Search {
    patterns: Vec<Regex>,
    /// The end of a line that has no newline yet.
    line: Vec<u8>,
    /// Whether the start of that line has been dropped, and whether it had a match.
    is_cut: bool,
    has_matched: bool,
    quotes: Vec<String>,
    count: usize,
}

impl Search {
    fn feed(&mut self, bytes: &[u8]) {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(part);
            if part.ends_with(b"\n") {
                self.end_line();
            } else if self.line.len() >= PIECE {
                self.search();
                self.line.drain(..self.line.len() - OVERLAP);
                self.is_cut = true;
            }
        }
    }

    fn end_line(&mut self) {
        self.line.pop_if(|byte| *byte == b'\n');
        self.line.pop_if(|byte| *byte == b'\r');
        self.search();
        self.line.clear();
        (self.is_cut, self.has_matched) = (false, false);
    }

    fn search(&mut self) {
        // Starting one byte in keeps `^` from matching at a cut.
        let find = |pattern: &Regex| pattern.find_at(&self.line, self.is_cut.into());
        let found = self.patterns.iter().find_map(find).filter(|_| !self.has_matched);
        let Some(start) = found.map(|found| found.start()) else { return };
        self.has_matched = true;
        self.count += 1;
        if self.quotes.len() < QUOTED_LINES {
            let (before, after) = QUOTED_BYTES;
            let quote =
                &self.line[start.saturating_sub(before)..self.line.len().min(start + after)];
            self.quotes.push(String::from_utf8_lossy(quote).into());
        }
    }

    fn take(&mut self) -> Option<String> {
        self.end_line();
        let (count, quotes) = (std::mem::take(&mut self.count), std::mem::take(&mut self.quotes));
        let more = match count - quotes.len() {
            0 => String::new(),
            more => format!("\nand {more} more like it"),
        };
        (count > 0).then(|| format!("the worker printed: {}{more}", quotes.join("\n")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    fn matches(pattern: &str, bytes: &[u8], chunk: usize) -> Option<String> {
        let mut search = Search { patterns: vec![compile(pattern).unwrap()], ..Search::default() };
        for chunk in bytes.chunks(chunk) {
            search.feed(chunk);
            assert!(search.line.len() < PIECE);
        }
        let found = search.take();
        assert_eq!(search.take(), None, "a match is reported once");
        found.map(|it| it.strip_prefix("the worker printed: ").unwrap().into())
    }

    #[rstest]
    #[case("VUID", b"fine\nsaw VUID-1\nfine\n", Some("saw VUID-1"))]
    #[case("^bad$", b"not bad\r\nbad\r\n", Some("bad"))]
    #[case("VUID", b"\xff\0 VUID", Some("\u{fffd}\0 VUID"))]
    #[case("a.b|a\\sb", b"a\nb\n", None)]
    #[case("e\\d", b"e1\ne2\ne3\ne4\ne5\n", Some("e1\ne2\ne3\nand 2 more like it"))]
    fn lines_match_however_they_arrive(
        #[case] pattern: &str,
        #[case] bytes: &[u8],
        #[case] quoted: Option<&str>,
        #[values(1, 3, 100)] chunk: usize,
    ) {
        assert_eq!(matches(pattern, bytes, chunk).as_deref(), quoted);
    }

    #[rstest]
    fn a_huge_line_is_searched_whole(#[values(0, PIECE - 100, PIECE - 2, PIECE + 9)] at: usize) {
        let mut line = vec![b'.'; PIECE + 5000];
        line[at..][..4].copy_from_slice(b"VUID");
        let quoted = matches("VUID", &line, 1 << 16).unwrap();
        assert!(quoted.len() <= 500 && quoted.trim_matches('.') == "VUID", "{quoted}");
    }

    #[test]
    fn a_cut_is_not_the_start_of_a_line() {
        assert_eq!(matches("^b", &[b"a", &vec![b'b'; PIECE + 9][..]].concat(), 1 << 16), None);
    }

    #[rstest]
    #[case("", "matches empty text")]
    #[case("error|", "matches empty text")]
    #[case("(", "unclosed group")]
    fn a_faulty_pattern_is_refused(#[case] pattern: &str, #[case] fault: &str) {
        let error = compile(pattern).unwrap_err();
        assert!(error.to_string().contains(fault), "{error}");
    }
}
