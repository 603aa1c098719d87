#include "cover.h"

int64_t cover_intervals(const int64_t *starts, const int64_t *ends, size_t count,
                        const int64_t *marks, size_t mark_count, uint64_t *added, int64_t reached) {
  size_t next = 0; /* the first mark past `reached` */
  for (size_t high = mark_count; next < high;) {
    size_t middle = next + (high - next) / 2;
    if (marks[middle] <= reached) next = middle + 1;
    else high = middle;
  }
  uint64_t sum = 0; /* unsigned, so that absurd times wrap as NumPy's do */
  for (size_t i = 0; i < count; i++) {
    int64_t from = starts[i] > reached ? starts[i] : reached;
    reached = ends[i] > from ? ends[i] : from;
    for (; next < mark_count && marks[next] < reached; next++) {
      if (marks[next] > from) sum += (uint64_t)marks[next] - (uint64_t)from, from = marks[next];
      added[next] += sum;
      sum = 0;
    }
    sum += (uint64_t)reached - (uint64_t)from;
  }
  added[next] += sum;
  return reached;
}
