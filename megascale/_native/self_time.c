#include <string.h>

#include "ops.h"

size_t add_self_time(OpenEvent event, OpenEvent *open, size_t depth, OpSums *sums) {
  int64_t start = event.start, end = event.end;
  if (end <= start) return depth;
  /* The clock went back, so these events say nothing about this one. */
  while (depth && open[depth - 1].start > start) depth--;
  /* Shorter events that began at the same instant are inside this one, and keep their time. */
  size_t place = depth;
  int64_t from = start;
  while (place && open[place - 1].start == start && open[place - 1].end < end)
    from = open[--place].end;
  size_t inner = depth - place, first_inner = place;
  sums[event.op].self_ps += (uint64_t)end - (uint64_t)from;
  /* The rest of its time is taken from the events that held that time until now. */
  for (; place && open[place - 1].end <= end; place--) {
    OpenEvent ended = open[place - 1];
    if (ended.end <= from) continue;
    sums[ended.op].self_ps -= (uint64_t)ended.end - (uint64_t)from;
    from = ended.end;
  }
  if (place) sums[open[place - 1].op].self_ps -= (uint64_t)end - (uint64_t)from;
  if (inner) memmove(open + place + 1, open + first_inner, inner * sizeof *open);
  open[place] = event;
  return place + 1 + inner;
}
