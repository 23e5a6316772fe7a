//! GGUF's metadata, split sets and damage.

use crate::fuzz::targets::InMemory;
use crate::samples::{bytes_of, defect_of, expected, loaded, sample};
use crate::{Folder, refusal};
use gangway_params::{Checkpoint, Defect, Limit, MetadataArray, MetadataValue};
use rstest::rstest;
use std::collections::BTreeMap;

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn key(name: &str, kind: u32, value: &[u8]) -> Vec<u8> {
    [&string(name), &kind.to_le_bytes()[..], value].concat()
}

fn array(kind: u32, count: u64) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &count.to_le_bytes()].concat()
}

fn tensor(name: &str, dims: &[u64], kind: u32, offset: u64) -> Vec<u8> {
    let mut bytes = [string(name), (dims.len() as u32).to_le_bytes().into()].concat();
    bytes.extend(dims.iter().flat_map(|dim| dim.to_le_bytes()));
    [&bytes, &kind.to_le_bytes()[..], &offset.to_le_bytes()].concat()
}

fn start(tensors: u64, keys: u64) -> Vec<u8> {
    [*b"GGUF\x03\0\0\0", tensors.to_le_bytes(), keys.to_le_bytes()].concat()
}

fn gguf(keys: &[Vec<u8>], tensors: &[Vec<u8>]) -> Vec<u8> {
    let start = start(tensors.len() as u64, keys.len() as u64);
    [start, keys.concat(), tensors.concat(), vec![0; 256]].concat()
}

fn part(number: u32) -> String {
    format!("model-0000{number}-of-00003.gguf")
}

fn part_bytes(number: u32) -> Vec<u8> {
    bytes_of(&format!("gguf/split/{}", part(number)))
}

#[test]
fn metadata_keeps_its_types() {
    let strings = ["a", "重み", ""].map(String::from).to_vec();
    let nested = vec![MetadataArray::I32(vec![1, 2]), MetadataArray::I32(vec![3])];
    let expected: [(&str, MetadataValue); _] = [
        ("general.architecture", String::from("llama").into()),
        ("general.alignment", 64_u32.into()),
        ("u8", u8::MAX.into()),
        ("i8", i8::MIN.into()),
        ("u16", u16::MAX.into()),
        ("i16", i16::MIN.into()),
        ("u32", u32::MAX.into()),
        ("i32", i32::MIN.into()),
        ("u64", u64::MAX.into()),
        ("i64", i64::MIN.into()),
        ("f32", 0.5_f32.into()),
        ("f64", 0.1_f64.into()),
        ("bool", true.into()),
        ("tokens", MetadataArray::String(strings).into()),
        ("raw_tokens", MetadataArray::Bytes(vec![b"a".into(), b"\xff".into()]).into()),
        ("scores", MetadataArray::F32(vec![0.5, -1.0]).into()),
        ("nested", MetadataArray::Array(nested).into()),
    ];
    let checkpoint = Checkpoint::open(sample("gguf/model.gguf")).unwrap();
    let expected = BTreeMap::from(expected.map(|(key, value)| (key.to_owned(), value)));
    assert_eq!(*checkpoint.typed_metadata(), expected);
    assert_eq!(*checkpoint.metadata(), [("general.architecture".into(), "llama".into())].into());
}

#[test]
fn a_value_is_given_as_any_type_that_holds_it() -> gangway_core::Result<()> {
    let checkpoint = Checkpoint::open(sample("gguf/model.gguf"))?;
    assert_eq!(checkpoint.metadata_value("u64")?, Some(u64::MAX));
    assert_eq!(checkpoint.metadata_value("u8")?, Some(255_usize));
    assert_eq!(checkpoint.metadata_value("i8")?, Some(-128_i64));
    assert_eq!(checkpoint.metadata_value("f32")?, Some(0.5_f64));
    assert_eq!(checkpoint.metadata_value("f64")?, Some(0.1_f32));
    assert_eq!(checkpoint.metadata_value("bool")?, Some(true));
    assert_eq!(checkpoint.metadata_value("general.architecture")?, Some("llama"));
    assert_eq!(checkpoint.metadata_value("scores")?, Some(&[0.5_f32, -1.0][..]));
    assert_eq!(checkpoint.metadata_value::<u32>("absent")?, None);

    let (range, kind) = (gangway_core::ErrorKind::OutOfRange, gangway_core::ErrorKind::WrongType);
    for (error, kind, text) in [
        (checkpoint.metadata_value::<u64>("i8").err(), range, "`i8`: it is -128, which does not"),
        (f32::try_from(&MetadataValue::F64(1e300)).err(), range, "1e300, which does not fit"),
        (checkpoint.metadata_value::<f64>("u8").err(), kind, "`u8`: it is U8, and not a float"),
        (checkpoint.metadata_value::<u8>("general.architecture").err(), kind, "it is String"),
        (checkpoint.metadata_value::<&[f64]>("scores").err(), kind, "it is [F32], and not [F64]"),
    ] {
        let error = error.expect(text);
        assert!(error.kind() == kind && error.to_string().contains(text), "{error:?}");
    }
    Ok(())
}

/// Version 3 added only big-endian files.
#[test]
fn version_2_loads() {
    let mut bytes = bytes_of("gguf/model.gguf");
    bytes[4] = 2;
    let checkpoint = Checkpoint::open(Folder::new().write("model.gguf", bytes)).unwrap();
    assert_eq!(loaded(&checkpoint), expected("gguf/model.gguf"));
}

#[test]
fn a_vocabulary_longer_than_one_read_is_whole() {
    let tokens: Vec<_> = (0..20_000).map(|number| format!("token {number}")).collect();
    let value = [array(8, 20_000), tokens.iter().flat_map(|it| string(it)).collect()].concat();
    let path = Folder::new();
    let checkpoint = Checkpoint::open(path.write("w", gguf(&[key("tokens", 9, &value)], &[])));
    assert_eq!(checkpoint.unwrap().typed_metadata()["tokens"], MetadataArray::from(tokens).into());
}

#[rstest]
fn any_parts_open_the_whole_set(#[values(&[1][..], &[3], &[3, 1], &[1, 2, 3])] numbers: &[u32]) {
    let paths = numbers.iter().map(|&number| sample("gguf/split").join(part(number)));
    let checkpoint = Checkpoint::open_files(paths).unwrap();
    assert_eq!(loaded(&checkpoint), expected("gguf/split"));
    assert_eq!(checkpoint.metadata()["general.architecture"], "llama");
}

#[test]
fn parts_with_other_names_must_all_be_given() {
    let open = |numbers: &[u32]| {
        let sources = numbers.iter().map(|&number| InMemory(part_bytes(number)));
        pollster::block_on(Checkpoint::from_sources(sources))
    };
    assert_eq!(loaded(&open(&[2, 3, 1]).unwrap()), expected("gguf/split"));
    assert!(open(&[1, 3]).unwrap_err().to_string().contains("part 2 of its 3"));
    assert!(matches!(defect_of(part_bytes(1)), Defect::WrongSplit(_)));
}

#[test]
fn a_missing_or_wrong_part_is_named() {
    let folder = Folder::new();
    let first = folder.write(&part(1), part_bytes(1));
    folder.write(&part(2), part_bytes(2));
    let (detail, last) = (refusal(&first).1, folder.path().join(part(3)));
    assert_eq!((detail.defect, detail.path), (Defect::MissingShard, last));

    folder.write(&part(3), part_bytes(2));
    assert_eq!(refusal(&first).1.defect, Defect::RepeatedShard { other: part(2) });

    let keys = |tensors| {
        let counts = [("split.no", 2), ("split.count", 3), ("split.tensors.count", tensors)];
        counts.map(|(name, value)| key(name, 0, &[value]))
    };
    folder.write(&part(3), gguf(&keys(6), &[]));
    assert!(refusal(&first).0.to_string().contains("different counts"));
    folder.write(&part(3), gguf(&keys(5), &[]));
    assert!(refusal(&first).0.to_string().contains("4 tensors of 5"));
}

#[rstest]
#[case::tensors(start(1_000_001, 0), Limit::Tensors)]
#[case::keys(start(0, u64::MAX), Limit::MetadataEntries)]
#[case::name([start(0, 1), vec![0xFF; 8]].concat(), Limit::NameBytes)]
#[case::dimensions(gguf(&[], &[tensor("w", &[1; 65], 0, 0)]), Limit::Dimensions)]
#[case::elements(gguf(&[key("k", 9, &array(0, 10_000_001))], &[]), Limit::Values)]
#[case::nesting(gguf(&[key("k", 9, &array(9, 1).repeat(129))], &[]), Limit::Nesting)]
fn a_count_past_a_limit_is_refused(#[case] contents: Vec<u8>, #[case] limit: Limit) {
    assert_eq!(defect_of(contents), Defect::OverLimit(limit));
}

#[test]
fn a_string_past_the_header_limit_is_not_read() {
    let folder = Folder::new();
    let path = folder.write("w", gguf(&[key("k", 8, &100_000_000_u64.to_le_bytes())], &[]));
    std::fs::File::options().write(true).open(&path).unwrap().set_len(200_000_000).unwrap();
    assert_eq!(refusal(path).1.defect, Defect::OverLimit(Limit::HeaderBytes));
}

#[rstest]
#[case::version(b"GGUF\x01\0\0\0".into(), "version 1")]
#[case::key_twice(gguf(&[key("k", 0, &[1]), key("k", 0, &[2])], &[]), "`k` is listed twice")]
#[case::value_type(gguf(&[key("k", 13, &[])], &[]), "unknown type 13")]
#[case::alignment(gguf(&[key("general.alignment", 4, &[0; 4])], &[]), "power of two")]
#[case::part(gguf(&[key("split.count", 0, &[2])], &[]), "`split.no`")]
#[case::tensor_type(gguf(&[], &[tensor("w", &[32], 4, 0)]), "`w` has the GGUF type 4")]
#[case::half_a_block(gguf(&[], &[tensor("w", &[16, 2], 2, 0)]), "whole blocks of 32")]
#[case::quantised_scalar(gguf(&[], &[tensor("w", &[], 2, 0)]), "whole blocks")]
#[case::overflow(gguf(&[], &[tensor("w", &[1 << 32, 1 << 32], 0, 0)]), "overflows")]
#[case::misaligned(gguf(&[], &[tensor("w", &[1], 0, 4)]), "multiple of 32")]
#[case::far(gguf(&[], &[tensor("w", &[1], 0, u64::MAX - 31)]), "truncated")]
#[case::overlap(gguf(&[], &[tensor("a", &[9], 0, 0), tensor("b", &[1], 0, 32)]), "`b` overlaps tensor `a`")]
#[case::twice(gguf(&[], &[tensor("a", &[1], 0, 0), tensor("a", &[1], 0, 32)]), "`a` is listed twice")]
fn damage_is_named(#[case] contents: Vec<u8>, #[case] cause: &str) {
    let message = refusal(Folder::new().write("model.gguf", contents)).0.to_string();
    assert!(message.contains(cause), "{message}");
}
