//! Work between two contexts.

use super::support::{delay, holds_no_memory, with_stream};
use super::{Case, Fixture, Outcome};
use crate::rig::{expect_bytes, noise};
use gangway_core::DType;
use gangway_runtime::Context;

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("relayed_copy", "A copy of several slots through the host follows the work on both tensors, and writes only its view.", relayed_copy),
];

fn relayed_copy(fx: &Fixture) -> Outcome {
    let open = || with_stream(Context::new(fx.backend()?)?);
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
