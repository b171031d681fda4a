// What a cut gains in a tree for one output. The twin of the arithmetic is backends/cpu/splits.py.
constexpr i32 N_BUCKETS = 1;
#include "splits.cuh"

INLINE f64 best_step(f64 grad, f64 hess, const SplitParams& params, const Node& node) {
  const f64 shrunk = grad - lesser(greater(grad, -params.l1), params.l1);
  return lesser(greater(-shrunk / greater(hess + params.l2, 1.0), node.lower), node.upper);
}

// Twice the loss that a step saves.
INLINE f64 score(f64 grad, f64 hess, f64 step, const SplitParams& params) {
  return -(2.0 * (grad * step + params.l1 * fabs(step)) + (hess + params.l2) * step * step);
}

INLINE f64 own_score(const SplitParams& params, const Node& node) {
  return score(node.grad, node.hess, best_step(node.grad, node.hess, params, node), params);
}

// The gain of a cut, or 0 if it breaks a constraint.
INLINE f64 gain_of(Sums sums, const SplitParams& params, const Node& node, i32 sign, f64 own) {
  if (!is_valid(sums, params, node)) return 0.0;
  const f64 left_grad = sums.grad, right_grad = f64(node.grad) - left_grad;
  const f64 left_hess = sums.hess, right_hess = f64(node.hess) - left_hess;
  if (sign == 0 && params.l1 == 0.0 && node.lower == -infinity() && node.upper == infinity()) {
    const f64 left = left_hess + params.l2, right = right_hess + params.l2;
    return (left_grad * left_grad * right + right_grad * right_grad * left) / (left * right) - own;
  }
  const f64 left = best_step(left_grad, left_hess, params, node), right = best_step(right_grad, right_hess, params, node);
  const f64 both = score(left_grad, left_hess, left, params) + score(right_grad, right_hess, right, params);
  return sign * (right - left) >= 0.0 ? both - own : 0.0;
}

// Try a cut after each of `n` bins but the last. Categories come in the order of `keys`. Numbers have no keys,
// and their missing values are tried on both sides.
INLINE void search(Histogram histogram, const i64* keys, i32 n, const SplitParams& params, const Node& node, i64 feature,
                   i32 sign, Candidate* out) {
  auto sums_at = [&](i32 k) { return keys ? histogram[keys[k] & BIN_BITS] : k ? histogram[k] : Sums{}; };
  const i32 run = (n + 30) / 32, start = lane() * run, stop = lesser(start + run, n - 1);
  Sums left{};
  for (i32 k = start; k < stop; k++) left = left + sums_at(k);
  left = {warp_prefix(left.grad), warp_prefix(left.hess), params.min_count ? warp_prefix(left.count) : 0};

  f64 own = own_score(params, node), best_merit = 0.0;
  const f64 least_gain = greater(greater(params.min_gain, NOISE * fabs(own)), TINY);
  own += keys ? params.category_cost * (n - 2) : 0.0;
  if (lane() == 0) out->merit = 0.0;
  for (i32 missing_left = !keys && histogram[0].hess; missing_left >= 0; missing_left--) {
    Sums sums = missing_left ? left + histogram[0] : left;
    i32 lucky = -1;
    if (params.luck > 1.0) {
      i32 first = n, n_valid = 0;
      Sums ahead = sums;
      for (i32 k = start; k < stop; k++)
        if (is_valid(ahead = ahead + sums_at(k), params, node)) first = lesser(first, k), n_valid++;
      lucky = warp_min(first) + lucky_cut(node, feature, warp_sum(n_valid));
    }
    Candidate best{};
    for (i32 k = start; k < stop; k++) {
      sums = sums + sums_at(k);
      const f64 gain = gain_of(sums, params, node, sign, own), merit = k == lucky ? gain * params.luck : gain;
      if (gain >= least_gain && merit > best.merit)
        best = {merit, gain, sums.grad, sums.hess, sums.count, keys ? keys[k] : k, missing_left != 0, 0};
    }
    const f64 top = warp_max(best.merit);
    const i32 winner = warp_min(best.merit == top ? lane() : 32);
    __syncwarp();  // this side's winner writes after the last one
    if (top > best_merit && lane() == winner) *out = best;
    best_merit = greater(best_merit, top);
  }
}

INLINE void search_feature(Histogram histogram, i64, i64* keys, const Feature& feature, i64 number,
                           const SplitParams& params, const Node& node, Candidate* out) {
  const i32 n = keys ? sort_categories(histogram, feature.n_bins, params, keys) : feature.n_bins;
  search(histogram, keys, n, params, node, number, keys ? 0 : feature.sign, out);
}
