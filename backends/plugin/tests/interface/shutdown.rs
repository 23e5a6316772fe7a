//! When the `shutdown` entry is called. `lifecycle/plugin.c` says what the letters stand for.

use crate::{Bench, open};
use gangway_core::Ordinal;
use std::path::PathBuf;

struct Logged {
    path: PathBuf,
    log: PathBuf,
}

impl Logged {
    fn build(bench: &Bench, change: &str) -> Self {
        let log = bench.folder.path().join("log");
        let flags = [format!("-DLOG={log:?}"), format!("-DCHANGE={change}")];
        Self { path: bench.library("tests/interface/lifecycle", &[&flags[0], &flags[1]]), log }
    }

    /// The calls since this was last asked.
    fn calls(&self) -> String {
        let calls = std::fs::read_to_string(&self.log).unwrap();
        std::fs::write(&self.log, "").unwrap();
        calls
    }

    fn list(&self) {
        // SAFETY: only the root table is called, which keeps the header's promises.
        assert_eq!(unsafe { gangway_plugin::devices(&self.path) }.unwrap().len(), 2);
    }

    fn fail_to_open(&self, ordinal: u32) {
        // SAFETY: as in `list`.
        unsafe { gangway_plugin::open(&self.path, Ordinal(ordinal)) }.unwrap_err();
    }
}

pub(crate) fn follows_the_last_close(bench: &Bench) {
    let plugin = Logged::build(bench, "");
    let other_name = bench.folder.path().join("link.so");
    std::fs::hard_link(&plugin.path, &other_name).unwrap();
    for _ in 0..2 {
        let (first, second) = (open(&plugin.path).unwrap(), open(&other_name).unwrap());
        assert_eq!(plugin.calls(), "CDOCDO");
        drop(first);
        plugin.list();
        plugin.fail_to_open(1);
        assert_eq!(plugin.calls(), "XCDDCDO");
        drop(second);
        assert_eq!(plugin.calls(), "XS");
    }
}

pub(crate) fn follows_a_listing_or_a_failed_open(bench: &Bench) {
    let plugin = Logged::build(bench, "");
    plugin.list();
    assert_eq!(plugin.calls(), "CDDS");
    plugin.fail_to_open(1);
    assert_eq!(plugin.calls(), "CDOS");
    plugin.fail_to_open(2);
    assert_eq!(plugin.calls(), "CS");
}

pub(crate) fn needs_a_driver_that_started(bench: &Bench) {
    let plugin = Logged::build(bench, "start_status = GW_ERROR_UNAVAILABLE");
    plugin.fail_to_open(0);
    assert_eq!(plugin.calls(), "C");
}

pub(crate) fn is_not_read_beyond_an_older_table(bench: &Bench) {
    let plugin = Logged::build(bench, "plugin.struct_size = offsetof(gw_plugin, shutdown)");
    drop(open(&plugin.path).unwrap());
    assert_eq!(plugin.calls(), "CDOX");
}

pub(crate) fn overlaps_no_other_call(bench: &Bench) {
    let plugin = Logged::build(bench, "");
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..100).for_each(|_| drop(open(&plugin.path).unwrap())));
        }
    });
    let calls = plugin.calls();
    assert!(!calls.contains('!') && calls.ends_with("XS"), "{calls}");
    assert_eq!(calls.matches('X').count(), 300);
}
