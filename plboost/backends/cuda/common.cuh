// What all kernels share. The scalar types and the structs come from source.py.
//
// Floating-point expressions are written in the order of the CPU's kernels and compiled without fused
// multiply-add, so that both round alike. Blocks are one-dimensional and made of whole warps.

// A kernel, and the threads in its blocks on a device that allows so many.
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define INLINE __device__ __forceinline__

constexpr u32 WHOLE_WARP = 0xffffffffu;
[[maybe_unused]] constexpr i64 GREATEST = 0x7fffffffffffffffll;

template <class T> INLINE T lesser(T a, T b) { return b < a ? b : a; }
template <class T> INLINE T greater(T a, T b) { return b > a ? b : a; }
INLINE i64 bits_of(f64 x) { return __double_as_longlong(x); }
INLINE f64 float_of(i64 bits) { return __longlong_as_double(bits); }
INLINE f64 infinity() { return float_of(0x7ffll << 52); }

INLINE i32 lane() { return threadIdx.x & 31; }
INLINE i64 thread_number() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
INLINE i64 thread_count() { return i64(gridDim.x) * blockDim.x; }

INLINE void add_to(i64* total, i64 value) { atomicAdd(reinterpret_cast<u64*>(total), u64(value)); }

// Add to a cell of shared memory that will be flushed into `word`. If it wraps around, the carry goes ahead.
INLINE void add_to_cell(i32* cell, i32 value, i64* word) {
  const i32 before = atomicAdd(cell, value), after = u32(before) + u32(value);
  if (((before ^ after) & (value ^ after)) < 0) add_to(word, value < 0 ? -(1ll << 32) : 1ll << 32);
}

// Add a row to the words of a bin: its gradient, its Hessian and, with three planes, 1.
INLINE void add_row(i64* words, Pair pair, i32 planes) {
  add_to(words, pair.grad);
  add_to(words + 1, pair.hess);
  if (planes == 3) add_to(words + 2, 1);
}

// The same by way of their cells, which lie `step` apart.
INLINE void add_row_to_cells(i32* cells, i32 step, i64* words, Pair pair, i32 planes) {
  add_to_cell(cells, pair.grad, words);
  add_to_cell(cells + step, pair.hess, words + 1);
  if (planes == 3) add_to_cell(cells + 2 * step, 1, words + 2);
}

// Every lane must call these, and every lane gets the result.
template <class T> INLINE T warp_sum(T x) {
  for (i32 d = 16; d; d >>= 1) x += __shfl_xor_sync(WHOLE_WARP, x, d);
  return x;
}
template <class T> INLINE T warp_min(T x) {
  for (i32 d = 16; d; d >>= 1) x = lesser(x, __shfl_xor_sync(WHOLE_WARP, x, d));
  return x;
}
template <class T> INLINE T warp_max(T x) {
  for (i32 d = 16; d; d >>= 1) x = greater(x, __shfl_xor_sync(WHOLE_WARP, x, d));
  return x;
}

// The sum over the lanes before this one.
template <class T> INLINE T warp_prefix(T x) {
  T sum = x;
  for (i32 d = 1; d < 32; d <<= 1) {
    T other = __shfl_up_sync(WHOLE_WARP, sum, d);
    if (lane() >= d) sum += other;
  }
  return sum - x;
}

// Add every lane's value to a total, with one atomic for the warp.
INLINE void warp_add_to(i64* total, i64 value) {
  value = warp_sum(value);
  if (lane() == 0) add_to(total, value);
}

// Whole numbers as a pair. NaN fails the comparisons and becomes a bound: it is reported through the maxima.
INLINE Pair pack(f64 grad, f64 hess) {
  constexpr f64 LIMIT = (1 << 30) - 1;
  grad = grad > -LIMIT ? grad : -LIMIT;
  return {i32(grad < LIMIT ? grad : LIMIT), i32(hess < LIMIT ? hess : LIMIT)};
}
