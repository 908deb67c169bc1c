// The part of CUDA C++ that the kernels use, for g++. runtime.cpp implements it.

struct Dimension { unsigned x; };
extern "C" {
extern Dimension threadIdx, blockIdx;
void __syncthreads();
void __syncwarp();
unsigned __ballot_sync(unsigned lanes, int vote);
int __shfl_up_sync(unsigned lanes, int value, unsigned step);
void emulator_atomic(void* address, unsigned long size);
}

#define __global__
#define __device__
#define __launch_bounds__(...)
// One block runs at a time, so all can have the same shared memory.
#define __shared__ __attribute__((section("shared"))) static
#define UNWATCHED __attribute__((no_sanitize("thread"), noinline)) static

template <typename T>
UNWATCHED T atomicAdd(T* address, T value) {
  emulator_atomic(address, sizeof(T));
  T old = *address;
  *address += value;
  return old;
}

UNWATCHED int atomicCAS(int* address, int expected, int value) {
  emulator_atomic(address, sizeof(int));
  int old = *address;
  if (old == expected) *address = value;
  return old;
}

static inline int __ffs(int bits) { return __builtin_ffs(bits); }
static inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
static inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
