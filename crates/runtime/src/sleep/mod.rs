//! Named groups of tensors, which give their device memory back and get it again.
//!
//! Each change takes a lease on its tensors, does all that can fail, and only then writes down
//! where their memory is. `join` puts tensors in a group, `cycle` sleeps and wakes it, `placement`
//! finds memory for them, and `mover` copies their bytes.

mod cycle;
mod join;
mod mover;
mod placement;

use crate::context::{Context, Effect};
use crate::driver::ForkSafe;
use crate::graph::SleepingScratch;
use crate::order::Lease;
use crate::storage::{Residence, SharedStorage, Storage, StorageId};
use crate::sync::{Mutex, WeakMap, rank};
use crate::tensor::Tensor;
use gangway_core::{Access, ByteSize, Error, Result, sort};
use placement::Placer;
use rustc_hash::FxHashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// What becomes of a group's contents while it sleeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Contents {
    /// They are copied to pinned memory, and back when the group wakes.
    Keep,
    /// They are lost. After waking, the tensors count as never written.
    Discard,
}

/// Device tensors that sleep and wake together, such as a model's weights or its cache.
///
/// A sleeping group holds no device memory, and using one of its tensors fails with
/// [`Asleep`](gangway_core::ErrorKind::Asleep). After waking, every handle, view and graph works as
/// before. A group does not keep its tensors alive. Clones are the same group.
///
/// ```
/// use gangway::{ByteSize, Contents};
///
/// let ctx = gangway::open("sim")?;
/// let stream = ctx.stream()?;
/// let (weights, w) = (ctx.memory_group("weights")?, stream.upload([2], &[1, 2])?);
/// weights.add([&w])?;
/// let (mut graph, ()) = stream.graph().capture(|s| s.add_assign(&w, 10))?;
///
/// weights.sleep(Contents::Keep)?;
/// assert_eq!(ctx.stats().device.reserved, ByteSize::ZERO);
/// weights.wake()?;
/// graph.replay()?;
/// assert_eq!(w.to_vec::<i32>()?, [11, 12]);
/// # Ok::<(), gangway::Error>(())
/// ```
#[derive(Clone)]
pub struct MemoryGroup {
    group: Arc<Group>,
    context: Context,
}

/// A context's groups, by name.
#[derive(Default)]
struct Groups(Mutex<rank::Leaf, FxHashMap<Arc<str>, Arc<Group>>>);

struct Group {
    name: Arc<str>,
    /// It changes under the lock, and can be read while a sleep is under way.
    is_asleep: AtomicBool,
    state: Mutex<rank::Group, State>,
}

#[derive(Default)]
struct State {
    members: WeakMap<StorageId, ForkSafe<Storage>>,
    placer: Placer,
    /// What went back with the group's latest sleep.
    scratch: SleepingScratch,
}

/// A storage that has a residence.
struct Member(SharedStorage);

impl Member {
    fn residence(&self) -> &Residence {
        self.0.residence().expect("a member has a residence")
    }

    /// Whether sleeping would lose its address.
    fn is_pooled(&self) -> bool {
        self.residence().holdings.lock().memory.as_ref().is_none_or(|it| it.as_virtual().is_none())
    }
}

impl State {
    /// In the order of their memory, so that neighbours stay neighbours from one sleep to the next.
    fn members(&self) -> Vec<Member> {
        let placed = |member: Member| {
            let region = member.residence().status.lock().region;
            (region.map(|region| (region.memory.word(), region.offset)), member)
        };
        let mut members = Vec::from_iter(self.members.values().into_iter().map(Member).map(placed));
        sort::by_key(&mut members, |&(place, _)| place);
        members.into_iter().map(|(_, member)| member).collect()
    }
}

impl Context {
    /// This context's group of that name, which starts empty and awake.
    pub fn memory_group(&self, name: &str) -> Result<MemoryGroup> {
        self.driver().check()?;
        let groups = self.extension::<Groups>();
        let new = |name: &Arc<str>| {
            let (is_asleep, state) = Default::default();
            Arc::new(Group { name: name.clone(), is_asleep, state })
        };
        let group = groups.0.lock().entry(name.into()).or_insert_with_key(new).clone();
        Ok(MemoryGroup { group, context: self.clone() })
    }
}

impl Tensor {
    /// Whether it is in a [group](MemoryGroup) that sleeps.
    pub fn is_asleep(&self) -> bool {
        self.context().is_some_and(|context| context.driver().check_process().is_ok())
            && self.storage().check_awake().is_err()
    }
}

impl MemoryGroup {
    /// The name that it was made with.
    pub fn name(&self) -> &str {
        &self.group.name
    }

    /// Whether it sleeps.
    pub fn is_asleep(&self) -> bool {
        self.group.is_asleep.load(Ordering::Acquire)
    }

    /// The bytes of its live tensors, asleep or awake. Uncommitted rows do not count.
    pub fn size(&self) -> Result<ByteSize> {
        self.context.check("size", Effect::Other)?;
        let members = self.group.state.lock().members();
        let runs = members.iter().flat_map(|member| member.residence().committed());
        Ok(runs.map(|run| ByteSize::new(run.len())).sum())
    }

    /// Whether all its tensors are in virtual memory, and so wake at the addresses that they had.
    pub fn keeps_addresses(&self) -> Result<bool> {
        self.context.check("keeps_addresses", Effect::Other)?;
        Ok(!self.group.state.lock().members().iter().any(Member::is_pooled))
    }

    /// Makes a `call` that waits for the device and queues copies, with the group to itself.
    fn change<T>(&self, call: &str, change: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.context.check(call, Effect::Blocks)?;
        change(&mut self.group.state.lock()).map_err(|error| self.blame(call, error))
    }

    fn blame(&self, call: &str, error: Error) -> Error {
        error.context(format_args!("`{call}` on group {:?}", self.name()))
    }

    /// Waits for the work on `members`, and keeps more away. It fails if one is awake, and lent or
    /// captured.
    fn lease<'a>(&'a self, members: &'a [Member]) -> Result<Lease<'a>> {
        let uses: Vec<_> = members.iter().map(|member| member.0.used(Access::Write)).collect();
        let tracker = self.context.tracker();
        if self.is_asleep() { tracker.lease_sleeping(&uses) } else { tracker.lease(&uses) }
    }
}

impl fmt::Debug for MemoryGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MemoryGroup({:?} on {})", self.name(), self.context.info())
    }
}
