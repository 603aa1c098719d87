/* The inner loop of intervals.Coverage, which sees every op of a capture. */
#ifndef MEGASCALE_COVER_H
#define MEGASCALE_COVER_H

#include <stddef.h>
#include <stdint.h>

/* Takes intervals in order of start. What they cover past `reached` is added to added[i] where
 * it lies between sorted marks i - 1 and i; `added` is one longer than `marks`. Returns how far
 * the intervals have now reached. */
int64_t cover_intervals(const int64_t *starts, const int64_t *ends, size_t count,
                        const int64_t *marks, size_t mark_count, uint64_t *added, int64_t reached);

#endif
