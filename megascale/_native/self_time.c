#include "ops.h"

#include <string.h>

size_t add_self_times(Events events, OpenEvents *open, OpSums *sums) {
  const int32_t *ops = events.op;
  OpenEvent *stack = open->events;
  size_t depth = open->depth, capacity = open->capacity, i = 0;
  for (; i < events.count && (size_t)ops[i] < events.op_count && depth < capacity; i++) {
    int64_t start = events.start[i],
            end = (int64_t)((uint64_t)start + (uint64_t)events.duration[i]);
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
