/* Python's door to the scanner. It takes buffers, checks their sizes and releases the GIL. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "highway.h"
#include "ops.h"
#include "scanner.h"

#define BYTES(view) ((Bytes){(view).buf, (size_t)(view).len})
#define ITEMS(view, type) ((size_t)(view).len / sizeof(type))

/* Lets go of the buffers. Passes `result` on, or raises if they were the wrong size. */
static PyObject *finish(Py_buffer *views, int count, int sized, PyObject *result) {
  for (int i = 0; i < count; i++) PyBuffer_Release(&views[i]);
  if (sized) return result;
  Py_XDECREF(result);
  PyErr_SetString(PyExc_ValueError, "the buffers' sizes don't agree, or an op is out of range");
  return NULL;
}

static PyObject *fields(PyObject *self, PyObject *args) {
  Py_buffer v[2];
  long long start, end;
  if (!PyArg_ParseTuple(args, "y*LLw*", &v[0], &start, &end, &v[1])) return NULL;
  int64_t position = start;
  size_t count;
  ScanStatus status;
  Py_BEGIN_ALLOW_THREADS;
  status = scan_fields(BYTES(v[0]), &position, end, v[1].buf, ITEMS(v[1], int64_t) / 3, &count);
  Py_END_ALLOW_THREADS;
  return finish(v, 2, 1, Py_BuildValue("inL", status, (Py_ssize_t)count, (long long)position));
}

static PyObject *line_header(PyObject *self, PyObject *args) {
  Py_buffer v[1];
  long long start, end;
  int whole;
  int64_t out[4];
  if (!PyArg_ParseTuple(args, "y*LLp", &v[0], &start, &end, &whole)) return NULL;
  ScanStatus status = scan_line_header(BYTES(v[0]), start, end, whole, out);
  return finish(v, 1, 1,
                Py_BuildValue("iLLLL", status, (long long)out[0], (long long)out[1],
                              (long long)out[2], (long long)out[3]));
}

static PyObject *metadata(PyObject *self, PyObject *args) {
  enum { DATA, SPANS, STAT_IDS, KEYS, CELLS, COUNT };
  Py_buffer v[COUNT];
  if (!PyArg_ParseTuple(args, "y*y*y*w*w*", &v[DATA], &v[SPANS], &v[STAT_IDS], &v[KEYS],
                        &v[CELLS]))
    return NULL;
  Stats stats = {v[STAT_IDS].buf, ITEMS(v[STAT_IDS], int64_t), v[CELLS].buf,
                 ITEMS(v[KEYS], int64_t)};
  int sized = ITEMS(v[SPANS], int64_t) == 2 * stats.capacity &&
              ITEMS(v[CELLS], int64_t) == 3 * (stats.count + 2) * stats.capacity;
  ScanStatus status = SCAN_DONE;
  Py_BEGIN_ALLOW_THREADS;
  if (sized) status = scan_metadata(BYTES(v[DATA]), v[SPANS].buf, v[KEYS].buf, stats);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT, sized, PyLong_FromLong(status));
}

static PyObject *events(PyObject *self, PyObject *args) {
  enum { DATA, LINES, DIRECT, IDS, ROWS, STAT_IDS, ROW, START, DURATION, CELLS, COUNT };
  Py_buffer v[COUNT];
  Py_ssize_t first_line, budget;
  int whole, other, as_numbers;
  long long from_ps, until_ps;
  if (!PyArg_ParseTuple(args, "y*w*npny*y*y*iLLy*pw*w*w*w*", &v[DATA], &v[LINES], &first_line,
                        &whole, &budget, &v[DIRECT], &v[IDS], &v[ROWS], &other, &from_ps,
                        &until_ps, &v[STAT_IDS], &as_numbers, &v[ROW], &v[START], &v[DURATION],
                        &v[CELLS]))
    return NULL;
  RowMap map = {v[DIRECT].buf, ITEMS(v[DIRECT], int32_t), v[IDS].buf, v[ROWS].buf,
                ITEMS(v[IDS], int64_t), other, from_ps, until_ps};
  Stats stats = {v[STAT_IDS].buf, ITEMS(v[STAT_IDS], int64_t), v[CELLS].buf,
                 ITEMS(v[ROW], int32_t)};
  uint32_t seen = 0;
  EventColumns out = {v[ROW].buf, v[START].buf, v[DURATION].buf, as_numbers ? &seen : NULL};
  int sized = ITEMS(v[ROWS], int32_t) == map.count &&
              ITEMS(v[START], int64_t) == stats.capacity &&
              ITEMS(v[DURATION], int64_t) == stats.capacity &&
              ITEMS(v[CELLS], int64_t) == (as_numbers ? 1 : 3) * stats.count * stats.capacity;
  size_t line = (size_t)first_line, count = 0;
  ScanStatus status = SCAN_DONE;
  Py_BEGIN_ALLOW_THREADS;
  if (sized)
    status = scan_events(BYTES(v[DATA]), v[LINES].buf, ITEMS(v[LINES], int64_t) / 3, &line, whole,
                         (size_t)budget, map, stats, out, &count);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT, sized,
                Py_BuildValue("innI", status, (Py_ssize_t)count, (Py_ssize_t)line, seen));
}

static PyObject *gather(PyObject *self, PyObject *args) {
  enum { DATA, STARTS, SIZES, OUT, COUNT };
  Py_buffer v[COUNT];
  if (!PyArg_ParseTuple(args, "y*y*y*w*", &v[DATA], &v[STARTS], &v[SIZES], &v[OUT])) return NULL;
  int sized = v[STARTS].len == v[SIZES].len;
  ScanStatus status = SCAN_DONE;
  Py_BEGIN_ALLOW_THREADS;
  if (sized)
    status = scan_gather(BYTES(v[DATA]), v[STARTS].buf, v[SIZES].buf, ITEMS(v[SIZES], int64_t),
                         v[OUT].buf, (size_t)v[OUT].len);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT, sized, PyLong_FromLong(status));
}

static PyObject *highway_hash(PyObject *self, PyObject *args) {
  enum { KEY, DATA, COUNT };
  Py_buffer v[COUNT];
  if (!PyArg_ParseTuple(args, "y*y*", &v[KEY], &v[DATA])) return NULL;
  int sized = v[KEY].len == HIGHWAY_KEY_BYTES;
  uint64_t hash = 0;
  Py_BEGIN_ALLOW_THREADS;
  if (sized) hash = highway_hash64(v[KEY].buf, v[DATA].buf, (size_t)v[DATA].len);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT, sized, PyLong_FromUnsignedLongLong(hash));
}

/* From the buffers of ops, starts and durations, which are the first three arguments. */
static int as_events(Py_buffer *v, size_t op_count, Events *events) {
  *events = (Events){v[0].buf, v[1].buf, v[2].buf, ITEMS(v[1], int64_t), op_count};
  return ITEMS(v[0], int32_t) == events->count && ITEMS(v[2], int64_t) == events->count;
}

static PyObject *choose(PyObject *self, PyObject *args) {
  enum { OPS, WANTED, CHOSEN, COUNT };
  Py_buffer v[COUNT];
  if (!PyArg_ParseTuple(args, "y*y*w*", &v[OPS], &v[WANTED], &v[CHOSEN])) return NULL;
  Events events = {v[OPS].buf, NULL, NULL, ITEMS(v[OPS], int32_t), ITEMS(v[WANTED], uint8_t)};
  int64_t count = -1;
  Py_BEGIN_ALLOW_THREADS;
  if (ITEMS(v[CHOSEN], int64_t) >= events.count)
    count = choose_events(events, v[WANTED].buf, v[CHOSEN].buf);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT, count >= 0, PyLong_FromLongLong(count));
}

static PyObject *cover(PyObject *self, PyObject *args) {
  enum { OPS, STARTS, DURATIONS, WANTED, MARKS, ADDED, COUNT };
  Py_buffer v[COUNT];
  long long before;
  if (!PyArg_ParseTuple(args, "z*y*y*z*y*w*L", &v[OPS], &v[STARTS], &v[DURATIONS], &v[WANTED],
                        &v[MARKS], &v[ADDED], &before))
    return NULL;
  Events events;
  size_t marks = ITEMS(v[MARKS], int64_t);
  int has_ops = as_events(v, ITEMS(v[WANTED], uint8_t), &events);
  int sized = (has_ops || !v[WANTED].buf) && v[STARTS].len == v[DURATIONS].len &&
              ITEMS(v[ADDED], int64_t) == marks + 1;
  int64_t reached = before;
  Py_BEGIN_ALLOW_THREADS;
  sized =
      sized && !cover_events(events, v[WANTED].buf, v[MARKS].buf, marks, v[ADDED].buf, &reached);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT, sized, PyLong_FromLongLong(reached));
}

static int is_sound(OpenEvents open, size_t op_count) {
  if (open.depth > open.capacity) return 0;
  for (size_t i = 0; i < open.depth; i++)
    if ((uint64_t)open.events[i].op >= op_count) return 0;
  return 1;
}

static PyObject *self_times(PyObject *self, PyObject *args) {
  enum { OPS, STARTS, DURATIONS, OPEN, SUMS, COUNT };
  Py_buffer v[COUNT];
  Py_ssize_t depth;
  if (!PyArg_ParseTuple(args, "y*y*y*w*nw*", &v[OPS], &v[STARTS], &v[DURATIONS], &v[OPEN], &depth,
                        &v[SUMS]))
    return NULL;
  Events events;
  OpenEvents open = {v[OPEN].buf, ITEMS(v[OPEN], OpenEvent), (size_t)depth};
  int sized = as_events(v, ITEMS(v[SUMS], OpSums), &events) && is_sound(open, events.op_count);
  size_t taken = 0;
  Py_BEGIN_ALLOW_THREADS;
  if (sized) taken = add_self_times(events, &open, v[SUMS].buf);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT, sized, Py_BuildValue("nn", (Py_ssize_t)taken, (Py_ssize_t)open.depth));
}

static PyObject *pass(PyObject *self, PyObject *args) {
  enum { OPS, STARTS, DURATIONS, CHIP_STARTS, CHIP_DURATIONS, FLAGS, STATE };
  enum { OPEN = STATE + 1, SUMS, MARKS, ADDED, KEPT, ICI, COUNT };
  Py_buffer v[COUNT];
  if (!PyArg_ParseTuple(args, "y*y*y*y*y*y*w*w*w*y*w*w*w*", &v[OPS], &v[STARTS], &v[DURATIONS],
                        &v[CHIP_STARTS], &v[CHIP_DURATIONS], &v[FLAGS], &v[STATE], &v[OPEN],
                        &v[SUMS], &v[MARKS], &v[ADDED], &v[KEPT], &v[ICI]))
    return NULL;
  if (ITEMS(v[STATE], int64_t) != 4) return finish(v, COUNT, 0, NULL);
  int64_t *state = v[STATE].buf; /* the depth, the time reached, and the two counts */
  OpPass p = {
      .open = {v[OPEN].buf, ITEMS(v[OPEN], OpenEvent), (size_t)state[0]},
      .sums = v[SUMS].buf,
      .marks = v[MARKS].buf,
      .mark_count = ITEMS(v[MARKS], int64_t),
      .added = v[ADDED].buf,
      .reached = state[1],
      .kept = {v[KEPT].buf, ITEMS(v[KEPT], int64_t) / EVENT_COLUMNS, (size_t)state[2]},
      .ici = {v[ICI].buf, ITEMS(v[ICI], int64_t) / ICI_EVENT_COLUMNS, (size_t)state[3]},
  };
  Events events;
  int sized = as_events(v, ITEMS(v[FLAGS], uint8_t), &events) &&
              v[CHIP_STARTS].len == v[STARTS].len && v[CHIP_DURATIONS].len == v[STARTS].len &&
              ITEMS(v[SUMS], OpSums) >= events.op_count && is_sound(p.open, events.op_count) &&
              ITEMS(v[ADDED], int64_t) == p.mark_count + 1 && p.kept.count <= p.kept.capacity &&
              p.ici.count <= p.ici.capacity;
  size_t taken = 0;
  Py_BEGIN_ALLOW_THREADS;
  if (sized) taken = pass_ops(events, v[CHIP_STARTS].buf, v[CHIP_DURATIONS].buf, v[FLAGS].buf, &p);
  Py_END_ALLOW_THREADS;
  state[0] = (int64_t)p.open.depth, state[1] = p.reached;
  state[2] = (int64_t)p.kept.count, state[3] = (int64_t)p.ici.count;
  return finish(v, COUNT, sized, PyLong_FromSize_t(taken));
}

/* From the buffers of state, next rows and cells, which are the last three arguments. */
static int as_occurrences(Py_buffer *v, size_t columns, Occurrences *out) {
  *out = (Occurrences){v[2].buf, v[1].buf, v[0].buf, ITEMS(v[2], int64_t) / columns,
                       ITEMS(v[1], int64_t)};
  return ITEMS(v[0], int64_t) == PAIRING_STATE * out->collective_count;
}

static PyObject *transfers(PyObject *self, PyObject *args) {
  enum { OPS, STARTS, DURATIONS, ROLES, STATE, NEXT, CELLS, COUNT };
  Py_buffer v[COUNT];
  long long stalled_ps;
  if (!PyArg_ParseTuple(args, "y*y*y*Ly*w*w*w*", &v[OPS], &v[STARTS], &v[DURATIONS], &stalled_ps,
                        &v[ROLES], &v[STATE], &v[NEXT], &v[CELLS]))
    return NULL;
  Events events;
  Occurrences out;
  int64_t edges = -1;
  Py_BEGIN_ALLOW_THREADS;
  if (as_events(v, ITEMS(v[ROLES], OpRole), &events) &&
      as_occurrences(v + STATE, DCN_COLUMNS, &out))
    edges = pair_transfers(events, v[ROLES].buf, stalled_ps, out);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT, edges >= 0, PyLong_FromLongLong(edges));
}

static PyObject *ici(PyObject *self, PyObject *args) {
  enum { OPS, STARTS, DURATIONS, ENDS, ROLES, STATE, NEXT, CELLS, COUNT };
  Py_buffer v[COUNT];
  if (!PyArg_ParseTuple(args, "y*y*y*y*y*w*w*w*", &v[OPS], &v[STARTS], &v[DURATIONS], &v[ENDS],
                        &v[ROLES], &v[STATE], &v[NEXT], &v[CELLS]))
    return NULL;
  Events events;
  Occurrences out;
  int64_t status = -1;
  Py_BEGIN_ALLOW_THREADS;
  if (as_events(v, ITEMS(v[ROLES], OpRole), &events) && v[ENDS].len == v[STARTS].len &&
      as_occurrences(v + STATE, ICI_COLUMNS, &out))
    status = pair_ici(events, v[ENDS].buf, v[ROLES].buf, out);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT, status >= 0, PyLong_FromLongLong(status));
}

static PyMethodDef methods[] = {
    {"fields", fields, METH_VARARGS, NULL},
    {"line_header", line_header, METH_VARARGS, NULL},
    {"metadata", metadata, METH_VARARGS, NULL},
    {"events", events, METH_VARARGS, NULL},
    {"gather", gather, METH_VARARGS, NULL},
    {"highway_hash", highway_hash, METH_VARARGS, NULL},
    {"choose", choose, METH_VARARGS, NULL},
    {"cover", cover, METH_VARARGS, NULL},
    {"self_times", self_times, METH_VARARGS, NULL},
    {"pass_ops", pass, METH_VARARGS, NULL},
    {"pair_transfers", transfers, METH_VARARGS, NULL},
    {"pair_ici", ici, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef module = {
    PyModuleDef_HEAD_INIT,
    "_scanner",
    "See scanner.h and ops.h.",
    0,
    methods,
    NULL,
    NULL,
    NULL,
    NULL,
};

PyMODINIT_FUNC PyInit__scanner(void) { return PyModule_Create(&module); }
