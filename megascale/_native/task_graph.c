#include "task_graph.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
  double key;
  int64_t task;
} Entry;

typedef struct {
  Entry *entries;
  size_t size;
} Heap;

typedef struct {
  double now;    /* for a queue, when it is next free */
  double served; /* the work done so far for a task with a share of 1 that was always on this link */
  double shares; /* of the tasks on it now */
  double due;    /* when the next task on this link ends */
  Heap in_flight; /* by `served` when each will be done */
} Resource;

typedef struct {
  TaskGraph graph;
  double *times;
  size_t *missing, *last_edge, *earlier_edge; /* edges count from 1 in these lists */
  int64_t *ended; /* tasks whose edges have not been followed yet */
  size_t ended_count;
  Heap ready; /* tasks that need a resource, by their start */
  Resource *resources;
} Play;

static int is_before(Entry a, Entry b) { return a.key < b.key || (a.key == b.key && a.task < b.task); }

static void push(Heap *heap, Entry entry) {
  size_t place = heap->size++;
  for (; place && is_before(entry, heap->entries[(place - 1) / 2]); place = (place - 1) / 2)
    heap->entries[place] = heap->entries[(place - 1) / 2];
  heap->entries[place] = entry;
}

static Entry pop(Heap *heap) {
  Entry *entries = heap->entries, first = entries[0], last = entries[--heap->size];
  size_t place = 0;
  for (size_t child = 1; child < heap->size; place = child, child = 2 * child + 1) {
    if (child + 1 < heap->size && is_before(entries[child + 1], entries[child])) child++;
    if (!is_before(entries[child], last)) break;
    entries[place] = entries[child];
  }
  entries[place] = last;
  return first;
}

static void end(Play *play, int64_t task, double time) {
  play->times[task] = time;
  play->ended[play->ended_count++] = task;
}

static void start(Play *play, int64_t task) {
  if (play->graph.resource[task] < 0) end(play, task, play->times[task] + play->graph.work[task]);
  else push(&play->ready, (Entry){play->times[task], task});
}

static void follow_edges(Play *play) {
  while (play->ended_count) {
    int64_t task = play->ended[--play->ended_count];
    for (size_t edge = play->last_edge[task]; edge; edge = play->earlier_edge[edge]) {
      int64_t after = play->graph.after[edge - 1];
      double time = play->times[task] + play->graph.lag[edge - 1];
      if (time > play->times[after]) play->times[after] = time;
      if (!--play->missing[after]) start(play, after);
    }
  }
}

static void set_due(Resource *link) {
  Heap flying = link->in_flight;
  link->due = INFINITY;
  if (flying.size) link->due = link->now + (flying.entries[0].key - link->served) * link->shares;
  else link->served = link->shares = 0; /* so that rounding errors don't add up */
}

static void use_resource(Play *play, Entry next) {
  size_t number = (size_t)play->graph.resource[next.task];
  Resource *own = play->resources + number;
  double work = play->graph.work[next.task], share = play->graph.share[next.task];
  if (next.key > own->now) {
    if (own->in_flight.size) own->served += (next.key - own->now) / own->shares;
    own->now = next.key;
  }
  if (number >= play->graph.link_count) {
    end(play, next.task, own->now += work);
  } else {
    push(&own->in_flight, (Entry){own->served + work / share, next.task});
    own->shares += share;
    set_due(own);
  }
}

static void run(Play *play) {
  for (size_t task = 0; task < play->graph.task_count; task++)
    if (!play->missing[task]) start(play, (int64_t)task);
  for (;;) {
    follow_edges(play);
    Resource *first = NULL;
    for (Resource *link = play->resources; link < play->resources + play->graph.link_count; link++)
      if (link->in_flight.size && (!first || link->due < first->due)) first = link;
    if (play->ready.size && (!first || play->ready.entries[0].key < first->due)) {
      use_resource(play, pop(&play->ready));
    } else if (first) {
      Entry done = pop(&first->in_flight);
      first->served = done.key, first->now = first->due;
      first->shares -= play->graph.share[done.task];
      set_due(first);
      end(play, done.task, first->now);
    } else {
      break;
    }
  }
  for (size_t task = 0; task < play->graph.task_count; task++)
    if (play->missing[task]) play->times[task] = NAN;
}

/* Lists each task's edges, and gives each resource its part of `entries`. */
static PlayStatus prepare(Play *play, Entry *entries) {
  TaskGraph graph = play->graph;
  for (size_t edge = 1; edge <= graph.edge_count; edge++) {
    uint64_t before = (uint64_t)graph.before[edge - 1], after = (uint64_t)graph.after[edge - 1];
    if (before >= graph.task_count || after >= graph.task_count) return PLAY_OUT_OF_RANGE;
    play->earlier_edge[edge] = play->last_edge[before], play->last_edge[before] = edge;
    play->missing[after]++;
  }
  for (size_t task = 0; task < graph.task_count; task++) {
    if (graph.resource[task] < 0) continue;
    if ((uint64_t)graph.resource[task] >= graph.resource_count) return PLAY_OUT_OF_RANGE;
    play->resources[graph.resource[task]].in_flight.size++;
  }
  for (Resource *own = play->resources; own < play->resources + graph.resource_count; own++) {
    size_t tasks = own->in_flight.size;
    *own = (Resource){-INFINITY, 0, 0, INFINITY, {entries, 0}};
    entries += tasks;
  }
  return graph.link_count <= graph.resource_count ? PLAYED : PLAY_OUT_OF_RANGE;
}

PlayStatus play_tasks(TaskGraph graph, double *times) {
  size_t tasks = graph.task_count;
  size_t *lists = calloc(2 * tasks + graph.edge_count + 1, sizeof *lists);
  int64_t *ended = malloc((tasks + 1) * sizeof *ended);
  Entry *entries = malloc((2 * tasks + 1) * sizeof *entries);
  Resource *resources = calloc(graph.resource_count + 1, sizeof *resources);
  PlayStatus status = PLAY_NO_MEMORY;
  if (lists && ended && entries && resources) {
    Play play = {graph, times, lists, lists + tasks, lists + 2 * tasks, ended, 0, {entries, 0}, resources};
    status = prepare(&play, entries + tasks);
    if (status == PLAYED) run(&play);
  }
  free(lists), free(ended), free(entries), free(resources);
  return status;
}
