// Gradients, rounded to integers. The twins of this code are objectives/elementwise.py, runtime/maths.py and
// backends/cpu/gradients.py: CUDA's own `exp` and `log` round differently.

constexpr f64 LN2_HIGH = 6.93147180369123816490e-01, LN2_LOW = 1.90821492927058770002e-10;
constexpr f64 LEAST_HESSIAN = 1e-16;

INLINE f64 scalar_exp(f64 x) {
  constexpr f64 LOG2_E = 1.4426950408889634, ROUNDER = 1.5 * (1ll << 52);
  x = lesser(greater(x, -708.0), 709.0);
  const f64 shifted = x * LOG2_E + ROUNDER, k = shifted - ROUNDER;
  const f64 r = (x - k * LN2_HIGH) - k * LN2_LOW, r2 = r * r, r4 = r2 * r2;
  const f64 low = (1.0 / 2 + r * (1.0 / 6)) + r2 * (1.0 / 24 + r * (1.0 / 120));
  const f64 middle = (1.0 / 720 + r * (1.0 / 5040)) + r2 * (1.0 / 40320 + r * (1.0 / 362880));
  const f64 high = (1.0 / 3628800 + r * (1.0 / 39916800)) + r2 * (1.0 / 479001600);
  const f64 series = 1.0 + (r + r2 * (low + r4 * (middle + r4 * high)));
  return series * float_of((u64(bits_of(shifted)) + 1023) << 52);
}

INLINE f64 scalar_log(f64 x) {
  constexpr i64 MANTISSA = (1ll << 52) - 1, SQRT_HALF_BITS = 0x3fe6a09e667f3bcdll;
  const i64 bits = u64(bits_of(greater(x, 1e-300))) - SQRT_HALF_BITS;
  const f64 k = f64(bits >> 52), m = float_of((bits & MANTISSA) + SQRT_HALF_BITS);
  const f64 s = (m - 1.0) / (m + 1.0), z = s * s;
  const f64 tail = 1.0 / 11 + z * (1.0 / 13 + z * (1.0 / 15 + z * (1.0 / 17 + z * (1.0 / 19))));
  const f64 series = z * (1.0 / 3 + z * (1.0 / 5 + z * (1.0 / 7 + z * (1.0 / 9 + z * tail))));
  return k * LN2_HIGH + (2.0 * s + (2.0 * s * series + k * LN2_LOW));
}

struct Derivatives {
  f64 grad, hess;
};

INLINE Derivatives derivatives(Loss loss, f64 parameter, f64 second, f64 target, f64 raw, f64 extra) {
  switch (loss) {
    case SQUARED:
      return {raw - target, 1.0};
    case LOGISTIC: {
      const f64 p = 1.0 / (1.0 + scalar_exp(-raw));
      return {p - target, greater(p * (1.0 - p), LEAST_HESSIAN)};
    }
    case SOFTMAX: {
      const f64 p = scalar_exp(raw - extra);
      return {p - (target == parameter ? 1.0 : 0.0), greater(2.0 * p * (1.0 - p), LEAST_HESSIAN)};
    }
    case PINBALL: {
      const f64 above = raw > target ? 1.0 : 0.0, below = raw < target ? 1.0 : 0.0;
      return {above * (1.0 - parameter) - below * parameter, 1.0};
    }
    case HUBER: {
      const f64 error = raw - target, ratio = parameter / sqrt(parameter * parameter + error * error);
      return {error * ratio, ratio * greater(ratio * ratio, second)};
    }
    case POISSON: {
      const f64 mean = scalar_exp(raw);
      return {mean - target, mean * scalar_exp(parameter)};
    }
    case TWEEDIE: {
      const f64 down = target * scalar_exp((1.0 - parameter) * raw), up = scalar_exp((2.0 - parameter) * raw);
      return {up - down, (2.0 - parameter) * up + (parameter - 1.0) * down};
    }
    case GIVEN:
      break;
  }
  return {target, extra};
}

// `stats` starts at zero. It gets the sums of the gradients, the Hessians and the gradients' magnitudes, and
// then the bits of the largest gradient and Hessian before scaling, which order as the numbers do.
KERNEL(256) quantize(i32 loss, f64 parameter, f64 second, const f64* target, const f64* raw, const f64* extra,
                     const f64* weights, bool weights_are_counts, i64 n_rows, f64 grad_scale, f64 hess_scale,
                     Pair* pairs, i64* stats) {
  i64 grad = 0, hess = 0, magnitude = 0, grad_max = 0, hess_max = 0;
  for (i64 row = thread_number(); row < n_rows; row += thread_count()) {
    const Derivatives d = derivatives(Loss(loss), parameter, second, target[row], raw[row],
                                      extra ? extra[row] : 0.0);
    // Rounding before a count is applied makes weight k exactly k copies.
    const f64 weight = weights ? weights[row] : 1.0;
    const f64 before = weights_are_counts ? 1.0 : weight, after = weights_are_counts ? weight : 1.0;
    const Pair pair = pack(rint(d.grad * before * grad_scale) * after,
                           greater(rint(d.hess * before * hess_scale), 1.0) * after);
    pairs[row] = pair;
    grad += pair.grad;
    hess += pair.hess;
    magnitude += greater(pair.grad, -pair.grad);
    grad_max = greater(grad_max, bits_of(d.grad * weight) & GREATEST);
    hess_max = greater(hess_max, bits_of(d.hess * weight) & GREATEST);
  }
  warp_add_to(stats, grad);
  warp_add_to(stats + 1, hess);
  warp_add_to(stats + 2, magnitude);
  grad_max = warp_max(grad_max);
  hess_max = warp_max(hess_max);
  if (lane() == 0) {
    atomicMax(stats + 3, grad_max);
    atomicMax(stats + 4, hess_max);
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
