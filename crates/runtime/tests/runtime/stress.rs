//! The pools under many threads and streams.

use crate::simulated;
use gangway_core::{ByteSize, DType, Result};
use gangway_runtime::{Context, Stream, Tensor};
use std::sync::Mutex;

const THREADS: u64 = 4;
const STEPS: u32 = 100_000;

/// A tensor whose first and last elements hold its stamp.
struct Stamped(Tensor, u32);

impl Stamped {
    fn new(ctx: &Context, stream: &Stream, rng: &mut fastrand::Rng) -> Result<Self> {
        let len = if rng.u8(..200) == 0 { rng.usize(1..1 << 19) } else { rng.usize(1..2000) };
        let tensor = match rng.u8(..4) {
            0 => ctx.pinned([len], DType::U32)?,
            1 => ctx.empty([len], DType::U32)?,
            _ => stream.empty([len], DType::U32)?,
        };
        let stamp = rng.u32(..);
        // Small ones are written all over, so that a block which overlaps another damages it.
        let written = if len < 2000 { vec![tensor.clone()] } else { ends(&tensor)?.into() };
        written.iter().try_for_each(|part| stream.fill(part, stamp))?;
        Ok(Self(tensor, stamp))
    }

    /// Frees it while the read of its stamps is still queued, and returns what that will give.
    fn free(self, stream: &Stream) -> Result<Self> {
        Ok(Self(stream.concat(&ends(&self.0)?)?, self.1))
    }

    fn check(self) -> Result<()> {
        assert_eq!(self.0.to_vec::<u32>()?, [self.1; 2], "live data was damaged");
        Ok(())
    }
}

fn ends(tensor: &Tensor) -> Result<[Tensor; 2]> {
    Ok([tensor.rows(..1)?, tensor.rows(tensor.len() - 1..)?])
}

#[test]
fn random_allocations_frees_and_trims_damage_nothing_and_end_at_zero() -> Result<()> {
    let (sim, ctx, _) = simulated()?;
    let streams = (0..4).map(|_| ctx.stream()).collect::<Result<Vec<_>>>()?;
    let live = Mutex::new(Vec::<Stamped>::new());
    let work = |seed| {
        let (mut rng, mut freed) = (fastrand::Rng::with_seed(seed), Vec::new());
        for _ in 0..STEPS / THREADS as u32 {
            let stream = &streams[rng.usize(..streams.len())];
            let victim = {
                let mut live = live.lock().unwrap();
                Some(rng.usize(..200))
                    .filter(|&index| index < live.len())
                    .map(|i| live.swap_remove(i))
            };
            match victim {
                Some(victim) => freed.push(victim.free(stream)?),
                None if rng.u8(..50) == 0 => _ = ctx.trim()?,
                None => {
                    let made = Stamped::new(&ctx, stream, &mut rng)?;
                    live.lock().unwrap().push(made);
                }
            }
            if freed.len() == 64 {
                check_all(stream, &mut freed)?;
            }
        }
        freed.into_iter().try_for_each(Stamped::check)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|seed| scope.spawn(move || work(seed))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    for survivor in live.into_inner().unwrap() {
        survivor.free(&streams[0])?.check()?;
    }
    ctx.synchronize()?;
    ctx.trim()?;
    for pool in [ctx.stats().device, ctx.stats().pinned] {
        assert_eq!([pool.requested, pool.live, pool.reserved], [ByteSize::ZERO; 3]);
        assert_eq!(pool.driver_allocations, pool.driver_frees);
    }
    drop((ctx, streams));
    sim.finish()
}

/// Like [`Stamped::check`] for each, with one download.
fn check_all(stream: &Stream, freed: &mut Vec<Stamped>) -> Result<()> {
    let (tensors, stamps): (Vec<_>, Vec<_>) = freed.drain(..).map(|s| (s.0, [s.1; 2])).unzip();
    assert_eq!(
        stream.concat(&tensors)?.to_vec::<u32>()?,
        stamps.as_flattened(),
        "live data was damaged"
    );
    Ok(())
}
