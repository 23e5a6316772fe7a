//! Graphs that are made from two captures by another library.
//!
//! That library is the runtime itself, whose graphs are known to the import only by their raw handles.

use super::support::{
    copy_of, delay, filled, holds, holds_no_memory, holds_only, ints, refused, replays_to,
    with_stream,
};
use super::{Case, Fixture, Outcome};
use gangway_core::Access::{Read, ReadWrite, Write};
use gangway_core::Capability::{self, DeviceAddresses, ImportedGraphs, Kernels, RawGraphs};
use gangway_core::ErrorKind::*;
use gangway_core::fault::{Calls, Fault, FaultInjector};
use gangway_core::{Access, DType, DeviceAddress, Result};
use gangway_runtime::{
    CaptureWarning, Context, EndPointers, Execution, Graph, ImportedInput, PoolId, Stream, Tensor,
};

pub(crate) const IMPORTS: &[Capability] = &[ImportedGraphs, RawGraphs, DeviceAddresses];

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("copies_and_fills", "An imported graph's copies and fills follow a replacement, at any offset of an input, with the captures and the first two sets gone.", copies_and_fills).needs(IMPORTS),
    Case::new("launches", "Its launches follow a replacement too, and a number that equals an input's address stays as it is.", launches).needs(&[ImportedGraphs, RawGraphs, DeviceAddresses, Kernels]),
    Case::new("only_changes_are_patched", "A replacement patches just the nodes that point to what moved. The others keep their earlier patches, and a queued replay keeps its inputs.", only_changes_are_patched).needs(IMPORTS),
    Case::new("captures_are_untouched", "The other library's graphs still run on their own inputs after an import was patched and dropped.", captures_are_untouched).needs(IMPORTS),
    Case::new("different_work", "Two captures with other nodes or other sizes are refused, and the error names the node.", different_work).needs(IMPORTS),
    Case::new("refused_replacements", "An input that is less aligned than both old ones, that was the same in both captures, or that would overlap a written one is refused, and the graph is unchanged.", refused_replacements).needs(IMPORTS),
    Case::new("views_of_one_buffer", "Inputs that adjoin alike in both captures move only together, unless they have no end pointers.", views_of_one_buffer).needs(IMPORTS),
    Case::new("replays_take_turns", "Replays on different streams do not overlap, even if one is within another graph, since they share the capture's other memory.", replays_take_turns).needs(IMPORTS),
    Case::new("a_pool_takes_turns", "Nor do those of two imported graphs with one pool, even if its scratch grows between them.", a_pool_takes_turns).needs(IMPORTS),
    Case::new("nested", "An imported graph can be replayed into a capture, and the two are then replaced independently.", nested).needs(IMPORTS),
    Case::new("by_address", "Inputs that are given by address are moved by `relocate`, which changes nothing if it fails.", by_address).needs(IMPORTS),
    Case::new("failed_calls", "Whichever backend call fails, an import leaves nothing behind and a replacement keeps the old inputs.", failed_calls).needs(IMPORTS),
    Case::new("without_the_capability", "A backend that cannot read a graph says so.", without_the_capability),
];

/// The other library's two captures of `work`, one on each set.
pub(crate) fn capture_twice<const N: usize>(
    s: &Stream,
    sets: &[[Tensor; N]; 2],
    work: impl Fn(&Stream, &[Tensor; N]) -> Result<()>,
) -> Result<[Graph; 2]> {
    let capture = |set| s.graph().keep_graph().capture(|s| work(s, set)).map(|(graph, ())| graph);
    Ok([capture(&sets[0])?, capture(&sets[1])?])
}

pub(crate) fn declare<const N: usize>(
    [first, second]: &[[Tensor; N]; 2],
    accesses: [Access; N],
) -> [ImportedInput<'_>; N] {
    std::array::from_fn(|it| ImportedInput::tensors(&first[it], &second[it], accesses[it]))
}

/// The captures touch their inputs as declared, and any other memory outlives the result. That is the
/// case's to keep, as the caller's contract is for the rig.
pub(crate) fn import(
    s: &Stream,
    [a, b]: &mut [Graph; 2],
    inputs: &[ImportedInput<'_>],
) -> Result<Graph> {
    // SAFETY: see above.
    unsafe { s.graph().import([a.raw_graph()?, b.raw_graph()?], inputs) }
}

fn two_sets<const N: usize>(make: impl Fn(i32) -> Result<[Tensor; N]>) -> Result<[[Tensor; N]; 2]> {
    Ok([make(1)?, make(2)?])
}

/// An output, and an input that is full of `value`.
fn pair(s: &Stream, value: i32) -> Result<[Tensor; 2]> {
    Ok([filled(s, 4, 0)?, filled(s, 4, value)?])
}

fn copy(s: &Stream, [to, from]: &[Tensor; 2]) -> Result<()> {
    s.copy(to, from)
}

/// A graph that copies ones, with its output and its input.
fn imported_copy(s: &Stream) -> Result<(Graph, [Tensor; 2])> {
    let sets = two_sets(|value| pair(s, value))?;
    let graph = import(s, &mut capture_twice(s, &sets, copy)?, &declare(&sets, [Write, Read]))?;
    let [first, _] = sets;
    Ok((graph, first))
}

fn copies_and_fills(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let set = |n: i32| {
        Ok([filled(&s, 4, 0)?, ints(&s, &[n, n + 1, n + 2])?, ctx.pinned_from([1], &[-n])?])
    };
    let sets = two_sets(set)?;
    let mut captures = capture_twice(&s, &sets, |s, [out, x, host]| {
        s.fill(&out.rows(3..)?, 9)?;
        s.copy(&out.rows(..2)?, &x.rows(1..)?)?;
        s.copy(&out.rows(2..3)?, host)
    })?;
    let mut graph = import(&s, &mut captures, &declare(&sets, [Write, Read, Read]))?;
    assert_eq!(graph.warnings(), []);
    replays_to(&mut graph, &sets[0][0], &[2, 3, -1, 9])?;
    let slots = sets[0].iter().map(|it| graph.slot(it)).collect::<Result<Vec<_>>>()?;
    // A pointer that is left behind shows here as a wrong value, before it could fault the device.
    graph.bind(&Vec::from_iter(slots.iter().zip(&sets[1])))?;
    replays_to(&mut graph, &sets[1][0], &[3, 4, -2, 9])?;
    drop((captures, sets));
    for n in [10, 20] {
        let next = set(n)?;
        graph.bind(&Vec::from_iter(slots.iter().zip(&next)))?;
        let out = next[0].clone();
        drop(next);
        ctx.trim()?;
        let _canary = filled(&s, 3, -7)?;
        replays_to(&mut graph, &out, &[n + 1, n + 2, -n, 9])?;
    }
    drop(graph);
    holds_no_memory(&ctx)
}

fn launches(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let set = |n: i32| Ok([s.upload([2], &[i64::from(n), 0])?, s.upload([1], &[5_i64])?]);
    let sets = two_sets(set)?;
    let number = sets[0][0].kernel_address()?.get() as i64;
    let mut captures = capture_twice(&s, &sets, |s, [x, _]| {
        s.add_assign(&x.rows(1..)?, &x.rows(..1)?)?;
        s.add_assign(x, number)
    })?;
    let mut graph = import(&s, &mut captures, &declare(&sets, [ReadWrite, Read]))?;
    let unused = CaptureWarning::UnusedInput { input: 1 };
    assert!(
        matches!(graph.warnings(), [it, CaptureWarning::LookAlike { input: 0, .. }] if *it == unused),
        "{:?}",
        graph.warnings()
    );
    let [next, _] = set(30)?;
    graph.replace_strict(&[(&sets[0][0], &next)])?;
    graph.replay()?;
    assert_eq!(next.to_vec::<i64>()?, [number + 30; 2]);
    assert_eq!(sets[0][0].to_vec::<i64>()?, [1, 0]);
    Ok(())
}

fn only_changes_are_patched(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let sets = two_sets(|n| Ok([filled(&s, 2, 0)?, filled(&s, 1, n)?, filled(&s, 1, -n)?]))?;
    let mut captures = capture_twice(&s, &sets, |s, [out, x, y]| {
        s.copy(&out.rows(..1)?, x)?;
        s.copy(&out.rows(1..)?, y)
    })?;
    let mut graph = import(&s, &mut captures, &declare(&sets, [Write, Read, Read]))?;
    let ([out, x, y], before) = (&sets[0], ctx.stats().graphs);
    let [next_x, next_y] = [filled(&s, 1, 5)?, filled(&s, 1, 6)?];
    delay(&s)?;
    graph.replay()?;
    let queued = copy_of(&s, out)?;
    graph.replace_strict(&[(x, &next_x)])?;
    graph.replace_strict(&[(y, &next_y)])?;
    replays_to(&mut graph, out, &[5, 6])?;
    holds(&queued, &[1, -1])?;
    graph.replace_strict(&[(&next_x, x)])?;
    replays_to(&mut graph, out, &[1, 6])?;
    // A backend may decline any patch, and the graph is then built again.
    let after = ctx.stats().graphs;
    assert!(
        after.instantiations > before.instantiations || after.patches == before.patches + 3,
        "{after:?}"
    );
    Ok(())
}

fn captures_are_untouched(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let sets = two_sets(|value| pair(&s, value))?;
    let mut captures = capture_twice(&s, &sets, copy)?;
    let inputs = declare(&sets, [Write, Read]);
    let mut graph = import(&s, &mut captures, &inputs)?;
    graph.replace_strict(&[(&sets[0][1], &filled(&s, 4, 3)?)])?;
    replays_to(&mut graph, &sets[0][0], &[3; 4])?;
    drop(graph);
    replays_to(&mut import(&s, &mut captures, &inputs)?, &sets[0][0], &[1; 4])?;
    s.zero(&sets[0][0])?;
    replays_to(&mut captures[0], &sets[0][0], &[1; 4])?;
    replays_to(&mut captures[1], &sets[1][0], &[2; 4])
}

fn different_work(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let sets = two_sets(|value| pair(&s, value))?;
    let [second_out, _] = &sets[1];
    type Work = fn(&Stream, &[Tensor; 2]) -> Result<()>;
    let then: [Work; 3] = [
        |_, _| Ok(()),
        |s, [to, from]| s.copy(&to.rows(..2)?, &from.rows(..2)?),
        |s, [to, _]| s.fill(to, 1),
    ];
    for other in then {
        let mut captures = capture_twice(&s, &sets, |s, set| {
            copy(s, set)?;
            let is_second = std::ptr::eq(&set[0], second_out);
            if is_second { other(s, set) } else { copy(s, set) }
        })?;
        let error =
            refused(import(&s, &mut captures, &declare(&sets, [Write, Read])), InvalidArgument)?;
        assert!(error.to_string().contains("node 1 ("), "{error}");
    }
    let (mut captures, short) = (capture_twice(&s, &sets, copy)?, second_out.rows(1..)?);
    refused(
        import(&s, &mut captures, &[ImportedInput::tensors(&sets[0][0], &short, Write)]),
        WrongShape,
    )?;
    Ok(())
}

fn refused_replacements(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let (constant, room) = (filled(&s, 1, 7)?, filled(&s, 8, 3)?);
    // The first input is 8 bytes into its buffer, and the second 16.
    let sets = two_sets(|n| {
        Ok([
            filled(&s, 3, 0)?,
            filled(&s, 8, n)?.rows(2 * n as usize..)?.rows(..2)?,
            constant.clone(),
        ])
    })?;
    let mut captures = capture_twice(&s, &sets, |s, [out, x, constant]| {
        s.copy(&out.rows(..2)?, x)?;
        s.copy(&out.rows(2..)?, constant)
    })?;
    let mut graph = import(&s, &mut captures, &declare(&sets, [Write, Read, Read]))?;
    let [out, x, _] = &sets[0];
    refused(graph.replace(&[(x, &room.rows(1..3)?)]), Misaligned)?;
    refused(graph.replace(&[(x, &room.rows(..2)?), (&constant, &filled(&s, 1, 8)?)]), InUse)?;
    refused(graph.replace(&[(x, &out.rows(..2)?)]), Overlap)?;
    replays_to(&mut graph, out, &[1, 1, 7])?;
    graph.replace_strict(&[(x, &room.rows(6..)?)])?;
    replays_to(&mut graph, out, &[3, 3, 7])
}

fn views_of_one_buffer(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let halves = |n| ints(&s, &[0, 0, n, n]).and_then(|all| Ok([all.rows(..2)?, all.rows(2..)?]));
    let sets = two_sets(halves)?;
    let (mut captures, inputs) = (capture_twice(&s, &sets, copy)?, declare(&sets, [Write, Read]));
    let ([to, from], [next_to, next_from]) = (&sets[0], halves(3)?);

    let mut tied = import(&s, &mut captures, &inputs)?;
    assert_eq!(tied.warnings(), [CaptureWarning::TiedInputs { inputs: [0, 1] }]);
    refused(tied.replace(&[(from, &next_from)]), Overlap)?;
    tied.replace_strict(&[(to, &next_to), (from, &next_from)])?;
    replays_to(&mut tied, &next_to, &[3, 3])?;

    let mut apart =
        import(&s, &mut captures, &inputs.map(|it| it.end_pointers(EndPointers::Absent)))?;
    apart.replace_strict(&[(from, &next_from)])?;
    replays_to(&mut apart, to, &[3, 3])?;
    // Undeclared, the second half could as well be the end of the first.
    refused(import(&s, &mut captures, &inputs[..1]), InvalidArgument).map(drop)
}

/// Two captures of a copy that passes through `theirs`, which is the other library's memory.
fn capture_through(s: &Stream, sets: &[[Tensor; 2]; 2], theirs: &Tensor) -> Result<[Graph; 2]> {
    capture_twice(s, sets, |s, [to, from]| s.copy(theirs, from).and_then(|()| s.copy(to, theirs)))
}

/// Checks the results of a replay on the first set, and then one on the second.
fn took_turns(sets: &[[Tensor; 2]; 2], theirs: &Tensor) -> Outcome {
    holds_only(&sets[1][0], 2)?;
    holds_only(&sets[0][0], 1)?;
    holds_only(theirs, 2)
}

fn replays_take_turns(fx: &Fixture) -> Outcome {
    for is_nested in [false, true] {
        let (ctx, s) = fx.open()?;
        let (theirs, other) = (filled(&s, 4, 0)?, ctx.stream()?);
        let sets = two_sets(|value| pair(&s, value))?;
        let mut captures = capture_through(&s, &sets, &theirs)?;
        let mut graph = import(&s, &mut captures, &declare(&sets, [Write, Read]))?;
        let (mut outer, ()) = s.graph().capture(|_| graph.replay())?;
        ctx.synchronize()?;
        delay(&s)?;
        if is_nested { outer.replay() } else { graph.replay() }?;
        graph.replace_strict(&Vec::from_iter(sets[0].iter().zip(&sets[1])))?;
        graph.replay_on(&other)?;
        took_turns(&sets, &theirs)?;
    }
    Ok(())
}

fn a_pool_takes_turns(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (theirs, other, pool) = (filled(&s, 4, 0)?, ctx.stream()?, PoolId::fresh());
    let sets = two_sets(|value| pair(&s, value))?;
    let [mut a, mut b] = capture_through(&s, &sets, &theirs)?;
    let (raw, inputs) = ([a.raw_graph()?, b.raw_graph()?], declare(&sets, [Write, Read]));
    // SAFETY: the captures touch their inputs as declared, and `theirs` outlives both results.
    let import = || unsafe { s.graph().pool(pool).import(raw, &inputs) };
    let (mut first, mut second) = (import()?, import()?);
    second.replace_strict(&Vec::from_iter(sets[0].iter().zip(&sets[1])))?;
    ctx.synchronize()?;
    delay(&s)?;
    first.replay()?;
    let _larger = other.graph().pool(pool).capture(|s| filled(s, 1024, 0).map(drop))?;
    second.replay_on(&other)?;
    took_turns(&sets, &theirs)
}

fn nested(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let (mut inner, [out, x]) = imported_copy(&s)?;
    let y = filled(&s, 4, 3)?;
    inner.replace_strict(&[(&x, &y)])?;
    refused(s.graph().execution(Execution::Emulated).capture(|_| inner.replay()), Unsupported)?;
    let (mut outer, last) = s.graph().replaceable().capture(|s| {
        inner.replay()?;
        copy_of(s, &out)
    })?;
    replays_to(&mut outer, &last, &[3; 4])?;
    outer.replace_strict(&[(&y, &filled(&s, 4, 4)?)])?;
    replays_to(&mut inner, &out, &[3; 4])?;
    drop(inner);
    replays_to(&mut outer, &last, &[4; 4])
}

fn by_address(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let (sets, next) = (two_sets(|value| pair(&s, value))?, filled(&s, 4, 3)?);
    let ([[out, first], [other_out, second]], at) = (&sets, Tensor::kernel_address);
    let inputs = [
        ImportedInput::tensors(out, other_out, Write),
        ImportedInput::addresses(at(first)?, at(second)?, first.size()),
    ];
    let mut captures = capture_twice(&s, &sets, copy)?;
    let mut graph = import(&s, &mut captures, &inputs)?;
    // SAFETY: each address that is accepted is of a tensor which outlives the graph, and which only
    // the graph's stream uses.
    unsafe {
        graph.relocate(&[at(&next)?])?;
        refused(graph.relocate(&[at(first)?.offset(4)]), Misaligned)?;
        refused(graph.relocate(&[DeviceAddress::NULL]), InvalidArgument)?;
        refused(graph.relocate(&[at(first)?; 2]), InvalidArgument)?;
        refused(s.graph().replaceable().capture(|s| s.fill(out, 1))?.0.relocate(&[]), WrongState)?;
        let twice =
            s.graph().replaceable().capture(|_| graph.replay().and_then(|()| graph.replay()));
        refused(twice?.0.relocate(&[at(first)?]), WrongState)?;
    }
    replays_to(&mut graph, out, &[3; 4])
}

fn failed_calls(fx: &Fixture) -> Outcome {
    for n in 0.. {
        let (backend, faults) = FaultInjector::wrap(fx.backend()?);
        let (ctx, s) = with_stream(Context::new(backend)?)?;
        let (sets, next) = (two_sets(|value| pair(&s, value))?, filled(&s, 4, 3)?);
        let mut captures = capture_twice(&s, &sets, copy)?;
        ctx.synchronize()?;
        faults.fail_nth(Calls::ExceptReleases, n, Fault::Driver);
        if let Ok(mut graph) = import(&s, &mut captures, &declare(&sets, [Write, Read])) {
            let value = if graph.replace_strict(&[(&sets[0][1], &next)]).is_ok() { 3 } else { 1 };
            faults.disarm();
            replays_to(&mut graph, &sets[0][0], &[value; 4])?;
        }
        faults.disarm();
        drop((captures, sets, next, s, ctx));
        assert!(faults.live().is_empty(), "call {n} failed, and left {:?}", faults.live());
        if faults.injected() == 0 {
            break;
        }
    }
    Ok(())
}

fn without_the_capability(fx: &Fixture) -> Outcome {
    let (_, s) = with_stream(Context::new(fx.backend()?.without(ImportedGraphs))?)?;
    let x = s.zeros([1], DType::I32)?;
    let captures = [gangway_core::RawHandle::new(std::ptr::dangling_mut::<u8>()); 2];
    // SAFETY: a backend with no such capability is given no handle.
    let imported = unsafe { s.graph().import(captures, &[ImportedInput::tensors(&x, &x, Read)]) };
    refused(imported, Unsupported).map(drop)
}
