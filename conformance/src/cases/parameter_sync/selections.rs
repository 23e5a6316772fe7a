//! Which variables a sync moves, and what it says of them.

use super::model::{Watched, Weight, checkpoint_of, refusal};
use crate::case::Outcome;
use crate::fixture::Fixture;
use gangway_core::layer::Call;
use gangway_core::{ByteSize, Capability, DType, ErrorKind, Result};
use gangway_params::{
    Block, DynamicShapes, Operation, ParameterSync, Program, ReportEntry, Scope, Selection,
    SkipReason, SyncTarget, Variable, sync_parameters,
};
use gangway_runtime::{Context, Place};
use std::collections::HashMap;
use std::time::{Duration, Instant};

fn scope_of(names: &[&str]) -> Result<Scope> {
    names.iter().map(|&name| Ok((name, Weight::small(name).on_host()?))).collect()
}

/// A block whose one operation reads these parameters.
fn reading(names: &[&str]) -> Block {
    let names = || names.iter().copied();
    Block::new().persistable(names()).operation(Operation::new("fused").inputs(names()))
}

fn names(entries: &[ReportEntry]) -> Vec<&str> {
    entries.iter().map(|entry| &*entry.name).collect()
}

#[track_caller]
fn expect_moved(ctx: &Context, scope: &Scope, names: &[&str]) -> Outcome {
    names.iter().try_for_each(|name| Weight::small(name).expect_on(ctx, scope.tensor(name)?))
}

#[track_caller]
fn expect_on_host(scope: &Scope, names: &[&str]) -> Outcome {
    for name in names {
        let tensor = scope.tensor(name)?;
        assert_eq!(tensor.place(), Place::Pageable, "the place of {name:?}");
        assert_eq!(tensor.to_bytes()?, Weight::small(name).bytes, "the bytes of {name:?}");
    }
    Ok(())
}

pub(super) fn main_block_inputs_move(fx: &Fixture) -> Outcome {
    let Watched { ctx, .. } = Watched::open(fx)?;
    let staying = ["fed", "fetched", "unused", "in_branch", "temporary"];
    let mut scope = scope_of(&[&["z_first", "a_second"][..], &staying].concat())?;
    let main = Block::new()
        .persistable(["a_second", "z_first", "fed", "fetched", "unused", "in_branch"])
        .operation(Operation::new("fetch").inputs(["out", "fetched"]))
        .operation(Operation::new("add").inputs(["y", "a_second", "temporary"]).outputs(["out"]))
        .operation(Operation::new("matmul").inputs(["x", "z_first"]).outputs(["y"]))
        .operation(Operation::new("feed").inputs(["fed"]).outputs(["x"]));
    let program = Program::new(main).block(reading(&["in_branch"]));

    let report = ParameterSync::new(Selection::MainBlock(&program)).run(&mut scope, &ctx)?;
    assert_eq!(names(&report.moved), ["z_first", "a_second"]);
    expect_moved(&ctx, &scope, &["z_first", "a_second"])?;
    expect_on_host(&scope, &staying)
}

pub(super) fn whole_scope_moves(fx: &Fixture) -> Outcome {
    let Watched { ctx, .. } = Watched::open(fx)?;
    let weights = [
        Weight::new("pageable", DType::I64, [3, 1, 2]),
        Weight::new("pinned", DType::BF16, [5]),
        Weight::new("mapped", DType::U8, [3]),
        Weight::new("stored", DType::F8E4M3, [7, 1]),
    ];
    let mut scope =
        Scope::from_iter(checkpoint_of(&weights[3..])?).with_parent(scope_of(&["above"])?);
    scope.insert("pageable", weights[0].on_host()?);
    scope.insert("pinned", ctx.pin(&weights[1].on_host()?)?);
    scope.insert("mapped", ctx.pin(&weights[2].on_host()?)?.mapped()?);

    ParameterSync::new(Selection::WholeScope).run(&mut scope, &ctx)?;
    for weight in &weights {
        weight.expect_on(&ctx, scope.tensor(&weight.name)?)?;
    }
    expect_on_host(&scope, &["above"])
}

pub(super) fn all_blocks_reach_parents(fx: &Fixture) -> Outcome {
    let Watched { ctx, .. } = Watched::open(fx)?;
    let parent = scope_of(&["unread", "hidden"])?.with_parent(scope_of(&["in_branch", "held"])?);
    let mut scope = scope_of(&["hidden", "undeclared"])?.with_parent(parent);
    let program = Program::new(reading(&["hidden"]).persistable(["unread"])).block(reading(&[
        "in_branch",
        "hidden",
        "held",
    ]));

    let mut sync = ParameterSync::new(Selection::AllBlocks(&program)).repetitive(["held"]);
    let report = sync.run(&mut scope, &ctx)?;
    assert_eq!(names(&report.moved), ["hidden", "unread", "in_branch"]);
    assert_eq!(scope.iter().count(), 2, "a parent's variable stays in the parent");
    assert!(scope.find("held").is_none(), "a parent's repetitive parameter is erased");
    expect_moved(&ctx, &scope, &["hidden", "unread", "in_branch"])?;
    expect_on_host(&scope, &["undeclared"])?;
    expect_on_host(scope.parent().expect("the parent stays"), &["hidden"])
}

pub(super) fn each_parameter_is_copied_once(fx: &Fixture) -> Outcome {
    let (here, there) = (Watched::open(fx)?, Watched::open(fx)?);
    let resident = here.ctx.stream()?.to_device(&Weight::small("resident").on_host()?)?;
    let foreign = there.ctx.stream()?.to_device(&Weight::small("foreign").on_host()?)?;
    let mut scope = scope_of(&["popular"])?;
    scope.extend([("resident", resident.clone()), ("foreign", foreign)]);
    scope.insert("vocabulary", Variable::other(vec!["a", "b"]));
    let main = reading(&["popular", "resident", "vocabulary", "foreign", "popular"]);
    let program = Program::new(main.operation(Operation::new("again").inputs(["popular"])));
    let before = here.uploaded();

    let mut sync = ParameterSync::new(Selection::MainBlock(&program));
    assert_eq!(names(&sync.run(&mut scope, &here.ctx)?.moved), ["popular", "foreign"]);
    assert!(sync.run(&mut scope, &here.ctx)?.moved.is_empty(), "a second sync moves nothing");
    assert_eq!(here.uploaded() - before, 48, "the bytes uploaded");
    assert_eq!(there.ctx.stats().device.live, ByteSize::ZERO, "what the other device still holds");
    assert!(scope.tensor("resident")?.shares_storage(&resident));
    assert!(matches!(scope.local("vocabulary"), Some(Variable::Other(_))));
    expect_moved(&here.ctx, &scope, &["popular", "resident", "foreign"])
}

pub(super) fn repetitive_parameters_stay_off(fx: &Fixture) -> Outcome {
    let device = Watched::open(fx)?;
    let program = Program::new(reading(&["plain", "fused", "gone_already"]));
    let all_shapes = || DynamicShapes::default().input("x", [1], [8], [4]);
    let without = |clear: fn(&mut DynamicShapes)| {
        let mut shapes = all_shapes();
        clear(&mut shapes);
        shapes
    };
    for selection in
        [Selection::MainBlock(&program), Selection::WholeScope, Selection::AllBlocks(&program)]
    {
        let sync = || ParameterSync::new(selection).repetitive(["fused", "gone_already"]);
        for (mut sync, kept) in [
            (sync(), false),
            (sync().keep_repetitive(), true),
            (sync().dynamic_shapes(all_shapes()), true),
            (sync().dynamic_shapes(DynamicShapes::tuned()), true),
            (sync().dynamic_shapes(without(|shapes| shapes.min.clear())), false),
            (sync().dynamic_shapes(without(|shapes| shapes.max.clear())), false),
            (sync().dynamic_shapes(without(|shapes| shapes.optimal.clear())), false),
        ] {
            let (mut scope, before) = (scope_of(&["plain", "fused"])?, device.uploaded());
            let report = sync.run(&mut scope, &device.ctx)?;
            assert_eq!(device.uploaded() - before, 24, "the bytes uploaded by {sync:?}");
            assert_eq!(scope.local("fused").is_some(), kept, "{sync:?}");
            assert_eq!(report.erased.is_empty(), kept, "{sync:?}");
            expect_on_host(&scope, if kept { &["fused"] } else { &[] })?;
            expect_moved(&device.ctx, &scope, &["plain"])?;
        }
    }
    Ok(())
}

pub(super) fn keep_on_host_follows_the_backend(fx: &Fixture) -> Outcome {
    for backend in [fx.backend()?, fx.backend()?.without(Capability::HostParameters)] {
        let (ctx, mut scope) = (Context::new(backend)?, scope_of(&["fused", "w"])?);
        let sync = ParameterSync::new(Selection::WholeScope).repetitive(["fused"]);
        let result = sync.keep_on_host().run(&mut scope, &ctx);
        if ctx.supports(Capability::HostParameters) {
            let report = result?;
            assert_eq!(
                (&*report.skipped[0].0.name, report.skipped[0].1),
                ("w", SkipReason::KeptOnHost)
            );
        } else {
            refusal(result, ErrorKind::Unsupported, "stay on the host")?;
        }
        assert_eq!(ctx.stats().device.allocations, 0);
        expect_on_host(&scope, &["fused", "w"])?;
    }
    Ok(())
}

pub(super) fn missing_parameter_is_named(fx: &Fixture) -> Outcome {
    let device = Watched::open(fx)?;
    let mut scope = scope_of(&["w", "fused"])?.with_parent(scope_of(&["above"])?);
    let [lacking, above] = ["lost", "above"].map(|name| Program::new(reading(&["w", name])));
    for (selection, text) in [
        (Selection::MainBlock(&lacking), "`lost`"),
        (Selection::AllBlocks(&lacking), "`lost`"),
        (Selection::MainBlock(&above), "`above`, which is only in a parent"),
    ] {
        let mut sync = ParameterSync::new(selection).repetitive(["fused"]);
        refusal(sync.run(&mut scope, &device.ctx), ErrorKind::NotFound, text)?;
    }
    assert_eq!(device.ctx.stats().device.allocations, 0);
    expect_on_host(&scope, &["w", "fused", "above"])
}

pub(super) fn nothing_to_move_succeeds(fx: &Fixture) -> Outcome {
    let (device, mut scope) = (Watched::open(fx)?, scope_of(&["w"])?);
    let bare = Program::new(Block::new().operation(Operation::new("relu").inputs(["x"])));
    for (selection, target) in [
        (Selection::MainBlock(&bare), SyncTarget::Device(&device.ctx)),
        (Selection::AllBlocks(&Program::default()), SyncTarget::Device(&device.ctx)),
        (Selection::WholeScope, SyncTarget::Host),
    ] {
        let report = ParameterSync::new(selection).run(&mut scope, target)?;
        assert_eq!((report.moved.len(), report.bytes), (0, ByteSize::ZERO));
    }
    assert_eq!(device.faults.calls(Call::Allocate), 0);
    expect_on_host(&scope, &["w"])
}

pub(super) fn report_is_exact(fx: &Fixture) -> Outcome {
    let Watched { ctx, .. } = Watched::open(fx)?;
    let mut scope = scope_of(&["fused", "w"])?;
    scope.insert("w_tied", scope.tensor("w")?.rows(1..)?);
    scope.insert("resident", ctx.empty([5], DType::U8)?);
    scope.insert("note", Variable::other("text"));

    let start = Instant::now();
    let report =
        ParameterSync::new(Selection::WholeScope).repetitive(["fused"]).run(&mut scope, &ctx)?;
    assert!(Duration::ZERO < report.elapsed && report.elapsed <= start.elapsed());
    let text = |entry: &ReportEntry| format!("{} {}", entry.name, entry.size);
    let skipped =
        report.skipped.iter().map(|(entry, reason)| format!("{} {reason:?}", text(entry)));
    assert_eq!(Vec::from_iter(report.moved.iter().map(text)), ["w 24 B", "w_tied 12 B"]);
    assert_eq!(Vec::from_iter(skipped), ["note 0 B NotATensor", "resident 5 B AlreadyThere"]);
    assert_eq!(Vec::from_iter(report.erased.iter().map(text)), ["fused 24 B"]);
    assert_eq!(report.bytes.get(), 24);
    Ok(())
}

pub(super) fn map_syncs_in_one_call(fx: &Fixture) -> Outcome {
    let Watched { ctx, .. } = Watched::open(fx)?;
    let [a, b, c] = ["a", "b", "c"].map(|name| Weight::small(name).on_host());
    let mut map = HashMap::from([("a", a?), ("b", ctx.stream()?.to_device(&b?)?), ("c", c?)]);
    let report = sync_parameters(&mut map, &ctx)?;
    assert_eq!((report.moved.len(), report.skipped.len(), report.bytes.get()), (2, 1, 48));
    expect_moved(&ctx, &Scope::from_iter(map), &["a", "b", "c"])
}
