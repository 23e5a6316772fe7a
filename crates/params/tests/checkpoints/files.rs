//! One safetensors file.

use crate::{Folder, file, holding, names_at, refusal};
use gangway_core::{DType, ErrorKind};
use gangway_params::{Checkpoint, CheckpointError, Defect, Formats, Limit, OtherFormat};
use rstest::rstest;
use std::fmt::Write;

fn one_tensor(dtype: &str, shape: &str, offsets: &str) -> String {
    format!(r#"{{"w":{{"dtype":"{dtype}","shape":{shape},"data_offsets":{offsets}}}}}"#)
}

fn two_tensors(second: &str, offsets: &str) -> String {
    let entry = |offsets| format!(r#"{{"dtype":"U8","shape":[4],"data_offsets":{offsets}}}"#);
    format!(r#"{{"a":{},"{second}":{}}}"#, entry("[0,4]"), entry(offsets))
}

#[test]
fn every_type_is_known() {
    let folder = Folder::new();
    for &dtype in DType::ALL {
        let header = one_tensor(dtype.name(), "[2,4]", &format!("[0,{}]", dtype.bits()));
        let checkpoint = Checkpoint::open(folder.write("w", file(&header, dtype.bits()))).unwrap();
        let tensor = checkpoint.get("w").unwrap();
        assert_eq!((tensor.dtype(), tensor.shape().dims()), (dtype, &[2, 4][..]));
        assert_eq!(tensor.size().get(), dtype.bits());
    }
}

#[rstest]
#[case::no_tensors("{}")]
#[case::padded("{}      ")]
#[case::leading_space(" \n{}")]
#[case::null_metadata(r#"{"__metadata__":null}"#)]
fn a_file_may_be_empty(#[case] header: &str) {
    assert!(names_at(Folder::new().write("w.safetensors", file(header, 0))).is_empty());
}

/// These lengths begin with the bytes of JSON, of a pickle and of UTF-16 text.
#[rstest]
fn a_length_is_not_mistaken_for_a_signature(#[values(0x7B, 0x0280, 0x7B_FEFF)] length: usize) {
    let header = one_tensor("U8", "[1]", "[0,1]");
    let header = format!("{header}{}", " ".repeat(length - header.len()));
    assert_eq!(names_at(Folder::new().write("blob", file(&header, 1))), ["w"]);
}

#[test]
fn metadata_is_kept() {
    let path = Folder::new();
    let path = path.write("w", file(r#"{"__metadata__":{"format":"pt"}}"#, 0));
    assert_eq!(Checkpoint::open(path).unwrap().metadata()["format"], "pt");
}

#[test]
fn a_file_cut_anywhere_is_called_truncated() {
    let (folder, whole) = (Folder::new(), holding(&["a", "b"]));
    for length in 0..whole.len() {
        let (error, detail) = refusal(folder.write("w.safetensors", &whole[..length]));
        assert_eq!(error.kind(), ErrorKind::BadCheckpoint);
        let Defect::Truncated { expected, actual } = detail.defect else { panic!("{error}") };
        assert!(actual == length as u64 && actual < expected && expected <= whole.len() as u64);
    }
}

#[rstest]
#[case::lfs(
    b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    Defect::LfsPointer
)]
#[case::gguf(b"GGUF\x03\0\0\0\x23\x01\0\0\0\0\0\0", Defect::OtherFormat(OtherFormat::Gguf))]
#[case::zip(b"PK\x03\x04\0\0\x08\x08\0\0\0\0", Defect::OtherFormat(OtherFormat::Pickle))]
#[case::plain_zip(b"PK\x03\x04\0\0\0\0\0\0\0\0", Defect::OtherFormat(OtherFormat::Pickle))]
#[case::pickle(
    b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.",
    Defect::OtherFormat(OtherFormat::Pickle)
)]
#[case::short_pickle(b"\x80\x04}\x94.", Defect::OtherFormat(OtherFormat::Pickle))]
#[case::page(b"\n<!DOCTYPE html><html>", Defect::OtherFormat(OtherFormat::WebPage))]
#[case::json(br#"{"erro":{"code": 401}}"#, Defect::OtherFormat(OtherFormat::Json))]
#[case::text(b"Access to this model is restricted.", Defect::OtherFormat(OtherFormat::Unknown))]
#[case::zeros(&[0; 64], Defect::OtherFormat(OtherFormat::Unknown))]
#[case::too_long(&file("{}", 3), Defect::TrailingBytes { expected: 10, actual: 13 })]
fn other_files_are_told_apart(#[case] contents: &[u8], #[case] expected: Defect) {
    let folder = Folder::new();
    let error =
        Formats::safetensors().open(folder.write("model.safetensors", contents)).unwrap_err();
    let defect = &error.detail::<CheckpointError>().unwrap().defect;
    assert_eq!((error.kind(), defect), (ErrorKind::BadCheckpoint, &expected));
}

#[test]
fn a_folders_only_pickle_is_named() {
    let folder = Folder::new();
    let path = folder.write("weights.pkl", b"\x80\x04}\x94.");
    let error = Formats::safetensors().open(folder.path()).unwrap_err();
    let detail = error.detail::<CheckpointError>().unwrap();
    assert_eq!((&detail.path, &detail.defect), (&path, &Defect::OtherFormat(OtherFormat::Pickle)));
}

#[rstest]
#[case::overlap(two_tensors("b", "[2,6]"), 6, "tensor `b` overlaps tensor `a`")]
#[case::same_bytes(two_tensors("b", "[0,4]"), 4, "tensor `b` overlaps tensor `a`")]
#[case::gap(two_tensors("b", "[6,10]"), 10, "tensor `b` has offsets that leave a gap of 2 bytes")]
#[case::twice(two_tensors("a", "[4,8]"), 8, "tensor `a` is listed twice")]
#[case::backwards(one_tensor("U8", "[4]", "[4,0]"), 4, "its offsets are 4 to 0")]
#[case::wrong_size(one_tensor("F32", "[4]", "[0,4]"), 4, "takes 16 bytes")]
#[case::huge_shape(one_tensor("U8", "[4294967296,4294967296]", "[0,0]"), 0, "overflows")]
#[case::huge_bits(one_tensor("F64", "[2305843009213693952]", "[0,0]"), 0, "overflows")]
#[case::huge_offset(one_tensor("U8", "[1]", "[0,18446744073709551616]"), 1, "`w` cannot be read")]
#[case::negative(one_tensor("U8", "[-1]", "[0,1]"), 1, "`w` cannot be read")]
#[case::half_a_byte(one_tensor("F4", "[3]", "[0,2]"), 2, "not a whole number of bytes")]
#[case::unknown_type(one_tensor(r"Q4\u001b[2J", "[1]", "[0,1]"), 1, r"Q4\u{1b}[2J")]
#[case::escape_in_name(
    two_tensors(r"\u001b]0;\u0007\u202e", "[2,6]"),
    6,
    r"`\u{1b}]0;\u{7}\u{202e}`"
)]
#[case::not_json("{w".into(), 0, "the header is damaged")]
#[case::after_the_end("{} x".into(), 0, "trailing characters")]
fn a_damaged_header_is_explained(#[case] header: String, #[case] data: usize, #[case] cause: &str) {
    let (error, _) = refusal(Folder::new().write("model.safetensors", file(&header, data)));
    assert_eq!(error.kind(), ErrorKind::BadCheckpoint);
    assert!(error.to_string().contains(cause), "{error}");
}

#[test]
fn a_long_name_makes_a_short_message() {
    let header = two_tensors(&"é".repeat(100_000), "[2,6]");
    let (error, _) = refusal(Folder::new().write("w", file(&header, 6)));
    assert!(error.to_string().len() < 1000);
}

#[track_caller]
fn assert_over_limit(contents: &[u8], limit: u64) {
    let (error, detail) = refusal(Folder::new().write("model.safetensors", contents));
    assert_eq!(error.kind(), ErrorKind::LimitExceeded, "{error}");
    assert!(
        matches!(detail.defect, Defect::OverLimit(passed) if passed.most() == limit),
        "{error}"
    );
}

#[rstest]
fn a_long_header_is_refused_unread(#[values(Limit::HeaderBytes.most() + 1, u64::MAX)] length: u64) {
    assert_over_limit(&[&length.to_le_bytes()[..], b"{}"].concat(), Limit::HeaderBytes.most());
}

#[test]
fn too_many_dimensions_are_refused() {
    let shape = format!("{:?}", [1; Limit::Dimensions.most() as usize + 1]);
    assert_over_limit(&file(&one_tensor("U8", &shape, "[0,1]"), 1), Limit::Dimensions.most());
}

#[test]
fn too_many_tensors_are_refused_before_the_rest_is_parsed() {
    let mut header = String::from("{");
    for name in 0..=Limit::Tensors.most() {
        write!(header, r#""{name:x}":["U8",[0],[0,0]],"#).unwrap();
    }
    assert_over_limit(&file(&(header + "not JSON"), 0), Limit::Tensors.most());
}

#[test]
fn a_wrong_path_is_not_found() {
    let (error, detail) = refusal(Folder::new().path().join("nothing\n.safetensors"));
    assert_eq!((error.kind(), detail.defect), (ErrorKind::NotFound, Defect::NotFound));
}

#[cfg(unix)]
#[test]
fn a_pipe_is_refused_and_not_waited_for() {
    let folder = Folder::new();
    let pipe = folder.path().join("model.safetensors");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    assert_eq!(refusal(pipe).1.defect, Defect::NotAFile);
}
