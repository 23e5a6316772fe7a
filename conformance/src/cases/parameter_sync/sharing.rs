//! Who holds a parameter's storage, before and after it moves.

use super::model::{Store, Watched, Weight, expect_loaded, file_of, layers};
use crate::case::Outcome;
use crate::fixture::Fixture;
use crate::rig::expect_bytes;
use gangway_core::{ByteSize, DType};
use gangway_params::{Checkpoint, Loader, ParameterSync, Scope, Selection, SkipReason};
use gangway_runtime::{Place, Tensor};
use std::sync::Arc;

pub(super) fn host_storage_is_released(fx: &Fixture) -> Outcome {
    let (device, other) = (Watched::open(fx)?, Watched::open(fx)?);
    let memory: Arc<[u8]> = Arc::new([1, 2, 3]);
    let host = Weight::small("w").on_host()?;
    let mut scope = Scope::from_iter([
        ("pageable", Tensor::from_host(memory.clone())?),
        ("pinned", device.ctx.pin(&host)?),
        ("pinned_elsewhere", other.ctx.pin(&host)?),
    ]);
    ParameterSync::new(Selection::WholeScope).run(&mut scope, &device.ctx)?;
    assert_eq!(Arc::strong_count(&memory), 1, "the owners of the pageable memory");
    assert_eq!(device.pinned(), ByteSize::ZERO, "the target's pinned memory");
    assert_eq!(other.held(), ByteSize::ZERO, "the other context's pinned memory");
    expect_bytes("the parameter", &scope.tensor("pageable")?.to_bytes()?, &memory)
}

pub(super) fn shared_storage_stays_shared(fx: &Fixture) -> Outcome {
    let weight = Weight::new("embedding", DType::F32, [8, 4]);
    let (checkpoint, _) = Store::open(std::slice::from_ref(&weight))?;
    let (host, stored) = (weight.on_host()?, checkpoint.get("embedding")?);
    let in_memory = [("whole", host.clone()), ("tied", host.clone()), ("rows", host.rows(2..5)?)];
    let in_file =
        [("whole", stored.clone()), ("tied", stored.clone()), ("rows", stored.rows(2..5)?)];
    for mut scope in [Scope::from_iter(in_memory), Scope::from_iter(in_file)] {
        let device = Watched::open(fx)?;
        ParameterSync::new(Selection::WholeScope).run(&mut scope, &device.ctx)?;
        assert_eq!(device.uploaded(), 128, "the bytes uploaded");
        let rows = scope.tensor("rows")?;
        assert_eq!(rows.shape().dims(), [3, 4]);
        expect_bytes("the view", &rows.to_bytes()?, &weight.bytes[32..80])?;

        device.ctx.stream()?.zero(rows)?;
        let mut expected = weight.clone();
        expected.bytes[32..80].fill(0);
        expected.expect_on(&device.ctx, scope.tensor("whole")?)?;
        expected.expect_on(&device.ctx, scope.tensor("tied")?)?;
    }
    Ok(())
}

pub(super) fn tied_names_load_once(fx: &Fixture) -> Outcome {
    let weight = Weight::small("embedding");
    for (dropped, kept) in [("embedding", "head"), ("head", "embedding")] {
        let (device, (checkpoint, store)) =
            (Watched::open(fx)?, Store::open(std::slice::from_ref(&weight))?);
        let mut loaded = checkpoint.tie("head", "embedding")?.load(&device.ctx)?;
        assert!(loaded.get("head")?.shares_storage(loaded.get("embedding")?));
        let allocations = device.ctx.stats().device.allocations;
        assert_eq!((allocations, store.bytes_read(), device.uploaded()), (1, 24, 24));

        drop(loaded.remove(dropped)?);
        let _neighbour = device.ctx.stream()?.zeros([2, 3], DType::F32)?;
        weight.expect_on(&device.ctx, loaded.get(kept)?)?;
    }
    Ok(())
}

pub(super) fn several_devices_read_once(fx: &Fixture) -> Outcome {
    let (first, second) = (Watched::open(fx)?.ctx, Watched::open(fx)?.ctx);
    let (weights, devices) = (layers(3, 1000), [&first, &second]);
    let (checkpoint, store) = Store::open(&weights)?;
    let copies = Loader::new().load_on_each(&checkpoint, &devices)?;
    assert_eq!((copies.len(), store.bytes_read()), (2, 3000));
    for (ctx, copy) in devices.iter().zip(&copies) {
        expect_loaded(ctx, copy, &weights)?;
    }

    let mut scope = Scope::from_iter(checkpoint);
    scope.insert("layer.1", weights[1].on_host()?);
    scope.insert("layer.2", copies[0].get("layer.2")?.clone());
    let replicas = ParameterSync::new(Selection::WholeScope).run_on_each(&scope, &devices)?;
    assert_eq!(store.bytes_read(), 4000);
    assert_eq!(scope.tensor("layer.1")?.place(), Place::Pageable, "the original is unchanged");
    assert_eq!(replicas[0].1.skipped[0].1, SkipReason::AlreadyThere);
    assert_eq!([0, 1].map(|device| replicas[device].1.bytes.get()), [2000, 3000]);
    for (ctx, (replica, _)) in devices.iter().zip(&replicas) {
        weights
            .iter()
            .try_for_each(|weight| weight.expect_on(ctx, replica.tensor(&weight.name)?))?;
    }
    Ok(())
}

pub(super) fn tensors_outlive_their_load(fx: &Fixture) -> Outcome {
    let (Watched { ctx, .. }, weights) = (Watched::open(fx)?, layers(3, 5000));
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, file_of(&weights))?;
    let kept = Checkpoint::open(&file)?.load(&ctx)?.remove("layer.1")?;

    std::fs::write(&file, file_of(&Vec::from_iter(weights.iter().map(Weight::retrained))))?;
    let _more = Checkpoint::open(&file)?.load(&ctx)?;
    drop(file);
    let stream = ctx.stream()?;
    for size in [100, 5000, 15_000] {
        stream.zeros([size], DType::U8)?;
        ctx.pinned_from([size], &vec![0_u8; size])?;
        stream.synchronize()?;
        ctx.trim()?;
    }
    weights[1].expect_on(&ctx, &kept)
}
