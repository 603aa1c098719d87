/* When each task of a graph ends. task_graph.py is the twin, and describes the rules. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
  const int64_t *resource; /* of each task, or -1 */
  const double *work, *share;
  size_t task_count;
  const int64_t *before, *after; /* the two tasks of each edge */
  const double *lag;
  size_t edge_count;
  size_t link_count, resource_count; /* the first resources are links, and the rest queues */
} TaskGraph;

typedef enum { PLAYED, PLAY_OUT_OF_RANGE, PLAY_NO_MEMORY } PlayStatus;

/* `times` has each task's earliest start, and then its end. One that never starts gets NaN. */
PlayStatus play_tasks(TaskGraph graph, double *times);
