//! Seeded damage to headers and indexes. Nothing may panic, and a header is accepted exactly when
//! the `safetensors` crate accepts it.

use crate::{Folder, file, holding, index};
use gangway_core::Result;
use gangway_params::Checkpoint;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use safetensors::SafeTensors;

const HEADER: &str = concat!(
    r#"{"__metadata__":{"format":"pt"},"first":{"dtype":"F32","shape":[2,1],"data_offsets":[0,8]},"#,
    r#""nothing":{"dtype":"I64","shape":[0,5],"data_offsets":[8,8]},"#,
    r#""重み":{"dtype":"F4","shape":[6],"data_offsets":[8,11]}}"#
);

const WORDS: &[&str] = &[
    "",
    "0",
    "1",
    "8",
    "-1",
    "1e3",
    "4294967296",
    "9223372036854775808",
    "18446744073709551615",
    "null",
    "[]",
    "{}",
    ",",
    "\"",
    " ",
    "\0",
    "\u{feff}",
    r"\u001b",
    r"\ud800",
    r"\\",
    "/",
    "..",
    "NaN",
    "BF16",
    "U8",
    "F6_E2M3",
];

#[derive(Clone, Debug)]
enum Edit {
    Flip(Index, u8),
    Splice(Index, usize, &'static str),
    /// Keeps the JSON well formed, so that the checks behind the parser are reached.
    Renumber(Index, &'static str),
    Cut(Index),
}

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let edit = prop_oneof![
        2 => (any::<Index>(), 0..8_u8).prop_map(|(at, bit)| Edit::Flip(at, bit)),
        3 => (any::<Index>(), 0..6_usize, select(WORDS)).prop_map(|(at, len, word)| Edit::Splice(at, len, word)),
        4 => (any::<Index>(), select(&WORDS[1..9])).prop_map(|(at, word)| Edit::Renumber(at, word)),
        1 => any::<Index>().prop_map(Edit::Cut),
    ];
    prop::collection::vec(edit, 1..4)
}

fn damaged(original: &[u8], edits: &[Edit]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for edit in edits {
        let len = bytes.len();
        let digits: Vec<_> = (0..len).filter(|&at| bytes[at].is_ascii_digit()).collect();
        match edit {
            _ if digits.is_empty() => {}
            Edit::Flip(at, bit) => bytes[at.index(len)] ^= 1 << bit,
            Edit::Splice(at, removed, word) => {
                let at = at.index(len);
                bytes.splice(at..len.min(at + removed), word.bytes());
            }
            Edit::Renumber(at, word) => {
                let at = *at.get(&digits);
                bytes.splice(at..=at, word.bytes());
            }
            Edit::Cut(at) => bytes.truncate(at.index(len)),
        }
    }
    bytes
}

fn assert_printable(result: &Result<Checkpoint>) {
    if let Err(error) = result {
        assert!(!error.to_string().contains(char::is_control), "{error:?}");
    }
}

fn assert_agrees_with_the_crate(bytes: &[u8]) {
    let ours = Checkpoint::open(Folder::new().write("model.safetensors", bytes));
    assert_printable(&ours);
    match (ours, SafeTensors::deserialize(bytes)) {
        (Err(_), Err(_)) => {}
        (Ok(ours), Ok(theirs)) => {
            assert_eq!(ours.len(), theirs.len());
            for (name, tensor) in &ours {
                let view = theirs.tensor(name).unwrap();
                assert_eq!(tensor.shape().dims(), view.shape());
                assert_eq!(tensor.dtype().name(), view.dtype().to_string());
                assert_eq!(tensor.size().get(), view.data().len());
            }
        }
        (ours, theirs) => panic!("{ours:?} against {theirs:?} for {}", bytes.escape_ascii()),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 1500,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damaged_headers(edits in edits()) {
        let header = damaged(HEADER.as_bytes(), &edits);
        let length = (header.len() as u64).to_le_bytes();
        assert_agrees_with_the_crate(&[&length[..], &header, &[7; 11]].concat());
    }

    #[test]
    fn damaged_files(edits in edits()) {
        assert_agrees_with_the_crate(&damaged(&file(HEADER, 11), &edits));
    }

    #[test]
    fn damaged_indexes(edits in edits(), utf16 in any::<bool>()) {
        let folder = Folder::new();
        folder.write("1", holding(&["a", "b"]));
        folder.write("2", holding(&["c"]));
        let text = index(&[("a", "1"), ("b", "1"), ("c", "2")]);
        let bytes = match utf16 {
            true => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            false => text.into_bytes(),
        };
        let opened = Checkpoint::open(folder.write("index.json", damaged(&bytes, &edits)));
        assert_printable(&opened);
        for (_, tensor) in opened.iter().flatten() {
            prop_assert_eq!(tensor.path().parent(), Some(folder.path()));
        }
    }
}
