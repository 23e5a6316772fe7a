//! Writing results to standard output, and errors to standard error.

use gangway::params::Printable;
use gangway::{Error, Result};
use serde::Serialize;
use std::fmt::{Display, Write as _};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

/// Prints a line. A reader that has seen enough, as `head` has, is not an error.
pub(crate) fn print(text: impl Display) -> Result<()> {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    match writeln!(stdout, "{text}").and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::from(error).context("writing to standard output"))
        }
        _ => Ok(()),
    }
}

/// Prints JSON in ASCII. JSON itself lets some control characters through, and names come from
/// files.
pub(crate) fn print_json(value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_string_pretty(value).map_err(io::Error::from)?;
    let mut ascii = String::with_capacity(json.len());
    for character in json.chars() {
        if character < '\u{7f}' {
            ascii.push(character);
        } else {
            for unit in character.encode_utf16(&mut [0; 2]) {
                _ = write!(ascii, "\\u{unit:04x}");
            }
        }
    }
    print(ascii)
}

/// Prints `error`, and gives the status to exit with.
pub(crate) fn fail(error: impl Display) -> ExitCode {
    let lines: Vec<_> = error.to_string().lines().map(|line| Printable(line).to_string()).collect();
    _ = writeln!(io::stderr(), "error: {}", lines.join("\n"));
    ExitCode::FAILURE
}

/// Puts the name of the file at fault in front of an error.
pub(crate) fn in_file<E: Into<Error>>(path: &Path) -> impl Fn(E) -> Error {
    move |error| error.into().context(Printable(path.display()))
}
