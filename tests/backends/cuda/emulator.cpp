// Runs a kernel on the CPU: a block at a time, with a fiber for each of its threads, both in a seeded random
// order. A fiber runs until it ends or has to wait for others, at a barrier or a warp operation.
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>
#include <unordered_map>
#include <vector>

using Word = unsigned long long;

struct Index {
  unsigned x, y;
};

// As emulator.py fills it in.
struct Launch {
  void (*kernel)(const Word*);
  const Word* arguments;
  char *statics, *statics_end, *shared, *shared_end;
  unsigned grid_x, grid_y, n_threads, seed;
};

extern "C" {
Index threadIdx, blockIdx, blockDim, gridDim;
char* emulator_shared;
}

namespace {

constexpr int MOST_THREADS = 1024, WARP = 32, STACK_BYTES = 1 << 16, POISON = 0xa5;
enum State { RUNNABLE, AT_BARRIER, AT_EXCHANGE, DONE };

Launch launch;
char *stacks, message[200];
sigjmp_buf escape;
State states[MOST_THREADS];
int lines[MOST_THREADS];  // of the barrier that each thread waits at
Word offered[MOST_THREADS], exchanged[MOST_THREADS];
int block, n_barriers, n_warp_barriers[MOST_THREADS / WARP];
bool warp_orders_memory[MOST_THREADS / WARP];

[[noreturn]] void fail(const char* fault) {
  snprintf(message, sizeof message, "%s (block %d, thread %u)", fault, block, threadIdx.x);
  siglongjmp(escape, 1);
}

// Fibers

void run_thread();

#ifdef __x86_64__  // swapcontext makes a system call, and is some twenty times slower
using Context = void*;
extern "C" void switch_context(Context* from, Context* to);
asm(R"(.text
switch_context:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi); mov (%rsi), %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax; jmp *%rax)");

void prepare(Context& context, int thread) {
  // The stacks are staggered, or their tops would all compete for one set of the cache.
  void** frame = reinterpret_cast<void**>(stacks + (thread + 1) * STACK_BYTES - thread % 64 * 64) - 8;
  frame[6] = reinterpret_cast<void*>(run_thread);
  context = frame;
}
#else
using Context = ucontext_t;
void switch_context(Context* from, Context* to) { swapcontext(from, to); }

void prepare(Context& context, int thread) {
  getcontext(&context);
  context.uc_stack.ss_sp = stacks + thread * STACK_BYTES;
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, run_thread, 0);
}
#endif

Context contexts[MOST_THREADS], scheduler;

void wait_in(State state) {
  states[threadIdx.x] = state;
  switch_context(&contexts[threadIdx.x], &scheduler);
}

void run_thread() {
  launch.kernel(launch.arguments);
  wait_in(DONE);
}

// The race check. Code that g++ compiles with -fsanitize=thread reports each load and store to the hooks
// below. Two accesses race if they are not both reads or both atomics, and no barrier lies between them.

enum Access { READ, WRITE, ATOMIC };

struct Visit {
  int block = -1, thread, n_barriers, n_warp_barriers;
};
struct History {
  Visit by[3][2];  // for each kind of access: the last, and the last by another thread
};
std::unordered_map<char*, History> global_history, shared_history;
bool is_checking;

bool is_concurrent(const Visit& earlier, const Visit& now) {
  if (earlier.block != now.block) return earlier.block >= 0;
  if (earlier.thread == now.thread || earlier.n_barriers != now.n_barriers) return false;
  return earlier.thread / WARP != now.thread / WARP || earlier.n_warp_barriers == now.n_warp_barriers;
}

void note(char* address, long size, Access access) {
  auto lies_in = [=](const void* start, const void* end) { return address >= start && address < end; };
  if (!is_checking || lies_in(stacks, stacks + MOST_THREADS * STACK_BYTES)) return;
  for (Index* own : {&threadIdx, &blockIdx, &blockDim, &gridDim})
    if (lies_in(own, own + 1)) return;
  const bool is_shared = lies_in(launch.shared, launch.shared_end) || lies_in(launch.statics, launch.statics_end);
  const Visit now{block, int(threadIdx.x), n_barriers, n_warp_barriers[threadIdx.x / WARP]};
  for (char* word = address; word < address + size; word += 4) {
    History& history = (is_shared ? shared_history : global_history)[word];
    if (is_shared && access != WRITE && history.by[WRITE][0].block < 0) fail("read of unset shared memory");
    for (Access other : {READ, WRITE, ATOMIC})
      for (const Visit& earlier : history.by[other])
        if ((other != access || access == WRITE) && is_concurrent(earlier, now))
          fail(is_shared ? "race on shared memory" : "race on global memory");
    Visit* last = history.by[access];
    if (last->block != now.block || last->thread != now.thread) last[1] = last[0];
    last[0] = now;
  }
}

// Scheduling

// Run a warp's lanes until all have ended or wait at a barrier.
void run_warp(int warp, const int* lanes) {
  State* own = states + warp * WARP;
  for (;;) {
    for (int k = 0; k < WARP; k++) {
      threadIdx.x = warp * WARP + lanes[k];
      switch_context(&scheduler, &contexts[threadIdx.x]);
    }
    const int n_waiting = std::count(own, own + WARP, AT_EXCHANGE);
    if (!n_waiting) return;
    if (n_waiting < WARP) fail("warp operation that not all lanes reach");
    std::copy_n(offered + warp * WARP, WARP, exchanged + warp * WARP);
    n_warp_barriers[warp] += warp_orders_memory[warp];
  }
}

void run_block(std::mt19937& random) {
  const int n = launch.n_threads;
  int lanes[WARP], warps[MOST_THREADS / WARP];
  std::iota(lanes, lanes + WARP, 0);
  std::iota(warps, warps + n / WARP, 0);
  memset(launch.shared, POISON, launch.shared_end - launch.shared);
  memset(launch.statics, POISON, launch.statics_end - launch.statics);
  shared_history = {};
  for (int thread = 0; thread < n; thread++) prepare(contexts[thread], thread);
  for (;; n_barriers++) {
    std::shuffle(lanes, lanes + WARP, random);
    std::shuffle(warps, warps + n / WARP, random);
    for (int k = 0; k < n / WARP; k++) run_warp(warps[k], lanes);
    if (std::count(states, states + n, DONE) == n) return;
    for (int thread = 0; thread < n; thread++)
      if (states[thread] != AT_BARRIER || lines[thread] != lines[0]) fail("barrier that not all threads reach");
  }
}

// While one of these lives, a guard page or a sanitizer's trap ends the launch and not the process.
class Traps {
  static constexpr int SIGNALS[] = {SIGSEGV, SIGILL, SIGTRAP, SIGFPE};
  struct sigaction before[std::size(SIGNALS)];

 public:
  Traps() {
    struct sigaction action {};
    action.sa_handler = [](int signal) { fail(signal == SIGSEGV ? "access out of bounds" : "undefined behaviour"); };
    for (size_t k = 0; k < std::size(SIGNALS); k++) sigaction(SIGNALS[k], &action, before + k);
  }
  ~Traps() {
    for (size_t k = 0; k < std::size(SIGNALS); k++) sigaction(SIGNALS[k], before + k, nullptr);
  }
};

}  // namespace

extern "C" {

#define HOOKS(size)                                                     \
  void __tsan_read##size(char* address) { note(address, size, READ); } \
  void __tsan_write##size(char* address) { note(address, size, WRITE); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(char* address, long size) { note(address, size, READ); }
void __tsan_write_range(char* address, long size) { note(address, size, WRITE); }
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}

void emulator_atomic(void* address, int size) { note(static_cast<char*>(address), size, ATOMIC); }

void emulator_barrier(int line) {
  lines[threadIdx.x] = line;
  wait_in(AT_BARRIER);
}

const Word* emulator_exchange(unsigned mask, Word value, bool orders_memory) {
  if (mask != ~0u) fail("partial warp mask, which is not emulated");
  offered[threadIdx.x] = value;
  warp_orders_memory[threadIdx.x / WARP] = orders_memory;
  wait_in(AT_EXCHANGE);
  return exchanged + threadIdx.x / WARP * WARP;
}

// Returns the fault, or an empty text.
const char* emulator_launch(const Launch* given, bool checks_races) {
  if (!stacks)
    stacks = static_cast<char*>(
        mmap(nullptr, MOST_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  launch = *given;
  gridDim = {launch.grid_x, launch.grid_y};
  blockDim = {launch.n_threads, 1};
  emulator_shared = launch.shared;
  is_checking = checks_races;
  message[0] = 0;

  std::mt19937 random(launch.seed);
  std::vector<int> blocks(launch.grid_x * launch.grid_y);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::shuffle(blocks.begin(), blocks.end(), random);
  Traps traps;
  if (!sigsetjmp(escape, 1))
    for (int number : blocks) {
      block = number;
      blockIdx = {number % launch.grid_x, number / launch.grid_x};
      run_block(random);
    }
  global_history = {};
  memset(launch.statics, 0, launch.statics_end - launch.statics);  // the library's own flags are among them
  return message;
}
}
