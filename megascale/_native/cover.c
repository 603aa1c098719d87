#include "ops.h"

size_t first_mark_after(const int64_t *marks, size_t mark_count, int64_t time) {
  size_t low = 0, high = mark_count;
  while (low < high) {
    size_t middle = low + (high - low) / 2;
    if (marks[middle] <= time) low = middle + 1;
    else high = middle;
  }
  return low;
}

int cover_events(Events events, const uint8_t *wanted, const int64_t *marks, size_t mark_count,
                 uint64_t *added, int64_t *reached_before) {
  int64_t reached = *reached_before;
  size_t next = first_mark_after(marks, mark_count, reached);
  uint64_t sum = 0;
  for (size_t i = 0; i < events.count; i++) {
    if (wanted) {
      if ((size_t)events.op[i] >= events.op_count) return -1;
      if (!wanted[events.op[i]]) continue;
    }
    int64_t start = events.start[i],
            end = (int64_t)((uint64_t)start + (uint64_t)events.duration[i]);
    int64_t from = start > reached ? start : reached;
    reached = end > from ? end : from;
    for (; next < mark_count && marks[next] < reached; next++) {
      if (marks[next] > from) sum += (uint64_t)marks[next] - (uint64_t)from, from = marks[next];
      added[next] += sum;
      sum = 0;
    }
    sum += (uint64_t)reached - (uint64_t)from;
  }
  added[next] += sum;
  *reached_before = reached;
  return 0;
}
