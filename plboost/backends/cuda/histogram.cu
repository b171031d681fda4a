// Building the histograms of dense features, which go by their lines in the column matrix. A slot holds `planes`
// int64 words for each bin: gradient, Hessian and perhaps count.
//
// A block takes some rows of one node and one group of features. A thread keeps to one feature, and the
// group's features lie side by side in shared memory, so 32 of them never meet in a bank, however skewed the
// bins. Only 32-bit integer atomics are native there. The rare sum that wraps around sends 2^32 to the slot.
//
// `ids` and `nodes` have two entries for each job: the built node, and the derived one or -1.
#include "spans.cuh"

// The row-major copy of each group, (rows, 1 << shift). The second dimension of the grid is the group.
KERNEL(256) transpose(const Bin* columns, i64 n_rows, const Group* groups, Bin* by_row) {
  const Group& group = groups[blockIdx.y];
  for (i64 i = thread_number(); i < n_rows << group.shift; i += thread_count()) {
    const i32 line = group.lines[i & ((1 << group.shift) - 1)];
    by_row[group.start * n_rows + i] = line < 0 ? 0 : columns[line * n_rows + (i >> group.shift)];
  }
}

KERNEL(32) plan_histograms(const i32* ids, i32 n_jobs, const Span* spans, i32 fewest_rows, i32 n_blocks,
                           i32* firsts) {
  share_out(ids, 2, n_jobs, spans, fewest_rows, n_blocks, firsts);
}

// The second dimension of the grid is the job.
KERNEL(256) clear(const Node* nodes, i64 slot_words, i64* histograms) {
  i64* built = histograms + nodes[2 * blockIdx.y].slot * slot_words;
  for (i64 i = thread_number(); i < slot_words; i += thread_count()) built[i] = 0;
}

// Call `add(bin, pair)` for this thread's rows. The loads of a run are all under way before the first is used.
template <class Add>
INLINE void for_rows(const u32* rows, u32 n, const Pair* pairs, const Bin* bins, i32 shift, Add add) {
  constexpr u32 RUN = 8;
  const u32 step = blockDim.x >> shift;
  u32 at = threadIdx.x >> shift;
  for (; u64(at) + (RUN - 1) * step < n; at += RUN * step) {
    u32 row[RUN], bin[RUN];
    Pair pair[RUN];
#pragma unroll
    for (u32 k = 0; k < RUN; k++) row[k] = rows[at + k * step];
#pragma unroll
    for (u32 k = 0; k < RUN; k++) {
      bin[k] = bins[u64(row[k]) << shift];
      pair[k] = pairs[row[k]];
    }
#pragma unroll
    for (u32 k = 0; k < RUN; k++) add(bin[k], pair[k]);
  }
  for (; at < n; at += step) add(bins[u64(rows[at]) << shift], pairs[rows[at]]);
}

// The second dimension of the grid is the group. Word `w` of its feature `f` is in cell `(w << shift) + f`.
KERNEL(1024) build(const i32* ids, const Node* nodes, i32 n_jobs, const i32* firsts, const Span* spans,
                   const u32* order, i64 n_rows, const Pair* pairs, const Group* groups, const Bin* by_row,
                   const i64* offsets, i32 planes, i64 slot_words, i64* histograms) {
  extern __shared__ i32 cells[];
  if (i32(blockIdx.x) >= firsts[n_jobs]) return;
  const Share share = find_share(ids, 2, n_jobs, spans, firsts);
  const u32* rows = order + half_of(nodes[2 * share.k].depth, n_rows) + share.start;
  const u32 n = share.stop - share.start;
  i64* slot = histograms + nodes[2 * share.k].slot * slot_words;

  const Group& group = groups[blockIdx.y];
  const i32 shift = group.shift, width = 1 << shift, place = threadIdx.x & (width - 1);
  const i32 line = group.lines[place];
  const Bin* bins = by_row + group.start * n_rows + place;
  i64* words = slot + (line < 0 ? 0 : offsets[line] * planes);

  if (!group.n_cells) {  // too many bins for shared memory
    if (line >= 0)
      for_rows(rows, n, pairs, bins, shift, [=](u32 bin, Pair pair) { add_row(words + bin * planes, pair, planes); });
    return;
  }

  for (i32 i = threadIdx.x; i < group.n_cells; i += blockDim.x) cells[i] = 0;
  __syncthreads();  // cells are zero
  if (line >= 0)
    for_rows(rows, n, pairs, bins, shift, [=](u32 bin, Pair pair) {
      add_row_to_cells(cells + (bin * planes << shift) + place, width, words + bin * planes, pair, planes);
    });
  __syncthreads();  // cells are complete

  // Four neighbouring threads flush four neighbouring words, which are one sector. A cell that is not zero
  // belongs to a bin that exists.
  for (i32 i = threadIdx.x; i < group.n_cells; i += blockDim.x) {
    const i32 owner = i >> 2 & (width - 1), word = (i >> 2 >> shift << 2) + (i & 3);
    const i32 value = cells[(word << shift) + owner];
    if (value) add_to(slot + offsets[group.lines[owner]] * planes + word, value);
  }
}
