// Building the histograms of sparse features, from CSR rows. The slots are those of histogram.cu.
//
// A row's few entries can be anywhere in the range of all bins, so most go straight to the slot. The hot bins,
// for which threads would queue there, have cells in shared memory. Default bins are recovered at the end,
// from the total of the node's rows on this device, so histograms of several backends add up.
#include "spans.cuh"

// `1 << shift` neighbouring threads share a row. `ranks` has each bin's place in `hot`, or -1. `totals` gets,
// for each job, the gradient, the Hessian and the number of the rows.
KERNEL(1024) build_sparse(const i32* ids, const Node* nodes, i32 n_jobs, const i32* firsts, const Span* spans,
                          const u32* order, i64 n_rows, const Pair* pairs, const i64* starts, const u32* entries,
                          i32 shift, const i32* ranks, const i64* hot, i32 n_hot, i32 planes, i64 slot_words,
                          i64* histograms, i64* totals) {
  extern __shared__ i32 cells[];
  if (i32(blockIdx.x) >= firsts[n_jobs]) return;
  const Share share = find_share(ids, 2, n_jobs, spans, firsts);
  const u32* rows = order + half_of(nodes[2 * share.k].depth, n_rows);
  i64* slot = histograms + nodes[2 * share.k].slot * slot_words;

  for (i32 i = threadIdx.x; i < n_hot * planes; i += blockDim.x) cells[i] = 0;
  __syncthreads();  // hot cells are zero
  const i32 width = 1 << shift, place = threadIdx.x & (width - 1);
  i64 grad = 0, hess = 0;
  for (i64 at = share.start + (threadIdx.x >> shift); at < share.stop; at += blockDim.x >> shift) {
    const i64 row = rows[at], stop = starts[row + 1];
    const Pair pair = pairs[row];
    if (place == 0) {
      grad += pair.grad;
      hess += pair.hess;
    }
    for (i64 k = starts[row] + place; k < stop; k += width) {
      const i64 bin = entries[k];
      const i32 rank = ranks[bin];
      if (rank < 0) add_row(slot + bin * planes, pair, planes);
      else add_row_to_cells(cells + rank * planes, 1, slot + bin * planes, pair, planes);
    }
  }
  __syncthreads();  // hot cells are complete

  for (i32 i = threadIdx.x; i < n_hot * planes; i += blockDim.x)
    if (cells[i]) add_to(slot + hot[i / planes] * planes + i % planes, cells[i]);
  warp_add_to(totals + 3 * share.k, grad);
  warp_add_to(totals + 3 * share.k + 1, hess);
  if (threadIdx.x == 0) add_to(totals + 3 * share.k + 2, share.stop - share.start);
}

// A warp gives a feature's default bin what its other bins leave of the total. The second dimension of the grid
// is the job.
KERNEL(256) recover_defaults(const Node* nodes, const Place* chosen, i32 n_chosen, const i64* totals, i32 planes,
                             i64 slot_words, i64* histograms) {
  for (i64 task = thread_number() / 32; task < n_chosen; task += thread_count() / 32) {
    const Place place = chosen[task];
    i64* words = histograms + nodes[2 * blockIdx.y].slot * slot_words + i64(place.offset) * planes;
    for (i32 plane = 0; plane < planes; plane++) {
      i64 others = 0;
      for (i32 bin = lane(); bin < place.n_bins; bin += 32)
        if (bin != place.default_bin) others += words[bin * planes + plane];
      others = warp_sum(others);
      if (lane() == 0) words[place.default_bin * planes + plane] = totals[3 * blockIdx.y + plane] - others;
    }
  }
}
