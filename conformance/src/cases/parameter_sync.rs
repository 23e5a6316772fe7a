//! Parameter sync, and loading, refreshing and saving checkpoints. No case needs a kernel.

mod failures;
mod iterating;
mod loading;
mod model;
mod plans;
mod random_plans;
mod ranks;
mod readers;
mod reference;
mod refresh;
mod saving;
mod selections;
mod shareable;
mod sharing;
mod staging;
mod waits;

pub(super) use model::checkpoint_of_ints;

use super::Case;
use gangway_core::Capability::{AdoptedMemory, AdoptedStreams, ShareableMemory};

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("main_block_inputs_move", "The main-block selection moves the persistable inputs of its operations in topological order, `feed` and `fetch` aside, and leaves the rest on the host.", selections::main_block_inputs_move),
    Case::new("whole_scope_moves", "The whole-scope selection moves every local tensor, from any place or a file, with its name, shape, type and bytes.", selections::whole_scope_moves),
    Case::new("all_blocks_reach_parents", "The all-blocks selection moves every persistable variable of every block, in whichever scope holds it.", selections::all_blocks_reach_parents),
    Case::new("each_parameter_is_copied_once", "A parameter is copied once however often it is read, one on the target stays, one on another device moves, and a non-tensor is skipped.", selections::each_parameter_is_copied_once),
    Case::new("repetitive_parameters_stay_off", "Repetitive parameters are never uploaded, and leave the scope unless they are to be kept or shapes are dynamic.", selections::repetitive_parameters_stay_off),
    Case::new("keep_on_host_follows_the_backend", "Keep-on-host skips the upload, and is an error on a backend that does not claim `host_parameters`.", selections::keep_on_host_follows_the_backend),
    Case::new("missing_parameter_is_named", "A parameter that the scope lacks is an error that names it, and nothing moves.", selections::missing_parameter_is_named),
    Case::new("nothing_to_move_succeeds", "A program with no parameters, or a host target, succeeds and moves nothing.", selections::nothing_to_move_succeeds),
    Case::new("report_is_exact", "The report lists what was moved, skipped and erased, with bytes and time.", selections::report_is_exact),
    Case::new("map_syncs_in_one_call", "A plain map of tensors is synced with no program.", selections::map_syncs_in_one_call),
    Case::new("host_storage_is_released", "After a sync the parameters' host storage and all staging memory are released.", sharing::host_storage_is_released),
    Case::new("shared_storage_stays_shared", "Tied weights and views share storage on the device as they did on the host, and are copied once.", sharing::shared_storage_stays_shared),
    Case::new("tied_names_load_once", "Two tied names, of which one is stored, get one allocation and one upload, and either can be dropped first.", sharing::tied_names_load_once),
    Case::new("several_devices_read_once", "A load or a sync to several devices reads its source once.", sharing::several_devices_read_once),
    Case::new("tensors_outlive_their_load", "A loaded tensor keeps its bytes after its checkpoint, file and neighbours are gone and memory is reused.", sharing::tensors_outlive_their_load),
    Case::new("every_type_loads", "Every element type of the format loads, with its shape and bytes.", loading::every_type_loads),
    Case::new("unaligned_data_loads_aligned", "Data at odd offsets in a file arrives exact, in tensors that have the backend's alignment.", loading::unaligned_data_loads_aligned),
    Case::new("empty_and_scalar_tensors_load", "Shapes `[0]`, `[2, 0]` and `[]` load and sync, and so does a checkpoint with no tensors.", loading::empty_and_scalar_tensors_load),
    Case::new("any_name_loads_harmlessly", "Any Unicode name loads, and none puts a control character in a message or reaches a DOT dump.", loading::any_name_loads_harmlessly),
    Case::new("sharded_folder_loads", "A model's folder, or its index as Windows saves it, loads through symbolic links, and the index decides.", loading::sharded_folder_loads),
    Case::new("a_share_reads_only_its_bytes", "Selecting by pattern and by rows reads those bytes and no others.", loading::a_share_reads_only_its_bytes),
    Case::new("async_source_runs_on_the_callers_task", "An awaited load polls its source on the awaiting task.", loading::async_source_runs_on_the_callers_task),
    Case::new("reads_are_large_and_overlap", "Many small tensors are read in a few large pieces, which overlap each other and the uploads.", staging::reads_are_large_and_overlap),
    Case::new("host_memory_stays_in_budget", "A checkpoint ten times the staging budget loads within that budget.", staging::host_memory_stays_in_budget),
    Case::new("small_pinned_quota_suffices", "A load completes under a pinned quota far below its size, and with no pinned memory the error says so.", staging::small_pinned_quota_suffices),
    Case::new("many_threads_load_large_tensors", "Large tensors that several threads read together arrive exact: on two contexts at once, and one tensor at a time.", staging::many_threads_load_large_tensors),
    Case::new("work_is_linear_in_tensors", "Four times the tensors take at most four times the backend calls, and one allocation.", staging::work_is_linear_in_tensors),
    Case::new("every_backend_failure_changes_nothing", "A failure at any backend call of a sync leaves the scope as it was, and holds no memory.", failures::every_backend_failure_changes_nothing),
    Case::new("unusable_checkpoint_is_refused_first", "A missing, truncated or foreign shard, or a lying index, is refused by name before any upload.", failures::unusable_checkpoint_is_refused_first),
    Case::new("oversized_checkpoint_is_refused_first", "A checkpoint larger than the device is refused with both sizes, before any allocation.", failures::oversized_checkpoint_is_refused_first),
    Case::new("shrinking_file_is_an_error", "A file that shrinks before or during a load is an error that names it, and holds no memory.", failures::shrinking_file_is_an_error),
    Case::new("failing_source_holds_nothing", "A source that fails or panics fails the load, which holds no memory.", failures::failing_source_holds_nothing),
    Case::new("cancelled_load_holds_nothing", "Progress rises to the total, and a load that it cancels holds no memory.", failures::cancelled_load_holds_nothing),
    Case::new("dropped_future_holds_nothing", "Dropping an awaited load cancels it, and frees its memory.", failures::dropped_future_holds_nothing),
    Case::new("refresh_keeps_graphs_valid", "A refresh writes new weights at the same addresses, after queued work, and a captured graph then uses them.", refresh::refresh_keeps_graphs_valid),
    Case::new("refresh_ignores_a_graphed_capture", "A refresh succeeds while another thread's graphed function captures its weights.", waits::refresh_ignores_a_graphed_capture),
    Case::new("awaiting_task_is_not_blocked", "The task that a refresh needs for its reads is refused the weights, and other threads wait for them.", waits::awaiting_task_is_not_blocked),
    Case::new("callbacks_are_not_blocked", "A refresh's own source or progress callback is refused the weights.", waits::callbacks_are_not_blocked),
    Case::new("crossed_callbacks_end", "Of two refreshes whose callbacks read each other's weights, one is refused and both end.", waits::crossed_callbacks_end),
    Case::new("dropped_refresh_is_awaited", "Once a refresh's future is dropped, its task's thread waits for the weights and is not refused.", waits::dropped_refresh_is_awaited),
    Case::new("refresh_checks_before_writing", "A refresh with a wrong name, shape, type or place is refused before a byte is written.", refresh::refresh_checks_before_writing),
    Case::new("refresh_follows_ties_and_devices", "A refresh writes tied weights once, refuses to untie them, and reads once for several devices.", refresh::refresh_follows_ties_and_devices),
    Case::new("readers_let_a_refresh_in", "Threads that read a weight without pause do not keep its refresh out, and each read sees one whole version.", readers::readers_let_a_refresh_in),
    Case::new("failed_refresh_can_be_repeated", "A refresh that fails midway leaves old and new bytes in usable tensors, and a second one completes.", refresh::failed_refresh_can_be_repeated),
    Case::new("random_plans_match_a_reference", "Seeded random ranges, joins, transpositions, conversions and budgets load as a plain reference says, to every kind of target.", random_plans::random_plans_match_a_reference),
    Case::new("conversions_round_once", "A conversion rounds the stored value once, to nearest even, and saturates where the type has no infinity.", plans::conversions_round_once),
    Case::new("a_models_type_takes_no_second_copy", "A type for the whole model converts its wide floats alone, keeps ties, and takes only the converted size of device memory.", plans::a_models_type_takes_no_second_copy),
    Case::new("reads_follow_the_wanted_bytes", "A column shard skips long gaps and reads through short ones, and neighbouring parts of a stack are read together.", plans::reads_follow_the_wanted_bytes),
    Case::new("large_transpositions_read_once", "A transposed tensor that is larger than a slot is read once, in long pieces, and arrives exact.", plans::large_transpositions_read_once),
    Case::new("packed_types_are_cut_between_bytes", "Elements of less than a byte can be cut and joined between bytes, and nowhere else.", plans::packed_types_are_cut_between_bytes),
    Case::new("callers_tensors_are_filled_in_order", "A load into the caller's views follows queued work, writes no other bytes, and reports missing and unexpected names.", plans::callers_tensors_are_filled_in_order),
    Case::new("targets_are_checked_before_reading", "A target of a wrong shape or type, or one that is asleep, uncommitted, borrowed or read-only, is refused before a byte is read.", plans::targets_are_checked_before_reading),
    Case::new("adopted_memory_is_loaded", "A load into adopted memory follows its owner's queued work, and is refused if that is read-only.", plans::adopted_memory_is_loaded).needs(&[AdoptedStreams, AdoptedMemory]),
    Case::new("iterator_reads_ahead_within_budget", "An iterator gives tensors in file order, reads ahead as far as its budget and no further, and passes a tensor that is larger.", iterating::iterator_reads_ahead_within_budget),
    Case::new("iterator_passes_more_than_fits", "A model far larger than the device passes through it a tensor at a time, and a tensor that can never fit is refused first.", iterating::iterator_passes_more_than_fits),
    Case::new("iterator_leaves_pinned_memory", "Under any pinned cap that holds two slots, an iterator leaves its caller the memory to read each tensor.", iterating::iterator_leaves_pinned_memory),
    Case::new("ended_iterator_holds_nothing", "An iterator that fails, is cancelled or is dropped gives only whole tensors, and holds no memory afterwards.", iterating::ended_iterator_holds_nothing),
    Case::new("iterator_reports_backend_failures", "A failure at any backend call ends an iterator with an error or changes nothing, and leaks no tensor.", iterating::iterator_reports_backend_failures),
    Case::new("collectives_follow_queued_work", "The four collectives of an in-process group follow queued work, and give every rank its result, apart and in place.", ranks::collectives_follow_queued_work),
    Case::new("ranks_load_their_own_plans", "Ranks that share a load, each with seeded random ranges, joins, transpositions, conversions and targets of its own, get what a plain reference says.", ranks::ranks_load_their_own_plans),
    Case::new("failed_rank_is_named_by_all", "When one rank of a shared load runs out of memory, every rank names it and holds no memory, and the group still works.", ranks::failed_rank_is_named_by_all),
    Case::new("shareable_load_is_imported_whole", "A shareable load is one allocation, and its import has every name, type, shape, tie and view, and sees a refresh.", shareable::load_is_imported_whole).needs(&[ShareableMemory]),
    Case::new("ranks_export_their_loads", "Each rank of a shared load can have its tensors in a shareable allocation.", ranks::ranks_export_their_loads).needs(&[ShareableMemory]),
    Case::new("tensors_in_any_place_are_saved", "Tensors of every type, in any place and on several contexts, are saved after their queued work, in shards or one file.", saving::tensors_in_any_place_are_saved),
    Case::new("save_stays_in_budget", "A save passes through no more pinned memory than its budget, and keeps none.", saving::save_stays_in_budget),
    Case::new("failed_save_keeps_the_old_checkpoint", "A save that meets a sleeping tensor, uncommitted rows or a failure at any backend call leaves the old checkpoint whole, and no other file.", saving::failed_save_keeps_the_old_checkpoint),
];
