//! Writing a checkpoint over a running model.

use super::model::{Store, Watched, Weight, checkpoint_of, expect_loaded, layers, refusal};
use crate::case::Outcome;
use crate::fixture::Fixture;
use crate::rig::expect_bytes;
use gangway_core::{ByteSize, DType, ErrorKind};
use gangway_params::{Checkpoint, Loader, Parameters};
use std::ops::ControlFlow;

fn retrained(weights: &[Weight]) -> Vec<Weight> {
    weights.iter().map(Weight::retrained).collect()
}

pub(super) fn refresh_keeps_graphs_valid(fx: &Fixture) -> Outcome {
    let Watched { ctx, .. } = Watched::open(fx)?;
    let old = [Weight::small("w"), Weight::new("empty", DType::F32, [0]), Weight::small("b")];
    let (new, stream) = (retrained(&old), ctx.stream()?);
    let loaded = checkpoint_of(&old)?.load(&ctx)?;
    let (weight, output) = (loaded.get("w")?, ctx.empty([2, 3], DType::F32)?);
    let (mut graph, ()) = stream.graph().capture(|s| s.copy(&output, weight))?;
    let (address, allocations) = (weight.kernel_address().ok(), ctx.stats().device.allocations);

    graph.replay()?;
    checkpoint_of(&new)?.refresh(&loaded)?;
    old[0].expect_on(&ctx, &output)?;
    graph.replay()?;
    new[0].expect_on(&ctx, &output)?;
    assert_eq!(
        (weight.kernel_address().ok(), ctx.stats().device.allocations),
        (address, allocations)
    );
    expect_loaded(&ctx, &loaded, &new)
}

pub(super) fn refresh_checks_before_writing(fx: &Fixture) -> Outcome {
    let (device, old) = (Watched::open(fx)?, ["a", "z"].map(Weight::small));
    let loaded = checkpoint_of(&old)?.load(&device.ctx)?;
    let (a, z) = (old[0].retrained(), old[1].retrained());
    for (new, kind, name) in [
        (vec![a.clone()], ErrorKind::NotFound, "`z`"),
        (vec![a.clone(), z.clone(), Weight::small("extra")], ErrorKind::NotFound, "`extra`"),
        (vec![a.clone(), Weight::new("z", DType::F32, [3, 2])], ErrorKind::WrongShape, "`z`"),
        (vec![a.clone(), Weight::new("z", DType::I32, [2, 3])], ErrorKind::WrongType, "`z`"),
    ] {
        refusal(checkpoint_of(&new)?.refresh(&loaded), kind, name)?;
    }
    let half_on_host = [("a", loaded.get("a")?), ("z", &z.on_host()?)];
    refusal(checkpoint_of(&[a, z.clone()])?.refresh(half_on_host), ErrorKind::WrongPlace, "`z`")?;
    assert_eq!(device.uploaded(), 48, "only the first load uploaded");
    expect_loaded(&device.ctx, &loaded, &old)
}

pub(super) fn refresh_follows_ties_and_devices(fx: &Fixture) -> Outcome {
    let (first, second) = (Watched::open(fx)?.ctx, Watched::open(fx)?.ctx);
    let tie = |checkpoint: Checkpoint| checkpoint.tie("head", "w")?.rows("head", 1..);
    let old = Weight::small("w");
    let copies = Loader::new()
        .load_on_each(&tie(checkpoint_of(std::slice::from_ref(&old))?)?, &[&first, &second])?;
    let all = || copies.iter().flat_map(Parameters::iter);

    let untied = checkpoint_of(&[old.retrained(), Weight::new("head", DType::F32, [1, 3])])?;
    refusal(untied.refresh(all()), ErrorKind::Overlap, "`w` and `head` share storage")?;
    let only_a_part = untied.select(["head"])?;
    refusal(only_a_part.refresh(all()), ErrorKind::NotFound, "`w`")?;

    for (new, tied) in [(old.retrained(), false), (old, true)] {
        let (checkpoint, store) = Store::open(std::slice::from_ref(&new))?;
        if tied { tie(checkpoint)? } else { checkpoint }.refresh(all())?;
        assert_eq!(store.bytes_read(), 24);
        for (ctx, copy) in [&first, &second].into_iter().zip(&copies) {
            new.expect_on(ctx, copy.get("w")?)?;
            expect_bytes("the tied rows", &copy.get("head")?.to_bytes()?, &new.bytes[12..])?;
        }
    }
    Ok(())
}

pub(super) fn failed_refresh_can_be_repeated(fx: &Fixture) -> Outcome {
    let (Watched { ctx, .. }, old) = (Watched::open(fx)?, layers(2, 4096));
    let (loaded, new) = (checkpoint_of(&old)?.load(&ctx)?, retrained(&old));
    let checkpoint = checkpoint_of(&new)?;
    let mut one_read = Loader::new().budget(ByteSize::kib(4)).progress(|_| ControlFlow::Break(()));
    refusal(one_read.refresh(&checkpoint, &loaded), ErrorKind::Cancelled, "cancelled")?;
    expect_loaded(&ctx, &loaded, &[new[0].clone(), old[1].clone()])?;
    checkpoint.refresh(&loaded)?;
    expect_loaded(&ctx, &loaded, &new)
}
