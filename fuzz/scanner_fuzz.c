/* A libFuzzer target that walks its input as the Python reader does. Run it with `make fuzz`.
 * Buffers are small and on the heap, so that the sanitizers see the first byte too far. */
#include <stdlib.h>
#include <string.h>

#include "../megascale/_native/highway.h"
#include "../megascale/_native/json_members.h"
#include "../megascale/_native/ops.h"
#include "../megascale/_native/scanner.h"
#include "../megascale/_native/stack_pass.h"
#include "../megascale/_native/task_graph.h"
#include "../megascale/_native/texts.h"

enum { ROOM = 3, STAT_COUNT = 3, OPS = 4, MARKS = 2 };
static const int64_t STAT_IDS[STAT_COUNT] = {1, 2, 3};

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

static OpPass new_pass(const uint8_t *flags, const int64_t *marks, size_t room) {
  OpPass pass = {calloc(1, sizeof(PassState)), flags, calloc(OPS, sizeof(OpSums)),
                 OPS, marks, calloc(MARKS, sizeof(BeforeMark)),
                 MARKS, malloc(room * sizeof(OpenEvent) + 1), room,
                 malloc(room * sizeof(KeptEvent) + 1), room, INT64_MIN, INT64_MAX};
  pass.state->busy.reached = pass.state->latest_start = INT64_MIN;
  return pass;
}

static void free_pass(OpPass pass) {
  if (pass.state->depth > pass.open_capacity || pass.state->kept > pass.kept_capacity) abort();
  free(pass.state), free(pass.sums), free(pass.before);
  free(pass.open), free(pass.kept);
}

static void read_line(Bytes in, int64_t start, int64_t end, int whole, int as_numbers) {
  static const uint8_t flags[OPS] = {KEEP, 0, NO_PROGRAM, KEEP};
  static const int64_t marks[MARKS] = {100, 1 << 20};
  static const int32_t direct[] = {0, -1, 1}, rows[] = {2, -1};
  static const int64_t ids[] = {-5, 1 << 30};
  RowMap map = {direct, 3, ids, rows, 2, 3, -1000, (int64_t)1 << 50};
  int64_t header[5];
  if (scan_line_header(in, start, end, whole, header) != SCAN_DONE) return;
  if (header[1] > end || header[3] < start || header[3] > end) abort();
  Line span = {header[3], end, header[2], 0};
  uint32_t seen;
  Stats stats = {STAT_IDS, STAT_COUNT, malloc(STAT_COUNT * (as_numbers ? 1 : 3) * ROOM * 8), ROOM};
  EventColumns out = {malloc(ROOM * 4), malloc(ROOM * 8), malloc(ROOM * 8), as_numbers ? &seen : 0};
  OpPass pass = new_pass(flags, marks, 4 * ROOM);
  Sink sink = {offer_ops, &pass};
  size_t line = 0, count;
  for (ScanStatus status = SCAN_MORE; status == SCAN_MORE;) {
    seen = 0;
    status = scan_events(in, &span, 1, &line, whole, 200, map, stats, out,
                         as_numbers ? &sink : NULL, &count);
    if (status >= 0 && !as_numbers) gather_all(in, stats, STAT_COUNT, count);
  }
  free_pass(pass);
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

/* The scanner's fast path reads only events whose layout it has met, so make a line of repeats. */
static void read_repeated(Bytes events) {
  static const uint8_t name[] = {2 << 3 | 2, 1, 'x'};
  if (!events.size || events.size > 200) return;
  size_t size = sizeof name + (400 / events.size + 1) * events.size;
  uint8_t *line = memcpy(malloc(size), name, sizeof name);
  for (size_t at = sizeof name; at < size; at += events.size)
    memcpy(line + at, events.data, events.size);
  for (int as_numbers = 0; as_numbers < 2; as_numbers++)
    read_line((Bytes){line, size}, 0, (int64_t)size, 0, as_numbers);
  free(line);
}

static void *copy_of(const uint8_t *from, size_t size) {
  return memcpy(malloc(size + !size), from, size);
}

static void run_second_pass(const uint8_t *table, const OpPass *first) {
  enum { COLLECTIVES = 2, FIELDS = sizeof(OpKind) / 8 };
  int64_t *kinds = malloc(OPS * sizeof(OpKind));
  for (int i = 0; i < OPS * FIELDS; i++) kinds[i] = (int8_t)table[i];
  Span *span = copy_of((const uint8_t *)first->marks, sizeof(Span));
  CollectivePass pass = {
      (OpKind *)kinds, OPS, first->marks, malloc(MARKS * sizeof(AtMark)), MARKS,
      span, table[0] & 1, span, 1, 2, 1000,
      calloc(COLLECTIVES, sizeof(DcnTotals)), calloc(COLLECTIVES, sizeof(OpenTransfer)),
      COLLECTIVES,
      calloc(COLLECTIVES, sizeof(IciTotals)), calloc(COLLECTIVES, sizeof(OpenIci)), COLLECTIVES,
      malloc(ROOM * sizeof(DcnOccurrence)), malloc(ROOM * sizeof(IciOccurrence)), ROOM, ROOM};
  pass_collectives(first->kept, first->state->kept, &pass);
  free(kinds), free(span), free(pass.at_marks), free(pass.dcn_totals), free(pass.open_transfers);
  free(pass.ici_totals), free(pass.open_ici), free(pass.dcn), free(pass.ici);
}

/* Takes the input as tables of ops and then as events, with any values at all. */
static void run_op_loops(Bytes in) {
  enum { KINDS = OPS * sizeof(OpKind) / 8, HEAD = KINDS + OPS + MARKS * 8, EVENT = 17 };
  if (in.size < HEAD) return;
  size_t count = (in.size - HEAD) / EVENT;
  const uint8_t *rest = in.data + HEAD;
  int32_t *op = malloc(count * 4 + 1);
  for (size_t i = 0; i < count; i++) op[i] = (int8_t)rest[16 * count + i];
  int64_t *start = copy_of(rest, 8 * count), *duration = copy_of(rest + 8 * count, 8 * count);
  uint8_t *flags = copy_of(in.data + KINDS, OPS);
  int64_t *marks = copy_of(in.data + KINDS + OPS, MARKS * 8);
  OpPass pass = new_pass(flags, marks, 2 * count);
  pass_ops((OpEvents){op, start, duration, {0}, count}, &pass);
  pass_ops((OpEvents){op, start, duration, {duration, start}, count}, &pass);
  run_second_pass(in.data, &pass);
  free_pass(pass);
  free(op), free(start), free(duration), free(flags), free(marks);
}

/* Spans must ascend and stay in bounds, as Arrow takes them for its offsets. */
static void read_json(Bytes in, size_t capacity) {
  JsonMember *out = malloc(capacity * sizeof(JsonMember));
  size_t count, used;
  scan_json_members(in, out, capacity, &count, &used);
  if (count > capacity || used > in.size) abort();
  int64_t reached = 0;
  for (JsonMember *m = out; m < out + count; reached = m++->value[1])
    if (m->key[0] < reached || m->key[1] < m->key[0] || m->value[0] < m->key[1] ||
        m->value[1] < m->value[0] || (size_t)m->value[1] > in.size)
      abort();
  free(out);
}

/* Takes the input as pieces of time and then as events. With `tame`, both are in order, and the
 * rows must then add up to exactly the pieces' time. Otherwise they have any values at all. */
static void run_stack_pass(Bytes in, int tame) {
  enum { PIECES = 4, EVENT = 4 };
  static StackState *state;
  if (in.size < PIECES * sizeof(Piece)) return;
  if (!state) state = calloc(1, sizeof(StackState));
  /* Clearing it all would take most of the fuzzer's time, and the last input left no node. */
  state->rows = state->piece = state->depth = 0, state->now = INT64_MIN;
  Piece *pieces = copy_of(in.data, PIECES * sizeof(Piece));
  uint64_t expected = 0, total = 0;
  for (int64_t i = 0, at = 0; tame && i < PIECES; at = pieces[i++].end) {
    const uint8_t *own = in.data + 4 * i;
    pieces[i] = (Piece){at + own[0], at + own[0] + 16 * own[1], own[2], own[3] & 1};
    expected += 16u * own[1] * own[2];
  }
  size_t count = (in.size - PIECES * sizeof(Piece)) / EVENT + 1;
  int32_t *name = malloc(count * 4);
  int64_t *start = malloc(count * 8), *end = malloc(count * 8), at = 0;
  for (size_t i = 0; i + 1 < count; i++) {
    const uint8_t *own = in.data + PIECES * sizeof(Piece) + EVENT * i;
    name[i] = (int8_t)own[0], start[i] = at += own[1], end[i] = at + (own[2] << own[3] % 12);
    if (!tame) memcpy(start + i, own - 16, 8), memcpy(end + i, own - 8, 8);
  }
  name[count - 1] = 0, start[count - 1] = INT64_MAX - 1, end[count - 1] = INT64_MAX;
  static StackRow rows[2 * MOST_ROWS_AT_ONCE + 64];
  StackPass pass = {state, pieces, PIECES, rows, sizeof rows / sizeof *rows};
  int is_whole = pass_stacks(name, start, end, count, pass) == count;
  for (size_t row = 0; row < state->rows; row++) {
    if (rows[row].parent >= (int64_t)row) abort();
    if (rows[row].parent < 0) total += rows[row].total;
  }
  if (tame && is_whole && total != expected) abort();
  if (state->callees || state->nodes[0].total) memset(state, 0, sizeof *state);
  free(pieces), free(name), free(start), free(end);
}

/* Takes the input's first bytes as the starts and sizes of texts in the rest, in bounds or not. */
static void run_text_loops(Bytes in, size_t room) {
  enum { TEXTS = 8, HEAD = 2 * TEXTS };
  if (in.size < HEAD) return;
  int64_t starts[TEXTS], sizes[TEXTS], integers[TEXTS];
  for (int i = 0; i < TEXTS; i++) starts[i] = (int8_t)in.data[i], sizes[i] = in.data[TEXTS + i] - 1;
  if (sizes[0] > 127) sizes[0] *= 3; /* past the longest number */
  Texts texts = {{in.data + HEAD, in.size - HEAD}, starts, sizes, TEXTS};
  double reals[TEXTS];
  if (read_integers(texts, integers) && read_reals(texts, reals))
    for (int i = 0; i < TEXTS; i++)
      if (integers[i] != INT64_MIN && reals[i] != (double)integers[i]) abort();
  uint8_t flags[TEXTS] = {0};
  search_texts(texts, (Bytes){in.data + 1, in.data[0] % 4}, flags);
  uint8_t *copy = malloc(40 * room);
  int64_t new_sizes[TEXTS];
  if (drop_names(texts, new_sizes, copy, 40 * room))
    for (int i = 0; i < TEXTS; i++)
      if (new_sizes[i] > sizes[i]) abort();
  free(copy);
  Dictionary d = {in.size, calloc(room, 4), room, calloc(room + 1, 8), 0, room,
                  malloc(40 * room), 40 * room};
  int32_t codes[TEXTS];
  if (encode_texts(texts, &d, codes))
    for (int i = 0; i < TEXTS; i++)
      for (int j = 0; j < i; j++) {
        int same = sizes[i] == sizes[j] &&
                   !memcmp(texts.in.data + starts[i], texts.in.data + starts[j], (size_t)sizes[i]);
        if (same != (codes[i] == codes[j])) abort();
      }
  free(d.slots), free(d.offsets), free(d.pool);
}

/* A small whole number, or else a double with any bits at all. */
static double real_at(const uint8_t *at, int tame) {
  double value = *at;
  if (!tame) memcpy(&value, at, sizeof value);
  return value;
}

/* Takes the input as tasks and then as edges. With `tame`, their numbers are in range, and no task
 * may then end sooner than its own work and the tasks before it allow. */
static void run_task_graph(Bytes in, int tame) {
  enum { HEAD = 3, TASK = 4, EDGE = 3, MOST_EDGES = 64, RESOURCES = 4 };
  size_t tasks = in.size ? in.data[0] % 32 + 1 : 1, used = HEAD + TASK * tasks + sizeof(double);
  if (in.size < used) return;
  size_t edges = (in.size - used) / EDGE % MOST_EDGES;
  int64_t *resource = malloc(tasks * 8), *before = malloc(edges * 8), *after = malloc(edges * 8);
  double *work = malloc(tasks * 8), *share = malloc(tasks * 8), *times = malloc(tasks * 8);
  double *lag = malloc(edges * 8);
  const uint8_t *at = in.data + HEAD;
  for (size_t i = 0; i < tasks; i++, at += TASK) {
    resource[i] = tame ? at[0] % (RESOURCES + 1) - 1 : (int8_t)at[0];
    work[i] = real_at(at + 1, tame), share[i] = real_at(at + 2, tame) + tame;
    times[i] = real_at(at + 3, tame);
  }
  for (size_t i = 0; i < edges; i++, at += EDGE) {
    before[i] = tame ? (int64_t)(at[0] % tasks) : (int8_t)at[0];
    after[i] = tame ? (int64_t)(at[1] % tasks) : (int8_t)at[1];
    lag[i] = real_at(at + 2, tame);
  }
  TaskGraph graph = {resource, work, share, tasks, before, after, lag, edges,
                     in.data[1] % (RESOURCES + 1), tame ? RESOURCES : in.data[2]};
  if (play_tasks(graph, times) != PLAYED && tame) abort();
  for (size_t i = 0; tame && i < tasks; i++)
    if (times[i] + 1e-6 < in.data[HEAD + TASK * i + 3] + work[i]) abort();
  for (size_t i = 0; tame && i < edges; i++)
    if (times[after[i]] + 1e-6 < times[before[i]] + lag[i] + work[after[i]]) abort();
  free(resource), free(work), free(share), free(times), free(before), free(after), free(lag);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Bytes in = {data, size};
  static const uint8_t key[HIGHWAY_KEY_BYTES];
  read_fields(in, 0, (int64_t)size, 0);
  /* As a plane and as a line too, which spares the fuzzer finding their frames. */
  read_fields(in, 0, (int64_t)size, 1);
  read_line(in, 0, (int64_t)size, 0, 0);
  read_line(in, 0, (int64_t)size, 0, 1);
  read_repeated(in);
  run_op_loops(in);
  read_json(in, ROOM);
  read_json(in, size / 3 + 1);
  run_text_loops(in, ROOM);
  run_text_loops(in, 16);
  run_stack_pass(in, 0);
  run_stack_pass(in, 1);
  run_task_graph(in, 0);
  run_task_graph(in, 1);
  highway_hash64(key, data, size < 100 ? size : 100);
  return 0;
}
