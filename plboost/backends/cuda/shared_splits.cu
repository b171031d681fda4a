// What a cut gains in a shared tree. The twin of the arithmetic is backends/cpu/shared/splits.py.
constexpr i32 N_BUCKETS = BUCKETS;
// Left to aim at several blocks for each processor, the assembler would spill the buckets' sums.
#undef KERNEL
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads, 1)
#include "splits.cuh"

// Unrolled, so that arrays stay in registers.
#define EACH_BUCKET(b) _Pragma("unroll") for (i32 b = 0; b < BUCKETS; b++)

struct Buckets {
  i64 grads[BUCKETS], hessians[BUCKETS], count;

  INLINE void add(Histogram first, i64 bucket_words, i32 bin) {
    EACH_BUCKET(b) {
      const i64* words = first.words + b * bucket_words + bin * first.planes;
      grads[b] += words[0];
      hessians[b] += words[1];
    }
    count += first[bin].count;
  }

  INLINE Sums sizes() const { return {0, hessians[0] + hessians[1] + hessians[2] + hessians[3], count}; }
};

INLINE f64 quad_sum(const f64 (&x)[BUCKETS]) { return (x[0] + x[2]) + (x[1] + x[3]); }
INLINE f64 shrunk(f64 grad, f64 l1) { return grad - lesser(greater(grad, -l1), l1); }
INLINE f64 damped(f64 hess, f64 l2) { return greater(hess + l2, 1.0); }

INLINE f64 gain_of(const Buckets& sums, const Buckets& total, const f64 (&own)[BUCKETS], const SplitParams& params, i32 sign) {
  f64 gains[BUCKETS];
  EACH_BUCKET(b) {
    const f64 x = shrunk(sums.grads[b], params.l1), y = shrunk(total.grads[b] - sums.grads[b], params.l1);
    const f64 left = damped(sums.hessians[b], params.l2), right = damped(total.hessians[b] - sums.hessians[b], params.l2);
    const f64 gain = (x * x * right + y * y * left) / (left * right) - own[b];
    gains[b] = sign * (x * right - y * left) < 0.0 ? 0.0 : gain;
  }
  return quad_sum(gains);
}

// Try a cut after each of `n` bins but the last, in the order of any `keys`, and note one that beats `best_merit`.
// Returns the best merit from now on.
INLINE f64 search(Histogram first, i64 bucket_words, const i64* keys, i32 n, i32 bucket, const SplitParams& params,
                  const Node& node, i64 feature, i32 sign, f64 best_merit, Candidate* out) {
  auto add = [&](Buckets& sums, i32 k) {
    if (keys || k) sums.add(first, bucket_words, keys ? keys[k] & BIN_BITS : k);
  };
  const i32 run = (n + 31) / 32, start = lane() * run, stop = lesser(start + run, n - 1);
  Buckets left{}, total;
  for (i32 k = start; k < lesser(start + run, n); k++) add(left, k);
  EACH_BUCKET(b) {
    total.grads[b] = warp_sum(left.grads[b]), total.hessians[b] = warp_sum(left.hessians[b]);
    left.grads[b] = warp_prefix(left.grads[b]), left.hessians[b] = warp_prefix(left.hessians[b]);
  }
  total.count = 0, left.count = warp_prefix(left.count);
  if (!keys) total.add(first, bucket_words, 0);

  f64 own[BUCKETS];
  EACH_BUCKET(b) {
    const f64 grad = shrunk(total.grads[b], params.l1);
    own[b] = grad * grad / damped(total.hessians[b], params.l2);
  }
  const f64 least_gain = greater(greater(params.min_gain, NOISE * quad_sum(own)), TINY);
  const f64 cost = keys ? params.category_cost * (n - 2) : 0.0;
  for (i32 missing_left = !keys && first[0].hess; missing_left >= 0; missing_left--) {
    // Calls `visit` for each of this lane's valid cuts that follows a bin with rows.
    auto for_cuts = [&](auto visit) {
      Buckets sums = left;
      if (missing_left) sums.add(first, bucket_words, 0);
      for (i32 k = start; k < stop; k++) {
        add(sums, k);
        if ((keys || !k || first[k].hess) && is_valid(sums.sizes(), params, node)) visit(k, sums);
      }
    };
    i32 to_lucky = -1;
    if (params.luck > 1.0) {
      i32 n_valid = 0;
      for_cuts([&](i32, const Buckets&) { n_valid++; });
      const i32 before = warp_prefix(n_valid);
      to_lucky = lucky_cut(node, feature, warp_sum(n_valid)) - before;
    }
    Candidate best{};
    for_cuts([&](i32 k, const Buckets& sums) {
      const f64 gain = gain_of(sums, total, own, params, sign) - cost, merit = to_lucky-- ? gain : gain * params.luck;
      if (gain >= least_gain && merit > best.merit)
        best = {merit, gain, 0, sums.sizes().hess, sums.count, keys ? keys[k] : k, missing_left != 0, bucket};
    });
    const f64 top = warp_max(best.merit);
    const i32 winner = warp_min(best.merit == top ? lane() : 32);
    __syncwarp();  // this winner writes after the last one
    if (top > best_merit && lane() == winner) *out = best;
    best_merit = greater(best_merit, top);
  }
  return best_merit;
}

INLINE void search_feature(Histogram first, i64 bucket_words, i64* keys, const Feature& feature, i64 number,
                           const SplitParams& params, const Node& node, Candidate* out) {
  if (lane() == 0) out->merit = 0.0;
  f64 merit = 0.0;
  for (i32 bucket = 0; bucket < (keys ? BUCKETS : 1); bucket++) {  // one without outputs sees no category
    const Histogram own{first.words + bucket * bucket_words, first.planes};
    const i32 n = keys ? sort_categories(own, feature.n_bins, params, keys) : feature.n_bins;
    merit = search(first, bucket_words, keys, n, bucket, params, node, number, keys ? 0 : feature.sign, merit, out);
  }
}
