//! Running a schedule. Other threads read and upload the next round, while the calling thread
//! exchanges this one and puts it in place.

use super::buffers::Buffers;
use super::schedule::{Delivery, End, Read, Round, Schedule};
use crate::ranks::Session;
use crate::source::Shard;
use crate::transfer::{Meter, Reader, Reading, in_parallel};
use gangway_core::{ByteSize, DType, Error, ErrorKind, Result};
use gangway_runtime::Tensor;
use std::ops::Range;
use std::sync::Arc;
use std::thread::{self, Scope};

pub(super) struct Rounds<'a> {
    pub(super) schedule: &'a Schedule,
    pub(super) buffers: &'a Buffers,
    pub(super) shards: Vec<&'a Arc<Shard>>,
    pub(super) targets: &'a [Tensor],
    pub(super) reading: Reading<'a>,
    pub(super) threads: usize,
}

impl Rounds<'_> {
    /// Returns once every rank has all its bytes in place, and has passed its `last_check`.
    pub(super) fn run(
        &self,
        session: &Session<'_>,
        meter: &Meter<'_, '_>,
        last_check: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Buffers { uploads, placing, .. } = self.buffers;
        let outcome = thread::scope(|scope| {
            let placed = self.exchange_all(scope, session, meter)?;
            session.agree(placed.and_then(|()| placing.synchronize()).and_then(|()| last_check()))
        });
        if outcome.is_err() {
            // Memory goes back to the driver only when its copies have ended.
            _ = (uploads.synchronize(), placing.synchronize());
        }
        outcome
    }

    /// The outer error is one that every rank has. The inner one has yet to be told to them.
    fn exchange_all<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        session: &Session<'_>,
        meter: &Meter<'_, '_>,
    ) -> Result<Result<()>> {
        let start_filling = |index: usize| {
            let filler = thread::Builder::new().name("gangway-staging".into());
            let round = self.schedule.rounds.get(index);
            round.map(|it| filler.spawn_scoped(scope, move || self.fill(index % 2, it))).transpose()
        };
        let ended = |_| Error::new(ErrorKind::Callback, "the reading thread ended early");
        let (mut filling, mut so_far) = (start_filling(0), Ok(()));
        for (index, round) in self.schedule.rounds.iter().enumerate() {
            let filled =
                so_far.and_then(|()| filling?.map_or(Ok(()), |it| it.join().map_err(ended)?));
            // The next round takes the buffers of the one before this, which is done with.
            filling = if filled.is_ok() { start_filling(index + 1) } else { Ok(None) };
            session.agree(filled)?;
            let (outbox, rank) = (&self.buffers.outboxes[index % 2], session.rank());
            if round.width > 0 {
                let all = view(&self.buffers.inbox, 0..round.width * rank.count())?;
                session.all_gather(&all, &view(outbox, 0..round.width)?)?;
            }
            so_far = self
                .place(round, outbox, rank.index())
                .and_then(|bytes| Error::catch_panic("a transfer's callback", || meter.add(bytes)));
        }
        Ok(so_far)
    }

    /// Makes this rank's parcels of `round` in one of the slots, and queues their upload.
    fn fill(&self, turn: usize, round: &Round) -> Result<()> {
        let (Schedule { slot, window, .. }, buffers) = (self.schedule, self.buffers);
        let (pinned, outbox) = (&buffers.pinned[turn], &buffers.outboxes[turn]);
        let mut guard = pinned.write_bytes()?;
        let (mut free, mut front) = (&mut guard[..*slot], 0);
        let mut units = Vec::with_capacity(round.reads.len());
        for read in &round.reads {
            let outs = read.parcels.iter().filter_map(|(patch, end)| match end {
                End::Front => free.split_off_mut(..patch.len()).inspect(|it| front += it.len()),
                End::Back => free.split_off_mut(free.len() - patch.len()..),
            });
            units.push((read, Vec::from_iter(outs)));
        }
        let back = front + free.len();
        let reader = || Reader::new(self.reading, *window);
        in_parallel(units, self.threads, reader, |reader, (read, outs)| {
            self.pack(reader, read, outs)
        })?;
        drop(guard);
        [0..front, back..*slot].into_iter().try_for_each(|bytes| {
            buffers.uploads.copy(&view(outbox, bytes.clone())?, &view(pinned, bytes)?)
        })
    }

    fn pack(&self, reader: &mut Reader<'_>, read: &Read, outs: Vec<&mut [u8]>) -> Result<()> {
        let (Read { bytes, parcels, .. }, shard) = (read, self.shards[read.file]);
        // One parcel can go straight to its slot, or skip its gaps. Several share a window.
        if parcels.len() > 1 {
            reader.window(shard, bytes.start, (bytes.end - bytes.start) as usize)?;
        }
        parcels.iter().zip(outs).try_for_each(|((patch, _), out)| patch.pack(reader, shard, out))
    }

    /// Queues the copies of this rank's patches of `round`, and returns their size.
    fn place(&self, round: &Round, outbox: &Tensor, own: usize) -> Result<ByteSize> {
        let Buffers { inbox, placing, .. } = self.buffers;
        for &Delivery { ref patch, reader, at } in &round.deliveries {
            let (slots, at) =
                if reader == own { (outbox, at) } else { (inbox, reader * round.width + at) };
            patch.place(
                placing,
                &view(slots, at..at + patch.len())?,
                &self.targets[patch.target],
            )?;
        }
        Ok(round.deliveries.iter().map(|it| ByteSize::new(it.patch.len())).sum())
    }
}

fn view(tensor: &Tensor, bytes: Range<usize>) -> Result<Tensor> {
    tensor.view_bytes(ByteSize::new(bytes.start), [bytes.len()], DType::U8)
}
