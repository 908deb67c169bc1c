// Finds equal words through one open-addressing table, a thread to a row.
//
// Each side's rows are numbered in order of bucket. The threads that run together then work in one
// bucket's part of the table, which stays in the L2 cache. The table holds the leader of each group
// of equal words: the number of one of its rows, plus 1.

// Runs of rows that are consecutive both in that order and in their block. `segments` has three
// rows of `count`: the number of each one's first row, that row's id, and its word's address.
__device__ inline i64 segment_of(const i64* segments, i64 count, i64 number) {
  return count_up_to(segments, count, number) - 1;
}

__device__ inline i64 id_of(const i64* segments, i64 count, i64 number) {
  i64 segment = segment_of(segments, count, number);
  return segments[count + segment] + number - segments[segment];
}

KERNEL line_up(i64 rows, const i64* segments, i64 count, u64* words) {
  i64 row = thread_number();
  if (row >= rows) return;
  i64 segment = segment_of(segments, count, row);
  words[row] = ((const u64*)segments[2 * count + segment])[row - segments[segment]];
}

// The ids of rows that are given by their number plus 1, or with no numbers, of every row.
KERNEL find_ids(i64 rows, const i64* segments, i64 count, const int* numbers, i64* ids) {
  i64 row = thread_number();
  if (row >= rows) return;
  i64 number = numbers ? numbers[row] : row + 1;
  ids[row] = number ? id_of(segments, count, number - 1) : 0;
}

// The table has more slots than there are rows, so every search ends.
KERNEL build(i64 rows, const u64* words, i64 used, int* table, i64 slots, bool* repeats) {
  i64 row = thread_number();
  if (row >= rows) return;
  u64 word = words[row];
  // A common word fills most of its bucket. Of each run of it, only the first row goes to the table.
  bool is_repeat = row && words[row - 1] == word;
  for (i64 slot = part_of(word, used, slots); !is_repeat; slot = slot + 1 < slots ? slot + 1 : 0) {
    // A slot is written once, so looking first spares an atomic. Volatile looks past the L1 cache.
    int leader = *(volatile int*)&table[slot];
    if (!leader) leader = atomicCAS(&table[slot], 0, (int)row + 1);
    if (!leader) return;
    is_repeat = words[leader - 1] == word;
  }
  if (!*repeats) *repeats = true;
}

// Writes each row's leader, or 0. If asked, it marks the leaders that were found, and writes the
// result rows that each row gives: its group's size (1 if there are no sizes), or `if_unmatched`.
KERNEL probe(i64 rows, const u64* words, i64 used, const int* table, i64 slots,
             const u64* built_words, int* leaders, bool* seen, const i64* sizes, i64 if_unmatched,
             i64* gives) {
  i64 row = thread_number();
  if (row >= rows) return;
  u64 word = words[row];
  i64 slot = part_of(word, used, slots);
  int leader = table[slot];
  while (leader && built_words[leader - 1] != word) {
    slot = slot + 1 < slots ? slot + 1 : 0;
    leader = table[slot];
  }
  leaders[row] = leader;
  if (seen && leader) seen[leader] = true;
  if (gives) gives[row] = !leader ? if_unmatched : sizes ? sizes[leader] : 1;
}

// Counts the rows that have each leader. CuPy's bincount would keep a count for each block too.
// Neighbours in a warp that have one leader add once, so that a common word's rows do not queue.
KERNEL count_rows(i64 rows, const int* leaders, u64* counts) {
  const i64 row = thread_number();
  const int lane = threadIdx.x % 32, leader = row >= rows ? -1 : leaders[row];
  const bool starts_run = __shfl_up_sync(ALL_LANES, leader, 1) != leader || lane == 0;
  const u32 later_starts = __ballot_sync(ALL_LANES, starts_run) >> lane >> 1;
  const u64 length = later_starts ? __ffs(later_starts) : 32 - lane;
  if (starts_run && leader >= 0) atomicAdd(&counts[leader], length);
}

// Writes the two ids of each result row from `first` on. `ends` is the running sum of `gives`.
// If words repeat, `members` lists the building rows by group, and `group_ends` where each ends.
KERNEL expand(i64 rows, i64 first, const i64* ends, const int* leaders, i64 probing_rows,
              const i64* group_ends, const i64* members, const i64* probing, i64 probing_count,
              const i64* building, i64 building_count, i64* probed, i64* built) {
  i64 row = thread_number();
  if (row >= rows) return;
  i64 prober = count_up_to(ends, probing_rows, first + row);
  i64 leader = leaders[prober], partner = leader - 1;
  if (leader && members) partner = members[group_ends[leader] - (ends[prober] - first - row)];
  probed[row] = id_of(probing, probing_count, prober);
  built[row] = leader ? id_of(building, building_count, partner) : 0;
}
