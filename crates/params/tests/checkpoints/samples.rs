//! The files that the real tools wrote, by `tests/samples/write.py`.

use crate::fuzz::targets::InMemory;
use crate::{Folder, refusal};
use gangway::{ByteSize, DType, Tensor};
use gangway_params::{Checkpoint, CheckpointError, Defect, Formats, OtherFormat, StoredTensor};
use rstest::rstest;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

pub(crate) fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples").join(name)
}

pub(crate) fn bytes_of(name: &str) -> Vec<u8> {
    fs::read(sample(name)).unwrap()
}

/// What the tool that wrote the sample `name` says of each tensor.
pub(crate) fn expected(name: &str) -> BTreeMap<String, String> {
    let (folder, file) = name.split_once('/').unwrap();
    let all = bytes_of(&format!("{folder}/expected.json"));
    serde_json::from_slice::<BTreeMap<String, _>>(&all).unwrap().remove(file).unwrap()
}

/// A tensor as `expected.json` spells it.
pub(crate) fn describe(tensor: &Tensor) -> String {
    let bytes = tensor.view_bytes(ByteSize::ZERO, [tensor.size().get()], DType::U8).unwrap();
    let hex: String = bytes.to_vec::<u8>().unwrap().iter().map(|it| format!("{it:02x}")).collect();
    format!("{} {:?} {hex}", tensor.dtype(), tensor.shape().dims())
}

/// Each tensor of `checkpoint` as it is on a device, where it must be the same as on the host.
pub(crate) fn loaded(checkpoint: &Checkpoint) -> BTreeMap<String, String> {
    let weights = checkpoint.load(&gangway::open("sim").unwrap()).unwrap();
    let entry = |(name, stored): (&String, &StoredTensor)| {
        let mut text = describe(weights.get(name).unwrap());
        assert_eq!(text, describe(&stored.to_host().unwrap()), "{name}");
        if let Some(encoding) = stored.encoding() {
            text += &format!(" {encoding} {:?}", stored.logical_shape().dims());
        }
        (name.clone(), text)
    };
    checkpoint.iter().map(entry).collect()
}

/// The defect of a file with these contents.
#[track_caller]
pub(crate) fn defect_of(contents: impl AsRef<[u8]>) -> Defect {
    refusal(Folder::new().write("weights", contents)).1.defect
}

#[rstest]
#[case("safetensors/.", "safetensors")]
#[case("pytorch/views.pt", "pytorch")]
#[case("pytorch/strided.pt", "pytorch")]
#[case("pytorch/types.bin", "pytorch")]
#[case("pytorch/training.pth", "pytorch")]
#[case("pytorch/bare.pt", "pytorch")]
#[case("pytorch/protocol4.pt", "pytorch")]
#[case("pytorch/no_crc.pt", "pytorch")]
#[case("pytorch/sharded", "pytorch")]
#[case("gguf/model.gguf", "gguf")]
#[case("gguf/encodings.gguf", "gguf")]
#[case("gguf/split", "gguf")]
#[case("paddle/model.pdiparams", "pdiparams")]
#[case("pdmodel/model.pdiparams", "pdiparams")]
#[case("paddle/state.pdparams", "pdparams")]
#[case("paddle/protocol3.pdparams", "pdparams")]
#[case("paddle/nested.pdparams", "pdparams")]
#[case("paddle/fortran.pdparams", "pdparams")]
fn a_sample_loads_to_the_bytes_that_its_tool_has(#[case] name: &str, #[case] format: &str) {
    let checkpoint = Checkpoint::open(sample(name)).unwrap();
    assert_eq!(Vec::from_iter(checkpoint.formats().map(|it| it.as_str())), [format]);
    assert_eq!(loaded(&checkpoint), expected(name));
}

#[rstest]
fn a_format_is_told_by_its_content(
    #[values("pytorch/views.pt", "gguf/model.gguf", "paddle/state.pdparams")] name: &str,
) {
    for disguise in ["blob", "model.safetensors", "model.gguf", "model.json"] {
        let checkpoint = Checkpoint::open(Folder::new().write(disguise, bytes_of(name))).unwrap();
        assert_eq!(loaded(&checkpoint), expected(name), "{disguise}");
    }
    let checkpoint = pollster::block_on(Checkpoint::from_source(InMemory(bytes_of(name))));
    assert_eq!(loaded(&checkpoint.unwrap()), expected(name));
}

#[rstest]
#[case("pytorch/views.pt", OtherFormat::Pickle, "`pytorch`")]
#[case("pytorch/sharded", OtherFormat::Pickle, "`pytorch`")]
#[case("paddle/state.pdparams", OtherFormat::Pickle, "`paddle`")]
#[case("pdmodel", OtherFormat::Paddle, "`paddle`")]
#[case("gguf/split", OtherFormat::Gguf, "`gguf`")]
fn a_reader_that_is_off_is_named(
    #[case] name: &str,
    #[case] format: OtherFormat,
    #[case] feature: &str,
) {
    let error = Formats::safetensors().open(sample(name)).unwrap_err();
    assert_eq!(error.detail::<CheckpointError>().unwrap().defect, Defect::OtherFormat(format));
    assert!(error.to_string().contains(feature), "{error}");
}

#[rstest]
#[case("pytorch/refused/module.pt", "names `torch.nn.modules.linear.Linear`")]
#[case("pytorch/refused/sparse.pt", "names `torch._utils._rebuild_sparse_tensor`")]
#[case("pytorch/refused/legacy.pt", "before version 1.6")]
#[case("pytorch/refused/complex128.pt", "`w` is complex128")]
#[case("pytorch/refused/conjugate.pt", "`w` is a conjugated")]
#[case("pytorch/refused/same_name.pt", "both spell `a.b`")]
#[case("pytorch/refused/deflated.pt", "`data.pkl` is compressed")]
#[case("gguf/refused/big_endian.gguf", "big-endian")]
#[case("paddle/refused/protocol2.pdparams", "`protocol=4`")]
#[case("paddle/refused/big_endian.pdparams", "`w` has the NumPy type `>f4`")]
fn a_sound_file_that_cannot_be_loaded_says_why(#[case] name: &str, #[case] cause: &str) {
    let message = refusal(sample(name)).0.to_string();
    assert!(message.contains(cause), "{message}");
}

/// `padding` is what the format has after its last tensor.
#[rstest]
#[case("pytorch/bare.pt", 0)]
#[case("gguf/model.gguf", 0)]
#[case("gguf/encodings.gguf", 14)]
#[case("paddle/nested.pdparams", 0)]
fn a_sample_cut_anywhere_is_called_truncated(#[case] name: &str, #[case] padding: usize) {
    let whole = bytes_of(name);
    for length in (0..whole.len() - padding).rev().step_by(whole.len() / 400 + 1) {
        let cut = InMemory(whole[..length].to_vec());
        let error = pollster::block_on(Checkpoint::from_source(cut)).unwrap_err();
        let defect = &error.detail::<CheckpointError>().unwrap().defect;
        let &Defect::Truncated { expected, actual } = defect else { panic!("{length}: {error}") };
        assert!(actual == length as u64 && actual < expected, "{error}");
    }
}

#[rstest]
#[case::safetensors_first("model.safetensors", &["pytorch_model.bin", "model.gguf"])]
#[case::even_under_an_odd_name("x.safetensors", &["pytorch_model.bin"])]
#[case::trainer("pytorch_model.bin", &["optimizer.pt", "training_args.bin", "rng_state_0.pth"])]
#[case::only_model("best.pth", &["optimizer.pt", "scheduler.pt"])]
#[case::trainer_leftovers("q4.gguf", &["training_args.bin"])]
#[case::lightning("last.ckpt", &[])]
#[case::paddlenlp("model_state.pdparams", &["other.pdparams", "model_state.pdopt"])]
fn a_folder_gives_its_model(#[case] model: &str, #[case] beside: &[&str]) {
    let folder = Folder::new();
    for name in beside.iter().chain([&model]) {
        folder.write(name, bytes_of("pytorch/bare.pt"));
    }
    folder.write("tokenizer.bin", "not weights");
    let checkpoint = Checkpoint::open(folder.path()).unwrap();
    assert_eq!(checkpoint.get("tensor").unwrap().path(), folder.path().join(model));
}

#[rstest]
#[case::quantisations(&["q4.gguf", "q8.gguf"])]
#[case::ranks(&["consolidated.00.pth", "consolidated.01.pth"])]
#[case::extensions(&["model.pt", "model.pth"])]
fn a_folder_of_several_models_lists_them(#[case] files: &[&str]) {
    let folder = Folder::new();
    files.iter().for_each(|name| drop(folder.write(name, bytes_of("pytorch/bare.pt"))));
    let candidates = files.iter().map(|file| file.to_string()).collect();
    assert_eq!(refusal(folder.path()).1.defect, Defect::Ambiguous { candidates });
}

#[test]
fn a_list_of_paths_is_one_checkpoint() {
    let names = ["safetensors/.", "pytorch/bare.pt", "gguf/split", "paddle/model.pdiparams"];
    let paths = names.into_iter().chain(["paddle/model.json"]).map(sample);
    let checkpoint = Checkpoint::open_files(paths).unwrap();
    assert_eq!(loaded(&checkpoint), names.into_iter().flat_map(expected).collect());
    assert_eq!(checkpoint.formats().count(), 4);
}

#[test]
fn a_list_may_not_be_empty_or_repeat_a_name() {
    let empty = Checkpoint::open_files([""; 0]).unwrap_err();
    assert_eq!(empty.kind(), gangway::ErrorKind::InvalidArgument);
    let twice = Checkpoint::open_files(["pytorch/bare.pt", "pytorch/no_crc.pt"].map(sample));
    let defect = Defect::RepeatedTensor { name: "tensor".into() };
    assert_eq!(twice.unwrap_err().detail::<CheckpointError>().unwrap().defect, defect);
}
