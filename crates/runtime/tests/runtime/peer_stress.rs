//! Random work on three peers from two threads, while memory comes and goes. The simulators report
//! any race or early free.

use fastrand::Rng;
use gangway_core::{ByteSize, DType, Result};
use gangway_runtime::{
    Contents, Context, ContextOptions, DevicePool, GrowableTensor, MemoryGroup, Stream, Tensor,
};
use gangway_sim::{Options, Simulator};
use rstest::rstest;

const ROWS: usize = 8;

/// A tensor of one column, with what it must hold.
struct Known {
    tensor: Tensor,
    values: [i32; ROWS],
    growable: Option<GrowableTensor>,
    group: Option<MemoryGroup>,
}

fn new_group(ctx: &Context, rng: &mut Rng) -> Result<MemoryGroup> {
    ctx.memory_group(&rng.u64(..).to_string())
}

impl Known {
    fn new(stream: &Stream, rng: &mut Rng) -> Result<Self> {
        let (ctx, shape, mut growable, mut group) = (stream.context(), [ROWS, 1], None, None);
        let tensor = match rng.u8(..6) {
            0 => {
                let made = growable.insert(ctx.growable(shape, DType::I32)?);
                made.commit(..).map(|()| made.tensor().clone())?
            }
            1 => group.insert(new_group(ctx, rng)?).empty(shape, DType::I32)?,
            2 => ctx.stream()?.graph().capture(|s| s.zeros(shape, DType::I32))?.1,
            3 => ctx.empty(shape, DType::I32)?,
            _ => stream.empty(shape, DType::I32)?,
        };
        let values = [(); ROWS].map(|()| rng.i32(..));
        stream.upload_into(&tensor, &values)?;
        Ok(Self { tensor, values, growable, group })
    }

    /// Takes its memory away, and gives it some again with the same values.
    fn lose_memory(&mut self, stream: &Stream, rng: &mut Rng) -> Result<()> {
        if let Some(growable) = &self.growable {
            growable.decommit(..).and_then(|()| growable.commit(..))?;
            return stream.upload_into(&self.tensor, &self.values);
        }
        if self.group.is_none() {
            self.group.insert(new_group(stream.context(), rng)?).add([&self.tensor])?;
        }
        self.group.iter().try_for_each(|it| it.sleep(Contents::Keep).and_then(|()| it.wake()))
    }

    fn check(&self) -> Result<()> {
        self.tensor.to_vec::<i32>().map(|seen| assert_eq!(seen, self.values))
    }
}

fn step(streams: &[Stream], to: &mut Known, from: &mut Known, rng: &mut Rng) -> Result<()> {
    let (any, choice) = (rng.choice(streams).unwrap(), rng.u8(..14));
    let own = streams.iter().filter(|it| Some(it.context()) == to.tensor.context());
    let own = rng.choice(Vec::from_iter(own)).unwrap();
    let (at, start) = (rng.usize(..ROWS - 2), rng.usize(..ROWS - 2));
    match choice {
        0 | 1 => any.copy(&to.tensor, &from.tensor).map(|()| to.values = from.values)?,
        2 | 3 => {
            any.copy(&to.tensor.rows(at..at + 3)?, &from.tensor.rows(start..start + 3)?)?;
            to.values[at..at + 3].copy_from_slice(&from.values[start..start + 3]);
        }
        4 => {
            any.copy_blocks(&to.tensor, &[at, at + 2], &from.tensor, &[start + 1, start])?;
            (to.values[at], to.values[at + 2]) = (from.values[start + 1], from.values[start]);
        }
        5 if from.tensor.context() != Some(any.context()) => {
            let tensor = any.to_device(&from.tensor)?;
            *to = Known { tensor, values: from.values, growable: None, group: None };
        }
        6 => own.fill(&to.tensor.rows(at..=at)?, 6).map(|()| to.values[at] = 6)?,
        7 => {
            let add = |s: &Stream| s.copy(&to.tensor, &s.add(&to.tensor, 1)?);
            own.context().stream()?.graph().capture(add)?.0.replay()?;
            to.values = to.values.map(|it| it.wrapping_add(1));
        }
        8 => to.lose_memory(own, rng)?,
        9 => *to = Known::new(any, rng)?,
        10 => own.wait_event(&any.record_event()?)?,
        11 => _ = any.context().trim()?,
        12 => {
            let passing = Context::new(Simulator::new(Options::new())?.backend())?.stream()?;
            any.copy(&to.tensor, &passing.to_device(&from.tensor)?)?;
            to.values = from.values;
        }
        _ => to.check()?,
    }
    Ok(())
}

#[rstest]
fn random_work_on_peers_gives_the_right_values(
    #[values(DevicePool::Fixed, DevicePool::Expandable)] pool: DevicePool,
) -> Result<()> {
    let sims = [(); 2].map(|()| Simulator::new(Options::new()).unwrap());
    let (options, mut streams) = (ContextOptions::new().device_pool(pool), Vec::new());
    // Two of the contexts share a device.
    for sim in [0, 1, 1] {
        let ctx = Context::with_options(sims[sim].backend(), &options)?;
        streams.extend([ctx.stream()?, ctx.stream()?]);
    }
    let work = |seed| {
        let mut rng = Rng::with_seed(seed);
        let made = streams.iter().map(|stream| Known::new(stream, &mut rng));
        let mut all = made.collect::<Result<Vec<_>>>()?;
        for _ in 0..200 {
            rng.shuffle(&mut all);
            let [to, from] = all.first_chunk_mut().unwrap();
            step(&streams, to, from, &mut rng)?;
        }
        all.iter().try_for_each(Known::check)
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(|| work(0));
        work(1).and(other.join().unwrap())
    })?;
    for stream in &streams {
        stream.context().synchronize()?;
        assert_eq!(stream.context().stats().device.live, ByteSize::ZERO);
    }
    drop(streams);
    sims.iter().try_for_each(Simulator::finish)
}
