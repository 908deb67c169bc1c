// Sorts rows by bucket, keeping their order within each. A block of threads takes a tile of rows.

constexpr int BUCKETS = THREADS;  // so that each thread can look after one
constexpr int WARPS = THREADS / 32;
constexpr int ROWS_EACH = 16;
constexpr int TILE = THREADS * ROWS_EACH;

// Writes each row's bucket, and this tile's rows in each bucket to sizes[bucket * tiles + tile].
// A hot word goes to bucket `ways` + its side. With no words, the rows are dealt out in turn.
KERNEL choose_buckets(i64 rows, const u64* words, i64 used, i64 ways, const i64* hot_words,
                      const i64* hot_sides, i64 hot_count, u8* buckets, i64* sizes, i64 tiles,
                      i64 count) {
  __shared__ int tally[BUCKETS];
  const int own = threadIdx.x;
  tally[own] = 0;
  __syncthreads();

#pragma unroll 4
  for (int turn = 0; turn < ROWS_EACH; turn++) {
    i64 row = (i64)blockIdx.x * TILE + turn * THREADS + own;
    if (row >= rows) break;
    i64 bucket;
    if (words) {
      u64 word = words[row];
      i64 below = count_up_to(hot_words, hot_count, word);
      bool is_hot = below && (u64)hot_words[below - 1] == word;
      bucket = is_hot ? ways + hot_sides[below - 1] : part_of(word, used, ways);
    } else {
      // Each round starts somewhere else, since keys can repeat with any period.
      bucket = (row + part_of(row / ways + rows, 1, ways)) % ways;
    }
    buckets[row] = bucket;
    atomicAdd(&tally[bucket], 1);
  }
  __syncthreads();

  if (own < count) sizes[own * tiles + blockIdx.x] = tally[own];
}

// One array of a block of rows. With no source it gets the rows' ids, or if of bytes, ones.
struct Move {
  const void* source;
  void* target;
  i64 width;
};

struct Tile {
  u64 staged[TILE];       // one array's values, in order of bucket
  i64 shift[BUCKETS];     // from a place in the tile to a place in the target
  u8 bucket_at[TILE];
};

// A warp takes consecutive rows, 32 at a time.
__device__ inline int row_in_tile(int turn) {
  return (threadIdx.x / 32 * ROWS_EACH + turn) * 32 + threadIdx.x % 32;
}

// Goes through shared memory, so that both the reads and the writes are of neighbouring rows.
template <typename T>
__device__ inline void move_array(Move move, Tile& tile, const int (&places)[ROWS_EACH], i64 first,
                                  int filled, i64 first_id) {
  const T* __restrict__ source = (const T*)move.source;
  T* __restrict__ target = (T*)move.target;
#pragma unroll
  for (int turn = 0; turn < ROWS_EACH; turn++) {
    int row = row_in_tile(turn);
    u64 made_up = sizeof(T) == 1 ? 1 : first_id + first + row;
    if (row < filled) tile.staged[places[turn]] = source ? source[first + row] : made_up;
  }
  __syncthreads();
#pragma unroll
  for (int turn = 0; turn < ROWS_EACH; turn++) {
    int place = turn * THREADS + threadIdx.x;
    if (place < filled) target[tile.shift[tile.bucket_at[place]] + place] = tile.staged[place];
  }
  __syncthreads();
}

// `ends` is the running sum of the sizes that choose_buckets wrote.
KERNEL scatter(i64 rows, const u8* buckets, const i64* ends, i64 tiles, i64 count,
               const Move* moves, i64 move_count, i64 first_id) {
  __shared__ Tile tile;
  __shared__ u16 before[WARPS][BUCKETS];  // rows of a bucket that come before a warp's next one
  __shared__ int warp_rows[WARPS];
  const int own = threadIdx.x, warp = own / 32, lane = own % 32;
  const i64 first = (i64)blockIdx.x * TILE;
  const int filled = rows - first < TILE ? rows - first : TILE;

  for (int each = 0; each < WARPS; each++) before[each][own] = 0;
  int places[ROWS_EACH];  // until the rows are counted: the rank in the warp << 8 | the bucket
#pragma unroll
  for (int turn = 0; turn < ROWS_EACH; turn++) {
    int row = row_in_tile(turn);
    places[turn] = row < filled ? buckets[first + row] : 0;
  }
  __syncthreads();

  // Atomics would rank the rows in any order. Lanes that share a bucket find each other by voting.
#pragma unroll
  for (int turn = 0; turn < ROWS_EACH; turn++) {
    int row = row_in_tile(turn), bucket = places[turn];
    if (row - lane >= filled) continue;
    u32 peers = __ballot_sync(ALL_LANES, row < filled);
#pragma unroll
    for (int bit = 1; bit < BUCKETS; bit *= 2) {
      u32 with_bit = __ballot_sync(ALL_LANES, bucket & bit);
      peers &= bucket & bit ? with_bit : ~with_bit;
    }
    int seen = before[warp][bucket];
    __syncwarp();
    if (peers >> lane == 1) before[warp][bucket] = seen + __popc(peers);
    __syncwarp();
    places[turn] |= (seen + __popc(peers & ((1u << lane) - 1))) << 8;
  }
  __syncthreads();

  // Each thread works out where its bucket starts in the tile, and where each warp's part of it.
  int size = 0;
  for (int each = 0; each < WARPS; each++) size += before[each][own];
  int end = size;
  for (int step = 1; step < 32; step *= 2) {
    int lower = __shfl_up_sync(ALL_LANES, end, step);
    if (lane >= step) end += lower;
  }
  if (lane == 31) warp_rows[warp] = end;
  __syncthreads();
  for (int each = 0; each < warp; each++) end += warp_rows[each];
  if (own < count) tile.shift[own] = ends[own * tiles + blockIdx.x] - end;
  for (int each = WARPS - 1; each >= 0; each--) {
    end -= before[each][own];
    before[each][own] = end;
  }
  __syncthreads();

#pragma unroll
  for (int turn = 0; turn < ROWS_EACH; turn++) {
    int row = row_in_tile(turn), bucket = places[turn] & 0xFF;
    places[turn] = before[warp][bucket] + (places[turn] >> 8);
    if (row < filled) tile.bucket_at[places[turn]] = bucket;
  }
  for (i64 each = 0; each < move_count; each++) {
    Move move = moves[each];
    switch (move.width) {
      case 8: move_array<u64>(move, tile, places, first, filled, first_id); break;
      case 4: move_array<u32>(move, tile, places, first, filled, first_id); break;
      case 2: move_array<u16>(move, tile, places, first, filled, first_id); break;
      default: move_array<u8>(move, tile, places, first, filled, first_id);
    }
  }
}
