//! Puts the user's own files and lines in a compiler's log.

/// What the drivers that ignore `#line` call the source.
const SOURCE_NAMES: [&str; 3] = ["input.cl", "<kernel>", "<source>"];

/// `log`, with each position in `source` as its `#line` directives give it, and with the first
/// text of each of `renames` replaced by the second.
pub(crate) fn relocate(log: &str, source: &str, renames: &[(String, String)]) -> String {
    let relocate_line = |line: &str| {
        let relocated = SOURCE_NAMES.iter().find_map(|name| {
            let (before, after) = line.split_once(&format!("{name}:"))?;
            let (number, after) = after.split_once(':')?;
            let (file, number) = position(source, number.parse().ok()?)?;
            // The user's file may have such a name too.
            let is_drivers = !source.contains(&format!("{name}\"\n"))
                && before.chars().next_back().is_none_or(char::is_whitespace);
            is_drivers.then(|| format!("{before}{file}:{number}:{after}"))
        });
        relocated.unwrap_or_else(|| line.into())
    };
    let log = log.trim().lines().map(relocate_line).collect::<Vec<_>>().join("\n");
    renames.iter().fold(log, |log, (from, to)| log.replace(from, to))
}

/// The file and line that the last `#line` before line `number` of `source` gives that line.
fn position(source: &str, number: usize) -> Option<(&str, usize)> {
    let directives = source.lines().zip(1..number).filter_map(|(line, at)| {
        let (first, file) = line.strip_prefix("#line ")?.split_once(' ')?;
        Some((file.trim_matches('"'), first.parse::<usize>().ok()?.checked_add(number - at - 1)?))
    });
    directives.last()
}
