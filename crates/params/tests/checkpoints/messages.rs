//! Every refusal says which file, which field and what to do.

use crate::{Folder, file, holding, index, refusal};
use gangway_params::Checkpoint;
use rstest::rstest;

const FILE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

fn tensor(entry: &str) -> Vec<u8> {
    file(&format!(r#"{{"w":{entry}}}"#), 1)
}

#[rstest]
#[case::no_weights("config.json", "{}".into(), &["name the folder"])]
#[case::truncated(FILE, holding(&["a"])[..20].into(), &["download it again"])]
#[case::trailing(FILE, file("{}", 1), &["download it again"])]
#[case::pickle("pytorch_model.bin", b"\x80\x02cos\nsystem\n".into(), &["`os.system`", "state dict"])]
#[case::page(FILE, "<html></html>".into(), &["access"])]
#[case::not_json(FILE, file("{w", 0), &["column 2", "download it again"])]
#[case::no_shape(FILE, tensor(r#"{"dtype":"U8","data_offsets":[0,1]}"#), &["`w`", "`shape`"])]
#[case::shape(FILE, tensor(r#"{"dtype":"U8","shape":[-1],"data_offsets":[0,1]}"#), &["`w`", "`shape`", "-1"])]
#[case::offsets(FILE, tensor(r#"{"dtype":"U8","shape":[],"data_offsets":[0]}"#), &["`w`", "`data_offsets`"])]
#[case::dtype(FILE, tensor(r#"{"dtype":"Q4","shape":[],"data_offsets":[0,1]}"#), &["`w`", "`dtype`", "`Q4`", "newer"])]
#[case::metadata(FILE, file(r#"{"__metadata__":{"step":7}}"#, 0), &["`__metadata__`", "`step`", "string"])]
#[case::dimensions(FILE, tensor(&format!(r#"["U8",{:?},[0,1]]"#, [1; 65])), &["`w`", "`shape`", "fewer"])]
#[case::missing_from_a_set("m-1-of-2.safetensors", holding(&["a"]), &["`m-1-of-2.safetensors`", "download it"])]
#[case::missing_from_an_index(INDEX, index(&[("a", "one")]).into(), &[INDEX, "`a`", "download it"])]
#[case::outside(INDEX, index(&[("a", "../one")]).into(), &["`a`", "relative"])]
#[case::no_name(INDEX, index(&[("a", "")]).into(), &["`a`", "correct it"])]
#[case::number(INDEX, r#"{"weight_map":{"a":1}}"#.into(), &["`a`", "correct it"])]
#[case::trailing_comma(INDEX, "{\"weight_map\":{\n\"a\":\"one\",\n}}".into(), &["trailing comma at line 3"])]
#[case::long_line(INDEX, format!(r#"{{"a":"{:999}","b":oops}}"#, "").into(), &[r#""b":oops"#])]
fn a_refusal_says_where_and_what_to_do(
    #[case] name: &str,
    #[case] contents: Vec<u8>,
    #[case] expected: &[&str],
) {
    let folder = Folder::new();
    folder.write(name, contents);
    let message = refusal(folder.path()).0.to_string();
    assert!(expected.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn a_repeated_tensor_names_both_shards() {
    let (folder, shards) = (Folder::new(), ["m-1-of-2.safetensors", "m-2-of-2.safetensors"]);
    for shard in shards {
        folder.write(shard, holding(&["a"]));
    }
    let message = refusal(folder.path()).0.to_string();
    assert!(shards.iter().all(|shard| message.contains(shard)), "{message}");
}

#[test]
fn a_missing_tensor_names_the_index() {
    let folder = Folder::new();
    folder.write("one", holding(&["b"]));
    let message = refusal(folder.write(INDEX, index(&[("a", "one")]))).0.to_string();
    assert!(message.contains(INDEX) && message.contains("same revision"), "{message}");
}

#[cfg(unix)]
#[test]
fn a_broken_link_names_its_target() {
    let folder = Folder::new();
    std::os::unix::fs::symlink("../blobs/1f", folder.path().join(FILE)).unwrap();
    for path in [folder.path(), &folder.path().join(FILE)] {
        let message = refusal(path).0.to_string();
        assert!(message.contains("link to `../blobs/1f`"), "{message}");
    }
}

#[rstest]
#[case::get(|all: Checkpoint| all.get("b").map(drop), "`iter`")]
#[case::select(|all: Checkpoint| all.select(["b*"]).map(drop), "whole name")]
#[case::rows(|all: Checkpoint| all.rows("a", 1..3).map(drop), "within its 2 rows")]
fn a_wrong_choice_names_the_checkpoint(
    #[case] choose: fn(Checkpoint) -> gangway_core::Result<()>,
    #[case] hint: &str,
) {
    let checkpoint = Checkpoint::open(Folder::new().write(FILE, holding(&["a"]))).unwrap();
    let message = choose(checkpoint).unwrap_err().to_string();
    assert!(message.contains(FILE) && message.contains(hint), "{message}");
}
