//! What a failed backend call leaves behind.

mod copy_jobs;
mod jobs;
mod kernel_jobs;
mod queued_work;
mod scene;
mod sharing_jobs;
mod trial;

use super::Case;
use super::support::KERNELS;
use gangway_core::Capability;
use trial::fail_each_call;

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("copies_and_fills", "Whichever backend call fails, a copy, fill or small transfer happens once or returns an error and changes nothing, and a retry is right.", |fx| fail_each_call(fx, jobs::copies_and_fills)),
    Case::new("row_copies", "A block copy or a pitched copy that fails has copied nothing, unless it takes several commands, and a retry is right.", |fx| fail_each_call(fx, copy_jobs::row_copies)),
    Case::new("block_slots", "A block slot that fails to be set keeps its old lists, and a replay whose list cannot be sent runs nothing.", |fx| fail_each_call(fx, copy_jobs::block_slots)),
    Case::new("stream_calls", "A stream with a priority, a query or a timed event that fails leaves nothing behind.", |fx| fail_each_call(fx, copy_jobs::stream_calls)),
    Case::new("launches", "Whichever backend call fails, a launch happens once or returns an error and changes nothing.", |fx| fail_each_call(fx, jobs::launches)).needs(KERNELS),
    Case::new("tables", "A launch or a replay whose table cannot be filled runs nothing, and a retry has the right pointers.", |fx| fail_each_call(fx, kernel_jobs::tables)).needs(&[Capability::IndirectBuffers, Capability::Kernels]),
    Case::new("resizing", "A grid slot that fails to be set keeps its old value.", |fx| fail_each_call(fx, kernel_jobs::resizing)).needs(KERNELS),
    Case::new("modules", "A module or a kernel of one that fails to load leaves nothing loaded.", |fx| fail_each_call(fx, kernel_jobs::modules)).needs(&[Capability::Modules]),
    Case::new("module_variables", "A module whose variables cannot be found leaves nothing loaded.", |fx| fail_each_call(fx, kernel_jobs::module_variables)).needs(&[Capability::Modules]),
    Case::new("loans_and_guards", "A loan, guard or wait that fails leaves nothing locked or lent.", |fx| fail_each_call(fx, jobs::loans_and_guards)),
    Case::new("replacements_and_replays", "A failed replacement keeps the old bindings. A failed replay has run nothing, or, if it is emulated, only some of its nodes, and its error then says so.", |fx| fail_each_call(fx, jobs::replacements_and_replays)),
    Case::new("copied_inputs", "A failed replacement or replay changes nothing where the runtime copies an input in place of patching its readers.", |fx| fail_each_call(fx, jobs::copied_inputs)).needs(&[Capability::NativeGraphs]),
    Case::new("foreign_work", "Foreign work whose capture or replacement fails keeps the old bindings.", |fx| fail_each_call(fx, jobs::foreign_work)),
    Case::new("captures", "A capture that fails runs nothing, and leaves the other graphs of its pool their scratch.", |fx| fail_each_call(fx, jobs::captures)),
    Case::new("graphed_calls", "A failed call of a graphed function leaves earlier results alone, and a retry is right.", |fx| fail_each_call(fx, jobs::graphed_calls)),
    Case::new("staged_transfers", "A large upload or a refresh that fails leaves old and new bytes in its target and changes nothing else, and a retry completes it.", |fx| fail_each_call(fx, jobs::staged_transfers)),
    Case::new("growing_and_sleeping", "Whichever backend call fails, a commit, a decommit, joining a group, a sleep or a wake happens whole or changes nothing, and a retry is right.", |fx| fail_each_call(fx, jobs::growing_and_sleeping)),
    Case::new("sharing", "Whichever backend call fails, making, exporting or importing a shareable tensor leaves nothing behind, and a retry is right.", |fx| fail_each_call(fx, sharing_jobs::sharing)).needs(&[Capability::ShareableMemory]),
    Case::new("queued_copies_succeed", "A copy, fill or replay that was queued returns success, even if no event can be recorded behind it.", queued_work::queued_copies_succeed),
    Case::new("queued_launches_succeed", "A launch that was queued returns success, even if no event can be recorded behind it.", queued_work::queued_launches_succeed).needs(KERNELS),
    Case::new("failed_write_is_no_write", "A tensor that a capture made is still unwritten after a write or a replay that failed.", queued_work::failed_write_is_no_write),
];
