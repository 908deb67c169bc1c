// Hashes, gathers and compares columns, a thread to a row.

// One column of one block.
struct Place {
  const void* values;    // of text, the offsets
  const bool* valid;     // null if no row is
  const u8* characters;  // of text, from the first offset on
};

// A row's id is block << 32 | row. Blocks count from 1, and id 0 is no row.
struct Cell {
  Place place;
  i64 row;

  __device__ Cell(const Place* places, i64 id) : place(places[id >> 32]), row(id & 0xFFFFFFFFll) {}
  __device__ Cell(const void* values, const bool* valid, const u8* characters, i64 row)
      : place{values, valid, characters}, row(row) {}

  __device__ bool is_valid() const { return place.values && (!place.valid || place.valid[row]); }

  __device__ u64 value(i64 width) const {
    if (width == 8) return ((const u64*)place.values)[row];
    if (width == 4) return ((const u32*)place.values)[row];
    if (width == 2) return ((const u16*)place.values)[row];
    return ((const u8*)place.values)[row];
  }

  __device__ i64 offset(i64 at) const { return ((const i64*)place.values)[at]; }
  __device__ i64 length() const { return offset(row + 1) - offset(row); }
  __device__ const u8* text() const { return place.characters + (offset(row) - offset(0)); }
};

// Folds one key into each row's word. A width of 0 stands for text, here and below.
KERNEL hash_key(i64 rows, const void* values, const bool* valid, const u8* characters, i64 width,
                u64* words) {
  i64 row = thread_number();
  if (row >= rows) return;
  Cell cell(values, valid, characters, row);
  u64 word = mix(words[row]);
  if (!cell.is_valid()) {
    word = ~word;
  } else if (width) {
    word = mix(word ^ cell.value(width));
  } else {
    const u8* text = cell.text();
    i64 length = cell.length();
    word = mix(word ^ length);
    for (i64 start = 0; start < length; start += 8) {
      u64 eight = 0;
      for (i64 at = start; at < length && at < start + 8; at++) eight = eight << 8 | text[at];
      word = mix((word ^ word >> 29) ^ eight);
    }
  }
  words[row] = word ^ word >> 29;
}

// Writes each row's value, or of text its length as an i64. A null gets 0.
KERNEL gather(i64 rows, const Place* places, const i64* ids, i64 width, void* target, bool* valid) {
  i64 row = thread_number();
  if (row >= rows) return;
  Cell cell(places, ids[row]);
  bool is_valid = cell.is_valid();
  u64 value = !is_valid ? 0 : width ? cell.value(width) : cell.length();
  if (width == 8 || width == 0) ((u64*)target)[row] = value;
  if (width == 4) ((u32*)target)[row] = value;
  if (width == 2) ((u16*)target)[row] = value;
  if (width == 1) ((u8*)target)[row] = value;
  if (valid) valid[row] = is_valid;
}

// 2 ** `team_bits` threads share each string, so that long ones are read side by side.
KERNEL gather_text(i64 rows, const Place* places, const i64* ids, const i64* offsets,
                   i64 team_bits, u8* target) {
  i64 row = thread_number() >> team_bits, team = 1ll << team_bits;
  if (row >= rows) return;
  i64 start = offsets[row], length = offsets[row + 1] - start;
  if (!length) return;
  const u8* text = Cell(places, ids[row]).text();
  for (i64 at = thread_number() & (team - 1); at < length; at += team) target[start + at] = text[at];
}

// Sets `differs` if the columns differ in any pair of rows. A pair that lacks a row is skipped.
KERNEL compare(i64 rows, const Place* places, const i64* ids, const Place* other_places,
               const i64* other_ids, i64 width, bool* differs) {
  i64 row = thread_number();
  if (row >= rows) return;
  if (!ids[row] || !other_ids[row]) return;
  Cell one(places, ids[row]), other(other_places, other_ids[row]);
  bool is_same = one.is_valid() == other.is_valid();
  if (is_same && one.is_valid() && width) {
    is_same = one.value(width) == other.value(width);
  } else if (is_same && one.is_valid()) {
    const u8 *text = one.text(), *other_text = other.text();
    i64 length = one.length();
    is_same = length == other.length();
    for (i64 at = 0; is_same && at < length; at++) is_same = text[at] == other_text[at];
  }
  if (!is_same) *differs = true;
}
