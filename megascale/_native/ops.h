/* The two loops that see a core's ops. Each has a Python twin in the file of its name. They
 * allocate nothing, and times are unsigned in sums so that absurd ones wrap, as NumPy's do. */
#ifndef MEGASCALE_OPS_H
#define MEGASCALE_OPS_H

#include <stddef.h>
#include <stdint.h>

#include "scanner.h"

#define MOST_PS ((uint64_t)1 << 60)

/* Time that lies in any of some events, which come in order of start. */
typedef struct {
  uint64_t total_ps;
  int64_t reached;
} Cover;

static inline void cover(Cover *c, int64_t start, int64_t end) {
  int64_t from = start > c->reached ? start : c->reached;
  c->reached = end > from ? end : from;
  c->total_ps += (uint64_t)c->reached - (uint64_t)from;
}

/* For a mark that is after the start of every event so far. */
static inline int64_t covered_before(Cover c, int64_t mark) {
  return (int64_t)(c.total_ps - (c.reached > mark ? (uint64_t)c.reached - (uint64_t)mark : 0));
}

/* ---- self_time.c ---- */

/* An event that later events may still start inside. */
typedef struct {
  int64_t op, start, end;
} OpenEvent;

typedef struct {
  uint64_t occurrences, self_ps;
} OpSums;

/* Gives each instant of `event` to it, and takes that time from the events around it. `open` has
 * `depth` events, outermost first, and room for one more. Returns the new depth. */
size_t add_self_time(OpenEvent event, OpenEvent *open, size_t depth, OpSums *sums);

/* ---- op_pass.c: the first pass, over every op ---- */

enum { KEEP = 1, NO_PROGRAM = 2 }; /* an op's flags */
enum { CHIP_START, CHIP_DURATION, OP_STATS };

/* In order of start. A stat is NULL if no event has it, and INT64_MIN where one lacks it. */
typedef struct {
  const int32_t *op;
  const int64_t *start, *duration, *stats[OP_STATS];
  size_t count;
} OpEvents;

typedef struct {
  int64_t op, start, duration, chip_start, chip_duration;
} KeptEvent;

typedef struct {
  int64_t busy_ps, events;
} BeforeMark;

/* What lasts from one call to the next. */
typedef struct {
  uint64_t depth, kept, marks_passed, events;
  Cover busy;
  int64_t latest_start;
} PassState;

typedef struct {
  PassState *state;
  const uint8_t *flags; /* this and the next have a row for each op */
  OpSums *sums;
  size_t op_count;
  const int64_t *marks; /* sorted */
  BeforeMark *before;
  size_t mark_count;
  OpenEvent *open;
  size_t open_capacity;
  KeptEvent *kept;
  size_t kept_capacity;
  int64_t from_ps, until_ps; /* offer_ops takes only events that start between these */
} OpPass;

/* Sums self time by the chip's clock and busy time by the host's, and keeps the events of ops
 * flagged KEEP. Returns 0, having done nothing, if an op is out of range or room is short. */
int pass_ops(OpEvents events, OpPass *pass);

/* The `take` of a Sink whose `self` is an OpPass, for a scan that wants the OP_STATS. It
 * refuses events that are out of order or have an absurd time, and ops flagged NO_PROGRAM. */
int offer_ops(void *pass, EventColumns columns, Stats stats, size_t count);

/* ---- collective_pass.c: the second pass, over the kept events ---- */

enum { SEND, RECV, SEND_DONE, RECV_DONE }; /* a host transfer's roles */
enum { SYNCHRONOUS, START, UPDATE, DONE }; /* an ICI op's */
enum { PARTS = 3 };                        /* DCN, other host transfers and ICI */

/* What an op is. A field that doesn't apply is negative. */
typedef struct {
  int64_t part, role, collective, sent_bytes, ici_op, ici_role, ici_start_op;
} OpKind;

typedef struct {
  int64_t covered_ps[PARTS]; /* by this part and those before it */
  int64_t sent_bytes, ici_ps, ici_wait_end_ps;
} AtMark;

typedef struct {
  uint64_t occurrences, observed, slack, send, send_done, recv, recv_done;
} DcnTotals;

typedef struct {
  uint64_t collective, start, staged, posted, wait, end, stall, slack, ici_at_start, ici_at_wait;
} DcnOccurrence;

typedef struct {
  uint64_t occurrences, total, whole, exposed, in_flight;
} IciTotals;

typedef struct {
  uint64_t op, end, exposed, in_flight;
} IciOccurrence;

/* A collective that has begun. The caller gives these as zeros. */
typedef struct {
  uint64_t is_open, start, staged, posted, send, send_done, recv, busy, ici;
} OpenTransfer;

typedef struct {
  uint64_t is_open, start, held;
} OpenIci;

typedef struct {
  int64_t start, end;
} Span;

typedef struct {
  const OpKind *kinds;
  size_t op_count;
  const int64_t *marks; /* sorted */
  AtMark *at_marks;
  size_t mark_count;
  const Span *dropped; /* sorted and apart. An occurrence that touches one is left out */
  size_t dropped_count;
  const Span *listed; /* a DCN occurrence gets a row if it starts in one of these */
  size_t listed_count;
  uint64_t stretches; /* an ICI occurrence gets a row if its end has none of these bits */
  int64_t stalled_ps; /* a done op that takes longer has waited */
  DcnTotals *dcn_totals;
  OpenTransfer *open_transfers;
  size_t collective_count;
  IciTotals *ici_totals;
  OpenIci *open_ici;
  size_t ici_count;
  /* The rows, in order of their last op. */
  DcnOccurrence *dcn;
  IciOccurrence *ici;
  size_t dcn_capacity, ici_capacity, dcn_rows, ici_rows;
  uint64_t unfinished; /* sends and recv-dones with no pair */
} CollectivePass;

/* Pairs the ops that start and end each collective. Returns 0 if a number is out of range. */
int pass_collectives(const KeptEvent *events, size_t count, CollectivePass *pass);

#endif
