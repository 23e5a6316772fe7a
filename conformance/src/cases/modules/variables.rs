//! A module's `__constant__` and `__device__` variables.

use super::holds_modules;
use super::sources::{look_up, looked_up, with_variables};
use crate::cases::support::{
    copy_of, delay, filled, holds, holds_no_memory, ints, refused, replays_to, with_stream,
};
use crate::cases::{Fixture, Outcome};
use gangway_core::fault::FaultInjector;
use gangway_core::kernel::Param;
use gangway_core::{DType, ErrorKind, Result};
use gangway_runtime::{Context, Kernel, Tensor};

/// The kernel of a fresh module, its `table` and its `count`.
fn load(ctx: &Context) -> Result<(Kernel, Tensor, Tensor)> {
    let module = ctx.load_module(&with_variables())?;
    Ok((module.kernel(&look_up())?, module.variable("table")?, module.variable("count")?))
}

pub(super) fn variables(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (kernel, table, count) = load(&ctx)?;
    holds(&table, &[1, 2, 3, 4]).and(holds(&count, &[10]))?;
    holds(&looked_up(&s, &kernel)?, &[11, 12, 13, 14])?;
    s.upload_into(&table.rows(1..3)?, &[20, 30])?;
    s.fill(&table.rows(3..)?, 40)?;
    holds(&looked_up(&s, &kernel)?, &[12, 31, 41, 51])?;
    holds(&looked_up(&s, &load(&ctx)?.0)?, &[11, 12, 13, 14])?;
    holds(&count, &[12])?;
    refused(ctx.memory_group("variables")?.add([&table]), ErrorKind::InUse)?;
    let unknown = with_variables().variable(Param::read("absent", DType::I32));
    let error = refused(ctx.load_module(&unknown), ErrorKind::NotFound)?;
    assert!(error.to_string().contains("absent"), "{error}");
    Ok(())
}

pub(super) fn variables_order_streams(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let ((kernel, table, count), other) = (load(&ctx)?, ctx.stream()?);
    delay(&other)?;
    other.fill(&table, 100)?;
    let first = looked_up(&s, &kernel)?;
    delay(&s)?;
    let second = looked_up(&s, &kernel)?;
    other.fill(&table, 200)?;
    let counted = copy_of(&other, &count)?;
    let third = looked_up(&ctx.stream()?, &kernel)?;
    holds(&first, &[110; 4]).and(holds(&second, &[111; 4])).and(holds(&third, &[212; 4]))?;
    holds(&counted, &[12])
}

pub(super) fn variables_in_graphs(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let ((kernel, table, count), input) = (load(&ctx)?, filled(&s, 4, 100)?);
    let (mut graph, (out, counted)) = s.graph().replaceable().capture(|s| {
        delay(s)?;
        s.copy(&table, &input)?;
        Ok((looked_up(s, &kernel)?, copy_of(s, &count)?))
    })?;
    replays_to(&mut graph, &out, &[110; 4])?;
    let next = ints(&s, &[5, 6, 7, 8])?;
    let error =
        refused(graph.replace(&[(&input, &next), (&table, &filled(&s, 4, 0)?)]), ErrorKind::InUse)?;
    assert!(error.to_string().contains("`table`"), "{error}");
    replays_to(&mut graph, &out, &[111; 4])?;
    graph.replace(&[(&input, &next)])?;
    let other = ctx.stream()?;
    delay(&other)?;
    other.fill(&count, 20)?;
    drop((kernel, table, count));
    replays_to(&mut graph, &out, &[25, 26, 27, 28])?;
    holds(&counted, &[21])
}

pub(super) fn variables_outlive_the_module(fx: &Fixture) -> Outcome {
    let (backend, faults) = FaultInjector::wrap(fx.backend()?);
    let (ctx, s) = with_stream(Context::new(backend)?)?;
    let (_, table, _) = load(&ctx)?;
    holds_modules(&ctx, &faults, 1)?;
    s.fill(&table.rows(..1)?, 7)?;
    delay(&s)?;
    let copy = copy_of(&s, &table)?;
    drop(table);
    holds(&copy, &[7, 2, 3, 4])?;
    drop(copy);
    holds_modules(&ctx, &faults, 0)?;
    holds_no_memory(&ctx)?;
    drop((s, ctx));
    assert!(faults.live().is_empty(), "{:?} is left", faults.live());
    Ok(())
}
