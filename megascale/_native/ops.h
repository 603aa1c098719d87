/* The loops that see every op of a core. Each has a NumPy or Python twin in the file of its name.
 * They allocate nothing, and times are unsigned in sums so that absurd ones wrap, as NumPy's do. */
#ifndef MEGASCALE_OPS_H
#define MEGASCALE_OPS_H

#include <stddef.h>
#include <stdint.h>

/* Events in order of start. Each `op` is a place in the tables that the caller gives with them,
 * which have `op_count` rows. A loop stops, or returns -1, at an op that is not. */
typedef struct {
  const int32_t *op;
  const int64_t *start, *duration;
  size_t count, op_count;
} Events;

/* choose.c. Lists the events whose op is wanted, and returns how many. `chosen` has room for all.
 */
int64_t choose_events(Events events, const uint8_t *wanted, int64_t *chosen);

/* cover.c. Adds the time that wanted ops cover past *reached to `added`, which has a place for
 * each of the sorted marks and one more. Time goes to the place of the first mark after it. With
 * no `wanted`, every event counts and needs no op. */
int cover_events(Events events, const uint8_t *wanted, const int64_t *marks, size_t mark_count,
                 uint64_t *added, int64_t *reached);

size_t first_mark_after(const int64_t *marks, size_t mark_count, int64_t time);

/* An event that later events may still start inside. */
typedef struct {
  int64_t op, start, end;
} OpenEvent;

/* The open events, outermost first. Each ends before the one below it. */
typedef struct {
  OpenEvent *events;
  size_t capacity, depth;
} OpenEvents;

typedef struct {
  uint64_t occurrences, self_ps;
} OpSums;

/* self_time.c. Gives each instant to the innermost event that covers it, which is the one that
 * started last. Returns how many events it took, which is not all if `open` gets full. */
size_t add_self_times(Events events, OpenEvents *open, OpSums *sums);

enum { DROP, KEEP, KEEP_AS_ICI };
enum { EVENT_COLUMNS = 3, ICI_EVENT_COLUMNS = 5 };
#define MOST_PS ((uint64_t)1 << 60)

/* Kept events, as int64[columns][capacity]: op, start and duration, and for ICI the chip's too. */
typedef struct {
  int64_t *cells;
  size_t capacity, count;
} Kept;

/* The arguments of add_self_times and cover_events, and where events are kept. */
typedef struct {
  OpenEvents open;
  OpSums *sums;
  const int64_t *marks;
  size_t mark_count;
  uint64_t *added;
  int64_t reached;
  Kept kept, ici;
} OpPass;

/* op_pass.c. Sums self time by the chip's clock and covered time by the host's, and keeps events
 * as their op's flag says. Returns how many it took. Both `Kept` must have room for them all. */
size_t pass_ops(Events events, const int64_t *device_start, const int64_t *device_duration,
                const uint8_t *flags, OpPass *pass);

/* What an op is to a collective. `collective` is negative if it belongs to none. */
typedef struct {
  int32_t role, collective;
} OpRole;

enum { SEND, RECV, SEND_DONE, RECV_DONE };          /* a host transfer's roles */
enum { SYNCHRONOUS, START, UPDATE, DONE };          /* an ICI op's */
enum { DCN_COLUMNS = 10, ICI_COLUMNS = 3, PAIRING_STATE = 8 };

/* Where whole occurrences go: int64[columns][capacity], and for each collective the next row to
 * write. With no capacity nothing is written, and `next` only counts. `state` is scratch space:
 * PAIRING_STATE zeros for each collective. */
typedef struct {
  int64_t *cells, *next;
  uint64_t *state;
  size_t capacity, collective_count;
} Occurrences;

/* pairing.c. Pairs each send with its recv-done, and returns how many of either it saw. A
 * send-done longer than `stalled_ps` shows when the data left the chip. */
int64_t pair_transfers(Events events, const OpRole *roles, int64_t stalled_ps, Occurrences out);

/* Pairs each ICI start op with its done op. `events` have the chip's times, and `end` the host's.
 */
int64_t pair_ici(Events events, const int64_t *end, const OpRole *roles, Occurrences out);

#endif
