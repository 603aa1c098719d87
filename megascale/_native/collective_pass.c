#include "ops.h"

/* Running totals over the events so far. */
typedef struct {
  Cover parts[PARTS];
  uint64_t sent_bytes, transfers_ps;
  uint64_t ici_ps, ici_before_ps; /* the second leaves out events that start at `now` */
  int64_t now, ici_wait_end_ps;
} Running;

static inline uint64_t larger(uint64_t a, uint64_t b) { return (int64_t)a > (int64_t)b ? a : b; }

static AtMark at_mark(const Running *so_far, int64_t mark) {
  AtMark at = {{0}, (int64_t)so_far->sent_bytes, (int64_t)so_far->ici_ps, so_far->ici_wait_end_ps};
  for (int part = 0; part < PARTS; part++)
    at.covered_ps[part] = covered_before(so_far->parts[part], mark);
  return at;
}

static int touches_a_drop(const CollectivePass *pass, int64_t start, int64_t end) {
  size_t low = 0, high = pass->dropped_count;
  while (low < high) { /* finds the first drop that ends after the start */
    size_t middle = low + (high - low) / 2;
    if (pass->dropped[middle].end <= start) low = middle + 1;
    else high = middle;
  }
  return low < pass->dropped_count && pass->dropped[low].start < end;
}

static int is_listed(const CollectivePass *pass, int64_t start) {
  for (size_t i = 0; i < pass->listed_count; i++)
    if (pass->listed[i].start <= start && start <= pass->listed[i].end) return 1;
  return 0;
}

static void end_transfer(CollectivePass *pass, const Running *so_far, int64_t collective,
                         uint64_t wait, uint64_t duration) {
  OpenTransfer own = pass->open_transfers[collective];
  uint64_t end = wait + duration;
  if (touches_a_drop(pass, (int64_t)own.start, (int64_t)end)) return;
  /* Ops that overlap could otherwise make it negative. */
  uint64_t slack = larger(wait - own.start - (so_far->transfers_ps - own.busy), 0);
  DcnTotals *totals = pass->dcn_totals + collective;
  totals->occurrences++, totals->observed += end - own.start, totals->slack += slack;
  totals->send += own.send, totals->send_done += own.send_done;
  totals->recv += own.recv, totals->recv_done += duration;
  if (!is_listed(pass, (int64_t)own.start) || pass->dcn_rows == pass->dcn_capacity) return;
  uint64_t stall = own.send + own.send_done + own.recv + duration;
  pass->dcn[pass->dcn_rows++] = (DcnOccurrence){
      (uint64_t)collective, own.start, own.staged, own.posted, wait, end, stall, slack, own.ici,
      so_far->ici_before_ps};
}

static void add_transfer(CollectivePass *pass, Running *so_far, const OpKind *kind, KeptEvent e) {
  uint64_t start = (uint64_t)e.start, duration = (uint64_t)e.duration;
  OpenTransfer *own = pass->open_transfers + kind->collective;
  if (kind->role == SEND) {
    pass->unfinished++;
    so_far->sent_bytes += (uint64_t)kind->sent_bytes;
    *own = (OpenTransfer){1, start, start, start, duration, 0, 0, so_far->transfers_ps,
                          so_far->ici_before_ps};
  } else if (kind->role == RECV) {
    own->recv += duration, own->posted = start;
  } else if (kind->role == SEND_DONE) {
    own->send_done += duration;
    if (e.duration > pass->stalled_ps) own->staged = start + duration;
  } else if (own->is_open) {
    pass->unfinished--;
    own->is_open = 0;
    end_transfer(pass, so_far, kind->collective, start, duration);
  } else {
    pass->unfinished++;
  }
}

static void add_ici(CollectivePass *pass, Running *so_far, const OpKind *kind, KeptEvent e) {
  uint64_t end = (uint64_t)e.start + (uint64_t)e.duration;
  uint64_t chip_start = (uint64_t)e.chip_start, chip_duration = (uint64_t)e.chip_duration;
  so_far->ici_ps += (uint64_t)e.duration;
  if (e.duration > pass->stalled_ps) so_far->ici_wait_end_ps = (int64_t)end;
  pass->ici_totals[kind->ici_op].occurrences++;
  pass->ici_totals[kind->ici_op].total += (uint64_t)e.duration;
  OpenIci *own = pass->open_ici + kind->ici_start_op;
  if (kind->ici_role == SYNCHRONOUS || kind->ici_role == START) *own = (OpenIci){1, chip_start, 0};
  own->held += chip_duration;
  if (!own->is_open || kind->ici_role == START || kind->ici_role == UPDATE) return;
  own->is_open = 0;
  uint64_t in_flight = larger(chip_start + chip_duration - own->start, own->held);
  IciTotals *totals = pass->ici_totals + kind->ici_start_op;
  totals->whole++, totals->exposed += own->held, totals->in_flight += in_flight;
  if (end & pass->stretches || pass->ici_rows == pass->ici_capacity) return;
  pass->ici[pass->ici_rows++] =
      (IciOccurrence){(uint64_t)kind->ici_start_op, end, own->held, in_flight};
}

static int are_in_range(const CollectivePass *pass) {
  for (const OpKind *kind = pass->kinds; kind < pass->kinds + pass->op_count; kind++) {
    if (kind->part < 0 || kind->collective >= (int64_t)pass->collective_count) return 0;
    if (kind->ici_op >= (int64_t)pass->ici_count) return 0;
    if (kind->ici_op >= 0 && (uint64_t)kind->ici_start_op >= pass->ici_count) return 0;
  }
  return 1;
}

int pass_collectives(const KeptEvent *events, size_t count, CollectivePass *given) {
  CollectivePass pass = *given; /* a copy can't be changed through a pointer, so it is quicker */
  if (!are_in_range(&pass)) return 0;
  Running so_far = {.now = INT64_MIN, .ici_wait_end_ps = -1};
  for (int part = 0; part < PARTS; part++) so_far.parts[part].reached = INT64_MIN;
  size_t mark = 0;
  for (size_t i = 0; i < count; i++) {
    KeptEvent e = events[i];
    PREFETCH_AHEAD(events + i);
    if ((uint64_t)e.op >= pass.op_count) return 0;
    const OpKind *kind = pass.kinds + e.op;
    for (; mark < pass.mark_count && pass.marks[mark] <= e.start; mark++)
      pass.at_marks[mark] = at_mark(&so_far, pass.marks[mark]);
    if (e.start != so_far.now) so_far.now = e.start, so_far.ici_before_ps = so_far.ici_ps;
    for (int part = 0; part < PARTS; part++)
      if (kind->part <= part)
        cover(so_far.parts + part, e.start, (int64_t)((uint64_t)e.start + (uint64_t)e.duration));
    if (kind->role >= 0) {
      if (kind->collective >= 0) add_transfer(&pass, &so_far, kind, e);
      so_far.transfers_ps += (uint64_t)e.duration;
    }
    if (kind->ici_op >= 0) add_ici(&pass, &so_far, kind, e);
  }
  for (; mark < pass.mark_count; mark++) pass.at_marks[mark] = at_mark(&so_far, pass.marks[mark]);
  *given = pass;
  return 1;
}
