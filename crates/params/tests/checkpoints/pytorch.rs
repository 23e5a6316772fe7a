//! PyTorch's archives, and pickles.

use crate::fuzz::targets::{archive_of, zip_of};
use crate::samples::{bytes_of, defect_of, expected, loaded, sample};
use crate::{Folder, names, refusal};
use gangway::{DType, ErrorKind};
use gangway_params::{Checkpoint, Defect, Limit, MetadataArray};
use rstest::rstest;

fn text(text: &str) -> Vec<u8> {
    [b"X", &(text.len() as u32).to_le_bytes()[..], text.as_bytes()].concat()
}

fn tuple(numbers: &[i64]) -> Vec<u8> {
    let items = numbers.iter().flat_map(|it| [&b"\x8a\x08"[..], &it.to_le_bytes()].concat());
    b"(".iter().copied().chain(items).chain(*b"t").collect()
}

/// A tensor of floats in the storage `key`.
fn view(key: &str, offset: u8, shape: &[i64], strides: &[i64]) -> Vec<u8> {
    let id = [b"(Nctorch\nFloatStorage\n", &text(key)[..], b"NNtQ"].concat();
    let call = b"ctorch._utils\n_rebuild_tensor_v2\n(";
    [call, &id[..], &[b'K', offset], &tuple(shape), &tuple(strides), b"\x89NtR"].concat()
}

fn pickle(body: &[u8]) -> Vec<u8> {
    [b"\x80\x02", body, b"."].concat()
}

#[test]
fn tensors_that_share_a_storage_share_it_on_the_device() {
    let checkpoint = Checkpoint::open(sample("pytorch/views.pt")).unwrap();
    let shared = checkpoint.select(["base", "tied", "rows"]).unwrap();
    assert_eq!(shared.size().get(), 24 * 4);
    let weights = shared.load(&gangway::open("sim").unwrap()).unwrap();
    assert!(weights.iter().all(|(_, it)| it.shares_storage(weights.get("base").unwrap())));
}

#[test]
fn a_training_checkpoint_gives_its_state_dict_and_its_numbers() {
    let checkpoint = Checkpoint::open(sample("pytorch/training.pth")).unwrap();
    let metadata = checkpoint.typed_metadata();
    assert_eq!((&metadata["epoch"], &metadata["seed"]), (&3_i64.into(), &(1_u64 << 63).into()));
    assert_eq!(metadata["losses"], MetadataArray::F64(vec![0.5, 0.25]).into());
    assert_eq!(checkpoint.metadata_value("optimizer.param_groups.0.lr").unwrap(), Some(0.001));
    assert_eq!(checkpoint.metadata_value("scheduler.milestones.4").unwrap(), Some(1_u32));
    assert_eq!(checkpoint.metadata()["run"], "first");

    let error = checkpoint.clone().nested("mode").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert!(error.to_string().contains("it has `model`, `optimizer`"), "{error}");
    assert_eq!(loaded(&checkpoint.nested("model").unwrap()), expected("pytorch/sharded"));
}

#[rstest]
#[case::global(b"cos\nsystem\n)R", "os.system")]
#[case::never_called(b"cbuiltins\neval\n0}", "builtins.eval")]
#[case::from_the_stack(b"\x8c\x02os\x8c\x06system\x93", "os.system")]
#[case::instance(b"(ios\nsystem\n", "os.system")]
#[case::attribute(b"ctorch\nSize.__init__\n", "torch.Size.__init__")]
#[case::loader(b"ctorch.storage\n_load_from_bytes\n", "torch.storage._load_from_bytes")]
fn an_unlisted_callable_is_refused_by_name(#[case] body: &[u8], #[case] name: &str) {
    let defect = Defect::ForbiddenCallable { name: name.into() };
    assert_eq!(defect_of(archive_of(&pickle(body))), defect);
    assert_eq!(defect_of(pickle(body)), defect);
}

/// Each list holds the one before it twice, under a key of a kilobyte.
fn doubling(levels: usize) -> Vec<u8> {
    let level = [b"0}(", &text(&"a".repeat(1000))[..], b"h\x00", &text("b"), b"h\x00uq\x00"];
    [b"Nq\x00".to_vec(), level.concat().repeat(levels)].concat()
}

#[rstest]
#[case::cycle(b"]q\x00h\x00a".into(), Limit::Nesting)]
#[case::deep([&b"N"[..], &[0x85; 20_000]].concat(), Limit::Nesting)]
#[case::doubling(doubling(100), Limit::HeaderBytes)]
#[case::long_key([b"}", &text(&"k".repeat(1_000_001))[..], b"Ns"].concat(), Limit::NameBytes)]
#[case::dimensions(view("0", 0, &[1; 65], &[1; 65]), Limit::Dimensions)]
fn a_pickle_past_a_limit_is_refused(#[case] body: Vec<u8>, #[case] limit: Limit) {
    assert_eq!(defect_of(archive_of(&pickle(&body))), Defect::OverLimit(limit));
}

#[rstest]
#[case::past_storage(view("0", 1, &[24], &[1]), "runs past its storage of 96 bytes")]
#[case::stride_past_storage(view("0", 0, &[2], &[24]), "runs past its storage")]
#[case::stride_overflow(view("0", 0, &[3, 3], &[i64::MAX, 1]), "overflow")]
#[case::expansion_overflow(view("0", 0, &[1 << 40, 1 << 40], &[0, 0]), "overflows")]
#[case::negative(view("0", 0, &[2], &[-1]), "not built from the arguments")]
#[case::rank(view("0", 0, &[2, 2], &[1]), "and 1 strides")]
#[case::no_storage(view("lost", 0, &[1], &[1]), "storage `lost`")]
#[case::empty_stack(b"R".into(), "takes a value")]
#[case::below_the_mark(b"N(\x85".into(), "takes a value")]
#[case::memo(b"h\x05".into(), "no memo 5")]
#[case::extension(b"\x82\x01".into(), "opcode 0x82")]
#[case::past_its_record(b"X\x20\0\0\0".into(), "ends too soon")]
fn a_damaged_pickle_is_explained(#[case] body: Vec<u8>, #[case] cause: &str) {
    let message = refusal(Folder::new().write("w.pt", archive_of(&pickle(&body)))).0.to_string();
    assert!(message.contains(cause), "{message}");
}

#[rstest]
#[case::torchscript(&[("m/data.pkl", "N."), ("m/constants.pkl", "N.")], "TorchScript")]
#[case::other_zip(&[("model.safetensors", "")], "no `data.pkl`")]
#[case::big_endian(&[("m/data.pkl", "N."), ("m/byteorder", "big")], "big-endian")]
fn another_archive_is_explained(#[case] records: &[(&str, &str)], #[case] cause: &str) {
    let zip = zip_of(records.iter().map(|(name, it)| (name.to_string(), it.as_bytes())));
    let message = refusal(Folder::new().write("w.pt", zip)).0.to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn a_changed_name_fails_the_checksum() {
    let mut bytes = bytes_of("pytorch/views.pt");
    let name = bytes.windows(4).position(|window| window == b"tied").unwrap();
    bytes[name] = b'd';
    assert_eq!(defect_of(bytes), Defect::BadHeader("`data.pkl` fails its checksum".into()));
}

#[test]
fn a_directory_longer_than_the_first_read_is_whole() {
    let contents: Vec<_> = (0..1500_u16).map(|key| f32::from(key).to_le_bytes()).collect();
    let storages = contents.iter().enumerate().map(|(key, it)| (format!("m/data/{key}"), &it[..]));
    let body = pickle(&[view("0", 0, &[], &[]), view("1499", 0, &[], &[]), vec![0x86]].concat());
    let zip = zip_of(storages.chain([("m/data.pkl".into(), &body[..])]));
    let checkpoint = Checkpoint::open(Folder::new().write("w.pt", zip)).unwrap();
    assert_eq!(names(&checkpoint), ["0", "1"]);
    assert_eq!(checkpoint.get("1").unwrap().to_host().unwrap().to_vec::<f32>().unwrap(), [1499.0]);
}

#[test]
fn pairs_of_4_bit_floats_count_as_two_elements() {
    let checkpoint = Checkpoint::open(sample("pytorch/float4.pt")).unwrap();
    let tensor = checkpoint.get("tensor").unwrap();
    assert_eq!((tensor.dtype(), tensor.shape().dims()), (DType::F4, &[2, 4][..]));
    assert_eq!(loaded(&checkpoint)["tensor"], "F4 [2, 4] 02030405");
}
