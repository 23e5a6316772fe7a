//! A quick, seeded form of the fuzzer in `fuzz/`.

pub(crate) mod targets;

use crate::samples::sample;
use fastrand::Rng;
use std::panic;
use targets::TARGETS;

const ROUNDS: u64 = 400;

/// Changes one thing: a bit, a byte, a number, or where a run of bytes is.
fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>) {
    const EDGES: [u64; 7] = [0, 1, 0x7F, 0xFFFF, 1 << 31, 1 << 63, u64::MAX];
    if bytes.is_empty() {
        return;
    }
    let start = rng.usize(..bytes.len());
    let run = start..bytes.len().min(start + rng.usize(1..=16));
    match rng.u8(..12) {
        0..3 => bytes[start] ^= 1 << rng.u8(..8),
        3..5 => bytes[start] = rng.u8(..),
        5..7 => bytes[start] = bytes[rng.usize(..bytes.len())],
        7..9 => {
            let edge = EDGES[rng.usize(..EDGES.len())].to_le_bytes();
            bytes[run].iter_mut().zip(edge).for_each(|(byte, new)| *byte = new);
        }
        9 => drop(bytes.drain(run)),
        10 => {
            let (copy, at) = (bytes[run].to_vec(), rng.usize(..bytes.len()));
            bytes.splice(at..at, copy);
        }
        _ => bytes.truncate(start),
    }
}

#[test]
fn a_mutated_file_opens_or_gets_a_typed_error() {
    let samples = sample("");
    for target in &TARGETS {
        let (name, seeds) = (target.name, target.seeds(&samples));
        assert!(seeds.iter().any(|seed| target.check(&samples, seed)), "{name} opens no seed");
        let opens = |&round: &u64| {
            let mut rng = Rng::with_seed(round);
            let mut bytes = seeds[rng.usize(..seeds.len())].clone();
            (0..rng.u8(1..=3)).for_each(|_| mutate(&mut rng, &mut bytes));
            let checked = panic::catch_unwind(|| target.check(&samples, &bytes));
            checked.unwrap_or_else(|_| panic!("{name} fails in round {round}"))
        };
        let opened = (0..ROUNDS).filter(opens).count() as u64;
        assert!((1..ROUNDS).contains(&opened), "{name} opened {opened} mutants of {ROUNDS}");
    }
}
