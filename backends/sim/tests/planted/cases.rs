//! The table of cases. Each is named after its kernel, and its first argument is its result.

use crate::Case;
use crate::arguments::Argument::*;
use gangway::sim::FindingKind::*;
use gangway::{ByteSize, LaunchConfig};

const WARP: LaunchConfig = grid(1, 32);
const TWO_WARPS: LaunchConfig = grid(1, 64);

const fn grid(blocks: u32, threads: u32) -> LaunchConfig {
    LaunchConfig::linear(blocks, threads)
}

const fn shared(config: LaunchConfig, bytes: usize) -> LaunchConfig {
    config.with_shared(ByteSize::new(bytes))
}

/// A source's name and text, and its cases.
pub(crate) type File = (&'static str, &'static str, Vec<Case>);

/// Each row is a kernel, its finding, its launch, its arguments, and element `i` of a right result.
macro_rules! table {
    ($name:literal: $(
        $kernel:ident, $kind:expr, $config:expr, $arguments:expr, $right:expr
        $(, $change:ident($($value:expr)?))?;
    )*) => {
        ($name, include_str!($name), vec![$(
            Case::new(stringify!($kernel), $kind.into(), $config, &$arguments, $right)
                $(.$change($($value)?))?
        ),*])
    };
}

pub(crate) fn all() -> [File; 6] {
    [addresses(), unwritten(), races(), control(), idioms(), library()]
}

fn addresses() -> File {
    table! { "addresses.cu":
        no_guard_on_the_last_block, OutOfBounds, grid(2, 64), [Empty(100), Input(100), Int(100)],
            |i| 2 * i;
        loop_runs_one_past_the_end, OutOfBounds, WARP, [Empty(70), Int(70)], |i| i;
        stencil_reads_before_the_start, OutOfBounds, WARP, [Empty(32), Input(32)], |i| i.min(1);
        transpose_with_the_wrong_pitch, OutOfBounds, LaunchConfig::new([1; 3], [8, 4, 1]),
            [Empty(32), Input(32), Int(4), Int(8)], |i| i % 4 * 8 + i / 4;
        rotation_reads_the_next_argument, OutOfBounds, WARP, [Empty(32), Neighbours(32), Int(32)],
            |i| (i + 16) % 32 + 32 + i;
        vector_load_covers_the_tail, OutOfBounds, grid(1, 8), [Empty(8), Input(30), Int(30)],
            |i| (4 * i..30).take(4).sum();
        reversal_through_a_struct, OutOfBounds, WARP, [Empty(32), Span(32)], |i| 31 - i;
        short_row_of_a_table, OutOfBounds, grid(1, 2), [Empty(2), Table(9, 5), Int(9), Int(5)],
            |i| 8 - 4 * i;
        null_entry_of_a_table, OutOfBounds, grid(1, 2), [Empty(2), Table(4, 0)], |i| 3 - 3 * i;
        token_outside_the_vocabulary, OutOfBounds, WARP, [Empty(32), Input(32), Input(30), Int(30)],
            |i| if i < 30 { i } else { 0 };
        largest_value_has_no_bin, OutOfBounds, WARP, [Zeros(4), Input(32), Int(31)], |_| 8;
        offset_wraps_in_a_narrow_type, OutOfBounds, WARP, [Empty(32), Input(256)], |i| 8 * i;
        filter_longer_than_its_constants, OutOfBounds, WARP, [Empty(32), Int(1)],
            |i| 1 + i % 3 % 2;
        tile_has_no_room_for_its_halo, OutOfBounds, WARP, [Empty(32), Input(34)], |i| 2 * i + 2;
        warp_slots_indexed_by_lane, OutOfBounds, TWO_WARPS, [Empty(64)], |i| i / 32 + 1 + i % 32;
        dynamic_shared_split_in_bytes, OutOfBounds, shared(WARP, 256), [Empty(32), Input(32)],
            |i| 131 - i;
        local_array_shorter_than_the_row, OutOfBounds, WARP, [Empty(32), Input(64), Int(64)], |i| i;
        local_array_read_one_past_its_end, OutOfBounds, WARP, [Empty(32), Input(4), Int(4)], |_| 3,
            missed_unoptimized();

        vector_load_from_an_odd_view, Misaligned, grid(1, 8), [Empty(8), Shifted(32)],
            |i| 16 * i + 10;
        wide_values_after_an_odd_count, Misaligned, shared(WARP, 272), [Empty(32), Int(3)],
            |i| 31 - i;
        word_read_from_packed_blocks, Misaligned, grid(1, 2), [Empty(2), Input(3)],
            |i| [1 << 16, 2][i as usize];
        wide_atomic_on_an_odd_word, Misaligned, WARP, [Zeros(4)], |i| if i == 2 { 32 } else { 0 };

        input_used_as_scratch, ReadOnly, WARP, [Empty(32), Input(32)], |i| 2 * i + 2;
        copy_runs_backwards_into_a_table, ReadOnly, grid(2, 8), [Zeros(16), Table(8, 8)], |i| i % 8;
        atomic_through_a_cast_away_const, ReadOnly, WARP, [Zeros(1), Span(6)], |_| 6;

        evicted_page_is_read, UseAfterFree, WARP, [Empty(32), PagesOneDropped, Int(1)], |i| i;
        freed_page_is_written, UseAfterFree, WARP, [Empty(32), PagesOneFreed], |_| 7;
    }
}

fn unwritten() -> File {
    table! { "unwritten.cu":
        sum_into_an_output_never_zeroed, NeverWritten, grid(1, 8), [Empty(8), Input(32), Int(4)],
            |i| 16 * i + 6;
        atomic_on_a_counter_never_zeroed, NeverWritten, WARP, [Empty(1)], |_| 32;
        cache_read_past_its_position, NeverWritten, WARP,
            [Empty(32), HalfWritten(16), Int(8), Int(16)], |_| 7;
        index_from_an_unfilled_list, NeverWritten, WARP,
            [Empty(32), HalfWritten(32), Input(32), Int(16)], |i| i % 16;
        grid_too_small, NeverWritten, grid(4, 32), [Empty(100), Int(100)], |i| 3 * i,
            wrongly_launched(grid(3, 32));
        reduction_over_an_unfilled_tail, NeverWritten, TWO_WARPS, [Empty(1), Input(50), Int(50)],
            |_| 1225;
        shared_bins_partly_zeroed, NeverWritten, WARP, [Empty(32), Input(32)], |_| 1;
        only_the_first_block_sets_its_shared_scale, NeverWritten, shared(grid(2, 32), 4),
            [Empty(64), Input(4)], |i| 3 * i;
        slots_of_absent_warps_are_summed, NeverWritten, TWO_WARPS, [Empty(64)], |_| 20;
        accumulator_with_no_first_value, NeverWritten, WARP, [Empty(32), Input(5), Int(5)], |_| 10,
            deleted_by_the_optimizer();
        flag_set_on_one_path, NeverWritten, WARP, [Empty(32), Input(32)], |i| i / 16,
            deleted_by_the_optimizer();
        field_left_unset, NeverWritten, WARP, [Empty(32)], |i| 5 + 2 * i,
            deleted_by_the_optimizer();
        local_array_partly_filled, NeverWritten, grid(1, 16), [Empty(16), Input(10), Int(10)],
            |i| if i < 10 { 2 * i } else { 0 };
        local_counts_never_zeroed, NeverWritten, grid(1, 4), [Empty(4), Input(12), Int(12)], |_| 3;
    }
}

fn races() -> File {
    table! { "races.cu":
        no_barrier_after_filling_a_tile, Race, TWO_WARPS, [Empty(64), Input(64)], |i| 63 - i;
        no_barrier_before_refilling_a_tile, Race, TWO_WARPS, [Empty(64), Input(128), Int(2)],
            |i| 190 - 2 * i;
        scan_in_place, Race, TWO_WARPS, [Empty(64)], |i| i + 1;
        warp_assumed_to_run_in_step, Race, WARP, [Empty(1), Input(32)], |_| 496;
        volatile_in_place_of_syncwarp, Race, WARP, [Empty(32), Input(32)], |i| i ^ 1, pedantic();
        syncwarp_between_warps, Race, TWO_WARPS, [Empty(64), Input(4)], |i| 3 * i;
        syncwarp_of_half_the_lanes, Race, WARP, [Empty(32)], |i| i ^ 16;
        shared_counter_with_no_atomic, Race, WARP, [Empty(32)], |_| 32;
        total_read_before_all_have_added, Race, TWO_WARPS, [Empty(1)], |_| 64;
        lanes_scatter_to_one_element, Race, WARP, [Zeros(16), Input(32)], |i| 2 * i + 1;
        shift_in_place_within_a_warp, Race, WARP, [InPlace(32)], |i| (i + 1) % 32;
        warps_pass_values_through_global_memory, Race, TWO_WARPS, [Empty(64), Zeros(64)],
            |i| (i ^ 32) + 1;
        neighbouring_bits_of_one_word, Race, grid(1, 96), [Zeros(1)], |_| 7;
        blocks_add_with_no_atomic, Race, grid(4, 32), [Zeros(1)], |_| 10;
        blocks_write_overlapping_tiles, Race, grid(3, 32), [Empty(96)], |i| i / 32;
        block_barrier_in_place_of_a_grid_barrier, Race, grid(2, 32).cooperative(), [InPlace(64)],
            |i| (i + 32) % 64;
        last_block_with_no_fence, Race, grid(4, 32), [Empty(1), Empty(4), Zeros(1)], |_| 10;
        message_behind_a_fence_for_one_block, Race, grid(2, 32), [Empty(1), Empty(1), Zeros(1)],
            |_| 42;
        atomic_for_one_block_used_by_many, Race, grid(3, 32), [Zeros(1)], |_| 96;
        lock_released_too_early, Race, grid(4, 32), [Zeros(1), Zeros(1)], |_| 10;
    }
}

fn control() -> File {
    table! { "control.cu":
        barrier_inside_a_guard, Divergence, TWO_WARPS, [Empty(64), Int(40)], |i| i;
        work_and_barrier_inside_a_guard, Divergence, TWO_WARPS, [Empty(64), Int(32)],
            |i| if i < 32 { 31 - i } else { 0 };
        barrier_in_each_branch, Divergence, WARP, [Empty(32), Input(32)],
            |i| if i % 2 == 0 { i + 1 } else { 0 };
        barrier_in_a_loop_of_uneven_length, Divergence, TWO_WARPS, [Empty(64), Input(80), Int(80)],
            |i| (i..80).step_by(64).sum();
        full_mask_inside_a_branch, Divergence, WARP, [Empty(32), Int(20)],
            |i| if i < 20 { 3 } else { i };
        mask_leaves_out_its_caller, Divergence, WARP, [Empty(32)], |_| 8;
        leader_alone_reaches_syncwarp, Divergence, WARP, [Empty(32)], |_| 9;

        trap_on_an_unhandled_mode, KernelFailed, WARP, [Empty(32), Input(32)], |i| 10 + i % 3;
        assert_on_a_rounded_down_count, KernelFailed, WARP, [Empty(32), Int(20)], |_| 3;

        bisection_that_stops_narrowing, NeverEnds, grid(1, 8), [Empty(8), Input(8), Int(8)], |i| i;
        lock_never_released, NeverEnds, grid(2, 32), [Zeros(1), Zeros(1)], |_| 2;
        unsigned_countdown, NeverEnds, WARP, [Empty(32), Int(4)], |_| 10;
    }
}

fn idioms() -> File {
    table! { "idioms.cu":
        threads_store_the_same_value, None, grid(2, 64), [Empty(1), Input(128)], |_| 1;
        last_block_sums, None, grid(4, 64), [Zeros(1), Empty(4), Zeros(1)], |_| 10;
        last_block_sums_between_fences, None, grid(3, 64), [Empty(64), Empty(192), Zeros(1)], |_| 3;
        spin_lock, None, grid(2, 64), [Zeros(1), Zeros(1)], |_| 8;
        polling_a_volatile_flag, None, grid(2, 32), [Empty(1), Empty(1), Zeros(1)], |_| 42;
        copying_padding, None, WARP, [Empty(32), Empty(64)], |i| 32 - (i ^ 1);
        loading_an_unwritten_value_to_discard_it, None, WARP, [Empty(32), Int(16)], |i| i / 16 * 5;
        neighbouring_bytes_of_one_word, None, grid(4, 33), [Empty(33)], |_| 0x0101_0101;
        returning_before_a_barrier, None, TWO_WARPS, [Empty(40), Int(40)], |i| 39 - i;
        storing_and_returning_before_a_barrier, None, TWO_WARPS, [Empty(64), Int(40)],
            |i| (39 - i).max(0);
        one_inlined_store_before_a_return_and_after_a_barrier, None, TWO_WARPS,
            [Empty(64), Int(40)], |i| (39 - i).max(0);
        returning_from_a_loop_of_barriers, None, TWO_WARPS, [Empty(64), Int(4)], |i| i / 16;
        returning_from_an_unrolled_loop_of_barriers, None, TWO_WARPS, [Empty(64)], |i| i / 16;
        one_helper_before_a_return_and_after_a_barrier, None, TWO_WARPS, [Zeros(2), Int(40)],
            |i| 24 + 16 * i;
        pointer_that_leaves_its_view_and_returns, None, WARP, [Empty(32), Input(32), Int(1000)],
            |i| i;
        compare_and_swap_loop, None, grid(2, 8), [Zeros(1)], |_| 15;
        groups_reduce_and_sync, None, grid(2, 32).cooperative(), [Empty(64), Empty(4)],
            |i| 120 + 256 * (3 - i / 16);
    }
}

fn library() -> File {
    table! { "library.cu":
        math_functions, None, grid(1, 1), [Empty(1), Int(1)], |_| 1;
        integer_and_rounding_functions, None, grid(1, 1), [Empty(1), Int(1)], |_| 1;
        warp_functions, None, WARP, [Empty(32), Input(8)], |i| i;
    }
}
