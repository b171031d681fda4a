// The gradients of shared trees. The twins of this code are projections.py and leaves.py in backends/cpu/shared/.
#include "derivatives.cuh"

constexpr i32 N_CELLS = 4096;  // four for each of the first nodes
constexpr i32 LOW_BITS = 21;

// Targets and extras have a row per output, or one for all.
struct Losses {
  Loss loss;
  const f64 *parameters, *targets;
  i32 n_targets;
  const f64* extras;
  i32 n_extras;
  const f64* scores;
  i64 n_rows;
  const f64* weights;
  bool weights_are_counts;

  INLINE Derivatives at(i32 output, i64 row) const {
    const f64 extra = extras ? extras[(n_extras > 1 ? output : 0) * n_rows + row] : 0.0;
    const f64 target = targets[(n_targets > 1 ? output : 0) * n_rows + row];
    return derivatives(loss, parameters[output], target, scores[output * n_rows + row], extra);
  }

  // The weights to apply before and after rounding.
  INLINE f64 before(i64 row) const { return weights && !weights_are_counts ? weights[row] : 1.0; }
  INLINE f64 after(i64 row) const { return weights && weights_are_counts ? weights[row] : 1.0; }
};

INLINE void warp_raise(i64* largest, i64 bits) {
  bits = warp_max(bits);
  if (lane() == 0) atomicMax(largest, bits);
}

// `buckets` is (buckets with outputs, rows). `stats` starts at zero, and gets the fields of `Magnitudes`: the two
// sums, the squares, and the bits of the two maxima.
KERNEL(256) project(i32 loss, const f64* parameters, const f64* targets, i32 n_targets, const f64* extras, i32 n_extras,
                    const f64* scores, i32 n_outputs, i64 n_rows, const f64* weights, bool weights_are_counts,
                    const i64* places, const f64* signs, f64 grad_scale, f64 hess_scale, Pair* buckets, Pair* pairs,
                    i64* stats) {
  const Losses losses{Loss(loss), parameters, targets, n_targets, extras, n_extras, scores, n_rows, weights, weights_are_counts};
  i64 all_sizes = 0, all_hess = 0, squares = 0, grad_max = 0, hess_max = 0;
  for (i64 row = thread_number(); row < n_rows; row += thread_count()) {
    const f64 before = losses.before(row), after = losses.after(row);
    f64 size = 0.0, curvature = 0.0;
    i64 whole_size = 0, whole_hess = 0;
    for (i32 bucket = 0; bucket < lesser(n_outputs, i32(BUCKETS)); bucket++) {
      f64 grad = 0.0, hess = 0.0;
      for (i32 output = 0; output < n_outputs; output++)
        if (places[output] == bucket) {
          const Derivatives d = losses.at(output, row);
          grad += signs[output] * d.grad;
          hess += d.hess;
        }
      size += fabs(grad * before * after);
      curvature += hess * before * after;
      grad = rint(grad * before * grad_scale);
      const Pair pair = buckets[bucket * n_rows + row] = pack(grad * after, greater(rint(hess * before * hess_scale), 1.0) * after);
      const i64 single = pack(grad, 0.0).grad;
      squares += (single * single >> SQUARE_SHIFT) * i32(after);
      whole_size += greater(pair.grad, -pair.grad);
      whole_hess += pair.hess;
    }
    pairs[row] = {i32(whole_size), i32(whole_hess)};
    all_sizes += whole_size;
    all_hess += whole_hess;
    grad_max = greater(grad_max, bits_of(size) & GREATEST);
    hess_max = greater(hess_max, bits_of(curvature) & GREATEST);
  }
  warp_add_to(stats, all_sizes);
  warp_add_to(stats + 1, all_hess);
  warp_add_to(stats + 2, squares);
  warp_raise(stats + 3, grad_max);
  warp_raise(stats + 4, hess_max);
}

// Sampling has raised some pairs. Raise their buckets alike, so that the Hessians add up again.
KERNEL(256) reweigh(const Pair* pairs, i32 n_buckets, i64 n_rows, Pair* buckets) {
  for (i64 row = thread_number(); row < n_rows; row += thread_count()) {
    const i64 raised = pairs[row].hess;
    i64 old = 0, so_far = 0, given = 0;
    for (i32 bucket = 0; bucket < n_buckets; bucket++) old += buckets[bucket * n_rows + row].hess;
    for (i32 bucket = 0; bucket < n_buckets && raised != old; bucket++) {
      Pair& pair = buckets[bucket * n_rows + row];
      so_far += pair.hess;
      pair = {pack(rint(pair.grad * (f64(raised) / f64(old))), 0.0).grad, i32(so_far * raised / old - given)};
      given += pair.hess;
    }
  }
}

// `maxima` starts at zero, and gets bits. In the next two kernels, the second dimension of the grid is the output.
KERNEL(256) find_largest(i32 loss, const f64* parameters, const f64* targets, i32 n_targets, const f64* extras, i32 n_extras,
                         const f64* scores, i32 n_outputs, i64 n_rows, const f64* weights, bool weights_are_counts,
                         i64* maxima) {
  const Losses losses{Loss(loss), parameters, targets, n_targets, extras, n_extras, scores, n_rows, weights, weights_are_counts};
  for (i32 output = blockIdx.y; output < n_outputs; output += gridDim.y) {
    i64 grad_max = 0, hess_max = 0;
    for (i64 row = thread_number(); row < n_rows; row += thread_count()) {
      const Derivatives d = losses.at(output, row);
      grad_max = greater(grad_max, bits_of(d.grad) & GREATEST);
      hess_max = greater(hess_max, bits_of(d.hess) & GREATEST);
    }
    warp_raise(maxima + 2 * output, grad_max);
    warp_raise(maxima + 2 * output + 1, hess_max);
  }
}

// A sum has two words: it is the first, plus the second shifted left by LOW_BITS. So its parts fit in cells.
INLINE void add_in_parts(i32* cells, i64* words, i64 at, i64 value) {
  const i64 high = value >> LOW_BITS;
  if (at >= N_CELLS || high != i32(high)) return add_to(words + at, value);
  add_to_cell(cells + at, value & ((1 << LOW_BITS) - 1), words + at);
  add_to_cell(cells + at + 1, high, words + at + 1);
}

// `sums` starts at zero, and is (outputs, nodes, the gradient and the Hessian, their two words).
KERNEL(256) sum_leaves(i32 loss, const f64* parameters, const f64* targets, i32 n_targets, const f64* extras, i32 n_extras,
                       const f64* scores, i32 n_outputs, i64 n_rows, const f64* weights, bool weights_are_counts,
                       const i32* leaves, i64 n_nodes, const f64* scales, i64* sums) {
  __shared__ i32 cells[N_CELLS];
  const Losses losses{Loss(loss), parameters, targets, n_targets, extras, n_extras, scores, n_rows, weights, weights_are_counts};
  const i32 n_cells = lesser<i64>(N_CELLS, 4 * n_nodes);
  for (i32 output = blockIdx.y; output < n_outputs; output += gridDim.y) {
    i64* words = sums + 4 * output * n_nodes;
    for (i32 i = threadIdx.x; i < n_cells; i += blockDim.x) cells[i] = 0;
    __syncthreads();  // the leaves' cells are zero
    for (i64 row = thread_number(); row < n_rows; row += thread_count()) {
      const Derivatives d = losses.at(output, row);
      const f64 before = losses.before(row), after = losses.after(row);
      const i64 at = 4 * i64(leaves[row]);
      add_in_parts(cells, words, at, rint(d.grad * before * scales[2 * output]) * after);
      add_in_parts(cells, words, at + 2, greater(rint(d.hess * before * scales[2 * output + 1]), 1.0) * after);
    }
    __syncthreads();  // the leaves' cells are complete
    for (i32 i = threadIdx.x; i < n_cells; i += blockDim.x)
      if (cells[i]) add_to(words + i, cells[i]);
  }
}
