/* A libFuzzer target that walks its input as the Python reader does. Run it with `make fuzz`.
 * Buffers are small and on the heap, so that the sanitizers see the first byte too far. */
#include <stdlib.h>
#include <string.h>

#include "../megascale/_native/highway.h"
#include "../megascale/_native/scanner.h"

enum { ROOM = 3, STAT_COUNT = 2 };
static const int64_t STAT_IDS[STAT_COUNT] = {1, 2};

static void gather_all(Bytes in, Stats stats, size_t slots, size_t rows) {
  for (size_t slot = 0; slot < slots; slot++) {
    const int64_t *values = stats.cells + (3 * slot + 1) * stats.capacity;
    const int64_t *sizes = values + stats.capacity;
    size_t total = 0;
    for (size_t row = 0; row < rows; row++) total += (size_t)sizes[row];
    uint8_t *text = malloc(total);
    if (scan_gather(in, values, sizes, rows, text, total) != SCAN_DONE) abort();
    free(text);
  }
}

static void read_line(Bytes in, int64_t start, int64_t end, int whole) {
  static const int32_t direct[] = {0, -1, 1}, rows[] = {2, -1};
  static const int64_t ids[] = {-5, 1 << 30};
  RowMap map = {direct, 3, ids, rows, 2, 3, -1000, (int64_t)1 << 50};
  int64_t header[4];
  if (scan_line_header(in, start, end, whole, header) != SCAN_DONE) return;
  if (header[1] > end || header[3] < start || header[3] > end) abort();
  int64_t span[3] = {header[3], end, header[2]};
  Stats stats = {STAT_IDS, STAT_COUNT, malloc(STAT_COUNT * 3 * ROOM * 8), ROOM};
  EventColumns out = {malloc(ROOM * 4), malloc(ROOM * 8), malloc(ROOM * 8)};
  size_t line = 0, count;
  for (ScanStatus status = SCAN_MORE; status == SCAN_MORE;) {
    status = scan_events(in, span, 1, &line, whole, 64, map, stats, out, &count);
    if (status >= 0) gather_all(in, stats, STAT_COUNT, count);
  }
  free(stats.cells), free(out.row), free(out.start_ps), free(out.duration_ps);
}

static void read_entry(Bytes in, const int64_t *span) {
  int64_t key;
  Stats stats = {STAT_IDS, STAT_COUNT, malloc((STAT_COUNT + 2) * 3 * 8), 1};
  if (scan_metadata(in, span, &key, stats) == SCAN_DONE) gather_all(in, stats, STAT_COUNT + 2, 1);
  free(stats.cells);
}

static void read_fields(Bytes in, int64_t position, int64_t end, int is_plane) {
  int64_t *out = malloc(ROOM * 3 * 8);
  size_t count;
  for (ScanStatus status = SCAN_MORE; status == SCAN_MORE;) {
    status = scan_fields(in, &position, end, out, ROOM, &count);
    for (int64_t *field = out; field < out + 3 * count; field += 3) {
      if (!is_plane && field[0] == 1) read_fields(in, field[1], field[2], 1);
      if (is_plane && (field[0] == 4 || field[0] == 5)) read_entry(in, field + 1);
      for (int whole = 0; is_plane && field[0] == 3 && whole < 2; whole++)
        read_line(in, field[1], field[2], whole);
    }
  }
  free(out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Bytes in = {data, size};
  static const uint8_t key[HIGHWAY_KEY_BYTES];
  read_fields(in, 0, (int64_t)size, 0);
  /* As a plane and as a line too, which spares the fuzzer finding their frames. */
  read_fields(in, 0, (int64_t)size, 1);
  read_line(in, 0, (int64_t)size, 0);
  highway_hash64(key, data, size < 100 ? size : 100);
  return 0;
}
