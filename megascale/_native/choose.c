#include "ops.h"

int64_t choose_events(Events events, const uint8_t *wanted, int64_t *chosen) {
  int64_t count = 0;
  for (size_t i = 0; i < events.count; i++) {
    if ((size_t)events.op[i] >= events.op_count) return -1;
    chosen[count] = (int64_t)i; /* written always and kept sometimes, which needs no branch */
    count += wanted[events.op[i]] != 0;
  }
  return count;
}
