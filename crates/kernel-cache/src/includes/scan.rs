//! Follows a source's includes from file to file.

use super::directives::directives;
use super::macros::{Macros, split_word};
use super::snapshot::{RealFolders, Stamp};
use super::{Includes, Unknown};
use crate::key::Digest;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// The most bytes of headers that a scan reads.
const MAX_BYTES: u64 = 256 << 20;

/// Every path that a compiler might try, with the stamp and the contents of the file there, if any.
pub(super) type Paths = BTreeMap<PathBuf, Option<(Stamp, Digest)>>;

/// The folder of the file that holds a directive.
type Beside = Rc<Path>;

#[derive(Default)]
struct Scan {
    folders: Vec<PathBuf>,
    macros: Macros,
    /// The operands that are yet to be looked up.
    pending: Vec<(Beside, String)>,
    /// The operands that go through macros, and the conditions. A later file may define more.
    computed: BTreeSet<(Beside, String)>,
    conditions: BTreeSet<(Beside, String)>,
    looked_up: HashSet<(Beside, String)>,
    searched: HashSet<String>,
    real_folders: RealFolders,
    paths: Paths,
    bytes: u64,
}

pub(super) fn scan(includes: &Includes<'_>) -> Result<Paths, Unknown> {
    let mut scan = Scan { folders: includes.folders.clone(), ..Scan::default() };
    scan.read_options(&includes.options)?;
    scan.folders.push(".".into());
    for (name, text) in &includes.texts {
        scan.read(Path::new(name).parent().unwrap_or(Path::new("")).into(), text.as_bytes());
    }
    loop {
        while let Some((beside, operand)) = scan.pending.pop() {
            scan.look_up(&beside, &operand)?;
        }
        let mut operands = Vec::new();
        for (beside, operand) in &scan.computed {
            let names = scan.macros.expansions(operand)?;
            operands.extend(names.into_iter().map(|name| (beside.clone(), name)));
        }
        for (beside, name) in scan.macros.probes(&scan.conditions)? {
            operands.push((beside.clone(), name));
        }
        operands.into_iter().for_each(|(beside, operand)| scan.queue(beside, operand));
        if scan.pending.is_empty() {
            return Ok(scan.paths);
        }
    }
}

impl Scan {
    fn read_options(&mut self, options: &[String]) -> Result<(), Unknown> {
        const UNFOLLOWED: [&str; 9] = [
            "@",
            "--options-file",
            "-optf",
            "-include-pch",
            "--use-pch",
            "-use-pch",
            "-iprefix",
            "-ivfsoverlay",
            "-Wp,",
        ];
        const FOLDER: [&str; 6] =
            ["-I", "--include-path", "--include-directory", "-isystem", "-iquote", "-idirafter"];
        const FORCED: [&str; 4] = ["--pre-include", "--include", "-include", "-imacros"];
        let mut options = options.iter().map(|option| option.trim());
        while let Some(option) = options.next() {
            if UNFOLLOWED.iter().any(|prefix| option.starts_with(prefix)) {
                return Err(format!("the option `{option}` makes the compiler read unknown files"));
            }
            let mut value =
                |names: &[&str]| match names.iter().find_map(|name| option.strip_prefix(name))? {
                    "" => options.next(),
                    joined => Some(joined.strip_prefix('=').unwrap_or(joined).trim()),
                };
            if let Some(folder) = value(&FOLDER) {
                self.folders.push(folder.trim_matches('"').into());
            } else if let Some(header) = value(&FORCED) {
                self.queue(Path::new("").into(), format!("\"{}\"", header.trim_matches('"')));
            } else if let Some(definition) = value(&["-D", "--define-macro"]) {
                let (name, value) = definition.split_once('=').unwrap_or((definition, "1"));
                self.macros.define(&format!("{name} {value}"));
            }
        }
        Ok(())
    }

    fn read(&mut self, beside: Beside, text: &[u8]) {
        for directive in directives(text) {
            let (keyword, rest) = split_word(&directive);
            let rest = rest.trim_start();
            match keyword {
                "include" | "include_next" | "import" | "embed" => {
                    match rest.starts_with(['"', '<']) {
                        true => self.queue(beside.clone(), rest.into()),
                        false => _ = self.computed.insert((beside.clone(), rest.into())),
                    }
                }
                "define" => self.macros.define(rest),
                "if" | "elif" => _ = self.conditions.insert((beside.clone(), rest.into())),
                _ => {}
            }
        }
    }

    fn queue(&mut self, beside: Beside, operand: String) {
        if self.looked_up.insert((beside.clone(), operand.clone())) {
            self.pending.push((beside, operand));
        }
    }

    /// Visits each path that `"name"` or `<name>` can mean. Anything else does not compile.
    fn look_up(&mut self, beside: &Path, operand: &str) -> Result<(), Unknown> {
        let between = |open, close| Some(operand.strip_prefix(open)?.split_once(close)?.0);
        let (quoted, angled) = (between('"', '"'), between('<', '>'));
        let Some(name) = quoted.or(angled) else { return Ok(()) };
        let mut paths = Vec::from_iter(quoted.map(|name| beside.join(name)));
        // The folder in an in-memory header's name is relative to the include folders.
        let nested = quoted.filter(|_| beside.is_relative()).map(|name| beside.join(name));
        let name = self.searched.insert(name.into()).then(|| name.into());
        for name in nested.into_iter().chain(name) {
            paths.extend(self.folders.iter().map(|folder| folder.join(&name)));
        }
        paths.into_iter().try_for_each(|path| self.visit(path))
    }

    fn visit(&mut self, path: PathBuf) -> Result<(), Unknown> {
        if self.paths.contains_key(&path) {
            return Ok(());
        }
        let unknown = |error: std::io::Error| format!("reading {}: {error}", path.display());
        // The stamp is taken first, so that an edit during the read shows later as a change.
        let Some(stamp) = Stamp::of(&path, &mut self.real_folders).map_err(unknown)? else {
            self.paths.insert(path, None);
            return Ok(());
        };
        self.bytes += stamp.len;
        if self.bytes > MAX_BYTES {
            return Err(format!("its headers hold more than {MAX_BYTES} bytes"));
        }
        let text = std::fs::read(&path).map_err(unknown)?;
        // In real folders, headers that include each other lead to finitely many paths.
        let beside = self.real_folders.of(&path).map_err(unknown)?;
        self.read(beside, &text);
        self.paths.insert(path, Some((stamp, Digest::default().with(text))));
        Ok(())
    }
}
