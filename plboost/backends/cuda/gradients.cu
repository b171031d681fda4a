// Gradients, rounded to integers. The twin of this code is backends/cpu/gradients.py.
#include "derivatives.cuh"

// `stats` starts at zero. It gets the sums of the gradients, the Hessians, the gradients' magnitudes and their
// squares, and then the bits of the largest gradient and Hessian before scaling, which order as the numbers do.
KERNEL(256) quantize(i32 loss, f64 parameter, const f64* target, const f64* raw, const f64* extra,
                     const f64* weights, bool weights_are_counts, i64 n_rows, f64 grad_scale, f64 hess_scale,
                     Pair* pairs, i64* stats) {
  i64 grad = 0, hess = 0, magnitude = 0, squares = 0, grad_max = 0, hess_max = 0;
  for (i64 row = thread_number(); row < n_rows; row += thread_count()) {
    const Derivatives d = derivatives(Loss(loss), parameter, target[row], raw[row], extra ? extra[row] : 0.0);
    // Rounding before a count is applied makes weight k exactly k copies.
    const f64 weight = weights ? weights[row] : 1.0;
    const f64 before = weights_are_counts ? 1.0 : weight, after = weights_are_counts ? weight : 1.0;
    const Pair pair = pack(rint(d.grad * before * grad_scale) * after,
                           greater(rint(d.hess * before * hess_scale), 1.0) * after);
    pairs[row] = pair;
    grad += pair.grad;
    hess += pair.hess;
    magnitude += greater(pair.grad, -pair.grad);
    const i64 single = i32(pair.grad / after);
    squares += (single * single >> SQUARE_SHIFT) * i32(after);
    grad_max = greater(grad_max, bits_of(d.grad * weight) & GREATEST);
    hess_max = greater(hess_max, bits_of(d.hess * weight) & GREATEST);
  }
  warp_add_to(stats, grad);
  warp_add_to(stats + 1, hess);
  warp_add_to(stats + 2, magnitude);
  warp_add_to(stats + 3, squares);
  grad_max = warp_max(grad_max);
  hess_max = warp_max(hess_max);
  if (lane() == 0) {
    atomicMax(stats + 4, grad_max);
    atomicMax(stats + 5, hess_max);
  }
}

// What softmax subtracts from each row's scores.
KERNEL(256) log_sum_exp(const f64* scores, i32 n_outputs, i64 n_rows, f64* out) {
  for (i64 row = thread_number(); row < n_rows; row += thread_count()) {
    f64 top = -infinity(), total = 0.0;
    for (i32 output = 0; output < n_outputs; output++) top = greater(top, scores[output * n_rows + row]);
    for (i32 output = 0; output < n_outputs; output++) total += scalar_exp(scores[output * n_rows + row] - top);
    out[row] = top + scalar_log(total);
  }
}
