// Sharing a batch's rows between blocks, and dividing rows in two.
//
// Each slice of rows has an `order` with two halves, and a node's rows are one span of it. Nodes of even depth are
// in the first half and the others in the second, so a partition reads from one and writes to the same span of
// the other.

INLINE i64 half_of(i32 depth, i64 n_rows) { return (depth & 1) * n_rows; }

// Run by one warp. Node `ids[k * stride]` gets the blocks from `firsts[k]` to `firsts[k + 1]`: about
// `n_blocks` in all and at most `n_blocks + n`, in proportion to its rows. Only the device knows their number.
INLINE void share_out(const i32* ids, i32 stride, i32 n, const Span* spans, i32 fewest_rows, i32 n_blocks,
                      i32* firsts) {
  auto rows_of = [&](i32 k) { return k < n ? i64(spans[ids[k * stride]].stop - spans[ids[k * stride]].start) : 0; };
  i64 total = 0;
  for (i32 k = lane(); k < n; k += 32) total += rows_of(k);
  const i64 grain = greater<i64>(fewest_rows, (warp_sum(total) + n_blocks - 1) / n_blocks);
  i32 taken = 0;
  for (i32 start = 0; start <= n; start += 32) {
    const i32 k = start + lane(), parts = (rows_of(k) + grain - 1) / grain, before = warp_prefix(parts);
    if (k <= n) firsts[k] = taken + before;
    taken += warp_sum(parts);
  }
}

struct Share {
  i32 k;  // which of the batch's nodes
  i64 start, stop;
};

// This block's rows, given that `blockIdx.x < firsts[n]`.
INLINE Share find_share(const i32* ids, i32 stride, i32 n, const Span* spans, const i32* firsts) {
  const i32 block = blockIdx.x;
  i32 k = 0;
  for (i32 end = n; end - k > 1;) {
    const i32 middle = (k + end) / 2;
    if (firsts[middle] <= block) k = middle;
    else end = middle;
  }
  const Span span = spans[ids[k * stride]];
  const i64 size = span.stop - span.start, part = block - firsts[k], parts = firsts[k + 1] - firsts[k];
  return {k, span.start + size * part / parts, span.start + size * (part + 1) / parts};
}

// Run by a whole block. Of the rows `row_at(start)` to `row_at(stop - 1)`, append those that pass the test at
// `into[*front]`, and put the others before `into[*back]`. Both cursors move, by one atomic for each tile.
// Sums of integers ignore order, so the blocks need not agree on one. A thread has `RUN` rows of a tile.
template <i32 RUN, class Row, class Test>
INLINE void scatter(i64 start, i64 stop, Row row_at, Test passes, u32* into, u32* front, u32* back) {
  __shared__ u32 counts[2], places[2];
  for (i64 tile = start; tile < stop; tile += RUN * blockDim.x) {
    if (threadIdx.x < 2) counts[threadIdx.x] = 0;
    __syncthreads();  // counts are zero

    const i64 first = tile + (threadIdx.x - lane()) * RUN;
    const i32 n_own = lesser<i64>(greater<i64>(stop - first, 0), 32 * RUN);
    u32 rows[RUN], marks[RUN], n_passed = 0;
#pragma unroll
    for (i32 k = 0; k < RUN; k++) rows[k] = 32 * k + lane() < n_own ? row_at(first + 32 * k + lane()) : 0;
#pragma unroll
    for (i32 k = 0; k < RUN; k++) marks[k] = 32 * k + lane() < n_own && passes(rows[k]);
#pragma unroll
    for (i32 k = 0; k < RUN; k++) {
      marks[k] = __ballot_sync(WHOLE_WARP, marks[k]);
      n_passed += __popc(marks[k]);
    }
    const u32 offset = lane() < 2 ? atomicAdd(&counts[lane()], lane() ? n_own - n_passed : n_passed) : 0;
    __syncthreads();  // counts are complete

    if (threadIdx.x == 0) places[0] = atomicAdd(front, counts[0]);
    if (threadIdx.x == 1) places[1] = atomicSub(back, counts[1]) - counts[1];
    __syncthreads();  // places are known

    u32 left = places[0] + __shfl_sync(WHOLE_WARP, offset, 0), right = places[1] + __shfl_sync(WHOLE_WARP, offset, 1);
#pragma unroll
    for (i32 k = 0; k < RUN; k++) {
      const u32 before = __popc(marks[k] & ((1u << lane()) - 1));
      if (32 * k + lane() < n_own) into[marks[k] >> lane() & 1 ? left + before : right + lane() - before] = rows[k];
      left += __popc(marks[k]);
      right += 32 - __popc(marks[k]);
    }
  }
}
