//! A swap beside a graph that takes the whole cache, and keeps every compute unit busy.

use super::{Plan, Swapper};
use crate::goal::{Outcome, Score, Target};
use gangway::{
    DType, Graph, KernelSpec, LaunchConfig, Param, Result, Stream, Tensor, Untouched, args,
};
use gangway_workloads::{Direction, Schedule, Setup, Workload, expect_same, timed};

const KERNELS: usize = 8;

const BODY: &str = "GW_FOR_EACH(i, n) {
  gw_u32 x = (gw_u32)i + cache[at];
  for (gw_u32 round = 0; round < rounds; round++) x = x * x + round;
  out[i] = x;
}";

fn churned(seed: u32, rounds: u32) -> u32 {
    (0..rounds).fold(seed, |x, round| x.wrapping_mul(x).wrapping_add(round))
}

/// It is declared to update the whole cache, as a decode kernel is, and reads the byte `at` alone.
fn kernel() -> KernelSpec {
    let params = [
        Param::read_write("cache", DType::U8),
        Param::write("out", DType::U32),
        Param::scalar("at", DType::U64),
        Param::scalar("n", DType::U32),
        Param::scalar("rounds", DType::U32),
    ];
    KernelSpec::new("bench_churn", params).portable(BODY).host(|call| {
        let (cache, out) = (call.buffer::<u8>("cache")?, call.buffer::<u32>("out")?);
        let (seed, rounds) =
            (cache.get(call.scalar::<u64>("at")? as usize), call.scalar("rounds")?);
        (0..call.scalar::<u32>("n")?)
            .for_each(|i| out.set(i as usize, churned(i + u32::from(seed), rounds)));
        Ok(())
    })
}

struct Decoder {
    stream: Stream,
    graph: Graph,
    cache: Tensor,
    out: Tensor,
    rounds: u32,
}

impl Decoder {
    fn new(swapper: &Swapper<'_>, setup: &Setup, rounds: u32) -> Result<Self> {
        let is_up = swapper.plan.direction == Direction::Up;
        let cache = if is_up { &swapper.to } else { &swapper.from }.clone();
        let (stream, kernel) = (setup.ctx.stream()?, setup.ctx.load_kernel(&kernel())?);
        let out = stream.zeros([setup.transfer.get() / 1024], DType::U32)?;
        let (config, last) = (LaunchConfig::for_elements(out.len()), cache.len() - 1);
        let (graph, ()) = stream.graph().capture(|s| {
            // SAFETY: the kernel reads the cache's last byte, and writes `n` elements.
            (0..KERNELS).try_for_each(|_| unsafe {
                s.launch(&kernel, config, args![&cache, &out, last, out.len(), rounds])
            })
        })?;
        Ok(Self { stream, graph, cache, out, rounds })
    }

    fn seconds(&mut self) -> Result<f64> {
        best_of_a_few(|_| self.graph.replay(), &self.stream)
    }

    fn check(&self) -> Result<()> {
        let flat = self.cache.reshape([self.cache.len()])?;
        let seed = u32::from(flat.rows(flat.len() - 1..)?.to_vec::<u8>()?[0]);
        let out = self.out.to_vec::<u32>()?;
        let mut samples = (0..).zip(out).step_by(97);
        samples.try_for_each(|(i, seen)| expect_same(&[seen], &[churned(i + seed, self.rounds)]))
    }
}

/// The seconds that `work` takes on `stream`, when it is queued back to back.
fn best_of_a_few(mut work: impl FnMut(usize) -> Result<()>, stream: &Stream) -> Result<f64> {
    (0..3).try_fold(f64::MAX, |best, _| {
        Ok(best.min(timed(8, &mut work, || stream.synchronize())?.as_secs_f64() / 8.0))
    })
}

/// The rounds at which the graph takes as long as the swap, so that running them in turn would
/// take twice the longer.
fn matching_rounds(swapper: &Swapper<'_>, setup: &Setup) -> Result<u32> {
    let swap = best_of_a_few(|lists| swapper.swap(lists), &swapper.stream)?;
    (0..5).try_fold(64, |rounds, _| {
        let graph = Decoder::new(swapper, setup, rounds)?.seconds()?;
        Ok((f64::from(rounds) * swap / graph).clamp(1.0, 1e6) as u32)
    })
}

pub(super) fn compare(
    work: String,
    plan: &Plan<'_>,
    setup: &Setup,
    schedule: Schedule,
) -> Result<Outcome> {
    let (alone, swapper) = (Swapper::new(plan, setup)?, Swapper::new(plan, setup)?);
    let rounds = matching_rounds(&alone, setup)?;
    let graph_alone = Workload::new(
        Decoder::new(&alone, setup, rounds)?,
        |Decoder { graph, stream, .. }, repeats| {
            plan.time(repeats, |_| graph.replay(), || stream.synchronize())
        },
        |decoder| decoder.check(),
    );
    let both = Workload::new(
        (Decoder::new(&swapper, setup, rounds)?, swapper),
        |(Decoder { graph, stream, cache, .. }, swapper), repeats| {
            let step = |lists: usize| {
                let (to, from) = &plan.lists[lists];
                let blocks = if plan.direction == Direction::Up { to } else { from };
                // SAFETY: no list names the cache's last block, which is all that the kernels read.
                unsafe { graph.replay_with_untouched(&Untouched::new().rows(cache, blocks)?) }?;
                swapper.swap(lists)
            };
            plan.time(repeats, step, || swapper.stream.synchronize().and(stream.synchronize()))
        },
        |(decoder, swapper)| decoder.check().and_then(|()| swapper.check()),
    );
    let sides = vec![
        ("Gangway", Ok(both)),
        ("the swap alone", Ok(alone.workload())),
        ("the graph alone", Ok(graph_alone)),
    ];
    let mut outcome = Outcome::measure(work, None, sides, schedule, &[]);
    let [both, swap, graph] = [0, 1, 2].map(|side| outcome.sides[side].seconds);
    let longer = swap.zip(graph).map(|(swap, graph)| swap.max(graph));
    let ratio = both.zip(longer).map(|(both, longer)| both / longer);
    let against = &outcome.sides[if swap >= graph { 1 } else { 2 }].name;
    outcome.scores.push(Score::new(against, ratio, Target::Time(1.1)));
    Ok(outcome)
}
