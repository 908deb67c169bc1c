// Executes a CUDA kernel on the CPU, and checks its every use of memory.
//
// Each thread of a block is a fiber, which runs until it must wait for others or meets an atomic.
// Blocks and threads take their turns in an order that changes from launch to launch.
//
// Kernels are compiled with -fsanitize=thread and linked with this in place of the sanitizer's own
// library, so g++ calls the __tsan functions below before each load and store.

#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <ucontext.h>

extern "C" {
struct Dimension { unsigned x; } threadIdx, blockIdx;
uint64_t emulator_atomics;
extern char __start_shared[] __attribute__((weak)), __stop_shared[] __attribute__((weak));
extern char __ehdr_start[], _end[];
}

namespace {

using Word = uint64_t;
using Kernel = void (*)(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word,
                        Word, Word, Word);
constexpr int MOST_THREADS = 256, STACK_BYTES = 32 << 10, MOST_SHARED_BYTES = 48 << 10;
constexpr int SEVERAL_LANES = -1, SEVERAL_WARPS = -2;

enum State { READY, AT_BARRIER, AT_WARP, DONE };
struct Fiber {
  jmp_buf place;
  State state;
  int offered;
};
struct Warp {
  int waiting;
  int offered[32];
  Word epoch;  // since its last __syncwarp
};
struct Access {
  int thread, warp;
  Word block_epoch, warp_epoch;
};
// What last happened to one byte of shared memory.
struct Shadow {
  Access write, read, atomic;
};
struct Range { Word start, stop; };

Fiber fibers[MOST_THREADS];
Warp warps[MOST_THREADS / 32];
Shadow shadows[MOST_SHARED_BYTES];
alignas(16) char stacks[MOST_THREADS][STACK_BYTES];
jmp_buf scheduler, failure;
char message[200];

Kernel kernel;
const Word* arguments;
const Range *ranges, *recent;
int range_count;
Word epoch, block_epoch, first_epoch, random_state = 88172645463325252ull;

[[noreturn]] void fail(const char* fault) {
  snprintf(message, sizeof message, "%s, in thread %u of block %u", fault, threadIdx.x, blockIdx.x);
  _longjmp(failure, 1);
}

Word next_random() {
  random_state ^= random_state << 13;
  random_state ^= random_state >> 7;
  return random_state ^= random_state << 17;
}

void yield(State state) {
  Fiber& own = fibers[threadIdx.x];
  own.state = state;
  if (!_setjmp(own.place)) _longjmp(scheduler, 1);
}

void run_threads() {
  for (;;) {
    yield(DONE);
    const Word* a = arguments;
    kernel(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13],
           a[14], a[15]);
  }
}

// ucontext makes a system call at each switch, so it only gets a fiber onto its stack.
void make_fibers() {
  static ucontext_t context;
  for (threadIdx.x = 0; threadIdx.x < MOST_THREADS; threadIdx.x++) {
    getcontext(&context);
    context.uc_stack = {stacks[threadIdx.x], 0, STACK_BYTES};
    makecontext(&context, run_threads, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
  }
}

void resume(int thread) {
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) _longjmp(fibers[thread].place, 1);
}

void run_block(int threads) {
  first_epoch = block_epoch = ++epoch;
  for (int thread = 0; thread < threads; thread++) fibers[thread].state = READY;
  for (Warp& warp : warps) warp.waiting = 0;
  // An odd step visits every thread, since their number is a power of two.
  int thread = next_random() % threads, step = next_random() % threads | 1;
  for (;;) {
    bool has_moved = false;
    int at_barrier = 0, done = 0;
    for (int turn = 0; turn < threads; turn++, thread = (thread + step) & (threads - 1)) {
      if (fibers[thread].state == READY) has_moved = true, resume(thread);
      at_barrier += fibers[thread].state == AT_BARRIER;
      done += fibers[thread].state == DONE;
    }
    if (done == threads) return;
    if (at_barrier == threads) {
      block_epoch = ++epoch;
      for (int each = 0; each < threads; each++) fibers[each].state = READY;
    } else if (!has_moved) {
      fail("a barrier that not every thread reaches");
    }
  }
}

// Waits for the whole warp, and gives what each of its lanes offered.
Warp& meet(unsigned lanes, int offered, bool orders_memory) {
  if (lanes != 0xFFFFFFFFu) fail("a part of a warp, which is not emulated");
  Warp& warp = warps[threadIdx.x / 32];
  fibers[threadIdx.x].offered = offered;
  if (++warp.waiting < 32) {
    yield(AT_WARP);
    return warp;
  }
  warp.waiting = 0;
  if (orders_memory) warp.epoch = ++epoch;
  for (int lane = 0; lane < 32; lane++) {
    Fiber& fiber = fibers[threadIdx.x / 32 * 32 + lane];
    warp.offered[lane] = fiber.offered;
    fiber.state = READY;
  }
  return warp;
}

bool races_with(const Access& earlier) {
  int thread = threadIdx.x, warp = thread / 32;
  if (earlier.block_epoch != block_epoch || earlier.thread == thread) return false;
  return earlier.warp != warp || earlier.warp_epoch == warps[warp].epoch;
}

void record(Access& last) {
  int thread = threadIdx.x, warp = thread / 32;
  Access now = {thread, warp, block_epoch, warps[warp].epoch};
  if (races_with(last)) now.thread = SEVERAL_LANES;
  if (races_with(last) && last.warp != warp) now.warp = SEVERAL_WARPS;
  last = now;
}

enum Use { READ, WRITE, ATOMIC };

void check_shared(Word offset, Word size, Use use) {
  if (offset + size > MOST_SHARED_BYTES) fail("more shared memory than a block has");
  for (Shadow* byte = shadows + offset; byte < shadows + offset + size; byte++) {
    if (races_with(byte->write) || (use != READ && races_with(byte->read)) ||
        (use != ATOMIC && races_with(byte->atomic)))
      fail("a race in shared memory");
    if (use != WRITE && byte->write.block_epoch < first_epoch)
      fail("a read of shared memory that nothing wrote");
    record(use == READ ? byte->read : use == WRITE ? byte->write : byte->atomic);
  }
}

void check(const void* address, Word size, Word alignment, Use use) {
  Word at = (Word)address;
  if (at - (Word)stacks[threadIdx.x] < STACK_BYTES) return;
  if (at % alignment) fail("a misaligned address");
  if (at >= (Word)__start_shared && at < (Word)__stop_shared)
    return check_shared(at - (Word)__start_shared, size, use);
  // threadIdx, and the compiler's constants.
  if (use == READ && at >= (Word)__ehdr_start && at < (Word)_end) return;
  if (recent && at >= recent->start && at + size <= recent->stop) return;
  int low = 0, high = range_count;
  while (low < high) {
    int middle = (low + high) / 2;
    ranges[middle].start <= at ? low = middle + 1 : high = middle;
  }
  if (!low || at + size > ranges[low - 1].stop)
    fail(use == READ ? "a read outside every device array" : "a write outside every device array");
  recent = &ranges[low - 1];
}

}  // namespace

extern "C" {

// `allocations` are the device's arrays, in order of address. Gives the fault, if there was one.
const char* emulator_launch(Kernel function, Word blocks, Word threads, const Word* values,
                            const Range* allocations, Word allocation_count) {
  static bool has_fibers;
  if (!blocks || threads > MOST_THREADS || threads < 32 || threads & (threads - 1))
    return "a grid or block of a size that is not emulated";
  kernel = function, arguments = values;
  ranges = allocations, range_count = allocation_count, recent = nullptr;
  if (!has_fibers) make_fibers();
  has_fibers = true;
  if (_setjmp(failure)) {
    has_fibers = false;
    return message;
  }
  Word first = next_random() % blocks, is_backwards = next_random() % 2;
  for (Word turn = 0; turn < blocks; turn++) {
    blockIdx.x = (first + (is_backwards ? blocks - turn : turn)) % blocks;
    run_block(threads);
  }
  return nullptr;
}

void __syncthreads() { yield(AT_BARRIER); }
void __syncwarp() { meet(0xFFFFFFFFu, 0, true); }

unsigned __ballot_sync(unsigned lanes, int vote) {
  Warp& warp = meet(lanes, vote, false);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; lane++) votes |= (unsigned)(warp.offered[lane] != 0) << lane;
  return votes;
}

int __shfl_up_sync(unsigned lanes, int value, unsigned step) {
  unsigned lane = threadIdx.x % 32;
  return meet(lanes, value, false).offered[lane >= step ? lane - step : lane];
}

// Others may run first, and change what this thread has only just read.
void emulator_atomic(void* address, unsigned long size) {
  emulator_atomics++;
  yield(READY);
  check(address, size, size, ATOMIC);
}

#define WATCH(size) \
  void __tsan_read##size(void* at) { check(at, size, size < 8 ? size : 8, READ); } \
  void __tsan_write##size(void* at) { check(at, size, size < 8 ? size : 8, WRITE); }
WATCH(1) WATCH(2) WATCH(4) WATCH(8) WATCH(16)
void __tsan_read_range(void* at, unsigned long size) { check(at, size, 1, READ); }
void __tsan_write_range(void* at, unsigned long size) { check(at, size, 1, WRITE); }
void __tsan_init() {}
void __ubsan_handle_out_of_bounds(void*, void*) { fail("an index outside its array"); }
void __ubsan_handle_shift_out_of_bounds(void*, void*, void*) { fail("a shift that is too far"); }
}
