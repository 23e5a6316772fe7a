//! Tables and moving rows, where they meet each other and older features.

use crate::simulated;
use gangway_core::fault::FaultInjector;
use gangway_core::kernel::{KernelSpec, LaunchConfig, Param};
use gangway_core::layer::Layer;
use gangway_core::{
    Access, Backend, Capability, DType, ErrorKind, GraphHandle, Recording, Result, Work,
};
use gangway_runtime::{
    CaptureMode, Context, ForeignCall, Graph, ImportedInput, Stream, Tensor, args,
};
use gangway_sim::{Options, Simulator};
use std::sync::mpsc::{Sender, channel};

/// A graph that puts the sum of the first elements of `rows` in `out`.
fn summing(stream: &Stream, out: &Tensor, rows: &[Tensor]) -> Result<Graph> {
    let params = [Param::write("out", DType::I32), Param::table("rows", DType::I32, Access::Read)];
    let sum = stream.context().load_kernel(&KernelSpec::new("sum", params).host(|call| {
        let total = call.buffers::<i32>("rows")?.iter().map(|row| row.get(0)).sum();
        call.buffer::<i32>("out")?.set(0, total);
        Ok(())
    }))?;
    // SAFETY: the body touches the first element of each tensor.
    let body = |s: &Stream| unsafe { s.launch(&sum, LaunchConfig::linear(1, 1), args![out, rows]) };
    Ok(stream.graph().replaceable().capture(body)?.0)
}

#[test]
fn a_table_is_filled_again_only_after_an_entry_was_replaced() -> Result<()> {
    let (_, ctx, stream) = simulated()?;
    let (outs, rows) = (stream.zeros([2], DType::I32)?, stream.upload([2], &[3, 4])?);
    let mut graph = summing(&stream, &outs.rows(..1)?, &[rows.rows(..1)?])?;
    graph.replay()?;
    let before = ctx.stats().copied;
    graph.replace(&[(&outs.rows(..1)?, &outs.rows(1..)?)])?;
    graph.replay()?;
    assert_eq!(ctx.stats().copied, before);
    graph.replace(&[(&rows.rows(..1)?, &rows.rows(1..)?)])?;
    graph.replay()?;
    assert_eq!(outs.to_vec::<i32>()?, [3, 4]);
    Ok(())
}

#[test]
fn a_row_keeps_its_place_when_the_whole_is_bound_through_an_older_slot() -> Result<()> {
    let (_, _, stream) = simulated()?;
    let (cache, next) = (stream.zeros([3], DType::I32)?, stream.upload([3], &[4, 5, 6])?);
    let (mut graph, doubled) = stream.graph().replaceable().capture(|s| {
        s.fill(&cache.rows(..1)?, 1)?;
        s.mul(&cache, 2)
    })?;
    let (whole, row) = (graph.slot(&cache)?, graph.slot(&cache.rows(..1)?)?);
    graph.bind(&[(&row, &cache.rows(2..)?)])?;
    graph.bind(&[(&whole, &next)])?;
    graph.replay()?;
    assert_eq!(doubled.to_vec::<i32>()?, [8, 10, 2]);
    graph.bind(&[(&whole, &cache), (&row, &cache.rows(1..2)?)])?;
    graph.bind(&[(&whole, &cache)])?;
    graph.replay()?;
    assert_eq!(doubled.to_vec::<i32>()?, [0, 2, 0]);
    Ok(())
}

#[test]
fn a_row_moves_by_patches_however_many_prefixes_are_read() -> Result<()> {
    const ROWS: usize = 300;
    let (_, ctx, stream) = simulated()?;
    let cache = stream.zeros([ROWS], DType::I32)?;
    let (mut graph, ()) = stream.graph().replaceable().capture(|s| {
        s.fill(&cache.rows(..1)?, 1)?;
        (3..=ROWS).try_for_each(|len| s.concat(&[cache.rows(..len)?]).map(drop))
    })?;
    graph.replace(&[(&cache.rows(..1)?, &cache.rows(1..2)?)])?;
    graph.replay()?;
    assert_eq!(cache.rows(..2)?.to_vec::<i32>()?, [0, 1]);
    assert_eq!(ctx.stats().graphs.instantiations, 1);
    Ok(())
}

#[test]
fn no_raw_handle_is_given_until_the_tables_are_filled() -> Result<()> {
    let sim = Simulator::new(Options::new())?;
    let ctx = Context::new(sim.backend())?;
    let stream = ctx.stream()?;
    let (out, row) = (stream.zeros([1], DType::I32)?, stream.zeros([1], DType::I32)?);
    let mut graph = summing(&stream, &out, &[row])?;
    let hold = sim.hold(stream.handle())?;
    graph.replay()?;
    // No thread may wait during this capture, so a call that has to is refused.
    let mut other = ctx.stream()?.graph().mode(CaptureMode::Global).build();
    let capture = other.begin()?;
    let early = std::thread::scope(|s| s.spawn(|| graph.raw_executable().err()).join().unwrap());
    drop((capture, hold));
    assert_eq!(early.map(|error| error.kind()), Some(ErrorKind::Capturing));
    graph.raw_executable().map(drop)
}

/// Tells how many edits each imported node is built with.
struct CountEdits(Sender<usize>);

// SAFETY: every call is forwarded unchanged.
unsafe impl Layer for CountEdits {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn instantiate(
        &self,
        inner: &Backend,
        recording: &Recording<'_>,
    ) -> Result<GraphHandle> {
        if let Work::Imported { edits, .. } = recording.nodes[0].work {
            self.0.send(edits.len()).unwrap();
        }
        // SAFETY: the two methods have one contract.
        unsafe { inner.graphs().unwrap().instantiate(recording) }
    }
}

/// CUDA crashes on a copy node whose allocation has gone, even if another is at its address.
#[test]
fn an_imported_graph_is_built_with_even_its_unmoved_pointers_set() -> Result<()> {
    let (sender, counts) = channel();
    let backend = Simulator::new(Options::new())?.backend().layered(CountEdits(sender));
    let stream = Context::new(backend)?.stream()?;
    let (a, b) = (stream.zeros([1], DType::I32)?, stream.zeros([1], DType::I32)?);
    let capture = |x| stream.graph().keep_graph().capture(|s| s.fill(x, 1));
    let (mut on_a, mut on_b) = (capture(&a)?.0, capture(&b)?.0);
    let captures = [on_a.raw_graph()?, on_b.raw_graph()?];
    // SAFETY: each capture fills its input.
    unsafe { stream.graph().import(captures, &[ImportedInput::tensors(&a, &b, Access::Write)]) }?;
    assert_eq!(Vec::from_iter(counts.try_iter()), [1]);
    Ok(())
}

/// NCCL cannot end a communicator, which the closure owns, while any graph that captured it lives.
#[test]
fn foreign_work_outlives_the_native_graphs_that_were_rebuilt() -> Result<()> {
    struct Witness(FaultInjector, Sender<usize>);
    impl Drop for Witness {
        fn drop(&mut self) {
            _ = self.1.send(self.0.live().graphs);
        }
    }

    let sim = Simulator::new(Options::new())?;
    let (backend, faults) = FaultInjector::wrap(sim.backend());
    let stream = Context::new(backend)?.stream()?;
    let [x, y, z] = [(); 3].map(|()| stream.zeros([4], DType::F32).unwrap());
    let (report, graphs_alive) = channel();
    let witness = Witness(faults.clone(), report);
    let library = move |_: &ForeignCall<'_>| Ok(_ = std::hint::black_box(&witness));
    let (mut graph, ()) = stream.graph().replaceable().capture(|s| {
        // SAFETY: it queues nothing.
        unsafe { s.foreign("nothing", &[(&y, Access::Write)], library) }?;
        s.copy(&x, &z)
    })?;
    let hold = sim.hold(stream.handle());
    graph.replay()?;
    graph.replace(&[(&z, &y)])?;
    graph.replay()?;
    assert_eq!(faults.live().graphs, 2, "the new order needs a new graph");
    drop((hold, graph));
    assert_eq!(graphs_alive.try_recv(), Ok(0));
    Ok(())
}
