//! Runs libFuzzer on the parser that `FUZZ_TARGET` names. With none named, it writes each parser's
//! seeds to `TARGET/corpus` in the working directory.

#![no_main]

#[path = "../tests/checkpoints/fuzz/targets.rs"]
mod targets;

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs, process};
use targets::{TARGETS, Target};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/samples");

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let Ok(name) = env::var("FUZZ_TARGET") else {
        TARGETS.iter().for_each(write_seeds);
        process::exit(0)
    };
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names no target")
});

fn write_seeds(target: &Target) {
    let corpus = Path::new(target.name).join("corpus");
    fs::create_dir_all(&corpus).unwrap();
    for (number, seed) in target.seeds(Path::new(SAMPLES)).iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&TARGET), |bytes: &[u8]| {
    TARGET.check(Path::new(SAMPLES), bytes);
});
