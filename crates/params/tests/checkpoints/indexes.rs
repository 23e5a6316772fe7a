//! Indexes of shards.

use crate::{Folder, holding, index, names_at, refusal};
use gangway_core::ErrorKind;
use gangway_params::{Checkpoint, Defect, Limit};
use rstest::rstest;
use std::fs;

const INDEX: &str = "model.safetensors.index.json";
const HOMES: &[(&str, &str)] = &[("a", "one.safetensors"), ("é", "two.safetensors")];

fn sharded() -> Folder {
    let folder = Folder::new();
    folder.write("one.safetensors", holding(&["a", "unlisted"]));
    folder.write("two.safetensors", holding(&["a", "é"]));
    folder.write(INDEX, index(HOMES));
    folder
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

#[test]
fn the_index_decides_which_tensors_and_from_where() {
    let folder = sharded();
    let checkpoint = Checkpoint::open(folder.path().join(INDEX)).unwrap();
    assert_eq!(crate::names(&checkpoint), ["a", "é"]);
    assert!(checkpoint.get("a").unwrap().path().ends_with("one.safetensors"));
}

#[rstest]
#[case::line_ends(|text: &str| text.replace('\n', "\r\n").into_bytes())]
#[case::utf8_mark(|text: &str| format!("\u{feff}{text}\r\n").into_bytes())]
#[case::utf16_le(|text: &str| utf16(&format!("\u{feff}{text}"), u16::to_le_bytes))]
#[case::utf16_be(|text: &str| utf16(&format!("\u{feff}{text}"), u16::to_be_bytes))]
#[case::utf16_le_unmarked(|text: &str| utf16(text, u16::to_le_bytes))]
#[case::utf16_be_unmarked(|text: &str| utf16(text, u16::to_be_bytes))]
#[case::backslashes(|text: &str| text.replace("\"one", r#"".\\one"#).into_bytes())]
#[case::escaped(|text: &str| text.replace('é', r"\u00e9").into_bytes())]
fn an_index_saved_on_windows_is_read(#[case] save: fn(&str) -> Vec<u8>) {
    assert_eq!(names_at(sharded().write(INDEX, save(&index(HOMES)))), ["a", "é"]);
}

#[test]
fn an_index_is_known_by_its_contents_too() {
    assert_eq!(names_at(sharded().write("index.json.txt", index(HOMES))), ["a", "é"]);
}

#[test]
fn metadata_may_hold_the_floats_that_python_writes() {
    let folder = Folder::new();
    folder.write("NaN", holding(&["\"NaN\\"]));
    let text = r#"{"metadata": [NaN, -Infinity], "weight_map": {"\"NaN\\": "NaN"}, "x": NaN}"#;
    assert_eq!(names_at(folder.write(INDEX, text)), ["\"NaN\\"]);
}

#[test]
fn shards_may_be_in_a_subfolder() {
    let folder = Folder::new();
    folder.write("parts/one", holding(&["a", "b"]));
    let homes = [("a", "parts/one"), ("b", r"parts\one")];
    assert_eq!(names_at(folder.write(INDEX, index(&homes))), ["a", "b"]);
}

#[rstest]
fn a_path_outside_the_folder_is_refused(
    #[values("../one", "x/../../one", r"..\one", "/one", r"\\host\one", r"C:\one", "c:one")]
    shard: &str,
) {
    let folder = Folder::new();
    folder.write("one", holding(&["a"]));
    let path = folder.write(&format!("model/{INDEX}"), index(&[("a", shard)]));
    let (_, detail) = refusal(&path);
    assert_eq!((detail.path, detail.defect), (path, Defect::OutsideFolder { shard: shard.into() }));
}

#[test]
fn a_missing_shard_is_named() {
    let folder = sharded();
    let shard = folder.path().join("two.safetensors");
    fs::remove_file(&shard).unwrap();
    let (_, detail) = refusal(folder.path());
    assert_eq!((detail.path, detail.defect), (shard, Defect::MissingShard));
}

#[test]
fn a_broken_promise_names_the_tensor_and_the_shard() {
    let folder = sharded();
    let shard = folder.write("two.safetensors", holding(&["a"]));
    let (_, detail) = refusal(folder.path());
    assert_eq!((detail.path, detail.defect), (shard, Defect::MissingTensor { name: "é".into() }));
}

#[rstest]
#[case::config(br#"{"hidden_size": 8}"#, "weight_map")]
#[case::list(b"[]", "an object with a `weight_map`")]
#[case::empty(b"", "it is empty")]
#[case::comment(
    b"{\n  // shards\n}",
    "not valid JSON (key must be a string at line 2 column 3): `// shards`"
)]
#[case::cut(br#"{"weight_map": {"a": "one"#, "truncated")]
#[case::number(br#"{"weight_map": {"a": 1}}"#, "expected a string")]
#[case::no_name(br#"{"weight_map": {"a": "./"}}"#, "not a file's name")]
#[case::two_homes(br#"{"weight_map": {"a": "one", "a": "two"}}"#, "`a` in `one` and in `two`")]
#[case::two_maps(br#"{"weight_map": {}, "weight_map": {}}"#, "duplicate")]
#[case::code_page(b"{\n\"weight_map\": {\"\xe9\": \"one\"}}", "line 2 is not UTF-8")]
#[case::lfs(b"version https://git-lfs.github.com/spec/v1\n", "Git LFS")]
fn a_damaged_index_is_explained(#[case] contents: &[u8], #[case] cause: &str) {
    let (error, detail) = refusal(sharded().write(INDEX, contents));
    assert_eq!(error.kind(), ErrorKind::BadCheckpoint);
    assert!(detail.path.ends_with(INDEX) && error.to_string().contains(cause), "{error}");
}

#[test]
fn a_huge_index_is_refused_unread() {
    let folder = Folder::new();
    let path = folder.path().join(INDEX);
    fs::File::create(&path).unwrap().set_len(Limit::IndexBytes.most() + 1).unwrap();
    assert_eq!(refusal(path).0.kind(), ErrorKind::LimitExceeded);
}

#[test]
fn an_index_of_too_many_tensors_is_refused() {
    let pairs = r#""a":"b","#.repeat(Limit::Tensors.most() as usize + 1);
    let (error, _) =
        refusal(Folder::new().write(INDEX, format!(r#"{{"weight_map":{{{pairs}"":""}}}}"#)));
    assert_eq!(error.kind(), ErrorKind::LimitExceeded);
}
