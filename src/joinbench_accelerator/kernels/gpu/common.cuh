// What all kernels share. They include no header, so NVRTC alone compiles them, and every
// parameter is a pointer or an i64, so a launch cannot pass one of the wrong size.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

constexpr int THREADS = 256;
constexpr u32 ALL_LANES = 0xFFFFFFFFu;
constexpr u64 ODD = 0x2545F4914F6CDD1Dull;

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)

__device__ inline i64 thread_number() { return (i64)blockIdx.x * THREADS + threadIdx.x; }

// Scrambles a word, one to one. The high bits are the best.
__device__ inline u64 mix(u64 word) {
  word *= ODD;
  word ^= word >> 32;
  return word * 0x5851F42D4C957F2Dull;
}

// Which of `count` parts a word falls in, when earlier stages have split the words `used` ways.
// A later part never has a smaller hash, so rows in order of bucket walk through a hash table.
__device__ inline i64 part_of(u64 word, i64 used, i64 count) {
  return __umul64hi(mix(word) * used, count);
}

// How many of the rising values are at most `wanted`.
__device__ inline i64 count_up_to(const i64* values, i64 count, i64 wanted) {
  i64 low = 0;
  while (count > 0) {
    i64 half = count / 2;
    bool is_within = values[low + half] <= wanted;
    low += is_within ? half + 1 : 0;
    count = is_within ? count - half - 1 : half;
  }
  return low;
}

// Writes the compute capability that the kernels were built for, or 0 if that was not a GPU's.
KERNEL architecture(i64 rows, i64* found) {
  i64 row = thread_number();
  if (row >= rows) return;
#ifdef __CUDA_ARCH__
  found[row] = __CUDA_ARCH__;
#else
  found[row] = 0;
#endif
}
