#include "scanner.h"

#include <string.h>

enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2, GROUP_START = 3, GROUP_END = 4, FIXED32 = 5 };
enum { STAT_UINT64 = 3, STAT_INT64 = 4, STAT_TEXT = 5, STAT_REFERENCE = 7 };
enum { MOST_GROUP_DEPTH = 64, MOST_NUMBERS = 16 };

#define TAG(number, wire_type) ((number) << 3 | (wire_type))
#define TRY(call)                          \
  do {                                     \
    ScanStatus status_ = (call);           \
    if (status_ != SCAN_DONE) return status_; \
  } while (0)

#if defined(__GNUC__)
#define INLINE static inline __attribute__((always_inline))
#define USUALLY(condition) __builtin_expect(condition, 1)
#define WORDS_ARE_QUICK (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)
#else
#define INLINE static inline
#define USUALLY(condition) (condition)
#define WORDS_ARE_QUICK 0
#endif

/* `at` never passes `end`. Bytes up to `limit`, the end of the input, are safe to load. */
typedef struct {
  const uint8_t *at, *end, *limit;
} Reader;

INLINE ScanStatus open_span(Bytes in, int64_t start, int64_t end, Reader *r) {
  if (start < 0 || end < start || (uint64_t)end > in.size) return SCAN_MALFORMED;
  *r = (Reader){in.data + start, in.data + end, in.data + in.size};
  return SCAN_DONE;
}

INLINE size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

/* Joins the seven-bit pieces of a varint whose other bits are cleared. */
#define JOIN_PIECES(x)                                                        \
  do {                                                                        \
    (x) -= ((x) & 0x7f007f007f007f00u) >> 1;                                  \
    (x) = ((x) & 0x00003fff00003fffu) | ((x) & 0x3fff00003fff0000u) >> 2;     \
    (x) = ((x) & 0xffffffffu) | ((x) >> 32) << 28;                            \
  } while (0)

INLINE uint64_t load_word(const uint8_t *at) {
  uint64_t word;
  memcpy(&word, at, 8);
  return word;
}

INLINE ScanStatus read_long_varint(Reader *r, uint64_t *value) {
#if WORDS_ARE_QUICK
  /* Ids and times vary in length unpredictably, so decode them without a branch for each byte. */
  if (r->limit - r->at >= 8) {
    uint64_t word = load_word(r->at), stops = ~word & 0x8080808080808080u;
    if (stops) {
      int size = (__builtin_ctzll(stops) >> 3) + 1;
      if (size > r->end - r->at) return SCAN_CUT_SHORT;
      *value = word & (stops ^ (stops - 1)) & 0x7f7f7f7f7f7f7f7fu;
      JOIN_PIECES(*value);
      r->at += size;
      return SCAN_DONE;
    }
  }
#endif
  uint64_t result = 0;
  for (int shift = 0; shift < 70; shift += 7) {
    if (r->at == r->end) return SCAN_CUT_SHORT;
    uint8_t byte = *r->at++;
    result |= (uint64_t)(byte & 0x7f) << shift;
    if (byte < 0x80) {
      *value = result;
      return SCAN_DONE;
    }
  }
  return SCAN_MALFORMED;
}

/* For tags and sizes, which nearly always take one byte. */
INLINE ScanStatus read_varint(Reader *r, uint64_t *value) {
  if (r->at == r->end || *r->at >= 0x80) return read_long_varint(r, value);
  *value = *r->at++;
  return SCAN_DONE;
}

INLINE ScanStatus advance(Reader *r, uint64_t size) {
  if (size > (uint64_t)(r->end - r->at)) return SCAN_CUT_SHORT;
  r->at += size;
  return SCAN_DONE;
}

INLINE ScanStatus read_delimited(Reader *r, Reader *inner) {
  uint64_t size;
  TRY(read_varint(r, &size));
  inner->at = r->at;
  TRY(advance(r, size));
  inner->end = r->at;
  inner->limit = r->limit;
  return SCAN_DONE;
}

static ScanStatus skip_value(Reader *r, uint64_t tag, int depth) {
  uint64_t value;
  if (tag >> 3 == 0 || tag > UINT32_MAX) return SCAN_MALFORMED;
  switch (tag & 7) {
    case VARINT:
      return read_varint(r, &value);
    case FIXED64:
      return advance(r, 8);
    case FIXED32:
      return advance(r, 4);
    case DELIMITED:
      TRY(read_varint(r, &value));
      return advance(r, value);
    case GROUP_START:
      while (depth < MOST_GROUP_DEPTH) {
        TRY(read_varint(r, &value));
        if (value == TAG(tag >> 3, GROUP_END)) return SCAN_DONE;
        TRY(skip_value(r, value, depth + 1));
      }
  }
  return SCAN_MALFORMED;
}

/* Works on a copy, so that the caller's reader can stay in registers. */
INLINE ScanStatus skip(Reader *r, uint64_t tag) {
  Reader copy = *r;
  ScanStatus status = skip_value(&copy, tag, 0);
  r->at = copy.at;
  return status;
}

INLINE void put_cell(Stats stats, size_t slot, size_t row, int64_t kind, uint64_t value,
                     int64_t size) {
  int64_t *cell = stats.cells + slot * 3 * stats.capacity + row;
  cell[0] = kind;
  cell[stats.capacity] = (int64_t)value;
  cell[2 * stats.capacity] = size;
}

INLINE ScanStatus read_stat(Bytes in, Reader r, Stats stats, size_t row) {
  uint64_t tag, id = 0, value = 0;
  int64_t kind = 0, size = 0;
  Reader text;
  while (r.at < r.end) {
    TRY(read_varint(&r, &tag));
    switch (tag) {
      case TAG(1, VARINT):
        TRY(read_varint(&r, &id));
        continue;
      case TAG(2, FIXED64):
        TRY(advance(&r, 8));
        value = 0, size = 0;
        for (int i = 1; i <= 8; i++) value = value << 8 | r.at[-i];
        break;
      case TAG(3, VARINT):
      case TAG(4, VARINT):
      case TAG(7, VARINT):
        TRY(read_varint(&r, &value));
        size = 0;
        break;
      case TAG(5, DELIMITED):
      case TAG(6, DELIMITED):
      case TAG(8, DELIMITED):
        TRY(read_delimited(&r, &text));
        value = (uint64_t)(text.at - in.data), size = text.end - text.at;
        break;
      default:
        TRY(skip(&r, tag));
        continue;
    }
    kind = (int64_t)(tag >> 3);
  }
  for (size_t slot = 0; slot < stats.count; slot++)
    if ((uint64_t)stats.ids[slot] == id) put_cell(stats, slot, row, kind, value, size);
  return SCAN_DONE;
}

ScanStatus scan_fields(Bytes in, int64_t *position, int64_t end, int64_t *out, size_t capacity,
                       size_t *count) {
  Reader r, field;
  uint64_t tag;
  *count = 0;
  TRY(open_span(in, *position, end, &r));
  while (r.at < r.end) {
    if (*count == capacity) return SCAN_MORE;
    TRY(read_varint(&r, &tag));
    if ((tag & 7) == DELIMITED && tag >> 3 && tag <= UINT32_MAX) {
      TRY(read_delimited(&r, &field));
      int64_t *row = out + 3 * (*count)++;
      row[0] = (int64_t)(tag >> 3), row[1] = field.at - in.data, row[2] = field.end - in.data;
    } else {
      TRY(skip(&r, tag));
    }
    *position = r.at - in.data;
  }
  return SCAN_DONE;
}

ScanStatus scan_line_header(Bytes in, int64_t start, int64_t end, int whole, int64_t out[5]) {
  Reader r, field;
  uint64_t tag, number;
  out[0] = out[1] = out[2] = out[4] = 0, out[3] = end;
  TRY(open_span(in, start, end, &r));
  while (r.at < r.end) {
    int64_t position = r.at - in.data;
    TRY(read_varint(&r, &tag));
    if (tag == TAG(4, DELIMITED)) {
      if (out[3] == end) out[3] = position;
      if (out[1] > out[0] && !whole) break;
      TRY(read_delimited(&r, &field));
    } else if (tag == TAG(2, DELIMITED)) {
      TRY(read_delimited(&r, &field));
      out[0] = field.at - in.data, out[1] = field.end - in.data;
    } else if (tag == TAG(3, VARINT) || tag == TAG(1, VARINT)) {
      TRY(read_varint(&r, &number));
      out[tag == TAG(3, VARINT) ? 2 : 4] = (int64_t)number;
    } else {
      TRY(skip(&r, tag));
    }
  }
  return SCAN_DONE;
}

static ScanStatus read_metadata_value(Bytes in, Reader r, Stats stats, size_t row) {
  Reader field;
  uint64_t tag;
  while (r.at < r.end) {
    TRY(read_varint(&r, &tag));
    if (tag == TAG(2, DELIMITED) || tag == TAG(4, DELIMITED)) {
      TRY(read_delimited(&r, &field));
      put_cell(stats, stats.count + (tag == TAG(4, DELIMITED)), row, STAT_TEXT,
               (uint64_t)(field.at - in.data), field.end - field.at);
    } else if (tag == TAG(5, DELIMITED) && stats.count) {
      TRY(read_delimited(&r, &field));
      TRY(read_stat(in, field, stats, row));
    } else {
      TRY(skip(&r, tag));
    }
  }
  return SCAN_DONE;
}

ScanStatus scan_metadata(Bytes in, const int64_t *spans, int64_t *keys, Stats stats) {
  for (size_t row = 0; row < stats.capacity; row++) {
    Reader r, value;
    uint64_t tag, key = 0;
    TRY(open_span(in, spans[2 * row], spans[2 * row + 1], &r));
    for (size_t slot = 0; slot < stats.count + 2; slot++) put_cell(stats, slot, row, 0, 0, 0);
    while (r.at < r.end) {
      TRY(read_varint(&r, &tag));
      if (tag == TAG(1, VARINT)) {
        TRY(read_varint(&r, &key));
      } else if (tag == TAG(2, DELIMITED)) {
        TRY(read_delimited(&r, &value));
        TRY(read_metadata_value(in, value, stats, row));
      } else {
        TRY(skip(&r, tag));
      }
    }
    keys[row] = (int64_t)key;
  }
  return SCAN_DONE;
}

INLINE int32_t row_of(RowMap map, uint64_t id) {
  if (USUALLY(id < map.direct_count)) return map.direct[id];
  size_t low = 0, high = map.count;
  while (low < high) {
    size_t middle = low + (high - low) / 2;
    if (map.ids[middle] < (int64_t)id) low = middle + 1;
    else high = middle;
  }
  return low < map.count && map.ids[low] == (int64_t)id ? map.rows[low] : map.other;
}

static ScanStatus read_event_stats(Bytes in, Reader r, Stats stats, size_t row) {
  Reader stat;
  uint64_t tag;
  for (size_t slot = 0; slot < stats.count; slot++) put_cell(stats, slot, row, 0, 0, 0);
  while (r.at < r.end) {
    TRY(read_varint(&r, &tag));
    if (tag == TAG(4, DELIMITED)) {
      TRY(read_delimited(&r, &stat));
      TRY(read_stat(in, stat, stats, row));
    } else {
      TRY(skip(&r, tag));
    }
  }
  return SCAN_DONE;
}

WIDE_IF_ABLE static void mark_absent(int64_t *column, size_t count) {
  for (size_t i = 0; i < count; i++) column[i] = INT64_MIN;
}

/* A stat's column is filled with "absent" when the stat is first met. */
static int64_t *number_column(Stats stats, uint32_t *seen, size_t slot) {
  int64_t *column = stats.cells + slot * stats.capacity;
  if (!(*seen >> slot & 1)) {
    mark_absent(column, stats.capacity);
    *seen |= 1u << slot;
  }
  return column;
}

static ScanStatus read_numbers(Bytes in, Reader event, Stats stats, uint32_t *seen, size_t row) {
  int64_t cells[MOST_NUMBERS * 3];
  TRY(read_event_stats(in, event, (Stats){stats.ids, stats.count, cells, 1}, 0));
  for (size_t slot = 0; slot < stats.count; slot++) {
    int64_t kind = cells[3 * slot];
    if (kind == STAT_UINT64 || kind == STAT_INT64)
      number_column(stats, seen, slot)[row] = cells[3 * slot + 1];
    else if (kind) return SCAN_NOT_NUMBERS;
  }
  return SCAN_DONE;
}

INLINE int take_tag(Reader *r, uint8_t tag) {
  if (r->at == r->end || *r->at != tag) return 0;
  r->at++;
  return 1;
}

INLINE int32_t row_at(RowMap map, uint64_t id, uint64_t end_ps) {
  return (int64_t)end_ps < map.from_ps || (int64_t)end_ps > map.until_ps ? -1 : row_of(map, id);
}

INLINE ScanStatus read_event(Bytes in, Reader event, uint64_t timestamp_ps, int whole, RowMap map,
                             Stats stats, EventColumns out, size_t *count) {
  Reader r = event, stat;
  uint64_t tag, id = 0, offset = 0, duration = 0;
  int timed = 1; /* an event with num_occurrences is a sum, and has no place in time */
  /* Writers put the fields in order, so try that first. The loop below takes any order. */
  int ordered = take_tag(&r, TAG(1, VARINT));
  if (ordered) TRY(read_long_varint(&r, &id));
  if (take_tag(&r, TAG(2, VARINT))) TRY(read_long_varint(&r, &offset));
  else ordered = 0;
  if (take_tag(&r, TAG(3, VARINT))) TRY(read_long_varint(&r, &duration));
  else ordered = ordered && row_of(map, id) < 0;
  if (ordered && !whole && r.at < r.end && *r.at == TAG(4, DELIMITED) &&
      row_at(map, id, timestamp_ps + offset + duration) < 0)
    return SCAN_DONE;
  while (r.end - r.at >= 2 && r.at[0] == TAG(4, DELIMITED) && r.at[1] < 0x80)
    TRY(advance(&r, 2u + r.at[1]));
  while (r.at < r.end) {
    TRY(read_varint(&r, &tag));
    if (tag == TAG(4, DELIMITED)) {
      TRY(read_delimited(&r, &stat));
    } else if (tag == TAG(1, VARINT)) {
      TRY(read_varint(&r, &id));
    } else if (tag == TAG(3, VARINT)) {
      TRY(read_varint(&r, &duration));
    } else if (tag == TAG(2, VARINT) || tag == TAG(5, VARINT)) {
      TRY(read_varint(&r, &offset));
      timed = tag == TAG(2, VARINT);
    } else {
      TRY(skip(&r, tag));
    }
  }
  int32_t row = row_at(map, id, timestamp_ps + offset + duration);
  if (row < 0 || !timed) return SCAN_DONE;
  if (stats.count && out.numbers_seen)
    TRY(read_numbers(in, event, stats, out.numbers_seen, *count));
  else if (stats.count) TRY(read_event_stats(in, event, stats, *count));
  out.row[*count] = row;
  out.start_ps[*count] = (int64_t)(timestamp_ps + offset);
  out.duration_ps[*count] = (int64_t)duration;
  ++*count;
  return SCAN_DONE;
}

#if WORDS_ARE_QUICK
#include "layouts.h"
#endif

/* Returns 0 if the sink refuses the events. Otherwise the columns are empty again. */
static int offer(const Sink *sink, EventColumns out, Stats stats, size_t *written) {
  if (*written && !sink->take(sink->self, out, stats, *written)) return 0;
  for (size_t slot = 0; slot < stats.count; slot++)
    if (*out.numbers_seen >> slot & 1) mark_absent(stats.cells + slot * stats.capacity, *written);
  *written = 0;
  return 1;
}

ScanStatus scan_events(Bytes in, Line *lines, size_t line_count, size_t *line, int whole,
                       size_t budget, RowMap map, Stats stats, EventColumns out,
                       const Sink *sink, size_t *written) {
  size_t used = 0, capacity = stats.capacity;
  *written = 0;
  if (out.numbers_seen && stats.count > MOST_NUMBERS) return SCAN_NOT_NUMBERS;
#if WORDS_ARE_QUICK
  Layout layouts[LAYOUT_COUNT];
  ReadKnown *read_known_events = quickest_reader();
  size_t lessons = 0;
  for (size_t i = 0; i < LAYOUT_COUNT; i++) forget(&layouts[i]);
#endif
  for (; *line < line_count; ++*line) {
    Line *span = lines + *line;
    uint64_t tag, timestamp_ps = (uint64_t)span->timestamp_ps;
    Reader r, event;
    TRY(open_span(in, span->position, span->end, &r));
    while (r.at < r.end) {
      const uint8_t *before = r.at;
      span->position = r.at - in.data;
      /* An event of the action graph spans several cache lines. */
      for (uintptr_t line_at = 0; line_at < 256; line_at += 64)
        PREFETCH_AHEAD((uintptr_t)r.at + line_at);
      if (*written == capacity || used > budget) {
        if (!sink || !offer(sink, out, stats, written) || used > budget) return SCAN_MORE;
      }
#if WORDS_ARE_QUICK
      /* Learning costs more than reading, so give up on events whose layouts keep changing. */
      if (stats.count <= MOST_NUMBERS && !whole && r.limit - r.at > LAYOUT_ROOM &&
          2u + r.at[1] <= LAYOUT_BYTES && lessons < 64 + used / 1024) {
        size_t room = smaller((size_t)(r.limit - r.at) - LAYOUT_ROOM, (size_t)(r.end - r.at));
        const uint8_t *until = r.at + smaller(room, budget - used);
        r.at = read_known_events(r.at, until, r.end, timestamp_ps, layouts, &map, capacity, out,
                                 written);
        used += (size_t)(r.at - before);
        if (r.at > before) continue;
        Layout *layout = &layouts[layout_number(r.at)];
        layout[1] = layout[0];
        if (!learn(layout, in, r.at, stats, out.numbers_seen)) forget(layout);
        lessons++;
      }
#endif
      TRY(read_varint(&r, &tag));
      if (tag == TAG(4, DELIMITED)) {
        TRY(read_delimited(&r, &event));
        TRY(read_event(in, event, timestamp_ps, whole, map, stats, out, written));
      } else if (!whole && (tag == TAG(1, VARINT) || tag == TAG(2, DELIMITED) ||
                            tag == TAG(3, VARINT))) {
        return SCAN_LATE_HEADER;
      } else {
        TRY(skip(&r, tag));
      }
      used += (size_t)(r.at - before);
    }
    span->position = span->end, span->written = (int64_t)*written;
  }
  if (sink) offer(sink, out, stats, written);
  return SCAN_DONE;
}

ScanStatus scan_gather(Bytes in, const int64_t *starts, const int64_t *sizes, size_t count,
                       uint8_t *out, size_t out_size) {
  for (size_t i = 0; i < count; i++) {
    uint64_t start = (uint64_t)starts[i], size = (uint64_t)sizes[i];
    if (size == 0) continue;
    if (start > in.size || size > in.size - start || size > out_size) return SCAN_MALFORMED;
    memcpy(out, in.data + start, size);
    out += size, out_size -= size;
  }
  return SCAN_DONE;
}
