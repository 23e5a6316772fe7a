//! What a shared load gives, what it reads, and the memory that it takes.

use super::{
    Counted, Member, PATIENCE, culprit, expect_loaded, members, model, on_each, small_model,
    small_plan,
};
use crate::Folder;
use gangway_core::{ByteSize, DType, ErrorKind, Result};
use gangway_params::{
    Checkpoint, CheckpointFile, Entry, Format, FormatName, Formats, Header, Loader, Rank,
    StoredTensor, async_trait,
};
use gangway_runtime::MemoryKind;
use rstest::rstest;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Instant;

const LAYERS: usize = 2;

fn transformer() -> Arc<[u8]> {
    let layer = |layer| {
        let matrix = |name| (format!("{layer}.{name}"), vec![96, 168]);
        [matrix("q"), matrix("k"), matrix("o"), (format!("{layer}.norm"), vec![96])]
    };
    model(1, &Vec::from_iter((0..LAYERS).flat_map(layer)))
}

fn replicated(checkpoint: Checkpoint, _: Rank) -> Result<Checkpoint> {
    checkpoint.tie("head", "0.q")
}

fn tensor_parallel(checkpoint: Checkpoint, rank: Rank) -> Result<Checkpoint> {
    let cut = checkpoint.map(|name, tensor| match &name[2..] {
        "norm" => Ok(tensor),
        "o" => tensor.shard(1, rank),
        _ => tensor.shard(0, rank),
    });
    cut?.concat("0.qk", 0, ["0.q", "0.k"])?
        .concat("1.qk", 1, ["1.q", "1.k"])?
        .convert_floats(DType::BF16)
}

/// With more ranks than layers, some want nothing.
fn pipeline_parallel(checkpoint: Checkpoint, rank: Rank) -> Result<Checkpoint> {
    let stage = |name: &str| name[..1].parse::<usize>().unwrap() % rank.count();
    Ok(checkpoint.filter(|name, _| stage(name) == rank.index()))
}

/// The ranks make more than a slot of one cell, and no two want the same.
fn each_its_own_way(checkpoint: Checkpoint, rank: Rank) -> Result<Checkpoint> {
    checkpoint.select(["0.q", "1.norm"])?.map(|name, tensor| match name {
        "0.q" => {
            tensor.rows(..4)?.narrow(1, rank.index()..40)?.transpose(0, 1)?.to_dtype(DType::F64)
        }
        _ => StoredTensor::stack(1, [&tensor, &tensor]),
    })
}

#[rstest]
#[case::replicated(replicated, true)]
#[case::tensor_parallel(tensor_parallel, true)]
#[case::pipeline_parallel(pipeline_parallel, false)]
#[case::each_its_own_way(each_its_own_way, false)]
fn ranks_get_their_bytes_and_read_each_about_once(
    #[case] plan: fn(Checkpoint, Rank) -> Result<Checkpoint>,
    #[case] is_even: bool,
    #[values(1, 2, 3, 8)] count: usize,
) {
    let (file, members) = (transformer(), members(count));
    let read = on_each(&members, |member| {
        let (checkpoint, source) = Counted::open(&file);
        let plan = plan(checkpoint, member.rank()).unwrap();
        let loaded = Loader::new().load_together(&plan, &member.ranks).unwrap();
        let read = source.bytes_read.load(Relaxed);
        expect_loaded(&plan, &loaded);
        assert!(member.sim.warnings().is_empty(), "{:?}", member.sim.warnings());
        read
    });
    assert!(read.iter().sum::<usize>() * 10 <= file.len() * 11, "{read:?} of {}", file.len());
    if is_even {
        assert!(read.iter().all(|it| it * count * 4 <= file.len() * 5), "{read:?}");
    }
}

#[test]
fn rows_that_one_rank_wants_stay_with_it() {
    let file = model(1, &[("w", vec![256, 1024])]);
    on_each(&members(2), |member| {
        let plan = Counted::open(&file).0.map(|_, it| it.shard(0, member.rank())).unwrap();
        Loader::new().load_together(&plan, &member.ranks).unwrap();
        // All that a local group exchanges is downloaded first.
        let exchanged = member.ctx.stats().copied.device_to_host;
        assert!(exchanged < ByteSize::kib(64), "{exchanged}");
    });
}

#[test]
fn ranks_can_use_different_files_of_one_folder() {
    let folders = [Folder::new(), Folder::new()];
    for (folder, part) in folders.iter().flat_map(|folder| [(folder, 1), (folder, 2)]) {
        let file = model(part, &[(format!("{}.w", part - 1), vec![40, 40])]);
        folder.write(&format!("model-0000{part}-of-00002.safetensors"), file);
    }
    on_each(&members(3), |member| {
        let whole = Checkpoint::open(folders[member.index() % 2].path()).unwrap();
        let plan = whole.select([["0.w", "1.w", "*"][member.index()]]).unwrap();
        expect_loaded(&plan, &Loader::new().load_together(&plan, &member.ranks).unwrap());
    });
}

#[test]
fn a_model_and_its_fine_tune_are_told_apart() {
    let files = [small_model(1), small_model(2)];
    on_each(&members(2), |member| {
        let parts = files.each_ref().map(|it| Counted::open(it).0.get("a").unwrap().clone());
        let plan =
            Checkpoint::from_iter([("a".to_owned(), StoredTensor::stack(0, parts).unwrap())]);
        expect_loaded(&plan, &Loader::new().load_together(&plan, &member.ranks).unwrap());
    });
}

/// The folders of a model and its fine-tune, each with the files of tensors `1` and `2`.
fn twins() -> [Folder; 2] {
    [10, 20].map(|seed| {
        let folder = Folder::new();
        for part in [1, 2] {
            let file = model(seed + part, &[(part.to_string(), vec![40, 40])]);
            folder.write(&format!("model-0000{part}-of-00002.safetensors"), file);
        }
        folder
    })
}

#[test]
fn ranks_can_use_different_files_of_a_model_and_its_fine_tune() {
    let folders = twins();
    on_each(&members(2), |member| {
        let opened = folders.each_ref().map(|it| Checkpoint::open(it.path()).unwrap());
        let wanted = [[(0, "1"), (1, "2")], [(0, "2"), (1, "1")]][member.index()];
        let plan = wanted.map(|(of, name)| (name, opened[of].get(name).unwrap().clone()));
        let plan = Checkpoint::from_iter(plan);
        expect_loaded(&plan, &Loader::new().load_together(&plan, &member.ranks).unwrap());
    });
}

#[test]
fn a_rank_that_uses_only_a_fine_tune_never_gets_the_models_bytes() {
    // No sample finds the difference.
    let (base, mut tuned) = (small_model(1), small_model(1).to_vec());
    tuned[500] ^= 1;
    let files = [base, tuned.into()];
    on_each(&members(2), |member| {
        let parts = files.each_ref().map(|it| Counted::open(it).0.get("a").unwrap().clone());
        let wanted = StoredTensor::stack(0, &parts[member.index()..]).unwrap();
        let plan = Checkpoint::from_iter([("a", wanted)]);
        let error = Loader::new().load_together(&plan, &member.ranks).unwrap_err();
        assert_eq!((error.kind(), culprit(&error)), (ErrorKind::BadCheckpoint, 1), "{error:?}");
    });
}

#[test]
fn a_plan_of_many_tensors_is_told_in_parts() {
    let file = model(1, &Vec::from_iter((0..400).map(|index| (index.to_string(), vec![3]))));
    on_each(&members(2), |member| {
        let plan = Counted::open(&file).0.filter(|name, _| member.index() == 1 || name.len() == 1);
        expect_loaded(&plan, &Loader::new().load_together(&plan, &member.ranks).unwrap());
    });
}

#[test]
fn packed_elements_are_cut_between_bytes() {
    let mut file = crate::file(r#"{"w":{"dtype":"F4","shape":[30,12],"data_offsets":[0,180]}}"#, 0);
    file.extend(0..180);
    let file = file.into();
    on_each(&members(3), |member| {
        let plan = Counted::open(&file).0.map(|_, it| it.shard(1, member.rank())).unwrap();
        expect_loaded(&plan, &Loader::new().load_together(&plan, &member.ranks).unwrap());
    });
}

/// Every file is one number, seen as a large matrix.
struct Expanded;

#[async_trait]
impl Format for Expanded {
    fn name(&self) -> FormatName {
        FormatName::new("expanded")
    }

    fn recognizes(&self, _: &[u8]) -> bool {
        true
    }

    async fn read(&self, _: &CheckpointFile<'_>) -> Result<Header> {
        Ok(Header::new([Entry::new("w", DType::F32, [5, 3000], 1).strides([0, 0])]))
    }
}

#[test]
fn one_element_can_fill_many_slots() {
    let folder = Folder::new();
    let path = folder.write("w", [9, 1, 2, 3, 4]);
    on_each(&members(2), |member| {
        let plan = Formats::new().with(Expanded).open(&path).unwrap();
        expect_loaded(&plan, &Loader::new().load_together(&plan, &member.ranks).unwrap());
    });
}

#[rstest]
#[case::the_budget(ByteSize::kib(256), None)]
#[case::the_memory_that_is_left(ByteSize::mib(128), Some(ByteSize::kib(256)))]
fn buffers_keep_within(#[case] budget: ByteSize, #[case] left: Option<ByteSize>) {
    let file = model(1, &[("w", vec![1024, 512])]);
    on_each(&members(2), |member @ Member { ctx, ranks, .. }| {
        let plan = Counted::open(&file).0;
        let (target, mut ballast) = (ctx.empty([1024, 512], DType::F32).unwrap(), None);
        if let Some(left) = left.filter(|_| member.index() == 1) {
            let pool = ctx.stats().device;
            ctx.set_cap(MemoryKind::Device, pool.reserved).unwrap();
            let blocks = std::iter::from_fn(|| ctx.empty([64 << 10], DType::U8).ok());
            ballast = Some(Vec::from_iter(blocks).split_off(left.get() >> 16));
        }
        ctx.reset_peaks();
        let before = ctx.stats();
        let report =
            Loader::new().budget(budget).load_into_together(&plan, [("w", &target)], ranks);
        report.unwrap().require_match().unwrap();
        let after = ctx.stats();
        assert!(after.device.peak_live - before.device.live <= budget, "{after:?}");
        assert!(after.pinned.peak_live - before.pinned.live <= budget, "{after:?}");
        assert_eq!(
            (after.device.live, after.pinned.live),
            (before.device.live, before.pinned.live)
        );
        expect_loaded(&plan, &[("w", target)].into_iter().collect());
        drop(ballast);
    });
}

#[test]
fn the_next_round_is_read_while_this_one_is_placed() {
    let file = model(1, &[("w", vec![64, 256])]);
    on_each(&members(2), |member| {
        let ((plan, source), seen) = (Counted::open(&file), Mutex::new(Vec::new()));
        let mut loader = Loader::new().progress(|so_far| {
            // A round has at most 8 KiB from each rank, and the samples are under 1 KiB.
            let start = Instant::now();
            while source.bytes_read.load(Relaxed) < 10 << 10 {
                assert!(start.elapsed() < PATIENCE, "nothing is read ahead");
                std::thread::yield_now();
            }
            seen.lock().unwrap().push((so_far.done, so_far.total));
            ControlFlow::Continue(())
        });
        loader.load_together(&plan, &member.ranks).unwrap();
        let seen = seen.lock().unwrap();
        assert!(seen.len() > 2 && seen.is_sorted(), "{seen:?}");
        assert_eq!(seen.last(), Some(&(plan.size(), plan.size())));
    });
}

#[test]
fn a_load_can_be_awaited() {
    let file = small_model(1);
    let tasks = members(2).into_iter().map(|Member { ranks, .. }| {
        let plan = small_plan(Counted::open(&file).0, ranks.rank());
        async move {
            let asked = plan.clone();
            let loading =
                Loader::new().in_background(move |mut it| it.load_together(&asked, &ranks));
            (plan, loading.await.unwrap())
        }
    });
    for (plan, loaded) in pollster::block_on(futures_util::future::join_all(tasks)) {
        expect_loaded(&plan, &loaded);
    }
}
