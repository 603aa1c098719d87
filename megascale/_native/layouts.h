/* The scanner's fast path, which scanner.c includes.
 *
 * A line's events come in very few layouts: the same fields, in the same order, with varints of the
 * same lengths. So we learn where each field of a layout lies, once. For every later event, a few
 * vector operations check that it has that layout, and its fields are loaded from known places. */

typedef uint64_t Pair __attribute__((vector_size(16), aligned(1), may_alias));

enum { LAYOUT_BYTES = 128, LAYOUT_COUNT = 128, TIME_FIELDS = 2 };
/* What may be loaded from an event's start: all of a layout, and a word after it. */
enum { LAYOUT_ROOM = LAYOUT_BYTES + 8 };

typedef struct {
  /* An event has the layout if its bits under `checked` equal `expected`. */
  uint8_t checked[LAYOUT_BYTES], expected[LAYOUT_BYTES];
  /* Where the id is, and then the offset, the duration and each wanted stat that is there. */
  uint64_t id_bits, bits[TIME_FIELDS + MOST_NUMBERS];
  uint8_t at[TIME_FIELDS + MOST_NUMBERS];
  int64_t *column[MOST_NUMBERS];
  size_t stat_count;
  /* For a scan that gives each stat's kind and size too, which lists every wanted stat. */
  uint8_t kind[MOST_NUMBERS], text_size[MOST_NUMBERS];
  size_t capacity; /* of the Stats. It is 0 in a scan that gives only numbers */
  const uint8_t *input;
} __attribute__((aligned(64))) Layout;

/* An event's size and the length of its id nearly always narrow its layout down to two. This gives
 * the place of the one learnt last, and the other follows it. */
INLINE size_t layout_number(const uint8_t *event) {
  return (size_t)(2 * event[1] + (event[3] >> 7)) * 2 % LAYOUT_COUNT;
}

static void forget(Layout *layout) {
  memset(layout->checked, 0, LAYOUT_BYTES);
  memset(layout->expected, 1, LAYOUT_BYTES);
}

/* Takes `count` bytes that every event of the layout must repeat. */
static int learn_bytes(Layout *layout, const uint8_t *event, size_t *at, size_t end, size_t count) {
  if (*at + count > end) return 0;
  for (; count; count--, ++*at) layout->checked[*at] = 0xff, layout->expected[*at] = event[*at];
  return 1;
}

/* Takes a tag and a varint of at most 8 bytes, and gives the bits that hold its value, or 0. */
static uint64_t learn_varint(Layout *layout, const uint8_t *event, size_t *at, size_t end,
                             uint8_t tag) {
  if (event[*at] != tag || !learn_bytes(layout, event, at, end, 1)) return 0;
  uint64_t bits = 0;
  for (int i = 0; i < 8 && *at < end; i++) {
    layout->checked[*at] = 0x80, layout->expected[*at] = event[*at] & 0x80;
    bits |= (uint64_t)0x7f << 8 * i;
    if (event[(*at)++] < 0x80) return bits;
  }
  return 0;
}

/* Takes the value of a wanted stat, which lies from `at` to `end`, as the layout's stat `stat`. */
static int learn_value(Layout *layout, const uint8_t *event, size_t at, size_t end, size_t stat) {
  size_t field = TIME_FIELDS + stat;
  uint8_t tag = event[at], kind = layout->kind[stat] = tag >> 3;
  int is_integer = tag == TAG(STAT_UINT64, VARINT) || tag == TAG(STAT_INT64, VARINT);
  if (is_integer || (layout->capacity && tag == TAG(STAT_REFERENCE, VARINT))) {
    layout->at[field] = (uint8_t)(at + 1), layout->text_size[stat] = 0;
    layout->bits[field] = learn_varint(layout, event, &at, end, TAG(kind, VARINT));
    return layout->bits[field] && at == end;
  }
  if (!layout->capacity || tag != TAG(STAT_TEXT, DELIMITED)) return 0;
  if (!learn_bytes(layout, event, &at, end, 2) || event[at - 1] != end - at) return 0;
  layout->at[field] = (uint8_t)at, layout->text_size[stat] = event[at - 1];
  return 1;
}

/* Returns 0 unless the event is as the profiler writes them: id, offset and duration, then stats
 * that each start with their id. A wanted one must hold one integer, or with no `seen`, one
 * integer, reference or text. */
static int learn(Layout *layout, Bytes in, const uint8_t *event, Stats stats, uint32_t *seen) {
  size_t at = 0, end = 2u + event[1];
  memset(layout, 0, sizeof *layout);
  if (event[0] != TAG(4, DELIMITED) || end > LAYOUT_BYTES) return 0;
  if (!seen) {
    layout->input = in.data, layout->capacity = stats.capacity, layout->stat_count = stats.count;
    for (size_t slot = 0; slot < stats.count; slot++)
      layout->column[slot] = stats.cells + 3 * slot * stats.capacity;
  }
  learn_bytes(layout, event, &at, end, 2);
  if (!(layout->id_bits = learn_varint(layout, event, &at, end, TAG(1, VARINT)))) return 0;
  for (int field = 0; field < TIME_FIELDS; field++) {
    /* Writers leave out a duration of 0, and a field with no bits reads as 0. */
    if (field == 1 && (at == end || event[at] != TAG(3, VARINT))) break;
    layout->at[field] = (uint8_t)(at + 1);
    layout->bits[field] = learn_varint(layout, event, &at, end, TAG(2 + field, VARINT));
    if (!layout->bits[field]) return 0;
  }
  while (at < end) {
    size_t stat_end = at + 2 + event[at + 1], id_at = at + 3;
    if (event[at] != TAG(4, DELIMITED) || stat_end > end) return 0;
    learn_bytes(layout, event, &at, stat_end, 2);
    uint64_t id = learn_varint(layout, event, &at, stat_end, TAG(1, VARINT));
    if (!id) return 0;
    id &= load_word(event + id_at);
    JOIN_PIECES(id);
    learn_bytes(layout, event, &id_at, at, at - id_at);
    for (size_t slot = 0; slot < stats.count; slot++) {
      if ((uint64_t)stats.ids[slot] != id) continue;
      size_t stat = seen ? layout->stat_count++ : slot;
      if (stat == MOST_NUMBERS || !learn_value(layout, event, at, stat_end, stat)) return 0;
      if (seen) layout->column[stat] = number_column(stats, seen, slot);
    }
    at = stat_end;
  }
  return 1;
}

/* Reads events that start before `until` and end by `line_end`, for as long as their layouts are
 * known. `until` must be at least LAYOUT_ROOM before the end of the input. */
typedef const uint8_t *ReadKnown(const uint8_t *event, const uint8_t *until,
                                 const uint8_t *line_end, uint64_t timestamp_ps,
                                 const Layout *layouts, const RowMap *map, size_t capacity,
                                 EventColumns out, size_t *count);

/* The loop is compiled twice, with two versions of these two steps. */
INLINE int same_64_bytes_anywhere(const Layout *layout, const uint8_t *event, size_t from) {
  Pair differs = {0, 0};
  for (size_t i = from; i < from + 64; i += 16)
    differs |= (*(const Pair *)(event + i) & *(const Pair *)(layout->checked + i)) ^
               *(const Pair *)(layout->expected + i);
  return !(differs[0] | differs[1]);
}

INLINE uint64_t varint_anywhere(const uint8_t *at, uint64_t bits) {
  uint64_t value = load_word(at) & bits;
  JOIN_PIECES(value);
  return value;
}

#define VERSION(name) name##_anywhere
#define TARGET
#include "known_events.h"
#undef VERSION
#undef TARGET

#if defined(__x86_64__) && !defined(MEGASCALE_NO_AVX2)
#include <immintrin.h>
#define VERSION(name) name##_avx2
#define TARGET __attribute__((target("avx2,bmi2")))

TARGET INLINE int same_64_bytes_avx2(const Layout *layout, const uint8_t *event, size_t from) {
  __m256i differs = _mm256_setzero_si256();
  for (size_t i = from; i < from + 64; i += 32)
    differs |= (_mm256_loadu_si256((const __m256i *)(event + i)) &
                *(const __m256i *)(layout->checked + i)) ^
               *(const __m256i *)(layout->expected + i);
  return _mm256_testz_si256(differs, differs);
}

TARGET INLINE uint64_t varint_avx2(const uint8_t *at, uint64_t bits) {
  return _pext_u64(load_word(at), bits);
}

#include "known_events.h"

static ReadKnown *quickest_reader(void) {
  /* AMD's CPUs before Zen 3 have PEXT, but it is slow. */
  int slow = __builtin_cpu_is("amdfam15h") || __builtin_cpu_is("amdfam17h");
  int able = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
  return able && !slow ? read_known_events_avx2 : read_known_events_anywhere;
}
#else
static ReadKnown *quickest_reader(void) { return read_known_events_anywhere; }
#endif
