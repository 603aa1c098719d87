#include "self_time.h"

#include <string.h>

size_t add_self_times(const int32_t *ops, const int64_t *starts, const int64_t *durations,
                      size_t count, OpenEvents *open, OpSums *sums, size_t op_count) {
  OpenEvent *stack = open->events;
  size_t depth = open->depth, i = 0;
  for (; i < count && (size_t)ops[i] < op_count && depth < open->capacity; i++) {
    int64_t start = starts[i], end = (int64_t)((uint64_t)start + (uint64_t)durations[i]);
    sums[ops[i]].occurrences++;
    if (end <= start) continue;
    /* The clock went back, so these events say nothing about this one. */
    while (depth && stack[depth - 1].start > start) depth--;
    /* Shorter events that began at the same instant are inside this one, and keep their time. */
    size_t place = depth;
    int64_t from = start;
    while (place && stack[place - 1].start == start && stack[place - 1].end < end)
      from = stack[--place].end;
    size_t inner = depth - place, first_inner = place;
    sums[ops[i]].self_ps += (uint64_t)end - (uint64_t)from;
    /* The rest of its time is taken from the events that held that time until now. */
    for (; place && stack[place - 1].end <= end; place--) {
      OpenEvent ended = stack[place - 1];
      if (ended.end <= from) continue;
      sums[ended.op].self_ps -= (uint64_t)ended.end - (uint64_t)from;
      from = ended.end;
    }
    if (place) sums[stack[place - 1].op].self_ps -= (uint64_t)end - (uint64_t)from;
    if (inner) memmove(stack + place + 1, stack + first_inner, inner * sizeof *stack);
    stack[place] = (OpenEvent){ops[i], start, end};
    depth = place + 1 + inner;
  }
  open->depth = depth;
  return i;
}
