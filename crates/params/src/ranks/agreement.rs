//! Ranks telling each other how a step went, with nothing but all-gathers.
//!
//! A failed rank takes part like any other, so all issue the same collectives, and the group still
//! works afterwards. The host waits for each collective before it queues anything else. So no copy
//! is stuck behind a rank that has died, and none spreads the output of an aborted collective.

use super::failure::{self, blame, blame_if_local};
use super::{CollectiveKind, Communicator};
use crate::Rank;
use gangway_core::{ByteSize, DType, Error, ErrorKind, Result};
use gangway_runtime::{Context, Stream, Tensor};
use std::sync::MutexGuard;

/// Every message starts with this. The last byte is the version of all that ranks tell each other,
/// and of how they divide a load.
const MAGIC: [u8; 7] = *b"gangwy\x01";
/// The magic, a byte that says whether the step failed, and the length of the rest.
const HEADER: usize = 16;
/// The first part of a message, which is all of most.
const FIRST_PART: usize = 64;
const LATER_PARTS: usize = 8 << 10;
/// A longer message is taken for garbage.
const LONGEST_MESSAGE: u64 = 1 << 32;

/// The memory that messages pass through: a part for each rank, and one to send from.
pub(super) struct Mailbox {
    /// Only collectives and the mailbox's copies run on it. So no block that goes back to a pool has
    /// work on it, and a pool that is short of memory never waits for it.
    stream: Stream,
    device: Tensor,
    pinned: Tensor,
}

impl Mailbox {
    pub(super) fn new(ctx: &Context, rank: Rank) -> Result<Self> {
        let (stream, len) =
            (ctx.stream()?, rank.count().saturating_add(1).saturating_mul(LATER_PARTS));
        // A stream can be one that was dropped with work on it.
        stream.synchronize()?;
        Ok(Self {
            stream,
            device: ctx.empty([len], DType::U8)?,
            pinned: ctx.pinned([len], DType::U8)?,
        })
    }
}

/// A communicator's turn, for several steps.
pub(crate) struct Session<'a> {
    communicator: &'a Communicator,
    mailbox: MutexGuard<'a, Mailbox>,
}

impl<'a> Session<'a> {
    pub(crate) fn begin(communicator: &'a Communicator) -> Result<Self> {
        let mailbox = communicator.take_turn()?;
        match mailbox.stream.query() {
            // A capture would refuse the first exchange, and that would abort the group. Any other
            // failure is left for that exchange, so that the other ranks hear of it.
            Err(error) if error.kind() == ErrorKind::Capturing => {
                Err(error.context("waiting for the other ranks"))
            }
            _ => Ok(Self { communicator, mailbox }),
        }
    }

    pub(crate) fn rank(&self) -> Rank {
        self.communicator.rank()
    }

    pub(crate) fn context(&self) -> &'a Context {
        self.communicator.context()
    }

    /// See [`Communicator::agree`].
    pub(crate) fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        Ok(self.share(outcome.map(|value| (value, Vec::new())))?.0)
    }

    /// Like [`agree`](Self::agree), and each rank that succeeds tells the others some bytes.
    pub(crate) fn share<T>(&self, outcome: Result<(T, Vec<u8>)>) -> Result<(T, Vec<Vec<u8>>)> {
        let (value, body) = outcome.map_or_else(
            |error| (Err(blame(self.rank(), error.clone())), failure::encode(&error)),
            |(value, body)| (Ok(value), body),
        );
        let header = [&MAGIC[..], &[value.is_err().into()], &(body.len() as u64).to_le_bytes()];
        let heard = self.or_abort(self.exchange(&[&header.concat()[..], &body].concat()));
        let (value, mut messages) = (value?, heard?);
        for (index, message) in messages.iter_mut().enumerate() {
            let has_failed = message[MAGIC.len()] != 0;
            message.drain(..HEADER);
            if has_failed {
                return Err(failure::decode(Rank::new(index, self.rank().count())?, message));
            }
        }
        Ok((value, messages))
    }

    /// Returns once `to` has every rank's `from`.
    pub(crate) fn all_gather(&self, to: &Tensor, from: &Tensor) -> Result<()> {
        self.or_abort(self.gather(to, from))
    }

    fn gather(&self, to: &Tensor, from: &Tensor) -> Result<()> {
        let (communicator, stream) = (self.communicator, &self.mailbox.stream);
        communicator.enqueue(stream, CollectiveKind::AllGather, to, from)?;
        communicator.wait(stream)
    }

    /// A rank that fails in the midst of a collective is out of step with the others for good.
    fn or_abort<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| {
            let cause = self.communicator.fail(blame_if_local(self.rank(), error));
            // The abort has ended the collective, and its memory is about to be freed.
            _ = self.mailbox.stream.synchronize();
            cause
        })
    }

    /// Every rank's message. They can differ in length.
    fn exchange(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut messages = vec![Vec::new(); self.rank().count()];
        self.exchange_part(own, FIRST_PART, &mut messages)?;
        let lens = messages.iter().enumerate().map(|(index, first)| self.len_of(index, first));
        let lens = lens.collect::<Result<Vec<_>>>()?;
        for start in (FIRST_PART..lens.iter().copied().max().unwrap_or(0)).step_by(LATER_PARTS) {
            self.exchange_part(&own[start.min(own.len())..], LATER_PARTS, &mut messages)?;
        }
        messages.iter_mut().zip(lens).for_each(|(message, len)| message.truncate(len));
        Ok(messages)
    }

    /// The length of the message of rank `index`, which starts with `first`.
    fn len_of(&self, index: usize, first: &[u8]) -> Result<usize> {
        let len = u64::from_le(bytemuck::pod_read_unaligned(&first[HEADER - 8..HEADER]));
        if !first.starts_with(&MAGIC) || len > LONGEST_MESSAGE {
            let message = "it is making another call, or runs another version of Gangway";
            let rank = Rank::new(index, self.rank().count())?;
            return Err(blame(rank, Error::new(ErrorKind::Aborted, message)));
        }
        Ok(HEADER + len as usize)
    }

    /// Sends the first `len` bytes of `own`, padded, and adds every rank's to its message.
    fn exchange_part(&self, own: &[u8], len: usize, messages: &mut [Vec<u8>]) -> Result<()> {
        let Mailbox { stream, device, pinned } = &*self.mailbox;
        let view = |of: &Tensor, at, len| of.view_bytes(ByteSize::new(at), [len], DType::U8);
        let (outgoing, sent) = (view(pinned, 0, len)?, view(device, 0, len)?);
        let all = len * messages.len();
        let (incoming, received) = (view(pinned, len, all)?, view(device, len, all)?);

        let (own, mut bytes) = (&own[..own.len().min(len)], outgoing.write_bytes()?);
        bytes[..own.len()].copy_from_slice(own);
        bytes[own.len()..].fill(0);
        drop(bytes);
        stream.copy(&sent, &outgoing)?;
        self.gather(&received, &sent)?;
        stream.copy(&incoming, &received)?;
        for (message, part) in messages.iter_mut().zip(incoming.read_bytes()?.chunks(len)) {
            message.extend_from_slice(part);
        }
        Ok(())
    }
}
