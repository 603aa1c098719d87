/* The inner loop of self_time.SelfTimes, which sees every op of a capture. */
#ifndef MEGASCALE_SELF_TIME_H
#define MEGASCALE_SELF_TIME_H

#include <stddef.h>
#include <stdint.h>

/* An event that later events may still start inside. */
typedef struct {
  int64_t op, start, end;
} OpenEvent;

/* The open events, outermost first. Each ends before the one below it. */
typedef struct {
  OpenEvent *events;
  size_t capacity, depth;
} OpenEvents;

/* Sums for each op. They are unsigned so that absurd times wrap, as NumPy's do. */
typedef struct {
  uint64_t occurrences, self_ps;
} OpSums;

/* Gives each instant to the innermost event that covers it, which is the one that started last.
 * Takes events in order of start, and returns how many it took. That is fewer than `count` when
 * `open` is full or an op is not below `op_count`. */
size_t add_self_times(const int32_t *ops, const int64_t *starts, const int64_t *durations,
                      size_t count, OpenEvents *open, OpSums *sums, size_t op_count);

#endif
