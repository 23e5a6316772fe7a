// Accesses out of bounds, misaligned, to read-only memory and to freed memory.
#include "common.h"

KERNEL no_guard_on_the_last_block(int* out, const int* x, int n) {
  int i = global_id();
#if !BUG
  if (i >= n) return;
#endif
  out[i] = 2 * x[i];  // finding: no_guard_on_the_last_block
}

KERNEL loop_runs_one_past_the_end(int* out, int n) {
#if BUG
  for (int i = threadIdx.x; i <= n; i += blockDim.x)
#else
  for (int i = threadIdx.x; i < n; i += blockDim.x)
#endif
    out[i] = i;  // finding: loop_runs_one_past_the_end
}

KERNEL stencil_reads_before_the_start(int* out, const int* x) {
  int i = global_id();
#if BUG
  int left = i - 1;
#else
  int left = max(i - 1, 0);
#endif
  out[i] = x[i] - x[left];  // finding: stencil_reads_before_the_start
}

KERNEL transpose_with_the_wrong_pitch(int* out, const int* x, int rows, int columns) {
  int row = threadIdx.y, column = threadIdx.x;
#if BUG
  int pitch = columns;
#else
  int pitch = rows;
#endif
  out[column * pitch + row] = x[row * columns + column];  // finding: transpose_with_the_wrong_pitch
}

// The keys lie right after the queries, so the stray read lands in another argument.
KERNEL rotation_reads_the_next_argument(int* out, const int* queries, const int* keys, int n) {
  int i = threadIdx.x;
#if BUG
  int partner = i + n / 2;
#else
  int partner = (i + n / 2) % n;
#endif
  out[i] = queries[partner] + keys[i];  // finding: rotation_reads_the_next_argument
}

KERNEL vector_load_covers_the_tail(int* out, const int* x, int n) {
  int first = 4 * threadIdx.x, sum = 0;
#if BUG
  bool is_whole = first < n;
#else
  bool is_whole = first + 4 <= n;
#endif
  if (is_whole) {
    int4 v = reinterpret_cast<const int4*>(x)[threadIdx.x];  // finding: vector_load_covers_the_tail
    sum = v.x + v.y + v.z + v.w;
  } else {
    for (int i = first; i < n; i++) sum += x[i];
  }
  out[threadIdx.x] = sum;
}

KERNEL reversal_through_a_struct(int* out, Span span) {
#if BUG
  int from = span.len - threadIdx.x;
#else
  int from = span.len - 1 - threadIdx.x;
#endif
  out[threadIdx.x] = span.data[from];  // finding: reversal_through_a_struct
}

KERNEL short_row_of_a_table(int* out, const int* const* rows, int first_len, int second_len) {
#if BUG
  int len = first_len;
#else
  int len = threadIdx.x ? second_len : first_len;
#endif
  out[threadIdx.x] = rows[threadIdx.x][len - 1];  // finding: short_row_of_a_table
}

KERNEL null_entry_of_a_table(int* out, const int* const* biases) {
  const int* bias = biases[threadIdx.x];
  out[threadIdx.x] = 0;
#if !BUG
  if (bias)
#endif
    out[threadIdx.x] = bias[3];  // finding: null_entry_of_a_table
}

KERNEL token_outside_the_vocabulary(int* out, const int* tokens, const int* embedding, int words) {
  int token = tokens[threadIdx.x];
#if !BUG
  if (token >= words) token = 0;
#endif
  out[threadIdx.x] = __ldg(embedding + token);  // finding: token_outside_the_vocabulary
}

KERNEL largest_value_has_no_bin(int* bins, const int* x, int largest) {
#if BUG
  int bin = x[threadIdx.x] * 4 / largest;
#else
  int bin = x[threadIdx.x] * 4 / (largest + 1);
#endif
  atomicAdd(&bins[bin], 1);  // finding: largest_value_has_no_bin
}

KERNEL offset_wraps_in_a_narrow_type(int* out, const int* x) {
#if BUG
  signed char offset = threadIdx.x * 8;
#else
  int offset = threadIdx.x * 8;
#endif
  out[threadIdx.x] = x[offset];  // finding: offset_wraps_in_a_narrow_type
}

__constant__ int weights[3] = {1, 2, 1};

KERNEL filter_longer_than_its_constants(int* out, int radius) {
#if BUG
  int taps = 2 * (radius + 1);
#else
  int taps = 2 * radius + 1;
#endif
  out[threadIdx.x] = weights[threadIdx.x % taps];  // finding: filter_longer_than_its_constants
}

KERNEL tile_has_no_room_for_its_halo(int* out, const int* x) {
#if BUG
  __shared__ int tile[32];
#else
  __shared__ int tile[32 + 2];
#endif
  for (int i = threadIdx.x; i < blockDim.x + 2; i += blockDim.x)
    tile[i] = x[i];  // finding: tile_has_no_room_for_its_halo
  __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x] + tile[threadIdx.x + 2];
}

// The sums have a slot for each warp, and the stray write lands in the next shared array.
KERNEL warp_slots_indexed_by_lane(int* out) {
  __shared__ int sums[2], counts[32];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  if (warp == 0) counts[lane] = lane;
#if BUG
  int slot = lane;
#else
  int slot = warp;
#endif
  if (lane == 5) sums[slot] = warp + 1;  // finding: warp_slots_indexed_by_lane
  __syncthreads();
  out[threadIdx.x] = sums[warp] + counts[lane];
}

KERNEL dynamic_shared_split_in_bytes(int* out, const int* x) {
  extern __shared__ int keys[];
#if BUG
  int* values = keys + blockDim.x * sizeof(int);
#else
  int* values = keys + blockDim.x;
#endif
  keys[threadIdx.x] = x[threadIdx.x];
  values[threadIdx.x] = 100;  // finding: dynamic_shared_split_in_bytes
  __syncthreads();
  out[threadIdx.x] = keys[31 - threadIdx.x] + values[0];
}

KERNEL local_array_shorter_than_the_row(int* out, const int* x, int width) {
#if BUG
  int row[8];
#else
  int row[64];
#endif
  for (int i = 0; i < width; i++) row[i] = x[i];  // finding: local_array_shorter_than_the_row
  out[threadIdx.x] = row[threadIdx.x];
}

KERNEL local_array_read_one_past_its_end(int* out, const int* x, int n) {
  int window[4];
  for (int i = 0; i < 4; i++) window[i] = x[i];
#if BUG
  int last = n;
#else
  int last = n - 1;
#endif
  out[threadIdx.x] = window[last];  // finding: local_array_read_one_past_its_end
}

// The view starts one element into its allocation.
KERNEL vector_load_from_an_odd_view(int* out, const int* x) {
  const int* mine = x + 4 * threadIdx.x;
#if BUG
  int4 v = *reinterpret_cast<const int4*>(mine);  // finding: vector_load_from_an_odd_view
#else
  int4 v = make_int4(mine[0], mine[1], mine[2], mine[3]);
#endif
  out[threadIdx.x] = v.x + v.y + v.z + v.w;
}

KERNEL wide_values_after_an_odd_count(int* out, int flags) {
  extern __shared__ __align__(8) int arena[];
#if !BUG
  flags += flags % 2;
#endif
  long long* totals = reinterpret_cast<long long*>(arena + flags);
  totals[threadIdx.x] = threadIdx.x;  // finding: wide_values_after_an_odd_count
  __syncthreads();
  out[threadIdx.x] = totals[31 - threadIdx.x];
}

// Each block of quantised weights has a scale of two bytes, and then four weights.
KERNEL word_read_from_packed_blocks(int* out, const unsigned char* blocks) {
  const unsigned char* packed = blocks + 6 * threadIdx.x + 2;
#if BUG
  int word = *reinterpret_cast<const int*>(packed);  // finding: word_read_from_packed_blocks
#else
  int word;
  memcpy(&word, packed, 4);
#endif
  out[threadIdx.x] = word;
}

KERNEL wide_atomic_on_an_odd_word(int* counters) {
#if BUG
  auto* total = reinterpret_cast<unsigned long long*>(counters + 1);
#else
  auto* total = reinterpret_cast<unsigned long long*>(counters + 2);
#endif
  atomicAdd(total, 1ull);  // finding: wide_atomic_on_an_odd_word
}

KERNEL input_used_as_scratch(int* out, int* x) {
#if BUG
  int* scratch = x;
#else
  int* scratch = out;
#endif
  scratch[threadIdx.x] = x[threadIdx.x] + 1;  // finding: input_used_as_scratch
  out[threadIdx.x] = 2 * scratch[threadIdx.x];
}

KERNEL copy_runs_backwards_into_a_table(int* out, int* const* sources) {
  int *from = sources[blockIdx.x], *to = out + blockIdx.x * blockDim.x;
#if BUG
  from[threadIdx.x] = to[threadIdx.x];  // finding: copy_runs_backwards_into_a_table
#else
  to[threadIdx.x] = from[threadIdx.x];
#endif
}

KERNEL atomic_through_a_cast_away_const(int* out, Span span) {
#if BUG
  int* largest = const_cast<int*>(span.data);
#else
  int* largest = out;
#endif
  atomicMax(largest, span.len);  // finding: atomic_through_a_cast_away_const
}

// The host filled `pages` itself, and has since dropped the second page.
KERNEL evicted_page_is_read(int* out, const int* const* pages, int live) {
  int sum = 0;
#if BUG
  live++;
#endif
  for (int page = 0; page < live; page++)
    sum += pages[page][threadIdx.x];  // finding: evicted_page_is_read
  out[threadIdx.x] = sum;
}

// As above, and the second page's memory has gone back to the device.
KERNEL freed_page_is_written(int* out, int* const* pages) {
#if BUG
  int* page = pages[1];
#else
  int* page = pages[0];
#endif
  page[threadIdx.x] = 7;  // finding: freed_page_is_written
  out[threadIdx.x] = pages[0][threadIdx.x];
}
