//! Header files that start with a byte order mark, which NVRTC cannot read from disk.

use super::{Source, without_mark};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// In-memory headers that take the place of the user's marked files, each after its name.
///
/// NVRTC finds an in-memory header by the name in the `#include`. So each such name forwards to one
/// copy under the file's path, which keeps `#pragma once` and the file's own includes working. A
/// name that means different files in different places is left alone.
pub(super) fn replacements(
    source: Source<'_>,
    in_memory: &[(&str, &str)],
    folders: &[PathBuf],
) -> Vec<(String, String)> {
    let texts = in_memory.iter().copied().chain([(source.name, source.text)]);
    let mut pending: Vec<_> = texts.map(|(name, text)| (name.into(), text.to_owned())).collect();
    let mut meanings = BTreeMap::<String, BTreeSet<PathBuf>>::new();
    let (mut seen, mut marked) = (BTreeSet::new(), BTreeMap::new());
    while let Some((includer, text)) = pending.pop() {
        let beside = Path::parent(PathBuf::as_path(&includer));
        for (name, is_quoted) in text.lines().filter_map(included_name) {
            let folders = folders.iter().map(PathBuf::as_path);
            let mut paths = beside.filter(|_| is_quoted).into_iter().chain(folders);
            let found = paths.find_map(|folder| {
                folder.join(name).canonicalize().ok().filter(|path| path.is_file())
            });
            let is_file = in_memory.iter().all(|(other, _)| *other != name);
            let Some(path) = found.filter(|_| is_file) else { continue };
            meanings.entry(name.into()).or_default().insert(path.clone());
            if seen.insert(path.clone())
                && let Ok(bytes) = std::fs::read(&path)
            {
                let text = String::from_utf8_lossy(&bytes);
                if without_mark(&text).len() < text.len() {
                    marked.insert(path.clone(), without_mark(&text).to_owned());
                }
                pending.push((path, without_mark(&text).to_owned()));
            }
        }
    }
    let mut headers = BTreeMap::new();
    for (name, paths) in meanings {
        let Some(path) = paths.first().filter(|_| paths.len() == 1) else { continue };
        if let Some(text) = marked.get(path) {
            headers.insert(name, format!("#include \"{}\"\n", path.display()));
            headers.insert(path.display().to_string(), text.clone());
        }
    }
    headers.into_iter().collect()
}

/// The name in an `#include` line, and whether it is in quotes.
fn included_name(line: &str) -> Option<(&str, bool)> {
    let operand = line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("include")?.trim();
    let (name, _) = operand.strip_prefix(['"', '<'])?.split_once(['"', '>'])?;
    Some((name, operand.starts_with('"')))
}
