// The part of CUDA C++ that the kernels use, for g++. It is included before a kernel's source.
#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // blocks run one at a time
#define __syncthreads() emulator_barrier(__LINE__)
#define __popc __builtin_popcount

// The emulator's own loads and stores are hidden from the race check.
#define UNSEEN __attribute__((no_sanitize("thread")))

struct Index {
  unsigned x, y;
};

extern "C" {
extern Index threadIdx, blockIdx, blockDim, gridDim;
extern char* emulator_shared;
// The linker's bounds of this library's static variables, which are all shared memory.
__attribute__((visibility("hidden"))) extern char __bss_start[], _end[];
void emulator_barrier(int line);
void emulator_atomic(void* address, int size);
const unsigned long long* emulator_exchange(unsigned mask, unsigned long long value, bool orders_memory);
}

UNSEEN inline void __syncwarp() { emulator_exchange(~0u, 0, true); }

template <class T> UNSEEN T emulator_from_lane(unsigned mask, T value, int lane) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof value);
  const unsigned long long* all = emulator_exchange(mask, bits, false);
  if (lane >= 0) memcpy(&value, all + lane, sizeof value);
  return value;
}
template <class T> T __shfl_sync(unsigned mask, T value, int lane) {
  return emulator_from_lane(mask, value, lane & 31);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, int distance) {
  return emulator_from_lane(mask, value, int(threadIdx.x & 31) - distance);
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int bits) {
  return emulator_from_lane(mask, value, (threadIdx.x ^ bits) & 31);
}

UNSEEN inline unsigned __ballot_sync(unsigned mask, int vote) {
  const unsigned long long* all = emulator_exchange(mask, vote != 0, false);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; lane++) votes |= unsigned(all[lane]) << lane;
  return votes;
}

inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }

// There are no floating-point atomics here: their result would depend on the order of the threads.
#define ATOMIC(name, T, result)               \
  UNSEEN inline T name(T* address, T value) { \
    emulator_atomic(address, sizeof value);   \
    const T old = *address;                   \
    *address = result;                        \
    return old;                               \
  }
ATOMIC(atomicAdd, int, unsigned(old) + unsigned(value))
ATOMIC(atomicAdd, unsigned, old + value)
ATOMIC(atomicAdd, unsigned long long, old + value)
ATOMIC(atomicSub, unsigned, old - value)
ATOMIC(atomicMax, long long, value > old ? value : old)

// The compiler's own account of a kernel's parameters, in NumPy's codes: "u8 i4 f8 ". A pointer is a "u8".
template <class T> UNSEEN void emulator_describe(char*& text) {
  *text++ = std::is_same_v<T, bool> ? 'b' : std::is_floating_point_v<T> ? 'f' : std::is_signed_v<T> ? 'i' : 'u';
  *text++ = '0' + sizeof(T);
  *text++ = ' ';
}
template <class... T> UNSEEN void emulator_describe(void (*)(T...), char* text) { (emulator_describe<T>(text), ...); }

// Each argument lies at the start of a word of its own.
template <class... T, size_t... at>
UNSEEN void emulator_call(void (*kernel)(T...), const long long* words, std::index_sequence<at...>) {
  kernel(*reinterpret_cast<const T*>(words + at)...);
}
template <class... T> UNSEEN void emulator_call(void (*kernel)(T...), const long long* words) {
  emulator_call(kernel, words, std::index_sequence_for<T...>{});
}

#define EXPORT(kernel)                                                                          \
  extern "C" UNSEEN void call_##kernel(const long long* words) { emulator_call(kernel, words); } \
  extern "C" UNSEEN void describe_##kernel(char* text, char** statics) {                        \
    emulator_describe(kernel, text);                                                            \
    statics[0] = __bss_start;                                                                   \
    statics[1] = _end;                                                                          \
  }
