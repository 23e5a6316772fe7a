//! Filling tensors in host memory, which needs no slots.

use super::gather::{self, Part};
use super::job::Job;
use super::reader::{LONGEST_READ, Reader};
use gangway_core::{ByteSize, Error, Result, sort};
use gangway_runtime::internal::Spans;
use gangway_runtime::{Tensor, WriteGuard};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;

/// Stored tensors, each with a host tensor of its size. Those are not empty, and do not overlap.
#[derive(Default)]
pub(super) struct HostTargets(pub(super) Vec<(Job, Tensor)>);

/// What one thread fills at a time.
pub(super) type Unit<'t, 'o> = Vec<Part<'t, 'o>>;

impl HostTargets {
    pub(super) fn size(&self) -> ByteSize {
        self.0.iter().map(|(_, target)| target.size()).sum()
    }

    /// One guard has to serve all the views of a storage, where host memory is not coherent.
    pub(super) fn spans(&self) -> Spans {
        Spans::of(self.0.iter().map(|(_, target)| target.clone()))
    }

    /// Cuts up `guards`, which has one for each of the `spans`.
    pub(super) fn units<'t, 'o>(
        &'t self,
        spans: &Spans,
        guards: &'o mut [WriteGuard<'_, u8>],
    ) -> Vec<Unit<'t, 'o>> {
        let mut places: Vec<_> = self.0.iter().zip(spans.indices()).enumerate().collect();
        sort::by_key(&mut places, |(_, ((_, target), _))| target.offset());
        let mut rests: Vec<_> = guards.iter_mut().map(|guard| &mut guard[..]).collect();
        let mut outs: Vec<&mut [u8]> = self.0.iter().map(|_| Default::default()).collect();
        for (index, ((job, target), span)) in places.into_iter().rev() {
            let (start, out) =
                ((target.offset() - spans.spans()[span].offset()).get(), &mut outs[index]);
            let (before, rest) = std::mem::take(&mut rests[span]).split_at_mut(start);
            (rests[span], *out) = (before, &mut rest[..job.len()]);
        }

        let (mut units, mut room) = (Vec::<Unit<'t, 'o>>::new(), 0);
        for ((job, _), out) in self.0.iter().zip(outs) {
            for (index, out) in out.chunks_mut(job.host_unit()).enumerate() {
                let (len, start) = (out.len(), index * job.host_unit());
                let part = Part { tensor: &job.tensor, start, out };
                match units.last_mut() {
                    Some(unit) if len <= room => unit.push(part),
                    _ => {
                        units.push(vec![part]);
                        room = LONGEST_READ;
                    }
                }
                room = room.saturating_sub(len);
            }
        }
        units
    }
}

/// Fills `units` on so many `threads`, and tells `done` of each. An error stops the other threads.
pub(super) fn fill<'r>(
    units: Vec<Unit<'_, '_>>,
    threads: usize,
    reader: impl Fn() -> Reader<'r> + Sync,
    done: impl Fn(ByteSize) -> Result<()> + Sync,
) -> Result<()> {
    in_parallel(units, threads, reader, |reader, mut unit| {
        gather::fill(reader, &mut unit)?;
        done(unit.iter().map(|part| ByteSize::new(part.out.len())).sum())
    })
}

/// Gives each of `units` to `each`, on so many `threads` that have a reader each. An error stops the
/// other threads.
pub(crate) fn in_parallel<'r, U: Send>(
    units: Vec<U>,
    threads: usize,
    reader: impl Fn() -> Reader<'r> + Sync,
    each: impl Fn(&mut Reader<'r>, U) -> Result<()> + Sync,
) -> Result<()> {
    let (threads, units) = (threads.min(units.len()), Mutex::new(units.into_iter()));
    let next = || units.lock().unwrap_or_else(PoisonError::into_inner).next();
    on_threads(threads, &|failure| {
        let mut reader = reader();
        while let Some(unit) = next().filter(|_| failure.get().is_none()) {
            each(&mut reader, unit)?;
        }
        Ok(())
    })
}

/// Runs `work` on this thread and on others, and shows it the first error that any has had.
fn on_threads(
    threads: usize,
    work: &(dyn Fn(&OnceLock<Error>) -> Result<()> + Sync),
) -> Result<()> {
    let failure = OnceLock::new();
    let run = || {
        if let Err(error) = Error::catch_panic("a transfer's callback", || work(&failure)) {
            _ = failure.set(error);
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            // Threads take work as they go, so one that cannot start is not missed.
            _ = thread::Builder::new().name("gangway-staging".into()).spawn_scoped(scope, run);
        }
        run();
    });
    failure.into_inner().map_or(Ok(()), Err)
}
