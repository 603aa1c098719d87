/* A libFuzzer target that walks its input as the Python reader does. Run it with `make fuzz`.
 * Buffers are small and on the heap, so that the sanitizers see the first byte too far. */
#include <stdlib.h>
#include <string.h>

#include "../megascale/_native/highway.h"
#include "../megascale/_native/ops.h"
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

static void read_line(Bytes in, int64_t start, int64_t end, int whole, int as_numbers) {
  static const int32_t direct[] = {0, -1, 1}, rows[] = {2, -1};
  static const int64_t ids[] = {-5, 1 << 30};
  RowMap map = {direct, 3, ids, rows, 2, 3, -1000, (int64_t)1 << 50};
  int64_t header[4];
  if (scan_line_header(in, start, end, whole, header) != SCAN_DONE) return;
  if (header[1] > end || header[3] < start || header[3] > end) abort();
  int64_t span[3] = {header[3], end, header[2]};
  uint32_t seen;
  Stats stats = {STAT_IDS, STAT_COUNT, malloc(STAT_COUNT * (as_numbers ? 1 : 3) * ROOM * 8), ROOM};
  EventColumns out = {malloc(ROOM * 4), malloc(ROOM * 8), malloc(ROOM * 8), as_numbers ? &seen : 0};
  size_t line = 0, count;
  for (ScanStatus status = SCAN_MORE; status == SCAN_MORE;) {
    seen = 0;
    status = scan_events(in, span, 1, &line, whole, 200, map, stats, out, &count);
    if (status >= 0 && !as_numbers) gather_all(in, stats, STAT_COUNT, count);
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
      for (int way = 0; is_plane && field[0] == 3 && way < 4; way++)
        read_line(in, field[1], field[2], way & 1, way >> 1);
    }
  }
  free(out);
}

static void* copy_of(const uint8_t* from, size_t size) {
  return memcpy(malloc(size + !size), from, size);
}

/* Takes the input as a table of ops and then as events, with any values at all. */
static void run_op_loops(Bytes in) {
  enum { OPS = 4, COLLECTIVES = 2, MARKS = 2, HEAD = OPS * 3 + MARKS * 8, EVENT = 17 };
  if (in.size < HEAD) return;
  size_t count = (in.size - HEAD) / EVENT;
  const uint8_t *rest = in.data + HEAD;
  int32_t *op = malloc(count * 4 + 1);
  for (size_t i = 0; i < count; i++) op[i] = (int8_t)rest[16 * count + i];
  int64_t *start = copy_of(rest, 8 * count), *duration = copy_of(rest + 8 * count, 8 * count);
  Events events = {op, start, duration, count, OPS};
  OpRole *roles = malloc(OPS * sizeof *roles);
  for (int i = 0; i < OPS; i++) roles[i] = (OpRole){(int8_t)in.data[i], (int8_t)in.data[OPS + i]};
  uint8_t *wanted = copy_of(in.data + 2 * OPS, OPS);
  int64_t *marks = copy_of(in.data + 3 * OPS, MARKS * 8), *chosen = malloc(8 * count + 1);
  uint64_t *added = calloc(MARKS + 1, 8);
  int64_t reached = INT64_MIN;
  if (choose_events(events, wanted, chosen) > (int64_t)count) abort();
  cover_events(events, wanted, marks, MARKS, added, &reached);
  cover_events(events, NULL, marks, MARKS, added, &reached);
  OpenEvents open = {malloc(ROOM * sizeof(OpenEvent)), ROOM, 0};
  OpSums *sums = calloc(OPS, sizeof *sums);
  if (add_self_times(events, &open, sums) > count || open.depth > ROOM) abort();
  OpPass pass = {open, sums, marks, MARKS, added, INT64_MIN,
                 {malloc(EVENT_COLUMNS * 8 * count + 1), count, 0},
                 {malloc(ICI_EVENT_COLUMNS * 8 * count + 1), count, 0}};
  if (pass_ops(events, duration, start, wanted, &pass) > count || pass.open.depth > ROOM) abort();
  free(pass.kept.cells), free(pass.ici.cells);
  for (int is_ici = 0; is_ici < 2; is_ici++) {
    Occurrences out = {malloc((is_ici ? ICI_COLUMNS : DCN_COLUMNS) * ROOM * 8),
                       calloc(COLLECTIVES, 8), calloc(COLLECTIVES * PAIRING_STATE, 8), ROOM,
                       COLLECTIVES};
    if (is_ici) pair_ici(events, start, roles, out);
    else pair_transfers(events, roles, 1000, out);
    free(out.cells), free(out.next), free(out.state);
  }
  free(op), free(start), free(duration), free(roles), free(wanted), free(marks), free(chosen);
  free(added), free(open.events), free(sums);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Bytes in = {data, size};
  static const uint8_t key[HIGHWAY_KEY_BYTES];
  read_fields(in, 0, (int64_t)size, 0);
  /* As a plane and as a line too, which spares the fuzzer finding their frames. */
  read_fields(in, 0, (int64_t)size, 1);
  read_line(in, 0, (int64_t)size, 0, 0);
  read_line(in, 0, (int64_t)size, 0, 1);
  run_op_loops(in);
  highway_hash64(key, data, size < 100 ? size : 100);
  return 0;
}
