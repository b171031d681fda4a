// Each row's loss, and their exact sum. The twins of this code are metrics/pointwise.py, the objectives' `mean`,
// and `exact_sum` in numerics/maths.py.
#include "maths.cuh"

constexpr i32 NOT_FINITE = 0x7ff;  // the last exponent
constexpr i32 N_SUMS = 2 * (NOT_FINITE + 1);

INLINE i32 exponent_of(f64 x) { return bits_of(x) >> 52 & NOT_FINITE; }

INLINE f64 prediction(Loss objective, f64 raw) {
  if (objective == LOGISTIC) return 1.0 / (1.0 + scalar_exp(-raw));
  return objective == POISSON || objective == TWEEDIE ? scalar_exp(raw) : raw;
}

INLINE f64 half_deviance(f64 p, f64 y, f64 raw) {
  const f64 log_y = scalar_log(y);
  if (p == 1.0) return y * (log_y - raw) - y + scalar_exp(raw);
  if (p == 2.0) return raw - log_y + y * scalar_exp(-raw) - 1.0;
  const f64 saturated = (y > 0.0 ? scalar_exp((2.0 - p) * log_y) : 0.0) / ((1.0 - p) * (2.0 - p));
  return saturated - y * scalar_exp((1.0 - p) * raw) / (1.0 - p) + scalar_exp((2.0 - p) * raw) / (2.0 - p);
}

INLINE f64 loss_of_score(RowLoss loss, Loss objective, f64 parameter, f64 target, f64 raw) {
  switch (loss) {
    case RowLoss::SQUARED:
    case RowLoss::ABSOLUTE: {
      const f64 error = prediction(objective, raw) - target;
      return loss == RowLoss::SQUARED ? error * error : fabs(error);
    }
    case RowLoss::HUBER: {
      const f64 square = (raw - target) * (raw - target);
      return parameter * square / (sqrt(parameter * parameter + square) + parameter);
    }
    case RowLoss::HALF_DEVIANCE:
    case RowLoss::HALF_POISSON_DEVIANCE:
      return half_deviance(loss == RowLoss::HALF_DEVIANCE ? parameter : 1.0, target, raw);
    case RowLoss::LOGLOSS: {
      const f64 against = target == 1.0 ? -raw : raw;
      return greater(against, 0.0) + scalar_log(1.0 + scalar_exp(-fabs(against)));
    }
    case RowLoss::ERROR:
      break;
  }
  return (raw > 0.0) != (target == 1.0);
}

// A row's scores are `n_rows` apart.
INLINE f64 loss_of_classes(RowLoss loss, i32 target, const f64* raw, i32 n_classes, i64 n_rows) {
  i32 likeliest = 0;
  f64 top = raw[0], total = 0.0;
  for (i32 k = 1; k < n_classes; k++)
    if (raw[k * n_rows] > top) {
      top = raw[k * n_rows];
      likeliest = k;
    }
  if (loss == RowLoss::ERROR) return likeliest != target;
  for (i32 k = 0; k < n_classes; k++) total += scalar_exp(raw[k * n_rows] - top);
  return scalar_log(total) - (raw[target * n_rows] - top);
}

// `raw` is (n_scores, n_rows): all classes, or one output. `sums` starts at zero, and gets for each exponent the
// high and the low parts of the mantissas. The last word is set if any score or loss is not finite.
KERNEL(256) sum_losses(i32 loss, i32 objective, f64 parameter, const f64* target, const f64* raw, i32 n_scores,
                       const f64* weights, i64 n_rows, i64* sums) {
  __shared__ i32 cells[N_SUMS];
  for (i32 i = threadIdx.x; i < N_SUMS; i += blockDim.x) cells[i] = 0;
  __syncthreads();  // sums are zero

  for (i64 row = thread_number(); row < n_rows; row += thread_count()) {
    f64 value = n_scores > 1 ? loss_of_classes(RowLoss(loss), target[row], raw + row, n_scores, n_rows)
                             : loss_of_score(RowLoss(loss), Loss(objective), parameter, target[row], raw[row]);
    if (weights) value *= weights[row];
    const i32 exponent = exponent_of(value);
    bool is_finite = exponent != NOT_FINITE;
    for (i32 k = 0; k < n_scores; k++) is_finite &= exponent_of(raw[k * n_rows + row]) != NOT_FINITE;
    if (is_finite) {
      const i64 fraction = bits_of(value) & ((1ll << 52) - 1);
      const i64 size = exponent ? fraction | 1ll << 52 : fraction << 1, mantissa = value < 0.0 ? -size : size;
      add_to_cell(cells + 2 * exponent, mantissa >> 26, sums + 2 * exponent);
      add_to_cell(cells + 2 * exponent + 1, mantissa & ((1 << 26) - 1), sums + 2 * exponent + 1);
    } else {
      add_to(sums + N_SUMS - 1, 1);
    }
  }
  __syncthreads();  // sums are complete

  for (i32 i = threadIdx.x; i < N_SUMS; i += blockDim.x)
    if (cells[i]) add_to(sums + i, cells[i]);
}
