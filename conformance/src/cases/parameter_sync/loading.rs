//! Checkpoints as people have them.

use super::model::{
    Store, Watched, Weight, checkpoint_of, expect_loaded, file_of, layers, refusal,
};
use crate::case::{Outcome, Stop};
use crate::fixture::Fixture;
use crate::rig::expect_bytes;
use gangway_core::{Capability, DType, ErrorKind, Result};
use gangway_params::{Checkpoint, Parameters, sync_parameters};
use gangway_runtime::{Context, DotDetail};
use std::{fs, thread};

/// Loads `weights` from a file, and checks them.
fn round_trip(ctx: &Context, weights: &[Weight]) -> Result<Parameters, Stop> {
    let loaded = checkpoint_of(weights)?.load(ctx)?;
    expect_loaded(ctx, &loaded, weights)?;
    Ok(loaded)
}

pub(super) fn every_type_loads(fx: &Fixture) -> Outcome {
    let weights = DType::ALL.iter().map(|&dtype| Weight::new(dtype.name(), dtype, [3, 4]));
    round_trip(&Watched::open(fx)?.ctx, &weights.collect::<Vec<_>>()).map(drop)
}

pub(super) fn unaligned_data_loads_aligned(fx: &Fixture) -> Outcome {
    let Watched { ctx, .. } = Watched::open(fx)?;
    let weights = [
        Weight::new("three", DType::U8, [3]),
        Weight::new("floats", DType::F32, [5]),
        Weight::new("wide", DType::I64, [2]),
    ];
    for (name, tensor) in &round_trip(&ctx, &weights)? {
        assert_eq!(tensor.offset().get(), 0, "{name} starts its own storage");
        if ctx.supports(Capability::DeviceAddresses) {
            let (address, alignment) = (tensor.kernel_address()?, ctx.info().limits.alignment);
            assert!(address.get().is_multiple_of(alignment.get() as u64), "{name} is at {address}");
        }
    }
    Ok(())
}

pub(super) fn empty_and_scalar_tensors_load(fx: &Fixture) -> Outcome {
    let Watched { ctx, .. } = Watched::open(fx)?;
    let weights = [
        Weight::new("none", DType::F32, [0]),
        Weight::new("no_columns", DType::F16, [2, 0]),
        Weight::new("scalar", DType::I64, []),
        Weight::new("none_at_the_end", DType::F64, [0]),
    ];
    for weights in [&weights[..0], &weights[..2], &weights] {
        round_trip(&ctx, weights)?;
        let stored = checkpoint_of(weights)?.into_iter();
        let on_host = stored.map(|(name, stored)| Ok((name, stored.to_host()?)));
        let mut synced = on_host.collect::<Result<Parameters>>()?;
        sync_parameters(&mut synced, &ctx)?;
        expect_loaded(&ctx, &synced, weights)?;
    }
    Ok(())
}

pub(super) fn any_name_loads_harmlessly(fx: &Fixture) -> Outcome {
    const HOSTILE: &str = "evil\"]; }\u{1b}[2J\u{9b}\0\n";
    let Watched { ctx, .. } = Watched::open(fx)?;
    let weights = ["", "重み.😀", "é", "e\u{301}", "../a\\b", HOSTILE].map(Weight::small);
    let mut loaded = round_trip(&ctx, &weights)?;

    let hostile = loaded.remove(HOSTILE)?;
    let error = refusal(checkpoint_of(&weights)?.refresh(&loaded), ErrorKind::NotFound, "evil")?;
    assert!(!error.to_string().contains(char::is_control), "{error:?}");
    let (graph, ()) =
        ctx.stream()?.graph().debug().capture(|s| s.copy(loaded.get("")?, &hostile))?;
    let dot = graph.to_dot(DotDetail::Verbose)?;
    assert!(dot.contains("copy") && !dot.contains("evil"), "{dot}");
    Ok(())
}

pub(super) fn sharded_folder_loads(fx: &Fixture) -> Outcome {
    let (Watched { ctx, .. }, weights) = (Watched::open(fx)?, layers(3, 100));
    let (blobs, folder) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let stale = weights[0].retrained();
    let index = "\u{feff}{\r\n\"weight_map\": {\"layer.0\": \"1.safetensors\", \
                 \"layer.1\": \"2.safetensors\", \"layer.2\": \"1.safetensors\"}\r\n}\r\n";
    for (name, contents) in [
        ("1.safetensors", file_of(&[weights[2].clone(), weights[0].clone()])),
        ("2.safetensors", file_of(&[stale.clone(), weights[1].clone(), Weight::small("unlisted")])),
        ("model.safetensors", file_of(&[stale])),
        ("config.json", b"{}".into()),
        ("model.safetensors.index.json", index.encode_utf16().flat_map(u16::to_le_bytes).collect()),
    ] {
        let blob = blobs.path().join(format!("blob-{}", contents.len()));
        fs::write(&blob, contents)?;
        std::os::unix::fs::symlink(blob, folder.path().join(name))?;
    }
    for path in [folder.path(), &folder.path().join("model.safetensors.index.json")] {
        expect_loaded(&ctx, &Checkpoint::open(path)?.load(&ctx)?, &weights)?;
    }
    Ok(())
}

pub(super) fn a_share_reads_only_its_bytes(fx: &Fixture) -> Outcome {
    let device = Watched::open(fx)?;
    let weights =
        ["up.weight", "norm", "down.weight"].map(|name| Weight::new(name, DType::F16, [10, 5]));
    let (checkpoint, store) = Store::open(&weights)?;
    let share = checkpoint.select(["*.weight"])?.rows("up.weight", 3..7)?.load(&device.ctx)?;
    assert_eq!((store.reads(), device.uploaded()), (vec![30..70, 200..300], 140));
    assert_eq!((share.len(), share.get("up.weight")?.shape().dims()), (2, &[4, 5][..]));
    expect_bytes("the rows", &share.get("up.weight")?.to_bytes()?, &weights[0].bytes[30..70])?;
    weights[2].expect_on(&device.ctx, share.get("down.weight")?)
}

pub(super) fn async_source_runs_on_the_callers_task(fx: &Fixture) -> Outcome {
    let (Watched { ctx, .. }, weights) = (Watched::open(fx)?, layers(3, 900_000));
    let caller = thread::current().id();
    let (checkpoint, store) = Store::open_with(&weights, move |_| {
        assert_eq!(thread::current().id(), caller, "the thread that polls the source");
        Ok(())
    })?;
    let loaded = pollster::block_on(checkpoint.load_async(&ctx))?;
    assert_eq!(store.bytes_read(), 2_700_000);
    expect_loaded(&ctx, &loaded, &weights)
}
