//! Ranks on simulators of their own, with a thread for each.

mod collectives;
mod dying;
mod failures;
mod loads;
mod random;

use gangway_core::fault::FaultInjector;
use gangway_core::{ByteSize, DType, Error, Result};
use gangway_params::{
    Checkpoint, Communicator, LocalGroup, Parameters, Rank, RankError, RankGroup, Source,
    async_trait,
};
use gangway_runtime::Context;
use gangway_sim::{Options, Simulator};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

/// No test waits for this long, unless it hangs.
const PATIENCE: Duration = Duration::from_secs(30);

/// One rank, and the controls of its device.
struct Member {
    ranks: Communicator,
    ctx: Context,
    faults: FaultInjector,
    sim: Simulator,
}

impl Member {
    fn new<G: RankGroup>(timeout: Duration, group: impl FnOnce(&Simulator) -> G) -> Self {
        let sim = Simulator::new(Options::new()).unwrap();
        let (backend, faults) = FaultInjector::wrap(sim.backend());
        let ctx = Context::new(backend).unwrap();
        let ranks = Communicator::new(&ctx, group(&sim)).unwrap().timeout(timeout);
        Self { ranks, ctx, faults, sim }
    }

    fn rank(&self) -> Rank {
        self.ranks.rank()
    }

    fn index(&self) -> usize {
        self.rank().index()
    }

    /// Its live bytes, and those that it has of the driver.
    fn memory(&self) -> [ByteSize; 2] {
        let (stats, live) = (self.ctx.stats(), self.faults.live());
        [stats.device.live + stats.pinned.live, live.device_bytes + live.pinned_bytes]
    }
}

fn members(count: usize) -> Vec<Member> {
    let groups = LocalGroup::of(count).unwrap();
    groups.into_iter().map(|group| Member::new(PATIENCE, |_| group)).collect()
}

fn on_each<I: Sync, T: Send>(items: &[I], work: impl Fn(&I) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.iter().map(|item| scope.spawn(|| work(item))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// The rank that `error` names, both in its detail and in its message.
#[track_caller]
fn culprit(error: &Error) -> usize {
    let rank = error.detail::<RankError>().unwrap_or_else(|| panic!("{error:?}")).rank;
    assert!(error.to_string().starts_with(&rank.to_string()), "{error:?}");
    rank.index()
}

/// A safetensors file of `F32` tensors, whose data depends on `seed`.
fn model(seed: u64, tensors: &[(impl AsRef<str>, Vec<usize>)]) -> Arc<[u8]> {
    let mut end = 0;
    let entries = tensors.iter().map(|(name, dims)| {
        let start = end;
        end += 4 * dims.iter().product::<usize>();
        let entry =
            serde_json::json!({"dtype": "F32", "shape": dims, "data_offsets": [start, end]});
        (name.as_ref().to_owned(), entry)
    });
    let mut file = crate::file(&serde_json::Value::from_iter(entries).to_string(), end);
    let data_start = file.len() - end;
    fastrand::Rng::with_seed(seed).fill(&mut file[data_start..]);
    file.into()
}

/// Two matrices, which `count` ranks load in two rounds or more.
fn model_for(count: usize, seed: u64) -> Arc<[u8]> {
    model(seed, &[("a", vec![24 * count, 48]), ("b", vec![8, 48])])
}

fn small_model(seed: u64) -> Arc<[u8]> {
    model_for(2, seed)
}

/// The first matrix whole, and the second cut by columns and converted.
fn small_plan(checkpoint: Checkpoint, rank: Rank) -> Checkpoint {
    let cut = checkpoint.get("b").and_then(|it| it.shard(1, rank)?.to_dtype(DType::BF16)).unwrap();
    let whole = checkpoint.get("a").unwrap().clone();
    [("a".to_owned(), whole), ("b".to_owned(), cut)].into_iter().collect()
}

type Hook = dyn Fn() -> Result<()> + Send + Sync;

/// A file in memory that counts the bytes read from it, its header's too.
struct Counted {
    file: Arc<[u8]>,
    bytes_read: AtomicUsize,
    /// It runs before each read, once it is set.
    hook: std::sync::OnceLock<Box<Hook>>,
}

impl Counted {
    fn open(file: &Arc<[u8]>) -> (Checkpoint, Arc<Self>) {
        let source = Self { file: file.clone(), bytes_read: 0.into(), hook: Default::default() };
        let source = Arc::new(source);
        (pollster::block_on(Checkpoint::from_source(source.clone())).unwrap(), source)
    }

    fn before_reads(&self, hook: impl Fn() -> Result<()> + Send + Sync + 'static) {
        assert!(self.hook.set(Box::new(hook)).is_ok());
    }
}

#[async_trait]
impl Source for Counted {
    fn name(&self) -> &str {
        "model.safetensors"
    }

    async fn size(&self) -> Result<u64> {
        Ok(self.file.len() as u64)
    }

    async fn read_at(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        self.hook.get().map_or(Ok(()), |hook| hook())?;
        self.bytes_read.fetch_add(into.len(), Relaxed);
        into.copy_from_slice(&self.file[offset as usize..][..into.len()]);
        Ok(())
    }
}

/// Compares with what one rank loads by itself.
#[track_caller]
fn expect_loaded(plan: &Checkpoint, loaded: &Parameters) {
    assert_eq!(loaded.len(), plan.len());
    for (name, stored) in plan {
        let (tensor, expected) = (loaded.get(name).unwrap(), stored.to_host().unwrap());
        assert_eq!(
            (tensor.dtype(), tensor.shape()),
            (expected.dtype(), expected.shape()),
            "{name}"
        );
        assert!(tensor.to_bytes().unwrap() == expected.to_bytes().unwrap(), "the bytes of {name}");
    }
}
