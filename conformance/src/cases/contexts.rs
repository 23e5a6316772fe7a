//! Work between two contexts.

mod peers;

use super::support::{delay, holds_no_memory, with_stream};
use super::{Case, Fixture, Outcome};
use crate::rig::{expect_bytes, noise};
use gangway_core::Capability::PeerCopies;
use gangway_core::DType;
use gangway_runtime::Context;

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("relayed_copy", "A copy of several slots through the host follows the work on both tensors, and writes only its view.", relayed_copy),
    Case::new("copy_on_any_stream", "A copy between peers is queued on a stream of either or of a third, and is ordered with the work on both tensors.", peers::copy_on_any_stream).needs(&[PeerCopies]),
    Case::new("rows", "Blocks, columns and lists of pairs are queued between peers too.", peers::rows).needs(&[PeerCopies]),
    Case::new("source_outlasts_the_copy", "In each pool, a source that is dropped, decommitted or put to sleep lasts until a peer has copied it.", peers::source_outlasts_the_copy).needs(&[PeerCopies]),
    Case::new("either_closes_first", "Either context can close right after a copy between them is queued.", peers::either_closes_first).needs(&[PeerCopies]),
    Case::new("opposite_threads", "Two threads copy between two peers' tensors in opposite directions, with no deadlock and no torn copy.", peers::opposite_threads).needs(&[PeerCopies]),
    Case::new("peer_events", "A stream waits for a peer's event, but not for one of a capture.", peers::events).needs(&[PeerCopies]),
];

fn relayed_copy(fx: &Fixture) -> Outcome {
    let open = || with_stream(Context::new(fx.backend()?.without(PeerCopies))?);
    let ((source, writer), (target, reader)) = (open()?, open()?);
    let len = (2 << 20) + 4099;
    let mut bytes = noise(1, 4099).repeat(len / 4099 + 1);
    bytes.truncate(len);
    let staged = source.pinned_from([len], &bytes)?;
    delay(&writer)?;
    let (from, to) = (writer.to_device(&staged)?, reader.zeros([len + 8], DType::U8)?);
    reader.copy(&to.rows(3..3 + len)?, &from)?;
    writer.zero(&from)?;
    expect_bytes("the target", &to.to_bytes()?, &[&[0; 3], &bytes[..], &[0; 5]].concat())?;
    drop((staged, from, to));
    holds_no_memory(&source).and(holds_no_memory(&target))
}
