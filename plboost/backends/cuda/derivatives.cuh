// Each loss's derivatives. Their twin is objectives/elementwise.py.
#include "maths.cuh"

constexpr f64 LEAST_HESSIAN = 1e-16;
constexpr i32 SQUARE_SHIFT = 16;

struct Derivatives {
  f64 grad, hess;
};

INLINE Derivatives derivatives(Loss loss, f64 parameter, f64 target, f64 raw, f64 extra) {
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
    case POISSON: {
      const f64 mean = scalar_exp(raw);
      return {mean - target, mean * scalar_exp(parameter)};
    }
    case TWEEDIE: {
      const f64 down = target * scalar_exp((1.0 - parameter) * raw), up = scalar_exp((2.0 - parameter) * raw);
      return {up - down, greater((2.0 - parameter) * up + (parameter - 1.0) * down, (up - down) * 0.0625)};
    }
    case GIVEN:
      break;
  }
  return {target, extra};
}
