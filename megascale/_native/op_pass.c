#include "ops.h"

static inline void keep(Kept *kept, const int64_t *values, size_t count) {
  for (size_t column = 0; column < count; column++)
    kept->cells[column * kept->capacity + kept->count] = values[column];
  kept->count++;
}

/* Takes events for as long as each is the usual kind: it starts after the one before has ended,
 * lies inside the same enclosing op if there is one, and crosses no mark. */
static size_t pass_usual_events(Events events, size_t i, const int64_t *device_start,
                                const int64_t *device_duration, const uint8_t *flags,
                                int64_t next_mark, OpPass *pass, uint64_t *covered) {
  size_t depth = pass->open.depth;
  if (!depth) return i;
  OpenEvent *top = pass->open.events + depth - 1, last = *top;
  int64_t outer_end = depth > 1 ? top[-1].end : INT64_MAX, reached = pass->reached;
  uint64_t inner_ps = 0, covered_ps = 0;
  OpSums *sums = pass->sums;
  Kept kept = pass->kept, ici = pass->ici;
  for (; i < events.count; i++) {
    int32_t op = events.op[i];
    int64_t start = events.start[i], duration = events.duration[i];
    uint64_t chip_start = (uint64_t)device_start[i], chip_duration = (uint64_t)device_duration[i];
    int64_t end = (int64_t)((uint64_t)start + (uint64_t)duration);
    int64_t chip_end = (int64_t)(chip_start + chip_duration);
    if ((size_t)op >= events.op_count || (chip_start | chip_duration) >= MOST_PS) break;
    if ((int64_t)chip_start < last.end || chip_end >= outer_end) break;
    int64_t from = start > reached ? start : reached, until = end > from ? end : from;
    if (until > next_mark) break;
    covered_ps += (uint64_t)until - (uint64_t)from, reached = until;
    sums[op].occurrences++;
    sums[op].self_ps += chip_duration, inner_ps += chip_duration;
    if (chip_duration) last = (OpenEvent){op, (int64_t)chip_start, chip_end};
    if (!flags[op]) continue;
    int64_t row[ICI_EVENT_COLUMNS] = {op, start, duration, (int64_t)chip_start,
                                      (int64_t)chip_duration};
    keep(&kept, row, EVENT_COLUMNS);
    if (flags[op] == KEEP_AS_ICI) keep(&ici, row, ICI_EVENT_COLUMNS);
  }
  if (depth > 1) sums[top[-1].op].self_ps -= inner_ps;
  *top = last, *covered += covered_ps;
  pass->reached = reached, pass->kept = kept, pass->ici = ici;
  return i;
}

size_t pass_ops(Events events, const int64_t *device_start, const int64_t *device_duration,
                const uint8_t *flags, OpPass *pass) {
  if (pass->kept.capacity - pass->kept.count < events.count) return 0;
  if (pass->ici.capacity - pass->ici.count < events.count) return 0;
  for (size_t i = 0;; i++) {
    size_t next = first_mark_after(pass->marks, pass->mark_count, pass->reached);
    int64_t next_mark = next < pass->mark_count ? pass->marks[next] : INT64_MAX;
    i = pass_usual_events(events, i, device_start, device_duration, flags, next_mark, pass,
                          pass->added + next);
    if (i == events.count) return i;
    /* Any other event goes through the general loops, alone. */
    int64_t row[ICI_EVENT_COLUMNS] = {events.op[i], events.start[i], events.duration[i],
                                      device_start[i], device_duration[i]};
    if ((uint64_t)row[3] > MOST_PS || (uint64_t)row[4] > MOST_PS) row[3] = row[1], row[4] = row[2];
    Events on_host = {events.op + i, row + 1, row + 2, 1, events.op_count};
    Events on_chip = {events.op + i, row + 3, row + 4, 1, events.op_count};
    if (!add_self_times(on_chip, &pass->open, pass->sums)) return i;
    cover_events(on_host, NULL, pass->marks, pass->mark_count, pass->added, &pass->reached);
    if (flags[row[0]]) keep(&pass->kept, row, EVENT_COLUMNS);
    if (flags[row[0]] == KEEP_AS_ICI) keep(&pass->ici, row, ICI_EVENT_COLUMNS);
  }
}
