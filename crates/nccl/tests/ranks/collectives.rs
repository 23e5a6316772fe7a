//! Programs whose ranks all do their part.

use crate::launcher::Process;
use gangway::DType::{self, *};
use gangway::params::{RankError, Reduction};
use gangway::{ByteSize, Checkpoint, ErrorKind, Loader, Rank, Result, Saver, Stream, Tensor};
use std::path::Path;

type Combine = fn(f64, f64) -> f64;

const PART: usize = 5;
const REDUCTIONS: [(Reduction, Combine); 4] = [
    (Reduction::Sum, |a, b| a + b),
    (Reduction::Product, |a, b| a * b),
    (Reduction::Min, f64::min),
    (Reduction::Max, f64::max),
];

/// Small enough for every type to hold any reduction of three. Signed types get negative ones too.
fn values(rank: usize, len: usize, dtype: DType) -> Vec<f64> {
    let least = if [U8, U32, U64].contains(&dtype) { 0.0 } else { -2.0 };
    (0..len).map(|at| least + ((at * 3 + rank * (at + 1)) % 5) as f64).collect()
}

/// It is made on another stream, so a collective that uses it has to wait for that one.
fn tensor(process: &Process, values: &[f64], dtype: DType) -> Result<Tensor> {
    let other = process.ctx.stream()?;
    let made = other.empty([values.len()], dtype)?;
    (0..).zip(values).try_for_each(|(at, &value)| other.fill(&made.rows(at..=at)?, value))?;
    Ok(made)
}

pub(crate) fn reductions(process: Process) -> Result<()> {
    let (ranks, stream) = (process.join()?, process.ctx.stream()?);
    let (index, count) = (process.rank.index(), process.rank.count());
    let (len, own) = (count * PART, index * PART..(index + 1) * PART);
    for dtype in [I8, U8, I32, U32, I64, U64, F16, BF16, F32, F64] {
        for (reduction, combine) in REDUCTIONS {
            let all = Vec::from_iter((0..count).map(|rank| values(rank, len, dtype)));
            let reduce = |at: usize| all.iter().map(|it| it[at]).reduce(combine).unwrap();
            let right = Vec::from_iter((0..len).map(reduce));
            let input = || tensor(&process, &all[index], dtype);
            let (whole, part) = (stream.empty([len], dtype)?, stream.empty([PART], dtype)?);
            let (reduced, scattered) = (input()?, input()?);
            let own_part = scattered.rows(own.clone())?;
            ranks.all_reduce(&stream, &whole, &input()?, reduction)?;
            ranks.all_reduce(&stream, &reduced, &reduced, reduction)?;
            ranks.reduce_scatter(&stream, &part, &input()?, reduction)?;
            ranks.reduce_scatter(&stream, &own_part, &scattered, reduction)?;
            for (got, right) in [
                (&whole, &right[..]),
                (&reduced, &right),
                (&part, &right[own.clone()]),
                (&own_part, &right[own.clone()]),
            ] {
                let right = tensor(&process, right, dtype)?;
                assert_eq!(got.to_bytes()?, right.to_bytes()?, "{reduction:?} of {dtype}");
            }
        }
    }
    ranks.wait(&stream)
}

/// NCCL has no 16-bit integers.
pub(crate) fn moves(process: Process) -> Result<()> {
    let (ranks, stream) = (process.join()?, process.ctx.stream()?);
    let (index, count) = (process.rank.index(), process.rank.count());
    for len in [0, 1, PART, 300_000] {
        let of = |rank: usize| Vec::from_iter((0..len).map(|at| (at * 7 + rank) as u16));
        let (own, right) =
            (stream.upload([len], &of(index))?, Vec::from_iter((0..count).flat_map(of)));
        let (apart, in_place) =
            (stream.empty([count * len], U16)?, stream.zeros([count * len], U16)?);
        let own_part = in_place.rows(index * len..(index + 1) * len)?;
        process.ctx.stream()?.copy(&own_part, &own)?;
        ranks.all_gather(&stream, &apart, &own)?;
        ranks.all_gather(&stream, &in_place, &own_part)?;
        ranks.broadcast(&stream, &own, Rank::new(count - 1, count)?)?;
        assert!(apart.to_vec::<u16>()? == right && in_place.to_vec::<u16>()? == right);
        assert!(own.to_vec::<u16>()? == of(count - 1));
    }
    ranks.wait(&stream)
}

pub(crate) fn graphs(process: Process) -> Result<()> {
    let (ranks, stream) = (process.join()?, process.ctx.stream()?);
    let (index, count) = (process.rank.index(), process.rank.count());
    let input = |step: usize| stream.upload([PART], &[(step * 10 + index) as f32; PART]);
    let sum = |step: usize| (0..count).map(|rank| (step * 10 + rank) as f32).sum::<f32>();
    let (mut x, gathered) = (input(0)?, stream.zeros([count * PART], F32)?);
    let step = |s: &Stream| {
        let total = s.empty([PART], F32)?;
        ranks.all_reduce(s, &total, &x, Reduction::Sum)?;
        s.add_assign(&total, index as f32)?;
        ranks.all_gather(s, &gathered, &total)
    };
    let (mut graph, ()) =
        stream.graph().replaceable().execution(process.execution()).capture(step)?;
    let check = |step| -> Result<()> {
        let right = (0..count).flat_map(|rank| [sum(step) + rank as f32; PART]);
        assert_eq!(gathered.to_vec::<f32>()?, Vec::from_iter(right), "step {step}");
        stream.zero(&gathered)
    };
    for step in 1..20 {
        let (next, eager) = (input(step)?, input(step)?);
        graph.replace_strict(&[(&x, &next)])?;
        stream.fill(&std::mem::replace(&mut x, next), f32::NAN)?;
        graph.replay()?;
        ranks.all_reduce(&process.ctx.stream()?, &eager, &eager, Reduction::Sum)?;
        graph.replay()?;
        ranks.wait(&stream)?;
        assert_eq!(eager.to_vec::<f32>()?, [sum(step); PART]);
        check(step)?;
    }
    assert_eq!(graph.execution()?, process.execution());
    drop(ranks);
    graph.replay()?;
    check(19)
}

/// A graph lets a view move within the tensor that holds it, and NCCL would gather wrong bytes.
pub(crate) fn overlapping_replacement(process: Process) -> Result<()> {
    let (ranks, stream, index) = (process.join()?, process.ctx.stream()?, process.rank.index());
    let both = stream.upload([2], &[index as i32 + 1; 2])?;
    let (own, theirs) = (both.rows(index..=index)?, both.rows(1 - index..=1 - index)?);
    let gather = |s: &Stream| ranks.all_gather(s, &both, &own);
    let (mut graph, ()) =
        stream.graph().replaceable().execution(process.execution()).capture(gather)?;
    let moved = graph.bind(&[(&graph.slot(&own)?, &theirs)]);
    let refusal = moved.and_then(|_| graph.replay()).unwrap_err();
    assert!(refusal.to_string().contains("neither is this rank's part"), "{refusal}");
    gather(&stream)?;
    assert_eq!(both.to_vec::<i32>()?, [1, 2]);
    Ok(())
}

/// Other foreign work can be given a whole growable tensor that has holes. NCCL would run into them.
pub(crate) fn uncommitted_rows(process: Process) -> Result<()> {
    let (ranks, stream) = (process.join()?, process.ctx.stream()?);
    let growable = process.ctx.growable([PART], F32)?;
    let (x, y) = (growable.tensor(), stream.zeros([PART], F32)?);
    let refused = |outcome: Result<()>| {
        assert_eq!(outcome.map_err(|error| error.kind()), Err(ErrorKind::Uncommitted));
    };
    let sum = |s: &Stream| ranks.all_reduce(s, &y, x, Reduction::Sum);
    refused(sum(&stream));
    refused(ranks.all_reduce(&stream, x, &y, Reduction::Sum));
    growable.commit(..1)?;
    refused(ranks.broadcast(&stream, x, Rank::new(0, process.rank.count())?));

    let (mut graph, ()) = stream.graph().execution(process.execution()).capture(sum)?;
    refused(graph.replay());
    growable.commit(..)?;
    stream.fill(x, 1.0)?;
    graph.replay()?;
    ranks.wait(&stream)?;
    assert_eq!(y.to_vec::<f32>()?, [process.rank.count() as f32; PART]);
    growable.decommit(1..)?;
    refused(graph.replay());
    Ok(())
}

const SIDE: usize = 300;

fn weights(seed: u32) -> Vec<u32> {
    (0..(SIDE * SIDE) as u32).map(|at| at.wrapping_mul(2_654_435_761) ^ seed).collect()
}

pub(crate) fn checkpoint(process: &Process, seed: u32) -> Result<Checkpoint> {
    let save = |path: &Path| {
        let tensor = |by| Tensor::from_vec([SIDE, SIDE], weights(seed + by));
        let tensors = [("rows", &tensor(0)?), ("columns", &tensor(1)?), ("whole", &tensor(2)?)];
        Saver::new().save_folder(tensors, path).map(drop)
    };
    Checkpoint::open(process.shared_file(&format!("model{seed}"), save)?)
}

pub(crate) fn shared_load(process: Process) -> Result<()> {
    let (ranks, rank) = (process.join()?, process.rank);
    let (ours, another) = (checkpoint(&process, 10)?, checkpoint(&process, 20)?);
    let mut loader = Loader::new().budget(ByteSize::kib(256));

    let (last, before) = (rank.count() - 1, process.ctx.stats().device.live);
    let refusal = loader.load_together(if rank.index() == last { &another } else { &ours }, &ranks);
    let refusal = refusal.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::BadCheckpoint, "{refusal}");
    assert_eq!(refusal.detail::<RankError>().unwrap().rank.index(), last);
    assert_eq!(process.ctx.stats().device.live, before);

    let plan = ours.map(|name, tensor| match name {
        "rows" => tensor.shard(0, rank),
        "columns" => tensor.shard(1, rank),
        _ => Ok(tensor.clone()),
    })?;
    let loaded = loader.load_together(&plan, &ranks)?;
    let own = rank.index() * SIDE / rank.count()..(rank.index() + 1) * SIDE / rank.count();
    let columns =
        Vec::from_iter(weights(11).chunks(SIDE).flat_map(|row| row[own.clone()].to_vec()));
    assert!(loaded.get("rows")?.to_vec::<u32>()? == weights(10)[own.start * SIDE..own.end * SIDE]);
    assert!(loaded.get("columns")?.to_vec::<u32>()? == columns);
    assert!(loaded.get("whole")?.to_vec::<u32>()? == weights(12));
    Ok(())
}
