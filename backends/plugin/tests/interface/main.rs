//! The C interface itself: the header's layout, faulty plugins, and what crosses in each direction.

#[macro_use]
#[allow(dead_code)]
#[path = "../../src/abi.rs"]
mod abi;
#[path = "../support/mod.rs"]
mod support;

mod crossing;
mod example;
mod launches;
mod layout;
mod loading;
mod serving;
mod shutdown;

use gangway_core::{Backend, Ordinal, Result};
use libtest_mimic::{Arguments, Completion, Trial};
use std::path::PathBuf;
use support::Compiler;
use tempfile::TempDir;

/// A compiler and a folder, for one test.
struct Bench {
    compiler: Compiler,
    folder: TempDir,
}

impl Bench {
    fn library(&self, sources: &str, flags: &[&str]) -> PathBuf {
        let path = self.folder.path().join("plugin.so");
        self.compiler.library(sources, flags, &path).unwrap_or_else(|log| panic!("{log}"));
        path
    }

    /// Builds `probe.c` with these C statements run on its tables and its device's description.
    fn probe(&self, change: &str) -> PathBuf {
        self.library("tests/interface", &[&format!("-DCHANGE={change}")])
    }
}

fn open(path: impl AsRef<std::path::Path>) -> Result<Backend> {
    // SAFETY: each library is built from this crate's sources, and each fault in a probe is one
    // that is refused at load.
    unsafe { gangway_plugin::open(path, Ordinal(0)) }
}

/// A test that needs a C compiler.
fn with_bench(name: &str, test: impl FnOnce(&Bench) + Send + 'static) -> Trial {
    Trial::ignorable_test(name, || match Compiler::find() {
        Ok(compiler) => {
            test(&Bench { compiler, folder: tempfile::tempdir()? });
            Ok(Completion::Completed)
        }
        Err(reason) => Ok(Completion::ignored_with(reason)),
    })
}

/// Makes a trial of each named function of a [`Bench`].
macro_rules! trials {
    ($($test:path),* $(,)?) => { [$(with_bench(stringify!($test), $test)),*] };
}

fn main() -> std::process::ExitCode {
    let mut trials = loading::refusals();
    trials.extend(trials![
        layout::the_header_matches_the_rust_side,
        layout::the_header_is_strict_c99,
        loading::a_missing_symbol_is_refused_at_load,
        loading::tables_can_end_after_their_required_entries,
        loading::a_newer_plugin_loads,
        loading::each_device_has_its_own_description,
        shutdown::follows_the_last_close,
        shutdown::follows_a_listing_or_a_failed_open,
        shutdown::needs_a_driver_that_started,
        shutdown::is_not_read_beyond_an_older_table,
        shutdown::overlaps_no_other_call,
        crossing::a_description_arrives_whole,
        crossing::tuning_figures_arrive_whole,
        crossing::event_nodes_arrive_whole,
        crossing::event_nodes_need_their_claim_and_their_entry,
        crossing::each_status_has_its_kind,
        crossing::error_text_can_be_long_missing_or_damaged,
        crossing::commands_arrive_whole,
        crossing::a_recording_arrives_whole,
        crossing::a_kernel_arrives_whole,
        crossing::memory_calls_arrive_whole,
        crossing::what_is_not_claimed_is_not_asked,
        launches::structs_and_lists_arrive_whole,
        launches::configurations_arrive_whole,
        launches::a_module_arrives_whole,
        launches::claims_count_only_if_confirmed,
        serving::copies_and_promises_arrive_whole,
        serving::pages_priorities_and_times_cross_whole,
        serving::calls_on_peers_cross_whole,
        serving::a_graph_needs_no_entry_for_untouched_ranges,
        serving::nothing_new_reaches_an_older_plugin,
        example::builtins_agree_with_their_rust_bodies,
        example::going_out_of_bounds_is_a_device_fault,
        example::only_the_coherent_device_is_zero_copy,
        example::a_known_name_with_another_signature_is_unsupported,
    ]);
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
