#include "ops.h"

typedef struct {
  uint64_t open, start, send, send_done, recv, staged, busy, unused;
} OpenTransfer;

typedef struct {
  uint64_t open, start, held, unused[5];
} OpenIci;

_Static_assert(sizeof(OpenTransfer) == PAIRING_STATE * 8 && sizeof(OpenIci) == PAIRING_STATE * 8,
               "the caller sizes the state");

static inline int64_t larger(uint64_t a, uint64_t b) {
  return (int64_t)a > (int64_t)b ? (int64_t)a : (int64_t)b;
}

static inline void put(Occurrences out, int32_t collective, const uint64_t *values, size_t count) {
  uint64_t row = (uint64_t)out.next[collective];
  out.next[collective] = (int64_t)(row + 1);
  if (row >= out.capacity) return;
  for (size_t column = 0; column < count; column++)
    out.cells[column * out.capacity + row] = (int64_t)values[column];
}

int64_t pair_transfers(Events events, const OpRole *roles, int64_t stalled_ps, Occurrences out) {
  uint64_t busy = 0; /* in host transfers of any kind, so far */
  int64_t edges = 0;
  for (size_t i = 0; i < events.count; i++) {
    if ((size_t)events.op[i] >= events.op_count) return -1;
    OpRole op = roles[events.op[i]];
    if (op.role < 0) continue;
    uint64_t start = (uint64_t)events.start[i], duration = (uint64_t)events.duration[i];
    uint64_t busy_before = busy;
    busy += duration;
    if (op.collective < 0) continue;
    if ((size_t)op.collective >= out.collective_count) return -1;
    OpenTransfer *own = (OpenTransfer *)out.state + op.collective;
    if (op.role == SEND) {
      *own = (OpenTransfer){1, start, duration, 0, 0, start, busy_before, 0};
      edges++;
    } else if (op.role == RECV) {
      own->recv += duration;
    } else if (op.role == SEND_DONE) {
      own->send_done += duration;
      if ((int64_t)duration > stalled_ps) own->staged = start + duration;
    } else {
      edges++;
      if (!own->open) continue;
      own->open = 0;
      uint64_t stall = own->send + own->send_done + own->recv + duration;
      uint64_t slack = (uint64_t)larger(start - own->start - (busy_before - own->busy), 0);
      uint64_t row[DCN_COLUMNS] = {own->start, own->staged, start,     start + duration,
                                   stall,      slack,       own->send, own->send_done,
                                   own->recv,  duration};
      put(out, op.collective, row, DCN_COLUMNS);
    }
  }
  return edges;
}

int64_t pair_ici(Events events, const int64_t *end, const OpRole *roles, Occurrences out) {
  for (size_t i = 0; i < events.count; i++) {
    if ((size_t)events.op[i] >= events.op_count) return -1;
    OpRole op = roles[events.op[i]];
    if (op.role < 0) continue;
    if ((size_t)op.collective >= out.collective_count) return -1;
    uint64_t start = (uint64_t)events.start[i], duration = (uint64_t)events.duration[i];
    OpenIci *own = (OpenIci *)out.state + op.collective;
    if (op.role == SYNCHRONOUS || op.role == START)
      own->open = 1, own->start = start, own->held = 0;
    own->held += duration;
    if (!own->open || op.role == START || op.role == UPDATE) continue;
    own->open = 0;
    uint64_t in_flight = (uint64_t)larger(start + duration - own->start, own->held);
    uint64_t row[ICI_COLUMNS] = {(uint64_t)end[i], own->held, in_flight};
    put(out, op.collective, row, ICI_COLUMNS);
  }
  return 0;
}
