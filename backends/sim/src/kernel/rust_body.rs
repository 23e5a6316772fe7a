//! Running a kernel's Rust body.

use super::Call;
use super::spans::spans;
use crate::error::Checked;
use crate::task::Buffer;
use crate::{Finding, FindingKind};
use gangway_core::kernel::{BadAccess, BadAccessKind, HostArg, UnwrittenBytes};
use gangway_core::{Arg, Error, HostAddress};
use smallvec::SmallVec;

/// # Safety
///
/// The call's buffers are the caller's to use.
pub(super) unsafe fn run(call: &Call<'_>) -> Checked {
    let args: SmallVec<[_; 8]> = (call.launch.args.iter().zip(&call.buffers))
        .map(|pair| match pair {
            (Arg::Scalar(scalar), _) => HostArg::Scalar(*scalar),
            (_, Some(buffer)) => {
                HostArg::Buffer { address: buffer.start(), len: buffer.bytes.len() }
            }
            (_, None) => HostArg::Buffer { address: HostAddress::new(&()), len: 0 },
        })
        .collect();
    let addresses: SmallVec<[_; 8]> = (0..args.len()).map(|it| call.address(it)).collect();
    let all = match call.holes.is_empty() {
        true => spans(call.buffers.iter().flatten().copied()),
        false => spans(call.pieces.iter().flatten()),
    };
    let (spans, sets): (Vec<_>, Vec<_>) = all.into_iter().filter_map(with_unwritten).unzip();
    let (spec, config) = (&call.kernel.spec, call.config());
    let holes = call.holes.host_ranges();
    // SAFETY: the caller vouches for the buffers, apart from their holes.
    unsafe { spec.run_launch_on_host(config, &args, call.extras(), &addresses, &sets, &holes) }
        .map_err(|error| report(&error, call))?;
    for (span, set) in spans.iter().zip(&sets) {
        span.add_written(&set.ranges());
    }
    Ok(())
}

/// `None` for a span that is all written, which needs no tracking.
fn with_unwritten(span: Buffer) -> Option<(Buffer, UnwrittenBytes)> {
    let unwritten = Some(span.unwritten()).filter(|parts| !parts.is_empty())?;
    let mut set = UnwrittenBytes::new(span.start(), span.bytes.len());
    unwritten.into_iter().for_each(|part| set.insert(part));
    Some((span, set))
}

fn report(error: &Error, call: &Call<'_>) -> Finding {
    let Some(access) = error.detail::<BadAccess>() else {
        return Finding::new(FindingKind::KernelFailed, error);
    };
    let kind = match access.kind {
        BadAccessKind::OutOfBounds => FindingKind::OutOfBounds,
        BadAccessKind::ReadOnly => FindingKind::ReadOnly,
        BadAccessKind::NeverWritten => FindingKind::NeverWritten,
        _ => FindingKind::KernelFailed,
    };
    match call.buffers[access.param] {
        Some(buffer @ Buffer { memory, bytes, block, .. }) => {
            let at = |offset| bytes.start.saturating_add(offset);
            let touched = at(access.bytes.start)..at(access.bytes.end);
            let hole = (access.kind == BadAccessKind::OffLimits).then_some(buffer);
            let hole = hole.and_then(|buffer| call.holes.explain(buffer, &touched));
            hole.unwrap_or_else(|| Finding::new(kind, memory.name_bytes(&touched, block)))
                .line(error)
        }
        None => Finding::new(kind, "an empty buffer").line(error),
    }
}
