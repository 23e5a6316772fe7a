//! One graph for a growing sequence: grids that are slots, and a row that moves within its tensor.

use super::support::{
    KERNELS, copy_of, delay, filled, holds, holds_only, ints, refused, replays_to, with_stream,
};
use super::{Case, Fixture, Outcome};
use gangway_core::Capability::{ClusterLaunch, Kernels, NativeGraphs, ResizableLaunches};
use gangway_core::ErrorKind::*;
use gangway_core::kernel::{KernelSpec, LaunchConfig, Param};
use gangway_core::layer::Layer;
use gangway_core::{
    Backend, ByteSize, Command, DType, Error, GraphHandle, NodeIndex, Recording, Result, Work,
};
use gangway_runtime::{Context, Kernel, ResizableConfig, ScalarSlot, Stream, Tensor, args};
use parking_lot::Mutex;
use std::collections::HashMap;

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("grid_slots", "A grid's sizes can be slots, an empty grid runs nothing, and a queued replay keeps its grid.", grid_slots).needs(KERNELS),
    Case::new("grids_are_patched", "Setting a grid or a shared size rebuilds nothing.", grids_are_patched).needs(&[ResizableLaunches, Kernels]),
    Case::new("fixed_grid_backend", "A backend whose patches never change a grid is given none that does, and no empty grid.", fixed_grid_backend).needs(&[NativeGraphs, Kernels]),
    Case::new("empty_grid_keeps_order", "The nodes before and after a launch with an empty grid are still ordered.", empty_grid_keeps_order).needs(KERNELS),
    Case::new("over_the_limits", "A slot's value that the device does not allow is refused, and changes nothing.", over_the_limits).needs(KERNELS),
    Case::new("clusters_divide_the_grid", "A cluster launch needs clusters that are within the limit and divide the grid, at every size.", clusters_divide_the_grid).needs(&[ClusterLaunch]),
    Case::new("moving_row", "A row moves within a tensor that other nodes use whole, by patches alone.", moving_row),
    Case::new("moving_row_and_whole", "A row stays within its tensor, and one call can move both.", moving_row_and_whole),
    Case::new("moving_row_in_one_launch", "A row can move within a tensor that the same launch takes whole.", moving_row_in_one_launch).needs(KERNELS),
];

/// Block `b`, counted along x and then y, does `rows[b] = rows[b] * 2 + k`.
fn per_block() -> KernelSpec {
    let params = [Param::read_write("rows", DType::I32), Param::scalar("k", DType::I32)];
    let body = "gw_u32 b = GW_BLOCK_ID(1) * GW_GRID_SIZE(0) + GW_BLOCK_ID(0);\n\
                rows[b] = rows[b] * 2 + k;";
    KernelSpec::new("gw_test_per_block", params).portable(body).host(|call| {
        let (rows, k) = (call.buffer::<i32>("rows")?, call.scalar::<i32>("k")?);
        let [x, y, _] = call.config().grid;
        (0..(x * y) as usize).for_each(|b| rows.set(b, rows.get(b) * 2 + k));
        Ok(())
    })
}

fn along_x(blocks: &ScalarSlot) -> ResizableConfig {
    ResizableConfig::new(LaunchConfig::linear(1, 1)).grid_x(blocks)
}

/// The cases never give `config` more blocks than there are rows, unless that is refused.
#[track_caller]
fn launch(s: &Stream, kernel: &Kernel, config: ResizableConfig, rows: &Tensor) -> Result<()> {
    // SAFETY: each block has a row.
    unsafe { s.launch_resizable(kernel, config, args![rows, 1]) }
}

fn grid_slots(fx: &Fixture) -> Outcome {
    grows_and_shrinks(&fx.open()?.1)
}

fn grows_and_shrinks(s: &Stream) -> Outcome {
    let (kernel, rows) = (s.context().load_kernel(&per_block())?, filled(s, 4, 0)?);
    let (x, y, fresh) = (ScalarSlot::new(0), ScalarSlot::new(1), ScalarSlot::new(0));
    let config = along_x(&x).grid_y(&y);
    launch(s, &kernel, config, &rows)?;
    holds_only(&rows, 0)?;
    // The pinned input gives the graph an event node, after the launch that may be left out.
    let input = s.context().pinned_from([1], &[5])?;
    let (mut graph, (uploaded, out)) = s.graph().replaceable().capture(|s| {
        s.fill(&rows, &fresh)?;
        launch(s, &kernel, config, &rows)?;
        let uploaded = copy_of(s, &input)?;
        // SAFETY: each block has a row. The slot is both a size and an argument here.
        unsafe { s.launch_resizable(&kernel, along_x(&x), args![&rows, &x]) }?;
        Ok((uploaded, copy_of(s, &rows)?))
    })?;
    let mut seen = Vec::new();
    for (blocks_x, blocks_y, start) in [(0, 1, 7), (3, 1, 0), (2, 2, 0), (2, 0, 1), (0, 2, 9)] {
        graph.set(&y, 0)?;
        graph.set(&x, blocks_x)?;
        graph.set(&y, blocks_y)?;
        graph.instantiate()?;
        graph.set(&fresh, start)?;
        delay(s)?;
        graph.replay()?;
        seen.push(copy_of(s, &out)?);
    }
    let expected = [[7; 4], [5, 5, 5, 0], [4, 4, 1, 1], [4, 4, 1, 1], [9; 4]];
    seen.iter().zip(expected).try_for_each(|(seen, expected)| holds(seen, &expected))?;
    holds(&uploaded, &[5])?;

    let (mut alone, ()) = s.graph().replaceable().capture(|s| launch(s, &kernel, config, &rows))?;
    replays_to(&mut alone, &rows, &[9; 4])?;
    alone.set(&x, 1)?;
    replays_to(&mut alone, &rows, &[19, 9, 9, 9])
}

fn grids_are_patched(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (kernel, rows) = (ctx.load_kernel(&per_block())?, filled(&s, 3, 0)?);
    let (blocks, shared) = (ScalarSlot::new(0), ScalarSlot::new(0));
    let config = along_x(&blocks).shared(&shared);
    let (mut graph, ()) = s.graph().replaceable().capture(|s| launch(s, &kernel, config, &rows))?;
    for count in [1, 0, 3, 2] {
        graph.set(&blocks, count)?;
        graph.set(&shared, ctx.info().limits.max_dynamic_shared.get().min(64 * count))?;
        graph.replay()?;
    }
    holds(&rows, &[7, 3, 1])?;
    assert_eq!(ctx.stats().graphs.instantiations, 1);
    Ok(())
}

/// A layer from before resizable launches, which relies on what it was promised then.
#[derive(Default)]
struct FixedGrids(Mutex<HashMap<GraphHandle, Vec<Option<LaunchConfig>>>>);

fn config_of(work: &Work<'_>) -> Option<LaunchConfig> {
    if let Work::Command(Command::Launch(launch)) = work { Some(launch.config) } else { None }
}

// SAFETY: a call is forwarded unchanged, or refused.
unsafe impl Layer for FixedGrids {
    fn confirms(&self, capability: gangway_core::Capability) -> bool {
        capability == gangway_core::Capability::GraphEvents
    }

    unsafe fn instantiate(&self, inner: &Backend, all: &Recording<'_>) -> Result<GraphHandle> {
        let configs: Vec<_> = all.nodes.iter().map(|node| config_of(&node.work)).collect();
        if configs.iter().flatten().any(LaunchConfig::is_empty) {
            return Err(Error::new(Driver, "a node has an empty grid"));
        }
        // SAFETY: the two methods have one contract, and only a backend with graphs is asked.
        let graph = unsafe { inner.graphs().expect("it has graphs").instantiate(all) }?;
        self.0.lock().insert(graph, configs);
        Ok(graph)
    }

    unsafe fn patch(
        &self,
        inner: &Backend,
        graph: GraphHandle,
        node: NodeIndex,
        work: &Work<'_>,
    ) -> Result<()> {
        if self.0.lock()[&graph][node.get()] != config_of(work) {
            return Err(Error::new(Driver, "a patch changes a grid"));
        }
        // SAFETY: as above.
        unsafe { inner.graphs().expect("it has graphs").patch(graph, node, work) }
    }
}

fn fixed_grid_backend(fx: &Fixture) -> Outcome {
    let (_, s) = with_stream(Context::new(fx.backend()?.layered(FixedGrids::default()))?)?;
    grows_and_shrinks(&s)?;
    keeps_order(&s)
}

fn empty_grid_keeps_order(fx: &Fixture) -> Outcome {
    keeps_order(&fx.open()?.1)
}

/// Each launch has an edge from the one before it alone, so only the empty ones join the two ends.
fn keeps_order(s: &Stream) -> Outcome {
    const ROWS: u32 = 4096;
    let (kernel, rows) = (s.context().load_kernel(&per_block())?, filled(s, ROWS as usize, 0)?);
    let blocks = ScalarSlot::new(1);
    let all = ResizableConfig::new(LaunchConfig::linear(
        ROWS.min(s.context().info().limits.max_grid[0]),
        1,
    ));
    let (mut graph, first) = s.graph().replaceable().capture(|s| {
        s.zero(&rows)?;
        for config in [all, along_x(&blocks), along_x(&blocks), all, along_x(&blocks), all] {
            launch(s, &kernel, config, &rows)?;
        }
        copy_of(s, &rows.rows(..2)?)
    })?;
    for (count, expected) in [(0, [7, 7]), (1, [63, 7]), (0, [7, 7])] {
        graph.set(&blocks, count)?;
        (0..4).try_for_each(|_| replays_to(&mut graph, &first, &expected))?;
    }
    Ok(())
}

fn over_the_limits(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (kernel, rows) = (ctx.load_kernel(&per_block())?, filled(&s, 2, 0)?);
    let (blocks, shared, limits) = (ScalarSlot::new(1), ScalarSlot::new(0), &ctx.info().limits);
    let (mut graph, count) = s.graph().replaceable().capture(|s| {
        let count = s.empty([1], DType::I64)?;
        s.fill(&count, &blocks)?;
        launch(s, &kernel, along_x(&blocks).shared(&shared), &rows).map(|()| count)
    })?;
    let error = refused(graph.set(&blocks, u64::from(limits.max_grid[0]) + 1), LimitExceeded)?;
    assert!(error.to_string().contains("grid"), "{error}");
    refused(graph.set(&blocks, 1_u64 << 40), LimitExceeded)?;
    refused(graph.set(&blocks, -1), Unrepresentable)?;
    refused(
        graph.set(&shared, (limits.max_dynamic_shared + ByteSize::new(1)).get()),
        LimitExceeded,
    )?;
    replays_to(&mut graph, &rows, &[1, 0])?;
    assert_eq!(count.to_vec::<i64>()?, [1]);
    Ok(())
}

fn clusters_divide_the_grid(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (kernel, rows) = (ctx.load_kernel(&per_block())?, filled(&s, 4, 0)?);
    let (blocks, too_many) = (ScalarSlot::new(2), ctx.info().limits.max_cluster_blocks + 1);
    let in_clusters =
        |grid, of| ResizableConfig::new(LaunchConfig::linear(grid, 1).with_cluster([of, 1, 1]));
    refused(launch(&s, &kernel, in_clusters(3, 2), &rows), InvalidArgument)?;
    refused(launch(&s, &kernel, in_clusters(2, 0), &rows), InvalidArgument)?;
    refused(launch(&s, &kernel, in_clusters(too_many, too_many), &rows), LimitExceeded)?;
    launch(&s, &kernel, in_clusters(2, 2), &rows)?;
    let config = in_clusters(2, 2).grid_x(&blocks);
    let (mut graph, ()) = s.graph().replaceable().capture(|s| launch(s, &kernel, config, &rows))?;
    refused(graph.set(&blocks, 3), InvalidArgument)?;
    replays_to(&mut graph, &rows, &[3, 3, 0, 0])?;
    graph.set(&blocks, 0)?;
    replays_to(&mut graph, &rows, &[3, 3, 0, 0])?;
    graph.set(&blocks, 4)?;
    replays_to(&mut graph, &rows, &[7, 7, 1, 1])
}

fn row(cache: &Tensor, index: usize) -> Result<Tensor> {
    cache.rows(index..=index)
}

fn moving_row(fx: &Fixture) -> Outcome {
    const ROWS: usize = 6;
    let (ctx, s) = fx.open()?;
    let (cache, token) = (filled(&s, ROWS, 0)?, filled(&s, 1, 0)?);
    let (mut graph, (own, whole)) = s.graph().replaceable().capture(|s| {
        s.copy(&row(&cache, 0)?, &token)?;
        Ok((copy_of(s, &row(&cache, 0)?)?, copy_of(s, &cache)?))
    })?;
    let (slot, before) = (graph.slot(&row(&cache, 0)?)?, ctx.stats().graphs);
    let mut expected = [0; ROWS];
    for step in 1..ROWS {
        let (old, new) = (row(&cache, step - 1)?, row(&cache, step)?);
        let moved = if step % 2 == 0 {
            graph.bind(&[(&slot, &new)])
        } else {
            graph.replace(&[(&old, &new)])
        };
        assert_eq!(moved?.total(), 2);
        expected[step] = step as i32;
        s.fill(&token, step)?;
        replays_to(&mut graph, &whole, &expected)?;
        holds(&own, &[step as i32])?;
    }
    if ctx.supports(NativeGraphs)
        && ctx.info().limits.max_patches_per_graph.is_none_or(|most| most > 10)
    {
        let after = ctx.stats().graphs;
        assert_eq!((after.instantiations, after.patches), (before.instantiations, 10));
    }

    let mut step = s.graphed(|s, (cache, row, token): &(Tensor, Tensor, Tensor)| {
        s.copy(row, token)?;
        copy_of(s, cache)
    });
    let mut call = |index| step.call(&mut (cache.clone(), row(&cache, index)?, filled(&s, 1, -1)?));
    call(0)?;
    let built = ctx.stats().graphs.instantiations;
    (1..ROWS - 1).try_for_each(|index| call(index).map(drop))?;
    holds(&call(ROWS - 1)?, &[-1; ROWS])?;
    if ctx.info().limits.max_patches_per_graph.is_none_or(|most| most > 20) {
        assert_eq!(ctx.stats().graphs.instantiations, built);
    }
    Ok(())
}

fn moving_row_and_whole(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let (both, next) = (filled(&s, 4, 0)?, ints(&s, &[4, 5, 6])?);
    let cache = both.rows(..3)?;
    let (mut graph, whole) = s.graph().replaceable().capture(|s| {
        s.fill(&row(&cache, 0)?, 1)?;
        copy_of(s, &cache)
    })?;
    for outside in [row(&next, 1)?, row(&both, 3)?] {
        refused(graph.replace(&[(&row(&cache, 0)?, &outside)]), Overlap)?;
    }
    refused(graph.replace(&[(&row(&cache, 1)?, &row(&cache, 2)?)]), Overlap)?;
    refused(graph.replace(&[(&cache, &next), (&row(&cache, 0)?, &row(&cache, 1)?)]), Overlap)?;
    replays_to(&mut graph, &whole, &[1, 0, 0])?;
    graph.replace(&[(&cache, &next), (&row(&cache, 0)?, &row(&next, 2)?)])?;
    replays_to(&mut graph, &whole, &[4, 5, 1])
}

fn moving_row_in_one_launch(fx: &Fixture) -> Outcome {
    let params = [Param::write("row", DType::I32), Param::read("cache", DType::I32)];
    let spec = KernelSpec::new("gw_test_append", params).portable("row[0] = cache[0] + 1;");
    let (ctx, s) = fx.open()?;
    let kernel = ctx.load_kernel(&spec.host(|call| {
        call.buffer::<i32>("row")?.set(0, call.buffer::<i32>("cache")?.get(0) + 1);
        Ok(())
    }))?;
    let (cache, config) = (ints(&s, &[5, 0, 0])?, LaunchConfig::linear(1, 1));
    let (second, third) = (row(&cache, 1)?, row(&cache, 2)?);
    // SAFETY: one thread reads an element and then writes one.
    let body = |s: &Stream| unsafe { s.launch(&kernel, config, args![&second, &cache]) };
    let (mut graph, ()) = s.graph().replaceable().capture(body)?;
    graph.replace(&[(&second, &third)])?;
    replays_to(&mut graph, &cache, &[5, 0, 6])
}
