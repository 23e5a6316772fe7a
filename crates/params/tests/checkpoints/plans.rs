//! Saying what goes where. What a plan loads is checked in the conformance suite.

use crate::{Folder, names};
use gangway_core::ErrorKind::{self, *};
use gangway_core::{ByteSize, DType, Result};
use gangway_params::{Checkpoint, Durability, Loader, Parameters, Rank, Saver, StoredTensor};
use gangway_params::{
    CheckpointFile, Encoding, Entry, Format, FormatName, Formats, Header, async_trait,
};
use gangway_runtime::{MemoryKind, Tensor};
use rstest::rstest;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;

/// `q` is `F32[4, 6]`, `k` is `F32[2, 6]` and `ids` is `I64[2, 6]`.
fn model() -> Checkpoint {
    let (folder, q) = (Folder::new(), Tensor::zeros([4, 6], DType::F32).unwrap());
    let (k, ids) = (q.rows(..2).unwrap(), Tensor::zeros([2, 6], DType::I64).unwrap());
    let mut saver = Saver::new().durability(Durability::PageCache);
    saver.save_folder([("q", &q), ("k", &k), ("ids", &ids)], folder.path()).unwrap();
    Checkpoint::open(folder.path()).unwrap()
}

type Edit = fn(Checkpoint) -> Result<Checkpoint>;

#[rstest]
#[case::dimension(|it: Checkpoint| it.map(|_, t| t.narrow(2, ..)), WrongShape, "`ids`: shape [2, 6] has no dimension 2")]
#[case::range(|it: Checkpoint| it.map(|_, t| t.narrow(1, 2..=6)), OutOfRange, "2..7 is not within dimension 1")]
#[case::endless(|it: Checkpoint| it.map(|_, t| t.narrow(1, ..=usize::MAX)), OutOfRange, "not within")]
#[case::rank(|it: Checkpoint| it.map(|_, t| t.shard(0, Rank::new(2, 2)?)), OutOfRange, "no rank 2 of 2")]
#[case::uneven(|it: Checkpoint| it.map(|_, t| t.shard(1, Rank::new(0, 4)?)), WrongShape, "among 4 ranks")]
#[case::transposition(|it: Checkpoint| it.map(|_, t| t.transpose(0, 2)), WrongShape, "no dimension 2")]
#[case::from_integers(|it: Checkpoint| it.map(|_, t| t.to_dtype(DType::F16)), WrongType, "`ids`: I64 is not a float")]
#[case::to_a_scale(|it: Checkpoint| it.convert_floats(DType::F8E8M0), WrongType, "cannot convert to F8_E8M0")]
#[case::no_parts(|it: Checkpoint| it.concat("j", 0, [""; 0]), InvalidArgument, "at least one")]
#[case::absent_part(|it: Checkpoint| it.concat("j", 0, ["q", "v"]), NotFound, "no tensor `v`")]
#[case::shapes(|it: Checkpoint| it.concat("j", 1, ["q", "k"]), WrongShape, "`j`: part 1: shapes [4, 6] and [2, 6]")]
#[case::types(|it: Checkpoint| it.concat("j", 0, ["k", "ids"]), WrongType, "it is I64, and the first part is F32")]
#[case::stacked_shapes(|it: Checkpoint| it.stack("j", 0, ["q", "k"]), WrongShape, "part 1")]
#[case::stack_dimension(|it: Checkpoint| it.stack("j", 3, ["q", "q"]), WrongShape, "new dimension at 3")]
#[case::taken_name(|it: Checkpoint| it.concat("ids", 0, ["q", "k"]), InvalidArgument, "`ids`: another")]
#[case::one_name_twice(|it: Checkpoint| it.rename(|name| name.len().to_string()), InvalidArgument, "`k` and `q` would both be renamed to `1`")]
fn a_wrong_plan_is_refused_by_name(
    #[case] edit: Edit,
    #[case] kind: ErrorKind,
    #[case] text: &str,
) {
    let error = edit(model()).unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(text), "{error:?}");
}

#[test]
fn names_can_be_changed_and_compared() -> Result<()> {
    let swap = |name: &str| if name == "q" { "k".into() } else { name.replace('k', "q") };
    let mut checkpoint = model().rename(swap)?;
    assert_eq!(checkpoint.get("k")?.shape().dims(), [4, 6]);
    let ids = checkpoint.remove("ids")?;
    assert!(checkpoint.insert("positions", ids).is_none());
    let checkpoint = checkpoint.concat("q", 0, ["q", "k", "k"])?;
    assert_eq!(
        (names(&checkpoint), checkpoint.size().get()),
        (vec!["positions".into(), "q".into()], 336)
    );

    let report = checkpoint.compare(["v", "q", "o", "v"]);
    assert_eq!(
        report.require_match().unwrap_err().to_string(),
        "the checkpoint lacks the model's `o`, `v`; the model lacks the checkpoint's `positions`"
    );
    checkpoint.compare(["q", "positions"]).require_match()
}

#[test]
fn a_join_that_overflows_is_refused() -> Result<()> {
    let (folder, empty) = (Folder::new(), Tensor::zeros([0, usize::MAX / 2 + 1], DType::F32)?);
    Saver::new().durability(Durability::PageCache).save_folder([("w", &empty)], folder.path())?;
    let stored = Checkpoint::open(folder.path())?.remove("w")?;
    assert_eq!(StoredTensor::concat(1, [&stored, &stored]).unwrap_err().kind(), SizeOverflow);
    assert!(stored.transpose(0, 1)?.to_dtype(DType::F64)?.narrow(0, 5..)?.to_host()?.is_empty());
    Ok(())
}

#[test]
fn wide_rows_of_a_file_are_cut_and_converted() -> Result<()> {
    // Gaps that a cached file is read through on some systems, and that it is on none.
    for columns in [4096, 100_000] {
        let values: Vec<_> = (0..3 * columns).map(|it| it as f32).collect();
        let (folder, weight) = (Folder::new(), Tensor::from_vec([3, columns], values)?);
        Saver::new()
            .durability(Durability::PageCache)
            .save_folder([("w", &weight)], folder.path())?;
        let cut =
            Checkpoint::open(folder.path())?.get("w")?.narrow(1, 7..9)?.to_dtype(DType::F64)?;
        let expected = [0, 1, 2].map(|row| [7, 8].map(|column| (row * columns + column) as f64));
        assert_eq!(cut.to_host()?.to_vec::<f64>()?, expected.as_flattened());
    }
    Ok(())
}

/// Its files hold the bytes 0 to 11, as two rows of two blocks and as views with strides.
struct Counting;

#[async_trait]
impl Format for Counting {
    fn name(&self) -> FormatName {
        FormatName::new("counting")
    }

    fn recognizes(&self, prefix: &[u8]) -> bool {
        prefix.starts_with(&[0, 1, 2, 3])
    }

    async fn read(&self, _: &CheckpointFile<'_>) -> Result<Header> {
        let encoding = Encoding::new("Q", NonZeroUsize::new(8).unwrap(), ByteSize::new(3));
        Ok(Header::new(vec![
            Entry::quantized("blocks", encoding, [2, 16], 0),
            Entry::new("strided", DType::U8, [2, 6], 0).strides([1, 2]),
            Entry::new("expanded", DType::U8, [2, 1, 3], 9).strides([0, usize::MAX, 1]),
        ]))
    }
}

fn counting() -> Result<Checkpoint> {
    Formats::new().with(Counting).open(Folder::new().write("w", Vec::from_iter(0..12_u8)))
}

#[test]
fn quantised_tensors_are_cut_between_blocks_and_keep_their_encoding() -> Result<()> {
    let checkpoint = counting()?.convert_floats(DType::F16)?;
    let blocks = checkpoint.get("blocks")?;
    let halves = [1, 0].map(|rank| blocks.shard(1, Rank::new(rank, 2).unwrap()).unwrap());
    let stacked = Checkpoint::from_iter([("w", StoredTensor::stack(0, halves)?)]);
    let loaded = stacked.load(&gangway::open("sim")?)?;
    assert_eq!(loaded.get("w")?.to_bytes()?, [3, 4, 5, 9, 10, 11, 0, 1, 2, 6, 7, 8]);
    assert_eq!(loaded.encoding("w").map(Encoding::name), Some("Q"));
    assert_eq!(loaded.logical_shape("w")?.dims(), [2, 2, 8]);
    for (refused, kind) in [
        (blocks.shard(1, Rank::new(0, 3)?), Misaligned),
        (blocks.transpose(0, 1), WrongType),
        (blocks.to_dtype(DType::F16), WrongType),
        (blocks.reshape([3, 4]), Misaligned),
        (StoredTensor::stack(2, [blocks]), WrongType),
        (StoredTensor::concat(0, [blocks, checkpoint.get("strided")?]), WrongType),
    ] {
        let error = refused.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains('Q'), "{error:?}");
    }
    Ok(())
}

#[test]
fn strided_tensors_are_cut_and_joined_by_their_elements() -> Result<()> {
    let checkpoint = counting()?;
    let (strided, expanded) = (checkpoint.get("strided")?, checkpoint.get("expanded")?);
    assert_eq!(strided.transpose(0, 1)?.strides(), None);
    let parts = [StoredTensor::stack(1, [strided.narrow(1, 4..)?])?, expanded.narrow(2, 1..)?];
    let joined = StoredTensor::concat(2, parts)?.to_host()?;
    assert_eq!(joined.to_bytes()?, [8, 10, 10, 11, 9, 11, 10, 11]);
    Ok(())
}

#[test]
fn small_tensors_stream_through_a_device_that_has_no_room_for_them_together() -> Result<()> {
    let (ctx, folder) = (gangway::open("sim")?, Folder::new());
    let weights =
        (0..9_u8).map(|it| Ok((it.to_string(), Tensor::from_vec([4096], vec![it; 4096])?)));
    let weights = weights.collect::<Result<Parameters>>()?;
    Saver::new().durability(Durability::PageCache).save_folder(&weights, folder.path())?;
    ctx.set_cap(MemoryKind::Device, ByteSize::kib(10))?;
    let stream =
        Loader::new().iterate(&Checkpoint::open(folder.path())?, &ctx, ByteSize::gib(1))?;
    let loaded = stream.map(|item| item?.1.to_vec::<u8>()).collect::<Result<Vec<_>>>()?;
    assert_eq!(loaded, Vec::from_iter((0..9_u8).map(|it| vec![it; 4096])).as_slice());
    Ok(())
}

#[test]
fn stored_tensors_are_equal_when_they_are_made_alike_of_the_same_bytes() -> Result<()> {
    let (checkpoint, hasher) = (model().tie("tied", "q")?, RandomState::new());
    let (q, tied) = (checkpoint.get("q")?, checkpoint.get("tied")?);
    let cut = |it: &StoredTensor| it.narrow(1, 2..)?.to_dtype(DType::F16);
    for (a, b) in [(q.clone(), tied.clone()), (cut(q)?, cut(tied)?)] {
        assert_eq!((&a, hasher.hash_one(&a)), (&b, hasher.hash_one(&b)));
    }
    assert_ne!(q.rows(..2)?, q.rows(2..)?);
    assert_ne!(q.to_dtype(DType::F16)?, q.to_dtype(DType::BF16)?);
    assert_ne!(q, &StoredTensor::stack(0, [q])?);
    assert_ne!(q, model().get("q")?);
    Ok(())
}
