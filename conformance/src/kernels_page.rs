//! Generates `docs/test-kernels.md` from what the cases load on the simulator.

use crate::case;
use crate::fixture::Fixture;
use crate::listing;
use crate::shelf::{Shelf, stem_of};
use gangway_core::kernel::KernelSpec;
use gangway_core::layer::Layer;
use gangway_core::{Backend, Capability, KernelHandle, Ordinal, Result};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::{env, fs};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/test-kernels.md");

const INTRODUCTION: &str = "# The suite's test kernels

The kernels and modules that [the suite](conformance.md) loads, for a device that has them by name or
[from images](backend-kernels.md#images-of-the-test-kernels). Each heading is the name of an image
without its ending. The `GW_` and `gw_` names are those of [portable bodies](kernels.md).
This page is generated from the cases, and `gangway conform --device sim --export-kernels DIR` writes
the same text beside whole files to compile.
";

/// Names in the cases that no device has to supply: they test the compiler, must fail to load, or
/// have no body to list.
const NOT_LISTED: &[&str] = &[
    "absent",
    "defines",
    "fault",
    "faulty",
    "flags",
    "folders",
    "headers",
    "size",
    "templates",
    "undeclared",
    "unusable",
    "value",
];

/// Notes each listing that is loaded under each stem.
#[derive(Clone, Default)]
struct Loads(Arc<Mutex<BTreeMap<String, Vec<String>>>>);

// SAFETY: every call is forwarded unchanged.
unsafe impl Layer for Loads {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn load_kernel(&self, inner: &Backend, spec: &KernelSpec) -> Result<KernelHandle> {
        if let Some(stem) = stem_of(spec) {
            self.0.lock().entry(stem).or_default().push(listing::kernel(spec));
        }
        // SAFETY: the two methods have one contract.
        unsafe { inner.device().load_kernel(spec) }
    }
}

/// The page, from the cases that `is_run` picks. It names the first case that loads each kernel.
fn page(is_run: impl Fn(&str) -> bool) -> String {
    let (folder, loads, mut sections) =
        (tempfile::tempdir().unwrap(), Loads::default(), BTreeMap::new());
    let mut shelf = Shelf::default();
    shelf.exports = Some(folder.path().into());
    let layer = loads.clone();
    let open = Arc::new(move || Ok(gangway_sim::open(Ordinal(0))?.layered(layer.clone())));
    let info = open().map(|backend: Backend| backend.info().clone()).unwrap();
    for (id, case) in case::all().filter(|(id, case)| !case.own_process && is_run(id)) {
        let fx = Fixture::new(open.clone(), info.clone(), shelf.clone());
        // With no compiler a module's case stops early, but not before it has asked for the module.
        _ = fx.require(case.needs).and_then(|()| (case.check)(&fx));
        for file in fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path()) {
            let name = file.file_name().unwrap().to_str().unwrap();
            if let Some(stem) = name.strip_suffix(".txt").filter(|it| it.starts_with("gw_test_")) {
                let text = fs::read_to_string(&file).unwrap();
                let section =
                    format!("\n## `{stem}`\n\nFirst used by `{id}`.\n\n```c\n{text}```\n");
                sections.entry(stem.to_owned()).or_insert(section);
            }
            fs::remove_file(file).unwrap();
        }
    }
    for (stem, listings) in &*loads.0.lock() {
        let is_one_kernel = listings.iter().all(|listing| *listing == listings[0]);
        assert!(
            is_one_kernel,
            "one image cannot serve each `{stem}`: rename one, or see `stem_of`"
        );
    }
    INTRODUCTION.to_owned() + &sections.into_values().collect::<String>()
}

/// The rest of each name in the cases' source that starts with `gw_test_`.
fn names_in(folder: &Path) -> Vec<String> {
    let in_file = |path: &Path| {
        let is_end = |letter: char| !letter.is_alphanumeric() && letter != '_';
        let text = fs::read_to_string(path).unwrap();
        let rests = text.split("gw_test_").skip(1);
        rests.filter_map(|rest| rest.split(is_end).next().map(String::from)).collect()
    };
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { names_in(&path) } else { in_file(&path) }).collect()
}

/// Running every case is slow. So the check runs those that the page names, and looks through the
/// source for kernels that the page lacks.
#[test]
fn the_page_of_test_kernels_is_current() {
    if env::var_os("GANGWAY_UPDATE_DOCS").is_some() {
        fs::write(PAGE, page(|_| true)).unwrap();
    }
    let advice = "run `GANGWAY_UPDATE_DOCS=1 cargo test -p gangway-conformance --lib`";
    let written = fs::read_to_string(PAGE).unwrap();
    let current = page(|id| written.contains(&format!("`{id}`")));
    assert!(written == current, "docs/test-kernels.md is out of date: {advice}");
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for name in ["cases", "rig"].into_iter().flat_map(|it| names_in(&source.join(it))) {
        let is_listed =
            ['(', '`'].iter().any(|end| written.contains(&format!("gw_test_{name}{end}")));
        let is_known = is_listed || NOT_LISTED.contains(&&*name);
        assert!(is_known, "docs/test-kernels.md lacks `gw_test_{name}`: {advice}");
    }
}
