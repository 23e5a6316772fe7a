//! The runtime's modules use each other in one direction only.

use std::fs;
use std::path::{Path, PathBuf};

/// What the crate's root defines itself.
const HELPERS: [&str; 2] = ["refuse", "unique_id"];

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// The first name of each path in `code` that starts at the crate's root.
fn roots(code: &str) -> impl Iterator<Item = &str> {
    let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths =
        lines.filter(|line| !line.contains("$crate")).flat_map(|it| it.split("crate::").skip(1));
    paths.flat_map(|path| {
        let names = path.strip_prefix('{').map_or(vec![path], |list| list.split(", ").collect());
        names
            .into_iter()
            .filter_map(|name| name.split(|c: char| !c.is_alphanumeric() && c != '_').next())
    })
}

#[test]
fn a_module_names_only_the_floors_beneath_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = fs::read_to_string(source.join("lib.rs")).unwrap();
    let floors = root.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';'));
    let floors: Vec<_> = floors.collect();
    assert_eq!((floors.first(), floors.last()), (Some(&"sync"), Some(&"sleep")));
    for (level, floor) in floors.iter().enumerate() {
        for file in files(&source.join(floor)) {
            for name in roots(&fs::read_to_string(&file).unwrap()) {
                let is_allowed = floors[..=level].contains(&name) || HELPERS.contains(&name);
                assert!(is_allowed, "{} uses `crate::{name}`", file.display());
            }
        }
    }
}
