// The twins of numerics/maths.py: CUDA's own `exp` and `log` round differently.

constexpr f64 LN2_HIGH = 6.93147180369123816490e-01, LN2_LOW = 1.90821492927058770002e-10;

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
  const f64 rest = 1.0 / 11 + z * (1.0 / 13 + z * (1.0 / 15 + z * (1.0 / 17 + z * (1.0 / 19))));
  const f64 series = z * (1.0 / 3 + z * (1.0 / 5 + z * (1.0 / 7 + z * (1.0 / 9 + z * rest))));
  return k * LN2_HIGH + (2.0 * s + (2.0 * s * series + k * LN2_LOW));
}
